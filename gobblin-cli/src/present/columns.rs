//! Chosen columns of a list of runs, for a table, CSV or JSON.

use std::io;
use std::sync::Arc;

use gobblin_core::model::{RunRecord, label_list, report};
use gobblin_core::support::text;
use serde_json::{Map, Value};

use super::{csv, display};

pub const CSV_COLUMNS: &str =
    "job id,job name,job state,lost,start time,duration,tasks,records,bytes,host,exception,labels,partition";
/// Short names for keys of the report. A property or a counter of such a name comes first.
const ALIASES: [(&str, &str); 6] = [
    ("id", "job id"),
    ("job", "job name"),
    ("state", "job state"),
    ("start", "start time"),
    ("end", "end time"),
    ("error", "exception"),
];

enum Source {
    Report(String),
    Property(String),
    Counter(String),
    Unknown,
}

/// A report's own keys, with their values.
fn report_of(run: &Arc<RunRecord>) -> Value {
    serde_json::to_value(report::without_tasks(run.clone())).unwrap_or_default()
}

impl Source {
    fn of(name: &str, runs: &[Arc<RunRecord>], report: &Value) -> Self {
        let key = name.to_lowercase().replace(['_', '-'], " ");
        if report.get(&key).is_some() {
            Self::Report(key)
        } else if runs.iter().any(|run| run.properties.contains_key(name)) {
            Self::Property(name.into())
        } else if runs.iter().any(|run| run.progress.counts.named.contains_key(name)) {
            Self::Counter(name.into())
        } else if let Some(key) = name.strip_prefix("properties.") {
            Self::Property(key.into())
        } else if let Some(name) = name.strip_prefix("counters.") {
            Self::Counter(name.into())
        } else {
            ALIASES
                .iter()
                .find(|(alias, _)| *alias == key)
                .map_or(Self::Unknown, |(_, key)| Self::Report((*key).into()))
        }
    }

    fn value(&self, report: &Value) -> Value {
        match self {
            Self::Report(key) => report[key].clone(),
            Self::Property(key) => report["properties"][key].clone(),
            Self::Counter(name) => report["counters"].get(name).cloned().unwrap_or(0.into()),
            Self::Unknown => Value::Null,
        }
    }

    fn key(&self) -> &str {
        if let Self::Report(key) = self { key } else { "" }
    }

    /// The text of a value that is not for a table only. `time` shows epoch milliseconds.
    fn plain_text(&self, value: Value, time: fn(i64) -> String) -> String {
        match (self.key(), value) {
            ("start time" | "end time", value) => value.as_i64().filter(|ms| *ms != 0).map(time).unwrap_or_default(),
            ("labels", Value::Object(labels)) => {
                label_list(labels.iter().map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default())))
            }
            (_, Value::Null) => String::new(),
            (_, Value::String(text)) => text,
            (_, other) => other.to_string(),
        }
    }
}

pub struct Columns {
    columns: Vec<(String, Source)>,
    has_seen_runs: bool,
}

impl Columns {
    /// `names` are separated by commas. Each is a key of the report, or else a property or a counter of `runs`.
    pub fn new(names: &str, runs: &[Arc<RunRecord>]) -> Self {
        let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
        let mut columns =
            Self { columns: names.map(|name| (name.into(), Source::Unknown)).collect(), has_seen_runs: false };
        columns.look_among(runs);
        columns
    }

    /// Looks for the names that no run has had so far.
    pub fn look_among(&mut self, runs: &[Arc<RunRecord>]) {
        let Some(report) = runs.first().map(report_of) else { return };
        self.has_seen_runs = true;
        for (name, source) in self.columns.iter_mut().filter(|(_, source)| matches!(source, Source::Unknown)) {
            *source = Source::of(name, runs, &report);
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(name, _)| name.as_str())
    }

    /// The names that none of the runs has.
    pub fn unknown(&self) -> impl Iterator<Item = &str> {
        let unknown = self.columns.iter().filter(|(_, source)| matches!(source, Source::Unknown) && self.has_seen_runs);
        unknown.map(|(name, _)| name.as_str())
    }

    pub fn to_json(&self, runs: &[Arc<RunRecord>]) -> Vec<Map<String, Value>> {
        let row =
            |report: Value| self.columns.iter().map(|(name, source)| (name.clone(), source.value(&report))).collect();
        runs.iter().map(report_of).map(row).collect()
    }

    /// For each run, the text of each cell as people read it, and whether that is a figure.
    pub fn cells(&self, runs: &[Arc<RunRecord>]) -> impl Iterator<Item = Vec<(String, bool)>> {
        runs.iter().map(|run| {
            let report = report_of(run);
            let cell = |(_, source): &(String, Source)| {
                let value = source.value(&report);
                match (source.key(), value.as_u64()) {
                    ("job state", _) => (display::state_of(run), false),
                    ("exception", _) => (display::headline(run.error.as_deref()), false),
                    ("duration" | "cpu time", Some(ms)) => (text::milliseconds(ms), true),
                    ("bytes" | "peak memory", Some(bytes)) => (text::size(bytes), true),
                    ("start time" | "end time" | "process id" | "low watermark" | "high watermark", _) | (_, None) => {
                        (source.plain_text(value, display::time), false)
                    }
                    (_, Some(count)) => (text::grouped(count), true),
                }
            };
            self.columns.iter().map(cell).collect()
        })
    }

    /// A line of CSV for each run.
    pub fn csv_rows(&self, runs: &[Arc<RunRecord>]) -> io::Result<String> {
        let row = |report: Value| {
            Vec::from_iter(self.columns.iter().map(|(_, source)| source.plain_text(source.value(&report), csv::time)))
        };
        csv::lines(runs.iter().map(report_of).map(row))
    }

    /// The names and those lines.
    pub fn csv(&self, runs: &[Arc<RunRecord>]) -> io::Result<String> {
        Ok(csv::lines([self.names()])? + &self.csv_rows(runs)?)
    }
}
