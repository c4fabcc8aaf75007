//! The rules by which the parts of a stage add up, and by which stages bear on their run's outcome.

use crate::model::outcome::failure;
use crate::model::{
    AttemptRecord, CommitPolicy, Cursor, JobSettings, MAX_STAGES, Progress, RunRecord, StageRecord, StageSum, State,
    WorkerStages,
};
use crate::support::text;

impl StageRecord {
    fn is_unsuccessful(&self) -> bool {
        matches!(self.own_state, State::Failed | State::Cancelled)
    }

    /// Adds the figures and times of another process's part of the stage.
    fn add_part(&mut self, part: &Self) {
        self.counts.add(&part.counts);
        self.replaced.add(&part.replaced);
        self.tasks = self.tasks.combined(part.tasks, u64::saturating_add);
        self.attempt = self.attempt.max(part.attempt);
        self.start_ms = self.start_ms.min(part.start_ms);
        self.last_ms = self.last_ms.max(part.last_ms);
        self.duration_ms = self.duration_ms.max(part.duration_ms).max(self.last_ms.abs_diff(self.start_ms));
        self.properties.extend(part.properties.clone());
        for earlier in &part.earlier {
            earlier.clone().add_to(&mut self.earlier);
        }
        self.take_causes(part);
    }

    fn take_causes(&mut self, part: &Self) {
        if self.own_error.is_none() {
            self.own_error.clone_from(&part.own_error);
        }
        if self.task_cause.is_none() {
            self.task_cause.clone_from(&part.task_cause);
        }
    }
}

impl Progress {
    /// A stage whose own code did not succeed, with its error.
    pub fn stage_cause(&self) -> Option<String> {
        let unsuccessful = self.stages.iter().filter(|stage| stage.is_unsuccessful());
        // A failure explains more than the cancellations that followed from it.
        let stage = unsuccessful.min_by_key(|stage| stage.own_state != State::Failed)?;
        Some(format!("{}: {}", stage.name, stage.own_error.as_deref().unwrap_or(stage.own_state.as_str())))
    }

    /// Why the stages' own code fails the run, if it does. It does so as a task would.
    pub fn stage_failure(&self, policy: CommitPolicy) -> Option<String> {
        let cause = self.stage_cause()?;
        let has_succeeded = |stage: &StageRecord| stage.outcome(policy).0 == State::Successful;
        if policy == CommitPolicy::Successful && (self.tasks.succeeded > 0 || self.stages.iter().any(has_succeeded)) {
            return None;
        }
        let unsuccessful = self.stages.iter().filter(|stage| stage.is_unsuccessful()).count();
        let reason = text::shortfall(unsuccessful as u64, self.stages.len() as u64, "stage", Some(&cause));
        Some(text::clip(&reason, text::ERROR_LIMIT).into_owned())
    }

    /// Why these tasks and stages fail a run, if they do. `task_cause` tells of a task that did not succeed.
    pub fn failure(&self, settings: &JobSettings, task_cause: Option<&str>) -> Option<String> {
        let policy = settings.commit_policy;
        failure(self.tasks, policy, settings.required_tasks, task_cause).or_else(|| self.stage_failure(policy))
    }
}

impl StageSum {
    fn count_part(&mut self, state: State, operation: fn(u64, u64) -> u64) {
        self.parts = operation(self.parts, 1);
        self.running = operation(self.running, (state == State::Running).into());
        self.failed = operation(self.failed, (state == State::Failed).into());
        self.cancelled = operation(self.cancelled, (state == State::Cancelled).into());
        self.record.own_state = match (self.running, self.failed, self.cancelled) {
            (1.., _, _) => State::Running,
            (_, 1.., _) => State::Failed,
            (_, _, 1..) => State::Cancelled,
            _ => State::Successful,
        };
    }
}

/// The state of a stage that has two parts in these states.
fn joint_state(one: State, other: State) -> State {
    let by_precedence = [State::Running, State::Failed, State::Cancelled];
    by_precedence.into_iter().find(|state| [one, other].contains(state)).unwrap_or(State::Successful)
}

impl WorkerStages {
    fn sum_of(&mut self, part: &StageRecord) -> Option<&mut StageSum> {
        self.sums.iter_mut().find(|sum| sum.record.name == part.name)
    }

    pub(super) fn add(&mut self, worker: &RunRecord) {
        self.has_retried_tasks |= worker.progress.has_retried_tasks;
        for part in &worker.progress.stages {
            if let Some(sum) = self.sum_of(part) {
                sum.record.add_part(part);
                sum.count_part(part.own_state, u64::saturating_add);
            } else if self.sums.len() < MAX_STAGES {
                let record = StageRecord { first_task: 0, ..part.clone() };
                let mut sum = StageSum { record, parts: 0, running: 0, failed: 0, cancelled: 0 };
                sum.count_part(part.own_state, u64::saturating_add);
                self.sums.push(sum);
            } else {
                self.has_unlisted = true;
            }
        }
    }

