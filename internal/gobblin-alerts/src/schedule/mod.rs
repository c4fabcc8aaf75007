//! Cron schedules and time zones.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// A run that starts this much before its time counts for it, as its scheduler's clock may be ahead.
const EARLY_MS: i64 = 5 * 60_000;
const MAX_LEN: usize = 500;
const FORMS: &str = "write five fields (minute, hour, day of the month, month, weekday) as in `30 2 * * 1-5`, \
                     or @hourly, @daily, @weekly or @monthly, or Quartz's form as in `0 30 2 ? * MON-FRI`";

/// The times of a cron expression in one zone.
#[derive(Debug)]
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    /// Reads five fields as Debian's cron does, and six or seven as Quartz does. The error names the fix.
    pub fn parse(text: &str, zone: TimeZone) -> Result<Self, String> {
        if text.len() > MAX_LEN {
            return Err(format!("it is longer than {MAX_LEN} bytes; shorten it"));
        }
        let fields: Vec<_> = match text.trim().to_ascii_lowercase().as_str() {
            "@hourly" => vec!["0", "*", "*", "*", "*"],
            "@daily" | "@midnight" => vec!["0", "0", "*", "*", "*"],
            "@weekly" => vec!["0", "0", "*", "*", "0"],
            "@monthly" => vec!["0", "0", "1", "*", "*"],
            "@yearly" | "@annually" => vec!["0", "0", "1", "1", "*"],
            _ => text.split_whitespace().collect(),
        };
        match parse_fields(&fields) {
            Ok(cron) => Ok(Self { cron, zone }),
            Err(problem) => Err(format!("`{text}` is not a schedule, as {problem}; {FORMS}")),
        }
    }

    /// The first of its times after `time_ms`.
    pub fn next_after(&self, time_ms: i64) -> Option<i64> {
        let next = self.cron.find_next_occurrence(&self.whole_second(time_ms)?, false).ok()?;
        Some(next.timestamp().as_millisecond())
    }

    /// The first of its times that a run which started at `start_ms` does not count for.
    pub fn next_after_start(&self, start_ms: i64) -> Option<i64> {
        let next_ms = self.next_after(start_ms)?;
        if next_ms - start_ms > EARLY_MS {
            return Some(next_ms);
        }
        // Where times are close together, a run counts for the nearest.
        let previous = self.cron.find_previous_occurrence(&self.whole_second(start_ms)?, true).ok();
        let is_early =
            previous.is_none_or(|previous| next_ms - start_ms < start_ms - previous.timestamp().as_millisecond());
        if is_early { self.next_after(next_ms) } else { Some(next_ms) }
    }

    fn whole_second(&self, time_ms: i64) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second(time_ms.div_euclid(1000)).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

fn parse_fields(fields: &[&str]) -> Result<Cron, String> {
    const NAMES: [&str; 7] = ["second", "minute", "hour", "day of the month", "month", "weekday", "year"];
    let (is_quartz, minute, hour, day, weekday) = match *fields {
        [minute, hour, day, _, weekday] => (false, minute, hour, day, weekday),
        [_, minute, hour, day, _, weekday] | [_, minute, hour, day, _, weekday, _] => {
            (true, minute, hour, day, weekday)
        }
        _ => return Err(format!("it has {}", gobblin_core::support::text::counted(fields.len() as u64, "field"))),
    };
    // Other schedulers also take six fields, but count weekdays from 0 where Quartz counts from 1.
    if is_quartz && day != "?" && weekday.contains(|c: char| c.is_ascii_digit()) {
        return Err("with six fields its weekday could be counted from 0 or from 1, unless it is named".into());
    }
    // When the clocks change, cron moves a job with a fixed time, and lets any other follow the clock.
    let is_fixed = !minute.starts_with('*') && !hour.starts_with('*');
    let parser = CronParser::builder()
        .alternative_weekdays(is_quartz)
        .sloppy_ranges(true)
        .dom_and_dow(day.starts_with('*') || weekday.starts_with('*'))
        .fixed_time_rule(if is_fixed { FixedTimeRule::All } else { FixedTimeRule::NoWildcard })
        .build();
    parser.parse(&fields.join(" ")).map_err(|error| {
        // The parser does not say where, so each field is tried alone.
        let is_at_fault = |at: &usize| {
            let mut alone = vec!["*"; fields.len()];
            alone[*at] = fields[*at];
            parser.parse(&alone.join(" ")).is_err()
        };
        match (0..fields.len()).find(is_at_fault) {
            Some(at) => format!("`{}` is no {} ({error})", fields[at], NAMES[at + usize::from(!is_quartz)]),
            None => error.to_string(),
        }
    })
}

