//! Applies run events to the tables.

mod alerts;
pub(crate) mod batch;
mod checkpoints;
pub(crate) mod ending;
pub(crate) mod fold;
#[cfg(feature = "server")]
pub(crate) mod held;
pub(crate) mod logs;
mod lost;
mod outcome;
mod placing;
mod retries;
mod speculation;
mod starts;
#[cfg(test)]
mod tests;
mod workers;
pub(crate) mod write;
