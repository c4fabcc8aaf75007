//! What one channel has been told of one job.

use std::collections::BTreeMap;

use gobblin_core::model::Subscriber;
use serde::{Deserialize, Serialize};

use crate::alert::Alert;
use crate::delivery::Heard;
use crate::notice::PagerKey;

/// News that comes by a second way after this many later messages of its job is sent again.
const MAX_KNOWN: usize = 200;

/// An alert that the channel has been told of, or will be. It stays until the recovery is queued.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Told {
    /// As of its last message, but for its resolution.
    pub alert: Alert,
    /// It has more than one if it was also sent while history was out of reach.
    pub keys: Vec<PagerKey>,
    /// When its last message was queued.
    pub told_ms: i64,
    /// How many messages have followed one another closely.
    pub streak: u32,
    /// Whether the channel has refused every message on it.
    pub is_refused: bool,
    /// Whether it must be told again, as it is open and may not be the channel's last word.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_overtaken: bool,
}

impl Told {
    pub fn new(alert: &Alert, key: PagerKey, told_ms: i64) -> Self {
        Self { alert: alert.summary(), keys: vec![key], told_ms, streak: 1, is_refused: false, is_overtaken: false }
    }
}

/// One process's right to send a job's messages to a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub holder: u64,
    pub until_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ChannelState {
    /// As the channel was last set up. It is unknown right after an upgrade.
    pub subscriber: Option<Subscriber>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub told: Vec<Told>,
    /// The ids of the latest messages that were queued.
    pub known: Vec<u64>,
    /// When each alert's last message was queued, by its name, while a quiet time is set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub quiet_from_ms: BTreeMap<String, i64>,
    /// The messages that may be the last on their subjects, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub heard: Vec<Heard>,
    pub claim: Option<Claim>,
    /// How many messages have been dropped since the last one was queued.
    pub dropped: u64,
}

impl ChannelState {
    pub fn remember(&mut self, id: u64) {
        if !self.known.contains(&id) {
            self.known.push(id);
            self.known.drain(..self.known.len().saturating_sub(MAX_KNOWN));
        }
    }

    /// Its entry for the open alert with the name of `alert`.
    pub fn told_of(&mut self, alert: &Alert) -> Option<&mut Told> {
        self.told.iter_mut().find(|told| told.alert.is_open() && told.alert.has_name_of(alert))
    }

    pub fn is_read_by_people(&self) -> bool {
        self.subscriber.as_ref().is_some_and(|subscriber| subscriber.kind.is_read_by_people())
    }

    pub fn is_pager(&self) -> bool {
        self.subscriber.as_ref().is_some_and(|subscriber| subscriber.kind.is_pager())
    }

    /// One that takes only recoveries hears them one after another.
    pub fn takes_alerts(&self) -> bool {
        self.subscriber.as_ref().is_none_or(|subscriber| subscriber.alerts)
    }

    pub fn is_blank(&self) -> bool {
        self.told.is_empty() && self.known.is_empty() && self.heard.is_empty() && self.quiet_from_ms.is_empty()
    }
}

/// Whether a time that was set at most `longest_ms` ahead has yet to come. One from a wrong clock holds nothing back.
pub(crate) fn is_to_come(time_ms: i64, now_ms: i64, longest_ms: i64) -> bool {
    time_ms > now_ms && time_ms <= now_ms.saturating_add(longest_ms).saturating_add(crate::run::CLOCK_TOLERANCE_MS)
}
