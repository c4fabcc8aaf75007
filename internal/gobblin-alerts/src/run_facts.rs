//! What alerts need to know of one run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use gobblin_core::model::{RunRecord, State};
use gobblin_core::support::statistics;

/// Fewer good runs than this say little of what is usual.
pub(super) const FEWEST_TO_COMPARE: usize = 3;

/// The figures of one run, or the usual ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    /// Records.
    pub records: u64,
    /// Bytes.
    pub bytes: u64,
    /// The duration.
    pub duration_ms: u64,
}

impl Figures {
    /// The median of each figure.
    pub(super) fn median(runs: &[&RunFacts]) -> Option<Self> {
        let median = |figure: fn(&Self) -> u64| statistics::median(runs.iter().map(|run| figure(&run.figures)));
        Some(Self {
            records: median(|run| run.records)?,
            bytes: median(|run| run.bytes)?,
            duration_ms: median(|run| run.duration_ms)?,
        })
    }
}

/// One run of a job.
#[derive(Clone, Debug)]
pub struct RunFacts {
    /// Its id.
    pub id: Arc<str>,
    /// Its state.
    pub state: State,
    /// Its start in epoch milliseconds, put right if its clock was wrong.
    pub start_ms: i64,
    /// Its end or its last sign of life, likewise.
    pub end_ms: i64,
    /// Whether those times are its own. Otherwise only its place in the order is known.
    pub has_own_times: bool,
    /// Whether it redoes old work.
    pub is_backfill: bool,
    /// Whether its outcome may yet change: only silence has given it one.
    pub is_provisional: bool,
    /// Its figures.
    pub figures: Figures,
    /// All of it, where [`JobFacts::wanted_records`](super::JobFacts::wanted_records) has asked for that.
    pub record: Option<Arc<RunRecord>>,
}

impl RunFacts {
    /// A run as its own process knows it.
    pub fn of(run: &Arc<RunRecord>) -> Self {
        let counts = &run.progress.counts;
        Self {
            id: run.id.clone(),
            state: run.state,
            start_ms: run.start_ms,
            end_ms: run.last_ms(),
            has_own_times: true,
            is_backfill: run.settings.backfill,
            is_provisional: false,
            figures: Figures { records: counts.records, bytes: counts.bytes, duration_ms: run.progress.duration_ms },
            record: Some(run.clone()),
        }
    }

    /// Whether it has committed for good.
    pub fn is_success(&self) -> bool {
        self.state == State::Committed && !self.is_provisional
    }

    pub(super) fn is_regular_commit(&self) -> bool {
        self.state == State::Committed && !self.is_backfill
    }
}
