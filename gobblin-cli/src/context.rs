//! What every command starts from.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use gobblin_alerts::History;
use gobblin_core::settings::{Features, Settings, Sources};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;
use gobblin_history::{Address, Connection, Store};
use gobblin_notify::{Dispatcher, LocalStore, Setup};

/// The command line asks for something that cannot be meant.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

#[derive(Clone)]
pub struct Context {
    pub settings: Settings,
    pub diagnostics: Arc<Diagnostics>,
    pub environment: Environment,
}

/// The features to read settings with. The settings are shared with pipelines, which may have any.
pub fn features() -> Features {
    Features { prometheus: true, progress: true, ..gobblin_otel::internal::features() }
}

impl Context {
    /// Reads the settings, and warns of the faults in jobs' own.
    pub fn load(files: &[PathBuf]) -> anyhow::Result<Self> {
        let context = Self::load_for_findings(files)?;
        for fault in &context.settings.faults {
            context.diagnostics.warn(fault);
        }
        Ok(context)
    }

    /// As [`Self::load`], for a command that reports those faults itself.
    pub fn load_for_findings(files: &[PathBuf]) -> anyhow::Result<Self> {
        let sources =
            Sources { last_files: files.into(), environment: Environment::of_process(), ..Sources::default() };
        let settings = Settings::load_strictly(&sources, features())?;
        let diagnostics = Arc::new(Diagnostics::new(settings.secrets.clone()));
        for warning in &settings.warnings {
            diagnostics.warn(warning);
        }
        Ok(Self { settings, diagnostics, environment: sources.environment })
    }

    pub fn reader(&self) -> Store {
        Store::reader(Address::of(&self.settings))
    }

    pub fn editor(&self) -> Store {
        Store::editor(Address::of(&self.settings))
    }

    /// The alerts that lie in `work.dir`.
    pub fn local_alerts(&self) -> LocalStore {
        LocalStore::new(&self.settings, &self.diagnostics)
    }

    /// One for mail and one for each channel. Unless they `use_history`, they know only the rows in `work.dir`.
    pub fn dispatchers(&self, use_history: bool) -> std::io::Result<Vec<Dispatcher>> {
        let history = || -> Box<dyn History> {
            if self.settings.database.server_url().is_none() {
                return Box::new(self.editor());
            }
            let local = self.local_alerts();
            Connection::writer(&self.settings, &self.environment, Box::new(move || local.jobs())).for_alerts()
        };
        self.dispatchers_with(|| use_history.then(history))
    }

    pub fn dispatchers_with(&self, history: impl Fn() -> Option<Box<dyn History>>) -> std::io::Result<Vec<Dispatcher>> {
        let setup = Setup::for_command(&self.settings, &self.diagnostics);
        // A stored mail has its own recipients, so mail is on whatever the settings say.
        let channels = gobblin_notify::channels(&self.settings, &self.environment, true)?;
        channels.into_iter().map(|channel| Dispatcher::new(&setup, channel, history())).collect()
    }

    /// Whether runs go to a `gobblin serve`, which tends its history itself.
    pub fn reports_to_server(&self) -> bool {
        self.settings.database.server_url().is_some() && self.settings.some_job(|job| job.history)
    }

    /// The history to tend, unless it is off, or no run has made its tables yet.
    pub fn existing_history(&self) -> anyhow::Result<Option<Store>> {
        let mut reader = self.reader();
        let exists = self.settings.some_job(|job| job.history) && reader.exists()?;
        reader.close();
        Ok(exists.then(|| self.editor()))
    }
}
