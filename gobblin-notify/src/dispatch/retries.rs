//! When a running pipeline next tries what waits on its disk.

use std::time::{Duration, Instant};

use gobblin_core::support::backoff::Backoff;

pub(super) const FIRST_DELAY: Duration = Duration::from_millis(500);
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));

pub(super) struct RetryTimer {
    next: Instant,
    backoff: Backoff,
}

impl RetryTimer {
    /// The first pass is due after `wait`.
    pub fn starting_in(wait: Duration) -> Self {
        Self { next: Instant::now() + wait, backoff: BACKOFF }
    }

    /// Whether a pass is due. If so, the next is put off.
    pub fn take_turn(&mut self) -> bool {
        if Instant::now() < self.next {
            return false;
        }
        self.next = Instant::now() + self.backoff.next_delay();
        true
    }
}
