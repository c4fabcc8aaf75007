//! Finds the secrets in URLs and other logins, and those that follow a keyword.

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

/// The secret before an `@` in the logins that are not `scheme://user:password`.
pub(super) fn in_logins(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for word in text.split(|c: char| c.is_whitespace() || c == '"') {
        let tokens = ["https://", "http://"].into_iter().flat_map(|scheme| word.split(scheme).skip(1));
        let secrets = tokens.filter_map(token_as_user).chain(oracle_password(word)).chain(go_password(word));
        found.extend(secrets.map(|secret| range_in(text, secret)));
    }
    found
}

/// The user in what follows a URL's `://`, if it is too long and too mixed for a name.
fn token_as_user(url: &str) -> Option<&str> {
    const MIN_LEN: usize = 16;
    let (login, _) = url.split('/').next()?.split_once('@')?;
    let user = login.split(':').next()?;
    let is_token = user.len() >= MIN_LEN
        && user.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
        && user.bytes().any(|byte| byte.is_ascii_digit());
    // With a password of its own, it is an account's name.
    (is_token && matches!(&login[user.len()..], "" | ":" | ":x-oauth-basic")).then_some(user)
}

/// The password in `jdbc:oracle:thin:user/password@database`.
fn oracle_password(word: &str) -> Option<&str> {
    let (login, _) = word.split_once("jdbc:oracle:")?.1.rsplit_once('@')?;
    let (user, password) = login.split_once('/')?;
    (!user.contains('@')).then_some(password)
}

/// The password in `user:password@tcp(host)/database`, as Go's MySQL driver has it.
fn go_password(word: &str) -> Option<&str> {
    let (login, _) = ["@tcp(", "@tcp4(", "@tcp6(", "@unix("].iter().find_map(|network| word.rsplit_once(network))?;
    let login = login.split_once("://").map_or(login, |(_, login)| login);
    Some(login.split_once(':')?.1)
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
