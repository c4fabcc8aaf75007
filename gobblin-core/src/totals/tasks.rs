//! The rules by which a run's tasks add up to its totals and its outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{CommitPolicy, Counts, Progress, RunRecord, State, TaskRecord, TaskTotals, Watermarks};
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
    pub fn of_task(self) -> (State, Option<String>) {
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
    unsuccessful: BTreeMap<(Arc<str>, u64), Unsuccessful>,
    causes: BTreeMap<u64, Arc<TaskRecord>>,
}

impl TaskAccumulator {
    /// Starts a task and returns its number: that of the attempt that it replaces, or a new one.
    pub fn start(&mut self, name: &Arc<str>, attempt: u32) -> u64 {
        if let Some(number) = self.take_back(name, attempt) {
            return number;
        }
        self.totals.started += 1;
        self.totals.started - 1
    }

    /// Whether an ended attempt is waiting for this one to replace it.
    pub fn awaits(&self, name: &Arc<str>, attempt: u32) -> bool {
        self.replaceable(name, attempt).is_some()
    }

    fn replaceable(&self, name: &Arc<str>, attempt: u32) -> Option<u64> {
        if attempt <= 1 {
            return None;
        }
        let mut same_name = self.unsuccessful.range((name.clone(), 0)..=(name.clone(), u64::MAX));
        same_name.rfind(|(_, earlier)| earlier.attempt < attempt).map(|((_, number), _)| *number)
    }

    fn take_back(&mut self, name: &Arc<str>, attempt: u32) -> Option<u64> {
        let number = self.replaceable(name, attempt)?;
        let earlier = self.unsuccessful.remove(&(name.clone(), number))?;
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

    /// Enters an ended attempt.
    pub fn end(&mut self, task: &Arc<TaskRecord>) {
        self.counts.add(&task.counts);
        *self.total_of(task.state) += 1;
        if task.state.is_success() {
            return self.watermarks.widen(task.watermarks);
        }
        let entry = Unsuccessful { attempt: task.attempt, state: task.state, counts: task.counts.clone() };
        self.unsuccessful.insert((task.name.clone(), task.number), entry);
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
        let task = self.causes.values().min_by_key(|task| task.state != State::Failed)?;
        Some(format!("{}: {}", task.name, task.error.as_deref().unwrap_or(task.state.as_str())))
    }

    /// The state and the error of the run, once all its tasks have ended. A worker passes on
    /// any failure, as only the whole run can be judged.
    pub fn outcome(&self, ending: Ending, run: &RunRecord) -> (State, Option<String>) {
        if ending != Ending::Finished {
            return ending.of_task();
        }
        let error = match run.worker {
            Some(_) => self.cause(),
            None => {
                failure(self.totals, run.settings.commit_policy, run.settings.required_tasks, self.cause().as_deref())
            }
        };
        (if error.is_some() { State::Failed } else { State::Committed }, error)
    }
}

/// Why these tasks fail their run, if they do. `cause` tells of one that did not succeed.
pub fn failure(tasks: TaskTotals, policy: CommitPolicy, required: Option<u64>, cause: Option<&str>) -> Option<String> {
    let unsuccessful = tasks.failed + tasks.cancelled;
    let missing = required.filter(|&required| required > tasks.started).map(|required| {
        format!(
            "{} of {} never reported",
            text::grouped(required - tasks.started),
            text::counted(required, "required task")
        )
    });
    if unsuccessful == 0 || (policy != CommitPolicy::Full && tasks.succeeded > 0) {
        return missing;
    }
    let shortfall = text::shortfall(unsuccessful, tasks.started, "task", cause);
    Some(match missing {
        Some(missing) => text::clip(&format!("{missing}, and {shortfall}"), text::ERROR_LIMIT).into_owned(),
        None => shortfall,
    })
}
