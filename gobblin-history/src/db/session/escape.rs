//! Stores characters that a database's encoding lacks as XML writes them: `注` as `&#x6CE8;`.
//!
//! That form needs no quoting in JSON, and people can still make it out in SQL.

use std::borrow::Cow;

const PREFIX: &str = "&#x";

/// Escapes each character above `highest`, and each `&` that would read as the start of an escape.
pub(super) fn escape(text: &str, highest: char) -> Cow<'_, str> {
    if text.chars().all(|character| character <= highest) && !text.contains(PREFIX) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        if character > highest || text[at..].starts_with(PREFIX) {
            escaped.push_str(&format!("{PREFIX}{:X};", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// The inverse of [`escape`]. It leaves alone what that cannot have written.
#[cfg(any(feature = "postgres", test))]
pub(super) fn unescape(text: &str) -> Cow<'_, str> {
    let Some((start, rest)) = text.split_once(PREFIX) else { return text.into() };
    let mut plain = start.to_owned();
    for part in rest.split(PREFIX) {
        let (digits, after) = part.split_once(';').unwrap_or_default();
        match u32::from_str_radix(digits, 16).ok().and_then(char::from_u32) {
            Some(character) if character == '&' || !character.is_ascii() => {
                plain.push(character);
                plain.push_str(after);
            }
            _ => {
                plain.push_str(PREFIX);
                plain.push_str(part);
            }
        }
    }
    plain.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_encoding_lacks_is_escaped() {
        assert_eq!(escape("café 注 & 🦀", '\u{ff}'), "café &#x6CE8; & &#x1F980;");
        assert_eq!(escape("café", '\u{7f}'), "caf&#xE9;");
        assert_eq!(unescape("&#x22; &#xD800; &#x; &#x6CE8"), "&#x22; &#xD800; &#x; &#x6CE8");
    }

    #[test]
    fn any_text_comes_back_as_it_was() {
        let mut rng = fastrand::Rng::with_seed(1);
        let parts = ["&", "#", "x", "&#x", "26", "6CE8", ";", "注", "é", "🦀", "\\"];
        for _ in 0..5000 {
            let text: String = (0..rng.usize(..12)).map(|_| parts[rng.usize(..parts.len())]).collect();
            let escaped = escape(&text, '\u{7f}');
            assert!(escaped.is_ascii(), "{escaped}");
            assert_eq!(unescape(&escaped), text);
        }
    }
}
