//! Removes old runs, and imports those of Apache Gobblin.

pub(crate) mod import;
mod logs;
pub(crate) mod prune;
mod retention;
