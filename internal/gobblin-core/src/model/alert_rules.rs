//! A job's rules for alerts, which hold for every channel.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fields::is_default;

/// The name of mail in `alert.channels`.
pub const MAIL_CHANNEL: &str = "email";

/// What stands between the expressions of a list in `alert.expected.cron`, as commas are part of them.
pub const CRON_SEPARATOR: &str = "; ";

/// When a job is expected to start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expectation {
    /// `alert.expected.every`.
    Every(Duration),
    /// `alert.expected.cron`: one expression, or several with [`CRON_SEPARATOR`] between them.
    Cron(String),
}

/// What is wrong with a job, and who is told. Each rule is off unless it is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AlertRules {
    /// `job.max.failures`, if it is above 1.
    #[serde(skip_serializing_if = "is_default")]
    pub max_failures: Option<u32>,
    /// `alert.min.records`.
    #[serde(skip_serializing_if = "is_default")]
    pub min_records: Option<u64>,
    /// `alert.volume.drop`.
    #[serde(skip_serializing_if = "is_default")]
    pub volume_drop: Option<f64>,
    /// `alert.max.duration`.
    #[serde(skip_serializing_if = "is_default")]
    pub max_duration: Option<Duration>,
    /// `alert.stall.after`.
    #[serde(skip_serializing_if = "is_default")]
    pub stall_after: Option<Duration>,
    /// The schedule.
    #[serde(skip_serializing_if = "is_default")]
    pub expected: Option<Expectation>,
    /// `alert.expected.zone`.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    /// `alert.expected.grace`.
    #[serde(skip_serializing_if = "is_default")]
    pub grace: Option<Duration>,
    /// `alert.remind.every`.
    #[serde(skip_serializing_if = "is_default")]
    pub remind_every: Option<Duration>,
    /// The text of each `alert.when` rule, by its name.
    #[serde(skip_serializing_if = "is_default")]
    pub when: BTreeMap<String, String>,
    /// Whether `alert.usual.by` is `weekday`.
    #[serde(skip_serializing_if = "is_default")]
    pub usual_by_weekday: bool,
    /// `alert.channels`. `None` stands for all.
    #[serde(skip_serializing_if = "is_default")]
    pub channels: Option<Vec<String>>,
}

impl AlertRules {
    /// Whether a run that commits can break one of them.
    pub fn judge_commits(&self) -> bool {
        self.min_records.is_some() || self.volume_drop.is_some() || !self.when.is_empty()
    }

    /// Whether some rule does nothing unless `gobblin check` runs.
    pub fn need_check(&self) -> bool {
        self.expected.is_some() || self.remind_every.is_some()
    }

    /// Whether the job's alerts go to the channel of this name.
    pub fn go_to(&self, channel: &str) -> bool {
        self.channels.as_ref().is_none_or(|channels| channels.iter().any(|name| name == channel))
    }

    /// These rules, and those of `stored` where these have none. The schedule is theirs alone, so that the settings
    /// of `gobblin check` can turn it off.
    pub fn over(mut self, stored: Self) -> Self {
        for (name, rule) in stored.when {
            self.when.entry(name).or_insert(rule);
        }
        Self {
            max_failures: self.max_failures.or(stored.max_failures),
            min_records: self.min_records.or(stored.min_records),
            volume_drop: self.volume_drop.or(stored.volume_drop),
            max_duration: self.max_duration.or(stored.max_duration),
            stall_after: self.stall_after.or(stored.stall_after),
            remind_every: self.remind_every.or(stored.remind_every),
            usual_by_weekday: self.usual_by_weekday || stored.usual_by_weekday,
            channels: self.channels.or(stored.channels),
            ..self
        }
    }
}
