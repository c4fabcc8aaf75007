//! A disk in memory, for tests. It counts what is written, and can fill up or lose power.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use gobblin_core::support::sync::lock;

use super::disk::{Disk, DiskFile, FileInfo, FileLock};

#[derive(Clone, Default)]
pub(crate) struct FakeFile {
    pub bytes: Vec<u8>,
    synced_length: usize,
}

#[derive(Default)]
pub(crate) struct Contents {
    pub files: BTreeMap<PathBuf, FakeFile>,
    pub bytes_written: usize,
    pub is_full: bool,
    folders: BTreeSet<PathBuf>,
    /// The files and folders whose names would outlast a power cut.
    synced_names: BTreeSet<PathBuf>,
    locked: BTreeSet<PathBuf>,
}

/// Clones share their contents.
#[derive(Clone, Default)]
pub(crate) struct FakeDisk(Arc<Mutex<Contents>>);

impl FakeDisk {
    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        lock(&self.0)
    }

    pub fn size(&self) -> usize {
        self.contents().files.values().map(|file| file.bytes.len()).sum()
    }

    /// Keeps only what was synced, below `mount`.
    pub fn cut_power(&self, mount: &Path) {
        let contents = &mut *self.contents();
        let names = &contents.synced_names;
        let survives = |path: &Path| path.ancestors().all(|name| mount.starts_with(name) || names.contains(name));
        contents.folders.retain(|path| survives(path));
        contents.files.retain(|path, _| survives(path));
        for file in contents.files.values_mut() {
            file.bytes.truncate(file.synced_length);
        }
    }
}

fn not_found() -> io::Error {
    io::ErrorKind::NotFound.into()
}

impl Disk for FakeDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.contents().folders.extend(path.ancestors().map(Path::to_owned));
        Ok(())
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let contents = self.contents();
        let below = |path: &&PathBuf| path.starts_with(folder);
        let files = contents.files.range(folder.to_owned()..).map(|(path, _)| path).take_while(below);
        let folders = contents.folders.range(folder.to_owned()..).take_while(below);
        let mut paths: Vec<_> = files.chain(folders).filter(|path| path.parent() == Some(folder)).cloned().collect();
        paths.sort();
        paths
    }

    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        let size = self.contents().files.get(path).ok_or_else(not_found)?.bytes.len();
        Ok(FileInfo { size: size as u64, modified_ms: i64::MAX })
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.contents().files.get(path).ok_or_else(not_found)?.bytes.clone())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let mut contents = self.contents();
        if !contents.folders.contains(path.parent().unwrap()) {
            return Err(not_found());
        }
        contents.files.insert(path.to_owned(), FakeFile::default());
        Ok(Box::new(OpenFile(self.clone(), path.to_owned())))
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<FileLock>> {
        self.info(path)?;
        if !self.contents().locked.insert(path.to_owned()) {
            return Ok(None);
        }
        Ok(Some(Box::new(HeldLock(self.clone(), path.to_owned()))))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut contents = self.contents();
        let file = contents.files.remove(from).ok_or_else(not_found)?;
        contents.files.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.contents().files.remove(path).ok_or_else(not_found)?;
        Ok(())
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        let mut contents = self.contents();
        contents.files.retain(|file, _| !file.starts_with(path));
        contents.folders.retain(|folder| !folder.starts_with(path));
        Ok(())
    }

    fn sync_file(&self, path: &Path) -> io::Result<()> {
        let mut contents = self.contents();
        let file = contents.files.get_mut(path).ok_or_else(not_found)?;
        file.synced_length = file.bytes.len();
        Ok(())
    }

    fn sync_folder(&self, path: &Path) {
        let names = self.list(path);
        self.contents().synced_names.extend(names);
    }
}

struct OpenFile(FakeDisk, PathBuf);

impl DiskFile for OpenFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut contents = self.0.contents();
        // Failed attempts count too, as their bytes had to be encoded.
        contents.bytes_written += bytes.len();
        if contents.is_full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        // As on Unix, a write to a file that was deleted succeeds.
        if let Some(file) = contents.files.get_mut(&self.1) {
            file.bytes.extend_from_slice(bytes);
        }
        Ok(())
    }
}

struct HeldLock(FakeDisk, PathBuf);

impl Drop for HeldLock {
    fn drop(&mut self) {
        self.0.contents().locked.remove(&self.1);
    }
}
