//! The ways in which a message can be sent.

pub(crate) mod channel;
mod endpoint;
#[cfg(feature = "http")]
pub(crate) mod http;
pub(crate) mod mail;
