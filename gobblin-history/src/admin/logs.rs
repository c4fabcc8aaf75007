//! Removes the logs of all but a job's latest runs.

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Nullable, Text};
use gobblin_core::model::{JobId, State};

use crate::db::error::HistoryError;
use crate::db::rows::{job_key, state_of};
use crate::db::schema::{log_lines, logs};
use crate::db::store::Store;
use crate::db::{Db, Result, defer, run};

/// After `job.log.keep` has been lowered, each ending removes so many logs, which keeps it brief.
const LOGS_PER_ENDING: usize = 10;
/// A transaction removes so many.
const LOGS_AT_ONCE: usize = 200;

#[derive(QueryableByName)]
struct LoggedRun {
    #[diesel(sql_type = BigInt)]
    run_key: i64,
    #[diesel(sql_type = Nullable<Text>)]
    state: Option<String>,
}

/// Removes the logs of the runs with these keys.
pub(super) fn remove(db: &mut Db, run_keys: &[i64]) -> Result<()> {
    if run_keys.is_empty() {
        return Ok(());
    }
    db.transaction(|db| {
        defer!(db, diesel::delete(log_lines::table.filter(log_lines::run_key.eq_any(run_keys))))?;
        defer!(db, diesel::delete(logs::table.filter(logs::run_key.eq_any(run_keys))))
    })
}

fn keep_latest(db: &mut Db, job: &JobId, keep: usize, endings: usize) -> Result<()> {
    let sql = format!(
        "SELECT l.run_key, r.state FROM (SELECT DISTINCT run_key FROM gobblin_otel_logs WHERE job_key = {}) AS l \
         LEFT JOIN gobblin_otel_runs r ON r.run_key = l.run_key \
         ORDER BY r.order_key DESC, l.run_key DESC",
        job_key(job)
    );
    let (mut good, mut others) = (0, 0);
    let mut needless = Vec::new();
    for LoggedRun { run_key, state } in run!(db, diesel::sql_query(&sql) => load::<LoggedRun>)? {
        let seen = match state.as_deref().map(state_of) {
            Some(State::Running) => continue,
            Some(State::Committed) => &mut good,
            Some(_) => &mut others,
            None => {
                needless.push(run_key);
                continue;
            }
        };
        *seen += 1;
        if *seen > keep {
            needless.push(run_key);
        }
    }
    let oldest = &needless[needless.len().saturating_sub(endings * LOGS_PER_ENDING)..];
    oldest.chunks(LOGS_AT_ONCE).try_for_each(|run_keys| remove(db, run_keys))
}

impl Store {
    /// Keeps the logs of the job's last `keep` good runs, and of as many others, after so many `endings` of its runs.
    pub(crate) fn keep_latest_logs(&mut self, job: &JobId, keep: usize, endings: usize) -> Result<(), HistoryError> {
        self.call(|db| keep_latest(db, job, keep, endings))
    }
}
