//! The rules by which a run's tasks add up to its totals and its outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::outcome::failure;
use crate::model::{
    AttemptRecord, CommitPolicy, Counts, FailedTask, Progress, State, TaskKey, TaskRecord, TaskTotals, Watermarks,
};
use crate::support::text;

/// Only so many errors are kept in case they have to explain the run's failure.
const MAX_CAUSES: usize = 100;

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

/// Adds to `error` that work of this kind and of the same name has succeeded since. That is either a retry with no
/// number or the next batch of a loop, and only the user knows which.
pub fn with_retry_hint(error: &str, kind: &str) -> String {
    const ADVICE: &str = "if that was a retry, give it a higher `attempt`";
    if error.contains(ADVICE) {
        return error.to_owned();
    }
    let hinted = format!("{error} (a {kind} of the same name has succeeded since; {ADVICE})");
    text::clip(&hinted, text::ERROR_LIMIT).into_owned()
}

/// An attempt that did not succeed, and that a later one may replace.
#[derive(Debug)]
struct Unsuccessful {
    name: Arc<str>,
    stage: Option<Arc<str>>,
    attempt: u32,
    state: State,
    counts: Counts,
    /// The attempts before it, and itself.
    history: Vec<AttemptRecord>,
}

/// What an attempt starts with.
#[derive(Debug)]
pub struct Start {
    /// The number of the attempt that it replaces, or a new one.
    pub number: u64,
    /// The attempts before it.
    pub earlier: Vec<AttemptRecord>,
}

/// The sums over the ended tasks of a stage, or of a run outside its stages. A successful task leaves nothing else behind.
#[derive(Debug, Default)]
pub struct TaskAccumulator {
    totals: TaskTotals,
    counts: Counts,
    replaced: Counts,
    watermarks: Watermarks,
    /// By the task's key and its number, as several tasks may have one key.
    unsuccessful: BTreeMap<(TaskKey, u64), Unsuccessful>,
    causes: BTreeMap<u64, (TaskKey, Arc<TaskRecord>)>,
    /// For the keys of unsuccessful tasks, the number of the last task that has succeeded under the same.
    later_successes: BTreeMap<TaskKey, u64>,
    /// The failures of tasks in earlier attempts of the stage, until those tasks start again.
    carried_over: BTreeMap<TaskKey, Vec<AttemptRecord>>,
    has_retried: bool,
}

impl TaskAccumulator {
    /// Starts a task. A new one takes `next_number`, which all of a run's accumulators share.
    pub fn start(&mut self, key: TaskKey, attempt: u32, next_number: &mut u64) -> Start {
        self.has_retried |= attempt > 1 || !self.carried_over.is_empty();
        if let Some(start) = self.replace_earlier(key, attempt) {
            return start;
        }
        self.totals.started += 1;
        *next_number += 1;
        Start { number: *next_number - 1, earlier: self.carried_over.remove(&key).unwrap_or_default() }
    }

