//! The figures that runs, stages and tasks have in common.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fields::is_default;

/// The most named counters of a run or a task. Further names add to [`OTHER_COUNTER`].
pub const MAX_COUNTERS: usize = 100;
/// The named counter that sums those past [`MAX_COUNTERS`].
pub const OTHER_COUNTER: &str = "_other";

/// Work done. Sums saturate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// Records.
    pub records: u64,
    /// Bytes.
    pub bytes: u64,
    /// Named counters.
    #[serde(skip_serializing_if = "is_default")]
    pub named: BTreeMap<Arc<str>, u64>,
}

impl Counts {
    /// Adds `other`.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    /// Takes away `other`, which was added before.
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }

    fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        self.records = operation(self.records, other.records);
        self.bytes = operation(self.bytes, other.bytes);
        for (name, &amount) in &other.named {
            let has_room = self.named.len() < MAX_COUNTERS || self.named.contains_key(name);
            let total = self.named.entry(if has_room { name.clone() } else { OTHER_COUNTER.into() }).or_default();
            *total = operation(*total, amount);
        }
    }
}

/// The range of the source that was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watermarks {
    /// The least low watermark.
    pub low: Option<i64>,
    /// The greatest high watermark.
    pub high: Option<i64>,
}

impl Watermarks {
    /// Widens the range to cover `other`.
    pub fn widen(&mut self, other: Self) {
        self.low = self.low.into_iter().chain(other.low).min();
        self.high = self.high.max(other.high);
    }
}

/// How much work there is in all, where the pipeline has said so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expected {
    /// Records.
    pub records: Option<u64>,
    /// Bytes.
    pub bytes: Option<u64>,
    /// Tasks.
    pub tasks: Option<u64>,
}

impl Expected {
    /// These figures, with `other`'s where there are none.
    pub fn or(self, other: Self) -> Self {
        Self {
            records: self.records.or(other.records),
            bytes: self.bytes.or(other.bytes),
            tasks: self.tasks.or(other.tasks),
        }
    }
}

/// A run's tasks, each by its last attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskTotals {
    /// All that have started.
    pub started: u64,
    /// Those that ended well.
    pub succeeded: u64,
    /// Those that failed.
    pub failed: u64,
    /// Those that were cancelled.
    pub cancelled: u64,
}

impl TaskTotals {
    /// Each total, joined with `other`'s by `operation`.
    pub fn combined(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            started: operation(self.started, other.started),
            succeeded: operation(self.succeeded, other.succeeded),
            failed: operation(self.failed, other.failed),
            cancelled: operation(self.cancelled, other.cancelled),
        }
    }

    /// Those that have not ended.
    pub fn running(self) -> u64 {
        self.started.saturating_sub(self.succeeded + self.failed + self.cancelled)
    }

    /// Counts the tasks that have not ended as failed.
    pub fn fail_the_running(&mut self) {
        self.failed = self.started.saturating_sub(self.succeeded + self.cancelled);
    }
}

/// What the process has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The most resident memory during the run, in bytes.
    pub peak_memory: u64,
    /// CPU time during the run.
    pub cpu_ms: u64,
}
