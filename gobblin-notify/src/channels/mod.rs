//! The ways in which a message can be sent.

pub(crate) mod mail;
