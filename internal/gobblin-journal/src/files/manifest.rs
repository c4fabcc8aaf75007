//! The file that says whose a journal is, and how far each destination has got in it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use gobblin_core::model::ids;
use serde::{Deserialize, Serialize};

use super::disk::Disk;

/// The version of the format that is written. Every earlier one is read.
///
/// A program of version 2 would drop a run's labels and so merge two jobs. The number keeps it from these journals.
const VERSION: u32 = 3;
pub(super) const MANIFEST: &str = "manifest.json";
const DRAFT: &str = "manifest.new";
/// A copy that is synced once. The manifest is replaced too often to be synced each time, so a
/// power cut may leave it empty.
const BACKUP: &str = "manifest.synced";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub version: u32,
    pub host: String,
    /// The owner lives until then at least, in epoch milliseconds.
    pub alive_until: i64,
    /// For each destination that is awaited, the first event that it has not dealt with.
    pub positions: BTreeMap<String, u64>,
    /// For each destination that takes endings first, the first ending that has not gone ahead.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub early_positions: BTreeMap<String, u64>,
    /// For each destination of spans, when it is given up, in epoch milliseconds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub expires: BTreeMap<String, i64>,
    /// Whether no run is open, whatever the lines that remain may suggest.
    #[serde(default)]
    pub all_ended: bool,
    /// The segments before this event hold only what the awaited destinations want.
    #[serde(default)]
    pub compacted_before: u64,
    /// The segments before this event hold no logs.
    #[serde(default)]
    pub logs_stripped_before: u64,
    /// The segments before this event hold only starts and endings.
    #[serde(default)]
    pub stripped_before: u64,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ManifestError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it has format version {0}; deliver it with the release that wrote it")]
    UnknownVersion(u32),
    #[error("its manifest is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

impl Manifest {
    /// The manifest of a new journal of this process.
    pub fn new() -> Self {
        Self { version: VERSION, host: ids::host(), ..Self::default() }
    }

    /// Whether its format lets events be left out, or be delivered ahead of their turn.
    pub fn allows_gaps(&self) -> bool {
        self.version > 1
    }

    /// Reads the manifest of the journal in `folder`. That needs no lock.
    pub fn read(disk: &dyn Disk, folder: &Path) -> Result<Self, ManifestError> {
        let manifest = Self::parse(&disk.read(&folder.join(MANIFEST))?);
        if matches!(manifest, Err(ManifestError::Damaged(_)))
            && let Ok(backup) = disk.read(&folder.join(BACKUP))
        {
            return Self::parse(&backup);
        }
        manifest
    }

    fn parse(text: &[u8]) -> Result<Self, ManifestError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_slice(text)?;
        if !(1..=VERSION).contains(&version) {
            return Err(ManifestError::UnknownVersion(version));
        }
        Ok(serde_json::from_slice(text)?)
    }

    /// Replaces the manifest in `folder` in one step.
    pub(super) fn save(&self, disk: &dyn Disk, folder: &Path) -> io::Result<()> {
        let draft = folder.join(DRAFT);
        disk.write(&draft, &serde_json::to_vec(self)?)?;
        disk.rename(&draft, &folder.join(MANIFEST))
    }

    /// Writes the copy that stands in for a manifest which a power cut has damaged.
    pub(super) fn save_backup(&self, disk: &dyn Disk, folder: &Path) -> io::Result<()> {
        let backup = folder.join(BACKUP);
        disk.write(&backup, &serde_json::to_vec(self)?)?;
        disk.sync_file(&backup)
    }
}
