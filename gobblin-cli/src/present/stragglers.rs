//! Tells the tasks that hold a stage up from its others. The tasks without a stage are judged together.

use std::collections::HashMap;

use gobblin_core::model::RunRecord;
use gobblin_core::support::statistics::median;
use gobblin_history::{Bar, MIN_SLOWDOWN_US};

/// With fewer successes, no duration is usual.
const MIN_SUCCESSES: usize = 3;

pub struct Stragglers {
    /// The longest usual duration in each stage that has one.
    limits_us: Vec<(Option<String>, u64)>,
}

impl Stragglers {
    /// A straggler takes three times the median of its stage's successful tasks, and a twentieth of the stage.
    pub fn among(run: &RunRecord, bars: &[Bar]) -> Self {
        // Tasks that fail at once would make every good one look slow.
        let mut durations = HashMap::<_, Vec<_>>::new();
        for bar in bars.iter().filter(|bar| bar.state.is_success()) {
            durations.entry(bar.stage.as_deref()).or_default().push(bar.duration_us);
        }
        let mut limits_us = Vec::new();
        for (name, durations) in durations.into_iter().filter(|(_, durations)| durations.len() >= MIN_SUCCESSES) {
            let Some(median_us) = median(durations.iter().copied()) else { continue };
            let stage = name.and_then(|name| run.progress.stage(name));
            let whole_us = stage.map_or(run.progress.duration_ms, |stage| stage.duration_ms).saturating_mul(1000);
            let limit_us = median_us.saturating_mul(3).max(whole_us / 20).max(MIN_SLOWDOWN_US);
            limits_us.push((name.map(String::from), limit_us));
        }
        Self { limits_us }
    }

    pub fn include(&self, stage: Option<&str>, duration_us: u64) -> bool {
        self.limits_us.iter().any(|(name, limit_us)| name.as_deref() == stage && duration_us > *limit_us)
    }
}
