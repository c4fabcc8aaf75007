//! Starts monitoring, wires its destinations, and shuts it down.

pub(crate) mod builder;
pub(crate) mod hooks;
pub(crate) mod log;
pub(crate) mod monitor;
pub(crate) mod shutdown;
pub(crate) mod telemetry;
