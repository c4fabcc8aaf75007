//! Each job's row holds a summary of its latest runs, so that a list of jobs reads one row for each.
//!
//! The database puts it together, which costs a writer no round trip. It is renewed when a run is inserted, ends or is
//! pruned, and not with each heartbeat: readers take the runs that have a deadline from their own rows.

use diesel::prelude::*;
use diesel::sql_types::{Bool, Nullable, Text};

use crate::db::runs::lock_job;
use crate::db::schema::jobs;
use crate::db::{Db, Dialect, Result, run};

/// How many of a job's latest runs a summary has.
pub(crate) const RECENT_RUNS: usize = 14;
const JOBS_AT_ONCE: usize = 200;

/// A run in a summary is a line of these values, with spaces between them.
const LINE_SQL: &str = "CONCAT_WS(' ', run_key, order_key, state, CASE WHEN lost THEN 1 ELSE 0 END, \
    CASE WHEN backfill THEN 1 ELSE 0 END, start_ms, duration_ms, records, bytes, id)";

/// The figures of a run that lists need, as they are stored.
#[derive(QueryableByName)]
#[diesel(table_name = crate::db::schema::runs)]
pub(crate) struct RunFigures {
    pub run_key: i64,
    pub id: String,
    pub job_key: i64,
    pub order_key: i64,
    pub state: String,
    pub lost: bool,
    #[diesel(sql_type = Nullable<Bool>)]
    pub backfill: Option<bool>,
    pub deadline_ms: Option<i64>,
    #[diesel(sql_type = Nullable<Text>)]
    pub deadline_state: Option<String>,
    pub start_ms: i64,
    pub duration_ms: i64,
    pub records: i64,
    pub bytes: i64,
}

impl RunFigures {
    /// Reads a line of a job's summary.
    pub fn parse(job_key: i64, line: &str) -> Option<Self> {
        let mut values = line.splitn(10, ' ');
        Some(Self {
            job_key,
            run_key: values.next()?.parse().ok()?,
            order_key: values.next()?.parse().ok()?,
            state: values.next()?.into(),
            lost: values.next()? == "1",
            backfill: Some(values.next()? == "1"),
            deadline_ms: None,
            deadline_state: None,
            start_ms: values.next()?.parse().ok()?,
            duration_ms: values.next()?.parse().ok()?,
            records: values.next()?.parse().ok()?,
            bytes: values.next()?.parse().ok()?,
            id: values.next()?.into(),
        })
    }
}

/// Queues the renewal of a job's summary. The job's row must be locked, or another writer's run could be missed.
pub(crate) fn renew(db: &mut Db, job_key: i64) -> Result<()> {
    let dialect = db.dialect();
    let joined = match dialect {
        Dialect::Sqlite => "group_concat(line, char(10))",
        Dialect::Postgres => "string_agg(line, chr(10))",
        Dialect::Mysql => {
            db.defer_sql("SET SESSION group_concat_max_len = 65535")?;
            "GROUP_CONCAT(line SEPARATOR '\n')"
        }
    };
    let [of_job, of_state] =
        ["gobblin_otel_runs_of_job", "gobblin_otel_runs_of_job_state"].map(|index| dialect.by_index(index));
    let latest =
        format!("FROM gobblin_otel_runs {of_job} WHERE job_key = {job_key} ORDER BY order_key DESC, run_key DESC");
    db.defer_sql(format!(
        "UPDATE gobblin_otel_jobs SET \
         recent = (SELECT COALESCE({joined}, '') FROM (SELECT {LINE_SQL} AS line {latest} LIMIT {RECENT_RUNS}) AS latest), \
         last_success = (SELECT {LINE_SQL} FROM gobblin_otel_runs {of_state} \
             WHERE job_key = {job_key} AND state = 'COMMITTED' AND backfill IS NULL \
             ORDER BY backfill DESC, order_key DESC, run_key DESC LIMIT 1), \
         last_run_key = (SELECT run_key {latest} LIMIT 1), \
         last_order_key = (SELECT order_key {latest} LIMIT 1), \
         run_count = COALESCE(run_count, (SELECT COUNT(*) FROM gobblin_otel_runs WHERE job_key = {job_key})) \
         WHERE job_key = {job_key}"
    ))
}

/// Gives a summary to each job that has none, as after an upgrade.
pub(super) fn add_missing(db: &mut Db) -> Result<()> {
    let lacking = jobs::table.filter(jobs::recent.is_null()).select(jobs::job_key).order(jobs::job_key);
    for keys in run!(db, lacking => load::<i64>)?.chunks(JOBS_AT_ONCE) {
        db.transaction(|db| {
            for &key in keys {
                lock_job(db, key)?;
                renew(db, key)?;
            }
            Ok(())
        })?;
        db.flush()?;
    }
    Ok(())
}
