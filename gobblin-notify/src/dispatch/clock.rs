//! The time, which tests move by hand.

use std::time::Duration;

use gobblin_core::model::ids;

pub(super) trait Clock: Send + Sync {
    /// In epoch milliseconds.
    fn now_ms(&self) -> i64;
    fn sleep(&self, length: Duration);
}

pub(super) struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> i64 {
        ids::now_ms()
    }

    fn sleep(&self, length: Duration) {
        std::thread::sleep(length);
    }
}

pub(super) fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
