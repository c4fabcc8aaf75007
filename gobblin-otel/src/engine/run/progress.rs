//! Publishes a running run's figures.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::{Counts, Cursor, Event, Evidence, Progress, RunRecord, State, Usage, Workers};
use gobblin_core::support::sync::lock;

use super::start::{Publisher, Run};
use crate::engine::log_buffer::LogBuffer;
use crate::engine::observer::{Change, Sample};
use crate::engine::stage::StageAttempt;
use crate::engine::task_table::Snapshot;
use crate::engine::updates::Updates;
use crate::engine::watchdog::Watchdog;
use crate::engine::work::Notes;

/// Asking the system for the process's memory and CPU time costs more than all the rest of a tick.
const MAX_USAGE_AGE: Duration = Duration::from_millis(250);

impl Run {
    /// Publishes what has changed since the last tick.
    pub fn tick(&self) {
        let workers = self.role.watched_workers(&self.services, &self.info.start);
        let usage = self.usage(MAX_USAGE_AGE);
        let publisher = &mut *lock(&self.publisher);
        let snapshot = match lock(&self.tasks).as_mut() {
            Some(table) => {
                publisher.take_ended(table);
                table.snapshot(&self.info)
            }
            None => return,
        };
        self.publish_ended(publisher);
        self.publish_log(LogBuffer::take_due);

        let mut sample = self.publish_running_tasks(&mut publisher.updates, snapshot);
        let notes = self.info.work.notes();
        self.complete(&mut sample.progress, &self.info.work.tally.read(), &notes, usage);
        if self.info.start.worker.is_none() {
            sample.progress.take_records_from(self.info.start.settings.records_from.as_deref());
        }
        self.publish(Change::Sampled(&sample));
        self.publish_progress(publisher, sample.progress, notes, workers);
    }

    /// Returns the snapshot with the counts of the running tasks and stages added, and the next sequence number.
    fn publish_running_tasks(&self, updates: &mut Updates, snapshot: Snapshot) -> Sample {
        let Snapshot { mut progress, running, open_stages, first_sequence } = snapshot;
        progress.sequence = first_sequence;
        for entry in &open_stages {
            add_counts(&mut progress, Some(&entry.stage), &entry.work.tally.read());
        }
        updates.begin_tick(running.len());
        for task in &running {
            let counts = task.work.tally.read();
            add_counts(&mut progress, task.stage.as_deref(), &counts);
            let id = (task.number, task.attempt);
            if updates.take_task(id, &counts, task.work.checkpoint(), task.work.started.elapsed()) {
                let record = task.record(&self.info, progress.sequence, State::Running, counts, task.work.notes());
                self.publish(Change::Updated(&Event::Task(record)));
                progress.sequence += 1;
            }
        }
        Sample { progress, running, open_stages }
    }

    /// Adds what the job has counted and noted outside its tasks and stages.
    pub(super) fn complete(&self, progress: &mut Progress, own_counts: &Counts, notes: &Notes, usage: Usage) {
        progress.counts.add(own_counts);
        if let Some(stage) = progress.stages.first_mut()
            && stage.is_inherited
        {
            stage.counts.add(own_counts);
        }
        Cursor::keep_later(&mut progress.cursor, notes.cursor.as_ref());
        progress.checkpoint = self.info.checkpoint_of(notes);
        progress.retries.extend(&self.info.start.progress.retries);
        progress.duration_ms = self.info.work.started.elapsed().as_millis() as u64;
        progress.watermarks.widen(notes.watermarks);
        progress.has_doubtful_work |= self.info.parts.has_unconfirmed_future() || self.info.parts.has_stray_task();
        progress.expected = notes.expected;
        progress.usage = usage;
    }

    /// Publishes the whole record if more than its figures have changed, and else those if they have.
    fn publish_progress(
        &self,
        publisher: &mut Publisher,
        mut progress: Progress,
        notes: Notes,
        workers: Option<Workers>,
    ) {
        let alarm = match (&mut publisher.watchdog, workers) {
            (None, _) => None,
            (Some(watchdog), None) => watchdog.look(&progress),
            (Some(watchdog), Some(workers)) => {
                let mut whole = RunRecord { progress: progress.clone(), ..RunRecord::clone(&self.info.start) };
                whole.share(workers);
                watchdog.look(&whole.progress)
            }
        };
        progress.stalled_since_ms = publisher.watchdog.as_ref().and_then(Watchdog::stalled_since_ms);
        let updates = &mut publisher.updates;
        let has_new_warnings = lock(&self.warnings).is_due(Instant::now());
        let event = if alarm.is_some() || has_new_warnings || updates.has_new_properties(&notes.properties) {
            Event::Run(Arc::new(RunRecord { alarm, ..self.record(progress.clone(), &notes) }))
        } else if updates.has_new_progress(&progress) {
            Event::Progress(self.info.start.id.clone(), Arc::new(progress.clone()))
        } else {
            return;
        };
        updates.note_run(&progress, notes.properties);
        self.publish(Change::Updated(&event));
    }

    /// The record of the run as a running one, to be published.
    pub(super) fn record(&self, progress: Progress, notes: &Notes) -> RunRecord {
        let mut record =
            RunRecord { progress, properties: notes.properties.clone(), ..RunRecord::clone(&self.info.start) };
        // Under a lenient policy, even a worker that fails or is lost leaves the points of its tasks.
        if notes.evidence == Evidence::LinesUnread {
            record.evidence = notes.evidence;
        }
        lock(&self.warnings).publish_in(&mut record);
        record
    }
}

/// Adds the counts of running work to its run's figures, and to its stage's.
fn add_counts(progress: &mut Progress, stage: Option<&StageAttempt>, counts: &Counts) {
    progress.counts.add(counts);
    if let Some(stage) = stage.and_then(|stage| progress.stages.get_mut(stage.index)) {
        stage.counts.add(counts);
    }
}
