//! Finds the resume points among stored runs.
//!
//! Two runs can be the last with a task. One is the last that was stored, which is wrong if it came late from a
//! journal. The other has the task that started last, which is wrong if a clock was. The order of runs decides.

use std::collections::{HashMap, HashSet};

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Nullable, Text};
use gobblin_core::model::{JobId, State, ids};
use gobblin_journal::delivery::WantedTasks;

use crate::db::checkpoints::{CheckpointRow, OF_JOB};
use crate::db::order::{CLOCK_TOLERANCE_MS, own_key, time_of};
use crate::db::rows::{from_json, job_key, parse_json};
use crate::db::schema::checkpoints;
use crate::db::tasks::{ResumeKind, name_key};
use crate::db::{Db, Dialect, Pending, Result, request};
use crate::model::candidates::{Candidates, Offer, RunRank};
use crate::query::listing::{self, ListedRun, Selection, backfill_sql};
use crate::query::order::{Position, horizon_sql};
use crate::query::read::runs_with_keys;

/// Tasks are looked up under this many keys at a time.
const KEYS_AT_ONCE: usize = 500;
/// The index on `watermark_key` and `run_key`.
const BY_RUN: &str = "gobblin_otel_tasks_by_watermark_run";

/// The places of the runs whose resume points wait for the database, by their own clock.
pub(super) struct WaitingRuns {
    ranks: HashMap<String, RunRank>,
    now_ms: i64,
}

impl WaitingRuns {
    pub fn new(now_ms: i64) -> Self {
        Self { ranks: HashMap::new(), now_ms }
    }

    /// Returns the run's place.
    pub fn add(&mut self, run_id: &str, start_ms: i64) -> RunRank {
        let is_plausible = start_ms <= self.now_ms + CLOCK_TOLERANCE_MS;
        *self.ranks.entry(run_id.to_owned()).or_insert(RunRank {
            is_plausible,
            start_ms,
            tie: own_key(run_id, start_ms),
        })
    }
}

/// The two runs that may hold the resume point under a key.
#[derive(QueryableByName)]
struct Holders {
    #[diesel(sql_type = BigInt)]
    watermark_key: i64,
    #[diesel(sql_type = Nullable<BigInt>)]
    last_stored: Option<i64>,
    #[diesel(sql_type = Nullable<BigInt>)]
    last_started: Option<i64>,
}

/// A task that has a resume point, and its run.
#[derive(QueryableByName)]
pub(super) struct TaskPoint {
    #[diesel(sql_type = BigInt)]
    pub run_key: i64,
    #[diesel(sql_type = Text)]
    pub id: String,
    #[diesel(sql_type = BigInt)]
    start_ms: i64,
    #[diesel(sql_type = BigInt)]
    order_key: i64,
    #[diesel(sql_type = BigInt)]
    pub number: i64,
    #[diesel(sql_type = Text)]
    pub name: String,
    #[diesel(sql_type = Nullable<Text>)]
    pub stage: Option<String>,
    #[diesel(sql_type = BigInt)]
    task_start_ms: i64,
    #[diesel(sql_type = Nullable<BigInt>)]
    high_watermark: Option<i64>,
    #[diesel(sql_type = Nullable<Text>)]
    resume_cursor: Option<String>,
}

impl TaskPoint {
    pub fn offer(&self) -> Result<Offer> {
        let cursor = from_json(self.resume_cursor.as_deref(), format_args!("the task {} of {}", self.number, self.id))?;
        Ok(Offer { task_start_ms: self.task_start_ms, high_watermark: self.high_watermark, cursor })
    }
}

/// Asks for those of `tasks` that have resume points and meet `condition`. Both call the task `t`.
pub(super) fn request_points(db: &mut Db, tasks: &str, condition: &str) -> Result<Pending<TaskPoint>> {
    // The tasks must be read first.
    let join = if db.dialect() == Dialect::Mysql { "STRAIGHT_JOIN" } else { "CROSS JOIN" };
    let sql = format!(
        "SELECT r.run_key, r.id, r.start_ms, r.order_key, t.number, t.name, t.stage, t.resume_cursor, \
         t.start_ms AS task_start_ms, t.high_watermark \
         FROM {tasks} {join} gobblin_otel_runs r \
         WHERE r.run_key = t.run_key AND t.watermark_key IS NOT NULL AND {condition}"
    );
    request!(db, diesel::sql_query(&sql) => TaskPoint)
}

/// [`RunRecord::moves_resume_points`](gobblin_core::model::RunRecord::moves_resume_points) for the run called `alias`.
fn moves_points_sql(alias: &str) -> String {
    format!("{} AND COALESCE({alias}.evidence, 'span_closed') = 'span_closed'", backfill_sql(alias, false))
}

