//! Finds where an incremental load resumes: a job's checkpoints, and the watermarks and cursors of its last committed runs.
//!
//! What waits for the database is read before the database is asked. Events only ever move towards the
//! database, so none can slip between the two.

mod candidates;
mod pending;
pub(crate) mod points;
pub(crate) mod stored;

use std::path::Path;

use gobblin_core::model::JobId;
use gobblin_journal::delivery::{WantedTasks, pending_events};

use self::candidates::{Candidates, WaitingRuns};
use self::pending::{PendingRuns, add_checkpoints};
use crate::db::error::HistoryError;
use crate::db::store::Store;

impl Store {
    /// The resume points of `job` and of the `wanted` ones of its tasks, from runs that are stored or that still
    /// wait for this database, in this process or in a journal under `journals`.
    pub(crate) fn resume_points(
        &mut self,
        journals: &Path,
        job: &JobId,
        wanted: WantedTasks<'_>,
    ) -> Result<Candidates, HistoryError> {
        let events = pending_events(journals, &self.route_name(), job, wanted);
        let of_pending = |runs: PendingRuns| {
            let mut candidates = Candidates::default();
            let mut waiting = WaitingRuns::new();
            runs.add_to(&mut candidates, &mut waiting);
            add_checkpoints(&events, job, &mut candidates, &mut waiting);
            (candidates, waiting)
        };
        let answer = self.call(|db| {
            let mut pending = PendingRuns::new(&events, job);
            pending.complete_from_database(db, job, wanted)?;
            let (mut candidates, waiting) = of_pending(pending);
            stored::add_candidates(db, job, wanted, &waiting, &mut candidates)?;
            Ok(Some(candidates))
        })?;
        // Without an answer, no run has made the tables yet.
        Ok(answer.unwrap_or_else(|| of_pending(PendingRuns::new(&events, job)).0))
    }
}
