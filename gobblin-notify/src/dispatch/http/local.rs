//! The ledgers that a machine keeps by itself, where history is off, too old or out of reach.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gobblin_alerts::Ledger;
use gobblin_core::settings::Settings;
use gobblin_core::support::text::fingerprint;
use gobblin_journal::files::{private_dir, replace_private_file};
use serde::{Deserialize, Serialize};

use crate::dispatch::files::{self, files_named};

/// The lock is held only while a file is rewritten. A process that keeps it longer has been paused.
const LOCK_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LocalLedger {
    pub job: String,
    /// Whether the job's runs go to history.
    pub has_history: bool,
    pub ledger: Ledger,
}

/// One channel's.
pub(super) struct LocalLedgers {
    dir: PathBuf,
    /// Those that the disk would not take. An alert must go all the same.
    unsaved: HashMap<String, LocalLedger>,
}

/// Every ledger under `work.dir`, each with its channel and its job.
pub fn local_ledgers(settings: &Settings) -> Vec<(String, String, Ledger)> {
    let mut found = Vec::new();
    for dir in files_named(&files::root(settings), |_| true) {
        let channel = dir.file_name().unwrap_or_default().to_string_lossy();
        found.extend(
            LocalLedgers::new(&dir).all().into_iter().map(|local| (channel.to_string(), local.job, local.ledger)),
        );
    }
    found
}

/// Does [`Ledger::discard`] to every ledger under `work.dir`.
pub fn discard_local(settings: &Settings, time_ms: i64) {
    for dir in files_named(&files::root(settings), |_| true) {
        let mut ledgers = LocalLedgers::new(&dir);
        for local in ledgers.all() {
            ledgers.change(&local.job, local.has_history, |ledger| {
                ledger.discard(time_ms);
            });
        }
    }
}

fn read(path: &Path) -> Option<LocalLedger> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

impl LocalLedgers {
    pub fn new(channel_dir: &Path) -> Self {
        Self { dir: channel_dir.join("ledgers"), unsaved: HashMap::new() }
    }

    fn path(&self, job: &str) -> PathBuf {
        self.dir.join(format!("{:016x}.json", fingerprint(job)))
    }

    pub fn all(&self) -> Vec<LocalLedger> {
        files_named(&self.dir, |name| name.ends_with(".json")).iter().filter_map(|path| read(path)).collect()
    }

    pub fn get(&self, job: &str) -> Option<Ledger> {
        self.unsaved.get(job).cloned().or_else(|| read(&self.path(job))).map(|local| local.ledger)
    }

    /// Without the lock, a message may at worst go twice.
    fn lock(&self) -> Option<File> {
        private_dir(&self.dir).ok()?;
        let file = File::create(self.dir.join("lock")).ok()?;
        let began = Instant::now();
        while matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) && began.elapsed() < LOCK_WAIT {
            std::thread::sleep(Duration::from_millis(5));
        }
        Some(file)
    }

    pub fn change(&mut self, job: &str, has_history: bool, change: impl FnOnce(&mut Ledger)) -> Ledger {
        let _lock = self.lock();
        let mut ledger = self.get(job).unwrap_or_default();
        change(&mut ledger);
        let local = LocalLedger { job: job.to_owned(), has_history, ledger: ledger.clone() };
        match serde_json::to_vec(&local)
            .map_err(Into::into)
            .and_then(|json| replace_private_file(&self.path(job), &json))
        {
            Ok(()) => self.unsaved.remove(job),
            Err(_) => self.unsaved.insert(job.to_owned(), local),
        };
        ledger
    }

    /// Forgets a ledger that history has taken in, unless it has changed since.
    pub fn remove(&mut self, job: &str, absorbed: &Ledger) {
        let _lock = self.lock();
        if self.get(job).as_ref() == Some(absorbed) {
            self.unsaved.remove(job);
            // If it stays, it is taken in again.
            let _ = fs::remove_file(self.path(job));
        }
    }
}