/// For each query that selects `watermark_key`s, finds the holders of its kind of resume point under those keys.
/// Returns pairs of such a key and a run's key. Retention keeps both holders of a key.
pub(crate) fn holders(db: &mut Db, queries: &[(ResumeKind, String)]) -> Result<HashSet<(i64, i64)>> {
    if db.dialect() != Dialect::Postgres || queries.is_empty() {
        return find_holders(db, queries);
    }
    db.transaction(|db| {
        // PostgreSQL takes thousands of quick subqueries for slow ones, and would spend half a second compiling them.
        db.defer_sql("SELECT set_config(name, 'off', TRUE) FROM pg_settings WHERE name = 'jit'")?;
        find_holders(db, queries)
    })
}

fn find_holders(db: &mut Db, queries: &[(ResumeKind, String)]) -> Result<HashSet<(i64, i64)>> {
    // MySQL and MariaDB would go through every task for each key, if it were left to them.
    let hint = |index| if db.dialect() == Dialect::Mysql { format!("FORCE INDEX ({index})") } else { String::new() };
    let [by_run, by_start] = [BY_RUN, "gobblin_otel_tasks_by_watermark"].map(hint);
    let mut requests = Vec::new();
    for (kind, keys_sql) in queries {
        let has_point = if *kind == ResumeKind::Cursor { "AND l.resume_cursor IS NOT NULL" } else { "" };
        // As a subquery, the run is read after the task.
        let is_committed = format!(
            "l.watermark_key = k.watermark_key {has_point} AND (SELECT \
             (c.state = 'COMMITTED' OR COALESCE(c.deadline_state = 'COMMITTED' AND c.deadline_ms < {}, FALSE)) AND {} \
             FROM gobblin_otel_runs c WHERE c.run_key = l.run_key)",
            db.dialect().now(),
            moves_points_sql("c")
        );
        // MySQL follows an index only if the order names all its columns.
        let sql = format!(
            "SELECT k.watermark_key, \
             (SELECT l.run_key FROM gobblin_otel_tasks l {by_run} WHERE {is_committed} \
              ORDER BY l.watermark_key DESC, l.run_key DESC LIMIT 1) AS last_stored, \
             (SELECT l.run_key FROM gobblin_otel_tasks l {by_start} WHERE {is_committed} AND l.start_ms <= {} \
              ORDER BY l.watermark_key DESC, l.start_ms DESC LIMIT 1) AS last_started \
             FROM ({keys_sql}) AS k",
            horizon_sql(db)
        );
        requests.push(request!(db, diesel::sql_query(&sql) => Holders)?);
    }
    let mut pairs = HashSet::new();
    for request in requests {
        for Holders { watermark_key, last_stored, last_started } in db.rows(request)? {
            pairs.extend([last_stored, last_started].into_iter().flatten().map(|run_key| (watermark_key, run_key)));
        }
    }
    Ok(pairs)
}

/// Selects the keys under which the `wanted` tasks may have this kind of resume point, unless there can be none.
pub(super) fn keys_sql(job: &JobId, wanted: WantedTasks<'_>, kind: ResumeKind) -> Option<String> {
    let of_name = match wanted {
        WantedTasks::None => return None,
        WantedTasks::Named(task) => format!("AND name_key = {}", name_key(job, task)),
        WantedTasks::All => String::new(),
    };
    let (job_key, kind) = (job_key(job), kind.as_str());
    Some(format!(
        "SELECT watermark_key FROM gobblin_otel_resume_keys WHERE job_key = {job_key} {of_name} AND kind = '{kind}'"
    ))
}

/// The last committed run that has this kind of resume point for the job as a whole. Retention keeps its row.
pub(crate) fn job_holder(db: &mut Db, job_key: i64, kind: ResumeKind) -> Result<Option<ListedRun>> {
    let column = match kind {
        ResumeKind::Watermark => "high_watermark",
        ResumeKind::Cursor => "resume_cursor",
    };
    let condition = format!("r.{column} IS NOT NULL AND {}", moves_points_sql("r"));
    let selection = Selection {
        job_key: Some(job_key),
        state: Some(State::Committed),
        is_regular: true,
        condition: Some(&condition),
        ..Selection::default()
    };
    Ok(listing::newest(db, &selection, 1)?.pop())
}

fn task_points(db: &mut Db, job: &JobId, wanted: WantedTasks<'_>) -> Result<Vec<TaskPoint>> {
    let kinds = [ResumeKind::Watermark, ResumeKind::Cursor];
    let queries: Vec<_> = kinds.into_iter().filter_map(|kind| Some((kind, keys_sql(job, wanted, kind)?))).collect();
    let holders = holders(db, &queries)?;

    // In the order of runs, most chunks are of one run.
    let mut pairs = Vec::from_iter(holders.iter().copied());
    pairs.sort_unstable_by_key(|&(key, run_key)| (run_key, key));
    let mut requests = Vec::new();
    for chunk in pairs.chunks(KEYS_AT_ONCE) {
        requests.push(request_held_points(db, chunk)?);
    }
    let mut points = Vec::new();
    for request in requests {
        points.extend(db.rows(request)?);
    }
    Ok(points)
}

