//! Decides which events belong in a run's log, and passes them to the run and to a collector.

use std::sync::Arc;

use gobblin_core::model::{JobSettings, Level, LogThreshold};
use gobblin_core::settings::Settings;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;

use crate::engine::Unit;

/// What `init()` logs where `RUST_LOG` is not set.
pub(crate) const DEFAULT_DIRECTIVES: &str = "info,opentelemetry=warn";

/// The value of a field of an event.
pub(crate) enum FieldValue {
    Integer(i64),
    Text(String),
}

/// An event or a line of stderr, as a collector gets it. Nothing in it is masked yet.
#[cfg_attr(not(feature = "otlp"), allow(dead_code))]
pub(crate) struct LogEntry<'a> {
    pub level: Level,
    /// The module that logged it. A line of stderr has none.
    pub target: Option<&'a str>,
    pub message: String,
    pub fields: Vec<(&'static str, FieldValue)>,
}

/// Sends entries to a collector. It is called on a pipeline's threads, so it may touch only memory.
pub(crate) trait LogExporter: Send + Sync {
    fn export(&self, unit: &Unit, entry: LogEntry<'_>);
}

pub(crate) struct Logging {
    /// What `RUST_LOG` lets through.
    rust_log: Targets,
    /// The threshold of each job whose events anything would read.
    thresholds: Vec<LogThreshold>,
    /// The threshold for events that belong to no job.
    general: LogThreshold,
    pub exporter: Option<Arc<dyn LogExporter>>,
}

pub(super) fn level_of(level: tracing::Level) -> Level {
    match level {
        tracing::Level::ERROR => Level::Error,
        tracing::Level::WARN => Level::Warn,
        tracing::Level::INFO => Level::Info,
        tracing::Level::DEBUG => Level::Debug,
        _ => Level::Trace,
    }
}

impl Logging {
    pub fn new(settings: &Settings, rust_log: Option<&str>, exporter: Option<Arc<dyn LogExporter>>) -> Self {
        // A directive that names a span or a field cannot be judged by the call site alone, and is passed over.
        let directives = rust_log.unwrap_or(DEFAULT_DIRECTIVES).split(',').map(str::trim);
        let is_plain = |directive: &&str| !directive.is_empty() && !directive.contains(['[', ']']);
        let usable: Vec<_> = directives.filter(is_plain).filter(|text| text.parse::<Targets>().is_ok()).collect();
        let rust_log = if usable.is_empty() { Targets::new() } else { usable.join(",").parse().unwrap_or_default() };
        let mut thresholds = Vec::new();
        for job in settings.own_jobs.values().chain([&settings.any_job]) {
            let threshold = job.settings.log_threshold;
            if (exporter.is_some() || job.settings.keeps_log()) && !thresholds.contains(&threshold) {
                thresholds.push(threshold);
            }
        }
        Self { rust_log, thresholds, general: settings.any_job.settings.log_threshold, exporter }
    }

    /// The same, for a process whose log is the stderr of the program that it runs.
    pub fn without_events(self) -> Self {
        Self { thresholds: Vec::new(), ..self }
    }

    fn passes(&self, threshold: LogThreshold, target: &str, level: tracing::Level) -> bool {
        match threshold {
            LogThreshold::RustLog => level <= tracing::Level::INFO && self.rust_log.would_enable(target, &level),
            LogThreshold::From(least) => level_of(level) >= least,
            LogThreshold::Off => false,
        }
    }

    /// Whether any job wants such events.
    pub fn may_want(&self, target: &str, level: tracing::Level) -> bool {
        self.thresholds.iter().any(|threshold| self.passes(*threshold, target, level))
    }

    /// Whether the job with these settings wants such an event, given that [some job](Self::may_want) does.
    pub fn wants(&self, job: Option<&JobSettings>, target: &str, level: tracing::Level) -> bool {
        let threshold = job.map_or(self.general, |job| job.log_threshold);
        self.thresholds == [threshold] || self.passes(threshold, target, level)
    }

    /// The least grave level that `job.log.level` asks for.
    pub fn deepest_level(&self) -> LevelFilter {
        let has = |level| self.thresholds.contains(&LogThreshold::From(level));
        match (has(Level::Trace), has(Level::Debug)) {
            (true, _) => LevelFilter::TRACE,
            (_, true) => LevelFilter::DEBUG,
            _ => LevelFilter::INFO,
        }
    }

    /// Keeps a line of a program's stderr, whatever its level.
    pub fn keep_stderr(&self, unit: &Unit, level: Level, text: String) {
        if unit.run().is_none_or(|run| run.info.start.settings.log_threshold == LogThreshold::Off) {
            return;
        }
        if let Some(exporter) = &self.exporter {
            exporter.export(unit, LogEntry { level, target: None, message: text.clone(), fields: Vec::new() });
        }
        unit.log(level, text, true);
    }
}
