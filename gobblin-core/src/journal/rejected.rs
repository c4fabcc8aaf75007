//! Events that a destination refused, kept for `gobblin check` to report.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::folder;
use crate::delivery::Rejection;
use crate::model::{Event, ids};
use crate::support::diagnostics::Diagnostics;

const FOLDER: &str = "rejected";
/// Further refusals are only counted.
const MOST_KEPT: usize = 1000;

/// An event that a destination refused.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetAside {
    /// The file that holds it.
    #[serde(skip)]
    pub path: PathBuf,
    /// When, in epoch milliseconds.
    pub time: i64,
    /// Who refused it.
    pub destination: String,
    /// Why.
    pub reason: String,
    /// What.
    pub event: Event,
}

pub(super) fn keep(root: &Path, rejection: &Rejection, diagnostics: &Diagnostics) -> io::Result<()> {
    let dir = root.join(FOLDER);
    folder::private_dir(&dir)?;
    if fs::read_dir(&dir)?.count() >= MOST_KEPT {
        return Ok(());
    }
    let time = ids::now_ms();
    let kept = SetAside {
        path: dir.join(format!("{}.json", ids::unique_number(time))),
        time,
        destination: rejection.destination.clone(),
        reason: diagnostics.line(&rejection.reason),
        event: rejection.event.clone(),
    };
    fs::write(&kept.path, serde_json::to_vec(&kept)?)
}

/// Sets aside an event that `destination` refused outside any journal.
pub fn put_aside(
    root: &Path,
    destination: String,
    reason: String,
    event: Event,
    diagnostics: &Diagnostics,
) -> io::Result<()> {
    keep(root, &Rejection { destination, reason, event }, diagnostics)
}

/// Everything that is set aside under `root`, oldest first.
pub fn set_aside(root: &Path) -> Vec<SetAside> {
    let read =
        |path: PathBuf| Some(SetAside { path: path.clone(), ..serde_json::from_slice(&fs::read(path).ok()?).ok()? });
    folder::entries(&root.join(FOLDER)).into_iter().filter_map(read).collect()
}
