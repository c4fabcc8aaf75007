//! Fills in the `${key}` and `${env:NAME}` of one file, within limits that keep the work small.

use std::collections::HashMap;

use super::entry::Entry;
use super::keys;
use crate::support::environment::Environment;
use crate::support::text;

const DEEPEST: usize = 16;
/// References can double a value at every step. These limits hold for one value.
const MAX_VALUE_LEN: usize = 1 << 20;
const MAX_IN_VALUE: usize = 10_000;
/// These hold for a whole file, which could otherwise repeat such a value without end.
const MAX_BYTES_IN_FILE: usize = 32 << 20;
const MAX_IN_FILE: usize = 500_000;

/// Expands each value, or marks it as unresolved. The error is for a file that is past its limits.
pub(super) fn expand_all(entries: &mut [Entry], environment: &Environment) -> Result<(), String> {
    let written = entries.iter().map(|entry| ((entry.job.as_deref(), entry.key.clone()), &*entry.value)).collect();
    let mut outcomes = Vec::new();
    let mut references = 0;
    let mut bytes = 0;
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.value.contains("${")) {
        let job = entry.job.as_deref();
        let mut expander =
            Expander { written: &written, job, environment, value: String::new(), references: 0, bytes_read: 0 };
        let outcome = expander.expand(&entry.value, 0);
        references += expander.references;
        bytes += expander.bytes_read;
        if references > MAX_IN_FILE || bytes > MAX_BYTES_IN_FILE {
            return Err(format!(
                "expands to more than {} references or {} by `{}`; use fewer nested ${{…}}",
                text::grouped(MAX_IN_FILE as u64),
                text::size(MAX_BYTES_IN_FILE as u64),
                entry.key
            ));
        }
        outcomes.push((index, outcome.map(|()| expander.value)));
    }
    for (index, outcome) in outcomes {
        match outcome {
            Ok(value) => entries[index].value = value,
            Err(problem) => entries[index].unresolved = Some(problem),
        }
    }
    Ok(())
}

/// The expansion of one value.
struct Expander<'a> {
    /// The file's values, by job and key.
    written: &'a HashMap<(Option<&'a str>, String), &'a str>,
    job: Option<&'a str>,
    environment: &'a Environment,
    value: String,
    references: usize,
    bytes_read: usize,
}

impl<'a> Expander<'a> {
    fn expand(&mut self, mut text: &'a str, depth: usize) -> Result<(), String> {
        self.bytes_read += text.len();
        while let Some((before, rest)) = text.split_once("${") {
            let (name, after) = rest.split_once('}').ok_or("a `${` is not closed; add the `}`")?;
            self.references += 1;
            if depth > DEEPEST || self.references > MAX_IN_VALUE || self.bytes_read > MAX_VALUE_LEN {
                return Err(format!("${{{name}}} refers to itself, or expands without end; break the cycle"));
            }
            self.value.push_str(before);
            self.resolve(name, depth)?;
            text = after;
        }
        self.value.push_str(text);
        Ok(())
    }

    fn resolve(&mut self, name: &'a str, depth: usize) -> Result<(), String> {
        if let Some(variable) = name.strip_prefix("env:") {
            let Some(value) = self.environment.get(variable) else {
                return Err(format!("${{{name}}} is unresolved; set the environment variable {variable}"));
            };
            self.bytes_read += value.len();
            self.value.push_str(value);
            return Ok(());
        }
        let ours = keys::spelling(name);
        let key = ours.as_deref().unwrap_or(name);
        let written = |job: Option<&'a str>| self.written.get(&(job, key.to_owned())).copied();
        match written(self.job).or_else(|| written(None)) {
            Some(value) => self.expand(value, depth + 1),
            None => Err(format!(
                "${{{name}}} is unresolved; set that key in the same file, or write ${{env:NAME}} for a variable"
            )),
        }
    }
}
