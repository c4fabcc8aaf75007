//! What is known of runs and tasks, and the events that carry it to destinations.
//!
//! The journal stores these types as JSON. A new field needs a default, and none may be renamed.

mod event;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::event::Event;
use crate::alarm::Alarm;
use crate::settings::JobSettings;
use crate::sharing::{Finished, Sharing, Worker};
use crate::state::State;
use crate::text;

/// The most named counters of a run or a task. Further names add to [`OTHER_COUNTER`].
pub const MOST_COUNTERS: usize = 100;
/// The named counter that sums those past [`MOST_COUNTERS`].
pub const OTHER_COUNTER: &str = "_other";

/// The most distinct warnings that a run keeps.
pub const MOST_WARNINGS: usize = 20;

/// Masked keys and values.
pub type Properties = BTreeMap<String, String>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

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
            let has_room = self.named.len() < MOST_COUNTERS || self.named.contains_key(name);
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

/// The figures of a run that change as it goes. All are absolute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Orders the run's events: a lower one never overwrites a higher.
    pub sequence: u64,
    /// Time since the start, by the monotonic clock.
    pub duration_ms: u64,
    /// The run's own counts and those of each task's last attempt.
    pub counts: Counts,
    /// The counts of attempts that later ones replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub replaced: Counts,
    /// Tasks by outcome.
    pub tasks: TaskTotals,
    /// The run's own watermarks and those of its successful tasks.
    #[serde(skip_serializing_if = "is_default")]
    pub watermarks: Watermarks,
    /// The size of the whole.
    #[serde(skip_serializing_if = "is_default")]
    pub expected: Expected,
    /// Memory and CPU time.
    pub usage: Usage,
}

impl Progress {
    /// The tasks in words, such as `7 succeeded, 1 failed`.
    pub fn task_outcomes(&self) -> String {
        let tasks = self.tasks;
        let waiting = self.expected.tasks.unwrap_or(0).saturating_sub(tasks.started);
        let outcomes = [
            (tasks.succeeded, "succeeded"),
            (tasks.failed, "failed"),
            (tasks.cancelled, "cancelled"),
            (tasks.running(), "running"),
            (waiting, "not started"),
        ];
        let outcomes: Vec<_> = outcomes
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| format!("{} {word}", text::grouped(*count)))
            .collect();
        if outcomes.is_empty() { "none".into() } else { outcomes.join(", ") }
    }

    /// The mean rate of `count` over the run so far.
    pub fn per_second(&self, count: u64) -> u64 {
        (count as f64 * 1000.0 / self.duration_ms.max(1) as f64) as u64
    }

    /// The share of the work that is done, from 0 to 1, if the pipeline has said how much there is.
    pub fn fraction(&self) -> Option<f64> {
        let Self { counts, tasks, expected, .. } = self;
        let shares = [
            (counts.bytes, expected.bytes),
            (counts.records, expected.records),
            (tasks.started - tasks.running(), expected.tasks),
        ];
        shares
            .into_iter()
            .find_map(|(done, whole)| Some((done as f64 / whole.filter(|&whole| whole > 0)? as f64).min(1.0)))
    }
}

/// A warning or an error that was logged during a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Logged {
    /// `WARN` or `ERROR`.
    pub level: String,
    /// The text.
    pub message: String,
    /// How often it came.
    pub count: u64,
}

impl Logged {
    /// Whether the two differ in their counts at most.
    pub fn is_like(&self, other: &Self) -> bool {
        self.level == other.level && self.message == other.message
    }
}

/// A run at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    /// `job_<name>_<number>`.
    pub id: Arc<str>,
    /// The job's name.
    pub name: Arc<str>,
    /// Where it stands.
    pub state: State,
    /// The start, in epoch milliseconds.
    pub start_ms: i64,
    /// Why it failed or was cancelled.
    pub error: Option<String>,
    /// Whether it failed by the death of its process. The true outcome replaces this one.
    pub lost: bool,
    /// The machine.
    pub host: String,
    /// The process.
    pub pid: u32,
    /// In hex, if the run was traced.
    pub trace_id: Option<String>,
    /// Its figures.
    pub progress: Progress,
    /// Span fields and foreign settings.
    pub properties: Properties,
    /// The first distinct warnings and errors.
    pub warnings: Vec<Logged>,
    /// How many more were logged, with other texts.
    pub warnings_omitted: u64,
    /// The job's settings, so that whoever delivers the run treats it as its owner would.
    pub settings: Arc<JobSettings>,
    /// Set in the one event that raises it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alarm: Option<Alarm>,
    /// Set if this is one process's part of another's run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worker: Option<Worker>,
    /// Set on the ending of a run that workers may have joined, if they can change its outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished: Option<Finished>,
    /// Set if the record covers workers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sharing: Option<Box<Sharing>>,
}

