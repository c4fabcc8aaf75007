//! Writes down what readers already show: that a run whose heartbeat has stopped is lost.

use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{RunRecord, State};

use crate::db::error::HistoryError;
use crate::db::rows::{RunRow, SILENT, StoredRun};
use crate::db::run;
use crate::db::runs::{lock_run, whole_runs};
use crate::db::schema::runs;
use crate::db::store::Store;
use crate::ingest::workers;
use crate::ingest::write::update_run;

impl Store {
    /// The runs whose deadline has passed, as they are stored.
    pub fn overdue(&mut self) -> Result<Vec<Arc<RunRecord>>, HistoryError> {
        self.call(|db| {
            let now_ms = db.now()?;
            let rows = run!(db, whole_runs!().filter(runs::deadline_ms.lt(now_ms)).order(runs::start_ms) => load::<(i64, RunRow)>)?;
            Ok(rows.into_iter().map(|row| Arc::new(StoredRun::from(row).record)).collect())
        })
    }

    /// Ends the run or its workers as lost, if it is still overdue, and returns it then.
    pub fn end_as_lost(&mut self, id: &str) -> Result<Option<Arc<RunRecord>>, HistoryError> {
        self.call(|db| {
            db.transaction(|db| {
                let now_ms = db.now()?;
                let Some(mut run) = lock_run(db, id)?.filter(|run| run.is_overdue(now_ms)) else { return Ok(None) };
                let (reported, sum) = (run.record.state, run.record.unshare());
                if run.record.state == State::Running {
                    run.record.lose(SILENT);
                    (run.deadline_ms, run.mail_due) = (None, run.record.settings.mail.is_some());
                }
                if let Some(mut sum) = sum {
                    workers::lose_overdue(db, run.key, &mut sum, now_ms, true)?;
                    workers::judge(db, &mut run, sum, reported)?;
                }
                update_run(db, &run)?;
                Ok(Some(Arc::new(run.record)))
            })
        })
    }
}
