//! The calls that journals make to the file system, behind a trait so that tests can fake them.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gobblin_core::model::ids;

use super::watch::DiskWatch;

/// Holds a file's lock until it is dropped.
pub(crate) type FileLock = Box<dyn Send>;

pub(crate) struct FileInfo {
    pub size: u64,
    /// In epoch milliseconds.
    pub modified_ms: i64,
}

pub(crate) trait Disk: Send + Sync {
    /// Makes a private folder and its parents.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// The entries of a folder in the order of their names. One that cannot be read has none.
    fn list(&self, folder: &Path) -> Vec<PathBuf>;
    fn info(&self, path: &Path) -> io::Result<FileInfo>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// Makes an empty file, in the place of any other.
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Locks an existing file. Returns `None` if someone else holds its lock.
    fn try_lock(&self, path: &Path) -> io::Result<Option<FileLock>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Removes a folder and all that it holds.
    fn remove_folder(&self, path: &Path) -> io::Result<()>;
    /// Makes a file's content outlast a power cut.
    fn sync_file(&self, path: &Path) -> io::Result<()>;
    /// Makes the names in a folder outlast a power cut, where the system offers that.
    fn sync_folder(&self, path: &Path);

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.create(path)?.append(bytes)
    }
}

pub(crate) trait DiskFile: Send {
    /// Appends all of `bytes` or, as far as the disk allows, none.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
}

/// Makes a folder and its parents, which only this user can enter.
pub fn private_dir(path: &Path) -> io::Result<()> {
    if path.is_relative() {
        return Err(io::Error::other("there is no home folder; set work.dir"));
    }
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Writes a whole file at once and durably, in a folder that only this user can enter.
pub fn replace_private_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    private_dir(path.parent().unwrap_or(path))?;
    let unfinished = path.with_extension(format!("{:016x}.tmp", fastrand::u64(..) ^ u64::from(std::process::id())));
    let write = || {
        let mut options = fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create_new(true).open(&unfinished)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&unfinished, path)
    };
    write().inspect_err(|_| {
        // The first error is the one to report.
        let _ = fs::remove_file(&unfinished);
    })
}

/// The real file system.
#[derive(Clone, Default)]
pub(crate) struct LocalDisk {
    watch: Option<Arc<DiskWatch>>,
}

impl LocalDisk {
    /// A disk whose calls `watch` times. Only one thread may use it.
    pub fn watched_by(watch: Arc<DiskWatch>) -> Self {
        Self { watch: Some(watch) }
    }

    fn call<T>(&self, call: impl FnOnce() -> T) -> T {
        match &self.watch {
            Some(watch) => watch.time(call),
            None => call(),
        }
    }
}

impl Disk for LocalDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.call(|| private_dir(path))
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let mut paths: Vec<_> = self.call(|| match fs::read_dir(folder) {
            Ok(entries) => entries.map_while(Result::ok).map(|entry| entry.path()).collect(),
            Err(_) => Vec::new(),
        });
        paths.sort();
        paths
    }

    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        let metadata = self.call(|| path.metadata())?;
        Ok(FileInfo { size: metadata.len(), modified_ms: metadata.modified().map_or(i64::MAX, ids::epoch_ms) })
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.call(|| fs::read(path))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let file = self.call(|| File::create(path))?;
        Ok(Box::new(LocalFile { disk: self.clone(), file: Some(file), length: 0 }))
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<FileLock>> {
        let file = self.call(|| File::options().write(true).open(path))?;
        match self.call(|| file.try_lock()) {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(|| fs::rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.call(|| fs::remove_file(path))
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.call(|| fs::remove_dir_all(path))
    }

    fn sync_file(&self, path: &Path) -> io::Result<()> {
        // Windows syncs only a file that is open for writing.
        self.call(|| File::options().write(true).open(path)?.sync_data())
    }

    fn sync_folder(&self, path: &Path) {
        // Windows and some network file systems refuse this, and nothing more can be done there.
        let _ = self.call(|| File::open(path)?.sync_all());
    }
}

struct LocalFile {
    disk: LocalDisk,
    /// `None` only while this is dropped.
    file: Option<File>,
    length: u64,
}

impl DiskFile for LocalFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        if let Err(error) = self.disk.call(|| file.write_all(bytes)) {
            // If the torn line cannot be cut off, the next append at least overwrites it.
            let _ = self.disk.call(|| file.set_len(self.length));
            let _ = file.seek(SeekFrom::Start(self.length));
            return Err(error);
        }
        self.length += bytes.len() as u64;
        Ok(())
    }
}

impl Drop for LocalFile {
    fn drop(&mut self) {
        // On a network file system it is the closing of a file that waits for the server.
        let file = self.file.take();
        self.disk.call(move || drop(file));
    }
}
