//! Six or seven fields, as Quartz reads them.
//!
//! `croner` takes this form too, but it lacks `L-2` and most ranges that wrap, and has other rules for steps and for the
//! hours in which the clocks change. A wrong time is a false alarm, so tests compare this module with Quartz itself.

mod days;
mod field;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};

use self::days::Days;
use self::field::{HOUR, MINUTE, MONTH, NamedSteps, SECOND, Values, YEAR};

#[derive(Debug)]
pub(super) struct QuartzCron {
    seconds: Values,
    minutes: Values,
    hours: Values,
    days: Days,
    months: Values,
    years: Values,
}

impl QuartzCron {
    pub fn parse([second, minute, hour, day, month, weekday, year]: [&str; 7]) -> Result<Self, String> {
        // Quartz needs a `?`, so an expression without one is for a scheduler such as Spring's.
        let steps = if day == "?" || weekday == "?" { NamedSteps::Ignored } else { NamedSteps::Taken };
        Ok(Self {
            seconds: SECOND.parse(second, steps)?,
            minutes: MINUTE.parse(minute, steps)?,
            hours: HOUR.parse(hour, steps)?,
            days: Days::parse(day, weekday, steps)?,
            months: MONTH.parse(month, steps)?,
            years: YEAR.parse(year, steps)?,
        })
    }

    /// Quartz passes over a time that the clocks skip, and takes the second pass of one that they repeat.
    pub fn next_after(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let mut from = first_wall_time_after(after, zone)?;
        loop {
            let time = self.first_from(from)?;
            match zone.to_ambiguous_timestamp(time).offset() {
                AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { after: offset, .. } => {
                    return offset.to_timestamp(time).ok();
                }
                AmbiguousOffset::Gap { after: offset, .. } => {
                    let change = zone.following(offset.to_timestamp(time).ok()?).next()?;
                    from = offset.to_datetime(change.timestamp());
                }
            }
        }
    }

    /// The first matching time on the wall clock that is not before `from`.
    fn first_from(&self, from: DateTime) -> Option<DateTime> {
        for date in self.dates_from(from.date()) {
            let earliest = if date == from.date() { from.time() } else { Time::midnight() };
            if let Some(time) = self.first_time_from(earliest) {
                return Some(date.to_datetime(time));
            }
        }
        None
    }

    fn dates_from(&self, from: Date) -> impl Iterator<Item = Date> {
        let months = self.years.from(from.year()).flat_map(move |year| {
            let first = if year == from.year() { from.month().into() } else { 1 };
            self.months.from(first).map(move |month| (year, month as i8))
        });
        let dates = months.flat_map(|(year, month)| (1..=31).map_while(move |day| Date::new(year, month, day).ok()));
        dates.filter(move |date| *date >= from && self.days.contains(*date))
    }

    fn first_time_from(&self, from: Time) -> Option<Time> {
        let [from_hour, from_minute, from_second] = [from.hour(), from.minute(), from.second()].map(i16::from);
        for hour in self.hours.from(from_hour) {
            for minute in self.minutes.from(if hour == from_hour { from_minute } else { 0 }) {
                let is_first_minute = (hour, minute) == (from_hour, from_minute);
                if let Some(second) = self.seconds.from(if is_first_minute { from_second } else { 0 }).next() {
                    return Time::new(hour as i8, minute as i8, second as i8, 0).ok();
                }
            }
        }
        None
    }
}

/// Where on the wall clock a search begins. During the first pass of a repeated hour, all of the second is yet to come.
fn first_wall_time_after(after: Timestamp, zone: &TimeZone) -> Option<DateTime> {
    let next = Timestamp::from_second(after.as_second() + 1).ok()?;
    let time = zone.to_datetime(next);
    match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Fold { before, after: offset } if zone.to_offset(next) == before => {
            Some(offset.to_datetime(zone.following(next).next()?.timestamp()))
        }
        _ => Some(time),
    }
}
