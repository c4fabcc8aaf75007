//! Ends a run, and works out its outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::{CommitPolicy, Explanation, Finished, Progress, State, TaskRecord, Workers, ids};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_core::totals::{Ending, TOO_MANY_STAGES};

use super::hints::FAILED_BY_EXIT;
use super::start::{Run, StoppedRun};
use crate::engine::log_buffer::LogBuffer;
use crate::engine::observer::{Change, EndedRun};
use crate::engine::role::JoinReason;
use crate::engine::services::Services;

impl Run {
    /// Ends the run, and with it any task or stage that is still running. Only the first call counts.
    pub fn end(self: &Arc<Self>, ending: Ending) {
        let at_close = self.open_runs.upgrade().and_then(|runs| lock(&runs).closed.clone());
        let is_closing = at_close.is_some();
        let of_tasks = at_close.unwrap_or_else(|| Ending::Cancelled("still running when its job ended".into()));
        let unstarted = lock(&self.unstarted).take_all();
        unstarted.for_each(|start| start());
        // Both of these can take a while, so they come before any lock.
        let workers = self.ask_for_workers();
        let usage = self.usage(Duration::ZERO);

        let mut publisher = lock(&self.publisher);
        let Some(mut table) = lock(&self.tasks).take() else { return };
        let mut cut_short = Vec::new();
        for task in table.running() {
            if let Some(record) = table.end(&self.info, &task, of_tasks.clone(), &self.services.unattributed) {
                self.keep_last_lines(&task, &record);
                cut_short.push((task, record));
            }
        }
        let mut stages_cut_short = Vec::new();
        for entry in Vec::from_iter(table.stages.open_entries().cloned()) {
            if let Some(figures) = table.stages.end(&self.info, &entry, of_tasks.clone(), &self.services.unattributed) {
                stages_cut_short.push((entry, figures));
            }
        }
        publisher.take_ended(&mut table);
        self.publish_ended(&mut publisher);
        self.publish_log(LogBuffer::take_all);
        let work = &self.info.work;
        let own_counts = self.services.unattributed.close(&work.tally);
        let mut notes = work.take_notes();
        let ending = notes.take_ending(ending);
        if ending == Ending::Finished && !is_closing {
            let tasks = cut_short.iter().map(|(task, _)| ("task", &task.name, &task.work));
            let stages = stages_cut_short.iter().map(|(entry, _)| ("stage", &entry.stage.name, &entry.work));
            if let Some((kind, name, _)) = tasks.chain(stages).find(|(_, _, work)| work.is_plain_span()) {
                self.warn_of_held_span(kind, name, "its job ended");
            }
        }
        table.stages.end_inherited(&ending);
        let duration = work.started.elapsed();
        let stopped = StoppedRun {
            run: self.clone(),
            table,
            notes,
            ending,
            own_counts,
            duration,
            usage,
            workers,
            has_failed_by_exit: false,
        };
        let ended = self.hold_if_unconfirmed(stopped).map(StoppedRun::publish);
        drop(publisher);

        let observer = &self.services.observer;
        for (task, record) in &cut_short {
            observer.after_task(&self.info, task, record);
        }
        for (entry, figures) in &stages_cut_short {
            observer.after_stage(&self.info, entry, figures);
        }
        if let Some(ended) = &ended {
            self.after_end(ended);
        }
        self.unregister();
        observer.wait_until_stored();
    }

    /// Leaves a run that would commit to wait for the process's exit, if its success is unconfirmed. Gives any other back.
    fn hold_if_unconfirmed(&self, stopped: StoppedRun) -> Option<StoppedRun> {
        let evidence = stopped.notes.evidence;
        let Some(open_runs) = self.open_runs.upgrade().filter(|_| !evidence.is_confirmed()) else {
            return Some(stopped);
        };
        let (state, _) =
            self.outcome(stopped.ending.clone(), &stopped.table.progress(&self.info), stopped.table.cause());
        if state != State::Committed {
            return Some(stopped);
        }
        lock(&open_runs).unconfirmed.hold(stopped, self.info.start.job.name.clone(), evidence, Instant::now())
    }

    /// What follows the publishing of the ending, with no lock held.
    fn after_end(&self, ended: &EndedRun) {
        if let Some(open_runs) = self.open_runs.upgrade() {
            lock(&open_runs).unconfirmed.note_ending(&ended.record.job.name, ended.record.error.is_none());
        }
        self.warn_of_missing_stage(&ended.record);
        if ended.record.warnings.iter().any(|logged| logged.message == TOO_MANY_STAGES) {
            self.services.diagnostics.warn_once("many stages", TOO_MANY_STAGES);
        }
        self.services.observer.after_run(&self.info, ended);
    }

