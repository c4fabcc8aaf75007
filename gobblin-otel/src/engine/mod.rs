//! The live runs and their tasks.
//!
//! Spans and handles drive the engine, and it tells one [`Observer`] what has happened. It knows
//! no exporter, and nothing of `tracing`.

mod branch;
mod cells;
mod expected_work;
mod log_buffer;
mod observer;
mod role;
mod run;
mod services;
mod stage;
mod stage_table;
mod subject;
mod tally;
mod task;
mod task_table;
mod thread_index;
mod unattributed;
mod unconfirmed;
mod unit;
mod updates;
mod warnings;
mod watchdog;
mod work;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::model::{CURSOR_LIMIT, Cursor};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::fork;
use gobblin_core::support::secrets::Secrets;
use gobblin_core::support::sync::{lock, spawn};
use gobblin_core::totals::Ending;

pub(crate) use self::cells::{Cells, FirstCells};
pub(crate) use self::expected_work::ExpectedWork;
#[cfg(feature = "progress")]
pub(crate) use self::observer::Sample;
pub(crate) use self::observer::{Change, EndedRun, EndedStage, EndedTask, Observer};
pub(crate) use self::role::{JoinReason, Joining};
pub(crate) use self::run::RunOptions;
use self::run::{OpenRuns, Run, StoppedRun};
pub(crate) use self::services::{Inherited, Services, UsageReader, WorkerSource};
pub(crate) use self::stage::StageEntry;
use self::subject::RunSubject;
pub(crate) use self::tally::Tally;
pub(crate) use self::task::Task;
use self::unconfirmed::Unconfirmed;
pub(crate) use self::unit::Unit;
pub(crate) use self::work::{Notes, RunInfo, TraceSpan, Work};

/// With the journal's own delay, a change is on disk within 200 ms.
const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Engine {
    pub services: Arc<Services>,
    open_runs: Arc<Mutex<OpenRuns>>,
    /// Whether work with no job above it joins the only running job, or the inherited run.
    adopts_orphans: bool,
    has_started_own_job: AtomicBool,
    /// Held while runs that have waited for the exit are ended, so that a shutdown or a query does not overtake that.
    settling: Mutex<()>,
}

impl Engine {
    pub fn new(services: Services) -> Arc<Self> {
        fork::watch(thread_index::forget_after_fork);
        Arc::new(Self {
            adopts_orphans: services.settings.adopt_orphans,
            services: Arc::new(services),
            open_runs: Arc::default(),
            has_started_own_job: AtomicBool::new(false),
            settling: Mutex::default(),
        })
    }

    /// Starts the thread that publishes progress, and looks for late counts.
    pub fn start_ticking(self: &Arc<Self>) -> std::io::Result<()> {
        let engine = Arc::downgrade(self);
        spawn("ticker", move || {
            loop {
                std::thread::sleep(TICK);
                match engine.upgrade() {
                    Some(engine) if !engine.is_closed() || engine.awaits_exit() => engine.tick(),
                    _ => return,
                }
            }
        })
    }

    fn tick(&self) {
        self.report_unattributed();
        self.commit_waiting(|waiting| waiting.take_due(Instant::now()));
        for run in self.running() {
            run.tick();
        }
        self.services.observer.tick();
        self.services.observer.wait_for_room();
    }

    pub fn diagnostics(&self) -> &Diagnostics {
        &self.services.diagnostics
    }

    pub fn secrets(&self) -> &Secrets {
        self.services.diagnostics.secrets()
    }

    /// A cursor or a checkpoint that the pipeline records now.
    pub fn cursor(&self, text: &str) -> Cursor {
        if text.len() > CURSOR_LIMIT {
            let warning = format_args!(
                "a cursor or checkpoint of {} bytes is over the limit of {CURSOR_LIMIT} and is not kept, so reading it back is an error; \
                 store it elsewhere, and record its name",
                text.len()
            );
            self.diagnostics().warn_once("long cursor", warning);
        }
        Cursor::new(text, self.secrets())
    }

