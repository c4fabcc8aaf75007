//! The files that keep run events until every destination has them. `docs/journal.md` gives the format.
//!
//! This module knows destinations only by name. `delivery` decides what is written, read and deleted.

mod abandoned;
mod disk;
#[cfg(test)]
pub(crate) mod fake_disk;
mod folder;
mod manifest;
mod open_runs;
mod own;
mod rejected;
pub(crate) mod segment;
mod settings;
mod watch;

pub(crate) use self::abandoned::AbandonedJournal;
pub(crate) use self::disk::{Disk, LocalDisk};
pub use self::disk::{private_dir, replace_private_file};
pub(crate) use self::folder::{Claim, Folder, folder_size, journals, remove_leftovers, total_size};
pub(crate) use self::manifest::Manifest;
pub(crate) use self::own::{OwnJournal, Segment, Written};
pub(crate) use self::rejected::Rejection;
pub use self::rejected::{SetAside, put_aside, set_aside};
pub(crate) use self::segment::Numbered;
pub use self::settings::JournalSettings;
pub(crate) use self::watch::{DISK_TIMEOUT, DiskWatch};
