//! How alerts open and resolve, and what each channel is owed. Nothing here reads a clock or a database, or sends.
//!
//! [`JobAlerts`] holds one job's rows. A store reads them under a lock, calls one of its methods with a fact and the
//! time, and writes back what has changed.

mod alert;
mod baseline;
mod channel;
pub mod condition;
mod delivery;
#[cfg(test)]
mod examples;
mod heard;
mod job;
mod notice;
pub mod released;
mod rules;
mod run;
pub mod schedule;
mod store;

pub use self::alert::{Alert, Kind, Occurrence, Overflow, Reason, Resolution, Rule, Scope, Source};
pub use self::baseline::{Baseline, Figures, Sample};
pub use self::channel::Claim;
pub use self::delivery::{Attempts, Class, Delivery, MailReceipt, Outcome, Owed, Status, Subject};
pub use self::job::{
    Holdup, Inputs, JobAlerts, JobState, MAX_PARTITION_ALERTS, Storage, Upstream, closest_copies, holdups,
};
pub use self::notice::{ComposedMail, Envelope, Notice, PagerKey, Topic};
pub use self::run::{RunMark, RunTimes, TimedRun, version_of};
pub use self::store::{AlertStore, Change, History, Listing, News, StoreResult, WorkerListing};
