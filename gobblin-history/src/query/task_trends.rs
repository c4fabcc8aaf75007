//! How the tasks of a job went from run to run. A task is known by its stage and its name.

use std::collections::{BTreeMap, HashMap};

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Nullable, Text};
use gobblin_core::model::TaskRecord;

use super::read::RunRef;
use super::task_scan::{TaskName, TaskOutcome, rank_sql, state_of_rank};
use crate::db::error::HistoryError;
use crate::db::rows::unsigned;
use crate::db::store::Store;
use crate::db::{Db, Result, request};

/// No index finds a task by its name, so a search goes through so many tasks at most.
const MAX_SEARCHED: u64 = 500_000;
/// A grid reads so many tasks at most.
pub const MAX_TASKS_IN_GRID: u64 = 100_000;
/// SQLite allows a union 500 parts.
const RUNS_AT_ONCE: usize = 250;

/// One task in several runs.
#[derive(Debug)]
pub struct TaskTrend {
    /// The name of its stage.
    pub stage: Option<String>,
    /// Its name.
    pub name: String,
    /// How it went in each run that had it, by that run's place among those that were asked about.
    pub outcomes: BTreeMap<usize, TaskOutcome>,
}

/// Tasks by runs.
#[derive(Debug, Default)]
pub struct TaskGrid {
    /// How many of the runs that were asked about it covers.
    pub runs: usize,
    /// The tasks, in no order.
    pub trends: Vec<TaskTrend>,
}

#[derive(QueryableByName)]
struct Row {
    #[diesel(sql_type = BigInt)]
    run_key: i64,
    #[diesel(sql_type = BigInt)]
    number: i64,
    #[diesel(sql_type = Nullable<Text>)]
    stage: Option<String>,
    #[diesel(sql_type = Text)]
    name: String,
    #[diesel(sql_type = BigInt)]
    state_rank: i64,
    #[diesel(sql_type = BigInt)]
    attempt: i64,
    #[diesel(sql_type = BigInt)]
    duration_us: i64,
    #[diesel(sql_type = BigInt)]
    records: i64,
}

/// As many of the first `runs` as have `most` tasks between them.
fn within(runs: &[RunRef], most: u64) -> &[RunRef] {
    let mut tasks = 0_u64;
    let fits = |run: &&RunRef| {
        tasks = tasks.saturating_add(run.record.progress.tasks.started);
        tasks <= most
    };
    &runs[..runs.iter().take_while(fits).count()]
}

/// The tasks of `runs` that meet `condition`, in one round trip.
fn grid(db: &mut Db, runs: &[RunRef], condition: &str) -> Result<TaskGrid> {
    let part = |run: &RunRef| {
        format!(
            "SELECT run_key, number, stage, name, {} AS state_rank, attempt, duration_us, records \
             FROM gobblin_otel_tasks WHERE run_key = {} AND {condition}",
            rank_sql(db, run),
            run.key
        )
    };
    let parts: Vec<_> = runs.iter().filter(|run| run.record.progress.tasks.started > 0).map(part).collect();
    let mut requests = Vec::new();
    for parts in parts.chunks(RUNS_AT_ONCE) {
        let sql = parts.join(" UNION ALL ");
        requests.push(request!(db, diesel::sql_query(&sql) => Row)?);
    }
    let mut rows = Vec::new();
    for request in requests {
        rows.extend(db.rows(request)?);
    }
    let columns: HashMap<_, _> = runs.iter().enumerate().map(|(column, run)| (run.key, column)).collect();
    let mut outcomes = HashMap::<TaskName, BTreeMap<_, _>>::new();
    for row in rows {
        let Some(&column) = columns.get(&row.run_key) else { continue };
        let (state, is_lost) = state_of_rank(row.state_rank);
        let task = TaskOutcome {
            number: unsigned(row.number),
            state,
            is_lost,
            attempt: row.attempt as u32,
            duration_us: unsigned(row.duration_us),
            records: unsigned(row.records),
        };
        let of_task = outcomes.entry((row.stage, row.name)).or_default();
        of_task.entry(column).or_insert(task).keep_worse(task);
    }
    let trends = outcomes.into_iter().map(|((stage, name), outcomes)| TaskTrend { stage, name, outcomes }).collect();
    Ok(TaskGrid { runs: runs.len(), trends })
}

impl Store {
    /// The tasks of the first of `runs`.
    pub fn task_grid(&mut self, runs: &[RunRef]) -> Result<TaskGrid, HistoryError> {
        self.call(|db| grid(db, within(runs, MAX_TASKS_IN_GRID), "TRUE"))
    }

    /// How the task of the same stage and name as `task` went in each of the first of `runs`.
    pub fn task_outcomes(
        &mut self,
        task: &TaskRecord,
        runs: &[RunRef],
    ) -> Result<Vec<Option<TaskOutcome>>, HistoryError> {
        let runs = within(runs, MAX_SEARCHED);
        let found = self.call(|db| grid(db, runs, &db.dialect().equals("name", &task.name)))?;
        let same = found.trends.into_iter().find(|trend| trend.stage.as_deref() == task.stage.as_deref());
        let outcomes = same.map(|trend| trend.outcomes).unwrap_or_default();
        Ok((0..runs.len()).map(|column| outcomes.get(&column).copied()).collect())
    }
}
