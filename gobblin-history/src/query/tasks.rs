//! Reads a run's tasks: all of them, or the few that explain its outcome.

use std::sync::Arc;

use diesel::dsl::sql;
use diesel::expression::SqlLiteral;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool};
use gobblin_core::model::TaskRecord;
use gobblin_core::model::report::{self, Report};

use super::read::{RunRef, current_run};
use super::task_scan::rank_sql;
use crate::db::error::HistoryError;
use crate::db::rows::{ordinal_of, signed};
use crate::db::schema::{runs, tasks};
use crate::db::store::Store;
use crate::db::tasks::{TaskRow, whole_tasks};
use crate::db::{Db, Dialect, Pending, Result, request, run, workers};

/// A whole report is read this many tasks at a time, so that no one call outlasts its deadline.
const TASKS_AT_ONCE: usize = 10_000;
/// The states are named, so that the index on a run's states and durations finds these tasks.
pub(super) const IS_UNSUCCESSFUL: &str = "state IN ('FAILED', 'CANCELLED', 'RUNNING')";

#[derive(QueryableByName)]
pub(crate) struct Numbered {
    #[diesel(sql_type = BigInt)]
    pub number: i64,
}

/// Selects the numbers of the run's first `limit` tasks that have not succeeded: the failed, the lost, the cancelled
/// and the running.
pub(crate) fn unsuccessful_sql(db: &Db, run: &RunRef, limit: u64) -> String {
    format!(
        "SELECT number FROM gobblin_otel_tasks WHERE run_key = {} AND {IS_UNSUCCESSFUL} \
         ORDER BY {}, number LIMIT {limit}",
        run.key,
        rank_sql(db, run)
    )
}

/// Selects the numbers of the run's slowest tasks. The index gives the successful ones in order, so few are read.
pub(crate) fn slowest_sql(run: &RunRef, offset: u64, limit: u64) -> String {
    const SLOWEST_FIRST: &str = "ORDER BY duration_us DESC, number DESC";
    let parts = ["state = 'SUCCESSFUL'", IS_UNSUCCESSFUL].map(|condition| {
        format!(
            "SELECT * FROM (SELECT number, duration_us FROM gobblin_otel_tasks WHERE run_key = {} AND {condition} \
             {SLOWEST_FIRST} LIMIT {}) AS part",
            run.key,
            signed(offset.saturating_add(limit))
        )
    });
    format!("SELECT number FROM ({}) AS parts {SLOWEST_FIRST} LIMIT {limit} OFFSET {offset}", parts.join(" UNION ALL "))
}

pub(crate) fn load_numbers(db: &mut Db, query: &str) -> Result<Vec<i64>> {
    let request = request_numbers(db, query)?;
    Ok(db.rows(request)?.into_iter().map(|row| row.number).collect())
}

pub(crate) fn request_numbers(db: &mut Db, query: &str) -> Result<Pending<Numbered>> {
    request!(db, diesel::sql_query(query) => Numbered)
}

pub(crate) fn records_of(db: &mut Db, run: &RunRef, rows: Vec<TaskRow>) -> Result<Vec<Arc<TaskRecord>>> {
    let mut tasks =
        rows.into_iter().map(|row| row.into_record(&run.record).map(Arc::new)).collect::<Result<Vec<_>>>()?;
    if tasks.iter().any(|task| ordinal_of(signed(task.number)) > 0) {
        let sum = run.record.sharing.as_ref().map(|sharing| &sharing.workers);
        workers::complete(db, run.key, sum, &mut tasks)?;
    }
    Ok(tasks)
}

/// A condition for the run's tasks that have these numbers, of which there must be at least one.
pub(crate) fn has_number(db: &Db, run: &RunRef, numbers: impl IntoIterator<Item = i64>) -> SqlLiteral<Bool> {
    let numbers = numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(", ");
    if db.dialect() != Dialect::Postgres {
        return sql(&format!("run_key = {} AND number IN ({numbers})", run.key));
    }
    // PostgreSQL takes a run that is newer than its statistics for a small one, and would read all its tasks to
    // match a list. A subquery with an order makes it look up each number in the primary key.
    sql(&format!(
        "ctid = ANY (ARRAY(SELECT (SELECT t.ctid FROM gobblin_otel_tasks t WHERE t.run_key = {} \
         AND t.number BETWEEN n AND n ORDER BY t.number LIMIT 1) FROM unnest(ARRAY[{numbers}]::bigint[]) AS n))",
        run.key
    ))
}

