//! The rules by which a run's tasks add up to its totals and its outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{CommitPolicy, Counts, JobSettings, Progress, State, TaskKey, TaskRecord, TaskTotals, Watermarks};
use crate::support::text;

/// Only so many errors are kept in case they have to explain the run's failure.
const MOST_CAUSES: usize = 100;

/// How a run or a task ends, before its tasks are considered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its code came to its end.
    Finished,
    /// It failed, with this error.
    Failed(String),
    /// It was stopped, for this reason.
    Cancelled(String),
}

impl Ending {
    /// The state and the error of a task that ends so.
    pub fn into_outcome(self) -> (State, Option<String>) {
        match self {
            Self::Finished => (State::Successful, None),
            Self::Failed(error) => (State::Failed, Some(error)),
            Self::Cancelled(reason) => (State::Cancelled, Some(reason)),
        }
    }
}

/// An attempt that did not succeed, and that a later one may replace.
#[derive(Debug)]
struct Unsuccessful {
    attempt: u32,
    state: State,
    counts: Counts,
}

/// The sums over a run's ended tasks. A successful task leaves nothing else behind.
#[derive(Debug, Default)]
pub struct TaskAccumulator {
    totals: TaskTotals,
    counts: Counts,
    replaced: Counts,
    watermarks: Watermarks,
    /// By the task's key and its number, as several tasks may have one key.
    unsuccessful: BTreeMap<(TaskKey, u64), Unsuccessful>,
    causes: BTreeMap<u64, Arc<TaskRecord>>,
}

impl TaskAccumulator {
    /// Starts a task and returns its number: that of the attempt that it replaces, or a new one.
    pub fn start(&mut self, key: TaskKey, attempt: u32) -> u64 {
        if let Some(number) = self.replace_earlier(key, attempt) {
            return number;
        }
        self.totals.started += 1;
        self.totals.started - 1
    }

    /// The number of the ended attempt that this one would replace, if there is one.
    pub fn replaceable(&self, key: TaskKey, attempt: u32) -> Option<u64> {
        if attempt <= 1 {
            return None;
        }
        let mut same_task = self.unsuccessful.range((key, 0)..=(key, u64::MAX));
        let ((_, number), _) = same_task.rfind(|(_, earlier)| earlier.attempt < attempt)?;
        Some(*number)
    }

    /// Takes an earlier attempt out of the sums, and returns its number.
    fn replace_earlier(&mut self, key: TaskKey, attempt: u32) -> Option<u64> {
        let number = self.replaceable(key, attempt)?;
        let earlier = self.unsuccessful.remove(&(key, number))?;
        self.counts.subtract(&earlier.counts);
        self.replaced.add(&earlier.counts);
        *self.total_of(earlier.state) -= 1;
        self.causes.remove(&number);
        Some(number)
    }

    fn total_of(&mut self, state: State) -> &mut u64 {
        match state {
            State::Failed => &mut self.totals.failed,
            State::Cancelled => &mut self.totals.cancelled,
            _ => &mut self.totals.succeeded,
        }
    }

    /// Adds an ended attempt.
    pub fn end(&mut self, key: TaskKey, task: &Arc<TaskRecord>) {
        self.counts.add(&task.counts);
        *self.total_of(task.state) += 1;
        if task.state.is_success() {
            self.watermarks.widen(task.watermarks);
            return;
        }
        let entry = Unsuccessful { attempt: task.attempt, state: task.state, counts: task.counts.clone() };
        self.unsuccessful.insert((key, task.number), entry);
        if self.causes.len() < MOST_CAUSES {
            self.causes.insert(task.number, task.clone());
        }
    }

    /// The figures of the ended tasks.
    pub fn progress(&self) -> Progress {
        Progress {
            counts: self.counts.clone(),
            replaced: self.replaced.clone(),
            tasks: self.totals,
            watermarks: self.watermarks,
            ..Progress::default()
        }
    }

    /// A task that did not succeed, with its error.
    pub fn cause(&self) -> Option<String> {
        // A failure explains more than the cancellations that followed from it.
        let Some(task) = self.causes.values().min_by_key(|task| task.state != State::Failed) else {
            // Every error that was kept has been replaced, but tasks past the limit may remain.
            let remaining = self.unsuccessful.len() as u64;
            return (remaining > 0).then(|| format!("{} did not succeed", text::counted(remaining, "task")));
        };
        Some(format!("{}: {}", task.name, task.error.as_deref().unwrap_or(task.state.as_str())))
    }

