//! Sends alerts: by mail, and to chats, pagers and webhooks.
//!
//! This crate is internal. Pipelines turn on the features `notify` and `notify-http` of `gobblin-otel`.

mod channels;
mod dispatch;
mod message;

pub use self::channels::channel::{Channel, ChannelError};
#[cfg(feature = "http")]
pub use self::channels::http::{HttpChannel, check_channel};
pub use self::channels::mail::address::{check_mailbox, check_mailboxes};
pub use self::channels::mail::mailer::Mailer;
pub use self::channels::mail::oauth::check_token_url;
pub use self::dispatch::destination::{Role, route};
pub use self::dispatch::dispatcher::Dispatcher;
pub use self::dispatch::local::LocalStore;
pub use self::dispatch::review::Review;
pub use self::dispatch::setup::{Setup, channels};
pub use self::message::title_of;
