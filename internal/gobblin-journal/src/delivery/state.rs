//! The rules of the event queue. They touch only memory, never wait, and are told the time.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::{Event, RunRecord};

use super::batches::{Batch, Batches, Location};
use super::route::{FIRST_BATCH, Route, early_ending};
use super::shedding::Demand;
use crate::files::{DISK_TIMEOUT, Numbered, Rejection, Written};

/// The weight of pinned events at which a pipeline must make room.
pub(super) const MEMORY_LIMIT: usize = 24 << 20;
/// The part of it that stuck destinations cannot take from the others.
pub(super) const MEMORY_RESERVE: usize = 6 << 20;
/// Detail waits this long for more, to spare a shared database.
pub(super) const LINGER: Duration = Duration::from_secs(1);
/// A destination that gets through no batch in this time counts as stuck.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(5);
/// An ending goes ahead of a backlog of so many events.
pub(super) const LONG_BACKLOG: u64 = 2000;
const MAX_ENDINGS: usize = 1000;
const MAX_REJECTIONS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// A shutdown waits for what is left.
    Closing,
    Stopped,
}

/// A destination's place in the queue.
pub(super) struct Reader {
    pub route: Arc<Route>,
    /// The first event that it has not dealt with.
    pub position: u64,
    /// Its worker holds the events from `position` up to this one.
    pub taken: u64,
    /// The first ending that has not gone ahead.
    pub early_position: u64,
    /// When it last took all that there was.
    last_caught_up: Instant,
    last_progress: Instant,
    pub outage: Option<String>,
    pub has_left: bool,
}

/// The journal writer's place in the queue.
#[derive(Default)]
pub(super) struct Writer {
    /// The first event that it has not tried to write.
    pub position: u64,
    pub is_hung: bool,
    pub is_finished: bool,
    /// Whether a reader has moved in a way that should be saved at once.
    pub has_news: bool,
    /// Whether events left the queue before it saw them.
    pub has_missed_events: bool,
    pub rejections: Vec<Rejection>,
    /// The journal may lack detail before this event.
    pub detail_missing_before: u64,
    /// It may lack even starts and endings before this one.
    pub endings_missing_before: u64,
}

/// An ending that some destination has yet to pass, without its tasks.
pub(super) struct Ending {
    pub number: u64,
    pub event: Event,
    queued: Instant,
}

pub(super) struct QueueState {
    pub batches: Batches,
    pub readers: Vec<Reader>,
    pub writer: Option<Writer>,
    pub phase: Phase,
    /// The events before this one include a start, an alarm or an ending.
    pub urgent_before: u64,
    pub open_runs: HashMap<Arc<str>, Arc<RunRecord>>,
    /// Only the latest are kept.
    pub endings: VecDeque<Ending>,
    /// Whether some thread is trimming batches, outside the lock.
    pub is_shedding: bool,
    /// [`MEMORY_LIMIT`], or more while workers hold events so large that nothing can bring the queue under it.
    memory_limit: usize,
}

impl QueueState {
    pub fn new(routes: &[Arc<Route>], is_journaled: bool, now: Instant) -> Self {
        let reader = |route: &Arc<Route>| Reader {
            route: route.clone(),
            position: 0,
            taken: 0,
            early_position: 0,
            last_caught_up: now,
            last_progress: now,
            outage: None,
            has_left: false,
        };
        Self {
            batches: Batches::default(),
            readers: routes.iter().map(reader).collect(),
            writer: if is_journaled { Some(Writer::default()) } else { None },
            phase: Phase::Open,
            urgent_before: 0,
            open_runs: HashMap::new(),
            endings: VecDeque::new(),
            is_shedding: false,
            memory_limit: MEMORY_LIMIT,
        }
    }

    /// Notes the start, alarm or ending, without its tasks, that is pushed next.
    pub fn note_urgent(&mut self, event: Event, now: Instant) {
        let number = self.batches.next();
        self.urgent_before = number + 1;
        if let Event::Run(run) = &event {
            self.open_runs.insert(run.id.clone(), run.clone());
            return;
        }
        self.open_runs.remove(event.run_id());
        if self.endings.len() == MAX_ENDINGS {
            self.endings.pop_front();
        }
        self.endings.push_back(Ending { number, event, queued: now });
    }

    /// The writer, unless there is none, it hangs or it has finished.
    pub fn working_writer(&self) -> Option<&Writer> {
        self.writer.as_ref().filter(|writer| !writer.is_hung && !writer.is_finished)
    }

