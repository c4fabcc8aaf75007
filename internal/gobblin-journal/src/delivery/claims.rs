//! Lets the threads of one replay, each serving a destination, share the locks of journals.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use gobblin_core::support::sync::lock;

use crate::files::{AbandonedJournal, Claim, Disk, Folder};

type SharedJournal = Arc<Mutex<AbandonedJournal>>;

/// The journals that a replay holds.
pub(super) struct Claims {
    disk: Arc<dyn Disk>,
    held: Mutex<HashMap<PathBuf, SharedJournal>>,
}

/// One thread's use of a journal. The last one to be dropped frees the journal's lock.
pub(super) struct ClaimedJournal<'a> {
    journal: SharedJournal,
    /// Fields are dropped in order, so by then `journal` no longer counts as a user.
    release: Release<'a>,
}

struct Release<'a> {
    claims: &'a Claims,
    path: PathBuf,
}

impl Claims {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, held: Mutex::default() }
    }

    /// `None` if another process has the journal, or it cannot be read.
    pub fn claim(&self, path: &Path, now_ms: i64) -> Option<ClaimedJournal<'_>> {
        let mut held = lock(&self.held);
        if !held.contains_key(path) {
            let Claim::Taken(folder, manifest) = Folder::claim(&self.disk, path, now_ms) else { return None };
            held.insert(path.to_owned(), Arc::new(Mutex::new(AbandonedJournal::new(folder, manifest))));
        }
        let journal = held.get(path)?.clone();
        Some(ClaimedJournal { journal, release: Release { claims: self, path: path.to_owned() } })
    }
}

impl ClaimedJournal<'_> {
    pub fn path(&self) -> &Path {
        &self.release.path
    }

    /// Never hold this while a destination is called, or it could hold up the others.
    pub fn lock(&self) -> MutexGuard<'_, AbandonedJournal> {
        lock(&self.journal)
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        // The file's lock is freed under this one, so that no other thread finds it half freed.
        let mut held = lock(&self.claims.held);
        if held.get(&self.path).is_some_and(|journal| Arc::strong_count(journal) == 1) {
            held.remove(&self.path);
        }
    }
}
