//! The journal of deferred mail: each waits in a file of its own, and so holds up no other.
//!
//! A file's first line is the mail. A line is added whenever fewer recipients are left, and the last
//! whole one counts. A process locks the file while it tries the mail.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use gobblin_alerts::mail::MailKey;
use gobblin_core::model::RunRecord;
use gobblin_core::support::text::fingerprint;
use gobblin_journal::files::replace_private_file;
use serde::{Deserialize, Serialize};

use crate::channels::mail::smtp::Outgoing;
use crate::dispatch::files::files_named;

/// With 500 kB to a mail at most, this bounds the folder's size.
const MAX_MAILS: usize = 1000;
const EXTENSION: &str = ".jsonl";

/// The identity of one mail, by which it is sent only once.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ticket {
    pub key: MailKey,
    /// How long after another mail of its kind this one is left out.
    pub quiet: Duration,
    /// Whether history keeps the record of this job's mail.
    pub has_history: bool,
}

impl Ticket {
    /// What goes before the `@` of the `Message-ID`.
    pub fn id(&self) -> String {
        format!("{}.{}", self.key.run_id, self.key.occasion)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Deferred {
    pub ticket: Ticket,
    /// The name of the server that it is for.
    pub server: String,
    pub subject: String,
    /// When it was first tried, in epoch milliseconds.
    pub since_ms: i64,
    /// The run that it tells of, to be set aside if the mail never goes.
    pub run: Option<Arc<RunRecord>>,
    pub mail: Outgoing,
    pub status: Status,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Status {
    /// The recipients who have yet to get it.
    pub waiting: Vec<String>,
    pub reason: String,
    pub has_reached_someone: bool,
}

pub(super) struct Spool {
    pub dir: PathBuf,
}

impl Spool {
    /// The files, oldest first.
    pub fn list(&self) -> Vec<PathBuf> {
        self.names_with(EXTENSION)
    }

    pub fn of_job(&self, job: &str) -> Vec<PathBuf> {
        self.names_with(&format!("-{:016x}-", fingerprint(job)))
    }

    pub fn contains(&self, ticket: &Ticket) -> bool {
        !self.names_with(&name_ending(ticket)).is_empty()
    }

    fn names_with(&self, part: &str) -> Vec<PathBuf> {
        files_named(&self.dir, |name| name.ends_with(EXTENSION) && name.contains(part))
    }

    /// Stores `deferred` durably, and returns its file.
    pub fn add(&self, deferred: &Deferred) -> io::Result<PathBuf> {
        if self.list().len() >= MAX_MAILS {
            return Err(io::Error::other(format!("{MAX_MAILS} mails wait there already")));
        }
        let path = self.dir.join(format!("{:013}{}", deferred.since_ms, name_ending(&deferred.ticket)));
        replace_private_file(&path, &serde_json::to_vec(deferred)?)?;
        Ok(path)
    }
}

fn name_ending(ticket: &Ticket) -> String {
    format!("-{:016x}-{:016x}{EXTENSION}", fingerprint(&ticket.key.job), fingerprint(&ticket.id()))
}

/// A deferred mail that no other process will try meanwhile.
pub(super) struct Locked {
    path: PathBuf,
    file: File,
    pub deferred: Deferred,
}

impl Locked {
    /// Gives `None` if another process has the mail, or has dealt with it.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let mut file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        // On a file system with no locks, a second copy does less harm than none.
        if matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) || !path.exists() {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut lines = bytes.split(|&byte| byte == b'\n');
        let mut deferred: Deferred = serde_json::from_slice(lines.next().unwrap_or_default())?;
        if let Some(status) = lines.rev().find_map(|line| serde_json::from_slice(line).ok()) {
            deferred.status = status;
        }
        Ok(Some(Self { path: path.into(), file, deferred }))
    }

    pub fn update(&mut self, status: &Status) -> io::Result<()> {
        // The newline comes first, so that it also ends a line that was torn.
        self.file.write_all(format!("\n{}", serde_json::to_string(status)?).as_bytes())?;
        self.file.sync_all()
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }
}
