//! How figures, times and states look on a terminal.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use gobblin_core::model::{RunRecord, State, ids};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const HEADING: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();

/// Standard output, which drops colours unless it is a terminal.
pub fn stdout() -> impl Write {
    io::BufWriter::new(anstream::stdout().lock())
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let json = serde_json::to_string_pretty(value)?;
    // JSON lets these through as they are, but a terminal may obey them.
    let mut out = io::BufWriter::new(io::stdout().lock());
    for piece in json.split_inclusive(|c| matches!(c, '\u{7f}'..='\u{9f}')) {
        match piece.chars().next_back().filter(|c| matches!(c, '\u{7f}'..='\u{9f}')) {
            Some(c) => write!(out, "{}\\u{:04x}", &piece[..piece.len() - c.len_utf8()], c as u32)?,
            None => out.write_all(piece.as_bytes())?,
        }
    }
    writeln!(out)?;
    out.flush()
}

pub fn style_of(state: State) -> Style {
    match state {
        State::Failed => BAD,
        State::Cancelled => AnsiColor::Yellow.on_default(),
        State::Running => AnsiColor::Cyan.on_default(),
        _ => GOOD,
    }
}

pub fn state_of(run: &RunRecord) -> String {
    format!("{}{}", run.state, if run.lost { " (lost)" } else { "" })
}

/// Local time, with its offset.
pub fn time(epoch_ms: i64) -> String {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    let local = Timestamp::from_millisecond(epoch_ms).unwrap_or_default().to_zoned_datetime(ZONE.clone());
    local.strftime("%Y-%m-%d %H:%M:%S %:z").to_string()
}

pub fn ago(epoch_ms: i64) -> String {
    match (ids::now_ms() - epoch_ms) / 1000 {
        ..60 => "just now".into(),
        seconds @ ..7200 => format!("{}m ago", seconds / 60),
        seconds @ ..172_800 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}

/// A line that shows long work on stderr, if that is a terminal. It goes when it is dropped.
pub fn spinner(message: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(message.to_owned());
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner
}
