//! The queue of spans that have ended.

use std::time::Duration;

use super::finished::Finished;
use crate::export::queue::{BatchQueue, Item, QueueLimits};

pub(crate) type SpanQueue = BatchQueue<Finished>;

impl Item for Finished {
    const DEFAULT_LIMITS: QueueLimits =
        QueueLimits { items: 131_072, weight: 128 << 20, batch: 2048, delay: Duration::from_secs(1) };
    const OVERFLOW_WARNING: &str = "spans end faster than they can be exported, and some are dropped; jobs and failed tasks go last, and totals stay exact";

    fn priority(&self) -> usize {
        self.rank() as usize
    }

    fn weight(&self) -> usize {
        self.weight
    }
}
