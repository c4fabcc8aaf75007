//! Counts and failures that belong to no run: those with no job, and those that come too late.

use std::fmt::Display;
use std::sync::{Arc, Mutex, Weak};

use gobblin_core::model::Counts;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;

use super::tally::{Excluded, Tally};

/// Further failures are only counted, as a loop may make millions.
const MAX_FAILURES_SAID: u64 = 20;
const ERROR_BYTES_SAID: usize = 1000;

pub(crate) struct Unattributed {
    pub orphans: Arc<Tally>,
    pub late: Arc<Tally>,
    /// Closed tallies that someone may still add to. The others report when they are dropped.
    still_held: Mutex<Vec<Weak<Tally>>>,
    diagnostics: Arc<Diagnostics>,
}

impl Unattributed {
    pub fn new(diagnostics: Arc<Diagnostics>) -> Self {
        let closed = |excluded| {
            let tally = Arc::<Tally>::default();
            tally.close(excluded, &diagnostics);
            tally
        };
        Self {
            orphans: closed(Excluded::Orphan),
            late: closed(Excluded::Late),
            still_held: Mutex::default(),
            diagnostics,
        }
    }

    /// Takes the final counts of a job or a task, and watches for more.
    pub fn close(&self, tally: &Arc<Tally>) -> Counts {
        if Arc::strong_count(tally) > 1 {
            lock(&self.still_held).push(Arc::downgrade(tally));
        }
        tally.close(Excluded::Late, &self.diagnostics)
    }

    /// Reports the counts that have come since the last call.
    pub fn report_counts(&self) {
        let mut still_held = std::mem::take(&mut *lock(&self.still_held));
        still_held.retain(|tally| tally.strong_count() > 0);
        for tally in still_held.iter().filter_map(Weak::upgrade) {
            tally.report_losses();
        }
        lock(&self.still_held).append(&mut still_held);
        self.orphans.report_losses();
        self.late.report_losses();
    }

    /// Reports a failure that can fail nothing, for this `reason`.
    pub fn report_failure(&self, reason: impl Display, error: &str) {
        self.diagnostics.lose(Loss::OrphanFailures, 1);
        if self.diagnostics.lost(Loss::OrphanFailures) <= MAX_FAILURES_SAID {
            let error = text::clip(error, ERROR_BYTES_SAID);
            self.diagnostics.warn(format_args!("a failure is in no run's outcome, as {reason}: {error}"));
        }
    }
}
