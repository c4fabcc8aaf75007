//! Appends whole lines to a log file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::text;

/// The Collector's file receiver cuts lines at 1 MiB.
const MAX_LINE_LEN: usize = 1_000_000;

/// Appends `items` as JSON, in as few lines as fit.
pub(super) fn json_lines<T, M: serde::Serialize>(
    items: &[T],
    message: &impl Fn(&[T]) -> M,
    lines: &mut Vec<u8>,
) -> io::Result<()> {
    let start = lines.len();
    serde_json::to_writer(&mut *lines, &message(items))?;
    let pieces = (lines.len() - start).div_ceil(MAX_LINE_LEN);
    if pieces == 1 || items.len() == 1 {
        lines.push(b'\n');
        return Ok(());
    }
    lines.truncate(start);
    items.chunks(items.len().div_ceil(pieces + 1)).try_for_each(|piece| json_lines(piece, message, lines))
}

/// Appends whole lines to a log, unless it has passed `max_size`. Returns whether it did.
pub(super) fn append(
    path: &Path,
    max_size: u64,
    diagnostics: &Diagnostics,
    lines: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> bool {
    let outcome = try_append(path, max_size, lines);
    if let Err(error) = &outcome {
        diagnostics.warn_once("log file", format_args!("cannot write {}: {error}", path.display()));
    }
    outcome.is_ok()
}

fn try_append(path: &Path, max_size: u64, lines: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut file = File::options().create(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    if length >= max_size {
        return Err(io::Error::other(format!(
            "it has reached metrics.log.max.size, {}, and takes only the job's own figures",
            text::size(max_size)
        )));
    }
    let mut buffer = Vec::new();
    lines(&mut buffer)?;
    let outcome = file.write_all(&buffer);
    if outcome.is_err() {
        // Half a line would spoil the next one too. The first error is the one worth telling.
        let _ = file.set_len(length);
    }
    outcome
}
