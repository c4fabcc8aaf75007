//! When a running pipeline next tries what waits on its disk.

use std::time::{Duration, Instant};

/// The pause between two passes doubles from the first to the longest.
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(120);

pub(super) struct Backoff {
    next: Instant,
    pause: Duration,
}

impl Backoff {
    /// The first pass is due after `wait`.
    pub fn starting_in(wait: Duration) -> Self {
        Self { next: Instant::now() + wait, pause: FIRST_PAUSE }
    }

    /// Whether a pass is due. If so, the next is put off.
    pub fn take_turn(&mut self) -> bool {
        if Instant::now() < self.next {
            return false;
        }
        self.pause = (self.pause * 2).min(MAX_PAUSE);
        self.next = Instant::now() + self.pause;
        true
    }
}
