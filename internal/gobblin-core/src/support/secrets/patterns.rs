//! Finds secrets in a text by what stands around them.

use std::ops::Range;

use super::keys::is_secret_key;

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

/// The value in each `password=value` of a query or a connection string, in each `password: "value"`
/// of `Debug` output, JSON or Python, and in each HTTP header that carries a credential.
pub(super) fn assigned_secrets(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut done = 0;
    for (at, sign) in text.match_indices(['=', ':']) {
        let Some(before) = text.get(done..at) else { continue };
        done = at + 1;
        let before = before.trim_end_matches(['"', '\'']);
        let key = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c)).next().unwrap_or(before);
        if !is_secret_key(key) {
            continue;
        }
        let rest = &text[at + 1..];
        let opened = rest.trim_start_matches(' ').trim_start_matches("Some(");
        let (value, length) = if let Some(quoted) = quoted(opened) {
            (&opened[1..], Some(quoted.len()))
        } else if sign == "=" {
            (rest, rest.find(|c: char| c.is_whitespace() || "&;\"".contains(c)))
        } else if is_header(key) {
            let value = without_scheme(opened);
            let is_list = key.to_ascii_lowercase().ends_with("cookie");
            (value, value.find(|c: char| "\"'\\\r\n".contains(c) || (c == ' ' && !is_list)))
        } else {
            continue;
        };
        let start = text.len() - value.len();
        done = start + length.unwrap_or(value.len());
        found.push(start..done);
    }
    found
}

/// What is between the quote that `text` starts with and the next one that is not escaped.
fn quoted(text: &str) -> Option<&str> {
    let quote = text.chars().next().filter(|c| matches!(c, '"' | '\''))?;
    let inner = &text[1..];
    let end = inner.match_indices(quote).map(|(end, _)| end).find(|&end| !inner[..end].ends_with('\\'));
    Some(&inner[..end.unwrap_or(inner.len())])
}

/// Whether a secret's `key` names an HTTP header. A plain word may be prose, as in "unexpected token: }".
fn is_header(key: &str) -> bool {
    key.contains('-') || ["authorization", "cookie", "apikey"].iter().any(|header| key.eq_ignore_ascii_case(header))
}

/// A header's value without a first word such as `Bearer`, which says what kind of credential follows.
fn without_scheme(value: &str) -> &str {
    match value.split_once(' ') {
        Some((scheme, credential)) if scheme.len() <= 12 && is_scheme(scheme) => credential.trim_start_matches(' '),
        _ => value,
    }
}

fn is_scheme(word: &str) -> bool {
    const SCHEMES: [&str; 10] =
        ["Basic", "Bearer", "Token", "ApiKey", "Api-Key", "Negotiate", "NTLM", "OAuth", "Splunk", "SSWS"];
    SCHEMES.iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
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
            done = space + 2 + password.len();
            found.push(space + 2..done);
        }
    }
    found
}
