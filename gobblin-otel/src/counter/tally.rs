//! The cells behind a counter: one for each thread that writes, summed by whoever reads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use gobblin_core::diagnostics::{Diagnostics, Loss};
use gobblin_core::record::{Counts, MOST_COUNTERS, OTHER_COUNTER};
use gobblin_core::sync::lock;
use gobblin_core::text::{self, KEY_LIMIT};
use thread_local::ThreadLocal;

/// `N` sums that each thread adds to without waiting for another.
pub(crate) struct Cells<const N: usize>(ThreadLocal<CachePadded<[AtomicU64; N]>>);

impl<const N: usize> Default for Cells<N> {
    fn default() -> Self {
        Self(ThreadLocal::new())
    }
}

impl<const N: usize> Cells<N> {
    #[inline]
    pub fn add(&self, amounts: [u64; N]) {
        let cell = self.0.get().unwrap_or_else(|| self.first_use());
        for (sum, amount) in cell.iter().zip(amounts) {
            // A cell has one writer, so a load and a store do what `fetch_add` would, without its cost.
            sum.store(sum.load(Relaxed).saturating_add(amount), Relaxed);
        }
    }

    #[cold]
    fn first_use(&self) -> &CachePadded<[AtomicU64; N]> {
        self.0.get_or(|| CachePadded::new([const { AtomicU64::new(0) }; N]))
    }

    fn sums(&self) -> [u64; N] {
        self.0.iter().fold([0; N], |sums, cell| std::array::from_fn(|at| sums[at].saturating_add(cell[at].load(Relaxed))))
    }
}

/// The counts of one job or task.
#[derive(Default)]
pub(crate) struct Tally {
    pub records_and_bytes: Cells<2>,
    named: Mutex<BTreeMap<Arc<str>, Arc<Cells<1>>>>,
    closed: Mutex<Option<Closed>>,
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
        *lock(&self.closed) = Some(Closed { accounted: counts.clone(), stray, diagnostics: diagnostics.clone() });
        counts
    }

    /// Reports what has been counted since the close, or since the last call.
    pub fn report_strays(&self) {
        let mut guard = lock(&self.closed);
        let Some(closed) = &mut *guard else { return };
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
