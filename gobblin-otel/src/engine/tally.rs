//! All the counts of one job or task, and what becomes of those that come after its end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use gobblin_core::model::{Counts, MAX_COUNTERS, OTHER_COUNTER};
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text::{self, KEY_LIMIT};

use super::cells::Cells;

#[derive(Default)]
pub(crate) struct Tally {
    pub records_and_bytes: Cells<2>,
    state: Mutex<State>,
    is_closed: AtomicBool,
}

/// Why counts that come after a tally is closed are in no total.
#[derive(Clone, Copy)]
pub(super) enum Excluded {
    /// Their task or job has ended.
    Late,
    /// They have no job.
    Orphan,
}

#[derive(Default)]
struct State {
    named: BTreeMap<Arc<str>, Arc<Cells<1>>>,
    closed: Option<Closed>,
}

struct Closed {
    final_counts: Counts,
    /// The final counts, and what has been reported as lost since.
    accounted: Counts,
    excluded: Excluded,
    diagnostics: Arc<Diagnostics>,
}

impl Tally {
    /// The cells of a named counter, unless this process is a forked child.
    pub fn named(&self, name: &str) -> Option<Arc<Cells<1>>> {
        if self.records_and_bytes.generation.warn_if_forked() {
            return None;
        }
        let name = text::clip(name, KEY_LIMIT);
        let named = &mut lock(&self.state).named;
        if let Some(cells) = named.get(&*name) {
            return Some(cells.clone());
        }
        let name = if named.len() < MAX_COUNTERS { &name } else { OTHER_COUNTER };
        Some(named.entry(name.into()).or_default().clone())
    }

    /// The counts so far. Once the tally is closed they are the final ones, so they never fall.
    pub fn read(&self) -> Counts {
        let state = lock(&self.state);
        match &state.closed {
            Some(closed) => closed.final_counts.clone(),
            None => state.sum(&self.records_and_bytes),
        }
    }

    /// Takes the final counts. Whatever comes after them is reported as lost.
    pub(super) fn close(&self, excluded: Excluded, diagnostics: &Arc<Diagnostics>) -> Counts {
        let mut state = lock(&self.state);
        self.is_closed.store(true, Ordering::Release);
        let counts = state.sum(&self.records_and_bytes);
        state.closed = Some(Closed {
            final_counts: counts.clone(),
            accounted: counts.clone(),
            excluded,
            diagnostics: diagnostics.clone(),
        });
        counts
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    /// Reports what has been counted since the close, or since the last call.
    pub(super) fn report_losses(&self) {
        let losses = lock(&self.state).take_losses(&self.records_and_bytes);
        if let Some(losses) = losses {
            losses.report();
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        if self.records_and_bytes.generation.is_forked() {
            return;
        }
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Some(losses) = state.take_losses(&self.records_and_bytes) {
            losses.report();
        }
    }
}

impl State {
    fn sum(&self, records_and_bytes: &Cells<2>) -> Counts {
        let [records, bytes] = records_and_bytes.sums();
        let mut counts = Counts { records, bytes, named: BTreeMap::new() };
        for (name, cells) in &self.named {
            counts.named.insert(name.clone(), cells.sums()[0]);
        }
        counts
    }

    fn take_losses(&mut self, records_and_bytes: &Cells<2>) -> Option<Losses> {
        let mut counts = self.sum(records_and_bytes);
        let closed = self.closed.as_mut()?;
        if counts == closed.accounted {
            return None;
        }
        let earlier = std::mem::replace(&mut closed.accounted, counts.clone());
        counts.subtract(&earlier);
        Some(Losses { counts, excluded: closed.excluded, diagnostics: closed.diagnostics.clone() })
    }
}

/// Counts that are in no total, and that have not been reported yet.
struct Losses {
    counts: Counts,
    excluded: Excluded,
    diagnostics: Arc<Diagnostics>,
}

impl Losses {
    fn report(self) {
        let Self { counts, excluded, diagnostics } = self;
        let kinds = match excluded {
            Excluded::Late => [Loss::LateRecords, Loss::LateBytes, Loss::LateCounts],
            Excluded::Orphan => [Loss::OrphanRecords, Loss::OrphanBytes, Loss::OrphanCounts],
        };
        let named = counts.named.values().fold(0, |sum: u64, &amount| sum.saturating_add(amount));
        for (kind, amount) in kinds.into_iter().zip([counts.records, counts.bytes, named]) {
            diagnostics.lose(kind, amount);
        }
        if let Excluded::Late = excluded {
            diagnostics.warn_once(
                "late counts",
                "counts came after the end of their task or job, and are in no total; wait for its workers before it ends",
            );
        }
    }
}
