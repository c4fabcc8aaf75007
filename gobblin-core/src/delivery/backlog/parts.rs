//! The events that some destination has yet to take, in memory or by their place on disk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::delivery::Numbered;
use crate::journal::Extent;
use crate::model::Event;

/// Events that are on disk stay in memory up to this weight, which spares a prompt reader the disk.
const CACHE: usize = 8 << 20;
/// The size of a part, which bounds what a reader holds at once.
const PART_WEIGHT: usize = 1 << 20;

/// Consecutive events.
#[derive(Clone)]
pub(crate) struct Part {
    pub numbers: Range<u64>,
    pub events: Option<Arc<[Numbered]>>,
    pub extent: Option<Extent>,
    weight: usize,
}

#[derive(Default)]
pub(super) struct Parts {
    sealed: VecDeque<Part>,
    open: Vec<Numbered>,
    open_weight: usize,
    next: u64,
    pinned: usize,
    cached: usize,
}

impl Parts {
    /// The number that the next event gets.
    pub fn next(&self) -> u64 {
        self.next
    }

    /// The weight of the events that are nowhere but in memory.
    pub fn pinned(&self) -> usize {
        self.pinned
    }

    /// Returns whether that filled a part.
    pub fn push(&mut self, event: Event, weight: usize) -> bool {
        self.open.push((self.next, event));
        self.next += 1;
        self.open_weight += weight;
        self.pinned += weight;
        let is_full = self.open_weight >= PART_WEIGHT;
        if is_full {
            self.seal();
        }
        is_full
    }

    fn seal(&mut self) {
        let Some(&(first, _)) = self.open.first() else { return };
        let (events, weight) = (self.open.drain(..).collect(), std::mem::take(&mut self.open_weight));
        self.sealed.push_back(Part { numbers: first..self.next, events: Some(events), extent: None, weight });
    }

    /// Whether a full part is waiting from `number` on.
    pub fn has_sealed(&self, number: u64) -> bool {
        self.sealed.back().is_some_and(|last| last.weight >= PART_WEIGHT && last.numbers.end > number)
    }

    /// The first parts that hold `numbers`, up to the weight of a full one.
    pub fn read(&mut self, numbers: Range<u64>) -> Vec<Part> {
        let first = self.sealed.partition_point(|part| part.numbers.end <= numbers.start);
        if first == self.sealed.len() && numbers.end == self.next {
            self.seal();
        }
        let mut weight = 0;
        let fits = |part: &&Part| {
            let had_room = weight < PART_WEIGHT;
            weight += part.weight;
            had_room && part.numbers.end <= numbers.end
        };
        self.sealed.range(first..).take_while(fits).cloned().collect()
    }

    /// Notes where the part that starts at `first` lies on disk, which lets it leave memory.
    pub fn store(&mut self, first: u64, extent: Extent) {
        let Ok(at) = self.sealed.binary_search_by_key(&first, |part| part.numbers.start) else { return };
        let part = &mut self.sealed[at];
        part.extent = Some(extent);
        self.pinned -= part.weight;
        if self.cached + part.weight <= CACHE {
            self.cached += part.weight;
            return;
        }
        part.events = None;
        // Joining neighbours keeps the index small through a long outage.
        let part = part.clone();
        let before = at.checked_sub(1).map(|before| &mut self.sealed[before]);
        if let Some(before) = before.filter(|before| before.events.is_none() && before.weight < PART_WEIGHT)
            && let Some((extent, next)) = before.extent.as_mut().zip(part.extent.as_ref())
            && extent.extend(next)
        {
            before.numbers.end = part.numbers.end;
            before.weight += part.weight;
            self.sealed.remove(at);
        }
    }

    /// Forgets the parts that end before `number`.
    pub fn release(&mut self, number: u64) {
        while self.sealed.front().is_some_and(|part| part.numbers.end <= number) {
            match self.sealed.pop_front() {
                Some(Part { extent: None, weight, .. }) => self.pinned -= weight,
                Some(Part { events: Some(_), weight, .. }) => self.cached -= weight,
                _ => {}
            }
        }
    }

    /// Whether every event from `number` on is on disk.
    pub fn is_stored_from(&self, number: u64) -> bool {
        self.open.is_empty() && self.sealed.iter().all(|part| part.numbers.end <= number || part.extent.is_some())
    }
}
