//! The report of a task.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::attempt::EarlierAttempt;
use super::json::serialize_times;
use crate::model::ids::system_time;
use crate::model::{Cursor, RunRecord, State, TaskRecord, state};

/// The last attempt of one task.
#[derive(Clone, Debug)]
pub struct TaskReport {
    id: String,
    state: State,
    task: Arc<TaskRecord>,
}

impl TaskReport {
    /// `task` in the light of how its run ended.
    pub(super) fn new(run: &RunRecord, task: Arc<TaskRecord>) -> Self {
        Self { id: task.id(), state: state::within(task.state, run.state), task }
    }

    /// The task's id, `task_<job name>_<number>_<n>`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The task's name.
    pub fn name(&self) -> &str {
        &self.task.name
    }

    /// The name of its stage.
    pub fn stage_name(&self) -> Option<&str> {
        self.task.stage.as_deref()
    }

    /// Where the task stands.
    pub fn state(&self) -> State {
        self.state
    }

    /// Why the task failed or was cancelled.
    pub fn error(&self) -> Option<&str> {
        self.task.error.as_deref()
    }

    /// Which attempt this was, from 1.
    pub fn attempt(&self) -> u32 {
        self.task.attempt
    }

    /// The last ten attempts before it.
    pub fn earlier_attempts(&self) -> Vec<EarlierAttempt> {
        EarlierAttempt::list(&self.task.earlier)
    }

    /// When the attempt started.
    pub fn start_time(&self) -> SystemTime {
        system_time(self.task.start_ms)
    }

    /// When the attempt ended, unless it is still running.
    pub fn end_time(&self) -> Option<SystemTime> {
        (self.state != State::Running).then(|| self.start_time() + self.duration())
    }

    /// How long the attempt took, or has taken so far, by the monotonic clock.
    pub fn duration(&self) -> Duration {
        Duration::from_micros(self.task.duration_us)
    }

    /// The attempt's records.
    pub fn records(&self) -> u64 {
        self.task.counts.records
    }

    /// The attempt's bytes.
    pub fn bytes(&self) -> u64 {
        self.task.counts.bytes
    }

    /// The total of a named counter, which is 0 if it was never used.
    pub fn counter(&self, name: &str) -> u64 {
        self.task.counts.named.get(name).copied().unwrap_or(0)
    }

    /// A field of the task's span.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.task.properties.get(key).map(String::as_str)
    }

    /// The named counters, in the order of their names.
    pub fn counters(&self) -> impl Iterator<Item = (&str, u64)> {
        self.task.counts.named.iter().map(|(name, count)| (&**name, *count))
    }

    /// The properties, in the order of their keys.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.task.properties.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The attempt's last cursor,
    /// with any secret masked. To resume, ask `History`, which gives the exact text.
    pub fn cursor(&self) -> Option<String> {
        self.task.cursor.as_ref().map(Cursor::shown)
    }

    /// As [`Self::cursor`], for the attempt's last checkpoint.
    pub fn checkpoint(&self) -> Option<String> {
        self.task.checkpoint.as_ref().map(Cursor::shown)
    }

    /// The least `gobblin.low_watermark` that the attempt gave.
    pub fn low_watermark(&self) -> Option<i64> {
        self.task.watermarks.low
    }

    /// The greatest `gobblin.high_watermark` that the attempt gave.
    pub fn high_watermark(&self) -> Option<i64> {
        self.task.watermarks.high
    }
}

impl Serialize for TaskReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let task = &self.task;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("task id", &self.id)?;
        map.serialize_entry("task state", &self.state)?;
        serialize_times(&mut map, self.state, task.start_ms, task.duration_us / 1000)?;
        map.serialize_entry("high watermark", &task.watermarks.high.unwrap_or(-1))?;
        map.serialize_entry("exception", self.error().unwrap_or_default())?;
        map.serialize_entry("task name", &task.name)?;
        map.serialize_entry("records", &task.counts.records)?;
        map.serialize_entry("bytes", &task.counts.bytes)?;
        map.serialize_entry("retry count", &task.attempt.saturating_sub(1))?;
        map.serialize_entry("low watermark", &task.watermarks.low.unwrap_or(-1))?;
        map.serialize_entry("counters", &task.counts.named)?;
        map.serialize_entry("properties", &task.properties)?;
        map.serialize_entry("stage name", &self.stage_name())?;
        map.serialize_entry("cursor", &self.cursor())?;
        map.serialize_entry("earlier attempts", &self.earlier_attempts())?;
        map.serialize_entry("checkpoint", &self.checkpoint())?;
        map.end()
    }
}
