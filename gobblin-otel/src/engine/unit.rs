//! Whatever a span or a handle counts into: a job, a task, or neither.

use std::sync::Arc;

use gobblin_core::cluster::handover::RunContext;
use gobblin_core::model::{TaskKey, ids};
use gobblin_core::support::diagnostics::Loss;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_core::totals::Ending;

use super::run::Run;
use super::services::Services;
use super::tally::Tally;
use super::task::Task;
use super::work::{Notes, TraceSpan, Work};

#[derive(Clone)]
pub(crate) enum Unit {
    Job(Arc<Run>),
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
            Self::Job(run) | Self::Task(run, _) => Some(run),
            _ => None,
        }
    }

    pub fn work(&self) -> Option<&Work> {
        match self {
            Self::Job(run) => Some(&run.info.work),
            Self::Task(_, task) => Some(&task.work),
            _ => None,
        }
    }

    /// The engine's services, unless nothing may be done with them here.
    fn services(&self) -> Option<&Arc<Services>> {
        let services = match self {
            Self::Job(run) | Self::Task(run, _) => &run.services,
            Self::Orphan(services) | Self::Late(services) => services,
            Self::Unmonitored => return None,
        };
        (!services.generation.is_forked()).then_some(services)
    }

    /// Where counts go now.
    pub fn tally(&self) -> Option<&Arc<Tally>> {
        let (tally, run) = match self {
            Self::Job(run) => (&run.info.work.tally, run),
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

    /// The run, and the key that tasks started here lie beneath.
    fn place(&self) -> Option<(&Arc<Run>, TaskKey)> {
        match self {
            Self::Job(run) => Some((run, run.root())),
            Self::Task(run, task) => Some((run, task.key)),
            _ => None,
        }
    }

    /// The context with which other processes add work beneath this, unless it is not monitored.
    pub fn hand_over(&self, traceparent: String) -> Option<RunContext> {
        let (run, key) = self.place()?;
        if run.info.start.settings.disabled {
            return None;
        }
        Some(run.hand_over(key, traceparent))
    }

    /// Starts a task beneath this job or task.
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
        if let Some(task) = run.start_task(name.as_ref().into(), parent.child(&name), attempt, Work::start(notes, span))
        {
            return Self::Task(run.clone(), task);
        }
        diagnostics.lose(Loss::LateTasks, 1);
        let job = &run.info.start.name;
        diagnostics.warn_once(
            "late task",
            format_args!("task `{name}` started after its job `{job}` ended, and is not recorded"),
        );
        let late = Self::Late(services.clone());
        late.note(Notes { error, ..Notes::default() });
        late
    }

    /// The number of tasks is the job's, wherever it is given.
    fn expect_tasks(&self, tasks: Option<u64>) {
        if let (Some(run), Some(tasks)) = (self.run(), tasks) {
            lock(&run.info.work.notes).expected.tasks = Some(tasks);
        }
    }

    /// Takes in what the pipeline has said. An error that can no longer fail anything is reported.
    pub fn note(&self, notes: Notes) {
        let Some(services) = self.services() else { return };
        self.expect_tasks(notes.expected.tasks);
        if let Some(work) = self.work() {
            let mut earlier = lock(&work.notes);
            if !work.tally.is_closed() {
                earlier.merge(notes);
                return;
            }
        }
        let Some(error) = notes.error else { return };
        let unattributed = &services.unattributed;
        match self {
            Self::Job(run) => unattributed.report_failure(format_args!("`{}` had ended", run.info.start.name), &error),
            Self::Task(run, task) => {
                unattributed.report_failure(format_args!("the task `{}` had ended", task.name), &error);
                run.keep_logged("ERROR", text::clip(&error, text::VALUE_LIMIT).into_owned());
            }
            Self::Late(_) => unattributed.report_failure("its job had ended", &error),
            Self::Orphan(_) | Self::Unmonitored => unattributed.report_failure("it has no job above it", &error),
        }
    }

    pub fn fail(&self, error: &str) {
        let Some(services) = self.services() else { return };
        let error = services.diagnostics.secrets().clean(error, text::ERROR_LIMIT).into_owned();
        self.note(Notes { error: Some(error), ..Notes::default() });
    }

    /// Only the first call counts.
    pub fn end(&self, ending: Ending) {
        if self.services().is_none() {
            return;
        }
        match self {
            Self::Job(run) => run.end(ending),
            Self::Task(run, task) => run.end_task(task, ending),
            _ => {}
        }
    }
}
