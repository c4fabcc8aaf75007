//! Text, secrets, locks, threads, warnings and TLS. Nothing here knows of runs.

pub mod actor;
pub mod diagnostics;
pub mod environment;
pub mod fork;
pub mod secrets;
pub mod signals;
pub mod stderr;
pub mod sync;
pub mod text;
#[cfg(feature = "tls")]
pub mod tls;
