//! How long to wait before trying again.

use std::time::Duration;

/// Delays that double from the first to the longest.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    /// The last delay, without its jitter.
    last: Option<Duration>,
}

impl Backoff {
    /// For a destination that is out of reach.
    pub const OUTAGE: Self = Self::new(Duration::from_millis(100), Duration::from_secs(30));
    /// The longest delay during a shutdown, which has only seconds.
    pub const MAX_DELAY_AT_SHUTDOWN: Duration = Duration::from_millis(500);

    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { first, max, last: None }
    }

    /// The next delay. Up to a quarter is taken off at random, so that many processes do not return at once.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.last.map_or(self.first, |last| last.saturating_mul(2)).min(self.max);
        self.last = Some(delay);
        delay.mul_f64(0.75 + fastrand::f64() / 4.0)
    }

    /// Starts again from the first delay.
    pub fn reset(&mut self) {
        self.last = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_to_the_longest_and_start_again() {
        let mut backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(20));
        for _ in 0..100 {
            for whole in [4.0, 8.0, 16.0, 20.0, 20.0] {
                assert!((whole * 0.75..=whole).contains(&backoff.next_delay().as_secs_f64()));
            }
            backoff.reset();
        }
    }
}
