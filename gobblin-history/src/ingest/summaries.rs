//! Keeps what is derived from runs up to date. These statements are only queued, so they cost no round trip.

use std::collections::BTreeMap;

use gobblin_core::model::{RunRecord, ids};

use crate::db::rows::job_key;
use crate::db::runs::RECENT_RUNS;
use crate::db::{Db, Dialect, Result};

/// Clocks that differ by no more than this are both believed.
pub(crate) const CLOCK_TOLERANCE_MS: i64 = 60_000;
/// A run counts as just started if it is no older than this when it is stored.
const JUST_STARTED_MS: i64 = 60_000;
/// Two readings of right clocks may be out of order by this much.
const JITTER_MS: i64 = 1000;

/// Follows the insertion of `runs`, some of which may have been there before. Their jobs' rows are locked.
pub(super) fn runs_inserted(db: &mut Db, runs: &[&RunRecord]) -> Result<()> {
    let mut starts_of_jobs = BTreeMap::<i64, Vec<i64>>::new();
    for run in runs {
        starts_of_jobs.entry(job_key(&run.name)).or_default().push(run.start_ms);
    }
    for (key, new_starts) in starts_of_jobs {
        // SQLite's clock is this process's own, and a trigger does what can be done there.
        if db.dialect() != Dialect::Sqlite {
            db.defer_sql(correct_order_sql(db.dialect(), key, &new_starts, ids::now_ms()))?;
        }
        let starts = format!("{} ORDER BY start_ms DESC", starts_sql(db.dialect(), key));
        db.defer_sql(format!(
            "UPDATE gobblin_otel_jobs SET recent_from_ms = COALESCE(({starts} LIMIT 1 OFFSET {}), {}), \
             last_start_ms = COALESCE(({starts} LIMIT 1), last_start_ms) WHERE job_key = {key}",
            RECENT_RUNS - 1,
            i64::MIN
        ))?;
    }
    Ok(())
}

/// Selects the starts of a job's runs.
fn starts_sql(dialect: Dialect, job_key: i64) -> String {
    // MariaDB would otherwise choose the smaller index on states, and sort all the job's runs.
    let hint = if dialect == Dialect::Mysql { "FORCE INDEX (gobblin_otel_runs_by_job)" } else { "" };
    format!("SELECT start_ms FROM gobblin_otel_runs {hint} WHERE job_key = {job_key}")
}

/// Sets `order_ms` on those of a job's new runs that their own clock, which reads `own_now_ms`, would misplace.
fn correct_order_sql(dialect: Dialect, job_key: i64, starts: &[i64], own_now_ms: i64) -> String {
    let starts: Vec<_> = starts.iter().map(i64::to_string).collect();
    let skew = format!("({} - {own_now_ms})", dialect.now());
    let age = format!("({own_now_ms} - start_ms)");
    // A run from a journal may have been dated by another clock. It is this one's if it is young for the skew.
    let has_wrong_clock = format!(
        "(ABS({skew}) > {CLOCK_TOLERANCE_MS} AND {age} BETWEEN -{JITTER_MS} AND GREATEST({JUST_STARTED_MS}, ABS({skew}) / 2))"
    );
    // The inner query is a derived table, as MySQL cannot otherwise read the table that it updates.
    let latest_start = format!(
        "(SELECT latest.start_ms FROM ({} AND COALESCE(order_ms, 0) = 0 ORDER BY start_ms DESC LIMIT 1) AS latest)",
        starts_sql(dialect, job_key)
    );
    // A run that has just started is the latest, though a stored one is dated after this moment.
    let is_out_of_order =
        format!("({age} BETWEEN -{JITTER_MS} AND {JUST_STARTED_MS} AND {latest_start} > {own_now_ms} + {JITTER_MS})");
    format!(
        "UPDATE gobblin_otel_runs SET order_ms = CASE WHEN {has_wrong_clock} THEN start_ms + {skew} ELSE {latest_start} END \
         WHERE job_key = {job_key} AND start_ms IN ({}) AND COALESCE(order_ms, 0) = 0 \
         AND ({has_wrong_clock} OR {is_out_of_order})",
        starts.join(", ")
    )
}
