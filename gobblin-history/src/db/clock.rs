//! The clock by which events are dated. A server takes those of other hosts.

use gobblin_core::model::ids;

/// This process's clock, or a reporter's, which is so many microseconds ahead.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClientClock(Option<i64>);

impl ClientClock {
    /// The clock that read `sent_us` when this process's read `received_us`.
    #[cfg(feature = "server")]
    pub fn of_reporter(sent_us: u64, received_us: u64) -> Self {
        Self(Some(sent_us.wrapping_sub(received_us) as i64))
    }

    pub fn is_own(self) -> bool {
        self.0.is_none()
    }

    pub fn now_us(self) -> u64 {
        ids::now_us().saturating_add_signed(self.0.unwrap_or(0))
    }

    pub fn now_ms(self) -> i64 {
        (self.now_us() / 1000) as i64
    }
}
