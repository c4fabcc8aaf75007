//! Alert rules, and the mail that they send.
//!
//! This crate is internal. Pipelines turn on the feature `notify` of `gobblin-otel`.

mod channels;
mod dispatch;
mod message;

pub use self::channels::mail::compose::{check_mailbox, check_mailboxes};
pub use self::channels::mail::smtp::{MailError, probe};
pub use self::dispatch::destination::route;
pub use self::dispatch::mailer::Mailer;
