//! The lines of a run's log.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fields::is_default;
use crate::support::level::Level;

/// What a line's time, level and host count for in `job.log.max.size`.
const LINE_OVERHEAD: usize = 48;

/// `job.log.level`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogThreshold {
    /// What `RUST_LOG` lets through, down to `info`.
    #[default]
    RustLog,
    /// This level and the graver ones.
    From(Level),
    /// Nothing.
    Off,
}

/// How much of a job's logs is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogLimits {
    /// `job.log.max.size`.
    pub max_size: usize,
    /// `job.log.keep`.
    pub keep: usize,
}

impl Default for LogLimits {
    fn default() -> Self {
        Self { max_size: 1 << 20, keep: 20 }
    }
}

impl LogLimits {
    /// The most bytes that go to the start of a log, and as many to the last lines of failed tasks.
    pub fn quarter(self) -> usize {
        self.max_size / 4
    }
}

/// An event, or a line of a program's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    /// Its place among all that its process has logged in the run, from 0.
    pub number: u64,
    /// In epoch milliseconds.
    pub time_ms: i64,
    /// How grave it is.
    pub level: Level,
    /// The name of its stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Option<Arc<str>>,
    /// The number and the name of its task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<(u64, Arc<str>)>,
    /// The message, and then any fields.
    pub text: String,
    /// Whether it was read from a program's stderr, or its stdout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_stderr: bool,
    /// Whether it is among the last lines of a failed task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_of_failure: bool,
}

impl LogLine {
    /// What it counts for in `job.log.max.size`.
    pub fn size(&self) -> usize {
        let names = self.stage.iter().chain(self.task.iter().map(|(_, name)| name));
        LINE_OVERHEAD + self.text.len() + names.map(|name| name.len()).sum::<usize>()
    }
}

/// Some lines that one process has logged. They may come in any order, and more than once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogBatch {
    /// The id of the run or the worker.
    pub run: Arc<str>,
    /// How many lines the process has logged in the run so far, whether kept or not.
    pub total_lines: u64,
    /// `job.log.max.size`.
    pub max_size: usize,
    /// The lines.
    pub lines: Vec<LogLine>,
    /// The line that a program has begun and not ended, such as a progress bar. The next batch replaces it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unfinished: Option<LogLine>,
    /// Whether it is known that no other process of the run logs these lines again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_no_echoes: bool,
}

impl LogBatch {
    /// Roughly the bytes that it holds in memory.
    pub(super) fn weight(&self) -> usize {
        size_of::<Self>()
            + self.lines.iter().chain(&self.unfinished).map(|line| size_of::<LogLine>() + line.size()).sum::<usize>()
    }
}
