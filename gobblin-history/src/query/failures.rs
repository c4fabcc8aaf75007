//! Groups a run's failed and cancelled tasks by their causes.

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use gobblin_core::model::{FailedTask, FailureGroup, FailureGroups, LOST_TASK, MAX_GROUPED, State};

use super::read::RunRef;
use super::task_scan::{rank_sql, state_of_rank};
use super::tasks::{has_number, load_numbers, unsuccessful_sql};
use crate::db::error::HistoryError;
use crate::db::rows::unsigned;
use crate::db::schema::tasks;
use crate::db::store::Store;
use crate::db::{Db, Result, run};

const TASKS_AT_ONCE: usize = 2000;
/// Grouping stops once it has read so many bytes of errors.
const MAX_BYTES: usize = 16 << 20;

/// A run's tasks that failed or were cancelled.
#[derive(Debug, Default)]
pub struct Failures {
    /// Failures before cancellations, and the largest group first.
    pub groups: Vec<FailureGroup>,
    /// How many tasks are in no group: they are past the limit, or history lacks them.
    pub ungrouped: u64,
}

type FailedRow = (i64, Option<String>, String, i64, Option<String>);

/// Gives `take` the tasks that failed, were lost or were cancelled, as far as the limits allow.
pub(super) fn each_failure(db: &mut Db, run: &RunRef, mut take: impl FnMut(FailedTask<'_>)) -> Result<()> {
    let totals = run.record.progress.tasks;
    if totals.failed + totals.cancelled == 0 {
        return Ok(());
    }
    let rank = rank_sql(db, run);
    let most = (totals.failed + totals.cancelled).min(MAX_GROUPED as u64);
    let numbers = load_numbers(db, &unsuccessful_sql(db, run, most))?;
    let mut bytes = 0;
    for numbers in numbers.chunks(TASKS_AT_ONCE) {
        let is_wanted = has_number(db, run, numbers.iter().copied());
        let rows = run!(db, tasks::table
            .select((tasks::number, tasks::stage, tasks::name, sql::<BigInt>(&rank), tasks::error))
            .filter(is_wanted)
            .order(tasks::number) => load::<FailedRow>)?;
        for (number, stage, name, rank, error) in &rows {
            let (state, is_lost) = state_of_rank(*rank);
            let error = if is_lost { LOST_TASK } else { error.as_deref().unwrap_or_default() };
            bytes += error.len();
            if state != State::Running {
                take(FailedTask { number: unsigned(*number), stage: stage.as_deref(), name, state, error });
            }
        }
        if bytes > MAX_BYTES {
            break;
        }
    }
    Ok(())
}

pub(super) fn failures(db: &mut Db, run: &RunRef) -> Result<Failures> {
    let mut groups = FailureGroups::default();
    each_failure(db, run, |task| groups.add(task))?;
    let groups = groups.into_sorted();
    let totals = run.record.progress.tasks;
    let grouped = groups.iter().map(|group| group.count).sum();
    Ok(Failures { groups, ungrouped: (totals.failed + totals.cancelled).saturating_sub(grouped) })
}

impl Store {
    /// The run's tasks that failed or were cancelled, by their causes.
    pub fn failures(&mut self, run: &RunRef) -> Result<Failures, HistoryError> {
        self.call(|db| failures(db, run))
    }
}
