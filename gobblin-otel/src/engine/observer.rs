//! How the engine tells what has happened. Every exporter and destination is behind an [`Observer`].

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gobblin_core::model::{Counts, Event, LogBatch, Progress, RunRecord, TaskRecord};

use super::stage::StageEntry;
use super::task::Task;
use super::work::{RunInfo, TraceSpan};

/// A change to one run.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    /// The run has started, as [`RunInfo::start`] describes.
    Started,
    /// These tasks have ended. They come in batches, a tenth of a second after their end at the latest.
    TasksEnded(&'a [EndedTask]),
    /// These entries of stages have ended. They come in batches too.
    StagesEnded(&'a [EndedStage]),
    /// The run as it stands. This comes ten times a second, whether or not anything has changed.
    Sampled(&'a Sample),
    /// The run or one of its running tasks has changed enough to be stored again.
    Updated(&'a Event),
    /// These lines of the run's log are to be stored.
    Logged(&'a Arc<LogBatch>),
    /// The run has ended. Nothing more comes of it.
    Ended(&'a EndedRun),
}

#[derive(Clone)]
pub(crate) struct EndedTask {
    pub record: Arc<TaskRecord>,
    pub started: Instant,
    /// The span of a traced task that has not succeeded, for an observer that sends it with the record.
    #[cfg_attr(not(feature = "otlp"), allow(dead_code))]
    pub failed_span: Option<Box<FailedSpan>>,
}

#[derive(Clone)]
#[cfg_attr(not(feature = "otlp"), allow(dead_code))]
pub(crate) struct FailedSpan {
    pub span: Arc<dyn TraceSpan>,
    pub start_time: SystemTime,
}

#[derive(Clone)]
pub(crate) struct EndedStage {
    /// The entry's number, outcome and times, with what the stage has counted since its last entry ended.
    pub figures: Arc<TaskRecord>,
    /// What the entry counted outside its tasks.
    pub own_counts: Counts,
    pub started: Instant,
}

#[derive(Clone)]
pub(crate) struct Sample {
    pub progress: Progress,
    pub running: Vec<Arc<Task>>,
    pub open_stages: Vec<Arc<StageEntry>>,
}

pub(crate) struct EndedRun {
    /// The outcome and the totals, with those of any workers.
    pub record: Arc<RunRecord>,
    /// As many tasks as [`Observer::tasks_wanted`] asked for.
    pub tasks: Arc<[Arc<TaskRecord>]>,
    /// What the job counted outside its tasks.
    pub own_counts: Counts,
    /// The duration, finer than the record has it.
    pub duration: Duration,
}

/// Follows every run of a process. Each method does nothing by default.
///
/// All but [`Self::tick`] may be called on a pipeline's thread, so they must not panic, and must not
/// wait for a disk or a server beyond what each says. Such work belongs on a thread of the observer's own.
/// A job that is `disabled` is observed too: see `run.start.settings.disabled`.
pub(crate) trait Observer: Send + Sync {
    /// Takes each change of a run, in order. The run's publishing lock is held, so this must only touch memory.
    fn observe(&self, _run: &Arc<RunInfo>, _change: Change<'_>) {}

    /// Comes at once on the thread that ends a task, with no lock held. It is in no order with
    /// [`Self::observe`], and adds to the cost of every task.
    fn after_task(&self, _run: &Arc<RunInfo>, _task: &Task, _record: &Arc<TaskRecord>) {}

    /// As [`Self::after_task`], for an entry of a stage. See [`EndedStage::figures`].
    fn after_stage(&self, _run: &Arc<RunInfo>, _entry: &StageEntry, _figures: &Arc<TaskRecord>) {}

    /// Comes after [`Change::Ended`] on the thread that ends the run, with no lock held.
    fn after_run(&self, _run: &Arc<RunInfo>, _ended: &EndedRun) {}

    /// Comes ten times a second on the ticker's thread, after each run has been sampled.
    fn tick(&self) {}

    /// How many tasks to list with the ending of this run.
    fn tasks_wanted(&self, _run: &RunRecord) -> usize {
        0
    }

    /// Waits, for a second at most, until the starts and endings so far would outlast the process.
    fn wait_until_stored(&self) {}

    /// Waits, for a second at most, if changes come faster than the local disk takes them.
    fn wait_for_room(&self) {}
}

/// Several observers are one, which tells each in turn.
impl Observer for Vec<Arc<dyn Observer>> {
    fn observe(&self, run: &Arc<RunInfo>, change: Change<'_>) {
        self.iter().for_each(|observer| observer.observe(run, change));
    }

    fn after_task(&self, run: &Arc<RunInfo>, task: &Task, record: &Arc<TaskRecord>) {
        self.iter().for_each(|observer| observer.after_task(run, task, record));
    }

    fn after_stage(&self, run: &Arc<RunInfo>, entry: &StageEntry, figures: &Arc<TaskRecord>) {
        self.iter().for_each(|observer| observer.after_stage(run, entry, figures));
    }

    fn after_run(&self, run: &Arc<RunInfo>, ended: &EndedRun) {
        self.iter().for_each(|observer| observer.after_run(run, ended));
    }

    fn tick(&self) {
        self.iter().for_each(|observer| observer.tick());
    }

    fn tasks_wanted(&self, run: &RunRecord) -> usize {
        self.iter().map(|observer| observer.tasks_wanted(run)).max().unwrap_or(0)
    }

    fn wait_until_stored(&self) {
        self.iter().for_each(|observer| observer.wait_until_stored());
    }

    fn wait_for_room(&self) {
        self.iter().for_each(|observer| observer.wait_for_room());
    }
}
