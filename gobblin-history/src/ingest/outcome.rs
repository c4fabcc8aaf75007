//! Gives a shared run the outcome that its owner and its workers make together.

use diesel::prelude::*;
use gobblin_core::model::{CommitPolicy, RunRecord, State, Workers};

use crate::db::rows::StoredRun;
use crate::db::schema::workers;
use crate::db::workers::{StoredWorker, WorkerRow, workers_of};
use crate::db::{Db, Pending, Result, request};

/// The sum of a run's workers, and what has been asked of their rows, so that many runs share a round trip.
pub(super) struct SharedOutcome {
    sum: Workers,
    /// The run's state as its recipients of mail know it.
    reported: State,
    /// An unsuccessful worker, if the sum has lost the one that it blamed.
    blamed: Option<Pending<WorkerRow>>,
    /// The workers' earliest deadline, if some have outlived the owner.
    earliest_deadline: Option<Pending<Option<i64>>>,
}

impl SharedOutcome {
    /// `run` has only its owner's part. The writes of its workers must be queued already.
    pub fn request(db: &mut Db, run: &StoredRun, sum: Workers, reported: State) -> Result<Self> {
        let mut blamed = None;
        if sum.unsuccessful > 0 && sum.cause.is_none() {
            let is_unsuccessful = workers::state.eq_any([State::Failed.as_str(), State::Cancelled.as_str()]);
            let counts = workers::replaced.eq(false);
            let is_blamed = is_unsuccessful.and(counts);
            blamed = Some(request!(db, workers_of!(run.key).filter(is_blamed).limit(1) => WorkerRow)?);
        }
        let mut earliest_deadline = None;
        if sum.running > 0 && run.record.state != State::Running {
            let of_run = workers::table.filter(workers::run_key.eq(run.key));
            earliest_deadline =
                Some(request!(db, of_run.select(diesel::dsl::min(workers::deadline_ms)) => Option<i64>)?);
        }
        Ok(Self { sum, reported, blamed, earliest_deadline })
    }

    /// Makes `run` cover its workers.
    pub fn apply(mut self, db: &mut Db, run: &mut StoredRun) -> Result<()> {
        if let Some(request) = self.blamed
            && let Some(row) = db.rows(request)?.pop()
        {
            self.sum.blame(&StoredWorker::read(row)?.record);
        }
        run.record.share(self.sum);

        let is_unreported = self.reported == State::Committed && run.record.settings.mail.is_some();
        run.mail_due = run.record.state == State::Failed && (run.mail_due || is_unreported);
        if run.record.state == State::Running {
            return Ok(());
        }
        // The owner is gone, so the next silence that matters is a worker's.
        run.deadline_ms = match self.earliest_deadline {
            Some(request) if fails_with_a_lost_worker(&run.record) => db.row(request)?,
            _ => None,
        };
        Ok(())
    }
}

/// Whether the ended run would read FAILED if one of its running workers were lost.
fn fails_with_a_lost_worker(run: &RunRecord) -> bool {
    match run.state {
        State::Failed => true,
        State::Committed => run.settings.commit_policy == CommitPolicy::Full || run.progress.tasks.succeeded == 0,
        _ => false,
    }
}