/// Checks `alert.expected.cron`.
pub fn check_cron(text: &str) -> Result<String, String> {
    match Schedule::parse(text, TimeZone::UTC)?.next_after(0) {
        Some(_) => Ok(text.to_owned()),
        None => Err(format!("`{text}` never comes; name a day that its month has")),
    }
}

/// Checks `alert.expected.zone`.
pub fn check_zone(name: &str) -> Result<String, String> {
    if TimeZone::get(name).is_ok() {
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

/// The name of this process's zone, if it has one.
pub fn local_zone() -> Option<String> {
    // A system that names no zone keeps UTC.
    TimeZone::try_system().unwrap_or(TimeZone::UTC).iana_name().map(str::to_owned)
}

/// The zone of this name, or else this process's.
pub fn zone_or_local(name: Option<&str>) -> TimeZone {
    name.and_then(|name| TimeZone::get(name).ok()).or_else(|| TimeZone::try_system().ok()).unwrap_or(TimeZone::UTC)
}

fn in_zone(time_ms: i64, zone: &TimeZone) -> ZonedDateTime {
    Timestamp::from_millisecond(time_ms).unwrap_or_default().to_zoned_datetime(zone.clone())
}

pub(super) fn weekday(time_ms: i64, zone: &TimeZone) -> Weekday {
    in_zone(time_ms, zone).weekday()
}

/// A time such as `2026-03-02 02:30:00 CET`.
pub(super) fn local_time(time_ms: i64, zone: &TimeZone) -> String {
    in_zone(time_ms, zone).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_after_start(cron: &str, start: &str) -> String {
        let zone = TimeZone::get("Europe/Berlin").unwrap();
        let start_ms = start.parse::<Timestamp>().unwrap().as_millisecond();
        local_time(Schedule::parse(cron, zone.clone()).unwrap().next_after_start(start_ms).unwrap(), &zone)
    }

    #[test]
    fn the_next_start_follows_the_calendar_and_the_clocks() {
        for (cron, start, next) in [
            ("30 2 * * 1-5", "2026-01-09T02:30:01.5+01:00", "2026-01-12 02:30:00 CET"),
            ("0 30 2 ? * 2-6", "2026-01-09T02:30:01+01:00", "2026-01-12 02:30:00 CET"),
            ("0 30 2 ? * mon-fri *", "2026-01-09T02:30:01+01:00", "2026-01-12 02:30:00 CET"),
            ("0 0/2 * * * ?", "2026-01-09T02:30:01+01:00", "2026-01-09 02:32:00 CET"),
            ("0 0 6 L * ?", "2026-02-09T02:30:01+01:00", "2026-02-28 06:00:00 CET"),
            (" @Daily", "2026-01-09T00:00:00+01:00", "2026-01-10 00:00:00 CET"),
            ("30 2 * * *", "2026-03-28T02:30:00+01:00", "2026-03-29 03:00:00 CEST"),
            ("30 2 * * *", "2026-10-25T02:30:00+02:00", "2026-10-26 02:30:00 CET"),
            // A run counts for a time that is near, and for no other.
            ("30 2 * * *", "2026-01-09T02:29:57+01:00", "2026-01-10 02:30:00 CET"),
            ("30 2 * * *", "2026-01-09T02:20:00+01:00", "2026-01-09 02:30:00 CET"),
            ("* * * * *", "2026-01-09T02:30:02+01:00", "2026-01-09 02:31:00 CET"),
            ("* * * * *", "2026-01-09T02:30:58+01:00", "2026-01-09 02:32:00 CET"),
        ] {
            assert_eq!(next_after_start(cron, start), next, "{cron} after {start}");
        }
    }

    #[test]
    fn a_fault_names_its_place_and_the_fix() {
        for (cron, said) in [
            ("30 25 * * *", "`25` is no hour"),
            ("0 30 2 ? * FUN", "`FUN` is no weekday"),
            ("30 2 * *", "it has 4 fields"),
            ("@reboot", "it has 1 field"),
            ("0 30 2 * * 1", "from 0 or from 1"),
            ("0 0 30 2 *", "never comes"),
        ] {
            let problem = check_cron(cron).unwrap_err();
            assert!(problem.contains(said), "{problem}");
        }
        assert!(check_zone("Berlin").unwrap_err().ends_with("did you mean Europe/Berlin?"));
        assert!(check_zone("+01:00").unwrap_err().contains("IANA"));
    }
}
