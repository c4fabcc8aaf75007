//! How the owner of a run learns of its workers.

use std::sync::Arc;

use gobblin_core::alerts::{AlertStore, WorkerListing};
use gobblin_core::delivery::Route;
use gobblin_core::journal::{
    JournalSettings, {self},
};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::text;

#[cfg_attr(not(feature = "history"), allow(dead_code))]
pub(crate) struct Roster {
    pub archive: Box<dyn AlertStore>,
    pub history: Arc<Route>,
    pub journals: JournalSettings,
    pub diagnostics: Arc<Diagnostics>,
}

impl Roster {
    /// The workers of a run, and up to `limit` of their tasks.
    pub fn read(&mut self, run_id: &str, limit: usize) -> Result<WorkerListing, String> {
        // A worker that died on this host has left its journal, long before its heartbeat is missed.
        for lost in journal::replay(&self.journals, std::slice::from_ref(&self.history), &self.diagnostics).lost {
            self.diagnostics.warn(format_args!("a process was lost: {}", lost.summary()));
        }
        let crew = self.archive.workers(run_id, limit).map_err(|error| text::with_causes(&*error));
        self.archive.close();
        crew
    }
}
