//! Applies run events to the tables.

pub(crate) mod batch;
pub(crate) mod fold;
mod lost;
mod outcome;
pub(crate) mod reduce;
pub(crate) mod summaries;
mod workers;
pub(crate) mod write;
