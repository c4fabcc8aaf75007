//! Settings: a job's own, then code, the environment, files and defaults.

mod alerts;
mod channel;
mod database;
mod entry;
mod features;
mod files;
mod findings;
mod index;
mod job;
mod keys;
mod mail;
mod pattern;
mod properties;
mod references;
mod sources;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use etcetera::BaseStrategy;

pub use self::channel::{ChannelSettings, ChannelType, Subscription};
pub use self::database::DatabaseSettings;
use self::entry::Entry;
pub use self::features::{Check, Features};
use self::findings::Findings;
pub use self::findings::SettingsError;
use self::index::Index;
pub use self::job::Job;
pub use self::keys::{KEYS, Key, Scope, plain_name};
pub use self::mail::{MailCredential, MailServer, MailTls, OAuth};
pub use self::sources::Sources;
use self::values::Values;
pub use self::values::{address as parse_address, duration as parse_duration, is_loopback, path as parse_path};
use crate::cluster::handover::{self, RunContext};
use crate::model::{Chain, JobId, JobSettings, Labels, MAX_LABEL_VALUE_LEN};
use crate::support::environment::Environment;
use crate::support::secrets::{Secret, Secrets};
use crate::support::text;
use crate::support::text::fingerprint;

/// A value in force, fit to print.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Effective {
    /// The job, if it is that job's own.
    pub job: Option<String>,
    /// The key.
    pub key: String,
    /// The value, masked. Empty if unset.
    pub value: String,
    /// Where it came from.
    pub source: String,
}

/// All settings, checked.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether everything is off.
    pub disabled: bool,
    /// Holds the journal and the default database.
    pub work_dir: PathBuf,
    /// `journal.max.size`.
    pub journal_max_size: u64,
    /// `shutdown.timeout`.
    pub shutdown_timeout: Duration,
    /// `shutdown.on.signal`.
    pub shutdown_on_signal: bool,
    /// `job.adopt.orphans`.
    pub adopt_orphans: bool,
    /// `traces.filter`.
    pub traces_filter: String,
    /// `metrics.prometheus.address`.
    pub prometheus_address: Option<SocketAddr>,
    /// Whether to report Hadoop's counters for jobs.
    pub job_counters: bool,
    /// `mr.include.task.counters`.
    pub task_counters: bool,
    /// `progress.enabled`, if set.
    pub progress: Option<bool>,
    /// `serve.url`, without a final slash.
    pub serve_url: Option<String>,
    /// `serve.token`.
    pub serve_token: Option<Secret>,
    /// `serve.ingest.token`.
    pub ingest_tokens: Vec<Secret>,
    /// The history database.
    pub database: DatabaseSettings,
    /// The mail server.
    pub mail_server: MailServer,
    /// The HTTP channels.
    pub channels: Vec<ChannelSettings>,
    /// For jobs with no settings of their own.
    pub any_job: Job,
    /// For jobs with settings of their own, by the name of their section, which may have `*`.
    pub own_jobs: BTreeMap<String, Job>,
    /// Those names that have `*`, the one that spells out most first.
    patterns: Vec<String>,
    /// The run that this process was started beneath.
    inherited: Option<RunContext>,
    /// The passwords among the settings, and the values of secret variables.
    pub secrets: Secrets,
    /// The faults that reading went on past. The values that have them are not in force.
    pub faults: Vec<String>,
    /// What is doubtful but not wrong.
    pub warnings: Vec<String>,
    /// Each value in force.
    pub effective: Vec<Effective>,
}

impl Settings {
    /// Reads and checks everything. A fault in one job's own settings is no error, and is listed in
    /// `faults`. With `disabled=true` nothing is a fault, so that the switch also gets a pipeline
    /// past broken settings.
    pub fn load(sources: &Sources, features: Features) -> Result<Self, SettingsError> {
        let (settings, findings) = Self::read(sources, features);
        if settings.disabled { Ok(settings) } else { settings.unless_faulty(sources, &findings) }
    }

