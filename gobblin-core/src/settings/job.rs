//! The settings that each job may have its own values of.

use std::sync::Arc;

use super::entry::Entry;
use super::features::Features;
use super::values::{self, Values, flag, interval, one_of};
use crate::model::{CommitPolicy, JobSettings, LogFormat, LogSettings, MailRules, Properties};
use crate::support::secrets::Secrets;

/// Our keys that describe a job, and so are properties of its runs.
const DESCRIPTIVE_KEYS: [&str; 3] = ["job.group", "job.description", "job.tracking.url"];

/// A job's settings, and the properties that its runs start with.
#[derive(Clone, Debug)]
pub struct Job {
    /// The values of our own keys.
    pub settings: Arc<JobSettings>,
    /// Keys that are not ours, from the general settings. All jobs share one copy.
    general_properties: Arc<Properties>,
    own_properties: Properties,
}

impl Job {
    /// Keys that are not ours, and those of ours that describe the job.
    pub fn properties(&self) -> Properties {
        let mut properties = Properties::clone(&self.general_properties);
        properties.extend(self.own_properties.clone());
        properties
    }

    /// Reads the settings for jobs that have none of their own.
    pub(super) fn read_general(values: &mut Values, features: Features, secrets: &Secrets) -> Self {
        Self {
            settings: Arc::new(JobSettings::read(values, features)),
            general_properties: Arc::new(masked(&values.index.general.foreign, secrets)),
            own_properties: descriptions(values, secrets),
        }
    }

    /// Reads the settings of the job that `values` is for, given its entries whose keys are not ours.
    pub(super) fn read_own(
        values: &mut Values,
        foreign: &[&Entry],
        general: &Self,
        features: Features,
        secrets: &Secrets,
    ) -> Self {
        let mut own_properties = masked(foreign, secrets);
        own_properties.extend(descriptions(values, secrets));
        Self {
            settings: Arc::new(JobSettings::read(values, features)),
            general_properties: general.general_properties.clone(),
            own_properties,
        }
    }
}

fn masked(entries: &[&Entry], secrets: &Secrets) -> Properties {
    entries.iter().map(|entry| secrets.property(&entry.key, &entry.value)).collect()
}

fn descriptions(values: &mut Values, secrets: &Secrets) -> Properties {
    DESCRIPTIVE_KEYS.iter().filter_map(|key| Some(secrets.property(key, &values.text(key)?))).collect()
}

impl JobSettings {
    fn read(values: &mut Values, features: Features) -> Self {
        use CommitPolicy::{Full, Successful};
        let policies = [("full", Full), ("successful", Successful), ("partial", Successful)];
        let milliseconds_or_interval =
            |text: &str| if text.parse::<u64>().is_ok() { interval(&format!("{text}ms")) } else { interval(text) };
        let metrics = values.is_on("metrics.enabled");
        let history = history_is_on(values, features);
        let mut retention = values.get("job.history.retention", interval);
        // The value that stands in for a bad one could remove runs that this job was meant to keep.
        if values.is_bad("job.history.retention", interval) {
            retention = None;
        }
        Self {
            disabled: values.is_on("disabled"),
            commit_policy: values.get("job.commit.policy", one_of(&policies)).unwrap_or_default(),
            required_tasks: values.get("job.required.tasks", values::whole),
            records_from: values.text("job.records.from"),
            backfill: values.is_on("job.backfill"),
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
        if !is_safe {
            return Err(format!(
                "`{text}` cannot be part of a file name; use up to 64 letters, digits, `.`, `_` or `-`"
            ));
        }
        Ok(format!(".{}", text.trim_start_matches('.')))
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
        return None;
    }
    let metrics = if metrics { format } else { None };
    Some(LogSettings { dir, metrics, suffix: suffix.unwrap_or_default(), traces, max_size })
}