    /// Why the ended tasks fail a run with these settings, if they do.
    pub fn failure(&self, settings: &JobSettings) -> Option<String> {
        failure(self.totals, settings.commit_policy, settings.required_tasks, self.cause().as_deref())
    }
}

/// Why these tasks fail their run, if they do. `cause` tells of one that did not succeed.
pub(super) fn failure(
    tasks: TaskTotals,
    policy: CommitPolicy,
    required: Option<u64>,
    cause: Option<&str>,
) -> Option<String> {
    let mut reasons = Vec::new();
    let required = required.unwrap_or(0);
    if tasks.started < required {
        let missing = text::grouped(required - tasks.started);
        reasons.push(format!("{missing} of {} never reported", text::counted(required, "required task")));
    }
    let unsuccessful = tasks.failed + tasks.cancelled;
    let tolerates_failures = policy == CommitPolicy::Successful && tasks.succeeded > 0;
    if unsuccessful > 0 && !tolerates_failures {
        reasons.push(text::shortfall(unsuccessful, tasks.started, "task", cause));
    }
    if reasons.is_empty() {
        return None;
    }
    Some(text::clip(&reasons.join(", and "), text::ERROR_LIMIT).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Properties;

    /// Runs an attempt of the task at `path`, and returns its number.
    fn run(tasks: &mut TaskAccumulator, path: &[&str], attempt: u32, records: u64, state: State) -> u64 {
        let key = path.iter().fold(TaskKey::default(), |parent, name| parent.child(name));
        let number = tasks.start(key, attempt);
        let record = TaskRecord {
            run: "run".into(),
            number,
            foreign_id: None,
            sequence: 0,
            name: path.join("/").into(),
            attempt,
            state,
            start_ms: 0,
            duration_us: 0,
            counts: Counts { records, ..Counts::default() },
            watermarks: Watermarks::default(),
            error: None,
            properties: Properties::new(),
            span: None,
        };
        tasks.end(key, &Arc::new(record));
        number
    }

    #[test]
    fn an_attempt_replaces_only_the_same_task_beneath_the_same_task() {
        let mut tasks = TaskAccumulator::default();
        assert_eq!(run(&mut tasks, &["extract", "eu"], 1, 1, State::Failed), 0);
        for (other, number) in [&["load", "eu"][..], &["eu"], &["eu", "extract"]].into_iter().zip(1..) {
            assert_eq!(run(&mut tasks, other, 2, 10, State::Successful), number);
        }
        assert_eq!(tasks.cause().as_deref(), Some("extract/eu: FAILED"));

        assert_eq!(run(&mut tasks, &["extract", "eu"], 2, 100, State::Successful), 0);
        let progress = tasks.progress();
        assert_eq!((progress.counts.records, progress.replaced.records, progress.tasks.started), (130, 1, 4));
        assert_eq!(tasks.failure(&JobSettings::default()), None);
    }

    #[test]
    fn a_failure_past_the_kept_errors_still_has_a_cause_when_those_are_replaced() {
        let mut tasks = TaskAccumulator::default();
        for number in 0..=MOST_CAUSES {
            run(&mut tasks, &[&number.to_string()], 1, 0, State::Failed);
        }
        for number in 0..MOST_CAUSES {
            run(&mut tasks, &[&number.to_string()], 2, 0, State::Successful);
        }
        assert_eq!(tasks.cause().as_deref(), Some("1 task did not succeed"));
    }

    #[test]
    fn missing_and_failed_tasks_are_both_named() {
        let mut tasks = TaskAccumulator::default();
        run(&mut tasks, &["a"], 1, 0, State::Cancelled);
        run(&mut tasks, &["b"], 1, 0, State::Failed);
        let settings = JobSettings { required_tasks: Some(3), ..JobSettings::default() };
        assert_eq!(
            tasks.failure(&settings).as_deref(),
            Some("1 of 3 required tasks never reported, and 2 of 2 tasks did not succeed; b: FAILED")
        );
    }
}
