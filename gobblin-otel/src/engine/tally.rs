//! All the counts of one job or task, and what becomes of those that come after its end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use gobblin_core::model::{Counts, MOST_COUNTERS, OTHER_COUNTER};
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text::{
    KEY_LIMIT, {self},
};

use super::cells::Cells;

#[derive(Default)]
pub(crate) struct Tally {
    pub records_and_bytes: Cells<2>,
    named: Mutex<BTreeMap<Arc<str>, Arc<Cells<1>>>>,
    closed: OnceLock<Mutex<Closed>>,
}

/// Why further counts belong to no run.
#[derive(Clone, Copy)]
pub(crate) enum Stray {
    Late,
    Orphan,
}

struct Closed {
    accounted: Counts,
    stray: Stray,
    diagnostics: Arc<Diagnostics>,
}

impl Tally {
    pub fn named(&self, name: &str) -> Arc<Cells<1>> {
        let name = text::clip(name, KEY_LIMIT);
        let mut named = lock(&self.named);
        if let Some(cells) = named.get(&*name) {
            return cells.clone();
        }
        let name = if named.len() < MOST_COUNTERS { &name } else { OTHER_COUNTER };
        named.entry(name.into()).or_default().clone()
    }

    pub fn read(&self) -> Counts {
        let [records, bytes] = self.records_and_bytes.sums();
        let named = lock(&self.named).iter().map(|(name, cells)| (name.clone(), cells.sums()[0])).collect();
        Counts { records, bytes, named }
    }

    /// Takes the final counts. Whatever comes after them is reported as stray.
    pub fn close(&self, stray: Stray, diagnostics: &Arc<Diagnostics>) -> Counts {
        let counts = self.read();
        self.closed
            .get_or_init(|| Mutex::new(Closed { accounted: counts.clone(), stray, diagnostics: diagnostics.clone() }));
        counts
    }

    pub fn is_closed(&self) -> bool {
        self.closed.get().is_some()
    }

    /// Reports what has been counted since the close, or since the last call.
    pub fn report_strays(&self) {
        let Some(mut closed) = self.closed.get().map(lock) else { return };
        let mut fresh = self.read();
        if fresh == closed.accounted {
            return;
        }
        let before = std::mem::replace(&mut closed.accounted, fresh.clone());
        fresh.subtract(&before);
        let losses = match closed.stray {
            Stray::Late => [Loss::LateRecords, Loss::LateBytes, Loss::LateCounts],
            Stray::Orphan => [Loss::OrphanRecords, Loss::OrphanBytes, Loss::OrphanCounts],
        };
        let named = fresh.named.values().fold(0, |sum: u64, &amount| sum.saturating_add(amount));
        for (loss, amount) in losses.into_iter().zip([fresh.records, fresh.bytes, named]) {
            closed.diagnostics.lose(loss, amount);
        }
        if let Stray::Late = closed.stray {
            let warning = "counts came after the end of their task or job, and are in no total; wait for its workers before it ends";
            closed.diagnostics.warn_once("late counts", warning);
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.report_strays();
    }
}
