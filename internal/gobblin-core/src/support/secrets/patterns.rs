//! Finds the secrets in URLs, and those that follow a keyword.

use std::ops::Range;

use super::assignments::{quoted, range_in};

/// The password in each `scheme://user:password@host`.
pub(super) fn url_passwords(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut pieces = text.split("://");
    let mut at = pieces.next().map_or(0, str::len);
    for piece in pieces {
        at += "://".len();
        let url = piece.split(char::is_whitespace).next().unwrap_or(piece);
        if let Some(password) = url_password(url) {
            found.push(at + password.start..at + password.end);
        }
        at += piece.len();
    }
    found
}

/// The password in what follows a URL's `://`.
fn url_password(url: &str) -> Option<Range<usize>> {
    let (user, rest) = url.split_once(':')?;
    // People leave `@` and `/` unescaped in passwords, so only a port ends the search early.
    let after_digits = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_port = after_digits.len() < rest.len() && after_digits.starts_with(['/', '?']);
    if is_port || user.contains(['/', '?', '[']) {
        return None;
    }
    let start = user.len() + 1;
    Some(start..start + rest.rfind('@')?)
}

/// The token after each `Bearer`, and the password after SQL's `PASSWORD` and `IDENTIFIED BY`.
pub(super) fn after_keywords(text: &str) -> Vec<Range<usize>> {
    /// A shorter word after `Bearer`, or one of letters alone, is prose.
    const MIN_TOKEN_LEN: usize = 8;
    let ends_with = |text: &[u8], word: &str| {
        text.len().checked_sub(word.len()).is_some_and(|at| text[at..].eq_ignore_ascii_case(word.as_bytes()))
    };
    let mut found = Vec::new();
    let mut done = 0;
    for (space, _) in text.match_indices(' ') {
        let Some(before) = text.as_bytes().get(done..space) else { continue };
        let rest = &text[space + 1..];
        if ends_with(before, "bearer") {
            let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"-._~+/=".contains(c));
            let token = rest[..length.unwrap_or(rest.len())].trim_end_matches('.');
            if token.len() >= MIN_TOKEN_LEN && !token.bytes().all(|byte| byte.is_ascii_lowercase()) {
                done = space + 1 + token.len();
                found.push(space + 1..done);
            }
        } else if (ends_with(before, " password") || ends_with(before, "identified by"))
            && rest.starts_with('\'')
            && let Some(password) = quoted(rest)
        {
            let range = range_in(text, password);
            done = range.end;
            found.push(range);
        }
    }
    found
}
