//! What a run is of, besides its job: its partition, its version, and the run that started it.

mod guide;
mod links;
mod listing;
mod stored;
mod versions;

use crate::support::pipeline::{Finished, Sandbox};

/// Runs `program` as the job `orders`, for `partition`.
pub fn load(sandbox: &Sandbox, partition: &str, program: &str) -> Finished {
    sandbox.with_path().gobblin(&["exec", "--job", "orders", &format!("--partition={partition}"), "--", program])
}
