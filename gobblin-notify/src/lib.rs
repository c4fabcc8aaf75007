//! Sends alerts: by mail, and to chats, pagers and webhooks.
//!
//! This crate is internal. Pipelines turn on the features `notify` and `notify-http` of `gobblin-otel`.

mod channels;
mod dispatch;
mod message;

#[cfg(feature = "http")]
pub use self::channels::http::{ChannelError, check_channel};
pub use self::channels::mail::address::{check_mailbox, check_mailboxes};
pub use self::channels::mail::error::MailError;
pub use self::channels::mail::oauth::check_token_url;
#[cfg(feature = "http")]
pub use self::dispatch::http::{
    destination::channel_route,
    local::{discard_local, local_ledgers},
    notifier::{Notifier, Review},
};
pub use self::dispatch::mail::destination::{replay_route, route};
pub use self::dispatch::mail::mailer::Mailer;
pub use self::dispatch::setup::Setup;
pub use self::message::title_of;
