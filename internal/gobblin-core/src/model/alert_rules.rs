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
    /// `job.max.failures`, if it is set.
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
    /// `alert.deadline.cron`, in the form of [`Expectation::Cron`].
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<String>,
    /// `alert.success.within`.
    #[serde(skip_serializing_if = "is_default")]
    pub success_within: Option<Duration>,
    /// `job.after`, in the order of the names.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<String>,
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
    /// `alert.repeat.interval`.
    #[serde(skip_serializing_if = "is_default")]
    pub repeat_interval: Option<Duration>,
    /// `alert.cancelled`, if it is set.
    #[serde(skip_serializing_if = "is_default")]
    pub cancelled: Option<bool>,
    /// The keys that have an empty value, and so withdraw what their source has stored.
    #[serde(skip_serializing_if = "is_default")]
    pub withdrawn: Vec<String>,
}

impl AlertRules {
    /// Whether a run that commits can break one of them.
    pub fn judge_commits(&self) -> bool {
        self.min_records.is_some() || self.volume_drop.is_some() || !self.when.is_empty()
    }

    /// Whether the passing of time alone can break one of them.
    pub fn await_runs(&self) -> bool {
        self.expected.is_some() || self.deadline.is_some() || self.success_within.is_some()
    }

    /// Whether some rule does nothing unless `gobblin check` runs.
    pub fn need_check(&self) -> bool {
        self.await_runs() || self.remind_every.is_some() || self.repeat_interval.is_some_and(|quiet| !quiet.is_zero())
    }

    /// Whether the job's alerts go to the channel of this name.
    pub fn go_to(&self, channel: &str) -> bool {
        self.channels.as_ref().is_none_or(|channels| channels.iter().any(|name| name == channel))
    }

    /// These rules, and those of `beneath` where these have none.
    pub fn over(mut self, beneath: Self) -> Self {
        for (name, rule) in beneath.when {
            self.when.entry(name).or_insert(rule);
        }
        Self {
            max_failures: self.max_failures.or(beneath.max_failures),
            min_records: self.min_records.or(beneath.min_records),
            volume_drop: self.volume_drop.or(beneath.volume_drop),
            max_duration: self.max_duration.or(beneath.max_duration),
            stall_after: self.stall_after.or(beneath.stall_after),
            expected: self.expected.or(beneath.expected),
            zone: self.zone.or(beneath.zone),
            grace: self.grace.or(beneath.grace),
            deadline: self.deadline.or(beneath.deadline),
            success_within: self.success_within.or(beneath.success_within),
            after: if self.after.is_empty() { beneath.after } else { self.after },
            remind_every: self.remind_every.or(beneath.remind_every),
            usual_by_weekday: self.usual_by_weekday || beneath.usual_by_weekday,
            channels: self.channels.or(beneath.channels),
            repeat_interval: self.repeat_interval.or(beneath.repeat_interval),
            cancelled: self.cancelled.or(beneath.cancelled),
            when: self.when,
            withdrawn: Vec::new(),
        }
    }

    /// What a source has stored once it has brought these rules. A rule that it lacks stays, unless it is withdrawn.
    ///
    /// What only keeps alerts quiet does not stay, so that removing it from the settings is enough to hear them again.
    pub fn updating(self, stored: Self) -> Self {
        let mut kept = Self { max_failures: None, channels: None, repeat_interval: None, cancelled: None, ..stored };
        for key in &self.withdrawn {
            match key.as_str() {
                "alert.min.records" => kept.min_records = None,
                "alert.volume.drop" => kept.volume_drop = None,
                "alert.max.duration" => kept.max_duration = None,
                "alert.stall.after" => kept.stall_after = None,
                "alert.expected.every" => drop(kept.expected.take_if(|kept| matches!(kept, Expectation::Every(_)))),
                "alert.expected.cron" => drop(kept.expected.take_if(|kept| matches!(kept, Expectation::Cron(_)))),
                "alert.expected.zone" => kept.zone = None,
                "alert.expected.grace" => kept.grace = None,
                "alert.deadline.cron" => kept.deadline = None,
                "alert.success.within" => kept.success_within = None,
                "job.after" => kept.after.clear(),
                "alert.remind.every" => kept.remind_every = None,
                "alert.usual.by" => kept.usual_by_weekday = false,
                _ => kept.when.retain(|name, _| key.strip_prefix("alert.when.") != Some(name)),
            }
        }
        self.over(kept)
    }
}
