//! A message that one channel is owed.

use std::sync::Arc;

use gobblin_core::model::JobId;
use serde::{Deserialize, Serialize};

use crate::alert::{Alert, Kind};
use crate::notice::{Notice, PagerKey, Topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Alert,
    Reminder,
    Recovery,
    Notification,
}

impl Class {
    pub(crate) fn of(topic: &Topic) -> Self {
        match topic {
            Topic::Alert(_) => Self::Alert,
            Topic::Reminder(_) => Self::Reminder,
            Topic::Recovery(_) => Self::Recovery,
            Topic::Notification | Topic::Burst { .. } | Topic::Test => Self::Notification,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Waiting,
    /// The channel has refused it. It stays until someone resends it or gives it up.
    SetAside,
    /// A job's last alert and last recovery to people stay, without their notices, so that bursts can be counted.
    Sent,
}

/// What a message is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub(crate) kind: Kind,
    pub(crate) is_backfill: bool,
    /// The key of its alert's scope.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) scope: Option<u64>,
    pub(crate) key: PagerKey,
}

impl Subject {
    pub(crate) fn of(alert: &Alert, key: PagerKey) -> Self {
        Self { kind: alert.kind.clone(), is_backfill: alert.is_backfill, scope: alert.scope.key(), key }
    }

    pub(crate) fn of_notice(notice: &Notice) -> Option<Self> {
        notice.topic.alerts().first().map(|alert| Self::of(alert, notice.key))
    }
}

/// A message that has reached a channel, or may have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Heard {
    pub subject: Subject,
    pub is_trouble: bool,
    /// When its try began. `None` if the try got no answer.
    pub began_ms: Option<i64>,
    pub ended_ms: i64,
}

impl Heard {
    /// `None` for a message on no alert.
    pub fn of(row: &Delivery, began_ms: Option<i64>, ended_ms: i64) -> Option<Self> {
        Some(Self { subject: row.subject.clone()?, is_trouble: row.class != Class::Recovery, began_ms, ended_ms })
    }
}

/// What has come of the tries so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempts {
    pub count: u32,
    /// Why the last one failed.
    pub failure: Option<String>,
    /// When the try began of which no outcome is known yet.
    pub claimed_ms: Option<i64>,
    /// The channel has this message, and gets it again at this time, as a late one may have overtaken it.
    pub repeat_at_ms: Option<i64>,
    /// Set once a mail server has answered for each recipient.
    pub mail: Option<MailReceipt>,
}

/// What became of a mail, for each recipient.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MailReceipt {
    pub has_reached_someone: bool,
    /// The recipients to try again later, and why.
    pub deferred: Vec<String>,
    pub deferrals: Vec<String>,
    /// The recipients whom the server has refused, and why.
    pub refused: Vec<String>,
    pub refusals: Vec<String>,
}

impl MailReceipt {
    /// Why some recipients will not have it.
    pub fn refusal(&self) -> Option<String> {
        let others = if self.has_reached_someone { "; the other recipients have the mail" } else { "" };
        (!self.refusals.is_empty()).then(|| format!("{}{others}", self.refusals.join("; ")))
    }
}

/// What one try came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Sent,
    Refused(String),
    /// The channel cannot be used now.
    Unreachable(String),
    /// The channel has answered with an error, which may be this message's own.
    Failed(String),
    /// No answer came, and the message may yet arrive.
    Unanswered(String),
    Mailed(MailReceipt),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub job: JobId,
    /// Its place among the job's messages.
    pub number: i64,
    pub channel: String,
    /// [`Notice::id`].
    pub id: u64,
    pub class: Class,
    pub subject: Option<Subject>,
    pub status: Status,
    pub queued_ms: i64,
    /// Where its run ran, if that is known.
    pub host: String,
    /// Stands for the recipients of a mail. Bursts are counted for each.
    pub audience: u64,
    pub attempts: Attempts,
    /// History leaves it out when it reads a job's rows to change them.
    pub notice: Option<Arc<Notice>>,
}

/// A job's message that waits for a channel, or that a quiet time holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owed {
    pub job: JobId,
    pub channel: String,
    /// How long it is held.
    pub in_ms: i64,
}

impl Delivery {
    /// Whether the job's later messages must wait for it.
    pub fn holds_up_others(&self) -> bool {
        self.status == Status::Waiting && self.attempts.repeat_at_ms.is_none() && self.attempts.mail.is_none()
    }

    pub(crate) fn has_reached_someone(&self) -> bool {
        self.status == Status::Sent
            || self.attempts.repeat_at_ms.is_some()
            || self.attempts.mail.as_ref().is_some_and(|receipt| receipt.has_reached_someone)
    }
}
