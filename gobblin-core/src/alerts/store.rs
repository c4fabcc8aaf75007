//! What mail and a run's owner need of history, which their crates do not depend on.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{RunRecord, StepAttempt, TaskRecord, Workers};

/// An answer, or why history could not give one.
pub type StoreResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// How many of a job's latest committed runs say what is usual for it.
pub const USUAL_RUNS: i64 = 10;

/// A run and some of its tasks.
pub type Listing = (Arc<RunRecord>, Vec<Arc<TaskRecord>>);

/// The sum of a run's workers, and some of their tasks.
pub type WorkerListing = (Workers, Vec<Arc<TaskRecord>>);

/// The figures of one committed run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    /// Records.
    pub records: u64,
    /// Bytes.
    pub bytes: u64,
    /// The duration.
    pub duration_ms: u64,
}

/// What history knows of the runs of a job before a given one.
#[derive(Clone, Debug, Default)]
pub struct JobHistory {
    /// The runs that failed since the last success.
    pub failures: u64,
    /// The latest committed runs.
    pub good: Vec<Figures>,
    /// Whether an alert has been sent, and no recovery since.
    pub has_open_alert: bool,
}

/// One mail, of those that a run can give rise to.
#[derive(Clone, Debug)]
pub struct AlertKey {
    /// The job.
    pub job: Arc<str>,
    /// The run.
    pub run_id: Arc<str>,
    /// What happened. A run gives one mail at most for each.
    pub occasion: &'static str,
    /// The rule behind an alert, or [`RECOVERY`] or [`NOTIFICATION`].
    pub kind: &'static str,
}

/// The kind of the mail that follows an alert.
pub const RECOVERY: &str = "recovery";
/// What the kinds of a backfill's mails start with. They open and close alerts apart from the others.
pub const BACKFILL: &str = "backfill_";
/// The kind of a mail that reports no trouble.
pub const NOTIFICATION: &str = "notification";

/// Whether to send a mail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Claim {
    /// Yes, and nobody else will for some minutes.
    #[default]
    Granted,
    /// It has been sent.
    Sent,
    /// Another process is sending it.
    Held,
    /// The job's last mail of this kind is too recent.
    Quiet,
}

/// What became of a mail that was claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendOutcome {
    /// Someone has it.
    Delivered,
    /// Nobody will get it. It is not sent again, and it neither starts a quiet interval nor opens an alert.
    Refused,
    /// Nobody has it yet, and whoever asks next may send it.
    NotSent,
}

/// The history database, as mail and a run's owner use it.
pub trait AlertStore: Send {
    /// Whether the run's ending is stored, and so everything that its process did before.
    fn has_ending(&mut self, run_id: &str) -> StoreResult<bool>;
    /// The run, with up to `limit` tasks, of which those in trouble come first.
    fn listing(&mut self, run_id: &str, limit: usize) -> StoreResult<Option<Listing>>;
    /// What came before `run`.
    fn past(&mut self, run: &RunRecord) -> StoreResult<JobHistory>;
    /// The sum of the run's workers, with up to `limit` of their tasks. Those that `retries` replace are left out.
    fn workers(&mut self, run_id: &str, retries: &[StepAttempt], limit: usize) -> StoreResult<WorkerListing>;
    /// Asks for the right to send a mail, unless one of its kind went within `quiet`.
    fn claim(&mut self, key: &AlertKey, quiet: Duration) -> StoreResult<Claim>;
    /// Records what became of the mail, and gives up the claim.
    fn settle(&mut self, key: &AlertKey, outcome: SendOutcome) -> StoreResult<()>;
    /// Ends the connection in good order. The next call makes another.
    fn close(&mut self);
}
