//! Events that a destination refused, kept for `gobblin check` to report.

use std::io;
use std::path::{Path, PathBuf};

use gobblin_core::model::{Event, ids};
use gobblin_core::support::diagnostics::Diagnostics;
use serde::{Deserialize, Serialize};

use super::disk::{Disk, LocalDisk};

const FOLDER: &str = "rejected";
/// Further refusals are only counted.
const MAX_KEPT: usize = 1000;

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

/// An event that a destination has just refused for good.
#[derive(Debug)]
pub(crate) struct Rejection {
    pub destination: String,
    pub reason: String,
    pub event: Event,
}

impl Rejection {
    /// Sets the event aside under `root`.
    pub fn keep(&self, disk: &dyn Disk, root: &Path, diagnostics: &Diagnostics) -> io::Result<()> {
        let folder = root.join(FOLDER);
        disk.create_folder(&folder)?;
        if disk.list(&folder).len() >= MAX_KEPT {
            return Ok(());
        }
        let time = ids::now_ms();
        let kept = SetAside {
            path: folder.join(format!("{}.json", ids::unique_number(time))),
            time,
            destination: self.destination.clone(),
            reason: diagnostics.line(&self.reason),
            event: self.event.clone(),
        };
        disk.write(&kept.path, &serde_json::to_vec(&kept)?)
    }
}

/// Sets aside an event that `destination` refused outside any journal.
pub fn put_aside(
    root: &Path,
    destination: String,
    reason: String,
    event: Event,
    diagnostics: &Diagnostics,
) -> io::Result<()> {
    Rejection { destination, reason, event }.keep(&LocalDisk::default(), root, diagnostics)
}

/// Everything that is set aside under `root`, oldest first.
pub fn set_aside(root: &Path) -> Vec<SetAside> {
    let disk = LocalDisk::default();
    let read = |path: PathBuf| {
        let kept: SetAside = gobblin_core::model::version_1::from_slice(&disk.read(&path).ok()?).ok()?;
        Some(SetAside { path, ..kept })
    };
    disk.list(&root.join(FOLDER)).into_iter().filter_map(read).collect()
}
