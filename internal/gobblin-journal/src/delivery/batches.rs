//! The events that some destination has yet to take, in memory or by their place on disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use gobblin_core::model::Event;

use super::shedding::Priority;
use crate::files::Numbered;

/// The weight of a full batch. Weight is roughly bytes of memory.
pub(super) const BATCH_WEIGHT: usize = 1 << 20;
/// The latest events that are on disk stay in memory up to this weight, which spares a prompt reader the disk.
const CACHE_WEIGHT: usize = 8 << 20;

/// Events in memory. Freeing them takes time, so whoever holds the queue's lock hands them out of it.
pub(super) type Events = Arc<Vec<Numbered>>;

#[derive(Clone)]
pub(super) enum Location {
    /// Only memory has all of the events. A segment may have the starts and endings among them.
    Memory(Events, Option<Arc<Path>>),
    /// A segment has them, and memory has a copy.
    Cached(Events, Arc<Path>),
    Disk(Arc<Path>),
}

/// The events that remain of some consecutive numbers.
#[derive(Clone)]
pub(super) struct Batch {
    pub numbers: Range<u64>,
    pub location: Location,
    pub weight: usize,
    /// The highest priority that has been dropped from it.
    pub dropped: Option<Priority>,
}

impl Batch {
    pub fn events(&self) -> Option<&Events> {
        match &self.location {
            Location::Memory(events, _) | Location::Cached(events, _) => Some(events),
            Location::Disk(_) => None,
        }
    }

    pub fn segment(&self) -> Option<&Arc<Path>> {
        match &self.location {
            Location::Memory(_, segment) => segment.as_ref(),
            Location::Cached(_, segment) | Location::Disk(segment) => Some(segment),
        }
    }

    /// Whether it cannot leave memory without a loss.
    pub fn is_pinned(&self) -> bool {
        matches!(self.location, Location::Memory(..))
    }

    /// A pinned batch of `events`.
    pub fn in_memory(numbers: Range<u64>, events: Vec<Numbered>, segment: Option<Arc<Path>>) -> Self {
        let weight = events.iter().map(|(_, event)| event.weight()).sum();
        Self { numbers, location: Location::Memory(Arc::new(events), segment), weight, dropped: None }
    }
}

#[derive(Default)]
pub(super) struct Batches {
    /// By the ends of their numbers.
    sealed: BTreeMap<u64, Batch>,
    /// The newest events, which are in no batch yet.
    open: Vec<Numbered>,
    open_weight: usize,
    next: u64,
    /// The end of the last batch that was sealed because it was full.
    full_until: u64,
    pinned: usize,
    cached: usize,
    /// No batch that ends here or earlier is cached.
    evicted_until: u64,
}

impl Batches {
    /// The number that the next event gets.
    pub fn next(&self) -> u64 {
        self.next
    }

    /// The weight of the events that cannot leave memory.
    pub fn pinned(&self) -> usize {
        self.pinned
    }

    /// Whether a full batch is waiting from `number` on.
    pub fn has_full_batch(&self, number: u64) -> bool {
        self.full_until > number
    }

    /// Returns whether that filled a batch.
    pub fn push(&mut self, event: Event, weight: usize) -> bool {
        self.open.push((self.next, event));
        self.next += 1;
        self.open_weight += weight;
        self.pinned += weight;
        if self.open_weight < BATCH_WEIGHT {
            return false;
        }
        // The next batch of a burst is as long as this one.
        let length = self.open.len();
        self.seal();
        self.open.reserve(length + length / 8);
        self.full_until = self.next;
        true
    }

    /// Makes a batch of the newest events.
    pub fn seal(&mut self) {
        let Some(&(first, _)) = self.open.first() else { return };
        let location = Location::Memory(Arc::new(std::mem::take(&mut self.open)), None);
        let weight = std::mem::take(&mut self.open_weight);
        self.sealed.insert(self.next, Batch { numbers: first..self.next, location, weight, dropped: None });
    }

    /// The sealed batches that have some of `numbers`.
    pub fn within(&self, numbers: Range<u64>) -> impl Iterator<Item = &Batch> {
        let later = self.sealed.range(numbers.start + 1..).map(|(_, batch)| batch);
        later.take_while(move |batch| batch.numbers.start < numbers.end)
    }

    /// The first batches that have some of `numbers`, up to the weight of a full one, and the number
    /// that follows them.
    pub fn read(&mut self, numbers: Range<u64>) -> (Vec<Batch>, u64) {
        if numbers.end == self.next && !self.has_full_batch(numbers.start) {
            self.seal();
        }
        let sealed_until = self.open.first().map_or(self.next, |(number, _)| *number);
        let mut batches = Vec::new();
        let mut weight = 0;
        for batch in self.within(numbers.clone()) {
            if weight >= BATCH_WEIGHT {
                return (batches, batch.numbers.start);
            }
            weight += batch.weight;
            batches.push(batch.clone());
        }
        (batches, numbers.end.min(sealed_until))
    }

    pub fn insert(&mut self, batch: Batch) {
        match batch.location {
            Location::Memory(..) => self.pinned += batch.weight,
            Location::Cached(..) => self.cached += batch.weight,
            Location::Disk(_) => {}
        }
        self.sealed.insert(batch.numbers.end, batch);
    }

    /// Takes out the batch whose numbers end at `end`.
    pub fn remove(&mut self, end: u64) -> Option<Batch> {
        let batch = self.sealed.remove(&end)?;
        match batch.location {
            Location::Memory(..) => self.pinned -= batch.weight,
            Location::Cached(..) => self.cached -= batch.weight,
            Location::Disk(_) => {}
        }
        Some(batch)
    }

    /// Leaves the oldest cached batches to the disk, as far as the cache is too large, and returns their copies.
    pub fn evict(&mut self) -> Vec<Batch> {
        let mut evicted = Vec::new();
        while self.cached > CACHE_WEIGHT {
            let Some(oldest) = self.within(self.evicted_until..self.next).next() else { break };
            let oldest = oldest.clone();
            self.evicted_until = oldest.numbers.end;
            let Location::Cached(_, segment) = &oldest.location else { continue };
            let mut on_disk = Batch { location: Location::Disk(segment.clone()), ..oldest.clone() };
            self.remove(oldest.numbers.end);
            // Joining neighbours keeps the index small through a long outage.
            if let Some(previous) = self.sealed.get(&oldest.numbers.start)
                && matches!(&previous.location, Location::Disk(path) if path == segment)
            {
                on_disk.numbers.start = previous.numbers.start;
                on_disk.weight += previous.weight;
                self.remove(oldest.numbers.start);
            }
            self.insert(on_disk);
            evicted.push(oldest);
        }
        evicted
    }

    /// Takes out the batches that end at `number` or before it.
    pub fn release(&mut self, number: u64) -> Vec<Batch> {
        let ends: Vec<u64> = self.sealed.range(..=number).map(|(end, _)| *end).collect();
        ends.into_iter().filter_map(|end| self.remove(end)).collect()
    }
}
