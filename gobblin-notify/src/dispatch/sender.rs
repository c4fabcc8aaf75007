//! Shows other processes on this machine that the holder of a claim is alive, so that a dead one's holds up nothing.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gobblin_journal::files::private_dir;

use super::files::files_named;

/// By then any claim of a dead process has run out.
const STALE_AFTER: Duration = Duration::from_secs(3600);

/// A dispatcher's identity in claims. While it may hold one, it keeps a file of that name locked.
pub(super) struct Sender {
    pub id: u64,
    dir: PathBuf,
    locked: Option<File>,
}

fn is_abandoned(path: &Path) -> bool {
    File::options().write(true).open(path).is_ok_and(|file| file.try_lock().is_ok())
}

impl Sender {
    pub fn new(dir: PathBuf) -> Self {
        // Twin containers share their clocks and process ids, so this takes the system's randomness.
        let id = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
        Self { id, dir, locked: None }
    }

    /// A copy without the file.
    pub fn identity(&self) -> Self {
        Self { id: self.id, dir: self.dir.clone(), locked: None }
    }

    fn path(&self, id: u64) -> PathBuf {
        self.dir.join(format!("{id:016x}"))
    }

    /// Without the file, others wait until this process's claim runs out.
    pub fn announce(&mut self) {
        if self.locked.is_none() && private_dir(&self.dir).is_ok() {
            self.locked = File::create(self.path(self.id)).ok().filter(|file| file.try_lock().is_ok());
        }
    }

    pub fn withdraw(&mut self) {
        if let Some(_locked) = self.locked.take() {
            // One that stays is removed by `remove_stale`.
            let _ = fs::remove_file(self.path(self.id));
        }
    }

    /// Whether the sender `id` ran on this machine, and has died.
    pub fn has_died(&self, id: u64) -> bool {
        id != self.id && is_abandoned(&self.path(id))
    }

    pub fn remove_stale(&self) {
        for path in files_named(&self.dir, |_| true) {
            let age = fs::metadata(&path).and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > STALE_AFTER) && is_abandoned(&path) {
                // It is empty, and the next check tries again.
                let _ = fs::remove_file(path);
            }
        }
    }
}
