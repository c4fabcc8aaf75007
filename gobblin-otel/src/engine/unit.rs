//! Whatever a span or a handle counts into: a job, a stage, a task, or none of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gobblin_core::cluster::handover::RunContext;
use gobblin_core::model::{Cursor, Evidence, Expected, Level, MAX_STAGES, TaskKey, ids};
use gobblin_core::support::diagnostics::Loss;
use gobblin_core::support::text;
use gobblin_core::totals::Ending;

use super::run::{NoStage, NoTask, Run};
use super::services::Services;
use super::stage::{StageAttempt, StageEntry};
use super::tally::Tally;
use super::task::Task;
use super::work::{Notes, TraceSpan, Work};

#[derive(Clone)]
pub(crate) enum Unit {
    Job(Arc<Run>),
    Stage(Arc<Run>, Arc<StageEntry>),
    Task(Arc<Run>, Arc<Task>),
    /// Work with no job above it. Its counts and failures are reported as losses.
    Orphan(Arc<Services>),
    /// A task that started after its job had ended. It is reported likewise.
    Late(Arc<Services>),
    /// Work after the shutdown, or in a forked child. That has been said once, and no more is.
    Unmonitored,
}

impl Unit {
    pub fn run(&self) -> Option<&Arc<Run>> {
        match self {
            Self::Job(run) | Self::Stage(run, _) | Self::Task(run, _) => Some(run),
            _ => None,
        }
    }

    pub fn work(&self) -> Option<&Work> {
        match self {
            Self::Job(run) => Some(&run.info.work),
            Self::Stage(_, entry) => Some(&entry.work),
            Self::Task(_, task) => Some(&task.work),
            _ => None,
        }
    }

    /// The engine's services, unless nothing may be done with them here.
    pub fn services(&self) -> Option<&Arc<Services>> {
        let services = match self {
            Self::Job(run) | Self::Stage(run, _) | Self::Task(run, _) => &run.services,
            Self::Orphan(services) | Self::Late(services) => services,
            Self::Unmonitored => return None,
        };
        (!services.generation.is_forked()).then_some(services)
    }

    /// Where counts go now.
    pub fn tally(&self) -> Option<&Arc<Tally>> {
        let (tally, run) = match self {
            Self::Job(run) => (&run.info.work.tally, run),
            Self::Stage(run, entry) => (&entry.work.tally, run),
            Self::Task(run, task) => (&task.work.tally, run),
            Self::Orphan(services) => return Some(&services.unattributed.orphans),
            Self::Late(services) => return Some(&services.unattributed.late),
            Self::Unmonitored => return None,
        };
        Some(if tally.is_closed() { &run.services.unattributed.late } else { tally })
    }

    pub fn id(&self) -> Option<String> {
        match self {
            Self::Job(run) => Some(run.info.start.id.to_string()),
            Self::Task(run, task) => Some(ids::task_id(&run.info.start.id, task.number)),
            _ => None,
        }
    }

    /// The id of its run. In a worker, that is the run which the worker has joined.
    pub fn run_id(&self) -> Option<String> {
        let id = &self.run()?.info.start.id;
        Some(ids::parent_of(id).unwrap_or(id).to_owned())
    }

    /// The run, and the key that tasks started here lie beneath.
    fn place(&self) -> Option<(&Arc<Run>, TaskKey)> {
        match self {
            Self::Job(run) => Some((run, run.root())),
            Self::Stage(run, entry) => Some((run, entry.key)),
            Self::Task(run, task) => Some((run, task.key)),
            _ => None,
        }
    }

    pub fn stage(&self) -> Option<&Arc<StageAttempt>> {
        match self {
            Self::Stage(_, entry) => Some(&entry.stage),
            Self::Task(_, task) => task.stage.as_ref(),
            _ => None,
        }
    }

    /// The only running stage of this job, or else the job.
    pub fn or_only_stage(self) -> Self {
        match &self {
            Self::Job(run) => run.only_running_stage().map(|entry| Self::Stage(run.clone(), entry)).unwrap_or(self),
            _ => self,
        }
    }

