//! The settings that travel with each run. `settings` reads and checks them.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alert_rules::AlertRules;
use super::fields::is_default;
use super::job::JobId;
use super::log::{LogLimits, LogThreshold};
use super::subscriber::{MailRules, Subscriber};

/// What a task that does not succeed means for its job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommitPolicy {
    /// The job fails.
    #[default]
    Full,
    /// The job fails only if no task succeeded.
    Successful,
}

/// The form of the metric log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    /// OTLP JSON lines.
    #[default]
    Otlp,
    /// Lines of time, Gobblin's flat name and value.
    Text,
}

/// Where and how a job's runs write their files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogSettings {
    /// Holds a folder for each job.
    pub dir: PathBuf,
    /// The metric log's form, if there is one.
    pub metrics: Option<LogFormat>,
    /// Empty, or a dot and what follows it before `.metrics.log`.
    pub suffix: String,
    /// Whether there is a trace log.
    pub traces: bool,
    /// The size past which a file takes only what tells of the job itself.
    pub max_size: u64,
}

impl LogSettings {
    /// The metric log of a run.
    pub fn metric_log(&self, job: &JobId, run_id: &str) -> PathBuf {
        self.dir.join(crate::model::ids::job_slug(job)).join(format!("{run_id}{}.metrics.log", self.suffix))
    }

    /// The trace log of a run.
    pub fn trace_log(&self, job: &JobId, run_id: &str) -> PathBuf {
        self.dir.join(crate::model::ids::job_slug(job)).join(format!("{run_id}.traces.log"))
    }
}

/// One job's settings. They hold no secret, and travel with each run to the journal and history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSettings {
    /// Whether the job goes unmonitored.
    #[serde(skip)]
    pub disabled: bool,
    /// `job.commit.policy`.
    pub commit_policy: CommitPolicy,
    /// `job.required.tasks`.
    pub required_tasks: Option<u64>,
    /// `job.records.from`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records_from: Option<String>,
    /// `job.backfill`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub backfill: bool,
    /// `job.partitions.cron`. It is empty where that is withdrawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions_cron: Option<String>,
    /// `metrics.enabled`.
    pub metrics: bool,
    /// `metrics.report.interval`.
    pub report_interval: Duration,
    /// The files, if they are on.
    pub logs: Option<LogSettings>,
    /// Whether runs go to history.
    pub history: bool,
    /// `job.heartbeat.interval`.
    pub heartbeat: Duration,
    /// `job.history.retention`.
    pub retention: Option<Duration>,
    /// `job.log.level`.
    #[serde(skip)]
    pub log_threshold: LogThreshold,
    /// `job.log.max.size` and `job.log.keep`.
    #[serde(skip_serializing_if = "is_default")]
    pub log_limits: LogLimits,
    /// What to mail and to whom, if mail is on.
    pub mail: Option<MailRules>,
    /// The rules, if any is set. Read them with [`Self::alert_rules`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alerts: Option<AlertRules>,
    /// The HTTP channels of this process that the job's alerts go to. Release 0.1 did not store them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channels: Option<Vec<Subscriber>>,
    /// The name of the process's time zone, if it is known and history is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Set by a `gobblin serve` that the run reports to: a digest of the key that its later events must come with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reporter: Option<String>,
}

impl JobSettings {
    pub fn alert_rules(&self) -> AlertRules {
        self.alerts.clone().unwrap_or_default()
    }

    /// Whether the job has any rule, mail or channel.
    pub fn has_alerts(&self) -> bool {
        self.alerts.is_some() || self.mail.is_some() || self.has_channel()
    }

    pub fn has_channel(&self) -> bool {
        self.channels.as_ref().is_some_and(|channels| !channels.is_empty())
    }

    /// Mail if it is on, and the channels.
    pub fn subscribers(&self) -> Vec<Subscriber> {
        self.mail.iter().map(Subscriber::of_mail).chain(self.channels.iter().flatten().cloned()).collect()
    }

    /// Whether anything would read the log that a run keeps: history, or an alert.
    pub fn keeps_log(&self) -> bool {
        let has_reader = self.history || self.mail.is_some() || self.has_channel();
        has_reader && !self.disabled && self.log_threshold != LogThreshold::Off
    }

    /// How long a run may be silent before it counts as lost: six missed beats.
    pub fn lost_after(&self) -> Duration {
        self.heartbeat.saturating_mul(6)
    }
}
