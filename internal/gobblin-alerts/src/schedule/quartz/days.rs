//! The days of a Quartz expression, which come from its day of the month or from its weekday.

use jiff::civil::{Date, Weekday};

use super::field::{DAY, NamedSteps, Values, WEEKDAY, number};

#[derive(Debug)]
pub(super) enum Days {
    /// Such as `1,15,L`: a day that is in any of the items.
    OfMonth(Vec<MonthDays>),
    /// `15W` or `LW`: the day from Monday to Friday that is nearest, within the month.
    NearestWorkday(MonthDay),
    /// Such as `MON-FRI`. Sunday is 1.
    OfWeek(Values),
    /// `FRI#3`.
    NthWeekday { weekday: i16, nth: i16 },
    /// `FRIL`.
    LastWeekday(i16),
}

#[derive(Debug)]
pub(super) enum MonthDays {
    One(MonthDay),
    Several(Values),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum MonthDay {
    Numbered(i16),
    /// `L`, or `L-2`.
    BeforeLast(i16),
}

impl Days {
    pub fn parse(day: &str, weekday: &str, steps: NamedSteps) -> Result<Self, String> {
        match (day, weekday) {
            ("?" | "*", "?" | "*") => Ok(Self::OfWeek(WEEKDAY.parse("*", steps)?)),
            (_, "?" | "*") => Self::of_month(&day.to_ascii_uppercase(), steps).ok_or_else(|| DAY.fault(day)),
            // Other schedulers also take six fields, but count weekdays from 0 where Quartz counts from 1.
            ("*", _) if weekday.contains(|c: char| c.is_ascii_digit()) => {
                Err("with six fields its weekday could be counted from 0 or from 1, unless it is named".into())
            }
            ("?" | "*", _) => Self::of_week(&weekday.to_ascii_uppercase(), steps).ok_or_else(|| WEEKDAY.fault(weekday)),
            _ => Err("Quartz takes a day of the month or a weekday, with `?` for the other (its first Tuesday of a \
                      month is `? * TUE#1`)"
                .into()),
        }
    }

    fn of_month(text: &str, steps: NamedSteps) -> Option<Self> {
        if let Some(day) = text.strip_suffix('W') {
            return MonthDay::parse(day).map(Self::NearestWorkday);
        }
        let item = |item| match MonthDay::parse(item) {
            Some(day) => Some(MonthDays::One(day)),
            None => DAY.parse(item, steps).ok().map(MonthDays::Several),
        };
        text.split(',').map(item).collect::<Option<_>>().map(Self::OfMonth)
    }

    fn of_week(text: &str, steps: NamedSteps) -> Option<Self> {
        if let Some((weekday, nth)) = text.split_once('#') {
            let nth = number(nth).filter(|nth| (1..=5).contains(nth))?;
            return Some(Self::NthWeekday { weekday: WEEKDAY.value(weekday)?, nth });
        }
        match text.strip_suffix('L') {
            // Alone, it is the last day of the week.
            Some("") => WEEKDAY.parse("SAT", steps).ok().map(Self::OfWeek),
            Some(weekday) => WEEKDAY.value(weekday).map(Self::LastWeekday),
            None => WEEKDAY.parse(text, steps).ok().map(Self::OfWeek),
        }
    }

    pub fn contains(&self, date: Date) -> bool {
        let day = i16::from(date.day());
        let weekday_of_date = date.weekday().to_sunday_one_offset();
        match self {
            Self::OfMonth(items) => items.iter().any(|item| match item {
                MonthDays::One(one) => one.in_month_of(date) == day,
                MonthDays::Several(days) => days.contains(date.day()),
            }),
            Self::NearestWorkday(wanted) => is_nearest_workday(date, wanted.in_month_of(date)),
            Self::OfWeek(weekdays) => weekdays.contains(weekday_of_date),
            Self::NthWeekday { weekday, nth } => *weekday == i16::from(weekday_of_date) && (day + 6) / 7 == *nth,
            Self::LastWeekday(weekday) => {
                *weekday == i16::from(weekday_of_date) && date.day() + 7 > date.days_in_month()
            }
        }
    }
}

impl MonthDay {
    fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("L-") {
            Some(offset) => number(offset).filter(|offset| *offset <= 30).map(Self::BeforeLast),
            None if text == "L" => Some(Self::BeforeLast(0)),
            None => DAY.value(text).map(Self::Numbered),
        }
    }

    /// Its number in that month, which may have no such day.
    fn in_month_of(self, date: Date) -> i16 {
        match self {
            Self::Numbered(day) => day,
            Self::BeforeLast(offset) => i16::from(date.days_in_month()) - offset,
        }
    }
}

fn is_nearest_workday(date: Date, wanted: i16) -> bool {
    let day = i16::from(date.day());
    let last = i16::from(date.days_in_month());
    match date.weekday() {
        Weekday::Saturday | Weekday::Sunday => false,
        // It stands in for the Sunday before, and for a Saturday that opens the month.
        Weekday::Monday if wanted == day - 1 || (wanted == 1 && day == 3) => true,
        // It stands in for the Saturday after, and for a Sunday that ends the month.
        Weekday::Friday if wanted == day + 1 || (wanted == last && day == last - 2) => true,
        _ => wanted == day,
    }
}
