//! Claims each message that is due, sends it, and records that it was sent.

pub(crate) mod destination;
pub(crate) mod mailer;