/// The tasks with these numbers, in the same order.
pub(super) fn numbered(db: &mut Db, run: &RunRef, numbers: &[i64]) -> Result<Vec<Arc<TaskRecord>>> {
    if numbers.is_empty() {
        return Ok(Vec::new());
    }
    let is_wanted = has_number(db, run, numbers.iter().copied());
    let mut rows = run!(db, whole_tasks!().filter(is_wanted) => load::<TaskRow>)?;
    rows.sort_by_cached_key(|row| numbers.iter().position(|number| *number == row.number));
    records_of(db, run, rows)
}

/// The run's first `limit` tasks that have not succeeded, failures first.
pub(crate) fn unsuccessful(db: &mut Db, run: &RunRef, limit: u64) -> Result<Vec<Arc<TaskRecord>>> {
    if limit == 0 {
        return Ok(Vec::new());
    }
    let numbers = load_numbers(db, &unsuccessful_sql(db, run, limit))?;
    numbered(db, run, &numbers)
}

/// The next `limit` tasks by number, or `None` if they end early because the run has been pruned.
fn next_tasks(db: &mut Db, run: &RunRef, after: Option<u64>, limit: usize) -> Result<Option<Vec<Arc<TaskRecord>>>> {
    let is_later = tasks::run_key.eq(run.key).and(tasks::number.gt(after.map_or(-1, signed)));
    let most = signed(limit as u64);
    let rows = run!(db, whole_tasks!().filter(is_later).order(tasks::number).limit(most) => load::<TaskRow>)?;
    if rows.len() < limit && after.is_some() {
        let same_run = runs::table.find(run.key).filter(runs::id.eq(&*run.record.id));
        if run!(db, same_run.count() => get_result::<i64>)? == 0 {
            return Ok(None);
        }
    }
    records_of(db, run, rows).map(Some)
}

fn whole_report(db: &mut Db, id: &str) -> Result<Option<Report>> {
    let Some(run) = current_run(db, id)? else { return Ok(None) };
    let mut tasks: Vec<Arc<TaskRecord>> = Vec::new();
    loop {
        let after = tasks.last().map(|task| task.number);
        let Some(page) = next_tasks(db, &run, after, TASKS_AT_ONCE)? else { return Ok(None) };
        let is_last = page.len() < TASKS_AT_ONCE;
        tasks.extend(page);
        if is_last {
            return Ok(Some(report::with_tasks(run.record, tasks)));
        }
    }
}

impl Store {
    /// The report of the run with this id, with all its tasks.
    pub fn report(&mut self, id: &str) -> Result<Option<Report>, HistoryError> {
        self.call(|db| whole_report(db, id))
    }

    /// The `limit` tasks that follow the one numbered `after`. `None` means that the run is no longer there.
    pub fn tasks_after(
        &mut self,
        run: &RunRef,
        after: Option<u64>,
        limit: usize,
    ) -> Result<Option<Vec<Arc<TaskRecord>>>, HistoryError> {
        self.call(|db| next_tasks(db, run, after, limit))
    }

    /// The first `limit` tasks that may have earlier attempts, among the first 10,000 tasks of the run.
    pub fn retried_tasks(&mut self, run: &RunRef, limit: u64) -> Result<Vec<Arc<TaskRecord>>, HistoryError> {
        if !run.record.progress.has_retried_tasks {
            return Ok(Vec::new());
        }
        self.call(|db| {
            // No index finds them, so the search is bounded.
            let sql = format!(
                "SELECT number FROM (SELECT number, attempt, earlier_attempts AS earlier FROM gobblin_otel_tasks \
                 WHERE run_key = {} ORDER BY number LIMIT {TASKS_AT_ONCE}) AS first_tasks \
                 WHERE attempt > 1 OR earlier IS NOT NULL ORDER BY number LIMIT {limit}",
                run.key
            );
            let numbers = load_numbers(db, &sql)?;
            numbered(db, run, &numbers)
        })
    }

    /// The tasks of a run that have these numbers, which are some hundreds at most.
    pub fn tasks_numbered(&mut self, run: &RunRef, numbers: &[u64]) -> Result<Vec<Arc<TaskRecord>>, HistoryError> {
        let numbers: Vec<_> = numbers.iter().copied().map(signed).collect();
        self.call(|db| numbered(db, run, &numbers))
    }
}