    /// As [`Self::load`], for a reader of history: `disabled` must not send it to the wrong database.
    pub fn load_strictly(sources: &Sources, features: Features) -> Result<Self, SettingsError> {
        let (settings, findings) = Self::read(sources, features);
        settings.unless_faulty(sources, &findings)
    }

    fn unless_faulty(mut self, sources: &Sources, findings: &Findings) -> Result<Self, SettingsError> {
        if findings.has_general_fault() && !sources.goes_on_past_faults() {
            return Err(findings.to_error(&self.secrets));
        }
        self.faults = findings.printable_faults(&self.secrets);
        self.warnings = findings.printable_warnings(&self.secrets);
        Ok(self)
    }

    /// What to say at the start of a program: the faults that it goes on past, and the warnings.
    pub fn remarks(&self) -> Vec<String> {
        let faults = self.faults.iter().map(|fault| format!("going on without a faulty setting: {fault}"));
        faults.chain(self.warnings.iter().cloned()).collect()
    }

    fn read(sources: &Sources, features: Features) -> (Self, Findings) {
        let mut findings = Findings::default();
        let entries = sources.entries(&mut findings);
        warn_of_rival_servers(&entries, &mut findings);
        let index = Index::new(&entries);
        let mut values = Values { index: &index, job: None, section: None, findings: &mut findings };
        let database = DatabaseSettings::read(&mut values, features.check_database_url);
        let serve_token = values.password("serve.token");
        let ingest_tokens = read_ingest_tokens(&mut values);
        let mut secrets = secrets_among(&entries, &sources.environment);
        secrets.extend(&sources.secrets);
        let mail_server = MailServer::read(&mut values, features, &mut secrets);
        let channels = read_channels(&mut values, features, &mut secrets);
        for password in [&database.password, &database.token, &serve_token].into_iter().flatten().chain(&ingest_tokens)
        {
            secrets.add(password.expose());
        }
        for warning in (features.inspect_database)(&database, &mut secrets) {
            values.findings.warn(warning);
        }

        let inherited = sources.environment.get(handover::VARIABLE).and_then(|text| text.parse::<RunContext>().ok());
        let mut settings = Self {
            disabled: entries.iter().any(|entry| entry.job.is_none() && turns_off(entry)),
            work_dir: values.get("work.dir", values::path).unwrap_or_else(default_work_dir),
            journal_max_size: values.get("journal.max.size", values::size).unwrap_or_default(),
            shutdown_timeout: values.get("shutdown.timeout", values::duration).unwrap_or_default(),
            shutdown_on_signal: values.is_on("shutdown.on.signal"),
            adopt_orphans: values.get("job.adopt.orphans", values::flag).unwrap_or(true),
            traces_filter: values.get("traces.filter", features.check_filter).unwrap_or_default(),
            prometheus_address: values.get("metrics.prometheus.address", values::address),
            job_counters: values
                .get("mr.report.metrics.as.counters", values::flag)
                .unwrap_or_else(|| sources.environment.hadoop_attempt_id().is_some()),
            task_counters: values.is_on("mr.include.task.counters"),
            progress: values.get("progress.enabled", values::flag),
            serve_url: values.get("serve.url", values::web_address),
            serve_token,
            ingest_tokens,
            database,
            mail_server,
            channels,
            any_job: Job::read_general(&mut values, features, &secrets),
            own_jobs: BTreeMap::new(),
            patterns: Vec::new(),
            inherited,
            effective: effective(&values, &secrets),
            faults: Vec::new(),
            warnings: Vec::new(),
            secrets,
        };
        let not_compiled_in =
            |feature| format!("this is not compiled in; turn on gobblin-otel's Cargo feature `{feature}`");
        if settings.prometheus_address.is_some() && !features.prometheus {
            values.fault("metrics.prometheus.address", not_compiled_in("prometheus"));
        }
        if settings.progress == Some(true) && !features.progress {
            values.fault("progress.enabled", not_compiled_in("progress"));
        }
        for (name, section) in &index.jobs {
            if name.contains('{') && name.ends_with('}') && name.contains('=') {
                values.findings.warn(format!(
                    "the section `jobs.{name}` is for a job of exactly that name; a section cannot pick a copy by its \
                     labels, so give that copy's program its own settings"
                ));
            }
            values.job = Some(name);
            values.section = Some(section);
            let job = Job::read_own(&mut values, section, &settings.any_job, features, &settings.secrets);
            settings.own_jobs.insert(settings.secrets.name(name).into_owned(), job);
            settings.effective.extend(effective(&values, &settings.secrets));
        }
        settings.patterns = settings.own_jobs.keys().filter(|name| pattern::is_pattern(name)).cloned().collect();
        pattern::sort(&mut settings.patterns);
        settings.spell_out_defaults();
        settings.break_circles(&mut findings);
        (settings, findings)
    }

