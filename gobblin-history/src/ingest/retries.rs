//! Replaces the workers that lie within earlier attempts of a stage or a step. It is done under the lock of the run's row.
//!
//! An attempt replaces only lower ones that began before it, as a loop may number its attempts anew. Where two
//! clocks gave the starts, the numbers alone decide.

use std::collections::BTreeMap;

use diesel::prelude::*;
use gobblin_core::model::{StepAttempt, Workers};

use crate::db::rows::STRIDE;
use crate::db::schema::{step_attempts, workers};
use crate::db::workers::{StoredWorker, WorkerRow, workers_of};
use crate::db::{Db, Pending, Result, defer, request, run};
use crate::ingest::write::delete_tasks;

/// Notes that the worker with this ordinal lies within `step`, or with 0 just that the attempt has begun.
pub(super) fn insert(db: &mut Db, run_key: i64, step: &StepAttempt, ordinal: i64) -> Result<()> {
    let row = (
        step_attempts::run_key.eq(run_key),
        step_attempts::step_key.eq(step.key as i64),
        step_attempts::attempt.eq(i64::from(step.attempt)),
        step_attempts::start_ms.eq(step.start_ms),
        step_attempts::ordinal.eq(ordinal),
        step_attempts::clock_key.eq(step.clock as i64),
    );
    defer!(db, diesel::insert_into(step_attempts::table).values(row).on_conflict_do_nothing())
}

/// Asks for an attempt that has replaced `step`.
pub(super) fn request_later(db: &mut Db, run_key: i64, step: &StepAttempt) -> Result<Pending<i64>> {
    let is_later = step_attempts::attempt
        .gt(i64::from(step.attempt))
        .and(step_attempts::clock_key.ne(step.clock as i64).or(step_attempts::start_ms.ge(step.start_ms)));
    let is_withdrawal = step_attempts::attempt
        .eq(0)
        .and(step_attempts::start_ms.eq(step.start_ms))
        .and(step_attempts::clock_key.eq(step.clock as i64));
    let later = step_attempts::table
        .filter(step_attempts::run_key.eq(run_key))
        .filter(step_attempts::step_key.eq(step.key as i64))
        .filter(is_later.or(is_withdrawal));
    request!(db, later.select(step_attempts::attempt).limit(1) => i64)
}

/// Notes that `retries` have begun, and takes the workers that they replace out of `sum`.
/// Returns whether the sum must be recounted.
pub(super) fn apply(db: &mut Db, run_key: i64, retries: &[StepAttempt], sum: Option<&mut Workers>) -> Result<bool> {
    for retry in retries {
        insert(db, run_key, retry, 0)?;
    }
    let Some(sum) = sum else { return Ok(false) };
    let mut requests = Vec::new();
    for retry in retries {
        let is_earlier = step_attempts::attempt
            .lt(i64::from(retry.attempt))
            .and(step_attempts::clock_key.ne(retry.clock as i64).or(step_attempts::start_ms.le(retry.start_ms)));
        // No attempt starts at the least time, so only a withdrawal matches this.
        let withdrawn_ms = if retry.attempt == 0 { retry.start_ms } else { -i64::MAX };
        let is_withdrawn =
            step_attempts::start_ms.eq(withdrawn_ms).and(step_attempts::clock_key.eq(retry.clock as i64));
        let earlier = step_attempts::table
            .filter(step_attempts::run_key.eq(run_key))
            .filter(step_attempts::step_key.eq(retry.key as i64))
            .filter(is_earlier.or(is_withdrawn))
            .select(step_attempts::ordinal);
        let is_replaced_now = workers::ordinal.eq_any(earlier).and(workers::replaced.eq(false));
        requests.push(request!(db, workers_of!(run_key).filter(is_replaced_now) => WorkerRow)?);
    }
    // A worker may lie within several of the steps.
    let mut replaced = BTreeMap::new();
    for request in requests {
        for row in db.rows(request)? {
            let worker = StoredWorker::read(row)?;
            replaced.insert(worker.ordinal, worker);
        }
    }
    let mut must_recount = false;
    for worker in replaced.into_values() {
        must_recount |= replace(db, run_key, worker, sum)?;
    }
    Ok(must_recount)
}

/// Takes a stored worker and its tasks out of its run. Returns whether the sum must be recounted.
pub(super) fn replace(db: &mut Db, run_key: i64, mut worker: StoredWorker, sum: &mut Workers) -> Result<bool> {
    worker.replaced = true;
    worker.update(db, run_key)?;
    delete_tasks(db, run_key, worker.ordinal * STRIDE, (worker.ordinal + 1) * STRIDE - 1)?;
    Ok(sum.replace(&worker.record))
}

/// Makes `sum` anew from the run's workers, whose writes must be queued already.
pub(super) fn recount(db: &mut Db, run_key: i64, sum: &mut Workers) -> Result<()> {
    let counts = workers::replaced.eq(false);
    let rows = run!(db, workers_of!(run_key).filter(counts).order(workers::ordinal) => load::<WorkerRow>)?;
    let workers = rows.into_iter().map(StoredWorker::read).collect::<Result<Vec<_>>>()?;
    sum.recount(workers.iter().map(|worker| &worker.record));
    Ok(())
}
