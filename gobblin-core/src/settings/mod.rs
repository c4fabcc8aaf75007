//! Settings: a job's own, then code, the environment, files and defaults.

mod files;
mod job;
mod keys;
mod mail;
mod properties;
mod sources;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use etcetera::BaseStrategy;

pub use self::keys::{KEYS, Key, Scope};
pub use self::mail::{MailServer, MailTls};
use self::sources::Entry;
pub use self::sources::Sources;
use self::values::Values;
pub use self::values::{address as parse_address, duration as parse_duration, is_loopback, path as parse_path};
use crate::model::{JobSettings, Properties};
use crate::support::secrets::{Secret, Secrets, is_secret_key};
use crate::support::text;

/// Checks a value whose syntax belongs to another crate: gives it back, or says how to mend it.
pub type Check = fn(&str) -> Result<String, String>;

/// What the program was compiled with.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// Metric and trace logs.
    pub files: bool,
    /// History.
    pub history: bool,
    /// Mail.
    pub mail: bool,
    /// The `/metrics` endpoint.
    pub prometheus: bool,
    /// The progress display.
    pub progress: bool,
    /// Checks `job.history.store.url`.
    pub check_database_url: Check,
    /// Adds the database's passwords that are outside the settings, and gives warnings about its options.
    pub inspect_database: fn(&DatabaseSettings, &mut Secrets) -> Vec<String>,
    /// Checks `email.tos`.
    pub check_mailboxes: Check,
    /// Checks `email.from`.
    pub check_mailbox: Check,
    /// Checks `traces.filter`.
    pub check_filter: Check,
}

impl Default for Features {
    fn default() -> Self {
        let accept: Check = |text| Ok(text.to_owned());
        Self {
            files: false,
            history: false,
            mail: false,
            prometheus: false,
            progress: false,
            check_database_url: accept,
            inspect_database: |_, _| Vec::new(),
            check_mailboxes: accept,
            check_mailbox: accept,
            check_filter: accept,
        }
    }
}

#[derive(Default)]
struct Findings {
    faults: Vec<String>,
    warnings: Vec<String>,
}

/// Every fault in the settings, each with its key, its source and the fix.
#[derive(Debug)]
pub struct SettingsError {
    faults: Vec<String>,
    /// A mistyped key may be what a fault comes from.
    warnings: Vec<String>,
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the monitoring settings have {}:", text::counted(self.faults.len() as u64, "fault"))?;
        self.faults.iter().try_for_each(|fault| write!(f, "\n  - {fault}"))?;
        self.warnings.iter().try_for_each(|warning| write!(f, "\n  Also, {warning}"))
    }
}

impl std::error::Error for SettingsError {}

/// The history database.
#[derive(Clone, Debug)]
pub struct DatabaseSettings {
    /// `job.history.store.url`, which may hold a password.
    pub url: Option<Secret>,
    /// `job.history.store.user`.
    pub user: Option<String>,
    /// `job.history.store.password`.
    pub password: Option<Secret>,
}

/// A job's settings, and the properties that its runs start with.
#[derive(Clone, Debug)]
pub struct Job {
    /// Ours.
    pub settings: Arc<JobSettings>,
    /// Keys that are not ours, and those of ours that describe the job.
    pub properties: Properties,
}

/// A value in force, fit to print.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Effective {
    /// The job, if it is that job's own.
    pub job: Option<String>,
    /// The key.
    pub key: &'static str,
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
    /// `job.adopt.orphans`, if set.
    pub adopt_orphans: Option<bool>,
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
    /// `serve.token`.
    pub serve_token: Option<Secret>,
    /// The history database.
    pub database: DatabaseSettings,
    /// The mail server.
    pub mail_server: MailServer,
    /// For jobs with no settings of their own.
    pub any_job: Job,
    /// For jobs with settings of their own, by name.
    pub own_jobs: BTreeMap<String, Job>,
    /// The passwords among the settings.
    pub secrets: Secrets,
    /// What is doubtful but not wrong.
    pub warnings: Vec<String>,
    /// Each value in force.
    pub effective: Vec<Effective>,
}

impl Settings {
    /// Reads and checks everything. With `disabled=true` nothing is a fault, so that the switch
    /// also gets a pipeline past broken settings.
    pub fn load(sources: &Sources, features: Features) -> Result<Self, SettingsError> {
        Self::read(sources, features, true)
    }

    /// As [`Self::load`], for a reader of history: `disabled` must not send it to the wrong database.
    pub fn load_strictly(sources: &Sources, features: Features) -> Result<Self, SettingsError> {
        Self::read(sources, features, false)
    }

