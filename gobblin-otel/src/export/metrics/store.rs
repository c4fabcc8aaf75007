//! The series, and the updates on their way to them.
//!
//! A pipeline's thread only adds to the list of updates. The ticker and the readers of metrics apply
//! them, so a collection, however long it takes, holds up no task.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use gobblin_core::model::Counts;
use gobblin_core::support::sync::lock;

use super::series::{Bounded, JobSeries, Stage, WorkId};
use crate::engine::{EndedTask, RunInfo, Task};

pub(super) enum Update {
    RunStarted,
    TasksRunning(Vec<Arc<Task>>),
    TasksEnded(Vec<EndedTask>),
    /// With what the job counted outside its tasks.
    RunEnded {
        own_counts: Counts,
        duration: Duration,
        is_success: bool,
    },
}

pub(super) struct SeriesStore {
    updates: Mutex<Vec<(Arc<RunInfo>, Update)>>,
    jobs: Mutex<Bounded<JobSeries>>,
    /// How long an ended job's or task's mean rate is shown.
    pub hold: Duration,
    first_stage: Stage,
}

impl SeriesStore {
    pub fn new(hold: Duration, first_stage: Stage) -> Self {
        Self { updates: Mutex::default(), jobs: Mutex::default(), hold, first_stage }
    }

    pub fn push(&self, run: &Arc<RunInfo>, update: Update) {
        lock(&self.updates).push((run.clone(), update));
    }

    /// The series, brought up to date.
    pub fn read(&self) -> MutexGuard<'_, Bounded<JobSeries>> {
        let mut jobs = lock(&self.jobs);
        let updates = std::mem::take(&mut *lock(&self.updates));
        for (run, update) in updates {
            self.apply(jobs.job(&run.start.name, self.first_stage), &run, update);
        }
        jobs
    }

    fn apply(&self, job: &mut JobSeries, run: &Arc<RunInfo>, update: Update) {
        // A run's updates hold it in memory, so no other run has its address meanwhile.
        let id = |number: u64| -> WorkId { (Arc::as_ptr(run).addr(), number) };
        let is_worker = run.start.worker.is_some();
        match update {
            Update::RunStarted => {
                job.workers += usize::from(is_worker);
                job.start(id(0), &run.work.tally, run.work.started);
            }
            Update::TasksRunning(tasks) => {
                for task in tasks {
                    job.task(&task.name).enter_task(id(task.number), &task.work.tally, task.work.started, self.hold);
                }
            }
            Update::TasksEnded(tasks) => {
                for EndedTask { record, started, .. } in tasks {
                    let ended = started + Duration::from_micros(record.duration_us);
                    job.task(&record.name).leave_task(id(record.number), &record.counts, started..ended, self.hold);
                }
            }
            Update::RunEnded { own_counts, duration, is_success } => {
                job.workers -= usize::from(is_worker);
                let ended = run.work.started + duration;
                job.end(id(0), &own_counts, ended);
                if is_success && !is_worker {
                    job.last_success = Some(SystemTime::now() - Instant::now().saturating_duration_since(ended));
                }
            }
        }
    }
}
