//! Sends the mail of runs and jobs, once to each recipient.

mod courier;
pub(crate) mod destination;
pub(crate) mod mailer;
mod spool;
