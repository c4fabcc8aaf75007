//! Claims each message that is due, sends it, and records that it was sent.

mod files;
mod history;
#[cfg(feature = "http")]
pub(crate) mod http;
pub(crate) mod mail;
mod retries;
pub(crate) mod setup;
mod unjudged;
