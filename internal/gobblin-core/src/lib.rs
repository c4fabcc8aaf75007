//! What the `gobblin-otel` crates share: the model of runs with its totals, settings, engines' variables, text and secrets.
//!
//! This crate is internal. It is released in lockstep with its siblings and promises nothing of
//! its own: depend on `gobblin-otel`, which re-exports what a pipeline needs.

pub mod cluster;
pub mod model;
pub mod settings;
pub mod support;
pub mod totals;
