//! Keeps run events on disk until every destination has them. `docs/journal.md` gives the format.

mod folder;
mod open_runs;
mod rejected;
mod replay;
mod segment;
mod writer;

use std::path::PathBuf;
use std::time::Duration;

pub use self::folder::private_dir;
pub use self::rejected::{SetAside, put_aside, set_aside};
pub(crate) use self::replay::replay_until_closed;
pub use self::replay::{Replayed, Stranded, replay, stranded};
pub(crate) use self::segment::Extent;
pub(crate) use self::writer::write;
use crate::settings::Settings;

/// Where journals are kept, and how.
#[derive(Clone, Debug)]
pub struct JournalSettings {
    /// Holds a folder for each process's journal.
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
}
