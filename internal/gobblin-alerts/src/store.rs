//! What channels and a run's owner need of history, which their crates do not depend on.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use super::facts::JobFacts;
use super::ledger::Ledger;
use super::mail::{Claim, MailKey, MailRecord, SendOutcome};
use gobblin_core::model::{Explanation, JobSettings, RunRecord, StepAttempt, TaskRecord, Workers};

/// An answer, or why history could not give one.
pub type StoreResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// A run and some of its tasks.
pub type Listing = (Arc<RunRecord>, Vec<Arc<TaskRecord>>);

/// The sum of a run's workers, and some of their tasks.
pub type WorkerListing = (Workers, Vec<Arc<TaskRecord>>);

/// Changes a ledger, given the time. It may be called again on a fresh copy.
pub type LedgerChange = Arc<dyn Fn(&mut Ledger, i64) + Send + Sync>;

/// The history database, as channels and a run's owner use it.
pub trait AlertStore: Send {
    /// Whether this ending or alarm is stored, and so everything that its process did before.
    fn has_stored(&mut self, run: &RunRecord) -> StoreResult<bool>;
    /// The run, with up to `limit` tasks, of which those in trouble come first.
    fn listing(&mut self, run_id: &str, limit: usize) -> StoreResult<Option<Listing>>;
    /// The causes of the run's failed tasks, and the last lines of a log.
    fn explanation(&mut self, run_id: &str) -> StoreResult<Explanation>;
    /// The sum of the run's workers, with up to `limit` of their tasks. An owner that is ending gives its
    /// `final_retries`: the workers that those replace are left out, and so are speculative attempts that have lost.
    fn workers(
        &mut self,
        run_id: &str,
        final_retries: Option<&[StepAttempt]>,
        limit: usize,
    ) -> StoreResult<WorkerListing>;
    /// The job of `run`, without any later run.
    fn facts_until(&mut self, run: &Arc<RunRecord>) -> StoreResult<JobFacts>;
    /// The job as it is now. `own` is its section in this process's settings.
    fn facts(&mut self, job: &str, own: Option<&JobSettings>) -> StoreResult<JobFacts>;

    /// Whether an alert has been mailed, and no recovery since.
    fn owes_recovery_mail(&mut self, job: &str, is_backfill: bool) -> StoreResult<bool>;
    /// The mails of these runs, by their ids.
    fn mail_records(&mut self, run_ids: &[Arc<str>]) -> StoreResult<HashMap<String, Vec<MailRecord>>>;
    /// Asks for the right to send a mail, unless one of its kind went within `quiet`.
    fn claim_mail(&mut self, key: &MailKey, quiet: Duration) -> StoreResult<Claim>;
    /// Records what became of the mail, and gives up the claim.
    fn settle_mail(&mut self, key: &MailKey, outcome: SendOutcome) -> StoreResult<()>;
    /// Lets the mails of a run that were refused be sent again.
    fn forget_refused_mail(&mut self, run_id: &str) -> StoreResult<()>;

    /// A job's ledger for a channel.
    fn ledger(&mut self, channel: &str, job: &str) -> StoreResult<Ledger>;
    /// Changes that ledger under a lock, and returns it as changed.
    fn change_ledger(&mut self, channel: &str, job: &str, change: &LedgerChange) -> StoreResult<Ledger>;
    /// The ledgers that are not idle, each with its channel and its job.
    fn busy_ledgers(&mut self) -> StoreResult<Vec<(String, String, Ledger)>>;

    /// Ends the connection in good order. The next call makes another.
    fn close(&mut self);
}
