//! Starts monitoring, wires its destinations, and shuts it down.

pub(crate) mod builder;
pub(crate) mod error;
pub(crate) mod features;
mod hooks;
mod log;
pub(crate) mod monitor;
pub(crate) mod shutdown;
mod telemetry;
pub(crate) mod wiring;
#[cfg(any(feature = "history", feature = "history-http"))]
mod worker_source;
