//! A stage, while it runs.
//!
//! A stage may be entered more than once, one entry after another or side by side. Entries with the
//! same attempt add up to one stage.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use gobblin_core::model::{StepAttempt, TaskKey};
use gobblin_core::support::text::fingerprint;

use super::work::Work;

/// One attempt of a stage, as its entries and tasks know it.
pub(crate) struct StageAttempt {
    /// Its place among the run's stages.
    pub(super) index: usize,
    pub name: Arc<str>,
    pub attempt: u32,
    pub(super) start_ms: i64,
    /// Whether any attempt of the stage may have started workers.
    pub(super) is_handed_over: Arc<AtomicBool>,
}

impl StageAttempt {
    /// What the workers of this attempt lie within. Only the process that has `run_id` can retry it.
    pub(super) fn as_step(&self, run_id: &str) -> StepAttempt {
        StepAttempt::new(fingerprint(&format!("{run_id} {}", self.name)), self.attempt, self.start_ms)
    }
}

/// One span or handle of a stage.
pub(crate) struct StageEntry {
    pub stage: Arc<StageAttempt>,
    /// The key that its tasks lie beneath.
    pub key: TaskKey,
    /// Tells it from the run's other entries.
    pub number: u64,
    pub work: Work,
}
