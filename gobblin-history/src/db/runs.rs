//! Reads and locks single rows of runs and jobs, for writers and readers alike.

use diesel::prelude::*;

use crate::db::rows::{RunRow, StoredRun};
use crate::db::schema::{jobs, runs};
use crate::db::{Db, Result, run};

/// How many of a job's latest runs an overview shows.
pub(crate) const RECENT_RUNS: i64 = 14;

/// Selects runs with their keys. A macro, as the selection's type depends on the backend.
macro_rules! whole_runs {
    () => {
        runs::table.select((runs::run_key, RunRow::as_select()))
    };
}
pub(crate) use whole_runs;

pub(crate) fn stored_run(db: &mut Db, id: &str) -> Result<Option<StoredRun>> {
    Ok(run!(db, whole_runs!().filter(runs::id.eq(id)) => load::<(i64, RunRow)>)?.pop().map(Into::into))
}

/// Reads a run, and holds its row until the transaction ends.
pub(crate) fn lock_run(db: &mut Db, id: &str) -> Result<Option<StoredRun>> {
    // SQLite has no `FOR UPDATE`, but an update locks everywhere.
    let locked =
        run!(db, diesel::update(runs::table.filter(runs::id.eq(id))).set(runs::lost.eq(runs::lost)) => execute)?;
    // A row that another process has stored since then is not ours to read.
    if locked == 0 { Ok(None) } else { stored_run(db, id) }
}

/// Holds the job's row until the transaction ends. Returns whether there is one.
pub(crate) fn lock_job(db: &mut Db, key: i64) -> Result<bool> {
    run!(db, diesel::update(jobs::table.find(key)).set(jobs::last_start_ms.eq(jobs::last_start_ms)) => execute)
        .map(|rows| rows > 0)
}
