//! A channel, as far as it decides which messages are queued for it. It holds no secret.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alert_rules::MAIL_CHANNEL;
use super::fields::is_default;

/// How a channel treats alerts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChannelKind {
    Mail,
    Chat,
    Webhook,
    Pager,
    /// A pager that forgets its alerts unless they are posted again.
    Alertmanager,
}

impl ChannelKind {
    /// People want one message for one event, and not one for each alert.
    pub fn is_read_by_people(self) -> bool {
        matches!(self, Self::Mail | Self::Chat)
    }

    /// Whether it keeps each alert open until it is told otherwise.
    pub fn is_pager(self) -> bool {
        matches!(self, Self::Pager | Self::Alertmanager)
    }
}

/// A channel, and what it wants to be told of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscriber {
    pub name: String,
    pub kind: ChannelKind,
    pub alerts: bool,
    pub recoveries: bool,
    /// Any other ending of a run.
    pub notifications: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mail: Option<MailRules>,
}

impl Subscriber {
    pub fn of_mail(rules: &MailRules) -> Self {
        Self {
            name: MAIL_CHANNEL.to_owned(),
            kind: ChannelKind::Mail,
            alerts: rules.alerts,
            recoveries: rules.recovery,
            notifications: rules.notifications,
            mail: Some(rules.clone()),
        }
    }
}

/// When a job mails, and to whom.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MailRules {
    /// `email.alert.enabled`.
    pub alerts: bool,
    /// `email.notification.enabled`.
    pub notifications: bool,
    /// `email.recovery.enabled`.
    pub recovery: bool,
    /// `email.from`.
    pub from: String,
    /// `email.tos`: mailboxes, with commas between them.
    pub to: String,
    /// `email.alert.repeat.interval`.
    pub repeat_interval: Duration,
}