    /// The run's workers and some of their tasks, if it was handed over and has not ended.
    fn ask_for_workers(&self) -> Option<(Workers, Vec<Arc<TaskRecord>>)> {
        if self.info.work.tally.is_closed() {
            return None;
        }
        let Services { observer, diagnostics, .. } = &*self.services;
        let start = &self.info.start;
        let source = self.role.worker_source(&self.services)?;
        lock(&self.publisher).updates.note_ending();
        // History may not have heard of these yet.
        let retries = lock(&self.tasks).as_ref()?.progress(&self.info).retries;
        match source.workers(&start.id, Some(retries), observer.tasks_wanted(start)) {
            Ok((workers, tasks)) => {
                if workers.running > 0 {
                    self.keep_logged(
                        "WARN",
                        format!("the run ended before {} had", text::counted(workers.running, "worker")),
                    );
                }
                Some((workers, tasks))
            }
            Err(cause) => {
                let warning = diagnostics.line(format_args!(
                    "the first report of {} lacks its workers, which history will add: {cause}",
                    start.id
                ));
                diagnostics.warn(&warning);
                self.keep_logged("WARN", warning);
                Some((Workers::unknown(), Vec::new()))
            }
        }
    }

    /// Works out the totals and the outcome, once every task has ended.
    fn conclude(&self, stopped: StoppedRun) -> EndedRun {
        let StoppedRun { mut table, notes, ending, own_counts, duration, usage, workers, has_failed_by_exit, .. } =
            stopped;
        let mut progress = Progress { sequence: table.next_sequence(), ..table.progress(&self.info) };
        self.complete(&mut progress, &own_counts, &notes, usage);
        progress.duration_ms = duration.as_millis() as u64;

        let (state, error) = self.outcome(ending.clone(), &progress, table.cause());
        if state == State::Committed {
            self.warn_of_withheld_points(&notes);
        }
        let mut record = self.record(progress, &notes);
        // A failure that was seen needs no confirming.
        if state == State::Committed || has_failed_by_exit {
            record.evidence = notes.evidence;
        }
        // No worker can make good a stage's own failure under this policy.
        let policy = record.settings.commit_policy;
        let is_decided = policy == CommitPolicy::Full && record.progress.stage_cause().is_some();
        let is_open = ending == Ending::Finished && !is_decided;
        record.state = state;
        record.error = error;
        record.settle_figures();
        if let Some((mut workers, tasks)) = workers {
            if let Some(cursor) = &record.progress.cursor {
                workers.give_way_to(cursor, ids::now_us());
            }
            if is_open {
                record.finished = Some(Finished { cause: table.cause() });
            }
            record.share(workers);
            tasks.iter().for_each(|task| table.listed.insert(task));
        }
        if record.error.is_some() && record.worker.is_none() {
            let mut explanation = Explanation::new(table.failure_groups());
            self.add_log_to(&mut explanation);
            record.explanation = Some(Box::new(explanation));
        }
        EndedRun { record: Arc::new(record), tasks: table.listed.into_tasks(), own_counts, duration }
    }

    fn outcome(&self, ending: Ending, progress: &Progress, task_cause: Option<String>) -> (State, Option<String>) {
        let error = match (ending, self.role.join_reason()) {
            (Ending::Finished, None | Some(JoinReason::SameJob)) => {
                progress.failure(&self.info.start.settings, task_cause.as_deref())
            }
            // A worker passes on any failure, as the commit policy applies to the whole run.
            (Ending::Finished, Some(_)) => task_cause.or_else(|| progress.stage_cause()),
            // A failed task or stage says more than the exit status that followed from it.
            (Ending::Failed(error), Some(JoinReason::Implicit)) => {
                let has_own_stages = progress.stages.iter().any(|stage| !stage.is_inherited);
                let stage_cause = if has_own_stages { progress.stage_cause() } else { None };
                match task_cause.or(stage_cause) {
                    Some(cause) if !cause.contains(&error) => Some(format!("{cause}; then {error}")),
                    cause => cause.or(Some(error)),
                }
            }
            (other, _) => return other.into_outcome(),
        };
        (if error.is_some() { State::Failed } else { State::Committed }, error)
    }

    fn unregister(&self) {
        let Some(open_runs) = self.open_runs.upgrade() else { return };
        let mut open_runs = lock(&open_runs);
        if self.is_implicit() {
            open_runs.implicit = None;
        } else {
            open_runs.own.remove(&self.info.start.id);
        }
    }
}

impl StoppedRun {
    /// Tells the observer of the ending. The run's `publisher` must be held.
    fn publish(self) -> EndedRun {
        let run = self.run.clone();
        let ended = run.conclude(self);
        run.publish(Change::Ended(&ended));
        ended
    }

    /// Ends a run that has waited for the process's exit.
    pub fn conclude(self) {
        let run = self.run.clone();
        let publisher = lock(&run.publisher);
        let ended = self.publish();
        drop(publisher);
        run.after_end(&ended);
        run.services.observer.wait_until_stored();
    }

    /// As [`Self::conclude`], after the process has failed in the way that `failure` says.
    pub fn fail_by_exit(mut self, failure: &str) {
        let failure = self.run.services.diagnostics.secrets().clean(failure, text::ERROR_LIMIT - FAILED_BY_EXIT.len());
        self.ending = Ending::Failed(format!("{failure}{FAILED_BY_EXIT}"));
        self.has_failed_by_exit = true;
        self.conclude();
    }
}
