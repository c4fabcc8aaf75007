//! One field of a Quartz expression: a list of values, ranges and steps.

pub(super) const SECOND: Field = Field { name: "second", min: 0, max: 59, names: &[], wraps: true };
pub(super) const MINUTE: Field = Field { name: "minute", ..SECOND };
pub(super) const HOUR: Field = Field { name: "hour", max: 23, ..SECOND };
pub(super) const DAY: Field = Field { name: "day of the month", min: 1, max: 31, ..SECOND };
pub(super) const MONTH: Field = Field {
    name: "month",
    max: 12,
    names: &["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"],
    ..DAY
};
pub(super) const WEEKDAY: Field =
    Field { name: "weekday", max: 7, names: &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"], ..DAY };
pub(super) const YEAR: Field = Field { name: "year", min: 1970, max: 2199, names: &[], wraps: false };

/// What becomes of a step that follows a name, as in `JAN/3`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NamedSteps {
    /// Quartz reads no further than the names.
    Ignored,
    Taken,
}

/// The values that a field matches, in order.
#[derive(Debug)]
pub(super) struct Values(Vec<i16>);

impl Values {
    pub fn contains(&self, value: i8) -> bool {
        self.0.contains(&value.into())
    }

    /// Those that are not below `least`.
    pub fn from(&self, least: i16) -> impl Iterator<Item = i16> {
        self.0[self.0.partition_point(|value| *value < least)..].iter().copied()
    }
}

pub(super) struct Field {
    name: &'static str,
    min: i16,
    max: i16,
    /// The names of its values, from `min` on.
    names: &'static [&'static str],
    /// Whether a range may run past `max` and on from `min`.
    wraps: bool,
}

impl Field {
    pub fn parse(&self, text: &str, steps: NamedSteps) -> Result<Values, String> {
        let mut values = Vec::new();
        for item in text.split(',') {
            values.extend(self.item(item, steps).ok_or_else(|| self.fault(text))?);
        }
        values.sort_unstable();
        values.dedup();
        Ok(Values(values))
    }

    /// One value, by its number or its name.
    pub fn value(&self, text: &str) -> Option<i16> {
        let by_name = (self.min..).zip(self.names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        let value = by_name.map(|(value, _)| value).or_else(|| number(text))?;
        (self.min..=self.max).contains(&value).then_some(value)
    }

    pub fn fault(&self, text: &str) -> String {
        let names = match self.names {
            [first, .., last] => format!(", or {first} to {last}"),
            _ => String::new(),
        };
        format!("`{text}` is no {} ({} to {}{names})", self.name, self.min, self.max)
    }

    fn item(&self, text: &str, steps: NamedSteps) -> Option<Vec<i16>> {
        let (range, mut step) = match text.split_once('/') {
            Some((range, step)) => (range, Some(number(step)?)),
            None => (text, None),
        };
        if steps == NamedSteps::Ignored && range.starts_with(|c: char| c.is_ascii_alphabetic()) {
            step = None;
        }
        let is_wildcard = range == "*" || (range.is_empty() && step.is_some());
        let (first, last) = match range.split_once('-') {
            _ if is_wildcard => (self.min, self.max),
            Some((first, last)) => (self.value(first)?, self.value(last)?),
            None if step.is_some() => (self.value(range)?, self.max),
            None => (self.value(range)?, self.value(range)?),
        };
        if last < first && !self.wraps {
            return None;
        }
        // To Quartz, `5/0` is 5 alone, and `*/0` is every value.
        if step == Some(0) && !is_wildcard {
            return Some(vec![first]);
        }
        let count = self.max - self.min + 1;
        let offsets = (0..=(last - first).rem_euclid(count)).step_by(step.unwrap_or(1).max(1) as usize);
        Some(offsets.map(|offset| self.min + (first - self.min + offset) % count).collect())
    }
}

/// Digits, with no sign.
pub(super) fn number(text: &str) -> Option<i16> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) { text.parse().ok() } else { None }
}
