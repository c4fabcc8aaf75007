//! Applies run events to the tables.

pub(crate) mod batch;
pub(crate) mod ending;
pub(crate) mod fold;
pub(crate) mod logs;
mod lost;
mod outcome;
pub(crate) mod reduce;
mod retries;
mod speculation;
mod starts;
pub(crate) mod summaries;
#[cfg(test)]
mod tests;
mod workers;
pub(crate) mod write;
