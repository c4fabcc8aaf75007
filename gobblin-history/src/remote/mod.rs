//! A `gobblin serve` as a pipeline's history.

pub(crate) mod client;
mod keys;
pub(crate) mod protocol;
pub(crate) mod server;
