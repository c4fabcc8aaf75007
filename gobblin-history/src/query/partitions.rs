//! Reads what is known of a job's partitions and environments.

use gobblin_core::model::{JobId, ids};

use crate::db::environments::{MixedEnvironments, PendingChanges};
use crate::db::error::HistoryError;
use crate::db::partitions::{Partition, PendingPartitions};
use crate::db::rows::job_key;
use crate::db::store::Store;

impl Store {
    /// The partition of `job` with this name, if it has had a run.
    pub fn partition(&mut self, job: &JobId, name: &str) -> Result<Option<Partition>, HistoryError> {
        self.call(|db| Ok(PendingPartitions::request_one(db, job_key(job), name)?.receive(db)?.pop()))
    }

    /// The jobs that have lately run in two environments.
    pub fn mixed_environments(&mut self) -> Result<Vec<MixedEnvironments>, HistoryError> {
        self.call(|db| Ok(PendingChanges::request(db, None)?.receive(db)?.recent(ids::now_ms())))
    }
}