    /// The context with which other processes add work beneath this, unless it is not monitored.
    pub fn hand_over(&self, traceparent: String) -> Option<RunContext> {
        let (run, key) = self.place()?;
        if run.info.start.settings.disabled {
            return None;
        }
        self.note_detached_work();
        Some(run.hand_over(key, self.stage().map(Arc::as_ref), traceparent))
    }

    fn note_detached_work(&self) {
        if let Some(task) = self.task() {
            task.has_detached_work.store(true, Relaxed);
        }
    }

    /// Starts a task beneath this job, stage or task.
    pub fn start_task(&self, name: &str, attempt: u32, notes: Notes, span: Option<Arc<dyn TraceSpan>>) -> Self {
        let Some(services) = self.services() else { return Self::Unmonitored };
        let diagnostics = &services.diagnostics;
        let Some((run, parent)) = self.place() else {
            diagnostics.lose(if matches!(self, Self::Late(_)) { Loss::LateTasks } else { Loss::OrphanTasks }, 1);
            self.note(notes);
            return self.clone();
        };
        let name = diagnostics.secrets().name(name);
        let error = notes.error.clone();
        self.expect_tasks(notes.expected.tasks);
        let work = Work::start(notes, span);
        let job = &run.info.start.job.name;
        match run.start_task(name.as_ref().into(), parent.child(&name), self.task(), self.stage(), attempt, work) {
            Ok(task) => return Self::Task(run.clone(), task),
            Err(NoTask::RunEnded) => diagnostics.warn_once(
                "late task",
                format_args!("task `{name}` started after its job `{job}` ended, and is not recorded"),
            ),
            Err(NoTask::StageReplaced) => diagnostics.warn_once(
                "replaced stage",
                format_args!("task `{name}` started after a later attempt replaced its stage, and is not recorded"),
            ),
        }
        diagnostics.lose(Loss::LateTasks, 1);
        let late = Self::Late(services.clone());
        late.note(Notes { error, ..Notes::default() });
        late
    }

    /// Enters a stage of this unit's run. Work that cannot be a stage becomes a task, and so loses nothing.
    pub fn start_stage(&self, name: &str, attempt: u32, notes: Notes, span: Option<Arc<dyn TraceSpan>>) -> Self {
        let (Some(services), Some((run, parent))) = (self.services(), self.place()) else {
            return self.start_task(name, attempt, notes, span);
        };
        let diagnostics = &services.diagnostics;
        let name = diagnostics.secrets().name(name.trim());
        self.expect_tasks(notes.expected.tasks);
        let work = Work::start(notes, span);
        let (reason, work) = match self.stage() {
            Some(outer) => (NoStage::Nested(outer.name.clone()), Box::new(work)),
            None => match run.start_stage(&name, parent.stage(&name), attempt, work) {
                Ok(entry) => {
                    self.note_detached_work();
                    give_checkpoint_to_job(run, entry.work.checkpoint());
                    return Self::Stage(run.clone(), entry);
                }
                Err(refusal) => refusal,
            },
        };
        match reason {
            NoStage::RunEnded => {}
            NoStage::NoRoom => diagnostics.warn_once(
                "many stages",
                format_args!(
                    "a run has {MAX_STAGES} stages at most, so `{name}` and any later ones count as tasks; \
                     name stages after steps, and tasks after partitions"
                ),
            ),
            NoStage::Nested(outer) => diagnostics.warn_once(
                "nested stage",
                format_args!("stages do not nest, so the stage `{name}` counts as a task of the stage `{outer}`"),
            ),
        }
        self.start_task(&name, attempt, work.notes(), work.span.clone())
    }

    /// The number of tasks is the job's, wherever it is given.
    fn expect_tasks(&self, tasks: Option<u64>) {
        if let (Some(run), Some(tasks)) = (self.run(), tasks) {
            let expected = Expected { tasks: Some(tasks), ..Expected::default() };
            run.info.work.add_notes(Notes { expected, ..Notes::default() });
        }
    }

