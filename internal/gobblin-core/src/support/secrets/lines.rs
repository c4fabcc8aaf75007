//! Masks a value whose key was on an earlier line, in output that is stored line by line.

use std::borrow::Cow;

use super::assignments::range_in;
use super::{by_surroundings, is_secret_key, private_keys, replace};

/// Room for a private key in a YAML block.
const MAX_CONTEXT_BYTES: usize = 8 << 10;
/// The key may be followed by one more word, as in `password: Some(` and `<name>password</name>`.
const LAST_WORDS: usize = 2;

/// Takes the lines of one stream in turn.
#[derive(Clone, Default)]
pub struct LineMasker {
    /// The lines from a secret's key on, while its value may go on.
    context: String,
    is_in_private_key: bool,
}

impl LineMasker {
    /// `line` without the secrets that earlier lines point to. It has yet to be masked like any other text.
    pub fn mask<'a>(&mut self, line: &'a str) -> Cow<'a, str> {
        let mut found = Vec::new();
        let key_part = if self.is_in_private_key { private_keys::in_line(line) } else { None };
        found.extend(key_part.filter(|part| !part.is_empty()).map(|part| range_in(line, part)));
        self.is_in_private_key = key_part.is_some() || private_keys::is_left_open(line);

        let mut goes_on = false;
        if !self.context.is_empty() {
            self.context.push('\n');
            let start = self.context.len();
            self.context.push_str(line);
            for secret in by_surroundings(&self.context).into_iter().filter(|secret| secret.end > start) {
                goes_on |= secret.start < start && secret.end == self.context.len();
                found.push(secret.start.saturating_sub(start)..secret.end - start);
            }
        }
        if !goes_on || self.context.len() > MAX_CONTEXT_BYTES {
            self.context.clear();
            let words = line.rsplit(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-' | '.'));
            if words.filter(|word| word.len() > 1).take(LAST_WORDS).any(is_secret_key) {
                self.context.push_str(line);
            }
        }
        replace(line, found)
    }
}
