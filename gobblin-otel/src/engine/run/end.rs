//! Ends a run, and works out its outcome.

use std::sync::Arc;

use gobblin_core::model::{
    CommitPolicy, Explanation, Finished, Progress, RunRecord, State, TaskRecord, Usage, Workers,
};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_core::totals::{Ending, TOO_MANY_STAGES};

use super::start::Run;
use crate::engine::log_buffer::LogBuffer;
use crate::engine::observer::{Change, EndedRun};
use crate::engine::role::JoinReason;
use crate::engine::services::Services;
use crate::engine::task_table::TaskTable;

impl Run {
    /// Ends the run, and with it any task or stage that is still running. Only the first call counts.
    pub fn end(&self, ending: Ending) {
        let at_close = self.open_runs.upgrade().and_then(|runs| lock(&runs).closed.clone());
        let of_tasks = at_close.unwrap_or_else(|| Ending::Cancelled("still running when its job ended".into()));
        // Both of these can take a while, so they come before any lock.
        let workers = self.ask_for_workers();
        let usage = self.usage();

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
        let ended = self.conclude(table, ending, workers, usage);
        self.publish(Change::Ended(&ended));
        drop(publisher);

        let observer = &self.services.observer;
        for (task, record) in &cut_short {
            observer.after_task(&self.info, task, record);
        }
        for (entry, figures) in &stages_cut_short {
            observer.after_stage(&self.info, entry, figures);
        }
        self.warn_of_missing_stage(&ended.record);
        if ended.record.warnings.iter().any(|logged| logged.message == TOO_MANY_STAGES) {
            self.services.diagnostics.warn_once("many stages", TOO_MANY_STAGES);
        }
        observer.after_run(&self.info, &ended);
        self.unregister();
        observer.wait_until_stored();
    }

    /// The run's workers and some of their tasks, if it was handed over and has not ended.
    fn ask_for_workers(&self) -> Option<(Workers, Vec<Arc<TaskRecord>>)> {
        if self.info.work.tally.is_closed() {
            return None;
        }
        let Services { observer, diagnostics, .. } = &*self.services;
        let start = &self.info.start;
        let source = self.role.worker_source(&self.services)?;
        // History may not have heard of these yet.
        let retries = lock(&self.tasks).as_ref()?.progress(&self.info).retries;
        match source.workers(&start.id, retries, observer.tasks_wanted(start)) {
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
    fn conclude(
        &self,
        mut table: TaskTable,
        ending: Ending,
        workers: Option<(Workers, Vec<Arc<TaskRecord>>)>,
        usage: Usage,
    ) -> EndedRun {
        let work = &self.info.work;
        let own_counts = self.services.unattributed.close(&work.tally);
        let mut notes = work.take_notes();
        let ending = notes.take_ending(ending);
        table.stages.end_inherited(&ending);
        let mut progress = Progress { sequence: table.next_sequence(), ..table.progress(&self.info) };
        self.complete(&mut progress, &own_counts, &notes, usage);
        let duration = work.started.elapsed();
        progress.duration_ms = duration.as_millis() as u64;

        let mut record = self.record(progress, &notes);
        // No worker can make good a stage's own failure under this policy. Programs that know no stages go by `finished`.
        let policy = record.settings.commit_policy;
        let is_decided = policy == CommitPolicy::Full && record.progress.stage_cause().is_some();
        let is_open = ending == Ending::Finished && !is_decided;
        let (state, error) = self.outcome(ending, &record.progress, table.cause());
        record.state = state;
        record.error = error;
        record.settle_figures();
        if let Some((workers, tasks)) = workers {
            if is_open {
                record.finished = Some(Finished { cause: table.cause() });
            }
            record.share(workers);
            tasks.iter().for_each(|task| table.listed.insert(task));
        }
        if record.state != State::Committed && record.worker.is_none() {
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

    fn warn_of_missing_stage(&self, ended: &RunRecord) {
        let Some(name) = &ended.settings.records_from else { return };
        let is_whole =
            ended.sharing.as_ref().is_none_or(|sharing| !sharing.workers.is_unknown && sharing.workers.running == 0);
        if ended.worker.is_some() || !is_whole || ended.progress.all_work.is_some() {
            return;
        }
        let stages: Vec<_> = ended.progress.stages.iter().map(|stage| &*stage.name).collect();
        let fix =
            if stages.is_empty() { "it has no stages".into() } else { format!("name one of {}", stages.join(", ")) };
        let job = &ended.name;
        let warning = format_args!(
            "job.records.from is `{name}`, which is no stage of `{job}`, so its records are the sum of all work; {fix}"
        );
        self.services.diagnostics.warn_once("job.records.from", warning);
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
