//! Counts that belong to no run: those of orphans, and those that come too late.

use std::sync::{Arc, Mutex, Weak};

use gobblin_core::model::Counts;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;

use crate::engine::{Stray, Tally};

pub(crate) struct Unattributed {
    pub orphans: Arc<Tally>,
    pub late: Arc<Tally>,
    /// Closed tallies that someone may still add to. The others report when they are dropped.
    lingering: Mutex<Vec<Weak<Tally>>>,
    diagnostics: Arc<Diagnostics>,
}

impl Unattributed {
    pub fn new(diagnostics: Arc<Diagnostics>) -> Self {
        let closed = |stray| {
            let tally = Arc::<Tally>::default();
            tally.close(stray, &diagnostics);
            tally
        };
        Self { orphans: closed(Stray::Orphan), late: closed(Stray::Late), lingering: Mutex::default(), diagnostics }
    }

    /// Takes the final counts of a job or a task, and watches for more.
    pub fn close(&self, tally: &Arc<Tally>) -> Counts {
        if Arc::strong_count(tally) > 1 {
            lock(&self.lingering).push(Arc::downgrade(tally));
        }
        tally.close(Stray::Late, &self.diagnostics)
    }

    /// Reports what has strayed since the last sweep.
    pub fn sweep(&self) {
        let mut lingering = std::mem::take(&mut *lock(&self.lingering));
        lingering.retain(|tally| tally.upgrade().inspect(|tally| tally.report_strays()).is_some());
        lock(&self.lingering).append(&mut lingering);
        self.orphans.report_strays();
        self.late.report_strays();
    }
}
