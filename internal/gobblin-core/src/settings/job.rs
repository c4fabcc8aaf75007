//! The settings that each job may have its own values of.

use std::sync::Arc;

use super::alerts::RuleInUse;
use super::channel;
use super::entry::Entry;
use super::features::Features;
use super::findings::Findings;
use super::index::Section;
use super::values::{self, Values, flag, interval, one_of};
use crate::model::{
    AlertRules, CommitPolicy, Expectation, JobSettings, Level, LogFormat, LogLimits, LogSettings, LogThreshold,
    MailRules, Properties, parse_label, split_label_list,
};
use crate::support::secrets::{MASK, Secrets};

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
    /// `job.labels` as it is written, the weakest first.
    pub(super) labels: Vec<(String, String)>,
}

impl Job {
    /// Keys that are not ours, and those of ours that describe the job.
    pub fn properties(&self) -> Properties {
        let mut properties = Properties::clone(&self.general_properties);
        properties.extend(self.own_properties.clone());
        properties
    }

    pub fn has_property(&self, key: &str) -> bool {
        self.own_properties.contains_key(key) || self.general_properties.contains_key(key)
    }

    /// Reads the settings for jobs that have none of their own.
    pub(super) fn read_general(values: &mut Values, features: Features, secrets: &Secrets) -> Self {
        Self {
            settings: Arc::new(JobSettings::read(values, features)),
            general_properties: Arc::new(masked(&values.index.general.foreign, secrets)),
            own_properties: descriptions(values, secrets),
            labels: read_labels(&values.index.general.labels, values.findings),
        }
    }

    /// Reads the settings of the job that `values` is for, whose own entries are `section`.
    pub(super) fn read_own(
        values: &mut Values,
        section: &Section<'_>,
        general: &Self,
        features: Features,
        secrets: &Secrets,
    ) -> Self {
        let mut own_properties = masked(&section.foreign, secrets);
        own_properties.extend(descriptions(values, secrets));
        Self {
            settings: Arc::new(JobSettings::read(values, features)),
            general_properties: general.general_properties.clone(),
            own_properties,
            labels: [general.labels.clone(), read_labels(&section.labels, values.findings)].concat(),
        }
    }
}

fn read_labels(entries: &[&Entry], findings: &mut Findings) -> Vec<(String, String)> {
    let mut labels = Vec::new();
    for entry in entries {
        if let Some(problem) = entry.flaw() {
            findings.fault(entry.job.as_deref(), format!("{entry}: {problem}"));
        }
        for item in split_label_list(&entry.value) {
            match parse_label(&item) {
                Ok(label) => labels.push(label),
                Err(fix) => {
                    findings.fault(entry.job.as_deref(), format!("{entry}: `{item}` is no label; {fix}"));
                    // A program that goes on past the fault must not share a job with one that has no such label.
                    labels.push(("unreadable".to_owned(), item));
                }
            }
        }
    }
    labels
}

