//! Partitions that are months, dates or hours, and the keys that partitions are stored under.

use std::fmt;
use std::ops::RangeInclusive;

use gobblin_core::support::text::fingerprint;
use jiff::civil::{Date, DateTime};

/// How long a [`Period`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Granularity {
    Month,
    Date,
    Hour,
}

impl Granularity {
    pub const ALL: [Self; 3] = [Self::Month, Self::Date, Self::Hour];

    /// What the year is multiplied by in a key.
    pub(crate) fn year_factor(self) -> i64 {
        match self {
            Self::Month => 100,
            Self::Date => 10_000,
            Self::Hour => 1_000_000,
        }
    }

    /// The keys of its periods in these years.
    pub(crate) fn keys(self, years: RangeInclusive<i16>) -> RangeInclusive<i64> {
        i64::from(*years.start()) * self.year_factor()..=(i64::from(*years.end()) + 1) * self.year_factor() - 1
    }
}

/// With four digits in each year, the number of digits in a key tells the granularity.
pub(crate) const YEARS: RangeInclusive<i16> = 1000..=9999;

/// `2026-12`, `2026-12-01` or `2026-12-01T04`. It has no time zone, so each day has 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    pub start: DateTime,
    pub granularity: Granularity,
}

impl Period {
    /// Takes only the text that the period is shown as, so that no two partitions are one period.
    pub fn parse(text: &str) -> Option<Self> {
        let digits: String = text.chars().filter(char::is_ascii_digit).collect();
        Self::from_key(digits.parse().ok()?).filter(|period| period.to_string() == text)
    }

    pub(crate) fn from_key(key: i64) -> Option<Self> {
        let granularity = Granularity::ALL.into_iter().find(|granularity| granularity.keys(YEARS).contains(&key))?;
        let digits = match granularity {
            Granularity::Month => key * 10_000 + 100,
            Granularity::Date => key * 100,
            Granularity::Hour => key,
        };
        let part = |factor: i64| (digits / factor % 100) as i8;
        let start = DateTime::new((digits / 1_000_000) as i16, part(10_000), part(100), part(1), 0, 0, 0).ok()?;
        Some(Self { start, granularity })
    }

    /// Its digits as one number, so that keys of one granularity are in the order of time.
    pub(crate) fn key(self) -> i64 {
        let parts = [self.start.month(), self.start.day(), self.start.hour()];
        let digits = parts.into_iter().fold(i64::from(self.start.year()), |key, part| key * 100 + i64::from(part));
        digits / (Granularity::Hour.year_factor() / self.granularity.year_factor())
    }

    /// The first and the last period of a year.
    pub(crate) fn bounds_of_year(year: i16, granularity: Granularity) -> Option<(Self, Self)> {
        let (first, last) = match granularity {
            Granularity::Month => (1, 12),
            Granularity::Date => (101, 1231),
            Granularity::Hour => (10_100, 123_123),
        };
        let base = i64::from(YEARS.contains(&year).then_some(year)?) * granularity.year_factor();
        Some((Self::from_key(base + first)?, Self::from_key(base + last)?))
    }

    pub fn date(self) -> Date {
        self.start.date()
    }

    /// The period that follows, unless the year 9999 ends.
    pub fn next(self) -> Option<Self> {
        let key = self.key();
        // One of the steps carries over to the next day, month or year, each of which starts at its lowest digits.
        let candidates = match self.granularity {
            Granularity::Month => &[key + 1, (key / 100 + 1) * 100 + 1][..],
            Granularity::Date => &[key + 1, (key / 100 + 1) * 100 + 1, (key / 10_000 + 1) * 10_000 + 101],
            Granularity::Hour => &[
                key + 1,
                (key / 100 + 1) * 100,
                (key / 10_000 + 1) * 10_000 + 100,
                (key / 1_000_000 + 1) * 1_000_000 + 10_100,
            ],
        };
        candidates.iter().find_map(|&key| Self::from_key(key))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.start;
        write!(f, "{}-{:02}", start.year(), start.month())?;
        match self.granularity {
            Granularity::Month => Ok(()),
            Granularity::Date => write!(f, "-{:02}", start.day()),
            Granularity::Hour => write!(f, "-{:02}T{:02}", start.day(), start.hour()),
        }
    }
}

/// Stands for a partition in indexes. It is negative for one that is no period.
pub(crate) fn partition_key(partition: &str) -> i64 {
    Period::parse(partition).map_or_else(|| fingerprint(partition) as i64 | i64::MIN, Period::key)
}

/// The keys of a partition and of those within it: a date has its hours, and a month its dates and their hours.
pub(crate) fn keys_within(partition: &str) -> Vec<RangeInclusive<i64>> {
    let key = partition_key(partition);
    let factors = match Period::from_key(key).map(|period| period.granularity) {
        Some(Granularity::Month) => &[1, 100, 10_000][..],
        Some(Granularity::Date) => &[1, 100],
        Some(Granularity::Hour) | None => &[1],
    };
    factors.iter().map(|factor| key * factor..=key * factor + (factor - 1)).collect()
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;

    use super::*;

    #[test]
    fn only_the_three_forms_are_periods() {
        for (text, key) in [("2026-12", 202612), ("2024-02-29", 20240229), ("2026-12-01T04", 2026120104)] {
            assert_eq!(partition_key(text), key);
            assert_eq!(Period::from_key(key).unwrap().to_string(), text);
        }
        let others = ["", "2026", "2026-13", "2026-02-29", "0026-12-01", "0020-12-01", "20261201", "2026-12-1"];
        for text in others.into_iter().chain(["2026-12-01T24", "2026-12-01 04", "2026-12-01T04:00", "eu/2026-12"]) {
            assert!(Period::parse(text).is_none() && partition_key(text) < 0, "{text}");
        }
    }

    #[test]
    fn each_period_is_followed_by_the_next_in_the_calendar() {
        for (first, step) in [("2023-01", 1.month()), ("2023-12-01", 1.day()), ("2023-12-01T00", 1.hour())] {
            let mut period = Period::parse(first).unwrap();
            for _ in 0..3000 {
                let next = period.next().unwrap();
                assert_eq!(next, Period { start: period.start.checked_add(step).unwrap(), ..period });
                period = next;
            }
        }
        for last in ["9999-12", "9999-12-31", "9999-12-31T23"] {
            assert_eq!(Period::parse(last).unwrap().next(), None);
        }
    }
}
