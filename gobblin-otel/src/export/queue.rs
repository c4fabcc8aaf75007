//! A bounded queue of spans or log records, which gives up the least important first and counts what it drops.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::{lock, wait_while};

/// Well under the 4 MiB that gRPC servers accept by default.
pub(crate) const MAX_BATCH_WEIGHT: usize = 2 << 20;
const PRIORITIES: usize = 3;

pub(crate) trait Item {
    const DEFAULT_LIMITS: QueueLimits;
    const OVERFLOW_WARNING: &str;

    /// From 0 to 2. The highest leaves first, and is dropped last.
    fn priority(&self) -> usize;

    /// Roughly the bytes that it takes, in memory or in a request.
    fn weight(&self) -> usize;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueLimits {
    pub items: usize,
    pub weight: usize,
    pub batch: usize,
    /// How long items wait for a batch to fill.
    pub delay: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    Closed,
    Stopped,
}

struct Waiting<T> {
    by_priority: [VecDeque<T>; PRIORITIES],
    weight: usize,
    in_flight: u64,
    is_flushing: bool,
    phase: Phase,
}

impl<T> Waiting<T> {
    fn new(phase: Phase) -> Self {
        Self { by_priority: Default::default(), weight: 0, in_flight: 0, is_flushing: false, phase }
    }

    fn len(&self) -> usize {
        self.by_priority.iter().map(VecDeque::len).sum()
    }

    fn is_drained(&self) -> bool {
        self.len() == 0 && self.in_flight == 0
    }

    fn is_due(&self, batch: usize) -> bool {
        let is_urgent = self.is_flushing || self.phase == Phase::Closed;
        self.len() >= if is_urgent { 1 } else { batch }
    }
}

pub(crate) struct BatchQueue<T> {
    waiting: Mutex<Waiting<T>>,
    changed: Condvar,
    limits: QueueLimits,
    pub loss: Loss,
    diagnostics: Arc<Diagnostics>,
}

impl<T: Item> BatchQueue<T> {
    pub fn new(limits: QueueLimits, loss: Loss, diagnostics: Arc<Diagnostics>) -> Arc<Self> {
        let waiting = Mutex::new(Waiting::new(Phase::Open));
        Arc::new(Self { waiting, changed: Condvar::new(), limits, loss, diagnostics })
    }

    pub fn push(&self, item: T) {
        let mut waiting = lock(&self.waiting);
        if waiting.phase == Phase::Stopped {
            return;
        }
        let was_due = waiting.is_due(self.limits.batch);
        waiting.weight += item.weight();
        let alike = &mut waiting.by_priority[item.priority().min(PRIORITIES - 1)];
        // A full queue holds one more for a moment, which must not double its memory.
        if alike.len() >= self.limits.items {
            alike.reserve_exact(1);
        }
        alike.push_back(item);
        let mut dropped = 0;
        while waiting.len() > self.limits.items || waiting.weight > self.limits.weight {
            let least = waiting.by_priority.iter_mut().find_map(VecDeque::pop_back);
            waiting.weight -= least.map_or(0, |item| item.weight());
            dropped += 1;
        }
        let has_fallen_due = !was_due && waiting.is_due(self.limits.batch);
        drop(waiting);
        if has_fallen_due {
            self.changed.notify_all();
        }
        if dropped > 0 {
            self.diagnostics.lose(self.loss, dropped);
            self.diagnostics.warn_once(T::OVERFLOW_WARNING, T::OVERFLOW_WARNING);
        }
    }

    /// Waits for the next batch. `None` once the queue has stopped.
    pub fn take(&self) -> Option<Vec<T>> {
        loop {
            let is_idle =
                |waiting: &mut Waiting<T>| waiting.phase != Phase::Stopped && !waiting.is_due(self.limits.batch);
            let mut waiting = wait_while(&self.changed, lock(&self.waiting), self.limits.delay, is_idle);
            if waiting.phase == Phase::Stopped {
                return None;
            }
            let mut batch = Vec::new();
            let mut weight = 0;
            while batch.len() < self.limits.batch && weight < MAX_BATCH_WEIGHT {
                let Some(item) = waiting.by_priority.iter_mut().rev().find_map(VecDeque::pop_front) else { break };
                weight += item.weight();
                batch.push(item);
            }
            waiting.weight -= weight;
            waiting.in_flight = batch.len() as u64;
            waiting.is_flushing = waiting.len() > 0;
            if !batch.is_empty() {
                return Some(batch);
            }
        }
    }

