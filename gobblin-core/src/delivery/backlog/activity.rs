//! Tells a journal writer that waits for its disk from one that only has much to do.

use std::time::{Duration, Instant};

/// A call to the disk that takes longer than this counts as hung.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

/// What the writer is doing, and since when.
#[derive(Clone, Copy)]
pub(super) enum Activity {
    Resting(Instant),
    /// It needs only the CPU, so it will finish however busy the machine is.
    Encoding,
    AtDisk(Instant),
}

impl Default for Activity {
    fn default() -> Self {
        Self::Resting(Instant::now())
    }
}

impl Activity {
    pub fn is_hung(self) -> bool {
        matches!(self, Self::AtDisk(since) if since.elapsed() >= PATIENCE)
    }

    /// For one who has waited [`PATIENCE`] in vain. The call that hangs began within that wait, so
    /// it is not yet as old.
    pub fn has_stalled(self) -> bool {
        matches!(self, Self::Resting(since) | Self::AtDisk(since) if since.elapsed() >= PATIENCE / 2)
    }
}
