//! One process's journal: a folder, its lock and its manifest.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::ids;

/// The version of the journal's format.
pub(super) const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const LOCK: &str = "lock";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub version: u32,
    pub host: String,
    /// The owner lives until then at least, in epoch milliseconds.
    pub alive_until: i64,
    /// For each destination, the first event that it has not dealt with.
    pub positions: BTreeMap<String, u64>,
}

/// A journal whose lock this process holds.
pub(super) struct Folder {
    pub path: PathBuf,
    _lock: File,
}

/// What became of an attempt to take over a journal.
pub(super) enum Claim {
    Taken(Folder, Manifest),
    /// Its owner or another replayer has it.
    InUse,
    /// It cannot be read, for this reason.
    Unreadable(String),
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

impl Folder {
    /// A folder counts as a journal once it has a manifest, so it is locked before it can be seen.
    pub fn create(root: &Path, manifest: &Manifest) -> io::Result<Self> {
        let path = root.join(format!("{}-{}", ids::unique_number(ids::now_ms()), std::process::id()));
        private_dir(&path)?;
        let create = || {
            let lock = File::create_new(path.join(LOCK))?;
            lock.try_lock()?;
            let folder = Self { path: path.clone(), _lock: lock };
            folder.save(manifest).map(|()| folder)
        };
        create().inspect_err(|_| drop(fs::remove_dir_all(&path)))
    }

    pub fn claim(path: &Path) -> Claim {
        let lock = match File::options().write(true).open(path.join(LOCK)) {
            Ok(lock) if path.join(MANIFEST).exists() => lock,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Claim::Unreadable(error.to_string()),
            _ => return Claim::InUse,
        };
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Claim::InUse,
            Err(TryLockError::Error(error)) => return Claim::Unreadable(format!("it cannot be locked: {error}")),
        }
        let text = match fs::read(path.join(MANIFEST)) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Claim::InUse,
            Err(error) => return Claim::Unreadable(error.to_string()),
        };
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match (serde_json::from_slice::<Versioned>(&text), serde_json::from_slice::<Manifest>(&text)) {
            (Ok(Versioned { version }), _) if version != VERSION => {
                Claim::Unreadable(format!("it has format version {version}; deliver it with the release that wrote it"))
            }
            // A lock need not reach across hosts that share a folder.
            (_, Ok(manifest)) if manifest.host != ids::host() && manifest.alive_until > ids::now_ms() => Claim::InUse,
            (_, Ok(manifest)) => Claim::Taken(Self { path: path.into(), _lock: lock }, manifest),
            (_, Err(error)) => Claim::Unreadable(format!("its manifest is damaged: {error}")),
        }
    }

    /// Replaces the manifest in one step.
    pub fn save(&self, manifest: &Manifest) -> io::Result<()> {
        let draft = self.path.join("manifest.new");
        File::create(&draft)?.write_all(&serde_json::to_vec(manifest)?)?;
        fs::rename(draft, self.path.join(MANIFEST))
    }

    pub fn remove(self) -> io::Result<()> {
        // Without its manifest it is no journal, however far the rest gets.
        fs::remove_file(self.path.join(MANIFEST))?;
        let Self { path, _lock } = self;
        drop(_lock);
        fs::remove_dir_all(path)
    }
}

/// The entries of `dir` in the order of their names, which is that of their age.
pub(super) fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The journals under `root`. On the way it removes what a crash left half made or half removed.
pub(super) fn journals(root: &Path) -> Vec<PathBuf> {
    let is_ours = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().iter().all(|byte| byte.is_ascii_digit() || *byte == b'-'))
    };
    let (journals, husks): (Vec<_>, Vec<_>) = entries(root)
        .into_iter()
        .filter(is_ours)
        .partition(|path| !matches!(path.join(MANIFEST).try_exists(), Ok(false)));
    for husk in husks {
        let age = husk.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > Duration::from_secs(86_400)) {
            let _ = fs::remove_dir_all(husk);
        }
    }
    journals
}

/// The bytes of the files in `dir`.
pub(super) fn size(dir: &Path) -> u64 {
    entries(dir).iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}
