//! Where a run stands in time.

use std::sync::Arc;
use std::time::Duration;

use gobblin_core::model::{RunRecord, State};
use gobblin_core::support::text;
use serde::{Deserialize, Serialize};

/// Two clocks may differ by this much unnoticed.
pub(crate) const CLOCK_TOLERANCE_MS: i64 = 60_000;
const REVISION: &str = "vcs.ref.head.revision";
const REVISION_LEN: usize = 12;
const MAX_VERSION_BYTES: usize = 200;

pub(crate) fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// A run's start and its end or last sign of life, by the store's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunTimes {
    pub start_ms: i64,
    pub end_ms: i64,
    /// Whether its own clock was wrong, so that only its place in the order of starts is sure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_corrected: bool,
}

impl RunTimes {
    pub(crate) fn at(time_ms: i64) -> Self {
        Self { start_ms: time_ms, end_ms: time_ms, is_corrected: false }
    }

    /// The time from which a run that starts comes after `self`.
    pub(crate) fn end_for(self, later: Self) -> i64 {
        if self.is_corrected || later.is_corrected { self.start_ms } else { self.end_ms }
    }

    /// Moves times that a wrong clock put after `horizon_ms` back to `time_ms`.
    pub(crate) fn rewind(&mut self, horizon_ms: i64, time_ms: i64) {
        if self.start_ms > horizon_ms {
            *self = Self { is_corrected: true, ..Self::at(time_ms) };
        }
    }
}

#[derive(Clone, Debug)]
pub struct TimedRun {
    pub record: Arc<RunRecord>,
    pub times: RunTimes,
}

impl TimedRun {
    /// A run that started at `start_ms` by the store's clock.
    pub fn new(record: Arc<RunRecord>, start_ms: i64) -> Self {
        let end_ms = start_ms.saturating_add_unsigned(record.progress.duration_ms);
        Self { times: RunTimes { start_ms, end_ms, is_corrected: start_ms != record.start_ms }, record }
    }

    pub fn by_own_clock(record: Arc<RunRecord>) -> Self {
        let start_ms = record.start_ms;
        Self::new(record, start_ms)
    }

    pub(crate) fn mark(&self) -> RunMark {
        RunMark { id: self.record.id.clone(), state: self.record.state, times: self.times }
    }
}

/// What a job's alerts remember of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunMark {
    pub id: Arc<str>,
    pub state: State,
    pub times: RunTimes,
}

/// The version of a run's program, with the start of its revision, since many programs never raise their number.
pub fn version_of(run: &RunRecord) -> Option<Arc<str>> {
    let revision = run.properties.get(REVISION).map(|revision| String::from_iter(revision.chars().take(REVISION_LEN)));
    let version = match (run.version(), revision) {
        (Some(version), Some(revision)) if !version.contains(&revision) => format!("{version} ({revision})"),
        (Some(version), _) => version.to_owned(),
        (None, revision) => revision?,
    };
    Some(text::clip(&version, MAX_VERSION_BYTES).into())
}
