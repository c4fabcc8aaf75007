//! Limits on users' text, and ways to show it and our figures.

use std::borrow::Cow;
use std::error::Error;
use std::fmt::Write;
use std::time::Duration;

/// The most bytes kept of a job's or a task's name.
pub const NAME_LIMIT: usize = 1024;
/// The most bytes kept of an error.
pub const ERROR_LIMIT: usize = 16 * 1024;
/// The most bytes kept of a property's value or a warning.
pub const VALUE_LIMIT: usize = 4096;
/// The most bytes kept of a property's key or a counter's name.
pub const KEY_LIMIT: usize = 190;

/// Fits `text` into `limit` bytes by cutting its middle: an error has its subject at one end and
/// its cause at the other. NUL, which PostgreSQL cannot store, becomes U+FFFD.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.contains('\0') {
        return clip(&text.replace('\0', "\u{fffd}"), limit).into_owned().into();
    }
    if text.len() <= limit {
        return text.into();
    }
    // The fingerprint keeps names apart that differ only in the part cut.
    let mark = format!("…[cut from {} bytes, {:08x}]…", text.len(), fingerprint(text) as u32);
    let half = limit.saturating_sub(mark.len()) / 2;
    let head = (0..=half).rev().find(|&at| text.is_char_boundary(at)).unwrap_or(0);
    let tail = (text.len() - half..text.len()).find(|&at| text.is_char_boundary(at));
    format!("{}{mark}{}", &text[..head], &text[tail.unwrap_or(text.len())..]).into()
}

/// Whether [`clip`] has cut `text`.
pub fn is_clipped(text: &str) -> bool {
    text.contains("…[cut from ")
}

/// FNV-1a. It names stored things, so unlike the standard hasher it must never change.
pub fn fingerprint(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// `text` on one line, with whatever could steer a terminal or reorder a line spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if steers(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown.into()
}

/// Whether a user's URL is safe to make a link of.
pub fn is_web_address(url: &str) -> bool {
    url.split_once("://")
        .is_some_and(|(scheme, _)| ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web)))
}

/// An error and its causes on one line.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    add_causes(error.to_string(), error.source())
}

/// The `text` of an error, followed by its `source` and the causes of that.
pub fn add_causes(mut text: String, source: Option<&(dyn Error + 'static)>) -> String {
    for cause in std::iter::successors(source, |&cause| cause.source()) {
        let cause = cause.to_string();
        // Many errors already quote their source.
        if !text.contains(&cause) {
            let _ = write!(text, ": {cause}");
        }
    }
    text
}

/// The message that a panic was raised with.
pub fn panic_message(payload: &(dyn std::any::Any + Send)) -> &str {
    let formatted = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("a value that is not text")
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// `1234567` as `1.2M`.
pub fn brief(number: u64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let unit = units.iter().find(|(size, _)| number as f64 >= size * 0.99995);
    unit.map_or_else(
        || number.to_string(),
        |(size, unit)| format!("{:.1}{unit}", number as f64 / size).replace(".0", ""),
    )
}

/// A rate such as `1,250`, `4.5` or `0.025`: one under ten has two significant digits.
pub fn rate(per_second: f64) -> String {
    if per_second >= 9.95 || per_second <= 0.0 {
        return grouped(per_second.round() as u64);
    }
    let decimals = (1.0 - per_second.log10().floor()) as usize;
    format!("{per_second:.decimals$}").trim_end_matches('0').trim_end_matches('.').into()
}

/// `1 task` or `2,000 tasks`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// `2 of 5 tasks did not succeed`, and the cause for one of them.
pub fn shortfall(unsuccessful: u64, all: u64, noun: &str, cause: Option<&str>) -> String {
    let cause = cause.map(|cause| format!("; {cause}")).unwrap_or_default();
    clip(&format!("{} of {} did not succeed{cause}", grouped(unsuccessful), counted(all, noun)), ERROR_LIMIT)
        .into_owned()
}

/// A size such as `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// A duration in its two largest units, such as `3m 05s`.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        s @ 60..3600 => format!("{}m {:02}s", s / 60, s % 60),
        s @ 3600..86_400 => format!("{}h {:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d {:02}h", s / 86_400, s / 3600 % 24),
    }
}

/// A duration as a setting would give it: exactly, and in one unit, such as `26h`.
pub fn exact_duration(duration: Duration) -> String {
    let total_ms = duration.as_millis();
    for (unit_ms, unit) in [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")] {
        if total_ms > 0 && total_ms.is_multiple_of(unit_ms) {
            return format!("{}{unit}", total_ms / unit_ms);
        }
    }
    format!("{total_ms}ms")
}

/// [`duration`], of so many milliseconds.
pub fn milliseconds(duration_ms: u64) -> String {
    duration(Duration::from_millis(duration_ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_duration_is_given_back_as_it_was_written() {
        for written in ["26h", "31d", "90m", "45s", "1500ms"] {
            assert_eq!(exact_duration(humantime::parse_duration(written).unwrap()), written);
        }
    }

    #[test]
    fn clipping_keeps_both_ends_and_the_limit() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let middle: String =
                (0..rng.usize(..200)).filter_map(|_| rng.choice(['a', 'é', '漢', '🦀', '\0'])).collect();
            let clipped = clip(&format!("head{middle}tail"), 100).into_owned();
            assert!(clipped.len() <= 100 && !clipped.contains('\0'), "{clipped}");
            assert!(clipped.starts_with("head") && clipped.ends_with("tail"), "{clipped}");
        }
    }

    #[test]
    fn names_that_differ_only_in_the_cut_stay_apart() {
        let name = |middle| format!("{0}{middle}{0}", "x".repeat(NAME_LIMIT));
        assert_ne!(clip(&name('a'), NAME_LIMIT), clip(&name('b'), NAME_LIMIT));
    }

    #[test]
    fn a_slow_rate_does_not_read_as_none() {
        assert_eq!(
            [0.0, 0.000_416, 0.25, 1.0, 4.54, 9.99, 1250.4].map(rate),
            ["0", "0.00042", "0.25", "1", "4.5", "10", "1,250"]
        );
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\r\n\u{202e}"), r"é\u{1b}[2J\r\n\u{202e}");
    }
}
