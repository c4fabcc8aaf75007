//! The record of a stage.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attempts::AttemptRecord;
use super::fields::{Properties, is_default, map_weight};
use super::figures::{Counts, TaskTotals};
use super::job_settings::CommitPolicy;
use super::outcome::failure;
use super::state::State;
use super::task::LOST_TASK;

/// The most stages of a run.
pub const MAX_STAGES: usize = 200;

/// The last attempt of a stage at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageRecord {
    /// The stage's name.
    pub name: Arc<str>,
    /// From 1.
    pub attempt: u32,
    /// How its own code stands, whatever its tasks did. Never `Committed`.
    pub own_state: State,
    /// Why its own code failed or was cancelled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own_error: Option<String>,
    /// One of its tasks that did not succeed, with the error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_cause: Option<String>,
    /// The start, in epoch milliseconds.
    pub start_ms: i64,
    /// The end, or the last sign of life, in epoch milliseconds.
    pub last_ms: i64,
    /// The time for which it was running. A stage that is entered again and again has gaps.
    pub duration_ms: u64,
    /// Its own counts and those of each task's last attempt.
    pub counts: Counts,
    /// The counts of its earlier attempts and its tasks', in the processes that count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaced: Counts,
    /// Its tasks by outcome.
    pub tasks: TaskTotals,
    /// Span fields.
    #[serde(default, skip_serializing_if = "is_default")]
    pub properties: Properties,
    /// The attempts that it has replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Vec<AttemptRecord>,
    /// Those of its process's tasks in this stage whose numbers are lower belong to earlier attempts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_task: u64,
    /// Whether this is a worker's part of a stage that another process has started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_inherited: bool,
}

impl StageRecord {
    /// An attempt that has just started.
    pub fn start(name: Arc<str>, attempt: u32, start_ms: i64) -> Self {
        Self {
            name,
            attempt,
            own_state: State::Running,
            own_error: None,
            task_cause: None,
            start_ms,
            last_ms: start_ms,
            duration_ms: 0,
            counts: Counts::default(),
            replaced: Counts::default(),
            tasks: TaskTotals::default(),
            properties: Properties::new(),
            earlier: Vec::new(),
            first_task: 0,
            is_inherited: false,
        }
    }

    /// Where the stage stands, and why it did not succeed. Its tasks fail it as they would a run.
    pub fn outcome(&self, policy: CommitPolicy) -> (State, Option<String>) {
        if self.own_state != State::Successful {
            return (self.own_state, self.own_error.clone().or_else(|| self.task_cause.clone()));
        }
        if self.tasks.running() > 0 {
            return (State::Running, None);
        }
        match failure(self.tasks, policy, None, self.task_cause.as_deref()) {
            Some(error) => (State::Failed, Some(error)),
            None => (State::Successful, None),
        }
    }

    /// Fails what was still running when its process died.
    pub fn lose(&mut self) {
        if self.tasks.running() > 0 {
            self.tasks.fail_the_running();
            self.task_cause.get_or_insert_with(|| "lost with their process".into());
        }
        if self.own_state == State::Running {
            self.own_state = State::Failed;
            self.own_error.get_or_insert_with(|| LOST_TASK.into());
        }
    }

    /// Roughly the bytes that it holds in memory.
    pub(super) fn weight(&self) -> usize {
        let errors: usize = self.own_error.iter().chain(&self.task_cause).map(String::len).sum();
        let maps = map_weight(&self.properties, self.counts.named.len());
        size_of::<Self>() + self.name.len() + errors + maps + AttemptRecord::weight(&self.earlier)
    }
}
