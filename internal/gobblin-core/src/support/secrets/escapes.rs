//! Reads a text through its quotes and backslash escapes, in which shells and languages all differ.

use std::ops::Range;

/// Whether no program would escape a character of `value`, or put a quote within it.
pub(super) fn is_never_escaped(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./+=".contains(&byte))
}

/// The bytes that `text` stands for, without any quote or backslash, each with its place in `text`.
pub(super) fn unescaped(text: &str) -> impl Iterator<Item = (u8, Range<usize>)> {
    let mut at = 0;
    let all = std::iter::from_fn(move || {
        let start = at;
        let rest = text.as_bytes().get(at..)?;
        let backslashes = rest.iter().take_while(|byte| **byte == b'\\').count();
        let rest = &rest[backslashes..];
        let plain = (*rest.first()?, 1);
        let (byte, length) = if backslashes == 0 { plain } else { escape(rest).unwrap_or(plain) };
        at += backslashes + length;
        Some((byte, start..at))
    });
    all.filter(|(byte, _)| !matches!(byte, b'\'' | b'"' | b'\\'))
}

/// The byte that the escape after a backslash stands for, and the escape's length.
fn escape(rest: &[u8]) -> Option<(u8, usize)> {
    let number = |digits: Range<usize>, radix| {
        let text = str::from_utf8(rest.get(digits.clone())?).ok()?;
        Some((u8::from_str_radix(text, radix).ok()?, digits.end))
    };
    match rest {
        [b'n', ..] => Some((b'\n', 1)),
        [b'r', ..] => Some((b'\r', 1)),
        [b't', ..] => Some((b'\t', 1)),
        [b'x', ..] => number(1..3, 16),
        [b'0'..=b'3', ..] => number(0..3, 8),
        // Go writes `&`, `<` and `>` so in JSON.
        [b'u', b'0', b'0', b'0'..=b'7', ..] => number(3..5, 16),
        _ => None,
    }
}
