//! Which alerts are open, and what each channel is owed. Nothing here reads a clock or a database, or sends anything.
//!
//! [`open_alerts`] is the one function that says what is wrong with a job. A channel's [`Ledger`] and the rules in
//! [`mail`] turn its answer into messages.

mod alert;
pub mod condition;
#[cfg(test)]
mod examples;
mod facts;
mod judge;
mod ledger;
pub mod mail;
mod notice;
mod past;
mod run_facts;
pub mod schedule;
mod store;

pub use self::{
    alert::{Alert, BACKFILL, Kind},
    facts::{BASELINE_RUNS, JobFacts},
    judge::{next_expected_ms, open_alerts},
    ledger::{Ledger, Refusal, Scope},
    notice::{Notice, Topic},
    past::{PastAlert, past_alerts},
    run_facts::{Figures, RunFacts},
    store::{AlertStore, LedgerChange, Listing, StoreResult, WorkerListing},
};
