//! Which alerts are due. Nothing here reads a clock or a database, or sends anything.

pub mod rules;
mod store;
mod watchdog;

pub use self::store::{
    AlertKey, AlertStore, BACKFILL, Claim, Figures, JobHistory, Listing, NOTIFICATION, RECOVERY, SendOutcome,
    StoreResult, USUAL_RUNS, WorkerListing,
};
pub use self::watchdog::Watchdog;
