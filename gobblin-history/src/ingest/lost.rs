//! Writes down what readers already show: that a run or a worker whose heartbeat has stopped is lost, and that
//! a run has stopped waiting for its workers.

use std::collections::BTreeSet;
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{RunRecord, State};

use crate::db::error::HistoryError;
use crate::db::rows::{SILENT, StoredRun, WholeRun};
use crate::db::runs::{request_locked, whole_runs};
use crate::db::schema::runs;
use crate::db::store::Store;
use crate::db::workers::lose_overdue;
use crate::db::{Db, run};
use crate::ingest::alerts::{self, Phase};
use crate::ingest::outcome::SharedOutcome;
use crate::ingest::write::update_run;
use crate::ingest::{retries, speculation};

impl Store {
    /// The runs whose deadline has passed, as they are stored, in the order of their starts.
    pub fn overdue(&mut self) -> Result<Vec<Arc<RunRecord>>, HistoryError> {
        let mut overdue: Vec<_> = self.call(|db| {
            let now_ms = db.now()?;
            let rows = run!(db, whole_runs!().filter(runs::deadline_ms.lt(now_ms)) => load::<WholeRun>)?;
            rows.into_iter().map(|row| Ok(Arc::new(StoredRun::read(row)?.record))).collect()
        })?;
        // With `ORDER BY`, SQLite would read every run by the index of their starts.
        overdue.sort_by_key(|run| run.start_ms);
        Ok(overdue)
    }

    /// Ends the run or its workers as lost, if it is still overdue, and returns it then. It may have committed by that.
    pub fn end_as_lost(&mut self, id: &str) -> Result<Option<Arc<RunRecord>>, HistoryError> {
        self.call(|db| db.transaction(|db| end_as_lost(db, id)))
    }
}

pub(super) fn end_as_lost(db: &mut Db, id: &str) -> crate::db::Result<Option<Arc<RunRecord>>> {
    let request = request_locked(db, &[id])?;
    let now_ms = db.now()?;
    let Some(mut run) = db.rows(request)?.pop().map(StoredRun::read).transpose()? else { return Ok(None) };
    if !run.is_overdue(now_ms) {
        return Ok(None);
    }
    let before = Phase::of(&run.record);
    let sum = run.record.unshare();
    if run.record.state == State::Running {
        run.record.lose(SILENT);
        run.deadline_ms = None;
    }
    if let Some(mut sum) = sum {
        lose_overdue(db, run.key, &mut sum, now_ms, true)?;
        if speculation::settle(db, run.key, BTreeSet::new(), true, &mut sum)? {
            retries::recount(db, run.key, &mut sum)?;
        }
        SharedOutcome::request(db, &run, sum)?.apply(db, &mut run)?;
    }
    update_run(db, &mut run)?;
    let record = Arc::new(run.record);
    if Phase::of(&record) != before {
        alerts::apply(db, std::slice::from_ref(&record))?;
    }
    Ok(Some(record))
}
