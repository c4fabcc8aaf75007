//! Where journals are kept, and how.

use std::path::PathBuf;
use std::time::Duration;

use gobblin_core::settings::Settings;

/// Where journals are kept, and how.
#[derive(Clone, Debug)]
pub struct JournalSettings {
    /// Holds the journals of every version, and what was set aside.
    pub root: PathBuf,
    /// The most bytes of all journals together.
    pub max_size: u64,
    /// How often the owner shows other hosts that it lives.
    pub heartbeat: Duration,
}

impl JournalSettings {
    /// The journal's part of `settings`.
    pub fn of(settings: &Settings) -> Self {
        Self {
            root: settings.work_dir.join("journal"),
            max_size: settings.journal_max_size,
            heartbeat: settings.any_job.settings.heartbeat,
        }
    }

    /// The bytes up to which any event is written. The last tenth is kept for starts and endings.
    pub(crate) fn detail_limit(&self) -> u64 {
        self.max_size - self.max_size / 10
    }

    /// The bytes past which even starts and endings are about to find no room.
    pub(crate) fn critical_size(&self) -> u64 {
        self.max_size - self.max_size / 20
    }
}
