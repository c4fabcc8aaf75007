//! Chosen columns of a list of runs, for a table, CSV or JSON.

use std::io::{self, Write};
use std::sync::Arc;

use gobblin_core::model::{RunRecord, report};
use gobblin_core::support::text;
use serde_json::{Map, Value};

use super::display;

pub const CSV_COLUMNS: &str = "job id,job name,job state,lost,start time,duration,tasks,records,bytes,host,exception";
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
            (_, Value::Null) => String::new(),
            (_, Value::String(text)) => text,
            (_, other) => other.to_string(),
        }
    }
}

pub struct Columns<'a> {
    columns: Vec<(&'a str, Source)>,
    runs: &'a [Arc<RunRecord>],
}

impl<'a> Columns<'a> {
    /// `names` are separated by commas. Each is a key of the report, or else a property, or else a counter.
    pub fn new(names: &'a str, runs: &'a [Arc<RunRecord>]) -> Self {
        let report = runs.first().map(report_of).unwrap_or_default();
        let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
        Self { columns: names.map(|name| (name, Source::of(name, runs, &report))).collect(), runs }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(name, _)| *name)
    }

    /// The names that none of the runs has.
    pub fn unknown(&self) -> impl Iterator<Item = &str> {
        let is_unknown = |source: &Source| matches!(source, Source::Unknown) && !self.runs.is_empty();
        self.columns.iter().filter(move |(_, source)| is_unknown(source)).map(|(name, _)| *name)
    }

    pub fn to_json(&self) -> Vec<Map<String, Value>> {
        let row =
            |report: Value| self.columns.iter().map(|(name, source)| ((*name).into(), source.value(&report))).collect();
        self.runs.iter().map(report_of).map(row).collect()
    }

    /// For each run, the text of each cell as people read it, and whether that is a figure.
    pub fn cells(&self) -> impl Iterator<Item = Vec<(String, bool)>> {
        self.runs.iter().map(|run| {
            let report = report_of(run);
            let cell = |(_, source): &(&str, Source)| {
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

    pub fn write_csv(&self, out: &mut impl Write) -> io::Result<()> {
        let time = |epoch_ms| display::local(epoch_ms, "%Y-%m-%dT%H:%M:%S%.3f%:z");
        let mut table = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
        table.write_record(self.names().map(as_text))?;
        for report in self.runs.iter().map(report_of) {
            table.write_record(
                self.columns.iter().map(|(_, source)| as_text(&source.plain_text(source.value(&report), time))),
            )?;
        }
        let bytes = table.into_inner().map_err(csv::IntoInnerError::into_error)?;
        // Without the mark, Excel takes UTF-8 for its locale's code page.
        if !bytes.is_ascii() {
            out.write_all("\u{feff}".as_bytes())?;
        }
        out.write_all(&bytes)
    }
}

/// A cell that no spreadsheet takes for a formula, and no terminal for a command.
fn as_text(cell: &str) -> String {
    let cell = Vec::from_iter(display::lines(cell)).join("\n");
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) && !is_number;
    if is_formula { format!("'{cell}") } else { cell }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_and_numbers_stay_numbers() {
        let cells = ["=1+1", "\t@SUM(A1)", "\r=1", "\n+A1", "-2+3", "-inf", "-1", "a=b"].map(as_text);
        assert_eq!(cells, ["'=1+1", "'    @SUM(A1)", "\\r=1", "'\n+A1", "'-2+3", "'-inf", "-1", "a=b"]);
    }
}
