//! Reads one settings file, TOML or Java properties, into entries.

use std::collections::BTreeMap;
use std::path::Path;

use super::sources::{Entry, Origin};
use super::{Findings, keys, properties};
use crate::support::environment::Environment;

/// A value may not grow past this by `${…}`, which can otherwise double it at every step.
const MOST_EXPANDED: usize = 1 << 20;
const MOST_REFERENCES: usize = 10_000;
const DEEPEST_REFERENCE: usize = 16;

pub(super) fn read(path: &Path, environment: &Environment, findings: &mut Findings) -> Vec<Entry> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let text = || match std::fs::read_to_string(path) {
        Ok(text) if text.contains('\0') => Err("is not UTF-8 text; save it as UTF-8".to_owned()),
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            Err("is not UTF-8 text; save it as UTF-8".into())
        }
        Err(error) => Err(format!("cannot be read: {error}")),
    };
    let entries = match extension.as_str() {
        "toml" => text().and_then(|text| from_toml(path, &text)),
        "properties" | "pull" | "job" => text().map(|text| from_properties(path, &text, findings)),
        _ => Err("is of an unknown type; name it .toml, or .properties, .pull or .job for Java properties".into()),
    };
    match entries {
        Ok(entries) => assign_job(expand_all(entries, environment), findings),
        Err(problem) => {
            findings.faults.push(format!("the settings file {} {problem}", path.display()));
            Vec::new()
        }
    }
}

fn from_properties(path: &Path, text: &str, findings: &mut Findings) -> Vec<Entry> {
    let mut entries = BTreeMap::<String, Entry>::new();
    for pair in properties::parse(text) {
        let entry = Entry::new(&pair.key, &pair.value, Origin::File(path.into(), Some(pair.line)));
        if entry.key == "include" {
            findings.warnings.push(format!("{entry} is not followed; list that file in GOBBLIN_CONFIG"));
        } else if entry.key.starts_with('[') {
            findings
                .faults
                .push(format!("{entry}: Java properties have no sections; write whole keys, or use a .toml file"));
        }
        let is_single = entry.key == "job.name" || keys::find(&entry.key).is_some_and(|key| key.name != "email.tos");
        match entries.get_mut(&entry.key) {
            None => drop(entries.insert(entry.key.clone(), entry)),
            Some(first) if first.value == entry.value => {}
            Some(first) if is_single => {
                findings.faults.push(format!("{entry}: it has another value in {}; keep one of the two", first.origin));
            }
            // Gobblin reads a repeated key as a list.
            Some(first) => first.value = format!("{},{}", first.value, entry.value),
        }
    }
    entries.into_values().collect()
}

fn from_toml(path: &Path, text: &str) -> Result<Vec<Entry>, String> {
    let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        // The error's own text quotes the line, which may hold a password.
        let line =
            text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count() + 1;
        format!("is not valid TOML at line {line}: {}", error.message())
    })?;
    let mut sections = Vec::new();
    if let Some(toml::Value::Table(jobs)) = table.get("jobs").cloned() {
        table.remove("jobs");
        for (job, settings) in jobs {
            let toml::Value::Table(settings) = settings else {
                return Err(format!("sets jobs.{job}, which names no job; put it under [jobs.<name>]"));
            };
            sections.push((Some(job), settings));
        }
    }
    sections.push((None, table));
    let mut entries = Vec::new();
    for (job, table) in sections {
        let mut add = |key: &str, value: &str| {
            entries.push(Entry { job: job.clone(), ..Entry::new(key, value, Origin::File(path.into(), None)) });
        };
        flatten("", &table, &mut add);
    }
    Ok(entries)
}

fn flatten(prefix: &str, table: &toml::Table, add: &mut impl FnMut(&str, &str)) {
    for (name, value) in table {
        match value {
            toml::Value::Table(inner) => flatten(&format!("{prefix}{name}."), inner, add),
            value => add(&format!("{prefix}{name}"), &plain(value)),
        }
    }
}

fn plain(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Integer(number) => number.to_string(),
        toml::Value::Float(number) => number.to_string(),
        toml::Value::Boolean(flag) => flag.to_string(),
        toml::Value::Datetime(time) => time.to_string(),
        toml::Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        toml::Value::Table(table) => {
            table.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect::<Vec<_>>().join(" ")
        }
    }
}

/// A file that sets `job.name` holds that job's own settings.
fn assign_job(mut entries: Vec<Entry>, findings: &mut Findings) -> Vec<Entry> {
    let Some(at) = entries.iter().position(|entry| entry.key == "job.name" && entry.job.is_none()) else {
        return entries;
    };
    let name = entries.remove(at);
    if let Some(problem) = name.flaw().or_else(|| name.value.is_empty().then(|| "it is empty; name the job".into())) {
        findings.faults.push(format!("{name}: {problem}"));
    }
    for entry in &mut entries {
        entry.job.get_or_insert_with(|| name.value.clone());
    }
    entries
}

fn expand_all(mut entries: Vec<Entry>, environment: &Environment) -> Vec<Entry> {
    let written = entries.iter().map(|entry| ((entry.job.clone(), entry.key.clone()), entry.value.clone())).collect();
    for entry in &mut entries {
        let mut expander = Expander { written: &written, job: &entry.job, environment, references: 0 };
        match expander.expand(&entry.value, 0) {
            Ok(value) => entry.value = value,
            Err(problem) => entry.unresolved = Some(problem),
        }
    }
    entries
}

struct Expander<'a> {
    written: &'a BTreeMap<(Option<String>, String), String>,
    job: &'a Option<String>,
    environment: &'a Environment,
    references: usize,
}

impl Expander<'_> {
    fn expand(&mut self, mut text: &str, depth: usize) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let (name, after) = rest.split_once('}').ok_or("a `${` is not closed; add the `}`")?;
            self.references += 1;
            if depth > DEEPEST_REFERENCE || self.references > MOST_REFERENCES || expanded.len() > MOST_EXPANDED {
                return Err(format!("${{{name}}} refers to itself, or expands without end; break the cycle"));
            }
            expanded.push_str(before);
            expanded.push_str(&self.resolve(name, depth)?);
            text = after;
        }
        Ok(expanded + text)
    }

    fn resolve(&mut self, name: &str, depth: usize) -> Result<String, String> {
        if let Some(variable) = name.strip_prefix("env:") {
            let value = self.environment.get(variable).map(str::to_owned);
            return value.ok_or_else(|| format!("${{{name}}} is unresolved; set the environment variable {variable}"));
        }
        let key = keys::find(name).map_or(name, |key| key.name);
        let value = [self.job.clone(), None].into_iter().find_map(|job| self.written.get(&(job, key.to_owned())));
        let unresolved = || {
            format!("${{{name}}} is unresolved; set that key in the same file, or write ${{env:NAME}} for a variable")
        };
        self.expand(value.ok_or_else(unresolved)?, depth + 1)
    }
}
