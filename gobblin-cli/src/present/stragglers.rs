//! Tells the tasks that hold a run up from the others.

use gobblin_core::model::{RunRecord, State};
use gobblin_history::Bar;

/// With fewer ended tasks, no duration is usual.
const FEWEST_ENDED: usize = 3;

#[derive(Clone, Copy)]
pub struct Stragglers {
    longest_usual_us: u64,
}

impl Stragglers {
    /// A straggler takes three times the median of the tasks that have ended, and a twentieth of the run.
    pub fn among(run: &RunRecord, bars: &[Bar]) -> Self {
        let mut ended: Vec<_> =
            bars.iter().filter(|bar| bar.state != State::Running).map(|bar| bar.duration_us).collect();
        if ended.len() < FEWEST_ENDED {
            return Self { longest_usual_us: u64::MAX };
        }
        let middle = ended.len() / 2;
        let median = *ended.select_nth_unstable(middle).1;
        Self { longest_usual_us: median.saturating_mul(3).max(run.progress.duration_ms.saturating_mul(1000) / 20) }
    }

    pub fn include(self, duration_us: u64) -> bool {
        duration_us > self.longest_usual_us
    }
}