fn masked(entries: &[&Entry], secrets: &Secrets) -> Properties {
    entries
        .iter()
        .map(|entry| secrets.property(&entry.key, if entry.is_secret() { MASK } else { &entry.value }))
        .collect()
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
        let (rules, rules_in_use) = AlertRules::read(values, features);
        let mut settings = Self {
            disabled: values.is_on("disabled"),
            commit_policy: values.get("job.commit.policy", one_of(&policies)).unwrap_or_default(),
            required_tasks: values.get("job.required.tasks", values::whole),
            records_from: values.text("job.records.from"),
            backfill: values.is_on("job.backfill"),
            partitions_cron: read_partitions_cron(values, features),
            metrics,
            report_interval: values.get("metrics.report.interval", milliseconds_or_interval).unwrap_or_default(),
            logs: read_logs(values, metrics, features),
            history,
            heartbeat: values.get("job.heartbeat.interval", interval).unwrap_or_default(),
            retention,
            log_threshold: values.get("job.log.level", log_threshold).unwrap_or_default(),
            log_limits: read_log_limits(values),
            mail: MailRules::read(values, features, &rules),
            channels: Some(channel::subscribers(values).filter(|channel| rules.go_to(&channel.name)).collect()),
            zone: if history { (features.local_zone)() } else { None },
            alerts: None,
            reporter: None,
        };
        settings.check_rules(values, &rules, rules_in_use);
        settings.check_zone(values, &rules);
        settings.alerts = Some(rules).filter(|rules| *rules != AlertRules::default());
        settings
    }

    /// Asks for the zone of a cron schedule, if no other host could follow this one's.
    fn check_zone(&self, values: &mut Values, rules: &AlertRules) {
        let key = match (&rules.expected, &rules.deadline) {
            (Some(Expectation::Cron(_)), _) => "alert.expected.cron",
            (_, Some(_)) => "alert.deadline.cron",
            _ => return,
        };
        let has_zone = rules.zone.is_some() || self.zone.is_some();
        if let Some(entry) = values.entry(key).filter(|_| self.history && !has_zone) {
            values.findings.warn(format!(
                "{entry} may be read in the wrong time zone, as this system's has no name; set alert.expected.zone to \
                 an IANA name, such as Europe/Berlin"
            ));
        }
    }

    /// Finds the rules that cannot work, and those that nobody would hear of.
    fn check_rules(&self, values: &mut Values, rules: &AlertRules, mut in_use: Vec<RuleInUse>) {
        let mail = self.mail.clone().unwrap_or_default();
        let has_channel = channel::names(values).iter().any(|name| rules.go_to(name));
        let others = [
            ("email.recovery.enabled", mail.recovery),
            ("job.max.failures", rules.max_failures > Some(1) && (mail.alerts || has_channel)),
            ("email.alert.repeat.interval", !mail.repeat_interval.is_zero() && mail.alerts),
        ];
        in_use.extend(others.into_iter().filter(|(_, is_in_use)| *is_in_use).map(|(key, _)| (key.to_owned(), true)));
        // With history a rule shows on the pages, which is a use of its own. Addresses show that mail was meant.
        let is_unheard = !has_channel && (!self.history || values.entry("email.tos").is_some());
        for (key, needs_history) in in_use {
            if needs_history && !self.history {
                values.fault(&key, "this rule needs earlier runs, but history is off; turn on the Cargo feature `history` and job.history.store.enabled");
            } else if let (true, None, Some(entry)) =
                (is_unheard, values.entry("email.alert.enabled"), values.entry(&key))
            {
                values
                    .findings
                    .warn(format!("{entry} does nothing until email.alert.enabled=true, or a channel is set up"));
            }
        }
    }
}

fn read_partitions_cron(values: &mut Values, features: Features) -> Option<String> {
    const KEY: &str = "job.partitions.cron";
    let is_withdrawn = values.entry(KEY).is_none() && !values.index.keys_under(values.section, KEY).is_empty();
    if is_withdrawn { Some(String::new()) } else { values.get(KEY, features.check_cron) }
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
    let has_place = features.default_database || values.entry(URL).is_some();
    if features.history && !has_place && switch == Some(true) {
        values.fault(SWITCH, format_args!("no database is compiled in; set {URL} to that of a `gobblin serve`"));
    }
    features.history && has_place && switch.unwrap_or(true)
}

fn log_threshold(text: &str) -> Result<LogThreshold, String> {
    match Level::parse(text) {
        Some(level) => Ok(LogThreshold::From(level)),
        None if text.eq_ignore_ascii_case("off") => Ok(LogThreshold::Off),
        None => Err(format!("`{text}` is no level; write one of error, warn, info, debug, trace, off")),
    }
}

fn read_log_limits(values: &mut Values) -> LogLimits {
    // A whole log is read into memory to be shown.
    let size = |text: &str| match text.parse::<bytesize::ByteSize>() {
        Ok(size) if (1000..=64 << 20).contains(&size.0) => Ok(size.0 as usize),
        _ => Err(format!("`{text}` is not a size from 1kB to 64MiB; write it like 256KiB or 4MiB")),
    };
    let count =
        |text: &str| text.parse().map_err(|_| format!("`{text}` is no number of runs; write it in digits only"));
    let usual = LogLimits::default();
    LogLimits {
        max_size: values.get("job.log.max.size", size).unwrap_or(usual.max_size),
        keep: values.get("job.log.keep", count).unwrap_or(usual.keep),
    }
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
