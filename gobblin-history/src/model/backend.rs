//! What a pipeline needs of its history, which is a database or a `gobblin serve`.

use std::sync::Arc;
use std::time::Duration;

use gobblin_alerts::{History, Owed, WorkerListing};
use gobblin_core::model::report::Report;
use gobblin_core::model::{AlertRules, Event, JobId, RunRecord, StepAttempt};
use gobblin_journal::delivery::WantedTasks;
use serde::{Deserialize, Serialize};

use super::candidates::Candidates;
use super::error::{Error, HistoryError};
use super::filter::RunFilter;
use super::news::Subscribers;

/// How long a process keeps a connection that it does not use.
pub(crate) const IDLE_LIMIT: Duration = Duration::from_secs(2);

/// An open run or worker of this process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LiveRun {
    /// As it was last stored, in case the database has lost it since.
    pub record: Arc<RunRecord>,
    /// Whether the database has lost it once.
    pub was_restored: bool,
}

/// The ids in a batch of which the caller must know more than that they are stored.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Exceptions {
    /// Not stored: only tasks or figures came, and the database has no such run.
    pub unknown: Vec<String>,
    /// Not stored: workers whose run is not there, and whose owner may use another database.
    pub not_shared: Vec<String>,
    /// Not stored: a server has these from another reporter.
    pub foreign: Vec<String>,
    /// Stored anew: this process had stored them before, but they were gone.
    pub restored: Vec<String>,
    /// What history has added to the warnings of the runs that end.
    pub warnings: Vec<String>,
    /// The messages that the batch's jobs have waiting or held.
    #[serde(skip)]
    pub owed: Vec<Owed>,
}

/// Its calls block, and must not be made within an async runtime.
pub(crate) trait Backend: History {
    /// Where it is. That holds no secret, and tells one history from any other.
    fn place(&self) -> String;

    /// The name by which journals know it. They store the name, so it must never change.
    fn route_name(&self) -> String {
        format!("the history at {}", self.place())
    }

    /// A number that two processes share only if they use the same history. It is never 0.
    fn fingerprint(&self) -> u64;

    /// Another handle to the same connection and the same subscribers.
    fn another_handle(&self) -> Box<dyn Backend>;

    fn subscribers(&self) -> &Subscribers;

    /// Stores `events`. Each of `live` has some of them, or else this is its heartbeat. It may be repeated.
    fn write(&mut self, events: &[Event], live: &[LiveRun]) -> Result<Exceptions, Error>;

    /// Whether `error` will not pass within the seconds of a shutdown.
    fn is_lasting(&self, error: &Error) -> bool;

    /// What the user should be told, although no call has failed.
    fn take_notices(&mut self) -> Vec<String>;

    /// Closes a connection that others may have more use for.
    fn release(&mut self, is_worker: bool);

    /// The resume points of `job` and of the `wanted` ones of its tasks, from what is stored and what is `pending`.
    fn resume_points(
        &mut self,
        job: &JobId,
        partition: Option<&str>,
        wanted: WantedTasks<'_>,
        pending: &[Event],
    ) -> Result<Candidates, HistoryError>;

    /// The sum of the run's workers, with up to `limit` of their tasks. An owner that is ending gives its
    /// `final_retries`: the workers that those replace are left out, and so are speculative attempts that have lost.
    fn workers_of(
        &mut self,
        run_id: &str,
        final_retries: Option<&[StepAttempt]>,
        limit: usize,
    ) -> Result<WorkerListing, Box<dyn std::error::Error + Send + Sync>>;

    fn list_runs(&mut self, filter: &RunFilter) -> Result<Vec<Arc<RunRecord>>, HistoryError>;

    fn whole_report(&mut self, run_id: &str) -> Result<Option<Report>, HistoryError>;

    /// `None` for a server, which does that work itself.
    fn upkeep(&mut self) -> Option<&mut dyn Upkeep>;
}

/// What follows the ending of a run, and is left to whoever has the database.
pub(crate) trait Upkeep {
    /// Keeps the logs of the job's last `keep` good runs, and of as many others, after so many `endings` of its runs.
    fn remove_old_logs(&mut self, job: &JobId, keep: usize, endings: usize) -> Result<(), HistoryError>;

    /// Prunes `job` for a moment.
    fn remove_old_runs(&mut self, job: &JobId, older_than: Duration) -> Result<(), HistoryError>;

    /// A sentence on each name in `rules` that none of the latest runs of `job` has had.
    fn find_unknown_names(&mut self, job: &JobId, rules: &AlertRules) -> Result<Vec<String>, HistoryError>;

    /// A sentence on each circle in the stored `job.after` that the jobs called `name` are a part of.
    fn find_circles(&mut self, name: &str) -> Result<Vec<String>, HistoryError>;
}
