//! Which partitions a job should have, going by those that it has.

use gobblin_alerts::schedule::Schedule;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use crate::db::period::{Granularity, Period};

/// A partition that lies further than this from the rest is taken for a slip of the year.
const MAX_GAP_YEARS: i16 = 20;
/// The same for one in the future.
const MAX_FUTURE_GAP_DAYS: i64 = 366;

/// The partitions of one granularity that a job has in one year.
#[derive(Clone, Copy)]
pub(super) struct StoredYear {
    pub first: Period,
    pub last: Period,
    pub count: u64,
}

/// The span of time in which a job's partitions are expected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Calendar {
    pub first: Period,
    pub last: Period,
    /// How many have had a run.
    pub count: u64,
}

impl Calendar {
    /// The span that has most of the job's partitions, of one granularity and with no gap that only a slip would leave.
    pub(super) fn of(mut years: Vec<StoredYear>, today: Date) -> Option<Self> {
        years.sort_by_key(|year| (year.first.granularity, year.first));
        let belong_together = |earlier: &StoredYear, later: &StoredYear| {
            let (from, to) = (earlier.last.date(), later.first.date());
            let is_far_ahead = to > today && to.duration_since(from).as_hours() / 24 > MAX_FUTURE_GAP_DAYS;
            earlier.last.granularity == later.first.granularity
                && to.year() - from.year() <= MAX_GAP_YEARS
                && !is_far_ahead
        };
        let spans = years.chunk_by(belong_together).filter_map(|years| {
            let count = years.iter().map(|year| year.count).sum();
            Some(Self { first: years.first()?.first, last: years.last()?.last, count })
        });
        spans.max_by_key(|span| (span.count, -(span.last.date().year() - today.year()).abs()))
    }

    pub fn granularity(&self) -> Granularity {
        self.first.granularity
    }

    /// Its first and last period in `year`, unless that lies outside it.
    pub(super) fn within(&self, year: i16) -> Option<(Period, Period)> {
        let (first, last) = Period::bounds_of_year(year, self.granularity())?;
        Some((first.max(self.first), last.min(self.last))).filter(|(first, last)| first <= last)
    }
}

/// Tells which periods `job.partitions.cron` expects: those in which one of its times falls.
pub(super) struct Expectation {
    schedule: Option<Schedule>,
    /// The schedule's first time from the last period that was asked about.
    next_ms: i64,
}

impl Expectation {
    /// Without a schedule, every period is expected.
    pub fn new(cron: Option<&str>) -> Result<Self, String> {
        // Partitions have no zone, and UTC has no changes of the clock.
        let schedule = cron.map(|cron| Schedule::parse(cron, TimeZone::UTC)).transpose()?;
        Ok(Self { schedule, next_ms: i64::MIN })
    }

    pub fn of_all() -> Self {
        Self { schedule: None, next_ms: i64::MIN }
    }

    /// Periods must be asked about in their order.
    pub fn includes(&mut self, period: Period) -> bool {
        let Some(schedule) = &self.schedule else { return true };
        let start_ms = epoch_ms(period.start);
        if self.next_ms < start_ms {
            self.next_ms = schedule.next_after(start_ms - 1).unwrap_or(i64::MAX);
        }
        period.next().is_some_and(|next| self.next_ms < epoch_ms(next.start))
    }
}

fn epoch_ms(time: DateTime) -> i64 {
    time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_secs() * 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(text: &str) -> Period {
        Period::parse(text).unwrap()
    }

    fn span(partitions: &[&str]) -> String {
        let years = partitions.iter().map(|text| StoredYear { first: period(text), last: period(text), count: 1 });
        let calendar = Calendar::of(years.collect(), Date::constant(2026, 12, 31)).unwrap();
        format!("{} {}", calendar.first, calendar.last)
    }

    #[test]
    fn a_slip_of_the_year_or_of_the_form_does_not_stretch_the_span() {
        for slip in ["1026-12-01", "1970-01-01", "2036-12-01", "9999-12-31", "2026-12", "2026-12-01T04"] {
            assert_eq!(span(&["2025-12-01", slip, "2026-12-03"]), "2025-12-01 2026-12-03", "{slip}");
        }
        assert_eq!(span(&["2026-12-01", "9999-12-01"]), "2026-12-01 2026-12-01");
        assert_eq!(span(&["2016-01-01T00", "2026-12-01T00"]), "2016-01-01T00 2026-12-01T00");
        assert_eq!(span(&["2026-12", "2027-06"]), "2026-12 2027-06");
    }

    #[test]
    fn a_period_is_expected_if_a_time_of_the_schedule_falls_in_it() {
        let expected = |cron: &str, first: &str, count: usize| {
            let mut expectation = Expectation::new(Some(cron)).unwrap();
            let periods = std::iter::successors(Some(period(first)), |period| period.next()).take(count);
            Vec::from_iter(periods.filter(|period| expectation.includes(*period)).map(|period| period.to_string()))
        };
        assert_eq!(expected("0 0 * * 1-5", "2026-12-04", 4), ["2026-12-04", "2026-12-07"]);
        assert_eq!(expected("59 23 * * 0", "2026-12-04", 4), ["2026-12-06"]);
        assert_eq!(expected("30 */12 * * *", "2026-12-31T01", 24), ["2026-12-31T12", "2027-01-01T00"]);
        assert_eq!(expected("0 0 15 1,7 *", "2026-02", 12), ["2026-07", "2027-01"]);
    }
}
