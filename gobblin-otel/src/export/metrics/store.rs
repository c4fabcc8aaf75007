//! The series, and the updates on their way to them.
//!
//! A pipeline's thread only adds to the list of updates. The ticker and the readers of metrics apply
//! them, so a collection, however long it takes, holds up no task.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use gobblin_core::model::{Counts, TaskRecord};
use gobblin_core::support::sync::lock;
use opentelemetry::KeyValue;
use opentelemetry::metrics::Histogram;

use super::series::{Bounded, JobSeries, Phase, WorkId};
use crate::engine::{EndedStage, EndedTask, RunInfo, StageEntry, Task};

pub(super) enum Update {
    RunStarted,
    TasksRunning(Vec<Arc<Task>>),
    TasksEnded(Vec<EndedTask>),
    StagesRunning(Vec<Arc<StageEntry>>),
    StagesEnded(Vec<EndedStage>),
    /// With what the job counted outside its tasks.
    RunEnded {
        own_counts: Counts,
        duration: Duration,
        is_success: bool,
        /// Whether it has shown that `job.records.from` names no stage.
        lacks_stage: bool,
    },
}

pub(super) struct SeriesStore {
    updates: Mutex<Vec<(Arc<RunInfo>, Update)>>,
    jobs: Mutex<Bounded<JobSeries>>,
    /// How long an ended job's or task's mean rate is shown.
    pub hold: Duration,
    first_phase: Phase,
    stage_duration: Histogram<f64>,
}

impl SeriesStore {
    pub fn new(hold: Duration, first_phase: Phase, stage_duration: Histogram<f64>) -> Self {
        Self { updates: Mutex::default(), jobs: Mutex::default(), hold, first_phase, stage_duration }
    }

    pub fn push(&self, run: &Arc<RunInfo>, update: Update) {
        lock(&self.updates).push((run.clone(), update));
    }

    /// The series, brought up to date.
    pub fn read(&self) -> MutexGuard<'_, Bounded<JobSeries>> {
        let mut jobs = lock(&self.jobs);
        let updates = std::mem::take(&mut *lock(&self.updates));
        for (run, update) in updates {
            self.apply(jobs.job(&run.start.job, &run.start.settings, self.first_phase), &run, update);
        }
        jobs
    }

    fn apply(&self, job: &mut JobSeries, run: &Arc<RunInfo>, update: Update) {
        // A run's updates hold it in memory, so no other run has its address meanwhile.
        let id = |number: u64| -> WorkId { (Arc::as_ptr(run).addr(), number) };
        let is_worker = run.start.worker.is_some();
        let entry_id = |number: u64| id(u64::MAX - number);
        // What a worker counts outside its tasks belongs to the stage that started it.
        let inherited = run.start.progress.stages.first().map(|stage| &stage.name);
        match update {
            Update::RunStarted => {
                if let Some(stage) = inherited {
                    job.stage(stage).enter_task(entry_id(0), &run.work.tally, run.work.started, self.hold);
                }
                job.workers += usize::from(is_worker);
                job.start(id(0), &run.work.tally, run.work.started);
            }
            Update::TasksRunning(tasks) => {
                for task in tasks {
                    let Task { name, number, work, .. } = &*task;
                    let stage = task.stage.as_ref().map(|stage| &stage.name);
                    job.task(stage, name).enter_task(id(*number), &work.tally, work.started, self.hold);
                    if let Some(stage) = stage {
                        job.stage(stage).enter_task(id(*number), &work.tally, work.started, self.hold);
                    }
                }
            }
            Update::TasksEnded(tasks) => {
                for EndedTask { record, started, .. } in tasks {
                    let TaskRecord { name, number, stage, counts, .. } = &*record;
                    let time = started..started + Duration::from_micros(record.duration_us);
                    job.task(stage.as_ref(), name).leave_task(id(*number), counts, time.clone(), self.hold);
                    if let Some(stage) = stage {
                        job.stage(stage).leave_task(id(*number), counts, time, self.hold);
                    }
                }
            }
            Update::StagesRunning(entries) => {
                for entry in entries {
                    let StageEntry { stage, number, work, .. } = &*entry;
                    job.stage(&stage.name).enter_task(entry_id(*number), &work.tally, work.started, self.hold);
                    job.stage_entries.enter_task(entry_id(*number), &work.tally, work.started, self.hold);
                }
            }
            Update::StagesEnded(entries) => {
                for EndedStage { figures, own_counts, started } in entries {
                    let time = started..started + Duration::from_micros(figures.duration_us);
                    let stage = job.stage(&figures.name);
                    stage.leave_task(entry_id(figures.number), &own_counts, time.clone(), self.hold);
                    let mut attributes = stage.attributes.clone();
                    attributes.push(KeyValue::new("gobblin.state", figures.state.as_str()));
                    self.stage_duration.record(figures.duration_us as f64 / 1e6, &attributes);
                    job.stage_entries.leave_task(entry_id(figures.number), &own_counts, time, self.hold);
                }
            }
            Update::RunEnded { own_counts, duration, is_success, lacks_stage } => {
                job.workers -= usize::from(is_worker);
                let ended = run.work.started + duration;
                if let Some(stage) = inherited {
                    job.stage(stage).leave_task(entry_id(0), &own_counts, run.work.started..ended, self.hold);
                }
                if lacks_stage {
                    job.records_from = None;
                }
                job.end(id(0), &own_counts, ended);
                if is_success && !is_worker && !run.start.settings.backfill {
                    job.last_success = Some(SystemTime::now() - Instant::now().saturating_duration_since(ended));
                }
            }
        }
    }
}
