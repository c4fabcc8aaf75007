//! The ways in which a message can be sent.

mod endpoint;
#[cfg(feature = "http")]
pub(crate) mod http;
pub(crate) mod mail;
