//! When a job is expected to start: cron expressions, intervals and time zones.

mod debian;
mod expected;
mod missed;
mod quartz;
#[cfg(test)]
mod tests;
mod zone;

use gobblin_core::model::CRON_SEPARATOR;
use gobblin_core::support::text;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use self::debian::DebianCron;
pub use self::expected::{DueStart, Expected};
pub use self::missed::MissedStarts;
use self::quartz::QuartzCron;
pub use self::zone::{check_zone, local_time, local_zone, weekday, zone_or_local};

/// A run that starts this much before its time counts for it, as its scheduler's clock may be ahead.
const MAX_EARLY_MS: i64 = 5 * 60_000;
const MAX_LEN: usize = 500;
const FORMS: &str = "write five fields (minute, hour, day of the month, month, weekday) as in `30 2 * * 1-5`, \
                     or @hourly, @daily, @weekly or @monthly, or Quartz's form as in `0 30 2 ? * MON-FRI`, \
                     with `;` between several";

/// The times of one or more cron expressions in one zone.
#[derive(Debug)]
pub struct Schedule {
    expressions: Vec<Expression>,
    zone: TimeZone,
}

impl Schedule {
    /// Reads five fields as Debian's cron does, and six or seven as Quartz does. The error names the fix.
    pub fn parse(text: &str, zone: TimeZone) -> Result<Self, String> {
        let expressions = split(text)?.into_iter().map(Expression::parse).collect::<Result<_, _>>()?;
        Ok(Self { expressions, zone })
    }

    /// The first of its times after `time_ms`.
    pub fn next_after(&self, time_ms: i64) -> Option<i64> {
        let after = Timestamp::from_second(time_ms.div_euclid(1000)).ok()?;
        let next = self.expressions.iter().filter_map(|expression| expression.next_after(after, &self.zone)).min()?;
        Some(next.as_millisecond())
    }

    /// The first of its times that a run which started at `start_ms` does not count for.
    pub fn next_after_start(&self, start_ms: i64) -> Option<i64> {
        let next_ms = self.next_after(start_ms)?;
        let early_ms = next_ms - start_ms;
        // Where times are close together, a run counts for the nearest.
        let is_early = early_ms <= MAX_EARLY_MS && self.next_after(start_ms - early_ms - 1) == Some(next_ms);
        if is_early { self.next_after(next_ms) } else { Some(next_ms) }
    }
}

/// Checks `alert.expected.cron`, and writes a list in one way, so that its spacing is no change of schedule.
pub fn check_cron(text: &str) -> Result<String, String> {
    let items = split(text)?;
    for item in &items {
        if Expression::parse(item)?.next_after(Timestamp::UNIX_EPOCH, &TimeZone::UTC).is_none() {
            return Err(format!("`{item}` never comes; name a day that its month has"));
        }
    }
    let list = items.join(CRON_SEPARATOR);
    // The spaces that were added count too, or what is stored could not be read again.
    split(&list)?;
    Ok(list)
}

fn split(text: &str) -> Result<Vec<&str>, String> {
    if text.len() > MAX_LEN {
        return Err(format!("it is longer than {MAX_LEN} bytes; shorten it"));
    }
    let items: Vec<_> = text.split(CRON_SEPARATOR.trim()).map(str::trim).filter(|item| !item.is_empty()).collect();
    if items.is_empty() {
        return Err(format!("`{text}` is not a schedule; {FORMS}"));
    }
    Ok(items)
}

#[derive(Debug)]
enum Expression {
    Debian(Box<DebianCron>),
    Quartz(Box<QuartzCron>),
}

impl Expression {
    fn parse(text: &str) -> Result<Self, String> {
        let fields: Vec<_> = match text.to_ascii_lowercase().as_str() {
            "@hourly" => vec!["0", "*", "*", "*", "*"],
            "@daily" | "@midnight" => vec!["0", "0", "*", "*", "*"],
            "@weekly" => vec!["0", "0", "*", "*", "0"],
            "@monthly" => vec!["0", "0", "1", "*", "*"],
            "@yearly" | "@annually" => vec!["0", "0", "1", "1", "*"],
            _ => text.split_whitespace().collect(),
        };
        Self::from_fields(&fields).map_err(|problem| format!("`{text}` is not a schedule, as {problem}; {FORMS}"))
    }

    fn from_fields(fields: &[&str]) -> Result<Self, String> {
        if let Ok(five) = fields.try_into() {
            return Ok(Self::Debian(Box::new(DebianCron::parse(five)?)));
        }
        let seven = match *fields {
            [second, minute, hour, day, month, weekday] => [second, minute, hour, day, month, weekday, "*"],
            _ => fields.try_into().map_err(|_| format!("it has {}", text::counted(fields.len() as u64, "field")))?,
        };
        Ok(Self::Quartz(Box::new(QuartzCron::parse(seven)?)))
    }

    fn next_after(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Debian(cron) => cron.next_after(after, zone),
            Self::Quartz(cron) => cron.next_after(after, zone),
        }
    }
}
