//! One key and its value as they were written, and where.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::keys;
use crate::support::secrets::{MASK, Secrets, is_secret_key};
use crate::support::text;

/// The limit on a value of one of our own keys, of which each job may keep a copy.
const MAX_VALUE_LEN: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Code,
    Variable(String),
    /// With the line, where the format tells it.
    File(Arc<Path>, Option<usize>),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code => f.write_str("code"),
            Self::Variable(name) => f.write_str(name),
            Self::File(path, None) => write!(f, "{}", path.display()),
            Self::File(path, Some(line)) => write!(f, "{}:{line}", path.display()),
        }
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    pub origin: Origin,
    /// The job whose own setting it is.
    pub job: Option<Arc<str>>,
    /// Why a `${…}` in the value could not be filled in.
    pub unresolved: Option<String>,
}

impl Entry {
    pub fn new(key: &str, value: &str, origin: Origin) -> Self {
        let key = key.trim();
        let key = match keys::spelling(key) {
            Some(ours) => ours,
            None if key.eq_ignore_ascii_case("job.name") => "job.name".to_owned(),
            None => key.to_owned(),
        };
        Self { key, value: value.trim().to_owned(), origin, job: None, unresolved: None }
    }

    /// Whether its value must reach no output.
    pub fn is_secret(&self) -> bool {
        let is_rule = self.key.starts_with("alert.when.");
        (is_secret_key(&self.key) && !is_rule) || keys::is_channel_url(&self.key)
    }

    /// Its value, fit to print and to store.
    pub fn shown(&self, secrets: &Secrets) -> String {
        if self.is_secret() { MASK.to_owned() } else { secrets.clean(&self.value, text::VALUE_LIMIT).into_owned() }
    }

    /// What is wrong with the way that the value is written, whatever its type.
    pub fn flaw(&self) -> Option<String> {
        let value = &self.value;
        let quotes = ['"', '\'', '“', '”', '‘', '’'];
        let opens = value.starts_with(quotes);
        let closes = value.ends_with(quotes);
        if value.len() > MAX_VALUE_LEN {
            return Some(format!("it is longer than {}; shorten it", text::size(MAX_VALUE_LEN as u64)));
        }
        if self.is_secret() {
            let unusable = self.unresolved.is_some() || (opens && closes) || value.starts_with("ENC(");
            let fix = format!(
                "it has quotes around it, an unresolved ${{…}} or ENC(…); give the bare value, or use {}.file",
                self.key
            );
            return unusable.then_some(fix);
        }
        let is_prose = matches!(self.key.as_str(), "job.description" | "job.group");
        let has_display_names = matches!(self.key.as_str(), "email.from" | "email.tos");
        let is_file = matches!(self.origin, Origin::File(..));
        if self.unresolved.is_some() {
            self.unresolved.clone()
        } else if is_prose {
            None
        } else if closes || (opens && !has_display_names) {
            Some(format!("the quotes in {value} would be part of the value; remove them"))
        } else if !is_file && value.contains("${") {
            Some(format!("the ${{…}} in `{value}` is unresolved, as only files expand it; write the value out"))
        } else if value.contains(char::is_control) {
            Some(format!("{value:?} holds a control character; in a Windows path, write / or double each backslash"))
        } else if is_file && value.contains(" #") {
            Some(format!("the comment in `{value}` would be part of the value; move it to a line of its own"))
        } else {
            None
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` (from {})", self.key, self.origin)
    }
}
