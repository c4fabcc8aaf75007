//! Finds where an incremental load resumes: a job's checkpoints, and the watermarks and cursors of its last committed runs.

mod pending;
pub(crate) mod stored;

use gobblin_core::model::{Event, JobId};
use gobblin_journal::delivery::WantedTasks;

use self::pending::{PendingRuns, add_checkpoints};
use self::stored::WaitingRuns;
use crate::db::error::HistoryError;
use crate::db::store::Store;
use crate::model::candidates::Candidates;

impl Store {
    /// The resume points of `job` and of the `wanted` ones of its tasks, from runs that are stored, and from the
    /// `events` that still wait for this database.
    pub(crate) fn candidates(
        &mut self,
        job: &JobId,
        partition: Option<&str>,
        wanted: WantedTasks<'_>,
        events: &[Event],
    ) -> Result<Candidates, HistoryError> {
        let clock = self.clock;
        let of_pending = |runs: PendingRuns| {
            let mut candidates = Candidates { partition: partition.map(String::from), ..Candidates::default() };
            let mut waiting = WaitingRuns::new(clock.now_ms());
            runs.add_to(&mut candidates, &mut waiting);
            add_checkpoints(events, job, &mut candidates, &mut waiting);
            (candidates, waiting)
        };
        let answer = self.call(|db| {
            let mut pending = PendingRuns::new(events, job);
            pending.complete_from_database(db, job, wanted)?;
            let (mut candidates, waiting) = of_pending(pending);
            stored::add_candidates(db, job, wanted, &waiting, &mut candidates)?;
            Ok(Some(candidates))
        })?;
        // Without an answer, no run has made the tables yet.
        Ok(answer.unwrap_or_else(|| of_pending(PendingRuns::new(events, job)).0))
    }
}
