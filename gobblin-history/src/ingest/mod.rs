//! Applies run events to the tables.

pub(crate) mod batch;
pub(crate) mod fold;
pub(crate) mod logs;
mod lost;
mod outcome;
pub(crate) mod reduce;
pub(crate) mod retries;
mod starts;
pub(crate) mod summaries;
#[cfg(test)]
mod tests;
mod workers;
pub(crate) mod write;
