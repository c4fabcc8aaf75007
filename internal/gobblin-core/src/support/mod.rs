//! Text, secrets, locks, threads and warnings. Nothing here knows of runs.

pub mod actor;
pub mod backoff;
pub mod diagnostics;
pub mod environment;
pub mod errors;
pub mod fork;
pub mod level;
pub mod secrets;
pub mod signals;
pub mod statistics;
pub mod stderr;
pub mod sync;
pub mod text;
