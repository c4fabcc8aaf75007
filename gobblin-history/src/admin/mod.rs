//! Removes old runs, and imports those of Apache Gobblin.

pub(crate) mod import;
pub(crate) mod prune;
mod retention;
