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
    /// The key in files and code. `<name>` stands for a word of the user's.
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

pub(super) const LABELS: &str = "job.labels";
const NAME: &str = "<name>";

/// All settings.
pub const KEYS: &[Key] = &[
    job("disabled", "false"),
    process("work.dir", ""),
    process("journal.max.size", "1GiB"),
    process("serve.url", ""),
    process("serve.token", ""),
    process("serve.token.file", ""),
    process("serve.ingest.token", ""),
    process("serve.ingest.token.file", ""),
    process("shutdown.timeout", "5s"),
    process("shutdown.on.signal", "false"),
    process("job.adopt.orphans", "true"),
    job("job.commit.policy", "full"),
    job("job.required.tasks", ""),
    job("job.records.from", ""),
    job("job.backfill", "false"),
    job("job.partitions.cron", ""),
    job(LABELS, ""),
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
    process("job.history.store.token", ""),
    process("job.history.store.token.file", ""),
    process("job.history.store.ca.file", ""),
    process("job.history.store.jdbc.driver", ""),
    process("job.heartbeat.interval", "10s"),
    job("job.history.retention", ""),
    job("job.log.level", ""),
    job("job.log.max.size", "1MiB"),
    job("job.log.keep", "20"),
    job("email.alert.enabled", "false"),
    job("email.notification.enabled", "false"),
    job("email.recovery.enabled", "false"),
    process("email.host", "localhost"),
    process("email.smtp.port", ""),
    process("email.user", ""),
    process("email.password", ""),
    process("email.password.file", ""),
    process("email.oauth.token.url", ""),
    process("email.oauth.client.id", ""),
    process("email.oauth.client.secret", ""),
    process("email.oauth.client.secret.file", ""),
    process("email.oauth.refresh.token", ""),
    process("email.oauth.refresh.token.file", ""),
    process("email.oauth.scope", ""),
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
    job("alert.expected.cron", ""),
    job("alert.expected.zone", ""),
    job("alert.expected.grace", ""),
    job("alert.deadline.cron", ""),
    job("alert.success.within", ""),
    job("job.after", ""),
    job("alert.when.<name>", ""),
    job("alert.usual.by", "run"),
    job("alert.remind.every", ""),
    job("alert.repeat.interval", ""),
    job("alert.cancelled", "true"),
    job("alert.channels", ""),
    process("alert.channel.<name>.type", ""),
    process("alert.channel.<name>.url", ""),
    process("alert.channel.<name>.url.file", ""),
    process("alert.channel.<name>.secret", ""),
    process("alert.channel.<name>.secret.file", ""),
    process("alert.channel.<name>.on", "alert,recovery"),
    process("alert.channel.<name>.ca.file", ""),
];

/// Slips that are too far from the right key for an edit distance to find.
const COMMON_SLIPS: [(&str, &str); 7] = [
    ("alert.enabled", "email.alert.enabled"),
    ("alert.cron", "alert.expected.cron"),
    ("alert.expected.timezone", "alert.expected.zone"),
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

    /// What stands for `<name>` in `written`, if that is this key with `separator` in place of its dots.
    fn name_in<'a>(&self, written: &'a str, separator: char) -> Option<&'a str> {
        let (before, after) = self.name.split_once(NAME)?;
        let is_same = |ours: &str, theirs: &str| {
            ours.chars()
                .map(|c| if c == '.' { separator } else { c })
                .eq(theirs.chars().map(|c| c.to_ascii_lowercase()))
        };
        let (start, rest) = written.split_at_checked(before.len())?;
        let (name, end) = rest.split_at_checked(rest.len().checked_sub(after.len())?)?;
        (is_same(before, start) && is_same(after, end) && !name.is_empty() && !name.contains('.')).then_some(name)
    }

    fn with_name(&self, name: &str) -> String {
        self.name.replace(NAME, &plain_name(name))
    }

    /// Whether it has a `<name>`.
    pub(super) fn is_pattern(&self) -> bool {
        self.name.contains(NAME)
    }
}

/// The name of a channel or a rule as a variable would give it, so that files and variables mean the same one.
pub fn plain_name(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('-', "_")
}

/// Our key that is written as `name`, in its one spelling.
pub(super) fn spelling(name: &str) -> Option<String> {
    let key = find(name)?;
    Some(key.with_name(key.name_in(name, '.').unwrap_or_default()))
}

/// The key that the environment variable `name` sets.
pub(super) fn of_variable(name: &str) -> Option<String> {
    let rest = name.strip_prefix("GOBBLIN_")?;
    KEYS.iter().find_map(|key| match key.name_in(rest, '_') {
        Some(own_name) => Some(key.with_name(own_name)),
        None => (key.variable() == name).then(|| key.name.to_owned()),
    })
}

/// Whether a value under `key` may be a channel's URL, which is its credential. A mistyped key's may be, too.
pub(super) fn is_channel_url(key: &str) -> bool {
    match find(key) {
        Some(ours) => ours.name == "alert.channel.<name>.url",
        None => {
            let key = key.to_ascii_lowercase();
            key.starts_with("alert") && key.contains("channel")
        }
    }
}

/// Our key of this name, in any letter case.
pub(super) fn find(name: &str) -> Option<&'static Key> {
    let exact = KEYS.iter().find(|key| key.name.eq_ignore_ascii_case(name));
    if exact.is_some() || !name.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("alert.")) {
        return exact;
    }
    KEYS.iter().find(|key| key.name_in(name, '.').is_some())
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
        let is_of_channel = name.contains("channel");
        let is_alike = |key: &&Key| key.name.starts_with("alert.") && key.name.contains("channel.") == is_of_channel;
        let alike: Vec<_> = KEYS.iter().filter(is_alike).map(spell).collect();
        let what = if is_of_channel { "a channel's keys" } else { "the rules" };
        return Some(format!("it sends no alert, as {what} are {}", alike.join(", ")));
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
