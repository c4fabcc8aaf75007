//! The meeting point of the pipeline's threads, the journal's writer and the couriers.
//!
//! Only memory is touched under its lock, so a disk or a server that hangs holds up no one else.

mod activity;
mod parts;

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use self::activity::{Activity, PATIENCE};
pub(crate) use self::parts::Part;
use self::parts::Parts;
use super::{Numbered, Rejection, Route, SinkDestination};
use crate::journal::Extent;
use crate::model::{Event, State};
use crate::support::diagnostics::{Diagnostics, Loss};
use crate::support::sync::{lock, wait_while};
use crate::support::text;

/// The weight of unwritten events at which a pipeline waits for the disk, or else sheds detail.
const MEMORY_LIMIT: usize = 24 << 20;
/// Detail waits this long for company, to spare a shared database.
const LINGER: Duration = Duration::from_secs(1);
/// How long a shutdown that has run out of time still waits for the journal's last words.
const LAST_WRITE: Duration = Duration::from_millis(50);
const MOST_ENDINGS_PRINTED: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    Closing,
    Stopped,
}

struct Reader {
    /// The first event that it has not dealt with.
    position: u64,
    last_taken: Instant,
    outage: Option<String>,
    has_left: bool,
}

#[derive(Default)]
struct Writer {
    /// The first event that it has not tried to write.
    position: u64,
    activity: Activity,
    failing: bool,
    /// Whether readers have news that belongs on disk.
    wanted: bool,
    rejections: Vec<Rejection>,
    finished: bool,
}

struct Shared {
    parts: Parts,
    readers: Vec<Reader>,
    writer: Option<Writer>,
    phase: Phase,
    /// Events before this one include a start or an ending.
    urgent: u64,
    /// Whether waiting for room has been tried in vain.
    shedding: bool,
    open_runs: HashSet<Arc<str>>,
    /// The endings that some destination has yet to take.
    endings: VecDeque<(u64, String)>,
}

impl Shared {
    /// The writer, unless there is none or it hangs.
    fn prompt_writer(&self) -> Option<&Writer> {
        self.writer.as_ref().filter(|writer| !writer.activity.is_hung())
    }

    /// Readers stay behind the writer, so that a journal never knows less than a destination.
    fn readable(&self) -> u64 {
        self.prompt_writer().map_or(self.parts.next(), |writer| writer.position)
    }

    fn is_crowded(&self) -> bool {
        !self.shedding && self.parts.pinned() > MEMORY_LIMIT
    }

    fn delivered(&self) -> u64 {
        self.readers.iter().map(|reader| reader.position).min().unwrap_or(0)
    }

    fn release(&mut self) {
        let delivered = self.delivered();
        self.parts.release(delivered.min(self.readable()));
        self.endings.retain(|(number, _)| *number >= delivered);
        self.shedding &= self.parts.pinned() > MEMORY_LIMIT / 2;
    }
}

/// What the journal's writer is to do next.
pub(crate) struct Assignment {
    pub parts: Vec<Part>,
    pub positions: Vec<u64>,
    pub rejections: Vec<Rejection>,
    /// If it missed events while it hung: the runs that are open now, as others may have ended.
    pub open_after_gap: Option<HashSet<Arc<str>>>,
    /// Whether it comes by the clock rather than for news.
    pub is_idle: bool,
    /// Set on the last one: whether everything was delivered.
    pub last: Option<bool>,
}

pub(crate) struct Backlog {
    shared: Mutex<Shared>,
    changed: Condvar,
    /// Lets [`Self::make_room`] skip the lock after an ordinary task.
    crowded: AtomicBool,
    pub diagnostics: Arc<Diagnostics>,
}

impl Backlog {
    pub fn new(readers: usize, journaled: bool, diagnostics: Arc<Diagnostics>) -> Self {
        let shared = Shared {
            parts: Parts::default(),
            readers: (0..readers)
                .map(|_| Reader { position: 0, last_taken: Instant::now(), outage: None, has_left: false })
                .collect(),
            writer: journaled.then(Writer::default),
            phase: Phase::Open,
            urgent: 0,
            shedding: false,
            open_runs: HashSet::new(),
            endings: VecDeque::new(),
        };
        Self { shared: Mutex::new(shared), changed: Condvar::new(), crowded: AtomicBool::new(false), diagnostics }
    }

