//! The counters that a pipeline holds.

use std::fmt;
use std::sync::Arc;

use gobblin_core::support::diagnostics::Diagnostics;

use crate::engine::{Cells, FirstCells, Tally, Unit};
use crate::instrument::lookup::current_unit;

/// The counter of the nearest task, else of the nearest job.
///
/// Finding it costs far more than using it, so take it once, before the loop. Take it before
/// entering a thread pool too, whose threads do not know the current span. Without a monitor it
/// does nothing.
///
/// ```
/// # let capture = gobblin_otel::testing::capture();
/// use rayon::prelude::*;
///
/// tracing::info_span!("ingest", gobblin.job = "orders").in_scope(|| {
///     let counter = gobblin_otel::counter();
///     ["one", "three"].par_iter().for_each(|line| counter.add_record(line.len()));
/// });
/// # assert_eq!((capture.reports()[0].records(), capture.reports()[0].bytes()), (2, 8));
/// ```
pub fn counter() -> Counter {
    Counter::of(&current_unit())
}

/// Counts the records and bytes of one task or job, from any number of threads.
///
/// After a thread's first use, adding takes no lock, shared cache line, clock or allocation.
/// Clones add to the same totals. The default counter does nothing.
#[derive(Clone, Default)]
pub struct Counter {
    first_cells: FirstCells<2>,
    owner: Option<(Arc<Tally>, Arc<Diagnostics>)>,
}

impl Counter {
    pub(crate) fn of(unit: &Unit) -> Self {
        let owner = unit.tally().cloned().zip(unit.services().map(|services| services.diagnostics.clone()));
        let first_cells = owner.as_ref().map(|(tally, _)| tally.records_and_bytes.first()).unwrap_or_default();
        Self { first_cells, owner }
    }

    /// Adds one record of `bytes` bytes.
    #[inline]
    pub fn add_record(&self, bytes: usize) {
        self.add(1, bytes as u64);
    }

    /// Adds records, and no bytes.
    #[inline]
    pub fn add_records(&self, records: u64) {
        self.add(records, 0);
    }

    /// Adds bytes, and no records.
    #[inline]
    pub fn add_bytes(&self, bytes: u64) {
        self.add(0, bytes);
    }

    #[inline]
    fn add(&self, records: u64, bytes: u64) {
        if !self.first_cells.try_add([records, bytes])
            && let Some((tally, _)) = &self.owner
        {
            tally.records_and_bytes.add([records, bytes]);
        }
    }

    /// A further counter of the same task or job, such as `rejected`.
    ///
    /// Past 100 names, the rest are summed as `_other`.
    ///
    /// ```
    /// # let capture = gobblin_otel::testing::capture();
    /// # tracing::info_span!("ingest", gobblin.job = "orders").in_scope(|| {
    /// let rejected = gobblin_otel::counter().named("rejected");
    /// rejected.add(1);
    /// # });
    /// # assert_eq!(capture.reports()[0].counter("rejected"), 1);
    /// ```
    pub fn named(&self, name: &str) -> NamedCounter {
        let Some((tally, diagnostics)) = &self.owner else { return NamedCounter(None) };
        let cells = tally.named(&diagnostics.secrets().key(name));
        NamedCounter(cells.map(|cells| (cells, tally.clone())))
    }
}

impl fmt::Debug for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Counter").finish_non_exhaustive()
    }
}

/// A count of the pipeline's own choosing, from [`Counter::named`]. It is as cheap as a [`Counter`].
// It holds the tally too, which reports late counts when its last holder goes.
#[derive(Clone, Default)]
pub struct NamedCounter(Option<(Arc<Cells<1>>, Arc<Tally>)>);

impl NamedCounter {
    /// Adds `amount`.
    #[inline]
    pub fn add(&self, amount: u64) {
        if let Some((cells, _)) = &self.0 {
            cells.add([amount]);
        }
    }
}

impl fmt::Debug for NamedCounter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamedCounter").finish_non_exhaustive()
    }
}
