//! Starts and stops the threads that deliver a process's events.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gobblin_core::model::{Event, RunRecord};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::spawn;
use gobblin_core::support::text;

use super::journal_writer::JournalWriter;
use super::pending;
use super::queue::EventQueue;
use super::replay::replay;
use super::route::{Route, SinkDestination};
use super::state::{Phase, QueueState, Reader};
use super::worker::DeliveryWorker;
use crate::files::{JournalSettings, LocalDisk};

/// A daemon looks again this often: a destination may be back, or another process may have died.
const REPLAY_EVERY: Duration = Duration::from_secs(60);
/// How long a shutdown that has run out of time still waits for the journal's last write.
const LAST_WRITE: Duration = Duration::from_millis(50);

/// Where a process puts run events for a set of destinations.
pub struct Outbox {
    queue: Arc<EventQueue>,
    routes: Vec<Arc<Route>>,
    is_replayed: Arc<AtomicBool>,
}

impl Outbox {
    /// Starts delivering. With a journal, events outlast the process, and what dead processes
    /// left in theirs is delivered too.
    pub fn start(
        routes: Vec<Arc<Route>>,
        journal: Option<JournalSettings>,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Self> {
        let queue = Arc::new(EventQueue::new(&routes, journal.is_some(), diagnostics.clone()));
        // If a thread cannot be started, dropping this stops the others.
        let outbox = Self { queue, routes, is_replayed: Arc::new(AtomicBool::new(journal.is_none())) };
        for reader in 0..outbox.routes.len() {
            let worker = DeliveryWorker::new(outbox.queue.clone(), reader, Arc::new(LocalDisk::default()));
            spawn("deliver", move || worker.run())?;
        }
        if let Some(settings) = journal {
            outbox.start_journal(settings)?;
        }
        Ok(outbox)
    }

    fn start_journal(&self, settings: JournalSettings) -> io::Result<()> {
        pending::register(&self.queue, &settings.root);
        let disk = Arc::new(LocalDisk::watched_by(self.queue.disk_watch.clone()));
        let writer = JournalWriter::new(self.queue.clone(), settings.clone(), disk);
        spawn("journal", move || writer.run())?;

        let queue = self.queue.clone();
        let routes = self.routes.clone();
        let is_replayed = self.is_replayed.clone();
        spawn("replay", move || {
            replay_until_closed(&queue, &settings, &routes);
            is_replayed.store(true, Ordering::Release);
        })
    }

    /// The most tasks that any destination wants listed with this run's ending.
    pub fn tasks_wanted(&self, run: &RunRecord) -> usize {
        self.routes.iter().map(|route| route.tasks_wanted(run)).max().unwrap_or(0)
    }

    /// Queues `event`. It never blocks, so it may be called under a lock. Only [`Self::make_room`]
    /// bounds the queue, so call that soon after.
    pub fn push(&self, event: Event) {
        self.queue.push(event);
    }

    /// Waits until the starts and endings pushed so far are in the journal, and makes room. A disk
    /// that hangs costs a second, once.
    pub fn settle(&self) {
        self.queue.wait_for_journal();
        self.queue.make_room();
    }

    /// If too much is in memory, drops what stuck destinations can best spare, or waits up to a
    /// second for the journal or for a destination that is only behind. Hold no lock.
    pub fn make_room(&self) {
        self.queue.make_room();
    }

    /// Hurries what is left to the destinations.
    pub fn close(&self) {
        self.queue.update(|state| state.phase = state.phase.max(Phase::Closing));
    }

    /// Whether nothing is left to wait for after [`Self::close`].
    pub fn is_done(&self) -> bool {
        let is_disk_given_up = self.queue.check_disk();
        let state = self.queue.lock();
        // A journal that is left behind its destinations would make a replayer report its runs as lost.
        let is_written = is_disk_given_up || state.writer.as_ref().is_none_or(|writer| writer.is_finished);
        is_written && state.readers.iter().all(|reader| reader.has_left) && self.is_replayed.load(Ordering::Acquire)
    }

    /// Whether some events are not in the journal yet, although its disk answers.
    pub fn is_saving(&self) -> bool {
        let is_disk_given_up = self.queue.check_disk();
        let state = self.queue.lock();
        !is_disk_given_up && state.writer.as_ref().is_some_and(|writer| writer.position < state.batches.next())
    }

    /// Stops delivering, and says what was not delivered.
    pub fn stop(&self) -> Vec<String> {
        self.queue.update(|state| state.phase = Phase::Stopped);
        let state = self.queue.wait_until(LAST_WRITE, |state| state.working_writer().is_none());
        let is_disk_hung = state.writer.as_ref().is_some_and(|writer| writer.is_hung);
        let undelivered = describe_undelivered(&state);
        drop(state);
        if is_disk_hung {
            self.queue.warn_of_hung_disk();
        }
        undelivered
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.queue.update(|state| state.phase = Phase::Stopped);
    }
}

fn replay_until_closed(queue: &EventQueue, settings: &JournalSettings, routes: &[Arc<Route>]) {
    loop {
        let replayed = replay(settings, routes, &queue.diagnostics);
        for run in &replayed.lost {
            queue.diagnostics.warn(format_args!("an earlier run was lost: {}", run.summary()));
        }
        for failure in &replayed.failures {
            queue.diagnostics.warn_once("replay", format_args!("an earlier run's journal has to wait: {failure}"));
        }
        // A worker that has already left could not close what a replay opened after it.
        let has_delivered = !replayed.delivered.is_empty() && replayed.failures.is_empty();
        if has_delivered && queue.lock().phase > Phase::Open {
            for route in routes {
                route.close();
            }
        }
        if queue.wait_past(Phase::Open, REPLAY_EVERY) {
            return;
        }
    }
}

pub(super) fn describe_undelivered(state: &QueueState) -> Vec<String> {
    let next = state.batches.next();
    let mut lines = Vec::new();
    for reader in &state.readers {
        let name = reader.route.name();
        if reader.position < next {
            let updates = text::counted(next - reader.position, "update");
            let cause = reader.outage.as_deref().unwrap_or("no answer within shutdown.timeout");
            lines.push(format!("{name} did not take {updates} ({}): {cause}", fate(state, reader)));
        } else if reader.route.has_unsent_messages() {
            lines.push(format!("{name} did not take all messages in time (kept for the next run or `gobblin check`)"));
        }
    }
    // A container's disk may not outlast the process, but its log does.
    for ending in &state.endings {
        let awaits = |reader: &Reader| {
            reader.position <= ending.number
                && reader.route.expires_after.is_none()
                && reader.route.wants(&ending.event)
        };
        if let Some(run) = ending.event.record()
            && state.readers.iter().any(awaits)
        {
            lines.push(format!("undelivered ending: {}", run.summary()));
        }
    }
    lines
}

/// What becomes of the events that `reader` has not taken.
fn fate(state: &QueueState, reader: &Reader) -> String {
    let Some(writer) = &state.writer else { return "lost".into() };
    if writer.position < state.batches.next() || reader.position < writer.endings_missing_before {
        return "lost, as far as the journal does not have them".into();
    }
    let server = if SinkDestination::is_named(reader.route.name()) {
        "this program's next run"
    } else {
        "the next run or `gobblin check`"
    };
    if reader.position < writer.detail_missing_before {
        format!("starts and endings are kept in the journal for {server}, but some task detail is lost")
    } else {
        format!("kept in the journal for {server}")
    }
}
