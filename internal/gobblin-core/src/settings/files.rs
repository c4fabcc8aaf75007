//! Reads one settings file, TOML or Java properties, into entries.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::entry::{Entry, Origin};
use super::findings::Findings;
use super::{keys, properties, references};
use crate::model::{CRON_SEPARATOR, label_list};
use crate::support::environment::Environment;
use crate::support::text;

const LARGEST_FILE: u64 = 16 << 20;
/// The limit on a key with the names of its tables, which TOML lets thousands of entries share.
const MAX_KEY_LEN: usize = 1024;
/// The same for a job's name. A name is stored cut, so this only has to bound the work.
const MAX_JOB_NAME_LEN: usize = 4 * text::NAME_LIMIT;

/// The entries of a file as they are written, and the faults among them.
#[derive(Default)]
struct Parsed {
    entries: Vec<Entry>,
    faults: Vec<String>,
}

/// The file's entries. A file that cannot be used has none, and is a fault.
pub(super) fn read(path: &Path, environment: &Environment, findings: &mut Findings) -> Vec<Entry> {
    try_read(path, environment, findings).unwrap_or_else(|problem| {
        findings.fault(None, format!("the settings file {} {problem}", path.display()));
        Vec::new()
    })
}

fn try_read(path: &Path, environment: &Environment, findings: &mut Findings) -> Result<Vec<Entry>, String> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let Parsed { mut entries, faults } = match extension.as_str() {
        "toml" => from_toml(&path.into(), &read_text(path)?)?,
        "properties" | "pull" | "job" => from_properties(&path.into(), &read_text(path)?, findings),
        _ => {
            return Err(
                "is of an unknown type; name it .toml, or .properties, .pull or .job for Java properties".into()
            );
        }
    };
    references::expand_all(&mut entries, environment)?;
    let job = assign_job(&mut entries, findings)?;
    for fault in faults {
        findings.fault(job.as_deref(), fault);
    }
    Ok(entries)
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(format!("is larger than {}; split it", text::size(LARGEST_FILE)));
    }
    match std::str::from_utf8(&bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        _ => Err("is not UTF-8 text; save it as UTF-8".into()),
    }
}

fn from_properties(path: &Arc<Path>, text: &str, findings: &mut Findings) -> Parsed {
    let mut entries = BTreeMap::<String, Entry>::new();
    let mut faults = Vec::new();
    for pair in properties::parse(text) {
        let entry = Entry::new(&pair.key, &pair.value, Origin::File(path.clone(), Some(pair.line)));
        if entry.key == "include" {
            findings.warn(format!("{entry} is not followed; list that file in GOBBLIN_CONFIG"));
        } else if entry.key.starts_with('[') {
            faults.push(format!("{entry}: Java properties have no sections; write whole keys, or use a .toml file"));
        }
        let is_single = entry.key == "job.name" || keys::find(&entry.key).is_some_and(|key| key.name != "email.tos");
        match entries.get_mut(&entry.key) {
            None => {
                entries.insert(entry.key.clone(), entry);
            }
            Some(first) if first.value == entry.value => {}
            Some(first) if is_single => {
                faults.push(format!("{entry}: it has another value in {}; keep one of the two", first.origin));
            }
            // Gobblin reads a repeated key as a list.
            Some(first) => {
                first.value.push(',');
                first.value.push_str(&entry.value);
            }
        }
    }
    Parsed { entries: entries.into_values().collect(), faults }
}

fn from_toml(path: &Arc<Path>, text: &str) -> Result<Parsed, String> {
    let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        // The error's own text quotes the line, which may hold a password.
        let line =
            text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count() + 1;
        format!("is not valid TOML at line {line}: {}", error.message())
    })?;
    let mut parsed = Parsed::default();
    if let Some(toml::Value::Table(jobs)) = table.get("jobs") {
        for (job, settings) in jobs {
            match settings {
                toml::Value::Table(settings) => {
                    flatten("", settings, path, Some(&job_name(job)?), &mut parsed.entries)?;
                }
                _ => parsed.faults.push(format!(
                    "the settings file {} sets jobs.{job}, which names no job; put it under [jobs.<name>]",
                    path.display()
                )),
            }
        }
        table.remove("jobs");
    }
    flatten("", &table, path, None, &mut parsed.entries)?;
    Ok(parsed)
}

fn job_name(name: &str) -> Result<Arc<str>, String> {
    if name.len() > MAX_JOB_NAME_LEN {
        return Err(format!("has a job's name of more than {MAX_JOB_NAME_LEN} bytes; shorten it"));
    }
    Ok(name.into())
}

/// Adds an entry for each value in `table`, with the names of inner tables as parts of its key.
fn flatten(
    prefix: &str,
    table: &toml::Table,
    path: &Arc<Path>,
    job: Option<&Arc<str>>,
    entries: &mut Vec<Entry>,
) -> Result<(), String> {
    for (name, value) in table {
        let key = format!("{prefix}{name}");
        if key.len() > MAX_KEY_LEN {
            return Err(format!("has a key of more than {MAX_KEY_LEN} bytes; shorten it"));
        }
        if let toml::Value::Table(inner) = value
            && !key.eq_ignore_ascii_case(keys::LABELS)
        {
            flatten(&format!("{key}."), inner, path, job, entries)?;
        } else {
            let text = setting_text(&key, value);
            let entry = Entry::new(&key, &text, Origin::File(path.clone(), None));
            entries.push(Entry { job: job.cloned(), ..entry });
        }
    }
    Ok(())
}

fn setting_text(key: &str, value: &toml::Value) -> String {
    if let Some(labels) = value.as_table() {
        let values: Vec<_> = labels.values().map(plain).collect();
        return label_list(labels.keys().zip(&values).map(|(key, value)| (key.as_str(), value.as_str())));
    }
    match (key.to_ascii_lowercase().as_str(), value.as_array()) {
        // An empty value stands for the default, which here would be every channel.
        ("alert.channels", Some(items)) if items.is_empty() => "none".to_owned(),
        (key, Some(items)) if key.ends_with(".cron") => {
            items.iter().map(plain).collect::<Vec<_>>().join(CRON_SEPARATOR)
        }
        _ => plain(value),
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

/// A file that sets `job.name` holds that job's own settings. Returns that job.
fn assign_job(entries: &mut Vec<Entry>, findings: &mut Findings) -> Result<Option<Arc<str>>, String> {
    let Some(at) = entries.iter().position(|entry| entry.key == "job.name" && entry.job.is_none()) else {
        return Ok(None);
    };
    let name = entries.remove(at);
    if let Some(problem) = name.flaw() {
        findings.fault(None, format!("{name}: {problem}"));
    } else if name.value.is_empty() {
        findings.fault(None, format!("{name}: it is empty; name the job"));
    }
    let job = job_name(&name.value)?;
    for entry in entries {
        entry.job.get_or_insert_with(|| job.clone());
    }
    Ok(Some(job))
}
