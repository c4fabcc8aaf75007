//! The settings that each job may have its own values of.

use super::Features;
use super::values::{self, Values, flag, interval, one_of};
use crate::model::{CommitPolicy, JobSettings, LogFormat, LogSettings, MailRules};

impl JobSettings {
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
