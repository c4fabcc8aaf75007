//! Gathers settings from code, the environment and files, in their order of precedence.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::entry::{Entry, Origin};
use super::findings::Findings;
use super::{files, keys};
use crate::support::environment::Environment;
use crate::support::secrets::Secrets;

/// Lists files as `PATH` lists folders.
const CONFIG: &str = "GOBBLIN_CONFIG";
/// Lists the files of `gobblin exec --config` that [`CONFIG`] cannot carry, percent-encoded and with
/// commas between them. A program that finds it goes on past faults, as `exec` itself does.
const EXEC_CONFIG: &str = "GOBBLIN_EXEC_CONFIG";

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
    /// Whether to go on past every fault, without the value or the file that has it.
    pub tolerates_faults: bool,
    /// Secrets that are known from elsewhere, such as a wrapped program's arguments.
    pub secrets: Secrets,
}

impl Sources {
    /// The variable that makes another process read `last_files`, wherever it starts.
    ///
    /// `has_faults` says that the settings have faults, which must not stop that process.
    pub fn variable_for_child(&self, has_faults: bool) -> Option<(&'static str, OsString)> {
        if self.last_files.is_empty() {
            return None;
        }
        let absolute = |file: &PathBuf| std::path::absolute(file).unwrap_or_else(|_| file.clone());
        let own: Vec<_> = self.last_files.iter().map(absolute).collect();
        let mut of_exec = self.files_of_exec();
        if !has_faults && of_exec.is_empty() {
            // This fails if a path holds the separator.
            if let Ok(list) = std::env::join_paths(self.listed_files().iter().chain(&own)) {
                return Some((CONFIG, list));
            }
        }
        of_exec.extend(own);
        let encode = |file: &PathBuf| utf8_percent_encode(&file.to_string_lossy(), NON_ALPHANUMERIC).to_string();
        Some((EXEC_CONFIG, of_exec.iter().map(encode).collect::<Vec<_>>().join(",").into()))
    }

    pub(super) fn goes_on_past_faults(&self) -> bool {
        self.tolerates_faults || self.environment.get(EXEC_CONFIG).is_some()
    }

    fn listed_files(&self) -> Vec<PathBuf> {
        let list = self.environment.get(CONFIG).unwrap_or_default();
        std::env::split_paths(list).filter(|path| !path.as_os_str().is_empty()).collect()
    }

    fn files_of_exec(&self) -> Vec<PathBuf> {
        let Some(list) = self.environment.get(EXEC_CONFIG) else { return Vec::new() };
        list.split(',').map(|file| percent_decode_str(file).decode_utf8_lossy().into_owned().into()).collect()
    }

    /// Every entry, the weakest first.
    pub(super) fn entries(&self, findings: &mut Findings) -> Vec<Entry> {
        let mut entries = Vec::from_iter(self.withdrawals());
        for path in [&self.files, &self.listed_files(), &self.files_of_exec(), &self.last_files].into_iter().flatten() {
            entries.extend(files::read(path, &self.environment, findings));
        }
        entries.extend(self.variables(findings));
        entries.extend(self.code.iter().map(|(key, value)| Entry::new(key, value, Origin::Code)));
        warn_of_slips(&entries, findings);
        entries
    }

    /// An empty variable overrides nothing, but withdraws a stored rule that nothing else sets.
    fn withdrawals(&self) -> impl Iterator<Item = Entry> {
        let is_rule = |name: &&str| {
            (name.starts_with("GOBBLIN_ALERT_") && !name.starts_with("GOBBLIN_ALERT_CHANNEL_"))
                || matches!(*name, "GOBBLIN_JOB_PARTITIONS_CRON" | "GOBBLIN_JOB_AFTER")
        };
        let empty = self.environment.names().filter(is_rule).filter(|name| self.environment.get(name).is_none());
        empty.filter_map(|name| Some(Entry::new(&keys::of_variable(name)?, "", Origin::Variable(name.to_owned()))))
    }

    fn variables(&self, findings: &mut Findings) -> Vec<Entry> {
        let mut entries = Vec::new();
        for name in self.environment.names().filter(|name| name.starts_with("GOBBLIN_")) {
            let Some(value) = self.environment.get(name) else { continue };
            if let Some(key) = keys::of_variable(name) {
                entries.push(Entry::new(&key, value, Origin::Variable(name.to_owned())));
            } else if let Some(advice) = keys::advice(name, keys::Key::variable) {
                findings.warn(format!("{name} is not a setting; {advice}"));
            }
        }
        entries
    }
}

/// Warns of keys that are not ours, but were probably meant to be.
fn warn_of_slips(entries: &[Entry], findings: &mut Findings) {
    // Sections repeat their keys, and the search for a near miss is slow.
    let mut advice_by_key = HashMap::new();
    for entry in entries.iter().filter(|entry| keys::find(&entry.key).is_none()) {
        let advise = || keys::advice(&entry.key, |key| format!("`{}`", key.name));
        if let Some(advice) = advice_by_key.entry(&entry.key).or_insert_with(advise) {
            findings.warn(format!("{entry} is not a setting, and is kept as a property; {advice}"));
        }
    }
}
