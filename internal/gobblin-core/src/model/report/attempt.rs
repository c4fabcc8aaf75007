//! The report of an attempt that has been replaced.

use std::time::{Duration, SystemTime};

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::model::AttemptRecord;
use crate::model::ids::system_time;

/// An attempt of a task, a stage or a worker that a later one has replaced. Its counts are in no total.
#[derive(Clone, Debug)]
pub struct EarlierAttempt(AttemptRecord);

impl EarlierAttempt {
    pub(super) fn list(records: &[AttemptRecord]) -> Vec<Self> {
        records.iter().cloned().map(Self).collect()
    }

    /// Which attempt it was, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    /// Why it failed or was cancelled, in 2,000 bytes at most. One that succeeded may be replaced too.
    pub fn error(&self) -> Option<&str> {
        self.0.error.as_deref()
    }

    /// When it started.
    pub fn start_time(&self) -> SystemTime {
        system_time(self.0.start_ms)
    }

    /// How long it took.
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.0.duration_ms)
    }

    /// The machine that it ran on.
    pub fn host(&self) -> &str {
        &self.0.host
    }
}

impl Serialize for EarlierAttempt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("attempt", &self.0.attempt)?;
        map.serialize_entry("exception", self.error().unwrap_or_default())?;
        map.serialize_entry("start time", &self.0.start_ms)?;
        map.serialize_entry("duration", &self.0.duration_ms)?;
        map.serialize_entry("host", &self.0.host)?;
        map.end()
    }
}
