//! Compares the tasks of two runs, by their stages and names.

use std::collections::HashMap;

use gobblin_core::model::{RunRecord, State};

use super::read::RunRef;
use super::task_scan::{TaskName, TaskOutcome, each_outcome};
use crate::db::error::HistoryError;
use crate::db::store::Store;
use crate::db::{Db, Result};

/// A lesser difference in time is noise, however short the work is.
pub const MIN_SLOWDOWN_US: u64 = 100_000;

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
    /// Those that succeeded with a tenth fewer records or worse, the greatest loss first.
    pub smaller: ChangedTasks,
    /// Those that take twice as long, the greatest loss of time first.
    pub slower: ChangedTasks,
    /// Those that the other run lacked.
    pub new: ChangedTasks,
    /// Those that only the other run had, the largest first.
    pub gone: ChangedTasks,
    /// Those of the other run that this one has not come to, as it is running or has stopped early.
    pub unstarted: ChangedTasks,
    /// Whether history lacks tasks of either run, so that none can be called new or gone.
    pub is_partial: bool,
}

type Pair = [Option<TaskOutcome>; 2];

/// The first `limit` of the pairs that `rank` gives a rank, the least first.
fn pick(
    pairs: &HashMap<TaskName, Pair>,
    limit: usize,
    rank: impl Fn(Option<&str>, Pair) -> Option<u64>,
) -> ChangedTasks {
    let mut picked: Vec<_> =
        pairs.iter().filter_map(|(name, pair)| Some((rank(name.0.as_deref(), *pair)?, name, pair))).collect();
    picked.sort_unstable_by_key(|(rank, name, _)| (*rank, *name));
    let change = |&(_, (stage, name), &[before, after]): &(u64, &TaskName, &Pair)| TaskChange {
        stage: stage.clone(),
        name: name.clone(),
        before,
        after,
    };
    ChangedTasks { listed: picked.iter().take(limit).map(change).collect(), count: picked.len() as u64 }
}

/// Whether `run` has started every task of this stage that it was going to.
fn has_completed(run: &RunRecord, stage: Option<&str>) -> bool {
    let stage = stage.and_then(|name| run.progress.stage(name));
    let has_succeeded = stage.is_some_and(|stage| stage.outcome(run.settings.commit_policy).0.is_success());
    run.state == State::Committed || (has_succeeded && !run.is_live())
}

fn compare(db: &mut Db, before: &RunRef, after: &RunRef, limit: usize) -> Result<TaskChanges> {
    let mut pairs =
        HashMap::<TaskName, Pair>::with_capacity(before.record.progress.tasks.started.min(1 << 20) as usize);
    let mut is_partial = false;
    for (side, run) in [before, after].into_iter().enumerate() {
        let mut stored = 0;
        each_outcome(db, run, "TRUE", |name, task| {
            stored += 1;
            // Tasks of one name are batches of the same work, so their records add up.
            let known = pairs.entry(name).or_default()[side].get_or_insert(TaskOutcome { records: 0, ..task });
            let records = known.records.saturating_add(task.records);
            known.keep_worse(task);
            known.records = records;
        })?;
        is_partial |= !run.record.is_live() && stored < run.record.progress.tasks.started;
    }
    let has_failed = |task: &TaskOutcome| matches!(task.state, State::Failed | State::Cancelled);
    let slowdown = |[before, after]: Pair| {
        let (before, after) = (before.filter(|task| task.state.is_success())?.duration_us, after?.duration_us);
        (after / 2 >= before && after - before >= MIN_SLOWDOWN_US).then(|| u64::MAX - (after - before))
    };
    let loss = |[before, after]: Pair| {
        let (before, after) = (before?.records, after.filter(|task| task.state.is_success())?.records);
        let lost = before.saturating_sub(after);
        (lost > 0 && lost >= before.div_ceil(10)).then(|| u64::MAX - lost)
    };
    let only = |has: Option<TaskOutcome>, lacks: Option<TaskOutcome>| has.filter(|_| lacks.is_none() && !is_partial);
    let (other, run) = (&*before.record, &*after.record);
    Ok(TaskChanges {
        failed: pick(&pairs, limit, |_, [_, after]| after.filter(has_failed).map(|task| task.number)),
        smaller: pick(&pairs, limit, |_, pair| loss(pair)),
        slower: pick(&pairs, limit, |_, pair| slowdown(pair)),
        new: pick(&pairs, limit, |stage, [before, after]| {
            only(after, before).filter(|_| has_completed(other, stage)).map(|task| task.number)
        }),
        gone: pick(&pairs, limit, |stage, [before, after]| {
            only(before, after).filter(|_| has_completed(run, stage)).map(|task| u64::MAX - task.records)
        }),
        unstarted: pick(&pairs, limit, |stage, [before, after]| {
            only(before, after).filter(|_| !has_completed(run, stage)).map(|task| task.number)
        }),
        is_partial,
    })
}

impl Store {
    /// How the tasks of `after` differ from those of `before`, with `limit` tasks of each kind at most.
    pub fn task_changes(&mut self, before: &RunRef, after: &RunRef, limit: usize) -> Result<TaskChanges, HistoryError> {
        self.call(|db| compare(db, before, after, limit))
    }
}
