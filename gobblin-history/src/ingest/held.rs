//! Lets the held deadlines of reported runs pass. See [`HELD_MS`].

use std::ops::Range;
use std::sync::Arc;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::Bool;
use gobblin_core::model::{JobSettings, RunRecord, State};

use crate::db::rows::{StoredRun, WholeRun};
use crate::db::runs::{lock_run, whole_runs};
use crate::db::schema::{runs, workers};
use crate::db::workers::{StoredWorker, WorkerRow, workers_of};
use crate::db::{Db, Result, run};
use crate::ingest::fold::HELD_MS;
use crate::ingest::lost::end_as_lost;
use crate::ingest::outcome::SharedOutcome;
use crate::ingest::write::update_run;

/// The held deadlines that would have passed by `now_ms`.
fn passed(now_ms: i64) -> Range<i64> {
    HELD_MS..HELD_MS + now_ms
}

/// The database's time, and the runs that have such a deadline, or a worker with one.
pub(crate) fn silent_reported_runs(db: &mut Db) -> Result<(i64, Vec<RunRecord>)> {
    let now_ms = db.now()?;
    let Range { start, end } = passed(now_ms);
    let is_silent = format!(
        "((deadline_ms >= {start} AND deadline_ms < {end}) OR EXISTS (SELECT 1 FROM gobblin_otel_workers w \
         WHERE w.run_key = gobblin_otel_runs.run_key AND w.deadline_ms >= {start} AND w.deadline_ms < {end}))"
    );
    let rows =
        run!(db, whole_runs!().filter(runs::deadline_ms.gt(0)).filter(sql::<Bool>(&is_silent)) => load::<WholeRun>)?;
    let records = rows.into_iter().map(|row| Ok(StoredRun::read(row)?.record)).collect::<Result<_>>()?;
    Ok((now_ms, records))
}

/// Releases those of the run's deadlines that had passed at `now_ms`, and ends it as lost if it is then overdue.
/// `is_gone` tells whether a worker with these settings would have been heard.
pub(crate) fn release_deadlines(
    db: &mut Db,
    id: &str,
    now_ms: i64,
    is_gone: &dyn Fn(&JobSettings) -> bool,
) -> Result<Option<Arc<RunRecord>>> {
    let Some(mut run) = lock_run(db, id)? else { return Ok(None) };
    let passed = passed(now_ms);
    let release = |deadline_ms: &mut Option<i64>| {
        if let Some(deadline_ms) = deadline_ms.as_mut().filter(|deadline_ms| passed.contains(deadline_ms)) {
            *deadline_ms -= HELD_MS;
        }
    };
    let is_silent = workers::deadline_ms.between(passed.start, passed.end - 1);
    for row in run!(db, workers_of!(run.key).filter(is_silent) => load::<WorkerRow>)? {
        let mut worker = StoredWorker::read(row)?;
        if is_gone(&worker.record.settings) {
            release(&mut worker.deadline_ms);
            worker.update(db, run.key)?;
        }
    }
    // The deadline of a run whose owner has ended follows from its workers'.
    let sum = run.record.unshare();
    if run.record.state == State::Running {
        release(&mut run.deadline_ms);
    }
    if let Some(mut sum) = sum {
        release(&mut sum.awaited_until_ms);
        SharedOutcome::request(db, &run, sum)?.apply(db, &mut run)?;
    }
    update_run(db, &mut run)?;
    end_as_lost(db, id)
}
