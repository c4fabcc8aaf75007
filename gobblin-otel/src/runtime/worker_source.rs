//! How the owner of a run learns of its workers from history.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use gobblin_alerts::WorkerListing;
use gobblin_core::model::StepAttempt;
use gobblin_core::settings::Settings;
use gobblin_core::support::actor::Actor;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::text;
use gobblin_history::Connection;
use gobblin_journal::delivery::{self, Route};
use gobblin_journal::files::JournalSettings;

use crate::engine::WorkerSource;

/// The end of a run waits for its workers' figures as long as `shutdown.timeout`, and at least this long.
const MIN_WAIT: Duration = Duration::from_secs(2);

pub(super) struct HistoryWorkers {
    database: u64,
    reader: Actor<Reader>,
    timeout: Duration,
}

impl HistoryWorkers {
    /// Reads from `store`. What dead workers left in journals first goes to it by `route`.
    pub fn start(
        store: Connection,
        route: Arc<Route>,
        settings: &Settings,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Self> {
        let database = store.fingerprint();
        let reader = Reader { store, route, journals: JournalSettings::of(settings), diagnostics: diagnostics.clone() };
        Ok(Self {
            database,
            reader: Actor::start("workers", reader)?,
            timeout: settings.shutdown_timeout.max(MIN_WAIT),
        })
    }
}

impl WorkerSource for HistoryWorkers {
    fn database(&self) -> u64 {
        self.database
    }

    fn workers(
        &self,
        run_id: &Arc<str>,
        final_retries: Option<Vec<StepAttempt>>,
        limit: usize,
    ) -> Result<WorkerListing, String> {
        let run_id = run_id.clone();
        let answer = self.reader.ask(self.timeout, move |reader| reader.read(&run_id, final_retries.as_deref(), limit));
        answer.unwrap_or_else(|| Err(format!("no answer in {}", text::duration(self.timeout))))
    }
}

struct Reader {
    store: Connection,
    route: Arc<Route>,
    journals: JournalSettings,
    diagnostics: Arc<Diagnostics>,
}

impl Reader {
    fn read(
        &mut self,
        run_id: &str,
        final_retries: Option<&[StepAttempt]>,
        limit: usize,
    ) -> Result<WorkerListing, String> {
        // A worker that died on this host has left its journal, long before its heartbeat is missed.
        for lost in delivery::replay(&self.journals, std::slice::from_ref(&self.route), &self.diagnostics).lost {
            self.diagnostics.warn(format_args!("a process was lost: {}", lost.summary()));
        }
        let workers = self.store.workers(run_id, final_retries, limit).map_err(|error| text::with_causes(&*error));
        self.store.close();
        workers
    }
}
