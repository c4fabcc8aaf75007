//! The record of a task.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fields::{Properties, is_default, map_weight};
use super::progress::{Counts, Watermarks};
use super::state::State;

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
        self.foreign_id.clone().unwrap_or_else(|| crate::model::ids::task_id(&self.run, self.number))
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