    /// Drops the links of each circle in `job.after`, so that history never has it.
    fn break_circles(&mut self, findings: &mut Findings) {
        let mut chain = Chain::default();
        for (name, job) in &self.own_jobs {
            chain.set(name, job.settings.alerts.as_ref().map_or(&[], |rules| &rules.after));
        }
        let warnings = chain.describe_circles(None);
        if warnings.is_empty() {
            return;
        }
        warnings.into_iter().for_each(|warning| findings.warn(warning));
        for (name, job) in &mut self.own_jobs {
            if let Some(rules) = &mut std::sync::Arc::make_mut(&mut job.settings).alerts {
                rules.after.retain(|upstream| chain.circle(name, upstream).is_none());
            }
        }
    }

    /// Lists the defaults that depend on the platform or on other settings.
    fn spell_out_defaults(&mut self) {
        let job = &self.any_job.settings;
        let defaults = [
            ("work.dir", self.work_dir.display().to_string()),
            ("job.history.store.enabled", job.history.to_string()),
            ("job.history.store.url", format!("sqlite:{}", self.default_database().display())),
            ("metrics.reporting.file.enabled", job.logs.is_some().to_string()),
            ("mr.report.metrics.as.counters", self.job_counters.to_string()),
            ("email.smtp.port", self.mail_server.port.to_string()),
            ("email.tls", format!("{:?}", self.mail_server.tls).to_lowercase()),
        ];
        for setting in self.effective.iter_mut().filter(|setting| setting.source == DEFAULT) {
            if let Some((_, value)) = defaults.iter().find(|(key, _)| *key == setting.key) {
                setting.value.clone_from(value);
            }
        }
    }

    /// The SQLite file that holds the history if no URL is set.
    pub fn default_database(&self) -> PathBuf {
        self.work_dir.join("history.db")
    }

    /// The HTTP channels, as far as they decide which messages are queued.
    pub fn subscribers(&self) -> Vec<crate::model::Subscriber> {
        self.channels.iter().map(ChannelSettings::subscriber).collect()
    }

    /// Stands for the place that the channel's messages go to, if it is mail or one of this process's.
    pub fn destination_of(&self, channel: &crate::model::Subscriber) -> Option<u64> {
        if let Some(mail) = &channel.mail {
            return Some(fingerprint(&format!("mail {}", mail.to)));
        }
        let channel = self.channels.iter().find(|own| own.name == channel.name)?;
        // At PagerDuty, the secret is what picks the service.
        let secret = channel.secret.as_ref().filter(|_| channel.service == ChannelType::PagerDuty);
        let place =
            format!("{} {} {}", channel.service.name(), channel.url.expose(), secret.map_or("", Secret::expose));
        Some(Secret::new(place).digest())
    }

