//! The record of a task.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attempts::AttemptRecord;
use super::cursor::Cursor;
use super::fields::{Properties, is_default, map_weight};
use super::figures::{Counts, Watermarks};
use super::span::EncodedSpan;
use super::state::State;
use crate::support::text::fingerprint;

/// The error of a task that was running when its process died.
pub const LOST_TASK: &str = "lost with its process";

/// What a task is known by: its name, its stage and the tasks above it. Its attempts have the same key.
///
/// The default stands for the job, beneath which the first tasks lie. Keys pass between processes,
/// so the way in which they are made must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskKey(pub u64);

impl TaskKey {
    /// The key of the task called `name` beneath this one.
    pub fn child(self, name: &str) -> Self {
        // Multiplying by an odd number keeps `a` beneath `b` apart from `b` beneath `a`.
        Self(self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(fingerprint(name)))
    }

    /// The key of the stage called `name` beneath this task. It is that of no task.
    pub fn stage(self, name: &str) -> Self {
        Self(!self.child(name).0)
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
    /// The name of its stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Option<Arc<str>>,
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
    /// The last cursor that this attempt recorded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cursor: Option<Cursor>,
    /// Its last checkpoint, which holds whatever becomes of the task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Cursor>,
    /// The attempts that it has replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Vec<AttemptRecord>,
    /// Why it failed or was cancelled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// Span fields.
    #[serde(default, skip_serializing_if = "is_default")]
    pub properties: Properties,
    /// Set in the journal if it has not succeeded, and a collector is to get its span.
    #[serde(default, skip_serializing_if = "is_default")]
    pub span: Option<EncodedSpan>,
}

impl TaskRecord {
    /// A first attempt that has just started, with no stage and no figures.
    pub fn start(run: Arc<str>, number: u64, name: Arc<str>, start_ms: i64) -> Self {
        Self {
            run,
            number,
            foreign_id: None,
            sequence: 0,
            name,
            stage: None,
            attempt: 1,
            state: State::Running,
            start_ms,
            duration_us: 0,
            counts: Counts::default(),
            watermarks: Watermarks::default(),
            cursor: None,
            checkpoint: None,
            earlier: Vec::new(),
            error: None,
            properties: Properties::new(),
            span: None,
        }
    }

    /// Its name, after that of its stage if it has one.
    pub fn full_name(&self) -> String {
        match &self.stage {
            Some(stage) => format!("{stage}/{}", self.name),
            None => self.name.to_string(),
        }
    }

    /// `task_<name>_<number>_<n>`.
    pub fn id(&self) -> String {
        self.foreign_id.clone().unwrap_or_else(|| crate::model::ids::task_id(&self.run, self.number))
    }

    /// Fails the task if it was still running when its process died.
    pub fn lose(&mut self) {
        if self.state == State::Running {
            self.state = State::Failed;
            self.error = Some(LOST_TASK.into());
        }
    }

    /// Whether it failed by the death of its process.
    pub fn is_lost(&self) -> bool {
        self.error.as_deref() == Some(LOST_TASK)
    }

    /// Roughly the bytes that it holds in memory.
    pub fn weight(&self) -> usize {
        let error = self.error.as_ref().map_or(0, String::len);
        let span = EncodedSpan::weight(self.span.as_ref());
        let names = self.name.len() + self.stage.as_ref().map_or(0, |stage| stage.len());
        let maps = map_weight(&self.properties, self.counts.named.len());
        let cursors = Cursor::weight(self.cursor.as_ref()) + Cursor::weight(self.checkpoint.as_ref());
        let rare = span + cursors + AttemptRecord::weight(&self.earlier);
        size_of::<Self>() + 64 + names + error + maps + rare
    }
}
