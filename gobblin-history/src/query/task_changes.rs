//! Compares the tasks of two runs, by their stages and names.

use std::collections::HashMap;

use gobblin_core::model::State;

use super::read::RunRef;
use super::task_scan::{TaskName, TaskOutcome, each_outcome};
use crate::db::error::HistoryError;
use crate::db::store::Store;
use crate::db::{Db, Result};

/// A task is much slower if it takes twice as long, and this much longer.
const MIN_SLOWDOWN_US: u64 = 100_000;

/// A task in two runs.
#[derive(Debug)]
pub struct TaskChange {
    /// The name of its stage.
    pub stage: Option<String>,
    /// Its name.
    pub name: String,
    /// How it went in the other run, if it was there.
    pub before: Option<TaskOutcome>,
    /// How it went in this one.
    pub after: Option<TaskOutcome>,
}

/// The tasks that have changed in one way.
#[derive(Debug, Default)]
pub struct ChangedTasks {
    /// The first few.
    pub listed: Vec<TaskChange>,
    /// How many there are.
    pub count: u64,
}

/// How the tasks of a run differ from those of another.
#[derive(Debug, Default)]
pub struct TaskChanges {
    /// Those that failed or were cancelled.
    pub failed: ChangedTasks,
    /// Those that are much slower, the greatest loss of time first.
    pub slower: ChangedTasks,
    /// Those that the other run lacked.
    pub new: ChangedTasks,
    /// Those that only the other run had.
    pub gone: ChangedTasks,
    /// Whether history lacks tasks of either run, so that none can be called new or gone.
    pub is_partial: bool,
}

type Pair = [Option<TaskOutcome>; 2];

/// The first `limit` of the pairs that `rank` gives a rank, the least first.
fn pick(pairs: &HashMap<TaskName, Pair>, limit: usize, rank: impl Fn(&Pair) -> Option<u64>) -> ChangedTasks {
    let mut picked: Vec<_> = pairs.iter().filter_map(|(name, pair)| Some((rank(pair)?, name, pair))).collect();
    picked.sort_unstable_by_key(|(rank, name, _)| (*rank, *name));
    let change = |&(_, (stage, name), &[before, after]): &(u64, &TaskName, &Pair)| TaskChange {
        stage: stage.clone(),
        name: name.clone(),
        before,
        after,
    };
    ChangedTasks { listed: picked.iter().take(limit).map(change).collect(), count: picked.len() as u64 }
}

fn compare(db: &mut Db, before: &RunRef, after: &RunRef, limit: usize) -> Result<TaskChanges> {
    let mut pairs =
        HashMap::<TaskName, Pair>::with_capacity(before.record.progress.tasks.started.min(1 << 20) as usize);
    let mut is_partial = false;
    for (side, run) in [before, after].into_iter().enumerate() {
        let mut stored = 0;
        each_outcome(db, run, "TRUE", |name, task| {
            stored += 1;
            pairs.entry(name).or_default()[side].get_or_insert(task).keep_worse(task);
        })?;
        is_partial |= !run.record.is_live() && stored < run.record.progress.tasks.started;
    }
    let has_failed = |task: &TaskOutcome| matches!(task.state, State::Failed | State::Cancelled);
    let slowdown = |&[before, after]: &Pair| {
        let (before, after) = (before.filter(|task| task.state.is_success())?.duration_us, after?.duration_us);
        (after / 2 >= before && after - before >= MIN_SLOWDOWN_US).then(|| u64::MAX - (after - before))
    };
    let only = |has: Option<TaskOutcome>, lacks: Option<TaskOutcome>| {
        has.filter(|_| lacks.is_none() && !is_partial).map(|task| task.number)
    };
    Ok(TaskChanges {
        failed: pick(&pairs, limit, |[_, after]| after.filter(has_failed).map(|task| task.number)),
        slower: pick(&pairs, limit, slowdown),
        new: pick(&pairs, limit, |&[before, after]| only(after, before)),
        gone: pick(&pairs, limit, |&[before, after]| only(before, after)),
        is_partial,
    })
}

impl Store {
    /// How the tasks of `after` differ from those of `before`, with `limit` tasks of each kind at most.
    pub fn task_changes(&mut self, before: &RunRef, after: &RunRef, limit: usize) -> Result<TaskChanges, HistoryError> {
        self.call(|db| compare(db, before, after, limit))
    }
}
