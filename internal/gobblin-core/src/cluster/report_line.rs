//! The JSON lines with which a program beneath `gobblin exec` tells of its work.

use std::time::{Duration, SystemTime};

use serde_json::{Map, Value};

use crate::model::{Expected, State, Watermarks, ids};
use crate::support::text;

/// Holds the path of the file to which they are appended.
pub const VARIABLE: &str = "GOBBLIN_REPORT";

pub const MAX_LINE_BYTES: usize = 1 << 20;

/// From 1973 to 2191. A time of today in seconds or in microseconds lies outside, and any end fits into the 64 bits
/// of nanoseconds that OTLP has.
const START_RANGE_MS: std::ops::Range<f64> = 1e11..7e12;
/// About 30 years.
const DURATION_RANGE_MS: std::ops::Range<f64> = 0.0..1e12;
/// Floating point has every whole number below this.
const EXACT_FLOATS: f64 = (1_u64 << 53) as f64;

/// What one line says. Counts are increments.
#[derive(Debug, Default, PartialEq)]
pub struct ReportLine {
    pub stage: Option<String>,
    pub task: Option<String>,
    /// Tells apart tasks or stages of one name that run side by side.
    pub id: Option<String>,
    pub attempt: Option<u32>,
    /// Never `Committed`.
    pub state: Option<State>,
    pub error: Option<String>,
    pub start: Option<SystemTime>,
    pub duration: Option<Duration>,
    pub records: u64,
    pub bytes: u64,
    pub counts: Vec<(String, u64)>,
    pub cursor: Option<String>,
    pub checkpoint: Option<String>,
    pub watermarks: Watermarks,
    pub expected: Expected,
    pub properties: Vec<(String, String)>,
}

/// Reads a line without its `\n`. A blank one gives `None`. An error says what is wrong, and quotes no value.
pub fn parse(line: &[u8]) -> Result<Option<ReportLine>, String> {
    if line.len() > MAX_LINE_BYTES {
        return Err(format!("it is longer than {}", text::size(MAX_LINE_BYTES as u64)));
    }
    let line = match std::str::from_utf8(line) {
        // UTF-16 of plain letters is valid UTF-8.
        Ok(line) if !line.contains('\0') => line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'),
        _ => return Err("it is not text in UTF-8".into()),
    };
    if line.is_empty() {
        return Ok(None);
    }
    let object: Map<String, Value> = serde_json::from_str(line).map_err(|error| {
        let column = error.column().max(1);
        format!("its JSON goes wrong at column {column}; write one whole object on each line, as `jq -c` does")
    })?;
    let mut parsed = ReportLine::default();
    for (key, value) in object.into_iter().filter(|(_, value)| !value.is_null()) {
        parsed.set(&key, value).map_err(|problem| format!("`{}` {problem}", text::clip(&key, 50)))?;
    }
    let is_of_part = parsed.task.is_some() || parsed.stage.is_some();
    let needs_part =
        parsed.id.is_some() || parsed.attempt.is_some() || parsed.start.is_some() || parsed.duration.is_some();
    if needs_part && !is_of_part {
        return Err("`id`, `attempt`, `start` and `duration` need a `task` or a `stage`".into());
    }
    Ok(Some(parsed))
}

type Problem = &'static str;

impl ReportLine {
    fn set(&mut self, key: &str, value: Value) -> Result<(), Problem> {
        match key {
            "stage" => self.stage = Some(name(value)?.trim().to_owned()),
            "task" => self.task = Some(name(value)?),
            "id" => self.id = Some(exact_text(value)?),
            "attempt" => {
                let attempt = integer(&value).filter(|attempt| *attempt > 0);
                self.attempt = Some(attempt.ok_or("must be a whole number from 1")?);
            }
            "state" => self.state = Some(state(&value)?),
            "error" => self.error = Some(any_text(value)).filter(|error| !error.is_empty()),
            "start" => {
                let start_ms = number(&value).filter(|start_ms| START_RANGE_MS.contains(start_ms));
                self.start = Some(ids::system_time(start_ms.ok_or("must be in milliseconds since 1970")? as i64));
            }
            "duration" => {
                let duration_ms = number(&value).filter(|duration_ms| DURATION_RANGE_MS.contains(duration_ms));
                let duration_ms = duration_ms.ok_or("must be in milliseconds, 0 or more")?;
                self.duration = Some(Duration::from_micros((duration_ms * 1000.0).round() as u64));
            }
            "records" => self.records = count(&value)?,
            "bytes" => self.bytes = count(&value)?,
            "counts" => {
                for (name, amount) in entries(value)? {
                    self.counts.push((name, integer(&amount).ok_or("must have whole numbers, 0 or more")?));
                }
            }
            "cursor" => self.cursor = Some(exact_text(value)?),
            "checkpoint" => self.checkpoint = Some(exact_text(value)?),
            "low_watermark" => self.watermarks.low = Some(watermark(&value)?),
            "high_watermark" => self.watermarks.high = Some(watermark(&value)?),
            "expected_records" => self.expected.records = Some(count(&value)?),
            "expected_bytes" => self.expected.bytes = Some(count(&value)?),
            "expected_tasks" => self.expected.tasks = Some(count(&value)?),
            "properties" => self.properties.extend(entries(value)?.map(|(key, value)| (key, any_text(value)))),
            _ => return Err("is no key of such a line; put keys of your own in `properties` or `counts`"),
        }
        Ok(())
    }
}

