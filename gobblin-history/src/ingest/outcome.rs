//! Gives a shared run the outcome that its owner and its workers make together.
//!
//! Such a run may end with any batch: its owner's ending, its last worker's, or the finding that one is lost.

use diesel::dsl::{max, min};
use diesel::prelude::*;
use gobblin_core::model::{CommitPolicy, State, Workers};

use crate::db::rows::StoredRun;
use crate::db::schema::{run_marks, workers};
use crate::db::workers::{StoredWorker, WorkerRow, workers_of};
use crate::db::{Db, Pending, Result, defer, request};

/// The earliest and the latest of the running workers' deadlines.
type Deadlines = (Option<i64>, Option<i64>);

/// The sum of a run's workers, and what has been asked of their rows, so that many runs share a round trip.
pub(super) struct SharedOutcome {
    sum: Workers,
    /// An unsuccessful worker, if the sum has lost the one that it blamed.
    blamed: Option<Pending<WorkerRow>>,
    /// Set if some workers have outlived the owner.
    deadlines: Option<Pending<Deadlines>>,
}

impl SharedOutcome {
    /// `run` has only its owner's part. The writes of its workers must be queued already.
    pub fn request(db: &mut Db, run: &StoredRun, sum: Workers) -> Result<Self> {
        let mut blamed = None;
        if sum.unsuccessful > 0 && sum.cause.is_none() {
            let is_unsuccessful = workers::state.eq_any([State::Failed.as_str(), State::Cancelled.as_str()]);
            let counts = workers::replaced.eq(false);
            let is_blamed = is_unsuccessful.and(counts);
            blamed = Some(request!(db, workers_of!(run.key).filter(is_blamed).limit(1) => WorkerRow)?);
        }
        let mut deadlines = None;
        if sum.running > 0 && run.record.state != State::Running {
            let of_run = workers::table.filter(workers::run_key.eq(run.key)).filter(workers::deadline_ms.is_not_null());
            let columns = (min(workers::deadline_ms), max(workers::deadline_ms));
            deadlines = Some(request!(db, of_run.select(columns) => Deadlines)?);
        }
        Ok(Self { sum, blamed, deadlines })
    }

    /// Makes `run` cover its workers.
    pub fn apply(mut self, db: &mut Db, run: &mut StoredRun) -> Result<()> {
        if let Some(request) = self.blamed
            && let Some(row) = db.rows(request)?.pop()
        {
            self.sum.blame(&StoredWorker::read(row)?.record);
        }
        let awaited_until_ms = self.sum.awaited_until_ms;
        run.record.share(self.sum);

        let record = &run.record;
        if record.own_state() == State::Running {
            return Ok(());
        }

        // The owner is gone, so the next silence that matters is a worker's.
        let (earliest_ms, latest_ms) = match self.deadlines {
            Some(request) => db.row(request)?,
            None => (None, None),
        };
        run.deadline_ms = match (record.state, record.settings.commit_policy) {
            (State::Failed, _) => earliest_ms,
            // One lost worker fails the run.
            (State::Running, CommitPolicy::Full) => earliest_ms.or(awaited_until_ms),
            (State::Running, CommitPolicy::Successful) => latest_ms.max(awaited_until_ms),
            _ => None,
        };
        let mut deadline_state = None;
        if record.awaits_workers() {
            let silenced = record.after_silence();
            deadline_state = Some(silenced.state.as_str());
            // Readers find the job's resume points in the row, which must not offer more than the deadline will leave.
            run.record.progress.watermarks.high = silenced.progress.watermarks.high;
            run.record.progress.cursor = silenced.progress.cursor;
        }
        let marks = run_marks::table.find(run.key);
        defer!(db, diesel::update(marks).set(run_marks::deadline_state.eq(deadline_state)))
    }
}
