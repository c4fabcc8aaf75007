//! Text, secrets, locks, threads, warnings, TLS and HTTP. Nothing here knows of runs.

pub mod actor;
pub mod diagnostics;
pub mod environment;
pub mod errors;
pub mod fork;
#[cfg(feature = "http")]
pub mod http;
pub mod secrets;
pub mod signals;
pub mod stderr;
pub mod sync;
pub mod text;
#[cfg(feature = "tls")]
pub mod tls;