fn entries(value: Value) -> Result<impl Iterator<Item = (String, Value)>, Problem> {
    match value {
        Value::Object(object) => Ok(object.into_iter().filter(|(_, value)| !value.is_null())),
        _ => Err("must be an object"),
    }
}

fn any_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// Other numbers would not come back as they were written.
fn exact_text(value: Value) -> Result<String, Problem> {
    if value.is_string() || value.is_i64() || value.is_u64() {
        Ok(any_text(value))
    } else {
        Err("must be a text or a whole number of 64 bits; put it in quotes")
    }
}

fn name(value: Value) -> Result<String, Problem> {
    let name = exact_text(value)?;
    if name.trim().is_empty() { Err("is empty") } else { Ok(name) }
}

fn state(value: &Value) -> Result<State, Problem> {
    let word = value.as_str().unwrap_or_default().trim();
    [State::Running, State::Successful, State::Failed, State::Cancelled]
        .into_iter()
        .find(|state| state.as_str().eq_ignore_ascii_case(word))
        .ok_or("must be running, successful, failed or cancelled")
}

/// Shell scripts often put a number in quotes.
fn number(value: &Value) -> Option<f64> {
    match value {
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_f64(),
    }
}

/// Some languages write 500 as `500.0`.
fn integer<T: TryFrom<i128>>(value: &Value) -> Option<T> {
    let integer = match value {
        Value::String(text) => text.trim().parse().ok()?,
        Value::Number(number) if number.is_f64() => {
            number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < EXACT_FLOATS)? as i128
        }
        Value::Number(number) => number.as_i128()?,
        _ => return None,
    };
    T::try_from(integer).ok()
}

fn count(value: &Value) -> Result<u64, Problem> {
    integer(value).ok_or("must be a whole number, 0 or more")
}

fn watermark(value: &Value) -> Result<i64, Problem> {
    integer(value).ok_or("must be a whole number of 64 bits")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_as_people_write_them() {
        let expected =
            ReportLine { task: Some("7".into()), records: 500, state: Some(State::Failed), ..ReportLine::default() };
        for line in [
            r#"{"task":"7","records":500,"state":"failed"}"#,
            "\u{feff} { \"task\": 7, \"records\": 500.0, \"state\": \"FAILED\", \"cursor\": null }\r",
            r#"{"task":"7","records":"    500","state":"Failed","error":""}"#,
            r#"{"task":"7","records":5e2,"state":"failed","counts":{"rejected":null}}"#,
        ] {
            assert_eq!(parse(line.as_bytes()).unwrap().as_ref(), Some(&expected), "{line}");
        }
        assert_eq!(parse("\u{feff} \t\r".as_bytes()), Ok(None));
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_reason() {
        let cases: [(&[u8], _); 14] = [
            (b"{", "one whole object on each line"),
            (b"[1]", "one whole object on each line"),
            (b"{}{}", "column 3"),
            (b"{\0}\0", "UTF-8"),
            (b"{\"cursor\":\"\xe9\"}", "UTF-8"),
            (br#"{"recrods":1}"#, "`recrods` is no key"),
            (br#"{"records":-1}"#, "`records` must be a whole number"),
            (br#"{"records":"1.000"}"#, "`records` must be a whole number"),
            (br#"{"high_watermark":9007199254740993.0}"#, "whole number of 64 bits"),
            (br#"{"cursor":1.10}"#, "put it in quotes"),
            (br#"{"task":" "}"#, "`task` is empty"),
            (br#"{"task":"eu","start":1798233901}"#, "milliseconds"),
            (br#"{"task":"eu","start":99999999999999}"#, "milliseconds"),
            (br#"{"attempt":2}"#, "need a `task` or a `stage`"),
        ];
        for (line, reason) in cases {
            let problem = parse(line).unwrap_err();
            assert!(problem.contains(reason), "{problem}");
        }
    }
}
