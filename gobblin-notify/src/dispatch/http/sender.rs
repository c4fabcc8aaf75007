//! Shows other processes on this machine that the holder of a claim is alive, so that a dead one's holds up nothing.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gobblin_journal::files::private_dir;

use crate::dispatch::files::files_named;

/// By then any claim of a dead process has run out.
const STALE_AFTER: Duration = Duration::from_secs(3600);

/// A process's identity in claims. While it may hold one, it keeps a file of that name locked.
pub(super) struct Sender {
    pub id: u64,
    dir: PathBuf,
}

/// The locked file, which goes when this is dropped.
pub(super) struct Presence {
    path: PathBuf,
    _lock: File,
}

impl Drop for Presence {
    fn drop(&mut self) {
        // One that stays is removed by `Sender::remove_stale`.
        let _ = fs::remove_file(&self.path);
    }
}

fn is_abandoned(path: &Path) -> bool {
    File::options().write(true).open(path).is_ok_and(|file| file.try_lock().is_ok())
}

impl Sender {
    pub fn new(channel_dir: &Path) -> Self {
        // Twin containers share their clocks and process ids, so this takes the system's randomness.
        let id = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
        Self { id, dir: channel_dir.join("senders") }
    }

    fn path(&self, id: u64) -> PathBuf {
        self.dir.join(format!("{id:016x}"))
    }

    /// Without the file, others wait until this process's claim runs out.
    pub fn announce(&self) -> Option<Presence> {
        private_dir(&self.dir).ok()?;
        let path = self.path(self.id);
        let file = File::create(&path).ok()?;
        file.try_lock().is_ok().then_some(Presence { path, _lock: file })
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
