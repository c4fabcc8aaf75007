//! Notices that a SQLite file has been deleted or replaced, which SQLite itself does not.

use std::path::{Path, PathBuf};

/// The files that a path named when a connection to it had just been opened.
pub(super) struct OpenFiles {
    database: (PathBuf, Option<FileId>),
    log: (PathBuf, Option<FileId>),
}

/// A device and an inode. No other file can get them while a connection holds this one open.
pub(super) type FileId = (u64, u64);

impl OpenFiles {
    pub fn at(path: &Path) -> Self {
        // SQLite puts the write-ahead log beside the file itself, and not beside a link to it.
        let mut log = path.canonicalize().unwrap_or_else(|_| path.to_owned()).into_os_string();
        log.push("-wal");
        let log = PathBuf::from(log);
        let log_id = file_id(&log);
        Self { database: (path.to_owned(), file_id(path)), log: (log, log_id) }
    }

    /// Whether other processes that open the path would see what this connection writes.
    pub fn are_in_place(&self) -> bool {
        file_id(&self.database.0) == self.database.1 && self.is_log_in_place()
    }

    pub fn is_log_in_place(&self) -> bool {
        file_id(&self.log.0) == self.log.1
    }
}

#[cfg(unix)]
pub(super) fn file_id(path: &Path) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    let metadata = path.metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}

/// Windows lets nobody delete or replace a file that SQLite has open.
#[cfg(not(unix))]
pub(super) fn file_id(_: &Path) -> Option<FileId> {
    None
}
