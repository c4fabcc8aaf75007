//! The settings that each job may have its own values of.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Features;
use super::mail::MailRules;
use super::values::{self, Values, flag, interval, one_of};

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
    pub fn metric_log(&self, job: &str, run_id: &str) -> PathBuf {
        self.dir.join(crate::ids::slug(job)).join(format!("{run_id}{}.metrics.log", self.suffix))
    }

    /// The trace log of a run.
    pub fn trace_log(&self, job: &str, run_id: &str) -> PathBuf {
        self.dir.join(crate::ids::slug(job)).join(format!("{run_id}.traces.log"))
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
    /// What to mail and to whom, if mail is on.
    pub mail: Option<MailRules>,
}

impl JobSettings {
    /// How long a run may be silent before it counts as lost: six missed beats.
    pub fn lost_after(&self) -> Duration {
        self.heartbeat.saturating_mul(6)
    }

    pub(super) fn read(values: &mut Values, features: Features) -> Self {
        use CommitPolicy::{Full, Successful};
        let policies = [("full", Full), ("successful", Successful), ("partial", Successful)];
        let milliseconds_or_interval =
            |text: &str| if text.parse::<u64>().is_ok() { interval(&format!("{text}ms")) } else { interval(text) };
        let metrics = values.is_on("metrics.enabled");
        let history = history_is_on(values, features);
        let retention = values.get("job.history.retention", interval);
        Self {
            disabled: values.is_on("disabled"),
            commit_policy: values.get("job.commit.policy", one_of(&policies)).unwrap_or_default(),
            required_tasks: values.get("job.required.tasks", values::whole),
            metrics,
            report_interval: values.get("metrics.report.interval", milliseconds_or_interval).unwrap_or_default(),
            logs: read_logs(values, metrics, features),
            history,
            heartbeat: values.get("job.heartbeat.interval", interval).unwrap_or_default(),
            retention,
            mail: MailRules::read(values, features, history),
        }
    }
}

fn history_is_on(values: &mut Values, features: Features) -> bool {
    const SWITCH: &str = "job.history.store.enabled";
    const URL: &str = "job.history.store.url";
    let switch = values.get(SWITCH, flag);
    if !features.history && switch.unwrap_or(values.entry(URL).is_some()) {
        let key = if switch.is_some() { SWITCH } else { URL };
        values.fault(
            key,
            format_args!(
                "history is not compiled in; turn on gobblin-otel's Cargo feature `history`, or set {SWITCH}=false"
            ),
        );
    }
    features.history && switch.unwrap_or(true)
}

fn read_logs(values: &mut Values, metrics: bool, features: Features) -> Option<LogSettings> {
    const SWITCH: &str = "metrics.reporting.file.enabled";
    const DIR: &str = "metrics.log.dir";
    let format = values.get("metrics.log.format", one_of(&[("otlp", LogFormat::Otlp), ("text", LogFormat::Text)]));
    let suffix = values.get("metrics.reporting.file.suffix", |text| {
        let is_safe = text.len() <= 64 && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let suffix = format!(".{}", text.trim_start_matches('.'));
        is_safe.then_some(suffix).ok_or_else(|| {
            format!("`{text}` cannot be part of a file name; use up to 64 letters, digits, `.`, `_` or `-`")
        })
    });
    let traces = values.is_on("traces.log.enabled");
    let max_size = values.get("metrics.log.max.size", values::size).unwrap_or_default();
    let switch = values.get(SWITCH, flag);
    if switch == Some(false) {
        return None;
    }
    if switch == Some(true) && values.entry(DIR).is_none() {
        values.fault(SWITCH, format_args!("there is no folder for the files; set {DIR}"));
    }
    let dir = values.get(DIR, values::path)?;
    if !features.files {
        values.fault(DIR, "files are not compiled in; turn on gobblin-otel's Cargo feature `files`");
    }
    Some(LogSettings { dir, metrics: format.filter(|_| metrics), suffix: suffix.unwrap_or_default(), traces, max_size })
}
