//! What the engine's observers make of runs: traces, metrics, files, Hadoop's counters and progress.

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
pub(crate) mod traces;
