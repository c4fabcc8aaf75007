//! Finds the files that release 0.1 kept of alerts in `work.dir`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use gobblin_alerts::{JobAlerts, released};

use super::files::files_named;

/// Each file, with the rows that it stands for if it holds any news.
pub(super) fn files(work_dir: &Path) -> Vec<(PathBuf, io::Result<Option<JobAlerts>>)> {
    let mut found = Vec::new();
    let mut add = |dir: PathBuf, extension: &str, convert: &dyn Fn(&[u8]) -> serde_json::Result<Option<JobAlerts>>| {
        for path in files_named(&dir, |name| name.ends_with(extension)) {
            match fs::read(&path) {
                // Another process has taken it in.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                bytes => found.push((path, bytes.and_then(|bytes| Ok(convert(&bytes)?)))),
            }
        }
    };
    for dir in files_named(&work_dir.join("alerts"), |name| !name.contains('.')) {
        let channel = dir.file_name().unwrap_or_default().to_string_lossy();
        add(dir.join("ledgers"), ".json", &|json| released::ledger_file(&channel, json).map(Some));
        add(dir.join("unjudged"), ".json", &released::unjudged_run);
    }
    add(work_dir.join("deferred-mail"), ".jsonl", &|bytes| released::deferred_mail(bytes).map(Some));
    found
}
