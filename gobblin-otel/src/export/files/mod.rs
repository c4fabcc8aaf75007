//! Each run's own metric log and trace log.

mod metric_lines;
mod metric_log;
mod trace_log;

use std::fs::{
    File, {self},
};
use std::io::{
    Write, {self},
};
use std::path::Path;

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::text;

pub(crate) use self::metric_log::MetricLogs;
pub(crate) use self::trace_log::TraceLogs;

/// The Collector's file receiver cuts lines at 1 MiB.
const LONGEST_LINE: usize = 1_000_000;

/// Appends `items` as JSON, in as few lines as fit.
fn json_lines<T, M: serde::Serialize>(
    items: &[T],
    message: &impl Fn(&[T]) -> M,
    lines: &mut Vec<u8>,
) -> io::Result<()> {
    let start = lines.len();
    serde_json::to_writer(&mut *lines, &message(items))?;
    let pieces = (lines.len() - start).div_ceil(LONGEST_LINE);
    if pieces == 1 || items.len() == 1 {
        lines.push(b'\n');
        return Ok(());
    }
    lines.truncate(start);
    items.chunks(items.len().div_ceil(pieces + 1)).try_for_each(|piece| json_lines(piece, message, lines))
}

/// Appends whole lines to a log, unless it has passed `max_size`. Returns whether it did.
fn append(
    path: &Path,
    max_size: u64,
    diagnostics: &Diagnostics,
    lines: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> bool {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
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
        file.write_all(&buffer).inspect_err(|_| drop(file.set_len(length)))
    };
    write()
        .map_err(|error| diagnostics.warn_once("log file", format_args!("cannot write {}: {error}", path.display())))
        .is_ok()
}