    /// Takes every task out of the sums, for a later attempt of their stage. None may be running.
    pub fn replace_all(&mut self) {
        let before = std::mem::take(self);
        self.replaced = before.replaced;
        self.replaced.add(&before.counts);
        self.carried_over = before.carried_over;
        for ((key, _), unsuccessful) in before.unsuccessful {
            self.carried_over.insert(key, unsuccessful.history);
        }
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

    /// Takes an earlier attempt out of the sums.
    fn replace_earlier(&mut self, key: TaskKey, attempt: u32) -> Option<Start> {
        let number = self.replaceable(key, attempt)?;
        let earlier = self.unsuccessful.remove(&(key, number))?;
        self.counts.subtract(&earlier.counts);
        self.replaced.add(&earlier.counts);
        *self.total_of(earlier.state) -= 1;
        self.causes.remove(&number);
        Some(Start { number, earlier: earlier.history })
    }

    fn total_of(&mut self, state: State) -> &mut u64 {
        match state {
            State::Failed => &mut self.totals.failed,
            State::Cancelled => &mut self.totals.cancelled,
            _ => &mut self.totals.succeeded,
        }
    }

    /// Adds the high watermark of a task that has succeeded, as has each task above it.
    pub fn raise_watermark(&mut self, watermark: i64) {
        self.watermarks.high = self.watermarks.high.max(Some(watermark));
    }

    /// Adds an attempt that has ended on `host`, but for its high watermark.
    pub fn end(&mut self, key: TaskKey, task: &Arc<TaskRecord>, host: &str) {
        self.counts.add(&task.counts);
        *self.total_of(task.state) += 1;
        if task.state.is_success() {
            self.watermarks.widen(Watermarks { high: None, ..task.watermarks });
            if self.unsuccessful.range((key, 0)..(key, task.number)).next().is_some() {
                self.later_successes.insert(key, task.number);
            }
            return;
        }
        let mut history = task.earlier.clone();
        AttemptRecord::new(task.attempt, task.error.as_deref(), task.start_ms, task.duration_us / 1000, host)
            .add_to(&mut history);
        let entry = Unsuccessful {
            name: task.name.clone(),
            stage: task.stage.clone(),
            attempt: task.attempt,
            state: task.state,
            counts: task.counts.clone(),
            history,
        };
        self.unsuccessful.insert((key, task.number), entry);
        if self.causes.len() < MAX_CAUSES {
            self.causes.insert(task.number, (key, task.clone()));
        }
    }

    /// The counts of the ended tasks.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// The counts of the attempts that were replaced.
    pub fn replaced(&self) -> &Counts {
        &self.replaced
    }

    /// The tasks by outcome.
    pub fn totals(&self) -> TaskTotals {
        self.totals
    }

    /// Adds the figures of the ended tasks to those of their run.
    pub fn add_to(&self, progress: &mut Progress) {
        progress.counts.add(&self.counts);
        progress.replaced.add(&self.replaced);
        progress.tasks = progress.tasks.combined(self.totals, u64::saturating_add);
        progress.watermarks.widen(self.watermarks);
        progress.has_retried_tasks |= self.has_retried;
    }

    /// A task that did not succeed, with its error.
    pub fn cause(&self) -> Option<String> {
        // A failure explains more than the cancellations that followed from it.
        let Some((key, task)) = self.causes.values().min_by_key(|(_, task)| task.state != State::Failed) else {
            // Every error that was kept has been replaced, but tasks past the limit may remain.
            let remaining = self.unsuccessful.len() as u64;
            return (remaining > 0).then(|| format!("{} did not succeed", text::counted(remaining, "task")));
        };
        let cause = format!("{}: {}", task.full_name(), task.error.as_deref().unwrap_or(task.state.as_str()));
        let has_succeeded_since = self.later_successes.get(key).is_some_and(|number| *number > task.number);
        Some(if has_succeeded_since { with_retry_hint(&cause, "task") } else { cause })
    }

    /// The tasks whose last attempt did not succeed, in no useful order.
    pub fn failed_tasks(&self) -> impl Iterator<Item = FailedTask<'_>> {
        self.unsuccessful.iter().map(|(&(_, number), task)| FailedTask {
            number,
            stage: task.stage.as_deref(),
            name: &task.name,
            state: task.state,
            error: task.history.last().and_then(|last| last.error.as_deref()).unwrap_or_default(),
        })
    }

    /// Why the ended tasks fail their stage, if they do.
    pub fn failure(&self, policy: CommitPolicy) -> Option<String> {
        failure(self.totals, policy, None, Some(&self.cause()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::JobSettings;

    fn progress_of(tasks: &TaskAccumulator) -> Progress {
        let mut progress = Progress::default();
        tasks.add_to(&mut progress);
        progress
    }

    /// Runs an attempt of the task at `path`, and returns its number.
    fn run(tasks: &mut TaskAccumulator, path: &[&str], attempt: u32, records: u64, state: State) -> u64 {
        let key = path.iter().fold(TaskKey::default(), |parent, name| parent.child(name));
        let Start { number, earlier } = tasks.start(key, attempt, &mut tasks.totals().started);
        let record = TaskRecord {
            attempt,
            state,
            earlier,
            counts: Counts { records, ..Counts::default() },
            ..TaskRecord::start("run".into(), number, path.join("/").into(), 0)
        };
        tasks.end(key, &Arc::new(record), "host");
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
        let progress = progress_of(&tasks);
        assert_eq!((progress.counts.records, progress.replaced.records, progress.tasks.started), (130, 1, 4));
        assert_eq!(progress.failure(&JobSettings::default(), None), None);
    }

    #[test]
    fn a_failure_past_the_kept_errors_still_has_a_cause_when_those_are_replaced() {
        let mut tasks = TaskAccumulator::default();
        for number in 0..=MAX_CAUSES {
            run(&mut tasks, &[&number.to_string()], 1, 0, State::Failed);
        }
        for number in 0..MAX_CAUSES {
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
            progress_of(&tasks).failure(&settings, tasks.cause().as_deref()).as_deref(),
            Some("1 of 3 required tasks never reported, and 2 of 2 tasks did not succeed; b: FAILED")
        );
    }
}
