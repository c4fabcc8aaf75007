//! The live runs and their tasks. Spans and handles both drive this.

mod cells;
mod outputs;
mod role;
mod roster;
mod run;
mod strays;
mod tally;
mod task;
mod work;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::secrets::Secrets;
use gobblin_core::support::sync::{lock, spawn};
use gobblin_core::totals::Ending;
use opentelemetry::Context;

pub(crate) use self::cells::Cells;
pub(crate) use self::outputs::Outputs;
pub(crate) use self::role::Joining;
pub(crate) use self::roster::Roster;
pub(crate) use self::run::Run;
use self::strays::Unattributed;
pub(crate) use self::tally::{Stray, Tally};
pub(crate) use self::task::Task;
pub(crate) use self::work::{Notes, Work};
use crate::instrument::counter::Counter;
use crate::instrument::handover::Inherited;
use crate::runtime::shutdown::Closing;

/// With the journal's own delay, a change is on disk within 200 ms.
const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Engine {
    pub settings: Settings,
    pub diagnostics: Arc<Diagnostics>,
    pub outputs: Outputs,
    pub inherited: Inherited,
    adopts_orphans: bool,
    runs: Mutex<BTreeMap<Arc<str>, Arc<Run>>>,
    closed: AtomicBool,
    strays: Unattributed,
}

/// Whatever a span or a handle counts into.
#[derive(Clone)]
pub(crate) enum Unit {
    Job(Arc<Run>),
    Task(Arc<Task>),
    /// Work outside any run. Its counts are reported as losses.
    Stray(Arc<Tally>),
}

impl Engine {
    pub fn new(
        settings: Settings,
        diagnostics: Arc<Diagnostics>,
        outputs: Outputs,
        inherited: Inherited,
        adopts_by_default: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            adopts_orphans: settings.adopt_orphans.unwrap_or(adopts_by_default),
            strays: Unattributed::new(diagnostics.clone()),
            runs: Mutex::default(),
            closed: AtomicBool::new(false),
            settings,
            diagnostics,
            outputs,
            inherited,
        })
    }

    /// Starts the thread that publishes progress, samples rates and looks for late counts.
    pub fn start_ticking(self: &Arc<Self>) -> std::io::Result<()> {
        let engine = Arc::downgrade(self);
        spawn("ticker", move || {
            while let Some(engine) = Self::after_tick(&engine) {
                engine.strays.sweep();
                if engine.outputs.outboxes().next().is_some() {
                    engine.running().iter().for_each(|run| run.tick());
                    engine.outputs.make_room();
                }
                engine.outputs.metrics.iter().for_each(|metrics| metrics.sample());
                #[cfg(feature = "progress")]
                engine.outputs.progress.iter().for_each(|progress| progress.show(engine.running()));
            }
        })
    }

    fn after_tick(engine: &Weak<Self>) -> Option<Arc<Self>> {
        std::thread::sleep(TICK);
        engine.upgrade().filter(|engine| !engine.is_closed())
    }

    pub fn secrets(&self) -> &Secrets {
        self.diagnostics.secrets()
    }

    fn measures_process(&self) -> bool {
        self.outputs.sinks.is_some()
    }

    fn running(&self) -> Vec<Arc<Run>> {
        lock(&self.runs).values().cloned().collect()
    }

    fn forget(&self, run: &Run) {
        lock(&self.runs).remove(&run.id);
        #[cfg(feature = "progress")]
        self.outputs.progress.iter().for_each(|progress| progress.clear(&run.id));
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    pub fn start_job(
        self: &Arc<Self>,
        name: &str,
        notes: Notes,
        trace: Option<Context>,
        joining: Option<Joining>,
    ) -> Unit {
        let name =
            joining.as_ref().map_or_else(|| self.secrets().name(name), |joining| joining.context.job.clone().into());
        let mut runs = lock(&self.runs);
        // Two threads can find at once that there is no job.
        if let Some(run) =
            runs.values().find(|run| run.is_implicit() && joining.as_ref().is_some_and(|joining| joining.is_implicit))
        {
            return Unit::Job(run.clone());
        }
        if self.is_closed() {
            drop(runs);
            let warning = format_args!(
                "job `{name}` started after the monitor shut down, and is not recorded; keep the monitor in a variable, such as `_monitor`"
            );
            self.diagnostics.warn_once("after shutdown", warning);
            return Unit::Stray(Arc::default());
        }
        let run = Run::start(self, &name, notes, trace, joining);
        runs.insert(run.id.clone(), run.clone());
        drop(runs);
        self.outputs.settle();
        Unit::Job(run)
    }

    /// Starts a task in the run that `parent` belongs to.
    pub fn start_task(&self, parent: &Unit, name: &str, attempt: u32, notes: Notes, trace: Option<Context>) -> Unit {
        let Some(run) = parent.run() else {
            if Arc::ptr_eq(parent.tally(), &self.strays.orphans) {
                self.diagnostics.lose(Loss::OrphanTasks, 1);
            }
            return parent.clone();
        };
        let task = run.start_task(self.secrets().name(name).into(), attempt, Work::start(notes, trace));
        task.map_or_else(
            || {
                self.diagnostics.lose(Loss::LateTasks, 1);
                let warning =
                    format_args!("task `{name}` started after its job `{}` ended, and is not recorded", run.name);
                self.diagnostics.warn_once("late task", warning);
                Unit::Stray(self.strays.late.clone())
            },
            Unit::Task,
        )
    }

    /// The process's only running job, if work with no job above it may join that.
    pub fn adopter(&self) -> Option<Arc<Run>> {
        let runs = self.adopts_orphans.then(|| lock(&self.runs))?;
        let mut own = runs.values().filter(|run| !run.is_implicit());
        match (own.next(), own.next()) {
            (Some(only), None) => Some(only.clone()),
            (None, _) => runs.values().next().cloned(),
            _ => None,
        }
    }

    /// Where work with no job above it counts.
    pub fn adopt(self: &Arc<Self>) -> Unit {
        if let Some(run) = self.adopter() {
            return Unit::Job(run);
        }
        if self.is_closed() {
            return Unit::Stray(Arc::default());
        }
        if let Some(context) = self
            .inherited
            .run
            .clone()
            .filter(|_| self.adopts_orphans && lock(&self.runs).values().all(|run| run.is_implicit()))
        {
            let joining = Joining { context, slot: None, is_implicit: true };
            return self.start_job("", Notes::default(), self.inherited.trace.clone(), Some(joining));
        }
        self.diagnostics.warn_once(
            "orphan",
            "a task or a count has no job above it, and is in no total. Thread pools drop the current span: pass the job's span as \
             `parent:`, make tasks from the job's handle, or take `counter()` before entering the pool",
        );
        Unit::Stray(self.strays.orphans.clone())
    }

    /// Ends every open run, and records no more.
    pub fn close(&self, closing: &Closing) {
        self.closed.store(true, Ordering::SeqCst);
        for run in self.running() {
            // A process that only adds tasks to another's run has no way to end but this.
            let is_done = run.is_implicit() && matches!(closing, Closing::Orderly | Closing::Exit);
            run.end_with_tasks(if is_done { Ending::Finished } else { closing.ending() }, closing.ending());
        }
        self.report_strays();
    }

    pub fn report_strays(&self) {
        self.strays.sweep();
    }
}

