//! Opens the history that the settings name: a database, or a `gobblin serve`.

use gobblin_alerts::{History, JobAlerts, StoreResult, WorkerListing};
use gobblin_core::model::StepAttempt;
use gobblin_core::settings::{DatabaseSettings, Settings};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::Secrets;

#[cfg(feature = "sql")]
use crate::db::{address, address::Address, store::Store};
use crate::model::backend::Backend;
#[cfg(feature = "http")]
use crate::remote::server::Server;

/// Reads the rows of alerts in `work.dir`.
pub type LocalAlerts = Box<dyn Fn() -> Vec<JobAlerts> + Send + Sync>;

/// A process's one connection to its history, which is made at its first use.
pub struct Connection(pub(crate) Box<dyn Backend>);

impl Connection {
    /// For a process that stores runs. A server is told what its channels were sent from `local_alerts`.
    pub fn writer(settings: &Settings, environment: &Environment, local_alerts: LocalAlerts) -> Self {
        Self::open(settings, environment, Some(local_alerts))
    }

    pub(crate) fn reader(settings: &Settings, environment: &Environment) -> Self {
        Self::open(settings, environment, None)
    }

    #[cfg(not(feature = "sql"))]
    fn open(settings: &Settings, environment: &Environment, for_writer: Option<LocalAlerts>) -> Self {
        Self(Box::new(Server::new(settings, environment, for_writer)))
    }

    #[cfg(feature = "sql")]
    #[cfg_attr(not(feature = "http"), allow(unused_variables))]
    fn open(settings: &Settings, environment: &Environment, for_writer: Option<LocalAlerts>) -> Self {
        #[cfg(feature = "http")]
        if settings.database.server_url().is_some() {
            return Self(Box::new(Server::new(settings, environment, for_writer)));
        }
        match for_writer {
            Some(_) => Store::writer(Address::of(settings)).into(),
            None => Self(Box::new(Store::reader(Address::of(settings)))),
        }
    }

    /// Another handle, whose calls take turns with this one's.
    pub fn share(&self) -> Self {
        Self(self.0.another_handle())
    }

    /// A handle for a dispatcher.
    pub fn for_alerts(&self) -> Box<dyn History> {
        self.0.another_handle()
    }

    /// A number that two processes share only if they use the same history. It is never 0.
    pub fn fingerprint(&self) -> u64 {
        self.0.fingerprint()
    }

    /// The sum of the run's workers, with up to `limit` of their tasks. An owner that is ending gives its `final_retries`.
    pub fn workers(
        &mut self,
        run_id: &str,
        final_retries: Option<&[StepAttempt]>,
        limit: usize,
    ) -> StoreResult<WorkerListing> {
        self.0.workers_of(run_id, final_retries, limit)
    }

    pub fn close(&mut self) {
        self.0.close();
    }
}

/// For a writer through which this process stores its runs.
#[cfg(feature = "sql")]
impl From<Store> for Connection {
    fn from(store: Store) -> Self {
        store.note_as_pipelines();
        Self(Box::new(store))
    }
}

/// Checks `job.history.store.url`. No message quotes the URL, which may hold a password.
pub fn check_url(url: &str) -> Result<String, String> {
    let check: fn(&str) -> Result<(), String> =
        if DatabaseSettings::names_server(url) { check_server } else { check_database };
    check(url)?;
    Ok(url.to_owned())
}

#[cfg(feature = "http")]
use crate::remote::client::check_url as check_server;

#[cfg(not(feature = "http"))]
fn check_server(_: &str) -> Result<(), String> {
    Err("reporting over HTTP is not compiled in; turn on gobblin-otel's Cargo feature `history-http`".into())
}

#[cfg(feature = "sql")]
fn check_database(url: &str) -> Result<(), String> {
    Address::parse(url).map(drop)
}

#[cfg(not(feature = "sql"))]
fn check_database(_: &str) -> Result<(), String> {
    Err("no database is compiled in; give the https:// URL of a `gobblin serve`, or turn on gobblin-otel's Cargo feature \
         `history`, `history-postgres` or `history-mysql`"
        .into())
}

/// Adds the database's passwords that lie outside the settings, and returns what is to be said of its options.
#[cfg_attr(not(feature = "sql"), allow(unused_variables))]
pub fn inspect_database(database: &DatabaseSettings, secrets: &mut Secrets) -> Vec<String> {
    #[cfg(feature = "sql")]
    return address::inspect_database(database, secrets);
    #[cfg(not(feature = "sql"))]
    Vec::new()
}
