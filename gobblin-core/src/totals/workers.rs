//! The rules by which the workers of a run add to its totals and its outcome.
//!
//! A worker is a run of its own, with an id that extends its parent's. A shared run keeps what
//! its owner said apart from the workers' sum, so that either can change in any order.

use super::tasks::failure;
use crate::model::{CommitPolicy, Finished, Logged, MOST_WARNINGS, RunRecord, Sharing, State, Workers};
use crate::support::text;

impl Workers {
    /// Enters a worker as it stands.
    pub fn add(&mut self, worker: &RunRecord) {
        self.combine(worker, u64::saturating_add);
        self.counts.add(&worker.progress.counts);
        self.replaced.add(&worker.progress.replaced);
        self.watermarks.widen(worker.progress.watermarks);
        add_warnings(&mut self.warnings, &mut self.warnings_omitted, &worker.warnings);
        if self.cause.is_none() {
            self.blame(worker);
        }
    }

    /// Takes the worker's error, if it has one, to explain the run's failure.
    pub fn blame(&mut self, worker: &RunRecord) {
        self.cause = worker.error.clone().map(|error| (worker.id.to_string(), error));
    }

    /// Takes back what [`Self::add`] entered. Watermarks only ever widen.
    pub fn remove(&mut self, worker: &RunRecord) {
        self.combine(worker, u64::saturating_sub);
        self.counts.subtract(&worker.progress.counts);
        self.replaced.subtract(&worker.progress.replaced);
        for logged in &worker.warnings {
            let kept = self.warnings.iter_mut().find(|kept| kept.is_like(logged));
            let count = kept.map_or(&mut self.warnings_omitted, |kept| &mut kept.count);
            *count = count.saturating_sub(logged.count);
        }
        self.warnings.retain(|kept| kept.count > 0);
        self.cause.take_if(|(id, _)| **id == *worker.id);
    }

    fn combine(&mut self, worker: &RunRecord, operation: fn(u64, u64) -> u64) {
        self.count = operation(self.count, 1);
        self.running = operation(self.running, u64::from(worker.state == State::Running));
        self.unsuccessful =
            operation(self.unsuccessful, u64::from(matches!(worker.state, State::Failed | State::Cancelled)));
        self.warnings_omitted = operation(self.warnings_omitted, worker.warnings_omitted);
        self.tasks = self.tasks.combined(worker.progress.tasks, operation);
    }
}

fn add_warnings(kept: &mut Vec<Logged>, omitted: &mut u64, more: &[Logged]) {
    for logged in more {
        match kept.iter().position(|kept| kept.is_like(logged)) {
            Some(at) => kept[at].count += logged.count,
            None if kept.len() < MOST_WARNINGS => kept.push(logged.clone()),
            None => *omitted += logged.count,
        }
    }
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
        let Sharing { workers, .. } = &sharing;
        self.progress.counts.add(&workers.counts);
        self.progress.replaced.add(&workers.replaced);
        self.progress.tasks = self.progress.tasks.combined(workers.tasks, u64::saturating_add);
        self.progress.watermarks.widen(workers.watermarks);
        self.warnings_omitted += workers.warnings_omitted;
        add_warnings(&mut self.warnings, &mut self.warnings_omitted, &workers.warnings);
        if let Some(finished) = &self.finished {
            self.error = self.failure_with(workers, finished);
            self.state = if self.error.is_some() { State::Failed } else { State::Committed };
        }
        self.sharing = Some(Box::new(sharing));
    }

    /// Leaves only what the owner said, and returns the workers' part.
    pub fn unshare(&mut self) -> Option<Workers> {
        let Sharing { workers, state, error, progress, warnings, warnings_omitted } = *self.sharing.take()?;
        (self.state, self.error, self.progress) = (state, error, progress);
        (self.warnings, self.warnings_omitted) = (warnings, warnings_omitted);
        Some(workers)
    }

    fn failure_with(&self, workers: &Workers, finished: &Finished) -> Option<String> {
        let (tasks, policy) = (self.progress.tasks, self.settings.commit_policy);
        let of_worker = workers.cause.as_ref().map(|(_, error)| error.as_str());
        if workers.is_unknown {
            // Tasks that nobody could ask about are neither missing nor failed.
            return failure(tasks, policy, None, finished.cause.as_deref()).filter(|_| policy == CommitPolicy::Full);
        }
        failure(tasks, policy, self.settings.required_tasks, finished.cause.as_deref().or(of_worker)).or_else(|| {
            let fails = workers.unsuccessful > 0 && (policy == CommitPolicy::Full || tasks.succeeded == 0);
            fails.then(|| text::shortfall(workers.unsuccessful, workers.count, "worker", of_worker))
        })
    }
}