    /// How many items of the batch that was taken are yet to be dealt with.
    pub fn in_flight(&self) -> u64 {
        lock(&self.waiting).in_flight
    }

    /// The batch has been dealt with, and `lost` of its items did not arrive.
    pub fn finish(&self, lost: u64) {
        self.finish_part(u64::MAX, lost);
    }

    /// `count` items of the batch have been dealt with, and `lost` of them did not arrive.
    pub fn finish_part(&self, count: u64, lost: u64) {
        let mut waiting = lock(&self.waiting);
        let count = count.min(waiting.in_flight);
        waiting.in_flight -= count;
        self.diagnostics.lose(self.loss, lost.min(count));
        if lost < count {
            self.diagnostics.acknowledge();
        }
        self.changed.notify_all();
    }

    pub fn flush(&self, timeout: Duration) -> bool {
        let mut waiting = lock(&self.waiting);
        waiting.is_flushing = waiting.len() > 0;
        self.changed.notify_all();
        wait_while(&self.changed, waiting, timeout, |waiting| !waiting.is_drained()).is_drained()
    }

    /// From now on no item waits for a batch to fill.
    pub fn close(&self) {
        let mut waiting = lock(&self.waiting);
        if waiting.phase == Phase::Open {
            waiting.phase = Phase::Closed;
        }
        self.changed.notify_all();
    }

    pub fn is_open(&self) -> bool {
        lock(&self.waiting).phase == Phase::Open
    }

    pub fn is_drained(&self) -> bool {
        lock(&self.waiting).is_drained()
    }

    /// Counts whatever is left as lost. Returns whether there was any.
    pub fn stop(&self) -> bool {
        let left = std::mem::replace(&mut *lock(&self.waiting), Waiting::new(Phase::Stopped));
        self.changed.notify_all();
        self.diagnostics.lose(self.loss, left.len() as u64 + left.in_flight);
        !left.is_drained()
    }
}

#[cfg(test)]
mod tests {
    use gobblin_core::support::secrets::Secrets;

    use super::*;

    /// A priority and a name.
    impl Item for (usize, char) {
        const DEFAULT_LIMITS: QueueLimits =
            QueueLimits { items: 3, weight: 100, batch: 2, delay: Duration::from_secs(3600) };
        const OVERFLOW_WARNING: &str = "full";

        fn priority(&self) -> usize {
            self.0
        }

        fn weight(&self) -> usize {
            1
        }
    }

    #[test]
    fn the_least_important_and_latest_go_first_and_all_are_accounted_for() {
        let diagnostics = Arc::new(Diagnostics::capturing(Secrets::default()));
        let queue = BatchQueue::new(<(usize, char)>::DEFAULT_LIMITS, Loss::Spans, diagnostics.clone());
        for item in [(0, 'a'), (0, 'b'), (1, 'c'), (2, 'd'), (0, 'e')] {
            queue.push(item);
        }
        assert_eq!(diagnostics.lost(Loss::Spans), 2);
        assert_eq!(queue.take().unwrap(), [(2, 'd'), (1, 'c')]);
        queue.finish(1);
        assert_eq!(queue.take().unwrap(), [(0, 'a')]);
        queue.finish(0);

        queue.close();
        queue.push((0, 'f'));
        assert_eq!(queue.take().unwrap(), [(0, 'f')]);
        assert!(queue.stop() && queue.take().is_none());
        assert_eq!((diagnostics.lost(Loss::Spans), diagnostics.captured().len()), (4, 1));
    }
}