/// Asks for the tasks under these pairs of a `watermark_key` and a run's key.
///
/// Each pair must be one look into the index on both. Left to themselves, planners read all of the run's tasks for each
/// such query, which is quadratic.
fn request_held_points(db: &mut Db, pairs: &[(i64, i64)]) -> Result<Pending<TaskPoint>> {
    let values = Vec::from_iter(pairs.iter().map(|(key, run_key)| format!("({key}, {run_key})"))).join(", ");
    let tasks = match db.dialect() {
        Dialect::Sqlite => format!(
            "(VALUES {values}) AS h CROSS JOIN gobblin_otel_tasks t INDEXED BY {BY_RUN} \
             ON t.watermark_key = h.column1 AND t.run_key = h.column2"
        ),
        // Only that index gives this order, and `OFFSET` keeps the subquery from being merged into a join.
        Dialect::Postgres => format!(
            "(VALUES {values}) AS h CROSS JOIN LATERAL (SELECT * FROM gobblin_otel_tasks \
             WHERE watermark_key = h.column1 AND run_key BETWEEN h.column2 AND h.column2 \
             ORDER BY watermark_key, run_key OFFSET 0) AS t"
        ),
        Dialect::Mysql => format!("gobblin_otel_tasks t FORCE INDEX ({BY_RUN})"),
    };
    let mut condition = "TRUE".to_owned();
    if db.dialect() == Dialect::Mysql {
        let term = |(key, run_key): &(i64, i64)| format!("(t.watermark_key = {key} AND t.run_key = {run_key})");
        condition = format!("({})", Vec::from_iter(pairs.iter().map(term)).join(" OR "));
    }
    request_points(db, &tasks, &condition)
}

pub(super) fn list_sql(numbers: impl IntoIterator<Item = i64>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(", ")
}

/// Asks for the checkpoints of the `wanted` tasks, and for the job's own unless one task is wanted.
fn request_checkpoints(db: &mut Db, job: &JobId, wanted: WantedTasks<'_>) -> Result<Pending<CheckpointRow>> {
    let (first, last) = match wanted {
        WantedTasks::None => (OF_JOB, OF_JOB),
        WantedTasks::Named(task) => (name_key(job, task), name_key(job, task)),
        WantedTasks::All => (i64::MIN, i64::MAX),
    };
    let condition = checkpoints::job_key.eq(job_key(job)).and(checkpoints::name_key.between(first, last));
    request!(db, checkpoints::table.filter(condition).select(CheckpointRow::as_select()) => CheckpointRow)
}

/// Adds the stored resume points. If any runs are `waiting`, times are put into this host's clock, which those go by.
pub(super) fn add_candidates(
    db: &mut Db,
    job: &JobId,
    wanted: WantedTasks<'_>,
    waiting: &WaitingRuns,
    candidates: &mut Candidates,
) -> Result<()> {
    let points = task_points(db, job, wanted)?;
    let checkpoints = request_checkpoints(db, job, wanted)?;
    let now_ms = db.now()?;
    let skew_ms = db.clock.now_ms() - now_ms;
    let rank = |run_id: &str, position: Position| {
        // A run must have one place, or its stored and its waiting points could not be compared by their times.
        if let Some(rank) = waiting.ranks.get(run_id) {
            return *rank;
        }
        let mut start_ms = time_of(position.order_key);
        if !waiting.ranks.is_empty() {
            start_ms += skew_ms;
            // That conversion is only roughly right. If the run's own clock agrees with ours, its own start is exact.
            if let Some(own_start_ms) = ids::start_of(run_id, job)
                && (own_start_ms - start_ms).abs() <= CLOCK_TOLERANCE_MS
            {
                start_ms = own_start_ms;
            }
        }
        RunRank { is_plausible: true, start_ms, tie: position.order_key }
    };

    for row in db.rows(checkpoints)? {
        let run = rank(&row.run_id, Position::new(row.run_key, row.order_key, row.start_ms, now_ms));
        let checkpoint = parse_json(&row.resume_cursor, format_args!("a checkpoint of {}", row.run_id))?;
        let owner = row.task.map(|task| (task.into(), row.stage.map(Into::into)));
        candidates.consider_checkpoint(run, owner, checkpoint);
    }
    for point in points {
        let run = rank(&point.id, Position::new(point.run_key, point.order_key, point.start_ms, now_ms));
        let offer = point.offer()?;
        candidates.task(point.stage.map(Into::into), point.name.into()).consider(run, offer);
    }
    if matches!(wanted, WantedTasks::Named(_)) {
        return Ok(());
    }
    for kind in [ResumeKind::Watermark, ResumeKind::Cursor] {
        let Some(holder) = job_holder(db, job_key(job), kind)? else { continue };
        let Some(run) = runs_with_keys(db, &[holder.position.key])?.pop() else { continue };
        candidates.job.consider(rank(&holder.id, holder.position), Offer::of_job(&run.record));
    }
    Ok(())
}
