//! Keeps what is derived from runs up to date. These statements are only queued, so they cost no round trip.

use std::collections::BTreeSet;

use gobblin_core::model::RunRecord;

use crate::db::rows::job_key;
use crate::db::runs::RECENT_RUNS;
use crate::db::{Db, Result};

/// Follows the insertion of `runs`, some of which may have been there before. Their jobs' rows are locked.
pub(super) fn runs_inserted(db: &mut Db, runs: &[&RunRecord]) -> Result<()> {
    let keys: BTreeSet<i64> = runs.iter().map(|run| job_key(&run.name)).collect();
    for key in keys {
        let starts = format!("SELECT start_ms FROM gobblin_otel_runs WHERE job_key = {key} ORDER BY start_ms DESC");
        db.defer_sql(format!(
            "UPDATE gobblin_otel_jobs SET recent_from_ms = COALESCE(({starts} LIMIT 1 OFFSET {}), {}), \
             last_start_ms = COALESCE(({starts} LIMIT 1), last_start_ms) WHERE job_key = {key}",
            RECENT_RUNS - 1,
            i64::MIN
        ))?;
    }
    Ok(())
}
