//! Counts a plain event without asking the registry, whose look-ups cost more than all the rest.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tracing::Event;
use tracing::field::{Field, Visit};

use crate::engine::Tally;

/// Each layer's state has a number that no other has had.
static LAST_STAMP: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Where this thread last counted, as long as it has entered and left no span since.
    static NEAREST: RefCell<Option<(u64, Arc<Tally>)>> = const { RefCell::new(None) };
}

pub(super) struct Shortcut {
    stamp: AtomicU64,
}

impl Shortcut {
    pub fn new() -> Self {
        Self { stamp: AtomicU64::new(LAST_STAMP.fetch_add(1, Relaxed)) }
    }

    pub fn remember(&self, tally: &Arc<Tally>) {
        let _ = NEAREST.try_with(|nearest| nearest.replace(Some((self.stamp.load(Relaxed), tally.clone()))));
    }

    /// This thread's current span has changed.
    pub fn forget(&self) {
        let _ = NEAREST.try_with(RefCell::take);
    }

    /// A span that some thread may be in has become a job or a task.
    pub fn forget_everywhere(&self) {
        self.stamp.store(LAST_STAMP.fetch_add(1, Relaxed), Relaxed);
    }

    /// Returns whether the event had only records and bytes, and is counted.
    #[inline]
    pub fn count(&self, event: &Event<'_>) -> bool {
        let mut amounts = Amounts(Some([0; 2]));
        if !event.is_contextual() || !matches!(event.metadata().fields().len(), 1 | 2) {
            return false;
        }
        event.record(&mut amounts);
        let Amounts(Some(amounts)) = amounts else { return false };
        let add = |nearest: &RefCell<Option<(u64, Arc<Tally>)>>| match &*nearest.borrow() {
            Some((stamp, tally)) if *stamp == self.stamp.load(Relaxed) => {
                tally.records_and_bytes.add(amounts);
                true
            }
            _ => false,
        };
        NEAREST.try_with(add).unwrap_or(false)
    }
}

/// `None` once a field is anything else.
struct Amounts(Option<[u64; 2]>);

impl Visit for Amounts {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match (&mut self.0, field.name()) {
            (Some([records, _]), "gobblin.records") => *records = value,
            (Some([_, bytes]), "gobblin.bytes") => *bytes = value,
            _ => self.0 = None,
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        match value.try_into() {
            Ok(value) => self.record_u64(field, value),
            Err(_) => self.0 = None,
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {
        self.0 = None;
    }
}