impl RunRecord {
    /// A run that has just started in this process.
    pub fn start(name: &str, start_ms: i64, settings: Arc<JobSettings>) -> Self {
        Self {
            id: crate::ids::run_id(name, start_ms).into(),
            name: name.into(),
            state: State::Running,
            start_ms,
            error: None,
            lost: false,
            host: crate::ids::host(),
            pid: std::process::id(),
            trace_id: None,
            progress: Progress::default(),
            properties: Properties::new(),
            warnings: Vec::new(),
            warnings_omitted: 0,
            settings,
            alarm: None,
            worker: None,
            finished: None,
            sharing: None,
        }
    }

    /// The end, or the last sign of life, in epoch milliseconds.
    pub fn last_ms(&self) -> i64 {
        self.start_ms.saturating_add_unsigned(self.progress.duration_ms)
    }

    /// Ends the run as lost. `evidence` says how that is known.
    pub fn lose(&mut self, evidence: &str) {
        let memory = match self.progress.usage.peak_memory {
            0 => String::new(),
            peak => format!("; its memory had peaked at {}", text::size(peak)),
        };
        self.error = Some(format!("lost: process {} on {} {evidence}{memory}", self.pid, self.host));
        (self.state, self.lost) = (State::Failed, true);
        self.progress.tasks.fail_the_running();
    }

    /// The outcome in one sentence.
    pub fn summary(&self) -> String {
        let Progress { counts, tasks, duration_ms, .. } = &self.progress;
        format!(
            "{} {} after {} with {}, {} and {}{}",
            self.id,
            self.state,
            text::milliseconds(*duration_ms),
            text::counted(tasks.started, "task"),
            text::counted(counts.records, "record"),
            text::counted(counts.bytes, "byte"),
            self.error.as_ref().map(|error| format!(": {}", text::clip(error, 500))).unwrap_or_default(),
        )
    }
}

/// One attempt of a task at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    /// The run's id.
    pub run: Arc<str>,
    /// The task's number in the run, from 0. Its attempts share it.
    pub number: u64,
    /// Its id, where that does not follow from its number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub foreign_id: Option<String>,
    /// As [`Progress::sequence`].
    pub sequence: u64,
    /// The task's name.
    pub name: Arc<str>,
    /// From 1.
    pub attempt: u32,
    /// Where it stands. Never `Committed`, which follows from the run's state.
    pub state: State,
    /// The start, in epoch milliseconds.
    pub start_ms: i64,
    /// Time since the start, by the monotonic clock.
    pub duration_us: u64,
    /// This attempt's counts.
    pub counts: Counts,
    /// This attempt's watermarks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watermarks: Watermarks,
    /// Why it failed or was cancelled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// Span fields.
    #[serde(default, skip_serializing_if = "is_default")]
    pub properties: Properties,
}

impl TaskRecord {
    /// `task_<name>_<number>_<n>`.
    pub fn id(&self) -> String {
        self.foreign_id.clone().unwrap_or_else(|| crate::ids::task_id(&self.run, self.number))
    }

    /// Fails the task if it was still running when its process died.
    pub fn lose(&mut self) {
        if self.state == State::Running {
            (self.state, self.error) = (State::Failed, Some("lost with its process".into()));
        }
    }

    /// Roughly the bytes that it holds in memory.
    pub fn weight(&self) -> usize {
        let error = self.error.as_ref().map_or(0, String::len);
        size_of::<Self>() + 64 + self.name.len() + error + map_weight(&self.properties, self.counts.named.len())
    }
}

fn map_weight(properties: &Properties, counters: usize) -> usize {
    // A B-tree allocates whole nodes.
    let nodes = properties.len().div_ceil(8) * 550 + counters.div_ceil(8) * 300;
    nodes + properties.iter().map(|(key, value)| key.len() + value.len() + 32).sum::<usize>()
}
