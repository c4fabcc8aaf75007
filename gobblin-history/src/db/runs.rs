//! Reads and locks rows of runs and jobs, for writers and readers alike.

use diesel::prelude::*;

use crate::db::rows::{StoredRun, WholeRun};
use crate::db::schema::{jobs, runs};
use crate::db::{Db, Pending, Result, defer, request, run};

/// Selects runs as [`WholeRun`]. A macro, as the selection's type depends on the backend.
macro_rules! whole_runs {
    () => {
        runs::table.select((runs::run_key, $crate::db::rows::RunRow::as_select()))
    };
}
pub(crate) use whole_runs;

pub(crate) fn stored_run(db: &mut Db, id: &str) -> Result<Option<StoredRun>> {
    run!(db, whole_runs!().filter(runs::id.eq(id)) => load::<WholeRun>)?.pop().map(StoredRun::read).transpose()
}

/// Queues the reading of runs, whose rows then stay locked until the transaction ends. They are
/// locked in the order of their ids, so that two writers cannot deadlock.
pub(crate) fn request_locked(db: &mut Db, ids: &[&str]) -> Result<Pending<WholeRun>> {
    request!(db, whole_runs!().filter(runs::id.eq_any(ids)).order(runs::id) => WholeRun, for update)
}

/// Reads a run, and holds its row until the transaction ends.
pub(crate) fn lock_run(db: &mut Db, id: &str) -> Result<Option<StoredRun>> {
    let request = request_locked(db, &[id])?;
    db.rows(request)?.pop().map(StoredRun::read).transpose()
}

/// Queues a write that changes nothing, but holds the job's row until the transaction ends.
pub(crate) fn lock_job(db: &mut Db, key: i64) -> Result<()> {
    defer!(db, diesel::update(jobs::table.find(key)).set(jobs::run_count.eq(jobs::run_count)))
}