    /// Takes in what the pipeline has said. An error that can no longer fail anything is reported.
    pub fn note(&self, notes: Notes) {
        let Some(services) = self.services() else { return };
        self.expect_tasks(notes.expected.tasks);
        let too_late = match self.work() {
            Some(work) => work.add_notes(notes),
            None => Some(notes),
        };
        let Some(Notes { error, checkpoint, .. }) = too_late else {
            if let Self::Stage(run, entry) = self {
                give_checkpoint_to_job(run, entry.work.checkpoint());
            }
            return;
        };
        if checkpoint.is_some() {
            let warning = "a checkpoint is not kept, as it was made outside any running job, stage or task";
            services.diagnostics.warn_once("late checkpoint", warning);
        }
        let Some(error) = error else { return };
        let unattributed = &services.unattributed;
        match self {
            Self::Job(run) => {
                unattributed.report_failure(format_args!("`{}` had ended", run.info.start.job.name), &error)
            }
            Self::Stage(run, entry) => {
                unattributed.report_failure(format_args!("the stage `{}` had ended", entry.stage.name), &error);
                run.keep_logged("ERROR", text::clip(&error, text::VALUE_LIMIT).into_owned());
            }
            Self::Task(run, task) => {
                unattributed.report_failure(format_args!("the task `{}` had ended", task.name), &error);
                run.keep_logged("ERROR", text::clip(&error, text::VALUE_LIMIT).into_owned());
            }
            Self::Late(_) => unattributed.report_failure("its job had ended", &error),
            Self::Orphan(_) | Self::Unmonitored => unattributed.report_failure("it has no job above it", &error),
        }
    }

    /// The task, if this is one.
    pub fn task(&self) -> Option<&Task> {
        match self {
            Self::Task(_, task) => Some(task),
            _ => None,
        }
    }

    /// The name of its stage, which may be one that the whole process works within.
    pub fn stage_name(&self) -> Option<&Arc<str>> {
        match self.stage() {
            Some(stage) => Some(&stage.name),
            None => Some(&self.run()?.info.start.progress.stages.first()?.name),
        }
    }

    /// Adds a line to the log of its run.
    pub fn log(&self, level: Level, text: String, is_stderr: bool) {
        if let Some(run) = self.run() {
            run.keep_line(self.stage_name().cloned(), self.task(), level, text, is_stderr);
        }
    }

    /// Replaces the line of its run's log that a program has begun and not ended.
    pub fn set_unfinished_line(&self, line: Option<(Level, String)>) {
        if let Some(run) = self.run() {
            run.set_unfinished_line(self.stage_name().cloned(), self.task(), line);
        }
    }

    pub fn set_property(&self, key: &str, value: &str) {
        let Some(services) = self.services() else { return };
        let properties = [services.diagnostics.secrets().property(key, value)].into();
        self.note(Notes { properties, ..Notes::default() });
    }

    pub fn fail(&self, error: &str) {
        let Some(services) = self.services() else { return };
        let error = services.diagnostics.secrets().clean(error, text::ERROR_LIMIT).into_owned();
        self.note(Notes { error: Some(error), ..Notes::default() });
    }

    /// Notes that the outcome of a plain span's work has been observed.
    pub fn confirm_outcome(&self) {
        if let Some(work) = self.work() {
            work.is_confirmed.store(true, Relaxed);
        }
    }

    /// Notes what is known of the way in which a plain span's work has ended.
    pub fn note_evidence(&self, evidence: Evidence) {
        if self.work().is_some_and(|work| work.is_confirmed.load(Relaxed)) {
            return;
        }
        // That a task's or a stage's span has merely closed changes nothing, and would cost each one an allocation.
        if evidence == Evidence::FutureClosed || matches!(self, Self::Job(_)) {
            self.note(Notes { evidence, ..Notes::default() });
        }
    }

    /// Only the first call counts.
    pub fn end(&self, ending: Ending) {
        if self.services().is_none() {
            return;
        }
        match self {
            Self::Job(run) => run.end(ending),
            Self::Stage(run, entry) => run.end_stage(entry, ending),
            Self::Task(run, task) => run.end_task(task, ending),
            _ => {}
        }
    }
}

/// A stage's checkpoint is the job's at once, whatever becomes of the stage.
fn give_checkpoint_to_job(run: &Run, checkpoint: Option<Cursor>) {
    if checkpoint.is_some() {
        run.info.work.add_notes(Notes { checkpoint, ..Notes::default() });
    }
}
