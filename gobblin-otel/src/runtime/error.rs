//! Why monitoring could not start.

use std::io;

use gobblin_core::settings::SettingsError;

/// Why monitoring could not start. A destination that is merely down is no such reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InitError {
    /// Some settings are wrong. The error lists them all.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The process already has a global subscriber.
    #[error("a global `tracing` subscriber is already set; add the layer from `gobblin_otel::builder().build()` to it")]
    SubscriberExists(#[source] tracing::subscriber::SetGlobalDefaultError),
    /// Two sinks have this name.
    #[error("two sinks are named `{0}`; the journal tells sinks apart by name, so rename one")]
    DuplicateSink(String),
    /// The system refused a thread or a hook.
    #[error("the system refused a thread or a hook that monitoring needs")]
    System(#[from] io::Error),
}
