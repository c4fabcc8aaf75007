//! What is left of a task's attempt whose row has gone, as a later attempt of its worker or its stage has replaced it.

use diesel::prelude::*;
use gobblin_core::model::{AttemptRecord, Progress};

use super::read::RunRef;
use crate::db::error::HistoryError;
use crate::db::rows::{STRIDE, ordinal_of, signed};
use crate::db::schema::workers;
use crate::db::store::Store;
use crate::db::workers::{StoredWorker, WorkerRow, workers_of};
use crate::db::{Db, Result, run};

/// The attempt within which a task lay.
#[derive(Clone, Debug)]
pub enum Replaced {
    /// One of a worker, such as a step under `gobblin exec`.
    Worker(AttemptRecord),
    /// One of the stage with this name.
    Stage(String),
}

/// The stage whose retry came first after the task with this number in its own process.
fn retried_stage(progress: &Progress, own_number: u64) -> Option<Replaced> {
    let retried = progress.stages.iter().filter(|stage| !stage.earlier.is_empty() && stage.first_task > own_number);
    retried.min_by_key(|stage| stage.first_task).map(|stage| Replaced::Stage(stage.name.to_string()))
}

fn replaced(db: &mut Db, run: &RunRef, number: u64) -> Result<Option<Replaced>> {
    let ordinal = ordinal_of(signed(number));
    if ordinal == 0 {
        return Ok(retried_stage(&run.record.progress, number));
    }
    let mut rows = run!(db, workers_of!(run.key).filter(workers::ordinal.eq(ordinal)) => load::<WorkerRow>)?;
    let Some(worker) = rows.pop().map(StoredWorker::read).transpose()? else { return Ok(None) };
    if worker.replaced {
        return Ok(Some(Replaced::Worker(worker.record.as_earlier_attempt())));
    }
    Ok(retried_stage(&worker.record.progress, number % STRIDE as u64))
}

impl Store {
    /// What has taken with it the task that had this number, which must be of no task that the run has now.
    pub fn replaced_task(&mut self, run: &RunRef, number: u64) -> Result<Option<Replaced>, HistoryError> {
        self.call(|db| replaced(db, run, number))
    }
}
