//! Applies run events to the tables.

pub(crate) mod lost;
mod summaries;
pub(crate) mod workers;
pub(crate) mod write;