    /// Whether this process is a forked child, in which the engine must not be used.
    #[inline]
    pub fn is_forked(&self) -> bool {
        self.services.generation.is_forked()
    }

    /// As [`Self::is_forked`], for work that would have been monitored. The child says so once.
    pub fn warn_if_forked(&self) -> bool {
        self.services.generation.warn_if_forked()
    }

    fn running(&self) -> Vec<Arc<Run>> {
        let open_runs = lock(&self.open_runs);
        open_runs.own.values().chain(&open_runs.implicit).cloned().collect()
    }

    fn is_closed(&self) -> bool {
        lock(&self.open_runs).closed.is_some()
    }

    /// Starts a run of the job called `name`, or a worker of another process's run.
    pub fn start_job(
        &self,
        name: &str,
        notes: Notes,
        span: Option<Arc<dyn TraceSpan>>,
        mut options: RunOptions,
    ) -> Unit {
        if self.warn_if_forked() {
            return Unit::Unmonitored;
        }
        self.has_started_own_job.store(true, Relaxed);
        let mut subject = match &options.joining {
            Some(joining) => RunSubject::of(&joining.context),
            None => RunSubject::checked(&self.services, name, &options.labels, options.partition.as_deref()),
        };
        if options.joining.is_none() {
            options.joining = Joining::same_job(&self.services, &mut subject, options.backfill);
        }
        let name = subject.job.name.clone();
        // The program has gone on to the job's next run, so the one before did not end it.
        self.commit_unconfirmed(&name);
        // Nor did a run that this one comes after, and history must hear of that commit first.
        for upstream in self.services.settings.job(&name).settings.alerts.iter().flat_map(|rules| &rules.after) {
            self.commit_unconfirmed(upstream);
        }
        let run = Run::new(&self.services, &self.open_runs, subject, notes, span, options);
        let registered = run.announce(|| {
            let mut open_runs = lock(&self.open_runs);
            if open_runs.closed.is_some() {
                return Err(());
            }
            open_runs.own.insert(run.info.start.id.clone(), run.clone());
            Ok(())
        });
        if registered.is_err() {
            let warning = format_args!(
                "job `{name}` started after the monitor shut down, and is not recorded; keep the monitor in a variable, such as `_monitor`"
            );
            self.diagnostics().warn_once("after shutdown", warning);
            return Unit::Unmonitored;
        }
        Unit::Job(run)
    }

    /// Joins the inherited run on behalf of the whole process, if there is such a run.
    fn join_implicitly(&self) -> Option<Unit> {
        let Inherited { run, span, .. } = &self.services.inherited;
        let joining = Joining::new(&self.services, run.clone()?, JoinReason::Implicit);
        let subject = RunSubject::of(&joining.context);
        let options = RunOptions { joining: Some(joining), ..RunOptions::default() };
        let run = Run::new(&self.services, &self.open_runs, subject, Notes::default(), span.clone(), options);
        let registered = run.announce(|| {
            let mut open_runs = lock(&self.open_runs);
            if open_runs.closed.is_some() {
                return Err(Unit::Unmonitored);
            }
            // Two threads can find at once that there is no job.
            if let Some(first) = &open_runs.implicit {
                return Err(Unit::Job(first.clone()));
            }
            open_runs.implicit = Some(run.clone());
            Ok(())
        });
        Some(registered.err().unwrap_or(Unit::Job(run)))
    }

    /// The process's only running job, if work with no job above it may join that.
    pub fn adopter(&self) -> Option<Unit> {
        if !self.adopts_orphans {
            return None;
        }
        let open_runs = lock(&self.open_runs);
        let only = match open_runs.own.len() {
            0 => open_runs.implicit.as_ref(),
            1 => open_runs.own.values().next(),
            _ => None,
        };
        only.cloned().map(Unit::Job)
    }

    /// Where work with no job above it counts: in the only running stage of the only running job, or in that job.
    pub fn adopt(&self) -> Unit {
        self.adopt_into_job().or_only_stage()
    }

