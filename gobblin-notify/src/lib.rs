//! Alert rules, and the mail that they send.
//!
//! This crate is internal. Pipelines turn on the feature `notify` of `gobblin-otel`.

mod destination;
mod html;
mod letter;
mod mailer;
mod message;
mod rules;
mod smtp;

pub use self::destination::route;
pub use self::mailer::Mailer;
pub use self::message::{check_mailbox, check_mailboxes};
pub use self::rules::is_overdue;
pub use self::smtp::{MailError, probe};