    fn wait(&self, timeout: Duration, mut blocked: impl FnMut(&Shared) -> bool) -> MutexGuard<'_, Shared> {
        wait_while(&self.changed, lock(&self.shared), timeout, |shared| blocked(shared))
    }

    fn change(&self, change: impl FnOnce(&mut Shared)) {
        change(&mut lock(&self.shared));
        self.changed.notify_all();
    }

    pub fn push(&self, mut event: Event) {
        let mut shared = lock(&self.shared);
        let pinned = shared.parts.pinned();
        let essence = event.essence();
        match &essence {
            Some(Event::End(run, _)) => drop(shared.open_runs.remove(&run.id)),
            Some(start) => drop(shared.open_runs.insert(start.run_id().clone())),
            None => {}
        }
        let is_failure = matches!(&event, Event::Task(task) if matches!(task.state, State::Failed | State::Cancelled));
        // Successes go first, then failures, and endings last.
        let allowance =
            MEMORY_LIMIT + MEMORY_LIMIT / 4 * (usize::from(is_failure) + 2 * usize::from(essence.is_some()));
        if shared.shedding && pinned > allowance {
            drop(shared);
            return self.shed(&event);
        }
        if let Some(essence) = essence {
            if let Event::End(run, _) = &event {
                let ending = (shared.parts.next(), run.summary());
                if shared.endings.len() == MOST_ENDINGS_PRINTED {
                    shared.endings.pop_front();
                }
                shared.endings.push_back(ending);
            }
            if shared.shedding {
                event = essence;
            }
            shared.urgent = shared.parts.next() + 1;
        }
        let weight = event.weight();
        let filled = shared.parts.push(event, weight);
        let is_urgent = shared.urgent == shared.parts.next();
        self.crowded.store(shared.is_crowded(), Relaxed);
        drop(shared);
        if filled || is_urgent {
            self.changed.notify_all();
        }
    }

    fn shed(&self, event: &Event) {
        match event {
            Event::Task(task) if task.state != State::Running => self.diagnostics.lose(Loss::TaskDetails, 1),
            Event::End(run, _) => {
                self.diagnostics.lose(Loss::Endings, 1);
                self.diagnostics.warn(format_args!("no room to queue this ending: {}", run.summary()));
            }
            _ => {}
        }
    }

    pub fn settle(&self) {
        let urgent = lock(&self.shared).urgent;
        let is_behind = |writer: &Writer| !writer.finished && writer.position < urgent;
        let shared = self.wait(PATIENCE, |shared| shared.prompt_writer().is_some_and(is_behind));
        let hangs = shared.writer.as_ref().is_some_and(|writer| is_behind(writer) && writer.activity.has_stalled());
        drop(shared);
        if hangs {
            self.diagnostics.warn_once(
                "journal",
                "the journal's disk does not answer; delivery goes on from memory, which a crash loses",
            );
        }
        self.make_room();
    }

    pub fn make_room(&self) {
        if !self.crowded.load(Relaxed) {
            return;
        }
        let room_is_coming = |shared: &Shared| match shared.writer {
            // Without a journal, the destinations are themselves local files.
            None => shared.readers.iter().all(|reader| reader.outage.is_none()),
            Some(_) => shared.prompt_writer().is_some_and(|writer| !writer.failing && !writer.finished),
        };
        let delivered = lock(&self.shared).delivered();
        let mut shared = self.wait(PATIENCE, |shared| shared.is_crowded() && room_is_coming(shared));
        let is_moving = shared.writer.is_some() || shared.delivered() > delivered;
        if shared.is_crowded() && !(room_is_coming(&shared) && is_moving) {
            shared.shedding = true;
            drop(shared);
            self.diagnostics.warn_once(
                "shedding",
                "destinations are too far behind, so task detail is being dropped; totals stay exact",
            );
        }
    }

    /// The next events for `reader`, or none after `timeout`.
    pub fn take(&self, reader: usize, timeout: Duration) -> Vec<Numbered> {
        let is_due = |shared: &Shared| {
            let Reader { position, last_taken, .. } = shared.readers[reader];
            let is_pressing =
                shared.phase > Phase::Open || shared.urgent > position || shared.parts.has_sealed(position);
            position < shared.readable() && (is_pressing || last_taken.elapsed() >= LINGER)
        };
        let mut shared = self.wait(timeout, |shared| !is_due(shared) && !Self::has_finished(shared, reader));
        if !is_due(&shared) {
            return Vec::new();
        }
        let (position, readable) = (shared.readers[reader].position, shared.readable());
        let parts = shared.parts.read(position..readable);
        if parts.last().is_none_or(|last| last.numbers.end == readable) {
            shared.readers[reader].last_taken = Instant::now();
        }
        drop(shared);

        let mut events = Vec::new();
        for part in &parts {
            match (&part.events, &part.extent) {
                (Some(resident), _) => events.extend_from_slice(resident),
                (None, extent) => events.extend(extent.iter().flat_map(|extent| extent.read(&self.diagnostics))),
            }
        }
        events.retain(|(number, _)| *number >= position);
        if let Some(last) = parts.last().filter(|_| events.is_empty()) {
            self.advance(reader, last.numbers.end);
        }
        events
    }

    pub fn advance(&self, reader: usize, position: u64) {
        self.diagnostics.acknowledge();
        self.change(|shared| {
            let passed_urgent = shared.readers[reader].position < shared.urgent;
            shared.readers[reader].position = position;
            shared.release();
            if let Some(writer) = &mut shared.writer {
                writer.wanted |= passed_urgent;
            }
        });
    }

    pub fn reject(&self, rejection: Rejection) {
        let Rejection { destination, reason, event } = &rejection;
        self.diagnostics.lose(Loss::Rejected, 1);
        let warning = format!("{destination} refused an update of {}, which is set aside: {reason}", event.run_id());
        self.diagnostics.warn_once(&format!("refusal by {destination}"), warning);
        self.change(|shared| {
            if let Some(writer) = shared.writer.as_mut().filter(|writer| writer.rejections.len() < MOST_ENDINGS_PRINTED)
            {
                writer.rejections.push(rejection);
            }
        });
    }

    pub fn note_outage(&self, reader: usize, cause: Option<String>) {
        lock(&self.shared).readers[reader].outage = cause;
    }

    pub fn reader_leaves(&self, reader: usize) {
        lock(&self.shared).readers[reader].has_left = true;
    }

    fn has_finished(shared: &Shared, reader: usize) -> bool {
        shared.phase == Phase::Stopped
            || (shared.phase == Phase::Closing && shared.readers[reader].position == shared.parts.next())
    }

    pub fn is_finished(&self, reader: usize) -> bool {
        Self::has_finished(&lock(&self.shared), reader)
    }

    /// Sleeps for `timeout`, unless `phase` ends first. Returns whether it has.
    pub fn wait_past(&self, phase: Phase, timeout: Duration) -> bool {
        self.wait(timeout, |shared| shared.phase <= phase).phase > phase
    }

    /// The writer's next work, after `timeout` at the latest.
    pub fn assign(&self, timeout: Duration) -> Option<Assignment> {
        let is_last = |shared: &Shared| {
            shared.phase == Phase::Stopped
                || (shared.phase == Phase::Closing && shared.delivered() == shared.parts.next())
        };
        let began = Instant::now();
        let mut guard = self.wait(timeout, |shared| {
            shared.writer.as_ref().is_some_and(|writer| {
                let is_pressing = shared.phase > Phase::Open
                    || shared.urgent > writer.position
                    || shared.parts.has_sealed(writer.position);
                !(is_last(shared) || writer.wanted || (is_pressing && writer.position < shared.parts.next()))
            })
        });
        let (ends, all_delivered) = (is_last(&guard), guard.delivered() == guard.parts.next());
        let shared = &mut *guard;
        let writer = shared.writer.as_mut()?;
        let parts = shared.parts.read(writer.position..shared.parts.next());
        let resumes_at = parts.first().map_or(shared.parts.next(), |first| first.numbers.start);
        let after_gap = std::mem::replace(&mut writer.position, resumes_at) < resumes_at;
        (writer.activity, writer.wanted) = (Activity::AtDisk(Instant::now()), false);
        Some(Assignment {
            positions: shared.readers.iter().map(|reader| reader.position).collect(),
            rejections: std::mem::take(&mut writer.rejections),
            open_after_gap: after_gap.then(|| shared.open_runs.clone()),
            is_idle: ends || began.elapsed() >= timeout,
            last: (ends && parts.is_empty()).then_some(all_delivered),
            parts,
        })
    }

    /// Runs the writer's `work`, whose time is not held against the disk.
    pub fn while_encoding<T>(&self, work: impl FnOnce() -> T) -> T {
        let note = |activity| lock(&self.shared).writer.iter_mut().for_each(|writer| writer.activity = activity);
        note(Activity::Encoding);
        let encoded = work();
        note(Activity::AtDisk(Instant::now()));
        encoded
    }

    /// The writer has dealt with `part`: it lies at `extent`, or else must stay in memory.
    pub fn written(&self, part: &Part, extent: Option<Extent>) {
        self.change(|shared| {
            if let Some(writer) = &mut shared.writer {
                (writer.position, writer.failing, writer.activity) =
                    (part.numbers.end, extent.is_none(), Activity::AtDisk(Instant::now()));
            }
            if let Some(extent) = extent {
                shared.parts.store(part.numbers.start, extent);
            }
            shared.release();
        });
    }

    /// The writer has done its assignment.
    pub fn writer_rests(&self, for_good: bool) {
        if let Some(writer) = &mut lock(&self.shared).writer {
            (writer.activity, writer.finished) = (Activity::Resting(Instant::now()), for_good);
        }
        if for_good {
            self.changed.notify_all();
        }
    }

    pub fn close(&self) {
        self.change(|shared| shared.phase = shared.phase.max(Phase::Closing));
    }

    pub fn abandon(&self) {
        self.change(|shared| shared.phase = Phase::Stopped);
    }

    pub fn is_done(&self) -> bool {
        let shared = lock(&self.shared);
        // With everything delivered the journal is removed. Otherwise it must only be whole.
        let is_settled = |writer: &Writer| {
            writer.finished || (shared.delivered() < writer.position && writer.position == shared.parts.next())
        };
        shared.readers.iter().all(|reader| reader.has_left) && shared.prompt_writer().is_none_or(is_settled)
    }

    pub fn stop(&self, routes: &[Arc<Route>]) -> Vec<String> {
        self.abandon();
        let shared = self.wait(LAST_WRITE, |shared| shared.prompt_writer().is_some_and(|writer| !writer.finished));
        let behind = routes.iter().zip(&shared.readers).filter(|(_, reader)| reader.position < shared.parts.next());
        let mut undelivered: Vec<_> = behind
            .map(|(route, reader)| {
                let updates = text::counted(shared.parts.next() - reader.position, "update");
                let fate = match shared.parts.is_stored_from(reader.position) {
                    true if SinkDestination::is_named(route.name()) => {
                        "kept in the journal for this program's next run"
                    }
                    true => "kept in the journal for the next run or `gobblin check`",
                    false => "lost",
                };
                let cause = reader.outage.as_deref().unwrap_or("no answer within shutdown.timeout");
                format!("{} did not take {updates} ({fate}): {cause}", route.name())
            })
            .collect();
        // A container's disk may not outlast the process, but its log does.
        undelivered.extend(shared.endings.iter().map(|(_, summary)| format!("undelivered ending: {summary}")));
        undelivered
    }
}
