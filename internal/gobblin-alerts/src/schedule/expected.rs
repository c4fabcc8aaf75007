//! Which start a job owes, and when that is missed.

use std::time::Duration;

use gobblin_core::model::Expectation;
use gobblin_core::support::text;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use super::Schedule;
use super::zone::{local_time, zone_or_local};
use crate::run::milliseconds;

/// An interval's default grace is a tenth of it, if that is less.
const DEFAULT_GRACE: Duration = Duration::from_secs(600);
const DAY_MS: i64 = 86_400_000;

/// A job's `alert.expected.*` settings, parsed.
#[derive(Debug)]
pub struct Expected {
    pub(super) starts: Starts,
    zone: TimeZone,
    pub(super) grace: Duration,
}

#[derive(Debug)]
pub(super) enum Starts {
    Every(Duration),
    Cron { schedule: Schedule, text: String },
}

/// A start that a job owes, in epoch milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DueStart {
    /// When the run should start.
    pub expected_ms: i64,
    /// The end of its grace.
    pub limit_ms: i64,
}

impl DueStart {
    /// Whether the job is overdue at `now_ms`.
    pub fn is_missed(self, now_ms: i64) -> bool {
        now_ms > self.limit_ms
    }
}

impl Expected {
    /// With no `zone`, it has this process's. It fails for a stored expression that this version cannot read.
    pub fn new(expectation: &Expectation, zone: Option<&str>, grace: Option<Duration>) -> Result<Self, String> {
        let zone = zone_or_local(zone);
        let (starts, default_grace) = match expectation {
            Expectation::Every(every) => (Starts::Every(*every), DEFAULT_GRACE.min(*every / 10)),
            Expectation::Cron(text) => {
                let schedule = Schedule::parse(text, zone.clone())?;
                (Starts::Cron { schedule, text: text.clone() }, DEFAULT_GRACE)
            }
        };
        Ok(Self { starts, zone, grace: grace.unwrap_or(default_grace) })
    }

    /// The first start that is owed under a schedule that has held since `holds_from_ms`, if it has any times left.
    pub fn next_start(&self, holds_from_ms: i64, last_start_ms: Option<i64>) -> Option<DueStart> {
        let expected_ms = match (&self.starts, last_start_ms) {
            (Starts::Every(every), _) => {
                self.interval_end(holds_from_ms.max(last_start_ms.unwrap_or(i64::MIN)), *every)
            }
            (Starts::Cron { schedule, .. }, None) => schedule.next_after(holds_from_ms)?,
            (Starts::Cron { schedule, .. }, Some(start_ms)) => {
                let next_ms = schedule.next_after_start(start_ms)?;
                if next_ms > holds_from_ms { next_ms } else { schedule.next_after(holds_from_ms)? }
            }
        };
        Some(DueStart { expected_ms, limit_ms: expected_ms.saturating_add(milliseconds(self.grace)) })
    }

    /// Whole days may be counted by a timer or by the calendar, where one has 25 hours. The later of the two holds.
    fn interval_end(&self, from_ms: i64, every: Duration) -> i64 {
        let every_ms = milliseconds(every);
        let by_timer_ms = from_ms.saturating_add(every_ms);
        if every_ms % DAY_MS != 0 {
            return by_timer_ms;
        }
        self.days_later(from_ms, every_ms / DAY_MS)
            .map_or(by_timer_ms, |by_calendar_ms| by_calendar_ms.max(by_timer_ms))
    }

    fn days_later(&self, from_ms: i64, days: i64) -> Option<i64> {
        let from = self.zone.to_datetime(Timestamp::from_millisecond(from_ms).ok()?);
        let end = from.checked_add(Span::new().try_days(days).ok()?).ok()?;
        Some(self.zone.to_ambiguous_timestamp(end).later().ok()?.as_millisecond())
    }

    /// Why the job is overdue, once it has missed `due`.
    pub fn cause(&self, due: DueStart, holds_from_ms: i64, last_start_ms: Option<i64>) -> String {
        let rule = match &self.starts {
            Starts::Every(every) => {
                format!("It is expected every {} (alert.expected.every)", text::exact_duration(*every))
            }
            Starts::Cron { text, .. } => format!(
                "It was expected at {}, with a grace of {} (alert.expected.cron is `{text}`)",
                local_time(due.expected_ms, &self.zone),
                text::exact_duration(self.grace)
            ),
        };
        let since = local_time(last_start_ms.unwrap_or(holds_from_ms), &self.zone);
        let never = if last_start_ms.is_none() { " It has never run." } else { "" };
        format!("{rule}, and no run has started since {since}.{never}")
    }
}
