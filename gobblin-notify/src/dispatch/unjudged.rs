//! Runs whose alerts wait for history. Each lies in a file of its own, and so holds up no later alert.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gobblin_alerts::mail::MailKey;
use gobblin_core::model::{RunRecord, ids};
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::text::fingerprint;
use gobblin_journal::files::replace_private_file;
use serde::{Deserialize, Serialize};

use super::files::files_named;
use super::history::Unavailable;

const MAX_RUNS: usize = 1000;
/// A run that a working history still lacks after this long was lost with an earlier database.
const GIVE_UP_AFTER_MS: i64 = 5 * 86_400_000;
const EXTENSION: &str = ".json";

#[derive(Serialize, Deserialize)]
pub(super) struct Unjudged {
    pub run: Arc<RunRecord>,
    since_ms: i64,
    /// The mail that it has given without history, and whether that has reached anyone.
    pub mail: Option<(MailKey, bool)>,
}

/// Why a run could not be dealt with.
pub(super) enum Obstacle {
    History(Unavailable),
    Channel,
}

impl From<Unavailable> for Obstacle {
    fn from(cause: Unavailable) -> Self {
        Self::History(cause)
    }
}

/// The runs that wait for one channel.
#[derive(Clone)]
pub(super) struct UnjudgedRuns {
    dir: PathBuf,
    diagnostics: Arc<Diagnostics>,
}

impl UnjudgedRuns {
    pub fn new(channel_dir: &Path, diagnostics: &Arc<Diagnostics>) -> Self {
        Self { dir: channel_dir.join("unjudged"), diagnostics: diagnostics.clone() }
    }

    /// The files of one job or of all, oldest first.
    fn list(&self, job: Option<&str>) -> Vec<PathBuf> {
        let part = job.map(|job| format!("-{:016x}-", fingerprint(job))).unwrap_or_default();
        files_named(&self.dir, |name| name.ends_with(EXTENSION) && name.contains(&part))
    }

    pub fn count_of(&self, job: &str) -> usize {
        self.list(Some(job)).len()
    }

    pub fn add(&self, run: &Arc<RunRecord>, mail: Option<(MailKey, bool)>, cause: &Unavailable) {
        let occasion = fingerprint(&format!("{} {} {:?}", run.id, run.state, run.alarm));
        let path =
            self.dir.join(format!("{:013}-{:016x}-{occasion:016x}{EXTENSION}", run.last_ms(), fingerprint(&run.name)));
        let run = Arc::new(RunRecord { span: None, ..RunRecord::clone(run) });
        let stored = if self.list(None).len() >= MAX_RUNS {
            Err(std::io::Error::other(format!("{MAX_RUNS} runs wait there already")))
        } else {
            serde_json::to_vec(&Unjudged { run, since_ms: ids::now_ms(), mail })
                .map_err(Into::into)
                .and_then(|json| replace_private_file(&path, &json))
        };
        match stored {
            Ok(()) => self.diagnostics.warn_once(
                "unjudged",
                format_args!("alerts that need earlier runs are left to a later run or `gobblin check`: {cause}"),
            ),
            Err(error) => {
                self.diagnostics.lose(Loss::Rejected, 1);
                let dir = self.dir.display();
                let warning = format_args!("a run whose alerts wait for history cannot be kept in {dir}: {error}");
                self.diagnostics.warn_once("unjudged lost", warning);
            }
        }
    }

    /// Gives `judge` the runs of one job or of all, in their order, and forgets those that it deals with.
    /// Fails if history is down.
    pub fn judge(
        &self,
        job: Option<&str>,
        mut judge: impl FnMut(&Unjudged) -> Result<(), Obstacle>,
    ) -> Result<(), Unavailable> {
        for path in self.list(job) {
            // Another process may have dealt with it.
            let Ok(json) = fs::read(&path) else { continue };
            let is_done = match serde_json::from_slice::<Unjudged>(&json).map(|waiting| (judge(&waiting), waiting)) {
                Ok((Ok(()), _)) => true,
                Ok((Err(Obstacle::Channel), _)) => return Ok(()),
                Ok((Err(Obstacle::History(cause @ Unavailable::Down(_))), _)) => return Err(cause),
                Ok((Err(_), waiting)) if ids::now_ms() - waiting.since_ms <= GIVE_UP_AFTER_MS => false,
                Ok((Err(_), waiting)) => {
                    self.give_up(&format!("{} has not reached history in five days", waiting.run.id))
                }
                Err(error) => self.give_up(&format!("{} cannot be read ({error})", path.display())),
            };
            if is_done {
                // If it stays, its next turn finds nothing left to send.
                let _ = fs::remove_file(&path);
            }
        }
        Ok(())
    }

    fn give_up(&self, reason: &str) -> bool {
        self.diagnostics.lose(Loss::Rejected, 1);
        self.diagnostics.warn(format_args!("{reason}, so its alerts that need earlier runs are not judged"));
        true
    }
}
