//! Where each process's journal lies, and the lock that says who may change it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gobblin_core::model::ids;

use super::disk::{Disk, FileLock};
use super::manifest::{MANIFEST, Manifest, ManifestError};

const LOCK: &str = "lock";
/// A folder with no manifest may be a journal in the making, but not for this long.
const LEFTOVER_AGE_MS: i64 = 86_400_000;

/// The folder of journals from version 2 on. Version 1 has its journals in the root, and counts the
/// files of every folder there against its size limit, so these lie two levels further down.
fn current_journals(root: &Path) -> PathBuf {
    root.join("v2").join("processes")
}

/// A journal whose lock this process holds.
pub(crate) struct Folder {
    pub(super) disk: Arc<dyn Disk>,
    pub path: PathBuf,
    /// `None` once the journal is removed.
    lock: Option<FileLock>,
}

/// What became of an attempt to take over a journal.
pub(crate) enum Claim {
    Taken(Folder, Manifest),
    /// Its owner or another replayer has it, or has just removed it.
    InUse,
    /// It cannot be read, for this reason.
    Unreadable(String),
}

impl Folder {
    /// A folder counts as a journal once it has a manifest, so it is locked before it can be seen.
    pub(super) fn create(disk: &Arc<dyn Disk>, root: &Path, manifest: &Manifest) -> io::Result<Self> {
        let name = format!("{}-{}", ids::unique_number(ids::now_ms()), std::process::id());
        let mut folder = Self { disk: disk.clone(), path: current_journals(root).join(name), lock: None };
        disk.create_folder(&folder.path)?;
        if let Err(error) = folder.lock_and_save(manifest) {
            // The first error is the one to report. A folder that stays is removed as a leftover.
            let _ = disk.remove_folder(&folder.path);
            return Err(error);
        }
        Ok(folder)
    }

    fn lock_and_save(&mut self, manifest: &Manifest) -> io::Result<()> {
        let lock = self.path.join(LOCK);
        self.disk.create(&lock)?;
        self.lock = Some(self.disk.try_lock(&lock)?.ok_or(io::ErrorKind::WouldBlock)?);
        self.save(manifest)
    }

    pub fn claim(disk: &Arc<dyn Disk>, path: &Path, now_ms: i64) -> Claim {
        // The owner of a folder with no manifest may be about to lock it.
        if !has_manifest(&**disk, path) {
            return Claim::InUse;
        }
        let lock = match disk.try_lock(&path.join(LOCK)) {
            Ok(Some(lock)) => lock,
            Ok(None) => return Claim::InUse,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Claim::InUse,
            Err(error) => return Claim::Unreadable(format!("it cannot be locked: {error}")),
        };
        match Manifest::read(&**disk, path) {
            // A lock need not reach across hosts that share a folder.
            Ok(manifest) if manifest.host != ids::host() && manifest.alive_until > now_ms => Claim::InUse,
            Ok(manifest) => Claim::Taken(Self { disk: disk.clone(), path: path.into(), lock: Some(lock) }, manifest),
            Err(ManifestError::Io(error)) if error.kind() == io::ErrorKind::NotFound => Claim::InUse,
            Err(error) => Claim::Unreadable(error.to_string()),
        }
    }

    pub(super) fn save(&self, manifest: &Manifest) -> io::Result<()> {
        manifest.save(&*self.disk, &self.path)
    }

    pub fn remove(&mut self) -> io::Result<()> {
        // Without its manifest it is no journal, however far the rest gets.
        self.disk.remove_file(&self.path.join(MANIFEST))?;
        self.lock = None;
        // On NFS and on Windows, a reader that has one of its files open keeps the folder in place.
        // It is then removed later, as a leftover.
        let _ = self.disk.remove_folder(&self.path);
        Ok(())
    }
}

fn has_manifest(disk: &dyn Disk, folder: &Path) -> bool {
    !disk.info(&folder.join(MANIFEST)).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// The folders of all versions that are named as journals are, oldest first.
fn folders(disk: &dyn Disk, root: &Path) -> Vec<PathBuf> {
    let mut folders = disk.list(root);
    folders.extend(disk.list(&current_journals(root)));
    folders.retain(|path| {
        let name = path.file_name().unwrap_or_default();
        name.as_encoded_bytes().iter().all(|byte| byte.is_ascii_digit() || *byte == b'-')
    });
    folders.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    folders
}

/// The journals of all versions under `root`, oldest first.
pub(crate) fn journals(disk: &dyn Disk, root: &Path) -> Vec<PathBuf> {
    folders(disk, root).into_iter().filter(|folder| has_manifest(disk, folder)).collect()
}

/// Removes the folders that a crash left half made or half removed.
pub(crate) fn remove_leftovers(disk: &dyn Disk, root: &Path, now_ms: i64) {
    // The file system's clock may be far behind ours, and must not make a folder that is being made look old.
    let now_ms = disk.info(root).map_or(now_ms, |info| info.modified_ms.min(now_ms));
    for folder in folders(disk, root) {
        if !has_manifest(disk, &folder)
            && disk.info(&folder).is_ok_and(|info| now_ms.saturating_sub(info.modified_ms) > LEFTOVER_AGE_MS)
        {
            // Another process may be removing it too, and a later one will try again.
            let _ = disk.remove_folder(&folder);
        }
    }
}

/// The bytes of the files in `folder`.
pub(crate) fn folder_size(disk: &dyn Disk, folder: &Path) -> u64 {
    disk.list(folder).iter().filter_map(|file| disk.info(file).ok()).map(|info| info.size).sum()
}

/// The bytes of all journals under `root`, apart from `excluded`.
pub(crate) fn total_size(disk: &dyn Disk, root: &Path, excluded: Option<&Path>) -> u64 {
    let folders = folders(disk, root);
    folders.iter().filter(|folder| Some(folder.as_path()) != excluded).map(|folder| folder_size(disk, folder)).sum()
}
