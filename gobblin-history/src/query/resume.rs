//! Finds where an incremental load resumes: the watermark that a task reached in its job's last committed run.
//!
//! Two runs can be the last with a task. One is the last that was stored, which is wrong if it came late from a
//! journal. The other has the task that started last, which is wrong if a clock was. The order of runs decides.

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Nullable, Text};

use super::order::{RunOrder, horizon_sql, order_column};
use crate::db::{Db, Result, run};

/// The task that holds a resume point.
pub(crate) struct ResumePoint {
    pub high_watermark: Option<i64>,
    pub run_id: String,
    /// The run's start, put right if its clock was wrong.
    pub run_order_ms: i64,
    pub task_start_ms: i64,
}

#[derive(QueryableByName)]
struct Candidate {
    #[diesel(sql_type = BigInt)]
    run_key: i64,
    #[diesel(sql_type = Text)]
    id: String,
    #[diesel(sql_type = BigInt)]
    job_key: i64,
    #[diesel(sql_type = BigInt)]
    start_ms: i64,
    #[diesel(sql_type = Nullable<BigInt>)]
    order_ms: Option<i64>,
    #[diesel(sql_type = BigInt)]
    task_start_ms: i64,
    #[diesel(sql_type = Nullable<BigInt>)]
    high_watermark: Option<i64>,
}

/// Subqueries for the keys of the two runs that may hold the resume point under `key_sql`. Retention keeps both.
pub(crate) fn holders_sql(db: &Db, key_sql: &str) -> [String; 2] {
    // While a deadline stands, a worker may yet fail the run. As a subquery, the run is read after the task.
    let committed = format!(
        "SELECT l.run_key FROM gobblin_otel_tasks l WHERE l.watermark_key = {key_sql} AND (SELECT c.state = 'COMMITTED' \
         AND c.deadline_ms IS NULL FROM gobblin_otel_runs c WHERE c.run_key = l.run_key)"
    );
    [
        format!("({committed} ORDER BY l.run_key DESC LIMIT 1)"),
        format!("({committed} AND l.start_ms <= {} ORDER BY l.start_ms DESC LIMIT 1)", horizon_sql(db)),
    ]
}

/// The resume point under this `watermark_key`.
pub(crate) fn resume_point(db: &mut Db, key: i64) -> Result<Option<ResumePoint>> {
    let parts = holders_sql(db, &key.to_string()).map(|holder| {
        format!(
            "SELECT * FROM (SELECT r.run_key, r.id, r.job_key, r.start_ms, {} AS order_ms, t.start_ms AS task_start_ms, \
             t.high_watermark FROM gobblin_otel_tasks t JOIN gobblin_otel_runs r ON r.run_key = t.run_key \
             WHERE t.watermark_key = {key} AND t.run_key = {holder} \
             ORDER BY t.start_ms + 0 DESC, t.high_watermark DESC LIMIT 1) AS part",
            order_column(db, "r")
        )
    });
    let candidates = run!(db, diesel::sql_query(parts.join(" UNION ALL ")) => load::<Candidate>)?;
    let Some(job_key) = candidates.first().map(|candidate| candidate.job_key) else { return Ok(None) };
    let order = RunOrder::read(db, Some(job_key))?;
    let placed = candidates.into_iter().map(|task| (order.position(task.run_key, task.start_ms, task.order_ms), task));
    let last = placed.max_by_key(|(run, task)| (run.time_ms, run.rank(), task.task_start_ms, task.high_watermark));
    Ok(last.map(|(run, task)| ResumePoint {
        high_watermark: task.high_watermark,
        run_id: task.id,
        run_order_ms: run.time_ms,
        task_start_ms: task.task_start_ms,
    }))
}
