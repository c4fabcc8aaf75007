//! Five fields, as Debian's cron reads them.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const FIELD_NAMES: [&str; 5] = ["minute", "hour", "day of the month", "month", "weekday"];

#[derive(Debug)]
pub(super) struct DebianCron(Cron);

impl DebianCron {
    pub fn parse(fields: [&str; 5]) -> Result<Self, String> {
        let [minute, hour, day, _, weekday] = fields;
        // When the clocks change, cron moves a job with a fixed time, and lets any other follow the clock.
        let is_fixed = !minute.starts_with('*') && !hour.starts_with('*');
        let parser = CronParser::builder()
            .sloppy_ranges(true)
            .dom_and_dow(day.starts_with('*') || weekday.starts_with('*'))
            .fixed_time_rule(if is_fixed { FixedTimeRule::All } else { FixedTimeRule::NoWildcard })
            .build();
        parser.parse(&fields.join(" ")).map(Self).map_err(|error| {
            // The parser does not say where, so each field is tried alone.
            let is_at_fault = |at: &usize| {
                let mut alone = ["*"; 5];
                alone[*at] = fields[*at];
                parser.parse(&alone.join(" ")).is_err()
            };
            match (0..fields.len()).find(is_at_fault) {
                Some(at) => format!("`{}` is no {} ({error})", fields[at], FIELD_NAMES[at]),
                None => error.to_string(),
            }
        })
    }

    pub fn next_after(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let next = self.0.find_next_occurrence(&after.to_zoned_datetime(zone.clone()), false).ok()?;
        Some(next.timestamp())
    }
}
