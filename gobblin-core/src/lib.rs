//! The parts that the `gobblin-otel` crates share: runs and their rules, reports, settings,
//! delivery and the journal.
//!
//! This crate is internal. It is released in lockstep with its siblings and promises nothing of
//! its own: depend on `gobblin-otel`, which re-exports what a pipeline needs.

pub mod alerts;
pub mod cluster;
pub mod delivery;
pub mod journal;
pub mod model;
pub mod settings;
pub mod support;
pub mod totals;

// `scripts/semver` compares types by their paths, so the types that `gobblin-otel` re-exports keep
// the paths that they were released under.
pub use self::model::{report, state};

/// The released path of [`delivery::Sink`] and its error.
pub mod sink {
    pub use crate::delivery::{Sink, SinkError};
}
