//! The empty files that stand for a job's rows while the disk takes no other.
//!
//! Each is named by the job's fingerprint and one of `JobAlerts::marks`. Further ones spell out the job, so that any
//! process on the host can hand them to history, and the job's next run may be anywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;

use gobblin_core::model::JobId;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::files::files_named;

/// A file's name has at most 255 bytes.
const PIECE_LEN: usize = 200;
const PIECE: &str = "job+";

/// The marks in `dir`, by the fingerprints of their jobs.
pub(super) fn read(dir: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let mut marks = BTreeMap::<_, BTreeSet<_>>::new();
    for path in files_named(dir, |name| name.contains('+')) {
        if let Some((job, mark)) = path.file_name().and_then(|name| name.to_str()?.split_once('+')) {
            marks.entry(job.to_owned()).or_default().insert(mark.to_owned());
        }
    }
    marks
}

/// Leaves a job the marks `new` in the place of `old`.
pub(super) fn replace(dir: &Path, job: &str, old: &BTreeSet<String>, new: &BTreeSet<String>) {
    let path = |mark: &String| dir.join(format!("{job}+{mark}"));
    // The failure to save the rows is reported, and a mark that stays is only taken in again.
    new.difference(old).for_each(|mark| drop(File::create(path(mark))));
    old.difference(new).for_each(|mark| drop(fs::remove_file(path(mark))));
}

/// The marks that spell out `job`.
pub(super) fn spell(job: &JobId) -> Vec<String> {
    let text = utf8_percent_encode(&serde_json::json!(job).to_string(), NON_ALPHANUMERIC).to_string();
    let pieces = text.as_bytes().chunks(PIECE_LEN).map(String::from_utf8_lossy);
    pieces.enumerate().map(|(number, piece)| format!("{PIECE}{number:03}+{piece}")).collect()
}

/// The job that `marks` spell out. It may be another if one of them is missing.
pub(super) fn job_of(marks: &BTreeSet<String>) -> Option<JobId> {
    let text: String = marks.iter().filter_map(|mark| Some(mark.strip_prefix(PIECE)?.split_once('+')?.1)).collect();
    serde_json::from_str(&percent_decode_str(&text).decode_utf8().ok()?).ok()
}
