//! What the dispatcher needs of mail and of each HTTP service.

use std::time::Duration;

use gobblin_alerts::MailReceipt;
use gobblin_core::model::{ChannelKind, JobSettings, Subscriber};
use gobblin_core::support::text;

use crate::message::Message;

/// Why a message did not go, and the fix where one is known.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ChannelError {
    /// The server is down. Trying again may help.
    #[error("{0}")]
    Outage(String),
    /// The server has answered with an error of its own, which other messages may not meet.
    #[error("{0}")]
    Failed(String),
    /// As an outage, but the message may yet arrive.
    #[error("{0}")]
    Unanswered(String),
    /// The server takes no more for this long.
    #[error("{0}; it is to be tried again in {wait}", wait = text::duration(*.1))]
    Throttled(String, Duration),
    /// The settings do not suit the server. The message can go once they are mended.
    #[error("{0}")]
    Mismatch(String),
    /// The server will never take this message.
    #[error("{0}")]
    Refused(String),
}

impl ChannelError {
    pub(crate) fn unusable(cause: impl std::error::Error + 'static) -> Self {
        Self::Refused(format!("the mail cannot be made: {}", text::with_causes(&cause)))
    }
}

pub trait Channel: Send {
    /// Its name in `alert.channels` and in stored rows.
    fn name(&self) -> &str;

    /// Its name for people. Journals know it by this, so it must stay the same.
    fn label(&self) -> String;

    fn kind(&self) -> ChannelKind;

    /// What it wants to be told of a job with these settings, if anything.
    fn subscriber(&self, job: &JobSettings) -> Option<Subscriber>;

    /// Tries once. A mail server answers for each recipient, in a receipt.
    fn send(&mut self, message: &Message) -> Result<Option<MailReceipt>, ChannelError>;

    /// Renews a login that would lapse if it were not used.
    fn keep_alive(&mut self) -> Result<(), ChannelError> {
        Ok(())
    }
}
