//! A bounded queue of spans that gives up the least important first, and counts what it drops.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::{lock, wait_while};

use super::finished::{Finished, Rank};

const MAX_WEIGHT: usize = 128 << 20;
/// Well under the 4 MiB that gRPC servers accept by default.
const MAX_BATCH_WEIGHT: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueLimits {
    pub spans: usize,
    pub batch: usize,
    pub delay: Duration,
}

impl Default for QueueLimits {
    fn default() -> Self {
        Self { spans: 131_072, batch: 2048, delay: Duration::from_secs(1) }
    }
}

#[derive(Default)]
struct Waiting {
    by_rank: [VecDeque<Finished>; Rank::Job as usize + 1],
    weight: usize,
    in_flight: usize,
    flushing: bool,
    closed: bool,
    stopped: bool,
}

impl Waiting {
    fn len(&self) -> usize {
        self.by_rank.iter().map(VecDeque::len).sum()
    }

    fn is_drained(&self) -> bool {
        self.len() + self.in_flight == 0
    }
}

pub(crate) struct SpanQueue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
    limits: QueueLimits,
    loss: Loss,
    diagnostics: Arc<Diagnostics>,
}

impl SpanQueue {
    pub fn new(limits: QueueLimits, loss: Loss, diagnostics: Arc<Diagnostics>) -> Arc<Self> {
        Arc::new(Self { waiting: Mutex::default(), changed: Condvar::new(), limits, loss, diagnostics })
    }

    pub(super) fn push(&self, span: Finished) {
        let mut waiting = lock(&self.waiting);
        if waiting.stopped {
            return;
        }
        waiting.weight += span.weight;
        let of_rank = &mut waiting.by_rank[span.rank() as usize];
        // A full queue holds one more for a moment, which must not double its memory.
        if of_rank.len() >= self.limits.spans {
            of_rank.reserve_exact(1);
        }
        of_rank.push_back(span);
        let mut dropped = 0;
        while waiting.len() > self.limits.spans || waiting.weight > MAX_WEIGHT {
            let least = waiting.by_rank.iter_mut().find_map(VecDeque::pop_back);
            waiting.weight -= least.map_or(0, |span| span.weight);
            dropped += 1;
        }
        let fills_batch = waiting.len() == self.limits.batch;
        drop(waiting);
        if fills_batch {
            self.changed.notify_all();
        }
        if dropped > 0 {
            self.diagnostics.lose(self.loss, dropped);
            let warning = "spans end faster than they can be exported, and some are dropped; jobs and failed tasks go last, and totals stay exact";
            self.diagnostics.warn_once("span queue", warning);
        }
    }

    /// Waits for the next batch, most important spans first. `None` once there will be no more.
    pub fn take(&self) -> Option<Vec<Finished>> {
        loop {
            let is_idle =
                |waiting: &mut Waiting| !(waiting.closed || waiting.flushing || waiting.len() >= self.limits.batch);
            let mut guard = wait_while(&self.changed, lock(&self.waiting), self.limits.delay, is_idle);
            let waiting = &mut *guard;
            let mut batch = Vec::new();
            let mut weight = 0;
            while batch.len() < self.limits.batch && weight < MAX_BATCH_WEIGHT {
                let Some(span) = waiting.by_rank.iter_mut().rev().find_map(VecDeque::pop_front) else { break };
                weight += span.weight;
                batch.push(span);
            }
            waiting.weight -= weight;
            waiting.in_flight = batch.len();
            waiting.flushing = waiting.len() > 0;
            if !batch.is_empty() {
                return Some(batch);
            }
            if waiting.closed {
                return None;
            }
        }
    }

    /// The batch has been dealt with, and `lost` of its spans did not arrive.
    #[cfg(feature = "files")]
    pub fn finish(&self, lost: u64) {
        self.finish_part(u64::MAX, lost);
    }

    /// `count` spans of the batch have been dealt with, and `lost` of them did not arrive.
    pub fn finish_part(&self, count: u64, lost: u64) {
        let mut waiting = lock(&self.waiting);
        let count = count.min(waiting.in_flight as u64);
        waiting.in_flight -= count as usize;
        self.diagnostics.lose(self.loss, lost.min(count));
        if lost < count {
            self.diagnostics.acknowledge();
        }
        self.changed.notify_all();
    }

    pub(super) fn flush(&self, timeout: Duration) -> bool {
        let mut waiting = lock(&self.waiting);
        waiting.flushing = true;
        self.changed.notify_all();
        wait_while(&self.changed, waiting, timeout, |waiting| !waiting.is_drained()).is_drained()
    }

    pub fn close(&self) {
        lock(&self.waiting).closed = true;
        self.changed.notify_all();
    }

    pub fn is_drained(&self) -> bool {
        lock(&self.waiting).is_drained()
    }

    /// Counts whatever is left as lost. Returns whether there was any.
    pub fn stop(&self) -> bool {
        let left =
            std::mem::replace(&mut *lock(&self.waiting), Waiting { closed: true, stopped: true, ..Waiting::default() });
        self.diagnostics.lose(self.loss, (left.len() + left.in_flight) as u64);
        !left.is_drained()
    }
}
