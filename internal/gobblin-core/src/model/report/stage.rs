//! The report of a stage.

use std::time::{Duration, SystemTime};

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::attempt::EarlierAttempt;
use crate::model::ids::system_time;
use crate::model::{RunRecord, StageRecord, State, state};

/// The last attempt of one stage, in all processes.
#[derive(Clone, Debug)]
pub struct StageReport {
    pub(super) state: State,
    pub(super) error: Option<String>,
    pub(super) stage: StageRecord,
}

impl StageReport {
    /// `stage` in the light of its run's commit policy, and of how that run ended.
    pub(super) fn new(run: &RunRecord, stage: &StageRecord) -> Self {
        let (state, error) = stage.outcome(run.settings.commit_policy);
        Self { state: state::within(state, run.state), error, stage: stage.clone() }
    }

    /// The stage's name.
    pub fn name(&self) -> &str {
        &self.stage.name
    }

    /// Where the stage stands. Its tasks fail it as they would a run.
    pub fn state(&self) -> State {
        self.state
    }

    /// Why the stage failed or was cancelled.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Which attempt this was, from 1.
    pub fn attempt(&self) -> u32 {
        self.stage.attempt
    }

    /// The last ten attempts before it.
    pub fn earlier_attempts(&self) -> Vec<EarlierAttempt> {
        EarlierAttempt::list(&self.stage.earlier)
    }

    /// When the attempt started.
    pub fn start_time(&self) -> SystemTime {
        system_time(self.stage.start_ms)
    }

    /// When the attempt ended, unless it is still running.
    pub fn end_time(&self) -> Option<SystemTime> {
        (self.state != State::Running).then(|| system_time(self.stage.last_ms))
    }

    /// How long it has been running, without the gaps of a stage that is entered again and again.
    /// For a stage in several processes, it is the time from the first start to the last end.
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.stage.duration_ms)
    }

    /// The records of the stage itself and of each task's last attempt.
    pub fn records(&self) -> u64 {
        self.stage.counts.records
    }

    /// The bytes of the stage itself and of each task's last attempt.
    pub fn bytes(&self) -> u64 {
        self.stage.counts.bytes
    }

    /// The total of a named counter, which is 0 if it was never used.
    pub fn counter(&self, name: &str) -> u64 {
        self.stage.counts.named.get(name).copied().unwrap_or(0)
    }

    /// A field of the stage's span.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.stage.properties.get(key).map(String::as_str)
    }

    /// The named counters, in the order of their names.
    pub fn counters(&self) -> impl Iterator<Item = (&str, u64)> {
        self.stage.counts.named.iter().map(|(name, count)| (&**name, *count))
    }

    /// The properties, in the order of their keys.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.stage.properties.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// How many tasks it had. Retries do not add to it.
    pub fn task_count(&self) -> u64 {
        self.stage.tasks.started
    }

    /// How many of them failed.
    pub fn failed_task_count(&self) -> u64 {
        self.stage.tasks.failed
    }
}

impl Serialize for StageReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stage = &self.stage;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("stage name", &stage.name)?;
        map.serialize_entry("stage state", &self.state)?;
        map.serialize_entry("start time", &stage.start_ms)?;
        map.serialize_entry("end time", &if self.state == State::Running { 0 } else { stage.last_ms })?;
        map.serialize_entry("duration", &stage.duration_ms)?;
        map.serialize_entry("tasks", &stage.tasks.started)?;
        map.serialize_entry("failed tasks", &stage.tasks.failed)?;
        map.serialize_entry("records", &stage.counts.records)?;
        map.serialize_entry("bytes", &stage.counts.bytes)?;
        map.serialize_entry("counters", &stage.counts.named)?;
        map.serialize_entry("retry count", &stage.attempt.saturating_sub(1))?;
        map.serialize_entry("exception", self.error().unwrap_or_default())?;
        map.serialize_entry("earlier attempts", &self.earlier_attempts())?;
        map.serialize_entry("properties", &stage.properties)?;
        map.end()
    }
}
