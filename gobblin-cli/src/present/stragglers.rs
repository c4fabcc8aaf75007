//! Tells the tasks that hold a run up from the others.

use gobblin_core::model::{RunRecord, State};
use gobblin_core::support::statistics::median;
use gobblin_history::Bar;

/// With fewer ended tasks, no duration is usual.
const MIN_ENDED: usize = 3;

#[derive(Clone, Copy)]
pub struct Stragglers {
    longest_usual_us: u64,
}

impl Stragglers {
    /// A straggler takes three times the median of the tasks that have ended, and a twentieth of the run.
    pub fn among(run: &RunRecord, bars: &[Bar]) -> Self {
        let ended = bars.iter().filter(|bar| bar.state != State::Running).map(|bar| bar.duration_us);
        let Some(median) = median(ended.clone()).filter(|_| ended.count() >= MIN_ENDED) else {
            return Self { longest_usual_us: u64::MAX };
        };
        Self { longest_usual_us: median.saturating_mul(3).max(run.progress.duration_ms.saturating_mul(1000) / 20) }
    }

    pub fn include(self, duration_us: u64) -> bool {
        duration_us > self.longest_usual_us
    }
}