    /// Readers stay behind the writer, so that a journal never knows less than a destination.
    fn readable(&self) -> u64 {
        self.working_writer().map_or(self.batches.next(), |writer| writer.position)
    }

    /// The first event that some reader has not dealt with.
    pub fn delivered(&self) -> u64 {
        self.readers.iter().map(|reader| reader.position).min().unwrap_or(0)
    }

    /// Whether the events from `position` on should not wait for more.
    fn is_pressing(&self, position: u64) -> bool {
        self.phase > Phase::Open
            || self.urgent_before > position
            || self.batches.has_full_batch(position)
            || self.is_crowded()
    }

    pub fn is_due(&self, reader: usize, now: Instant) -> bool {
        let Reader { position, last_caught_up, .. } = self.readers[reader];
        let has_lingered = now.saturating_duration_since(last_caught_up) >= LINGER;
        position < self.readable() && (has_lingered || self.is_pressing(position))
    }

    /// Whether the worker of `reader` has nothing more to do, ever.
    pub fn is_finished(&self, reader: usize) -> bool {
        match self.phase {
            Phase::Open => false,
            Phase::Closing => self.readers[reader].position == self.batches.next(),
            Phase::Stopped => true,
        }
    }

    /// The next batches for `reader`, if they are due, and the numbers that they stand for.
    pub fn take(&mut self, reader: usize, now: Instant) -> (Vec<Batch>, Range<u64>) {
        self.readers[reader].last_progress = now;
        let position = self.readers[reader].position;
        if !self.is_due(reader, now) {
            return (Vec::new(), position..position);
        }
        let readable = self.readable();
        let (batches, end) = self.batches.read(position..readable);
        self.readers[reader].taken = end;
        if end == readable {
            self.readers[reader].last_caught_up = now;
        }
        (batches, position..end)
    }

    /// Moves `reader` to `position`, after its destination took `count` events. Returns the batches that are done with.
    pub fn advance(&mut self, reader: usize, position: u64, count: usize, now: Instant) -> Vec<Batch> {
        let reader = &mut self.readers[reader];
        reader.position = position;
        // A trickle is no progress, or a slow sink would set the pipeline's pace.
        if count >= FIRST_BATCH {
            reader.last_progress = reader.last_progress.max(now);
        }
        // A destination that takes one event at a time is one where a repeat shows, such as mail.
        if let Some(writer) = &mut self.writer
            && count > 0
            && reader.route.batch_limit == 1
        {
            writer.has_news = true;
        }
        self.release()
    }

    fn release(&mut self) -> Vec<Batch> {
        let delivered = self.delivered();
        while self.endings.front().is_some_and(|ending| ending.number < delivered) {
            self.endings.pop_front();
        }
        let released = self.batches.release(delivered.min(self.readable()));
        if let Some(last) = released.last() {
            self.note_removal(last.numbers.end);
        }
        self.memory_limit = self.memory_limit.min(self.batches.pinned() + MEMORY_RESERVE).max(MEMORY_LIMIT);
        released
    }

    /// Some events before `end` are leaving the queue.
    fn note_removal(&mut self, end: u64) {
        if let Some(writer) = &mut self.writer
            && writer.position < end
        {
            writer.has_missed_events = true;
            writer.detail_missing_before = writer.detail_missing_before.max(end);
            writer.endings_missing_before = writer.endings_missing_before.max(end);
        }
    }

    /// The endings that should now go ahead of the backlog of `reader`.
    pub fn early_endings(&self, reader: usize, now: Instant) -> Vec<Numbered> {
        let Reader { position, early_position, .. } = self.readers[reader];
        let first = early_position.max(position + LONG_BACKLOG);
        let start = self.endings.partition_point(|ending| ending.number < first);
        let is_due = |ending: &&Ending| {
            let has_waited = self.phase > Phase::Open || now.saturating_duration_since(ending.queued) >= LINGER;
            has_waited && ending.number < self.readable()
        };
        let due = self.endings.range(start..).take_while(is_due);
        due.filter_map(|ending| Some((ending.number, early_ending(&ending.event)?))).collect()
    }

    pub fn reject(&mut self, rejection: Rejection) {
        if let Some(writer) = &mut self.writer
            && writer.rejections.len() < MAX_REJECTIONS
        {
            writer.rejections.push(rejection);
            writer.has_news = true;
        }
    }

    /// Whether the writer's next turn is its last, unless events remain.
    pub fn is_ending(&self) -> bool {
        let is_done = |reader: &Reader| reader.has_left || reader.position == self.batches.next();
        self.phase == Phase::Stopped || (self.phase == Phase::Closing && self.readers.iter().all(is_done))
    }

