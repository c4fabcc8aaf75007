//! What the engine's observers make of runs: traces, metrics, files, Hadoop's counters and progress.

pub(crate) mod drain;
pub(crate) mod events;
#[cfg(feature = "files")]
pub(crate) mod files;
pub(crate) mod hadoop;
pub(crate) mod metrics;
pub(crate) mod otel_env;
#[cfg(feature = "otlp")]
pub(crate) mod otlp;
pub(crate) mod process;
#[cfg(feature = "progress")]
pub(crate) mod progress;
#[cfg(feature = "prometheus")]
pub(crate) mod prometheus;
#[cfg_attr(not(feature = "otlp"), allow(dead_code))]
pub(crate) mod queue;
pub(crate) mod scope;
pub(crate) mod traces;
