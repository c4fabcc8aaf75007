//! The parts that the `gobblin-otel` crates share: runs and their rules, reports, settings,
//! delivery and the journal.
//!
//! This crate is internal. It is released in lockstep with its siblings and promises nothing of
//! its own: depend on `gobblin-otel`, which re-exports what a pipeline needs.

pub mod alarm;
pub mod archive;
pub mod delivery;
pub mod diagnostics;
pub mod errand;
pub mod hadoop;
pub mod handover;
pub mod ids;
pub mod journal;
pub mod ledger;
pub mod record;
pub mod report;
pub mod secrets;
pub mod settings;
pub mod sharing;
pub mod sink;
pub mod slot;
pub mod state;
pub mod stderr;
pub mod sync;
pub mod task_list;
pub mod text;
#[cfg(feature = "tls")]
pub mod tls;
