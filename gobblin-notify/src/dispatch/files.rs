//! Lists folders.

use std::fs;
use std::path::{Path, PathBuf};

/// What lies in `dir` under a name that `is_wanted`, by name. A folder that cannot be read has nothing.
pub(super) fn files_named(dir: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(&is_wanted) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    paths
}
