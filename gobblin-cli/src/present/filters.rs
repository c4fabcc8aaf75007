//! Parses the filters that the command line and the web server share.

use gobblin_core::model::{Level, MAX_LABEL_VALUE_LEN, State, ids, state};
use gobblin_core::settings::parse_duration;
use gobblin_core::support::text;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// Parses a state that a run can be in.
pub fn run_state(name: &str) -> Result<State, String> {
    match state::parse(name) {
        None | Some(State::Successful) => Err("a run is running, committed, failed or cancelled".into()),
        Some(state) => Ok(state),
    }
}

/// Parses an age or a time into epoch milliseconds. A time without an offset is local.
pub fn time(text: &str) -> Result<i64, String> {
    if let Ok(age) = parse_duration(text) {
        return Ok(ids::now_ms().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX)));
    }
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(time.as_millisecond());
    }
    if let Ok(local) = text.parse::<DateTime>()
        && let Ok(zoned) = local.to_zoned_datetime(TimeZone::system())
    {
        return Ok(zoned.timestamp().as_millisecond());
    }
    Err("write a duration such as 7d or 12h, a date such as 2026-03-01, or a time such as 2026-03-01T08:00".into())
}

/// As [`time`], with `all` for a time before every run.
pub fn since(text: &str) -> Result<i64, String> {
    if text == "all" { Ok(i64::MIN + 1) } else { time(text) }
}

/// Parses `KEY=VALUE`, and shortens each as it would have been when it was stored.
pub fn property(pair: &str) -> Result<(String, String), String> {
    match pair.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((text::clip(key.trim(), text::KEY_LIMIT).into(), text::clip(value, text::VALUE_LIMIT).into()))
        }
        _ => Err("write KEY=VALUE, such as region=eu or host=etl-2".into()),
    }
}

/// Shortens a partition as it would have been when it was stored.
pub fn partition(name: &str) -> Result<String, String> {
    match name.trim() {
        "" => Err("write a date or a name, such as 2026-12-01".into()),
        name => Ok(text::clip(name, MAX_LABEL_VALUE_LEN).into()),
    }
}

pub fn level(name: &str) -> Result<Level, String> {
    Level::parse(name.trim()).ok_or_else(|| "a level is trace, debug, info, warn or error".into())
}
