//! Which alerts are open, and what each channel is owed. Nothing here reads a clock or a database, or sends anything.
//!
//! [`open_alerts`] is the one function that says what is wrong with a job. A channel's [`Ledger`] and the rules in
//! [`mail`] turn its answer into messages.

#[cfg(feature = "alerts")]
mod alert;
#[cfg(feature = "alerts")]
pub mod condition;
#[cfg(all(test, feature = "alerts"))]
mod examples;
#[cfg(feature = "alerts")]
mod facts;
#[cfg(feature = "alerts")]
mod judge;
#[cfg(feature = "alerts")]
mod ledger;
#[cfg(feature = "alerts")]
pub mod mail;
#[cfg(feature = "alerts")]
mod notice;
#[cfg(feature = "alerts")]
mod past;
#[cfg(feature = "alerts")]
mod run_facts;
#[cfg(feature = "alerts")]
pub mod schedule;
#[cfg(feature = "alerts")]
mod store;
mod watchdog;

pub use self::watchdog::Watchdog;
#[cfg(feature = "alerts")]
pub use self::{
    alert::{Alert, BACKFILL, Kind},
    facts::{JobFacts, USUAL_RUNS},
    judge::{next_expected_ms, open_alerts},
    ledger::{Ledger, Refusal, Scope},
    notice::{Notice, Topic},
    past::{PastAlert, past_alerts},
    run_facts::{Figures, RunFacts},
    store::{AlertStore, LedgerChange, Listing, StoreResult, WorkerListing},
};