    /// As [`Self::adopt`], but never into a stage. Stages on several threads run side by side.
    pub fn adopt_into_job(&self) -> Unit {
        if self.warn_if_forked() {
            return Unit::Unmonitored;
        }
        if let Some(only) = self.adopter() {
            return only;
        }
        if self.is_closed() {
            return Unit::Unmonitored;
        }
        let has_no_job = lock(&self.open_runs).own.is_empty();
        if self.adopts_orphans
            && has_no_job
            && let Some(worker) = self.join_implicitly()
        {
            return worker;
        }
        self.diagnostics().warn_once(
            "orphan",
            "a task or a count has no job above it, and is in no total. Thread pools drop the current span: pass the job's span as \
             `parent:`, make tasks from the job's handle, or take `counter()` before entering the pool",
        );
        Unit::Orphan(self.services.clone())
    }

    /// Notes a task that belongs to one of the running jobs, though it is not known to which.
    pub fn note_stray_task(&self) {
        if self.adopts_orphans {
            self.running().iter().for_each(|run| run.info.parts.note_stray_task());
        }
    }

    /// Whether the process works for an inherited run with no job of its own, or may yet do so.
    /// Only the way in which such a process ends tells whether it did all its work.
    pub fn is_implicit_worker(&self) -> bool {
        let may_join = self.adopts_orphans && self.services.inherited.run.is_some();
        (may_join && !self.has_started_own_job.load(Relaxed)) || lock(&self.open_runs).implicit.is_some()
    }

    /// Ends every open run and task as `of_open_work` says, and records no more. The worker that
    /// stands for the whole process ends as `of_process` says.
    pub fn close(&self, of_open_work: Ending, of_process: Ending) {
        // A worker that fails before its first task must not pass for one that never started.
        if of_process != Ending::Finished && self.is_implicit_worker() {
            self.join_implicitly();
        }
        lock(&self.open_runs).closed = Some(of_open_work.clone());
        lock(&self.open_runs).unconfirmed.close(Instant::now());
        for run in self.running() {
            run.end(if run.is_implicit() { of_process.clone() } else { of_open_work.clone() });
        }
        self.report_unattributed();
    }

    /// Says which jobs are open only because something holds their plain spans, as the program is done with the monitor.
    pub fn warn_of_held_spans(&self) {
        for run in self.running().iter().filter(|run| run.info.work.is_plain_span()) {
            run.warn_of_held_span("job", &run.info.start.job.name, "the monitor shut down");
        }
    }

    /// From now on, a run whose success is unconfirmed waits a moment to see whether the process fails.
    pub fn expect_exit(&self) {
        lock(&self.open_runs).unconfirmed.is_exit_watched = true;
    }

    /// Whether the outcome of some run depends on how the process ends.
    pub fn awaits_exit(&self) -> bool {
        lock(&self.open_runs).unconfirmed.is_waiting()
    }

    /// Ends the run of `job` that waits for the exit, if there is one, as a success.
    pub fn commit_unconfirmed(&self, job: &str) {
        self.commit_waiting(|waiting| waiting.take_job(job));
    }

    fn commit_waiting(&self, take: impl FnOnce(&mut Unconfirmed<StoppedRun>) -> Vec<StoppedRun>) {
        let _settling = lock(&self.settling);
        let runs = take(&mut lock(&self.open_runs).unconfirmed);
        runs.into_iter().for_each(StoppedRun::conclude);
    }

    /// Ends the runs that wait for the exit. `failure` says how the process has failed, if it has.
    pub fn settle_unconfirmed(&self, failure: Option<&str>) {
        let _settling = lock(&self.settling);
        let waiting = lock(&self.open_runs).unconfirmed.take_all();
        for (stopped, is_exit_explained) in waiting {
            match failure {
                Some(failure) if !is_exit_explained => stopped.fail_by_exit(failure),
                _ => stopped.conclude(),
            }
        }
    }

    /// Reports the counts that have missed every total since the last call.
    pub fn report_unattributed(&self) {
        self.services.unattributed.report_counts();
    }
}
