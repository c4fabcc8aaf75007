//! A database as a pipeline's history.

use std::sync::Arc;
use std::time::Duration;

use gobblin_alerts::{StoreResult, WorkerListing};
use gobblin_core::model::report::Report;
use gobblin_core::model::{AlertRules, Event, JobId, RunRecord, StepAttempt};
use gobblin_journal::delivery::WantedTasks;

use crate::db::store::Store;
use crate::ingest::batch::{self, Batch};
use crate::ingest::logs::{self, Logs};
use crate::model::backend::{Backend, Exceptions, IDLE_LIMIT, LiveRun, Upkeep};
use crate::model::candidates::Candidates;
use crate::model::error::{Error, HistoryError};
use crate::model::filter::RunFilter;
use crate::model::news::Subscribers;

/// How long retention may go on after a run, before the rest is left for the next.
const RETENTION_BUDGET: Duration = Duration::from_secs(1);

/// [`IDLE_LIMIT`] for a worker at a server, which may have far fewer connections than a run has workers.
const WORKER_IDLE_LIMIT: Duration = Duration::from_millis(100);
/// A worker that is never idle gives up its connection this often, so that others get their turn.
const WORKER_TURN: Duration = Duration::from_secs(3);

impl Backend for Store {
    fn place(&self) -> String {
        self.address().to_string()
    }

    fn fingerprint(&self) -> u64 {
        self.address().fingerprint()
    }

    fn another_handle(&self) -> Box<dyn Backend> {
        Box::new(self.share())
    }

    fn subscribers(&self) -> &Subscribers {
        &self.subscribers
    }

    fn write(&mut self, events: &[Event], live: &[LiveRun]) -> Result<Exceptions, Error> {
        let mut batch = Batch::new();
        let mut logs = Logs::new();
        for event in events {
            match event {
                Event::Log(lines) => logs.entry(&lines.run).or_default().push(lines),
                _ => batch.entry(event.run_id()).or_default().events.push(event),
            }
        }
        for run in live {
            let update = batch.entry(&run.record.id).or_default();
            update.known = Some(run.record.clone());
            update.was_restored = run.was_restored;
        }
        // They go in one call, so that an alert of this process never finds an ending without its log.
        let stored = self.call(|db| {
            let exceptions = if batch.is_empty() { Exceptions::default() } else { batch::apply(db, &batch)? };
            if !logs.is_empty() {
                logs::store(db, &logs)?;
            }
            Ok(exceptions)
        });
        stored.map_err(|error| error.cause)
    }

    fn is_lasting(&self, error: &Error) -> bool {
        // A full or read-only disk does not mend in seconds, as a server may.
        self.address().is_sqlite() && !error.is_busy()
    }

    fn take_notices(&mut self) -> Vec<String> {
        Store::take_notices(self)
    }

    fn release(&mut self, is_worker: bool) {
        if is_worker && !self.address().is_sqlite() {
            self.close_if_due(WORKER_IDLE_LIMIT, WORKER_TURN);
        } else {
            self.close_if_due(IDLE_LIMIT, Duration::MAX);
        }
    }

    fn resume_points(
        &mut self,
        job: &JobId,
        partition: Option<&str>,
        wanted: WantedTasks<'_>,
        pending: &[Event],
    ) -> Result<Candidates, HistoryError> {
        self.candidates(job, partition, wanted, pending)
    }

    fn workers_of(
        &mut self,
        run_id: &str,
        final_retries: Option<&[StepAttempt]>,
        limit: usize,
    ) -> StoreResult<WorkerListing> {
        self.workers(run_id, final_retries, limit)
    }

    fn list_runs(&mut self, filter: &RunFilter) -> Result<Vec<Arc<RunRecord>>, HistoryError> {
        self.runs(filter)
    }

    fn whole_report(&mut self, run_id: &str) -> Result<Option<Report>, HistoryError> {
        self.report(run_id)
    }

    fn upkeep(&mut self) -> Option<&mut dyn Upkeep> {
        Some(self)
    }
}

impl Upkeep for Store {
    fn remove_old_logs(&mut self, job: &JobId, keep: usize, endings: usize) -> Result<(), HistoryError> {
        self.keep_latest_logs(job, keep, endings)
    }

    fn remove_old_runs(&mut self, job: &JobId, older_than: Duration) -> Result<(), HistoryError> {
        self.apply_retention(job, older_than, RETENTION_BUDGET)
    }

    fn find_unknown_names(&mut self, job: &JobId, rules: &AlertRules) -> Result<Vec<String>, HistoryError> {
        self.unknown_names(job, rules)
    }

    fn find_circles(&mut self, name: &str) -> Result<Vec<String>, HistoryError> {
        self.circles(Some(name))
    }
}