    pub fn writer_has_work(&self) -> bool {
        let Some(writer) = &self.writer else { return false };
        let has_events = writer.position < self.batches.next() && self.is_pressing(writer.position);
        has_events || writer.has_news || self.is_ending()
    }

    /// Notes what the writer did with the batch of `numbers`. Returns the batches that memory is done with.
    pub fn note_written(&mut self, numbers: &Range<u64>, written: &Written) -> Vec<Batch> {
        let Some(writer) = &mut self.writer else { return Vec::new() };
        writer.position = numbers.end;
        writer.is_hung = false;
        if !matches!(written, Written::All(_)) {
            writer.detail_missing_before = writer.detail_missing_before.max(numbers.end);
        }
        if matches!(written, Written::Nothing(_)) {
            writer.endings_missing_before = writer.endings_missing_before.max(numbers.end);
        }
        if let Some(mut batch) = self.batches.remove(numbers.end) {
            batch.location = match (batch.location, written) {
                (Location::Memory(events, _), Written::All(segment)) => Location::Cached(events, segment.clone()),
                (Location::Memory(events, _), Written::Essentials(segment, _)) => {
                    Location::Memory(events, segment.clone())
                }
                (location, _) => location,
            };
            self.batches.insert(batch);
        }
        let mut unneeded = self.release();
        unneeded.extend(self.batches.evict());
        unneeded
    }

    /// Stops relying on `segment`, which has `numbers`, and returns the batches that did. The pinned
    /// ones stay. `still_has_essentials` says whether its starts and endings remain on disk.
    pub fn detach(&mut self, segment: &Path, numbers: Range<u64>, still_has_essentials: bool) -> Vec<Batch> {
        let is_in_segment = |batch: &&Batch| batch.segment().is_some_and(|path| **path == *segment);
        let ends: Vec<_> = self.batches.within(numbers).filter(is_in_segment).map(|batch| batch.numbers.end).collect();
        let mut detached = Vec::new();
        for end in ends {
            let Some(mut batch) = self.batches.remove(end) else { continue };
            let Location::Memory(_, essentials) = &mut batch.location else {
                detached.push(batch);
                continue;
            };
            if !still_has_essentials {
                *essentials = None;
            }
            self.batches.insert(batch);
        }
        detached
    }

    pub fn is_crowded(&self) -> bool {
        self.batches.pinned() > self.memory_limit
    }

    /// Leaves the healthy destinations their reserve beside `weight`, which cannot be dropped.
    pub fn allow_for_stuck(&mut self, weight: usize) {
        self.memory_limit = MEMORY_LIMIT.max(weight + MEMORY_RESERVE);
    }

    /// Whether `reader` is failing, hanging or too slow to be waited for.
    pub fn is_stuck(&self, reader: &Reader, now: Instant) -> bool {
        // Without a journal, the destinations are themselves local files.
        let timeout = if self.writer.is_some() { STUCK_AFTER } else { DISK_TIMEOUT };
        reader.has_left || reader.outage.is_some() || now.saturating_duration_since(reader.last_progress) >= timeout
    }

    /// The first event that a destination which is not stuck has yet to take. What lies before it
    /// is kept only for stuck ones.
    pub fn healthy_position(&self, now: Instant) -> u64 {
        let healthy = self.readers.iter().filter(|reader| !self.is_stuck(reader, now));
        healthy.map(|reader| reader.position).min().unwrap_or(self.batches.next())
    }

    pub fn demand(&self) -> Demand {
        Demand(self.readers.iter().map(|reader| (reader.route.clone(), reader.position)).collect())
    }

    /// Puts `trimmed` in the place of the pinned batch that has its numbers, and returns that one.
    pub fn replace_pinned(&mut self, numbers: &Range<u64>, trimmed: Option<Batch>) -> Option<Batch> {
        let current = self.batches.within(numbers.clone()).next()?;
        // The writer may have stored it meanwhile, or changed its segment.
        let has_same_segment = trimmed.as_ref().is_none_or(|trimmed| trimmed.segment() == current.segment());
        if current.numbers != *numbers || !current.is_pinned() || !has_same_segment {
            return None;
        }
        let replaced = self.batches.remove(numbers.end);
        self.note_removal(numbers.end);
        if let Some(trimmed) = trimmed {
            self.batches.insert(trimmed);
        }
        replaced
    }
}