    /// Whether some job's settings meet `test`.
    pub fn some_job(&self, test: impl Fn(&JobSettings) -> bool) -> bool {
        let jobs = self.own_jobs.values().chain([&self.any_job]);
        jobs.map(|job| &*job.settings).filter(|job| !job.disabled).any(test)
    }

    /// Whether `key` has a value other than by default, for jobs with none of their own.
    pub fn is_set(&self, key: &str) -> bool {
        self.effective.iter().any(|value| value.key == key && value.job.is_none() && value.source != DEFAULT)
    }
}

/// Which section holds for a job, and which labels the job gets from the settings.
impl Settings {
    /// The name and the settings of the section that holds for jobs called `name`.
    fn section_named(&self, name: &str) -> Option<(&String, &Job)> {
        if let Some(own) = self.own_jobs.get_key_value(name) {
            return Some(own);
        }
        self.own_jobs.get_key_value(self.patterns.iter().find(|section| pattern::matches(section, name))?)
    }

    /// The settings of the jobs called `name`.
    pub fn job(&self, name: &str) -> &Job {
        self.section_named(name).map_or(&self.any_job, |(_, job)| job)
    }

    /// The job that `name` means in this process with these `labels`, and a sentence on each label that had to change.
    pub fn job_id(&self, name: &str, labels: &[(String, String)]) -> (JobId, Vec<String>) {
        let name = self.secrets.name(name);
        // A worker must find the resume points of the copy that it works for.
        let inherited = self
            .inherited
            .iter()
            .map(|run| &run.job)
            .filter(|job| *job.name == *name)
            .flat_map(|job| job.labels.iter());
        let own = self.job(&name).labels.iter().chain(labels).map(|(key, value)| (key.as_str(), value.as_str()));
        let (labels, problems) = Labels::checked(inherited.chain(own), &self.secrets);
        (JobId::new(name, labels), problems)
    }

    /// `given` as it is stored, or else the partition of the run that this process was started beneath.
    pub fn partition(&self, given: Option<&str>) -> Option<String> {
        match given {
            Some(given) => Some(text::clip(&self.secrets.name(given.trim()), MAX_LABEL_VALUE_LEN).into_owned()),
            None => self.inherited.as_ref()?.partition.as_deref().map(String::from),
        }
    }

    /// The labels that every job of this process has, with `more`.
    pub fn labels(&self, more: &[(String, String)]) -> Labels {
        let pairs = self.any_job.labels.iter().chain(more).map(|(key, value)| (key.as_str(), value.as_str()));
        Labels::checked(pairs, &self.secrets).0
    }

    /// The section that `gobblin check` applies to `job`. A check for staging leaves production's jobs alone.
    pub fn section(&self, job: &JobId) -> Option<&JobSettings> {
        let (_, section) = self.section_named(&job.name)?;
        let agrees = section.labels.is_empty() || self.job_id(&job.name, &[]).0.labels.agrees_with(&job.labels);
        agrees.then_some(&*section.settings)
    }

    /// The job that each section without a `*` names, whether or not it has run.
    pub fn named_jobs(&self) -> impl Iterator<Item = JobId> {
        self.own_jobs.keys().filter(|name| !pattern::is_pattern(name)).map(|name| self.job_id(name, &[]).0)
    }

    /// The sections that hold for none of the jobs with these names.
    pub fn unmatched_sections(&self, names: &[&str]) -> Vec<&str> {
        let sections = self.own_jobs.keys().map(String::as_str);
        sections.filter(|section| !names.iter().any(|name| pattern::matches(section, name))).collect()
    }

    /// What to say if a pattern matches `name` and yet does not hold for it.
    pub fn conflict_of_sections(&self, name: &str) -> Option<String> {
        let (chosen, _) = self.section_named(name)?;
        let is_left_out = |other: &&String| pattern::matches(other, name) && !pattern::matches(other, chosen);
        let other = self.patterns.iter().find(is_left_out)?;
        Some(format!(
            "the job `{name}` takes the section `{chosen}`, and not `{other}`, which matches it too; give it a section \
             of its own, which takes both"
        ))
    }
}

