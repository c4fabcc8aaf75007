//! How figures, times and states look on a terminal.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use gobblin_core::model::{JobId, RunRecord, State, ids};
use gobblin_core::support::{errors, text};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::ser::SerializeMap;

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const HEADING: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();

/// Standard output, which drops colours unless it is a terminal.
pub fn stdout() -> impl Write {
    io::BufWriter::new(anstream::stdout().lock())
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    write_json(&mut out, &serde_json::to_string_pretty(value)?)?;
    writeln!(out)?;
    out.flush()
}

/// Writes the text of JSON, and escapes the control characters that JSON allows but a terminal may obey.
pub fn write_json(out: &mut impl Write, json: &str) -> io::Result<()> {
    let mut written = 0;
    for (at, control) in json.char_indices().filter(|(_, c)| matches!(c, '\u{7f}'..='\u{9f}')) {
        write!(out, "{}\\u{:04x}", &json[written..at], u32::from(control))?;
        written = at + control.len_utf8();
    }
    out.write_all(&json.as_bytes()[written..])
}

pub fn style_of(state: State) -> Style {
    match state {
        State::Failed => BAD,
        State::Cancelled => WARNING,
        State::Running => AnsiColor::Cyan.on_default(),
        _ => GOOD,
    }
}

/// Such as `FAILED (lost)`.
pub fn state(state: State, is_lost: bool) -> String {
    format!("{state}{}", if is_lost { " (lost)" } else { "" })
}

pub fn state_of(run: &RunRecord) -> String {
    let backfill = if run.settings.backfill { " (backfill)" } else { "" };
    format!("{}{backfill}", state(run.state, run.lost))
}

/// The lines of a user's text, with nothing in them that could steer a terminal.
pub fn lines(text: &str) -> impl Iterator<Item = String> {
    text.lines().map(|line| text::printable(&line.replace('\t', "    ")).into_owned())
}

/// The line that names an error, short enough for a row.
pub fn headline(error: Option<&str>) -> String {
    text::clip(&errors::headline(error.unwrap_or_default()), 400).into_owned()
}

/// Local time, in a format of `strftime`.
pub fn local(epoch_ms: i64, format: &str) -> String {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    let local = Timestamp::from_millisecond(epoch_ms).unwrap_or_default().to_zoned_datetime(ZONE.clone());
    local.strftime(format).to_string()
}

/// Local time, with its offset.
pub fn time(epoch_ms: i64) -> String {
    local(epoch_ms, "%Y-%m-%d %H:%M:%S %:z")
}

/// How much `after` differs from `before`, such as `-103 (-0.2%)`. `show` gives the difference its unit.
pub fn change(before: u64, after: u64, show: fn(u64) -> String) -> String {
    if before == after {
        return "0".into();
    }
    let sign = if after < before { '-' } else { '+' };
    let difference = before.abs_diff(after);
    let percent = difference as f64 * 100.0 / before as f64;
    let share = match percent {
        _ if before == 0 => String::new(),
        ..0.05 => " (<0.1%)".into(),
        _ => format!(" ({sign}{percent:.1}%)"),
    };
    format!("{sign}{}{share}", show(difference))
}

/// How long ago a time was. The history gives 0 for a time that it cannot know.
pub fn ago(epoch_ms: i64) -> String {
    if epoch_ms == 0 {
        return "unknown".into();
    }
    let seconds = ids::now_ms().saturating_sub(epoch_ms) / 1000;
    let amount = match seconds.abs() {
        ..60 => return "just now".into(),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    if seconds > 0 { format!("{amount} ago") } else { format!("{amount} in the future") }
}

/// A line that shows long work on stderr, if that is a terminal. It goes when it is dropped.
pub fn spinner(message: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(message.to_owned());
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner
}

/// Writes a job as the keys `job name` and `labels`, for a field that is flattened.
pub fn job_keys<S: serde::Serializer>(job: &JobId, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(Some(2))?;
    map.serialize_entry("job name", &job.name)?;
    map.serialize_entry("labels", &job.labels)?;
    map.end()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_loss_never_reads_as_none() {
        let pairs = [(55_897, 55_794), (1_000_000, 999_999), (10, 25), (7, 7), (7, 0), (0, 7)];
        let changes = pairs.map(|(before, after)| change(before, after, text::grouped));
        assert_eq!(changes, ["-103 (-0.2%)", "-1 (<0.1%)", "+15 (+150.0%)", "0", "-7 (-100.0%)", "+7"]);
    }
}
