//! Masks secrets in users' text, once, on its way in.

mod arguments;
mod assignments;
mod escapes;
mod identity;
mod keys;
mod known;
mod lines;
mod patterns;
mod private_keys;
#[cfg(unix)]
pub mod sharing;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::path::Path;

pub use self::keys::is_secret_key;
use self::known::KnownValues;
pub use self::lines::LineMasker;
use crate::support::environment::Environment;
use crate::support::text::{self, KEY_LIMIT, NAME_LIMIT, VALUE_LIMIT};

/// What stands in a secret's place.
pub const MASK: &str = "***";

/// A shorter password would turn up by chance, and garble the text that it was masked in.
const MIN_LEN_IN_TEXT: usize = 4;
/// Names are identities, so a chance match costs more there.
const MIN_LEN_IN_NAMES: usize = 8;
/// A likely secret that is shorter than this is masked only as a whole word.
const MIN_LEN_WITHIN_WORDS: usize = 8;
/// A likely secret is masked in names only from this length, and only if it has a digit. With
/// `PGPASSWORD=postgres`, the job `postgres-backup` must keep its name and so its history.
const MIN_LEN_LIKELY_IN_NAMES: usize = 12;
/// Each line of a secret, such as a PEM key, is masked alone from this length.
const MIN_LINE_LEN: usize = 16;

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

    /// A number that stands for it, and cannot be worked backwards.
    pub fn digest(&self) -> u64 {
        identity::hash(&self.0)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// The values that are known to be secrets. Others are found by what stands around them.
#[derive(Clone, Default)]
pub struct Secrets {
    in_text: KnownValues,
    as_words: KnownValues,
    in_names: KnownValues,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

impl Secrets {
    /// Masks `value`, a configured password, from now on, wherever it turns up.
    pub fn add(&mut self, value: &str) {
        if value.len() >= MIN_LEN_IN_TEXT {
            self.add_to_text(value);
        }
        if value.len() >= MIN_LEN_IN_NAMES {
            self.in_names.insert(value);
        }
    }

    /// Masks `value`, which only its place suggests is a secret, where a chance match is unlikely.
    fn add_likely(&mut self, value: &str) {
        if value.len() < MIN_LEN_IN_TEXT || keys::is_switch(value) || is_placeholder(value) {
            return;
        }
        if value.len() < MIN_LEN_WITHIN_WORDS {
            self.as_words.insert(value);
        } else {
            self.add_to_text(value);
        }
        if value.len() >= MIN_LEN_LIKELY_IN_NAMES && value.contains(|c: char| c.is_ascii_digit()) {
            self.in_names.insert(value);
        }
    }

    fn add_to_text(&mut self, value: &str) {
        self.in_text.insert(value);
        for line in value.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_LEN) {
            self.in_text.insert(line);
        }
    }

    /// Masks the passwords of the URL or connection string in `text` from now on, as written and decoded.
    pub fn add_from_url(&mut self, text: &str) {
        for password in passwords_within(text) {
            self.add(&password);
        }
    }

    /// Masks the values of secret variables from now on, and the passwords within other variables.
    pub fn add_from_environment(&mut self, environment: &Environment) {
        for name in environment.names() {
            let Some(value) = environment.get(name) else { continue };
            // Some such variables name a file, as `GOOGLE_APPLICATION_CREDENTIALS` does.
            let names_file = || Path::new(value).is_absolute() && Path::new(value).exists();
            if keys::is_secret_variable(name) && !names_file() {
                self.add_likely(value);
            }
            for password in passwords_within(value) {
                self.add_likely(&password);
            }
        }
    }

    /// Returns a command's words without secrets, and masks those from now on, as the program may echo them.
    pub fn add_from_command(&mut self, words: &[String]) -> Vec<String> {
        let mut found_in_words = Vec::new();
        for (word, by_place) in words.iter().zip(arguments::in_words(words)) {
            let mut found = by_surroundings(word);
            found.extend(by_place);
            for secret in &found {
                self.add_likely(&word[secret.clone()]);
            }
            found_in_words.push(found);
        }
        let mask = |(word, mut found): (&String, Vec<_>)| {
            found.extend(self.known_in(word));
            replace(word, found).into_owned()
        };
        words.iter().zip(found_in_words).map(mask).collect()
    }

    /// Whether no value is known.
    pub fn is_empty(&self) -> bool {
        self.in_text.is_empty() && self.as_words.is_empty()
    }

    /// Masks the values that `other` knows from now on.
    pub fn extend(&mut self, other: &Self) {
        self.in_text.extend(&other.in_text);
        self.as_words.extend(&other.as_words);
        self.in_names.extend(&other.in_names);
    }

    /// `text` without the values that are known, and otherwise as it is.
    pub fn mask_known<'a>(&self, text: &'a str) -> Cow<'a, str> {
        replace(text, self.known_in(text))
    }

    /// As [`Self::mask_known`], for a text whose rest is yet to come, and which may end within a secret.
    pub fn mask_unfinished<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut found = self.known_in(text);
        found.extend(self.in_text.find_cut_in(text));
        found.extend(self.as_words.find_cut_in(text));
        // Only the `@` after it tells a URL's password from a port.
        let authority = text.rsplit_once("://").map(|(_, rest)| rest).filter(|rest| !rest.contains([' ', '/', '@']));
        let password = authority.and_then(|authority| authority.split_once(':')).map(|(_, password)| password);
        found.extend(password.filter(|part| !part.is_empty()).map(|part| text.len() - part.len()..text.len()));
        replace(text, found)
    }

    /// `text` without secrets.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut found = self.known_in(text);
        found.extend(by_surroundings(text));
        replace(text, found)
    }

    /// `text` without secrets, in `limit` bytes. Masking goes first, as a cut secret cannot be found.
    pub fn clean<'a>(&self, text: &'a str, limit: usize) -> Cow<'a, str> {
        fit(self.mask(text), limit)
    }

    /// A job's, a stage's or a task's name as it is stored. One that is masked gains a tag for what was hidden.
    pub fn name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        let found = self.in_name(name);
        // A name that was stored may be given back, and a pattern could take its tag for a part of a secret.
        let is_masked = |text: &str| text.contains(MASK) && self.in_name(text).is_empty();
        if found.is_empty() || identity::untagged(name).is_some_and(is_masked) {
            return text::clip(name, NAME_LIMIT);
        }
        let masked = replace(name, found);
        // A URL's password does not say what the URL stands for, and may be changed, or weak enough to guess.
        let identity = replace(name, patterns::url_passwords(name));
        if masked == identity {
            return fit(masked, NAME_LIMIT);
        }
        fit(identity::tagged(&masked, &identity).into(), NAME_LIMIT)
    }

    /// The value of the label `key`, as it is stored. Like a name, it stays apart from any other.
    pub fn label<'a>(&self, key: &str, value: &'a str) -> Cow<'a, str> {
        if is_secret_key(key) && !value.is_empty() && identity::untagged(value) != Some(MASK) {
            return identity::tagged(MASK, value).into();
        }
        self.name(value)
    }

    /// The name of a counter or the key of a property, as it is stored. It is no identity, so any long secret is masked.
    pub fn key<'a>(&self, key: &'a str) -> Cow<'a, str> {
        let mut found = self.in_name(key);
        if key.len() >= MIN_LEN_LIKELY_IN_NAMES {
            found.extend(self.in_text.find_in(key).into_iter().filter(|range| range.len() >= MIN_LEN_LIKELY_IN_NAMES));
        }
        fit(replace(key, found), KEY_LIMIT)
    }

    /// A property as it is stored.
    pub fn property(&self, key: &str, value: &str) -> (String, String) {
        let value = if keys::is_secret_pair(key, value) { MASK.into() } else { self.clean(value, VALUE_LIMIT) };
        (self.key(key).into_owned(), value.into_owned())
    }

    fn in_name(&self, name: &str) -> Vec<Range<usize>> {
        let mut found = if name.len() >= MIN_LEN_IN_NAMES { self.in_names.find_in(name) } else { Vec::new() };
        // Nearly every name has none of these, and every task's start comes through here.
        if name.bytes().any(|byte| matches!(byte, b':' | b'=' | b' ' | b'<')) {
            found.extend(by_surroundings(name));
        }
        found
    }

    fn known_in(&self, text: &str) -> Vec<Range<usize>> {
        let is_whole_word = |range: &Range<usize>| {
            !text[..range.start].ends_with(char::is_alphanumeric)
                && !text[range.end..].starts_with(char::is_alphanumeric)
        };
        let mut found = self.in_text.find_in(text);
        found.extend(self.as_words.find_in(text).into_iter().filter(is_whole_word));
        found
    }
}

