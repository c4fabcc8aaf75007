//! Claims each message that is due, sends it, and records that it was sent.

mod alert;
pub(crate) mod destination;
mod history;
pub(crate) mod mailer;
mod spool;
