//! Gathers settings from code, the environment and files, in their order of precedence.

use std::fmt;
use std::path::PathBuf;

use super::keys::{self, KEYS};
use super::{Findings, files};
use crate::support::environment::Environment;
use crate::support::secrets::is_secret_key;

/// Where settings come from.
#[derive(Clone, Default)]
pub struct Sources {
    /// Keys and values from code. A later one wins.
    pub code: Vec<(String, String)>,
    /// Files that the program names. A later one wins, and those in `GOBBLIN_CONFIG` come after them.
    pub files: Vec<PathBuf>,
    /// Files named on the command line, which win over all others.
    pub last_files: Vec<PathBuf>,
    /// The environment.
    pub environment: Environment,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Code,
    Variable(String),
    File(PathBuf, Option<usize>),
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
    pub job: Option<String>,
    /// Why a `${…}` in the value could not be filled in.
    pub unresolved: Option<String>,
}

impl Entry {
    pub fn new(key: &str, value: &str, origin: Origin) -> Self {
        let key = key.trim();
        let ours = keys::find(key).map(|key| key.name).or(key.eq_ignore_ascii_case("job.name").then_some("job.name"));
        Self {
            key: ours.unwrap_or(key).to_owned(),
            value: value.trim().to_owned(),
            origin,
            job: None,
            unresolved: None,
        }
    }

    /// What is wrong with the way that the value is written, whatever its type.
    pub fn flaw(&self) -> Option<String> {
        let value = &self.value;
        let quotes = ['"', '\'', '“', '”', '‘', '’'];
        let (opens, closes) = (value.starts_with(quotes), value.ends_with(quotes));
        if is_secret_key(&self.key) {
            let unusable = self.unresolved.is_some() || (opens && closes) || value.starts_with("ENC(");
            let fix = format!(
                "it has quotes around it, an unresolved ${{…}} or ENC(…); give the bare password, or use {}.file",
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

impl Sources {
    /// Every entry, the weakest first.
    pub(super) fn entries(&self, findings: &mut Findings) -> Vec<Entry> {
        let listed = std::env::split_paths(self.environment.get("GOBBLIN_CONFIG").unwrap_or_default());
        let paths = self
            .files
            .iter()
            .cloned()
            .chain(listed.filter(|path| !path.as_os_str().is_empty()))
            .chain(self.last_files.iter().cloned());
        let mut entries: Vec<_> = paths.flat_map(|path| files::read(&path, &self.environment, findings)).collect();
        entries.extend(self.variables(findings));
        entries.extend(self.code.iter().map(|(key, value)| Entry::new(key, value, Origin::Code)));
        for entry in entries.iter().filter(|entry| keys::find(&entry.key).is_none()) {
            if let Some(meant) = keys::near_miss(&entry.key) {
                findings.warnings.push(format!(
                    "{entry} is not a setting, and is kept as a property; did you mean `{}`?",
                    meant.name
                ));
            }
        }
        entries
    }

    fn variables(&self, findings: &mut Findings) -> Vec<Entry> {
        let mut entries = Vec::new();
        for name in self.environment.names().filter(|name| name.starts_with("GOBBLIN_")) {
            let Some(value) = self.environment.get(name) else { continue };
            if let Some(key) = KEYS.iter().find(|key| key.variable() == name) {
                entries.push(Entry::new(key.name, value, Origin::Variable(name.to_owned())));
            } else if let Some(meant) = keys::near_miss(name) {
                findings.warnings.push(format!("{name} is not a setting; did you mean {}?", meant.variable()));
            }
        }
        entries
    }
}