const DEFAULT: &str = "default";

fn turns_off(entry: &Entry) -> bool {
    entry.key == "disabled" && values::flag(&entry.value) == Ok(true)
}

fn default_work_dir() -> PathBuf {
    match etcetera::base_strategy::choose_native_strategy() {
        Ok(platform) => platform.state_dir().unwrap_or_else(|| platform.data_dir()).join("gobblin"),
        // With no home there is no private place. An empty path fails to open, which warns.
        Err(_) => PathBuf::new(),
    }
}

/// A file may have one on each line.
fn read_ingest_tokens(values: &mut Values) -> Vec<Secret> {
    const KEY: &str = "serve.ingest.token";
    let Some(list) = values.password(KEY) else { return Vec::new() };
    let tokens: Vec<_> = list.expose().lines().flat_map(values::items).map(Secret::new).collect();
    if tokens.is_empty() {
        let key = if values.entry(KEY).is_some() { KEY } else { "serve.ingest.token.file" };
        values.fault(key, "it holds no token; make one with `openssl rand -hex 16`");
    }
    tokens
}

fn read_channels(values: &mut Values, features: Features, secrets: &mut Secrets) -> Vec<ChannelSettings> {
    let mut channels = ChannelSettings::read_all(values, secrets);
    channels.retain(|channel| {
        let checked = if features.channels {
            (features.check_channel)(channel)
        } else {
            Err(("type", "channels are not compiled in; turn on gobblin-otel's Cargo feature `notify-http`".into()))
        };
        let Err((field, problem)) = checked else { return true };
        values.fault(&channel.key_of(values, field), problem);
        false
    });
    channels
}

fn secrets_among(entries: &[Entry], environment: &Environment) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.add_from_environment(environment);
    for entry in entries {
        // A foreign key such as `use.token=true` must not get every `true` masked.
        if entry.is_secret() && entry.value.len() >= 8 {
            secrets.add(&entry.value);
        }
        secrets.add_from_url(&entry.value);
    }
    secrets
}

/// Two job files may name two servers, but a process has only one.
fn warn_of_rival_servers(entries: &[Entry], findings: &mut Findings) {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for entry in entries.iter().filter(|entry| entry.job.is_some()) {
        if keys::find(&entry.key).is_some_and(|key| key.scope == Scope::Process) {
            by_key.entry(&entry.key).or_default().push(entry);
        }
    }
    for of_jobs in by_key.into_values() {
        let mut of_jobs = of_jobs.into_iter();
        let Some(last) = of_jobs.next_back() else { continue };
        if let Some(loser) = of_jobs.find(|entry| entry.value != last.value && entry.job != last.job) {
            findings.warn(format!("{loser} gives way to {}: a process has one value for all its jobs", last.origin));
        }
    }
}

fn effective(values: &Values, secrets: &Secrets) -> Vec<Effective> {
    let mut listed = Vec::new();
    let fixed = KEYS.iter().filter(|key| !key.is_pattern()).map(|key| (key.name, key));
    let of_alerts = values.index.keys_under(values.section, "alert.");
    let named = of_alerts.into_iter().filter_map(|name| Some((name, keys::find(name).filter(|key| key.is_pattern())?)));
    for (name, key) in fixed.chain(named) {
        let entry = values.entry(name);
        let is_own = key.scope == Scope::Job && entry.is_some_and(|entry| entry.job.is_some());
        if values.job.is_none() || is_own {
            listed.push(Effective {
                job: values.job.map(str::to_owned),
                key: name.to_owned(),
                value: entry.map_or(key.default.to_owned(), |entry| entry.shown(secrets)),
                source: entry.map_or(DEFAULT.to_owned(), |entry| entry.origin.to_string()),
            });
        }
    }
    listed
}