impl Unit {
    pub fn run(&self) -> Option<&Arc<Run>> {
        match self {
            Self::Job(run) => Some(run),
            Self::Task(task) => Some(&task.run),
            Self::Stray(_) => None,
        }
    }

    pub fn work(&self) -> Option<&Work> {
        match self {
            Self::Job(run) => Some(&run.work),
            Self::Task(task) => Some(&task.work),
            Self::Stray(_) => None,
        }
    }

    pub fn tally(&self) -> &Arc<Tally> {
        let (tally, run) = match self {
            Self::Job(run) => (&run.work.tally, run),
            Self::Task(task) => (&task.work.tally, &task.run),
            Self::Stray(tally) => return tally,
        };
        if tally.is_closed() { &run.engine.strays.late } else { tally }
    }

    pub fn counter(&self) -> Counter {
        Counter(Some(self.tally().clone()))
    }

    pub fn id(&self) -> Option<String> {
        match self {
            Self::Job(run) => Some(run.id.to_string()),
            Self::Task(task) => Some(gobblin_core::model::ids::task_id(&task.run.id, task.number)),
            Self::Stray(_) => None,
        }
    }

    pub fn note(&self, notes: Notes) {
        if let (Self::Task(task), Some(tasks)) = (self, notes.expected.tasks) {
            lock(&task.run.work.notes).expected.tasks = Some(tasks);
        }
        if let Some(work) = self.work() {
            lock(&work.notes).merge(notes);
        }
    }

    pub fn fail(&self, error: &str) {
        let Some(run) = self.run() else { return };
        let error = run.engine.secrets().clean(error, gobblin_core::support::text::ERROR_LIMIT).into_owned();
        self.note(Notes { error: Some(error), ..Notes::default() });
    }

    /// Only the first call counts.
    pub fn end(&self, ending: Ending) {
        match self {
            Self::Job(run) => run.end(ending),
            Self::Task(task) => task.run.end_task(task, ending),
            Self::Stray(_) => {}
        }
    }
}
