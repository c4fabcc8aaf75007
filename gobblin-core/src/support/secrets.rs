//! Masks secrets in users' text, once, on its way in.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use crate::support::text::{self, KEY_LIMIT, NAME_LIMIT, VALUE_LIMIT};

/// What stands in a secret's place.
pub const MASK: &str = "***";

/// A shorter password would turn up by chance, and garble the text that it was masked in.
const SHORTEST_IN_TEXT: usize = 4;
/// Names are identities, so a chance match costs more there.
const SHORTEST_IN_NAMES: usize = 8;

/// A password that cannot be printed by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Wraps `value`.
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    /// The value, for the server that asks for it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// The secrets that the settings name. Others are found by their key or their place in a URL.
#[derive(Clone, Debug, Default)]
pub struct Secrets(Vec<Secret>);

impl Secrets {
    /// Masks `value` from now on, wherever it turns up.
    pub fn add(&mut self, value: &str) {
        let secret = Secret::new(value);
        if value.len() >= SHORTEST_IN_TEXT && !self.0.contains(&secret) {
            self.0.push(secret);
        }
    }

    /// Masks the passwords of the URL in `text` from now on, as written and decoded.
    pub fn add_from_url(&mut self, text: &str) {
        for found in url_passwords(text).chain(assigned_secrets(text)) {
            self.add(&percent_encoding::percent_decode_str(&text[found.clone()]).decode_utf8_lossy());
            self.add(&text[found]);
        }
    }

    /// `text` without secrets.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask_from(text, SHORTEST_IN_TEXT)
    }

    /// `text` without secrets, in `limit` bytes. Masking goes first, as a cut secret cannot be found.
    pub fn clean<'a>(&self, text: &'a str, limit: usize) -> Cow<'a, str> {
        fit(self.mask(text), limit)
    }

    /// A job's or a task's name as it is stored.
    pub fn name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        fit(self.mask_from(name, SHORTEST_IN_NAMES), NAME_LIMIT)
    }

    /// A property as it is stored.
    pub fn property(&self, key: &str, value: &str) -> (String, String) {
        let value = if is_secret_key(key) { MASK.into() } else { self.clean(value, VALUE_LIMIT) };
        (text::clip(key, KEY_LIMIT).into_owned(), value.into_owned())
    }

    fn mask_from<'a>(&self, text: &'a str, shortest: usize) -> Cow<'a, str> {
        if self.0.is_empty() && !text.bytes().any(|byte| matches!(byte, b':' | b'=')) {
            return text.into();
        }
        let known = self.0.iter().map(Secret::expose).filter(|secret| (shortest..=text.len()).contains(&secret.len()));
        let mut found: Vec<_> = known
            .flat_map(|secret| text.match_indices(secret).map(|(at, secret)| at..at + secret.len()))
            .chain(url_passwords(text))
            .chain(assigned_secrets(text))
            .collect();
        if found.is_empty() {
            return text.into();
        }
        found.sort_by_key(|range| range.start);
        let (mut masked, mut done) = (String::new(), 0);
        for range in found {
            if range.start >= done {
                masked.push_str(&text[done..range.start]);
                masked.push_str(MASK);
            }
            done = done.max(range.end);
        }
        masked.push_str(&text[done..]);
        masked.into()
    }
}

fn fit(text: Cow<'_, str>, limit: usize) -> Cow<'_, str> {
    match text {
        Cow::Borrowed(text) => text::clip(text, limit),
        Cow::Owned(text) => text::clip(&text, limit).into_owned().into(),
    }
}

/// Whether a value under `key` is a secret: `db.password` and `apiKey` are, `tokens` is not.
pub fn is_secret_key(key: &str) -> bool {
    const ENDINGS: [&str; 13] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "credential",
        "credentials",
        "authorization",
        "signature",
        "apikey",
        "accesskey",
        "secretkey",
        "privatekey",
    ];
    const LAST_WORDS: [&str; 4] = ["pwd", "pass", "sig", "cookie"];
    let letters = || key.bytes().rev().filter(u8::is_ascii_alphabetic).map(|byte| byte.to_ascii_lowercase());
    let last_word = key.rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or(key);
    ENDINGS.iter().any(|ending| letters().take(ending.len()).eq(ending.bytes().rev()))
        || LAST_WORDS.iter().any(|word| last_word.eq_ignore_ascii_case(word))
}