/// The secrets in `text` that are told by what stands around them.
fn by_surroundings(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if text.contains([':', '=']) {
        found.extend(patterns::url_passwords(text));
        found.extend(assignments::after_signs(text));
    }
    if text.contains('@') {
        found.extend(patterns::in_logins(text));
    }
    if text.contains('(') {
        found.extend(assignments::in_pairs(text));
    }
    if text.contains("PRIVATE KEY") {
        found.extend(private_keys::in_text(text));
    }
    if text.contains("</") {
        found.extend(assignments::in_elements(text));
    }
    if text.contains(' ') {
        found.extend(patterns::after_keywords(text));
        if text.contains(['-', '/', '_']) {
            found.extend(arguments::in_text(text));
        }
    }
    found.retain(|range| !is_placeholder(&text[range.clone()]));
    found
}

/// Whether `value` only stands for a secret: it is empty, masked already, or a shell's variable.
fn is_placeholder(value: &str) -> bool {
    let bare = value.trim_matches(['"', '\'', '\\']);
    let is_variable = bare.strip_prefix('$').is_some_and(|name| {
        name.trim_matches(['{', '}']).bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    });
    bare.is_empty() || bare == MASK || is_variable
}

/// The passwords of the URLs and connection strings in `text`, as written and decoded.
fn passwords_within(text: &str) -> Vec<String> {
    let mut passwords = Vec::new();
    let found = [patterns::url_passwords(text), patterns::in_logins(text), assignments::after_signs(text)];
    for range in found.into_iter().flatten() {
        let written = &text[range];
        passwords.push(percent_encoding::percent_decode_str(written).decode_utf8_lossy().into_owned());
        passwords.push(written.to_owned());
    }
    passwords
}

/// `text` with a mask for each stretch that the `found` ranges cover.
fn replace(text: &str, mut found: Vec<Range<usize>>) -> Cow<'_, str> {
    if found.is_empty() {
        return text.into();
    }
    found.sort_by_key(|range| range.start);
    let mut masked = String::new();
    let mut done = 0;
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

fn fit(text: Cow<'_, str>, limit: usize) -> Cow<'_, str> {
    match text {
        Cow::Borrowed(text) => text::clip(text, limit),
        Cow::Owned(text) => text::clip(&text, limit).into_owned().into(),
    }
}

#[cfg(test)]
mod tests;