    fn read(sources: &Sources, features: Features, may_be_disabled: bool) -> Result<Self, SettingsError> {
        let mut findings = Findings::default();
        let entries = sources.entries(&mut findings);
        warn_of_rival_servers(&entries, &mut findings);
        let mut values = Values { entries: &entries, job: None, findings: &mut findings };
        let (database, mail_server) = (read_database(&mut values, features), MailServer::read(&mut values));
        let mut secrets = secrets_among(&entries);
        let serve_token = values.password("serve.token");
        let passwords =
            database.password.iter().chain(&serve_token).chain(mail_server.login.iter().map(|(_, password)| password));
        passwords.for_each(|password| secrets.add(password.expose()));
        values.findings.warnings.extend((features.inspect_database)(&database, &mut secrets));

        let names: BTreeSet<_> = entries.iter().filter_map(|entry| entry.job.as_deref()).collect();
        let mut settings = Self {
            disabled: entries.iter().any(|entry| entry.job.is_none() && turns_off(entry)),
            work_dir: values.get("work.dir", values::path).unwrap_or_else(default_work_dir),
            journal_max_size: values.get("journal.max.size", values::size).unwrap_or_default(),
            shutdown_timeout: values.get("shutdown.timeout", values::duration).unwrap_or_default(),
            shutdown_on_signal: values.is_on("shutdown.on.signal"),
            adopt_orphans: values.get("job.adopt.orphans", values::flag),
            traces_filter: values.get("traces.filter", features.check_filter).unwrap_or_default(),
            prometheus_address: values.get("metrics.prometheus.address", values::address),
            job_counters: values
                .get("mr.report.metrics.as.counters", values::flag)
                .unwrap_or_else(|| sources.environment.hadoop_attempt_id().is_some()),
            task_counters: values.is_on("mr.include.task.counters"),
            progress: values.get("progress.enabled", values::flag),
            serve_token,
            database,
            mail_server,
            any_job: read_job(&mut values, features, &secrets),
            own_jobs: BTreeMap::new(),
            effective: effective(&values, &secrets),
            warnings: Vec::new(),
            secrets,
        };
        let optional = [
            ("metrics.prometheus.address", settings.prometheus_address.is_some() && !features.prometheus, "prometheus"),
            ("progress.enabled", settings.progress == Some(true) && !features.progress, "progress"),
        ];
        for (key, _, feature) in optional.into_iter().filter(|(_, is_missing, _)| *is_missing) {
            values
                .fault(key, format_args!("this is not compiled in; turn on gobblin-otel's Cargo feature `{feature}`"));
        }
        for name in names {
            values.job = Some(name);
            let job = read_job(&mut values, features, &settings.secrets);
            settings.own_jobs.insert(settings.secrets.name(name).into_owned(), job);
            settings.effective.extend(effective(&values, &settings.secrets));
        }
        settings.spell_out_defaults();
        if settings.disabled && may_be_disabled {
            return Ok(settings);
        }
        let fit_to_print =
            |line: &String| text::printable(&settings.secrets.clean(line, text::VALUE_LIMIT)).into_owned();
        let warnings = findings.warnings.iter().map(fit_to_print).collect::<BTreeSet<_>>().into_iter().collect();
        if !findings.faults.is_empty() {
            return Err(SettingsError { faults: findings.faults.iter().map(fit_to_print).collect(), warnings });
        }
        settings.warnings = warnings;
        Ok(settings)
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

    /// The settings of the job called `name`.
    pub fn job(&self, name: &str) -> &Job {
        self.own_jobs.get(name).unwrap_or(&self.any_job)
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

fn read_database(values: &mut Values, features: Features) -> DatabaseSettings {
    DatabaseSettings {
        url: values.get("job.history.store.url", features.check_database_url).map(Secret::new),
        user: values.text("job.history.store.user"),
        password: values.password("job.history.store.password"),
    }
}

fn read_job(values: &mut Values, features: Features, secrets: &Secrets) -> Job {
    let foreign = |job| {
        values.entries.iter().filter(move |entry| entry.job.as_deref() == job && keys::find(&entry.key).is_none())
    };
    let mut properties: Properties =
        foreign(None).chain(foreign(values.job)).map(|entry| secrets.property(&entry.key, &entry.value)).collect();
    for key in ["job.group", "job.description", "job.tracking.url"] {
        properties.extend(values.text(key).map(|value| secrets.property(key, &value)));
    }
    Job { settings: Arc::new(JobSettings::read(values, features)), properties }
}

fn secrets_among(entries: &[Entry]) -> Secrets {
    let mut secrets = Secrets::default();
    for entry in entries {
        // A foreign key such as `use.token=true` must not get every `true` masked.
        if is_secret_key(&entry.key) && entry.value.len() >= 8 {
            secrets.add(&entry.value);
        }
        secrets.add_from_url(&entry.value);
    }
    secrets
}

/// Two job files may name two servers, but a process has only one.
fn warn_of_rival_servers(entries: &[Entry], findings: &mut Findings) {
    for key in KEYS.iter().filter(|key| key.scope == Scope::Process) {
        let mut of_jobs = entries.iter().filter(|entry| entry.key == key.name && entry.job.is_some());
        let Some(last) = of_jobs.next_back() else { continue };
        if let Some(loser) = of_jobs.find(|entry| entry.value != last.value && entry.job != last.job) {
            findings
                .warnings
                .push(format!("{loser} gives way to {}: a process has one value for all its jobs", last.origin));
        }
    }
}

fn effective(values: &Values, secrets: &Secrets) -> Vec<Effective> {
    let describe = |key: &'static Key| {
        let entry = values.entry(key.name);
        let is_own = key.scope == Scope::Job && entry.is_some_and(|entry| entry.job.is_some());
        (values.job.is_none() || is_own).then(|| Effective {
            job: values.job.map(str::to_owned),
            key: key.name,
            value: entry.map_or(key.default.to_owned(), |entry| secrets.property(key.name, &entry.value).1),
            source: entry.map_or(DEFAULT.to_owned(), |entry| entry.origin.to_string()),
        })
    };
    KEYS.iter().filter_map(describe).collect()
}
