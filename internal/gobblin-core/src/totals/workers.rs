//! The rules by which the workers of a run add to its totals and its outcome.
//!
//! A worker is a run of its own, with an id that extends its parent's. A shared run keeps what
//! its owner said apart from the workers' sum, so that either can change in any order.

use super::tasks::with_retry_hint;
use crate::model::outcome::failure;
use crate::model::{CommitPolicy, Cursor, Finished, Logged, Progress, RunRecord, Sharing, State, Workers};
use crate::support::text;

/// The warning of a run whose processes have too many stages between them.
pub const TOO_MANY_STAGES: &str = "a run has 200 stages at most, so the others count in its totals but are not listed; \
    name stages after steps, and tasks after partitions";

/// With more workers than this, a stage's times go on covering the attempts that were replaced.
const MAX_WORKERS_RECOUNTED_FOR_TIMES: u64 = 500;

impl Workers {
    /// The sum that stands for workers which history could not be asked about.
    pub fn unknown() -> Self {
        Self { is_unknown: true, ..Self::default() }
    }

    /// Notes that the owner could not ask about its workers, which have until `deadline_ms` to be heard of.
    pub fn await_until(&mut self, deadline_ms: i64) {
        self.is_unknown = true;
        self.awaited_until_ms = Some(deadline_ms);
    }

    /// Stops waiting for workers that nobody has heard of, if their time has passed.
    pub fn stop_awaiting_at(&mut self, now_ms: i64) {
        if self.awaited_until_ms.take_if(|deadline_ms| *deadline_ms < now_ms).is_some() {
            self.is_unknown = false;
        }
    }

    /// Whether some worker may have more to say.
    pub fn are_awaited(&self) -> bool {
        self.running > 0 || self.is_unknown
    }

    /// Adds a worker as it stands.
    pub fn add(&mut self, worker: &RunRecord) {
        self.combine(worker, u64::saturating_add);
        self.counts.add(&worker.progress.counts);
        self.stages.add(worker);
        self.add_cursor(worker);
        let checkpoint = worker.progress.checkpoint.as_ref().map(|checkpoint| worker.placed(checkpoint));
        Cursor::keep_later(&mut self.checkpoint, checkpoint.as_ref());
        self.replaced.add(&worker.progress.replaced);
        self.watermarks.widen(worker.progress.watermarks);
        for logged in &worker.warnings {
            logged.clone().add_to(&mut self.warnings, &mut self.warnings_omitted);
        }
        if worker.worker.as_ref().is_some_and(|worker| worker.is_whole_job) {
            self.properties.extend(worker.properties.clone());
        }
        if self.cause.is_none() {
            self.blame(worker);
        } else if worker.state.is_success() && self.blamed_work.is_some() && self.blamed_work == work_of(worker) {
            self.is_blamed_work_redone = true;
        }
    }

    /// Takes the worker's error, if it has one, to explain the run's failure.
    pub fn blame(&mut self, worker: &RunRecord) {
        self.cause = worker.error.clone().map(|error| (worker.id.to_string(), error));
        self.blamed_work = self.cause.as_ref().and(work_of(worker));
        self.is_blamed_work_redone = false;
        self.stages.blame(worker);
    }

    /// Takes back what [`Self::add`] added. Watermarks, checkpoints and properties stay.
    pub fn remove(&mut self, worker: &RunRecord) {
        self.combine(worker, u64::saturating_sub);
        self.counts.subtract(&worker.progress.counts);
        self.stages.remove(worker);
        self.replaced.subtract(&worker.progress.replaced);
        for logged in &worker.warnings {
            logged.remove_from(&mut self.warnings, &mut self.warnings_omitted);
        }
        if self.cause.as_ref().is_some_and(|(id, _)| **id == *worker.id) {
            self.cause = None;
        }
    }

    /// Takes out a worker that a later attempt has replaced. Returns whether the sum must be
    /// [recounted](Self::recount), as it holds something of the worker's that cannot be subtracted.
    #[must_use]
    pub fn replace(&mut self, worker: &RunRecord) -> bool {
        self.remove(worker);
        self.stages.remember(worker);
        let Progress { watermarks, cursor, stages, .. } = &worker.progress;
        let holds_resume_point = (watermarks.high.is_some() && watermarks.high == self.watermarks.high)
            || (watermarks.low.is_some() && watermarks.low == self.watermarks.low)
            || cursor.as_ref().is_some_and(|cursor| Some(worker.placed(cursor)) == self.stages.cursor);
        holds_resume_point || (!stages.is_empty() && self.count <= MAX_WORKERS_RECOUNTED_FOR_TIMES)
    }