/// The password in each `scheme://user:password@host`.
fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    text.split("://").filter_map(move |piece| {
        let at = start;
        start += piece.len() + "://".len();
        let url = piece.split(char::is_whitespace).next().filter(|_| at > 0)?;
        let colon = url.find(':').filter(|&colon| !url[..colon].contains(['/', '?', '[']))?;
        // People leave `@` and `/` unescaped in passwords, so only a port ends the search early.
        let after_digits = url[colon + 1..].trim_start_matches(|c: char| c.is_ascii_digit());
        let is_port = after_digits.len() < url.len() - colon - 1 && after_digits.starts_with(['/', '?']);
        Some(at + colon + 1..at + url.rfind('@')?).filter(|password| !is_port && !password.is_empty())
    })
}

/// The value in each `password=value` of a query or connection string, and in each
/// `password: "value"` of `Debug` or JSON output.
fn assigned_secrets(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut done = 0;
    text.match_indices(['=', ':']).filter_map(move |(at, sign)| {
        let before = text.get(done..at)?.trim_end_matches('"');
        done = at + 1;
        let key = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c)).next()?;
        let rest = &text[at + 1..];
        let opened = rest.trim_start_matches(' ').trim_start_matches("Some(");
        let quote = opened.chars().next().filter(|c| matches!(c, '"' | '\''));
        if (sign == ":" && quote.is_none()) || !is_secret_key(key) {
            return None;
        }
        let value = if quote.is_some() { &opened[1..] } else { rest };
        let length = match quote {
            Some(quote) => value.match_indices(quote).map(|(end, _)| end).find(|&end| !value[..end].ends_with('\\')),
            None => value.find(|c: char| c.is_whitespace() || "&;\"".contains(c)),
        };
        let start = text.len() - value.len();
        done = start + length.unwrap_or(value.len());
        Some(start..done).filter(|value| !value.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_and_their_surroundings_kept() {
        let mut secrets = Secrets::default();
        secrets.add("hunter2");
        for (text, masked) in [
            ("login hunter2 refused", "login *** refused"),
            ("postgres://etl:p@ss/w@db:5432/x failed", "postgres://etl:***@db:5432/x failed"),
            ("a://u:p@ss@h/x and b://v:1q@h", "a://u:***@h/x and b://v:***@h"),
            ("https://h/x?a=1&X-Amz-Signature=abc&b=2", "https://h/x?a=1&X-Amz-Signature=***&b=2"),
            ("host=db password='a b' user=x", "host=db password='***' user=x"),
            (r#"Db { password: Some("a\"b"), port: 1 }"#, r#"Db { password: Some("***"), port: 1 }"#),
            (r#"{"api_key":"k"}"#, r#"{"api_key":"***"}"#),
        ] {
            assert_eq!(secrets.mask(text), masked);
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        for text in
            ["http://h:80/@me", "s3://b/date=2024/tokens=5", "unexpected token: }", "bypass=1", "http://[::1]/a@b"]
        {
            assert_eq!(Secrets::default().mask(text), text);
        }
    }

    #[test]
    fn masking_copes_with_any_text() {
        let pieces = ["://", ":", "@", "/", "=", "\"", "'", " ", "é", "token", "1", "\\", "Some(", "?"];
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..12)).filter_map(|_| rng.choice(pieces)).collect();
            let masked = Secrets::default().mask(&text);
            assert!(masked == text || masked.contains(MASK), "{text}");
        }
    }
}
