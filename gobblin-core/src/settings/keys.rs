//! Every setting that is ours.

/// Whether a job may have a value of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// One value for the process, whichever file names it.
    Process,
    /// A job's own value wins.
    Job,
}

/// One setting.
#[derive(Debug, PartialEq, Eq)]
pub struct Key {
    /// The key in files and code.
    pub name: &'static str,
    /// Whether a job may have a value of its own.
    pub scope: Scope,
    /// The default, or empty where there is none or it depends on other settings.
    pub default: &'static str,
}

const fn process(name: &'static str, default: &'static str) -> Key {
    Key { name, scope: Scope::Process, default }
}

const fn job(name: &'static str, default: &'static str) -> Key {
    Key { name, scope: Scope::Job, default }
}

/// All settings.
pub const KEYS: &[Key] = &[
    job("disabled", "false"),
    process("work.dir", ""),
    process("journal.max.size", "1GiB"),
    process("serve.token", ""),
    process("serve.token.file", ""),
    process("shutdown.timeout", "5s"),
    process("shutdown.on.signal", "false"),
    process("job.adopt.orphans", ""),
    job("job.commit.policy", "full"),
    job("job.required.tasks", ""),
    job("job.records.from", ""),
    job("job.backfill", "false"),
    job("job.group", ""),
    job("job.description", ""),
    job("job.tracking.url", ""),
    job("metrics.enabled", "true"),
    job("metrics.report.interval", "30s"),
    job("metrics.log.dir", ""),
    job("metrics.log.format", "otlp"),
    job("metrics.log.max.size", "1GiB"),
    job("metrics.reporting.file.enabled", ""),
    job("metrics.reporting.file.suffix", ""),
    process("metrics.prometheus.address", ""),
    process("mr.report.metrics.as.counters", ""),
    process("mr.include.task.counters", "false"),
    process("progress.enabled", ""),
    job("traces.log.enabled", "true"),
    process("traces.filter", "info"),
    job("job.history.store.enabled", ""),
    process("job.history.store.url", ""),
    process("job.history.store.user", ""),
    process("job.history.store.password", ""),
    process("job.history.store.password.file", ""),
    process("job.history.store.jdbc.driver", ""),
    process("job.heartbeat.interval", "10s"),
    job("job.history.retention", ""),
    job("email.alert.enabled", "false"),
    job("email.notification.enabled", "false"),
    job("email.recovery.enabled", "false"),
    process("email.host", "localhost"),
    process("email.smtp.port", ""),
    process("email.user", ""),
    process("email.password", ""),
    process("email.password.file", ""),
    process("email.tls", ""),
    process("email.ca.file", ""),
    job("email.from", ""),
    job("email.tos", ""),
    job("job.max.failures", "1"),
    job("email.alert.repeat.interval", "0s"),
    job("alert.min.records", ""),
    job("alert.volume.drop", ""),
    job("alert.max.duration", ""),
    job("alert.stall.after", ""),
    job("alert.expected.every", ""),
];

/// Slips that are too far from the right key for an edit distance to find.
const COMMON_SLIPS: [(&str, &str); 5] = [
    ("alert.enabled", "email.alert.enabled"),
    ("email.port", "email.smtp.port"),
    ("email.smtp.host", "email.host"),
    ("metrics.dir", "metrics.log.dir"),
    ("job.history.url", "job.history.store.url"),
];

impl Key {
    /// The environment variable that sets it.
    pub fn variable(&self) -> String {
        format!("GOBBLIN_{}", self.name.to_ascii_uppercase().replace('.', "_"))
    }
}

/// Our key of this name, in any letter case.
pub(super) fn find(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.name.eq_ignore_ascii_case(name))
}

/// What to tell someone who wrote `name`, if it looks meant for us. `spell` writes a key as they would.
pub(super) fn advice(name: &str, spell: impl Fn(&Key) -> String) -> Option<String> {
    let name = name.to_ascii_lowercase().replace(['_', '-'], ".");
    let name = name.strip_prefix("gobblin.").unwrap_or(&name);
    if let Some(meant) = near_miss(name) {
        return Some(format!("did you mean {}?", spell(meant)));
    }
    // Whoever writes a rule that does not exist would wait for an alert that never comes.
    if name.starts_with("alert.") || name.starts_with("alerts.") {
        let rules: Vec<_> = KEYS.iter().filter(|key| key.name.starts_with("alert.")).map(spell).collect();
        return Some(format!("it sends no alert, as the rules are {}", rules.join(", ")));
    }
    None
}

/// Our key that `name` was probably meant to be.
fn near_miss(name: &str) -> Option<&'static Key> {
    if let Some((_, meant)) = COMMON_SLIPS.iter().find(|(slip, _)| *slip == name) {
        return find(meant);
    }
    let most_edits = if name.len() > 12 { 2 } else { 1 };
    // Each edit brings in one character at most, so this rules out nearly every key cheaply.
    let may_be_near = |key: &&Key| {
        key.name.len().abs_diff(name.len()) <= most_edits
            && name.chars().filter(|&c| !key.name.contains(c)).count() <= most_edits
    };
    let distances = KEYS.iter().filter(may_be_near).map(|key| (strsim::damerau_levenshtein(name, key.name), key));
    let (distance, nearest) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= most_edits).then_some(nearest)
}