    /// Makes the sum anew from all the workers that count. What it keeps of replaced ones stays.
    pub fn recount<'a>(&mut self, workers: impl IntoIterator<Item = &'a RunRecord>) {
        let before = std::mem::take(self);
        self.is_unknown = before.is_unknown;
        self.awaited_until_ms = before.awaited_until_ms;
        self.contested_slots = before.contested_slots;
        self.checkpoint = before.checkpoint;
        self.stages.earlier = before.stages.earlier;
        self.stages.earlier_of_stages = before.stages.earlier_of_stages;
        self.stages.failures_in_stages = before.stages.failures_in_stages;
        for worker in workers {
            self.add(worker);
        }
    }

    fn combine(&mut self, worker: &RunRecord, operation: fn(u64, u64) -> u64) {
        let is_running = worker.state == State::Running;
        let is_unsuccessful = matches!(worker.state, State::Failed | State::Cancelled);
        // All the workers of a backfill move no resume point, and its report still shows how far they came.
        let is_doubtful =
            worker.progress.has_doubtful_work || !(worker.moves_resume_points() || worker.settings.backfill);
        self.count = operation(self.count, 1);
        self.running = operation(self.running, is_running.into());
        self.unsuccessful = operation(self.unsuccessful, is_unsuccessful.into());
        self.doubtful = operation(self.doubtful, is_doubtful.into());
        self.warnings_omitted = operation(self.warnings_omitted, worker.warnings_omitted);
        self.tasks = self.tasks.combined(worker.progress.tasks, operation);
    }
}

fn work_of(worker: &RunRecord) -> Option<u64> {
    worker.worker.as_ref()?.work
}

impl RunRecord {
    /// Makes the record cover `workers`, in the place of any that it covered.
    pub fn share(&mut self, workers: Workers) {
        self.unshare();
        let sharing = Sharing {
            state: self.state,
            error: self.error.clone(),
            progress: self.progress.clone(),
            warnings: self.warnings.clone(),
            warnings_omitted: self.warnings_omitted,
            workers,
        };
        let workers = &sharing.workers;
        self.progress.take_records_from(None);
        self.progress.counts.add(&workers.counts);
        if !workers.stages.add_to(&mut self.progress, workers.running) {
            let warning = Logged { level: "WARN".into(), message: TOO_MANY_STAGES.into(), count: 1 };
            warning.add_to(&mut self.warnings, &mut self.warnings_omitted);
        }
        self.progress.replaced.add(&workers.replaced);
        self.progress.tasks = self.progress.tasks.combined(workers.tasks, u64::saturating_add);
        self.progress.watermarks.widen(workers.watermarks);
        Cursor::keep_later(&mut self.progress.checkpoint, workers.checkpoint.as_ref());
        self.progress.has_doubtful_work |= workers.doubtful > 0 || workers.unsuccessful > 0;
        self.properties.extend(workers.properties.clone());
        self.warnings_omitted += workers.warnings_omitted;
        for logged in &workers.warnings {
            logged.clone().add_to(&mut self.warnings, &mut self.warnings_omitted);
        }
        if let Some(finished) = &self.finished {
            self.error = self.failure_with(workers, finished);
            if workers.is_blamed_work_redone && workers.cause.is_some() && finished.cause.is_none() {
                self.error = self.error.take().map(|error| with_retry_hint(&error, "step"));
            }
            self.state = match &self.error {
                Some(_) => State::Failed,
                None if workers.are_awaited() => State::Running,
                None => State::Committed,
            };
        }
        self.settle_figures();
        self.sharing = Some(Box::new(sharing));
    }

    /// Leaves only what the owner said, and returns the workers' part.
    pub fn unshare(&mut self) -> Option<Workers> {
        let sharing = *self.sharing.take()?;
        self.state = sharing.state;
        self.error = sharing.error;
        self.progress = sharing.progress;
        self.warnings = sharing.warnings;
        self.warnings_omitted = sharing.warnings_omitted;
        Some(sharing.workers)
    }

    /// The outcome and the resume points that a run which awaits workers ends with if nothing more is heard of any.
    pub fn after_silence(&self) -> Self {
        let mut run = self.clone();
        let Some(mut workers) = run.unshare() else { return run };
        workers.is_unknown = false;
        workers.unsuccessful += std::mem::take(&mut workers.running);
        workers.tasks.fail_the_running();
        run.share(workers);
        run
    }

