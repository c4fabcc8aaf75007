//! Brings a stored record up to date with events. Replay changes nothing twice, older never
//! overwrites newer, and "lost" never replaces a real outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use gobblin_core::model::{Event, Progress, RunRecord, State, StepAttempt, TaskRecord};

/// What a batch says of one run or one worker.
#[derive(Default)]
pub(crate) struct RunUpdate<'a> {
    /// The run as this process last stored it, in case the database has lost it since.
    pub known: Option<Arc<RunRecord>>,
    /// Whether the database has lost it before.
    pub was_restored: bool,
    /// A heartbeat has none.
    pub events: Vec<&'a Event>,
}

impl RunUpdate<'_> {
    /// The first whole record among the events, or else the known one.
    pub fn whole_record(&self) -> Option<&Arc<RunRecord>> {
        self.events.iter().find_map(|event| event.record()).or(self.known.as_ref())
    }

    /// The record to insert where there is none: a running one, to which every event is new.
    pub fn first_record(&self) -> Option<RunRecord> {
        let mut first = RunRecord::clone(self.whole_record()?);
        first.unshare();
        first.state = State::Running;
        first.lost = false;
        first.error = None;
        first.finished = None;
        first.progress.sequence = 0;
        Some(first)
    }

    /// The alarms among the events that `stored` does not cover yet. Later events of the batch may hide them.
    pub fn new_alarms(&self, stored: &RunRecord) -> Vec<Arc<RunRecord>> {
        let is_new = |run: &&Arc<RunRecord>| run.alarm.is_some() && run.progress.sequence > stored.progress.sequence;
        self.events
            .iter()
            .filter_map(|event| event.record())
            .filter(is_new)
            .filter(|_| !is_final(stored))
            .cloned()
            .collect()
    }

    /// Whether the run's start is among the events, so that it is unlikely to be stored yet.
    pub fn has_start(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Run(_)) && event.sequence() == 0)
    }
}

/// The last record of each task in a batch, by its number.
#[derive(Debug, Default)]
pub(crate) struct Tasks<'a> {
    /// Those that are newer than anything stored of their run.
    pub new: BTreeMap<u64, &'a TaskRecord>,
    /// Those that came after their run's ending, which may go first. They may be stored already.
    pub late: BTreeMap<u64, &'a TaskRecord>,
}

/// What has been acted on of a stored record's figures: nothing, if the record has only just been inserted.
pub(crate) fn applied_progress(record: &RunRecord) -> Progress {
    if record.progress.sequence == 0 { Progress::default() } else { record.progress.clone() }
}

/// The retries that are in `after` and not in `before`.
pub(crate) fn new_retries(before: &Progress, after: &Progress) -> Vec<StepAttempt> {
    after.retries.iter().filter(|retry| !before.retries.contains(retry)).copied().collect()
}

/// Whether the record has an outcome that its own process reported, which nothing changes.
pub(crate) fn is_final(record: &RunRecord) -> bool {
    record.own_state() != State::Running && !record.lost
}

/// What is added to the deadline of a run that reports through a server. No reader then sees it pass, as only a
/// server can tell a run's silence from its own outage. It takes this off when it finds the run silent.
pub(crate) const HELD_MS: i64 = 1 << 61;

/// How long the run may be silent before it reads as lost. The cap keeps a deadline from overflowing in SQL.
pub(crate) fn silence_limit_ms(record: &RunRecord) -> i64 {
    let limit_ms = record.settings.lost_after().as_millis().min(1 << 60) as i64;
    if record.settings.reporter.is_some() { HELD_MS + limit_ms } else { limit_ms }
}

/// When silence makes `record` read as lost.
pub(crate) fn deadline(record: &RunRecord, now_ms: i64) -> Option<i64> {
    (record.state == State::Running).then(|| now_ms + silence_limit_ms(record))
}

/// Applies `events` to `record`, and returns the tasks to store. No events stand for a heartbeat.
pub(crate) fn fold<'a>(record: &mut RunRecord, events: &[&'a Event]) -> Tasks<'a> {
    let mut tasks = Tasks::default();
    // It is history's own finding, which no event has.
    let follows_us = record.worker.as_ref().map_or(0, |worker| worker.follows_us);
    let mut is_alive = events.is_empty();
    for event in events {
        if let Event::End(ended, _) = event
            && ended.lost
        {
            if !is_final(record) {
                end_as_lost(record, ended);
            }
            is_alive = false;
            continue;
        }
        if is_final(record) || event.sequence() <= record.progress.sequence {
            if let Event::Task(task) = event
                && record.own_state() != State::Running
            {
                // A batch may hold an event twice, so the last of a task's need not be its latest.
                let latest = tasks.late.entry(task.number).or_insert(task);
                if task.sequence > latest.sequence {
                    *latest = task;
                }
            }
            continue;
        }
        match event {
            Event::Run(whole) | Event::End(whole, _) => *record = RunRecord::clone(whole),
            Event::Progress(_, progress) => record.progress = (**progress).clone(),
            Event::Task(task) => {
                tasks.new.insert(task.number, task);
            }
            Event::Log(_) => {}
        }
        record.progress.sequence = event.sequence();
        is_alive = true;
    }
    if record.lost && is_alive {
        // It was only paused. The figures of its tasks are put right by its next event.
        record.state = State::Running;
        record.lost = false;
        record.error = None;
    }
    if let Some(worker) = &mut record.worker {
        worker.follows_us = follows_us;
    }
    tasks.new.retain(|_, task| !record.progress.has_replaced(task));
    tasks.late.retain(|_, task| !record.progress.has_replaced(task));
    tasks
}

/// Takes the ending that was made from a dead process's journal.
fn end_as_lost(record: &mut RunRecord, ended: &RunRecord) {
    let stored = std::mem::replace(record, ended.clone());
    let sequence = stored.progress.sequence.max(ended.progress.sequence);
    // The database may have heard more than that journal did.
    if stored.progress.duration_ms > record.progress.duration_ms {
        record.progress = stored.progress;
        record.progress.fail_the_running();
        record.settle_figures();
    }
    record.progress.sequence = sequence;
}
