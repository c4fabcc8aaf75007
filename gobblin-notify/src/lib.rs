//! Alert rules, and the mail that they send.
//!
//! This crate is internal. Pipelines turn on the feature `notify` of `gobblin-otel`.

mod channels;
mod dispatch;
mod message;

pub use self::channels::mail::address::{check_mailbox, check_mailboxes};
pub use self::channels::mail::connect::probe;
pub use self::channels::mail::error::MailError;
pub use self::dispatch::destination::{replay_route, route};
pub use self::dispatch::mailer::Mailer;
