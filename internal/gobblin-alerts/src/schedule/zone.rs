//! Time zones, as text that another host can follow.

use jiff::civil::Weekday;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};

/// A zone is stored with each run.
const MAX_LEN: usize = 100;

/// Checks `alert.expected.zone`.
pub fn check_zone(name: &str) -> Result<String, String> {
    if named(name).is_some() {
        return Ok(name.to_owned());
    }
    let wanted = name.to_lowercase().replace(' ', "_");
    let likeness = |known: &String| {
        let known = known.to_lowercase();
        let city = known.rsplit('/').next().unwrap_or_default();
        strsim::normalized_damerau_levenshtein(&known, &wanted)
            .max(strsim::normalized_damerau_levenshtein(city, &wanted))
    };
    let known = jiff::tz::db().available().map(|known| known.to_string()).map(|known| (likeness(&known), known));
    let fix = match known.filter(|(likeness, _)| *likeness > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, nearest)) => format!("did you mean {nearest}?"),
        None => "write its IANA name, such as Europe/Berlin or UTC".to_owned(),
    };
    Err(format!("`{name}` is not a time zone; {fix}"))
}

/// A host's own zones may lack a name that another host has, such as `US/Eastern`.
fn named(name: &str) -> Option<TimeZone> {
    TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name)).ok()
}

/// This process's zone: its IANA name, or else its POSIX rule. `None` if it has neither.
pub fn local_zone() -> Option<String> {
    let zone = system_zone();
    // A host's zone that is mounted on a container's /etc/localtime lands in the file that this links to, Etc/UTC.
    let is_misnamed = zone.iana_name().is_some_and(|name| name.ends_with("UTC")) && !agree(&zone, &TimeZone::UTC);
    let text = match DateTimePrinter::new().time_zone_to_string(&zone) {
        Ok(name_or_rule) if !is_misnamed => name_or_rule,
        _ => rule_in_system_file().filter(|rule| TimeZone::posix(rule).is_ok_and(|by_rule| agree(&zone, &by_rule)))?,
    };
    (text.len() <= MAX_LEN).then_some(text)
}

/// A system that names no zone keeps UTC.
fn system_zone() -> TimeZone {
    TimeZone::try_system().unwrap_or(TimeZone::UTC)
}

/// The last line of a zone's file is the POSIX rule for the times after those that the file lists.
fn rule_in_system_file() -> Option<String> {
    let path = std::env::var("TZ").unwrap_or_else(|_| "/etc/localtime".to_owned());
    let file = std::fs::read(path.trim_start_matches(':')).ok()?;
    let rule = file.strip_suffix(b"\n")?.rsplit(|byte| *byte == b'\n').next()?;
    String::from_utf8(rule.to_vec()).ok()
}

/// Whether two zones show the same time now, and at their next changes.
fn agree(a: &TimeZone, b: &TimeZone) -> bool {
    const CHANGES: usize = 4;
    let now = Timestamp::now();
    let changes = a.following(now).take(CHANGES).chain(b.following(now).take(CHANGES));
    changes.map(|change| change.timestamp()).chain([now]).all(|time| a.to_offset(time) == b.to_offset(time))
}

/// The zone of this name or POSIX rule, or else this process's.
pub fn zone_or_local(text: Option<&str>) -> TimeZone {
    text.and_then(|text| named(text).or_else(|| TimeZone::posix(text).ok())).unwrap_or_else(system_zone)
}

fn in_zone(time_ms: i64, zone: &TimeZone) -> ZonedDateTime {
    Timestamp::from_millisecond(time_ms).unwrap_or_default().to_zoned_datetime(zone.clone())
}

/// The day of the week in that zone.
pub fn weekday(time_ms: i64, zone: &TimeZone) -> Weekday {
    in_zone(time_ms, zone).weekday()
}

/// A time such as `2026-03-02 02:30:00 CET`.
pub fn local_time(time_ms: i64, zone: &TimeZone) -> String {
    in_zone(time_ms, zone).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}
