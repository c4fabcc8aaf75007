//! Counts the expected starts that no run has made. A late run has made its start, until the next one is due.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::expected::{Expected, Starts};
use super::{MAX_EARLY_MS, Schedule};
use crate::run::milliseconds;

/// That is more than the minutes of a year.
const MAX_TIMES: usize = 600_000;

/// A schedule's times from `from_ms` on, unless they are too many.
struct Times {
    zone: TimeZone,
    from_ms: i64,
    times_ms: Option<Vec<i64>>,
}

/// Counts within one span of time. Jobs often share a schedule, whose times are then worked out once.
pub struct MissedStarts {
    since_ms: i64,
    until_ms: i64,
    now_ms: i64,
    known: HashMap<String, Times>,
}

impl MissedStarts {
    pub fn new(since_ms: i64, until_ms: i64, now_ms: i64) -> Self {
        Self { since_ms, until_ms: until_ms.min(now_ms), now_ms, known: HashMap::new() }
    }

    /// Only starts after `from_ms` are owed. `starts_ms` are in order, and reach one run beyond each end of the span.
    /// It is `None` if the schedule has too many times in the span.
    pub fn count(&mut self, expected: &Expected, from_ms: i64, starts_ms: &[i64]) -> Option<u64> {
        let first_ms = self.since_ms.max(from_ms.saturating_add(1));
        // A start whose grace has not passed may still come.
        let end_ms = self.until_ms.min(self.now_ms.saturating_sub(milliseconds(expected.grace)));
        match &expected.starts {
            Starts::Every(every) => Some(self.count_intervals(expected, *every, from_ms, first_ms..end_ms, starts_ms)),
            Starts::Cron { schedule, text } => {
                let times_ms = self.times(schedule, text, first_ms)?;
                let owed =
                    times_ms.partition_point(|time| *time < first_ms)..times_ms.partition_point(|time| *time < end_ms);
                let mut made =
                    Vec::from_iter(starts_ms.iter().filter_map(|start_ms| time_made_by(times_ms, *start_ms)));
                made.retain(|at| owed.contains(at));
                made.dedup();
                Some((owed.len() - made.len()) as u64)
            }
        }
    }

    /// A start is owed at each whole interval after a run. The run that ends a gap counts for the nearest of those.
    fn count_intervals(
        &self,
        expected: &Expected,
        every: Duration,
        from_ms: i64,
        span: Range<i64>,
        starts_ms: &[i64],
    ) -> u64 {
        let every_ms = milliseconds(every).max(1);
        let owed_before = |last_ms: i64, end_ms: i64| {
            let up_to = |end_ms: i64| end_ms.saturating_sub(last_ms).saturating_sub(1).max(0) / every_ms;
            (up_to(end_ms.min(span.end)) - up_to(span.start)).max(0) as u64
        };
        let mut missed = 0;
        let mut last_ms = from_ms;
        for &start_ms in starts_ms.iter().filter(|start_ms| **start_ms > from_ms) {
            missed += owed_before(last_ms, start_ms.saturating_sub(milliseconds(expected.grace).max(every_ms / 2)));
            last_ms = start_ms;
        }
        // This allows for a day of 25 hours.
        let is_overdue = expected.next_start(last_ms, None).is_some_and(|due| due.is_missed(self.now_ms));
        missed + if is_overdue { owed_before(last_ms, i64::MAX) } else { 0 }
    }

    /// The times from a little before `first_ms`, up to the first that is beyond the span.
    fn times(&mut self, schedule: &Schedule, text: &str, first_ms: i64) -> Option<&[i64]> {
        let from_ms = first_ms.saturating_sub(2 * MAX_EARLY_MS + 1);
        if !self.known.get(text).is_some_and(|known| known.zone == schedule.zone && known.from_ms <= from_ms) {
            let all = std::iter::successors(schedule.next_after(from_ms), |time_ms| {
                if *time_ms < self.until_ms { schedule.next_after(*time_ms) } else { None }
            });
            let times_ms = Some(Vec::from_iter(all.take(MAX_TIMES))).filter(|times_ms| times_ms.len() < MAX_TIMES);
            self.known.insert(text.into(), Times { zone: schedule.zone.clone(), from_ms, times_ms });
        }
        self.known.get(text)?.times_ms.as_deref()
    }
}

/// The place of the time that a start counts for, as in [`Schedule::next_after_start`].
fn time_made_by(times_ms: &[i64], start_ms: i64) -> Option<usize> {
    let next = times_ms.partition_point(|time_ms| *time_ms <= start_ms);
    let previous = next.checked_sub(1);
    let early_ms = times_ms.get(next).map_or(i64::MAX, |next_ms| next_ms.saturating_sub(start_ms));
    let is_early = early_ms <= MAX_EARLY_MS && previous.is_none_or(|previous| start_ms - times_ms[previous] > early_ms);
    if is_early { Some(next) } else { previous }
}

#[cfg(test)]
mod tests {
    use gobblin_core::model::Expectation;

    use super::*;

    const MINUTE: i64 = 60_000;
    const DAY: i64 = 1440 * MINUTE;

    fn expected(expectation: Expectation) -> Expected {
        Expected::new(&expectation, Some("UTC"), None).unwrap()
    }

    #[test]
    fn a_night_is_missed_only_if_no_run_came_for_it() {
        for expectation in [Expectation::Cron("@daily".into()), Expectation::Every(Duration::from_secs(86_400))] {
            let nightly = expected(expectation);
            // The second night's run is early, the third's is late and is run again, and the next two have none.
            let starts = [DAY, 2 * DAY - MINUTE, 3 * DAY + 60 * MINUTE, 3 * DAY + 90 * MINUTE, 6 * DAY];
            let count = |since, until, now| MissedStarts::new(since, until, now).count(&nightly, DAY, &starts);
            assert_eq!(count(0, i64::MAX, 7 * DAY + 9 * MINUTE), Some(2));
            assert_eq!(count(0, i64::MAX, 7 * DAY + 11 * MINUTE), Some(3));
            assert_eq!(count(2 * DAY, 4 * DAY, 99 * DAY), Some(0));
            assert_eq!(count(5 * DAY, 9 * DAY, 99 * DAY), Some(3));
            assert_eq!(MissedStarts::new(0, i64::MAX, 9 * DAY).count(&nightly, 6 * DAY, &[]), Some(2));
        }
    }

    #[test]
    fn a_start_counts_for_the_time_that_alerts_give_it() {
        let schedule = Schedule::parse("0,3,30 * * * *", TimeZone::UTC).unwrap();
        let mut counter = MissedStarts::new(DAY, 2 * DAY, 2 * DAY);
        let times_ms = counter.times(&schedule, "", DAY).unwrap();
        for start_ms in (DAY..DAY + 70 * MINUTE).step_by(10_000) {
            let next_ms = times_ms[time_made_by(times_ms, start_ms).unwrap() + 1];
            assert_eq!(Some(next_ms), schedule.next_after_start(start_ms), "{}", start_ms - DAY);
        }
    }
}