    /// Takes back what [`Self::add`] added. The cursor stays, and so do the times of a stage that has other parts.
    pub(super) fn remove(&mut self, worker: &RunRecord) {
        for part in &worker.progress.stages {
            let Some(sum) = self.sum_of(part) else { continue };
            sum.count_part(part.own_state, u64::saturating_sub);
            let record = &mut sum.record;
            record.counts.subtract(&part.counts);
            record.replaced.subtract(&part.replaced);
            record.tasks = record.tasks.combined(part.tasks, u64::saturating_sub);
            record.own_error.take_if(|error| part.own_error.as_ref() == Some(error));
            record.task_cause.take_if(|cause| part.task_cause.as_ref() == Some(cause));
        }
        self.sums.retain(|sum| sum.parts > 0);
    }

    /// Takes the worker's errors for those of its stages that have lost theirs.
    pub(super) fn blame(&mut self, worker: &RunRecord) {
        for part in &worker.progress.stages {
            if let Some(sum) = self.sum_of(part) {
                sum.record.take_causes(part);
            }
        }
    }

    /// Keeps the reason and the duration of a worker that has been replaced, and of the stages that it started.
    pub fn remember(&mut self, worker: &RunRecord) {
        let of_worker = worker.as_earlier_attempt();
        for stage in &worker.progress.stages {
            let error = match stage.outcome(worker.settings.commit_policy) {
                (State::Running, _) => of_worker.error.clone(),
                // The worker's error names the task, and spares the words on how many failed.
                (_, Some(error)) if stage.is_inherited => of_worker.error.clone().or(Some(error)),
                (_, error) => error,
            };
            let lists = if stage.is_inherited { &mut self.failures_in_stages } else { &mut self.earlier_of_stages };
            let has_room = lists.len() < MAX_STAGES || lists.contains_key(&stage.name);
            if !has_room || (stage.is_inherited && worker.error.is_none()) {
                continue;
            }
            let kept = lists.entry(stage.name.clone()).or_default();
            let attempt = if of_worker.attempt == 0 && !stage.is_inherited { 0 } else { stage.attempt };
            AttemptRecord::new(attempt, error.as_deref(), stage.start_ms, stage.duration_ms, &worker.host).add_to(kept);
            if !stage.is_inherited {
                stage.earlier.iter().for_each(|earlier| earlier.clone().add_to(kept));
            }
        }
        of_worker.add_to(&mut self.earlier);
    }

    /// Adds the workers' stages and cursor to the owner's. Returns whether all the stages had room.
    pub(super) fn add_to(&self, progress: &mut Progress, running_workers: u64) -> bool {
        let mut has_room = !self.has_unlisted;
        Cursor::keep_later(&mut progress.cursor, self.cursor.as_ref());
        progress.has_retried_tasks |= self.has_retried_tasks || !self.earlier.is_empty();
        let stages = &mut progress.stages;
        for sum in &self.sums {
            let mut part = sum.record.clone();
            // A program that knows no stages may have found the last workers lost.
            if running_workers == 0 {
                part.lose();
            }
            if let Some(stage) = stages.iter_mut().find(|stage| stage.name == part.name) {
                stage.add_part(&part);
                stage.own_state = joint_state(stage.own_state, part.own_state);
            } else if stages.len() < MAX_STAGES {
                stages.push(part);
            } else {
                has_room = false;
            }
        }
        for stage in stages.iter_mut() {
            for earlier in self.earlier_of_stages.get(&stage.name).into_iter().flatten() {
                earlier.clone().add_to(&mut stage.earlier);
            }
            if let Some(failures) = self.failures_in_stages.get(&stage.name) {
                explain(&mut stage.earlier, failures);
            }
            stage.attempt = stage.attempt.saturating_add(AttemptRecord::number(&mut stage.earlier));
        }
        // A retry keeps the place of its first attempt.
        stages.sort_by_key(|stage| stage.earlier.iter().map(|earlier| earlier.start_ms).fold(stage.start_ms, i64::min));
        has_room
    }
}

/// Gives each earlier attempt of a stage the first of the `failures` of the workers within it.
fn explain(attempts: &mut [AttemptRecord], failures: &[AttemptRecord]) {
    for attempt in attempts {
        let time = attempt.start_ms..=attempt.start_ms.saturating_add_unsigned(attempt.duration_ms);
        let is_within = |failure: &&AttemptRecord| match attempt.attempt {
            0 => time.contains(&failure.start_ms),
            number => failure.attempt == number,
        };
        let Some(cause) = failures.iter().find(is_within).and_then(|failure| failure.error.as_ref()) else { continue };
        attempt.error = Some(match attempt.error.take() {
            Some(error) if error.contains(cause) => error,
            Some(error) => format!("{cause}\nthen {error}"),
            None => cause.clone(),
        });
    }
}

impl RunRecord {
    /// What is kept of a worker once it has been replaced.
    pub fn as_earlier_attempt(&self) -> AttemptRecord {
        let attempt = self.worker.as_ref().map_or(0, |worker| worker.attempt);
        let error = match self.state {
            State::Running => Some("replaced before its end was heard of"),
            _ => self.error.as_deref(),
        };
        AttemptRecord::new(attempt, error, self.start_ms, self.progress.duration_ms, &self.host)
    }
}