    /// Why the run fails, given that its owner's code finished and that it covers `workers`.
    fn failure_with(&self, workers: &Workers, finished: &Finished) -> Option<String> {
        let tasks = self.progress.tasks;
        let policy = self.settings.commit_policy;
        let own_cause = finished.cause.as_deref();
        let mut required = self.settings.required_tasks;
        if workers.are_awaited() {
            // Workers may yet report the tasks that are missing, or the one success that a lenient policy asks for.
            required = None;
            if policy == CommitPolicy::Successful {
                return None;
            }
        }
        let worker_cause = workers.cause.as_ref().map(|(_, error)| error.as_str());
        let of_tasks = failure(tasks, policy, required, own_cause.or(worker_cause));
        if let Some(failure) = of_tasks.or_else(|| self.progress.stage_failure(policy)) {
            return Some(failure);
        }
        let has_good_stage = self.progress.stages.iter().any(|stage| stage.outcome(policy).0 == State::Successful);
        let tolerates_failures = policy == CommitPolicy::Successful && (tasks.succeeded > 0 || has_good_stage);
        if workers.unsuccessful == 0 || tolerates_failures {
            return None;
        }
        Some(text::shortfall(workers.unsuccessful, workers.count, "worker", worker_cause))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::JobSettings;

    fn worker(id: &str, records: u64, error: Option<&str>) -> RunRecord {
        let mut worker = RunRecord::start("orders", 0, Arc::default());
        worker.id = id.into();
        worker.state = if error.is_some() { State::Failed } else { State::Committed };
        worker.error = error.map(String::from);
        worker.progress.counts.records = records;
        worker
    }

    fn finished_owner(commit_policy: CommitPolicy) -> RunRecord {
        let mut owner = worker("owner", 1, None);
        owner.settings = Arc::new(JobSettings { commit_policy, ..JobSettings::default() });
        owner.finished = Some(Finished::default());
        owner
    }

    #[test]
    fn a_replaced_worker_leaves_nothing_in_the_totals_or_the_outcome() {
        let failed = worker("a", 10, Some("timed out"));
        let mut sum = Workers::default();
        sum.add(&failed);
        sum.add(&worker("b", 100, None));
        let mut run = finished_owner(CommitPolicy::Full);
        run.share(sum.clone());
        assert_eq!(run.progress.counts.records, 111);
        assert_eq!(run.error.as_deref(), Some("1 of 2 workers did not succeed; timed out"));

        sum.remove(&failed);
        run.share(sum);
        assert_eq!((run.state, run.error.as_deref(), run.progress.counts.records), (State::Committed, None, 101));
        run.unshare();
        assert_eq!(run.progress.counts.records, 1);
    }

    #[test]
    fn a_lenient_policy_tolerates_a_failed_worker_once_a_task_has_succeeded() {
        let mut sum = Workers::default();
        sum.add(&worker("a", 0, Some("timed out")));
        let mut run = finished_owner(CommitPolicy::Successful);
        run.share(sum.clone());
        assert_eq!(run.state, State::Failed);

        let mut good = worker("b", 0, None);
        good.progress.tasks.started = 1;
        good.progress.tasks.succeeded = 1;
        sum.add(&good);
        run.share(sum);
        assert_eq!(run.state, State::Committed);
    }

    #[test]
    fn a_run_is_running_until_its_workers_have_decided_it() {
        use CommitPolicy::{Full, Successful};
        use State::{Committed, Failed, Running};

        // Each worker has one task, in its own state. After the run's state comes that which silence would give it.
        let cases: [(_, &[State], _, _); 8] = [
            (Full, &[Committed], None, (Committed, Committed)),
            (Full, &[Committed, Running], None, (Running, Failed)),
            (Full, &[Failed, Running], None, (Failed, Failed)),
            (Full, &[Running], Some(2), (Running, Failed)),
            (Full, &[Committed], Some(2), (Failed, Failed)),
            (Successful, &[Failed, Running], None, (Running, Failed)),
            (Successful, &[Committed, Running], None, (Running, Committed)),
            (Successful, &[Committed, Running], Some(3), (Running, Failed)),
        ];
        for (commit_policy, states, required_tasks, expected) in cases {
            let mut sum = Workers::default();
            for &state in states {
                let mut next = RunRecord { state, ..worker("w", 0, None) };
                next.progress.tasks.started = 1;
                next.progress.tasks.succeeded = (state == Committed).into();
                next.progress.tasks.failed = (state == Failed).into();
                sum.add(&next);
            }
            let mut run = finished_owner(commit_policy);
            Arc::make_mut(&mut run.settings).required_tasks = required_tasks;
            run.share(sum);
            assert_eq!((run.state, run.after_silence().state), expected, "{commit_policy:?} {states:?}");
        }
    }

    #[test]
    fn warnings_are_kept_or_counted_through_any_adding_and_removing() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut sum = Workers::default();
            let mut added: Vec<RunRecord> = Vec::new();
            for _ in 0..40 {
                if !added.is_empty() && rng.u8(..3) == 0 {
                    sum.remove(&added.swap_remove(rng.usize(..added.len())));
                    continue;
                }
                let mut next = worker("w", 0, None);
                for _ in 0..3 {
                    let level = if rng.bool() { "WARN" } else { "ERROR" };
                    let logged = Logged { level: level.into(), message: rng.u8(..30).to_string(), count: 2 };
                    logged.add_to(&mut next.warnings, &mut next.warnings_omitted);
                }
                sum.add(&next);
                added.push(next);
            }
            let kept: u64 = sum.warnings.iter().map(|logged| logged.count).sum();
            assert_eq!(kept + sum.warnings_omitted, 6 * added.len() as u64, "seed {seed}");
        }
    }
}
