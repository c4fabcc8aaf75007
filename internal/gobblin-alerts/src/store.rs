//! What the dispatcher and a run's owner need of a store, whose crate they do not depend on.

use std::error::Error;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use gobblin_core::model::{Explanation, JobId, RunRecord, Subscriber, TaskRecord, Workers};
use gobblin_core::support::text::fingerprint;

use crate::delivery::{Delivery, Owed};
use crate::job::JobAlerts;

pub type StoreResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// A run and some of its tasks.
pub type Listing = (Arc<RunRecord>, Vec<Arc<TaskRecord>>);

/// The sum of a run's workers, and some of their tasks.
pub type WorkerListing = (Workers, Vec<Arc<TaskRecord>>);

/// Changes a job's rows. It may be called again on a fresh copy.
pub type Change = Arc<dyn Fn(&mut JobAlerts) + Send + Sync>;

/// Keeps the rows of alerts.
pub trait AlertStore: Send {
    /// Changes each of these jobs under its lock, and returns them as changed.
    fn change(&mut self, jobs: &[JobId], change: &Change) -> StoreResult<Vec<JobAlerts>>;
    /// A channel's rows with their notices, each job's in their order, and the store's time.
    fn deliveries(&mut self, channel: &str) -> StoreResult<(Vec<Delivery>, i64)>;
}

/// What history tells the dispatchers of its process.
#[derive(Clone, Debug)]
pub enum News {
    Stored {
        /// [`News::key`] of each ending and alarm that it has applied to their jobs' alerts.
        keys: Vec<u64>,
        owed: Vec<Owed>,
    },
    /// A server lacks this channel, and leaves it to this process to resolve what a reporter has sent there.
    Recovery(Subscriber, Box<Delivery>),
    /// It could not store a batch, for this reason.
    Failed(String),
}

impl News {
    /// Stands for a run's ending or alarm.
    pub fn key(run: &RunRecord) -> u64 {
        fingerprint(&format!("{} {} {} {}", run.id, run.state, run.lost, run.progress.sequence))
    }
}

/// The history: a database, or a `gobblin serve`.
pub trait History: AlertStore {
    /// The news of all that this process stores from now on.
    fn subscribe(&mut self) -> Receiver<News>;
    /// Whether this ending or alarm is stored.
    fn has_stored(&mut self, run: &RunRecord) -> StoreResult<bool>;
    /// Takes in what `rows` have on `channel`. Returns whether history sends whatever of that still waits.
    fn take_in(&mut self, rows: &JobAlerts, channel: &str, subscriber: Option<&Subscriber>) -> StoreResult<bool> {
        let (own, name, subscriber) = (rows.clone(), channel.to_owned(), subscriber.cloned());
        let merge: Change = Arc::new(move |stored| {
            stored.merge(&own, &name);
            subscriber.iter().for_each(|subscriber| stored.introduce(subscriber));
        });
        self.change(std::slice::from_ref(&rows.name), &merge).map(|_| true)
    }
    /// The run, with up to `limit` tasks, of which those in trouble come first.
    fn listing(&mut self, run_id: &str, limit: usize) -> StoreResult<Option<Listing>>;
    /// The causes of the run's failed tasks, and the last lines of a log.
    fn explanation(&mut self, run_id: &str) -> StoreResult<Explanation>;
    /// Ends the connection in good order. The next call makes another.
    fn close(&mut self);
}
