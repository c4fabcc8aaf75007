//! The files that hold a journal's events, a line of JSON each.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::folder;
use crate::delivery::Numbered;
use crate::model::Event;
use crate::support::diagnostics::{Diagnostics, Loss};

const EXTENSION: &str = "jsonl";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    Event(u64, Event),
    /// All runs and tasks that are open here, so that earlier lines can be deleted.
    Open(Vec<Event>),
}

impl Line {
    pub fn append_to(&self, buffer: &mut Vec<u8>) -> io::Result<()> {
        serde_json::to_writer(&mut *buffer, self)?;
        buffer.push(b'\n');
        Ok(())
    }
}

/// The segments of the journal in `dir`, oldest first.
pub(super) fn list(dir: &Path) -> Vec<PathBuf> {
    folder::entries(dir)
        .into_iter()
        .filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION))
        .collect()
}

/// The whole lines of `source`. A last line without its end was torn by a crash, and is normal.
pub(super) fn lines(source: impl Read) -> impl Iterator<Item = io::Result<Option<Line>>> {
    let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, source), Vec::new());
    std::iter::from_fn(move || {
        line.clear();
        match reader.read_until(b'\n', &mut line) {
            Ok(_) => line.ends_with(b"\n").then(|| Ok(serde_json::from_slice(&line).ok())),
            Err(error) => Some(Err(error)),
        }
    })
}

/// A segment that is being written.
pub(super) struct Segment {
    pub path: Arc<Path>,
    pub length: u64,
    file: File,
}

impl Segment {
    /// Named by its first event's number, so that names sort in order.
    pub fn create(dir: &Path, first: u64) -> io::Result<Self> {
        let path = dir.join(format!("{first:020}.{EXTENSION}"));
        Ok(Self { file: File::create(&path)?, path: path.into(), length: 0 })
    }

    /// Appends all of `bytes` or, as far as the disk allows, none.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        let start = self.length;
        self.file.seek(SeekFrom::Start(start))?;
        self.file.write_all(bytes).inspect_err(|_| drop(self.file.set_len(start)))?;
        self.length += bytes.len() as u64;
        Ok(Extent { path: self.path.clone(), bytes: start..self.length })
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

/// Where some events lie on disk.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    path: Arc<Path>,
    bytes: Range<u64>,
}

impl Extent {
    /// Takes in `next` if it follows at once.
    pub fn extend(&mut self, next: &Self) -> bool {
        let follows = self.path == next.path && self.bytes.end == next.bytes.start;
        if follows {
            self.bytes.end = next.bytes.end;
        }
        follows
    }

    /// The events here. What cannot be read back is counted and said.
    pub fn read(&self, diagnostics: &Diagnostics) -> Vec<Numbered> {
        let mut events = Vec::new();
        let mut read = || -> io::Result<()> {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(self.bytes.start))?;
            for line in lines(file.take(self.bytes.end - self.bytes.start)) {
                match line? {
                    Some(Line::Event(number, event)) => events.push((number, event)),
                    Some(Line::Open(_)) => {}
                    None => report_damage(&self.path, "a line is damaged", diagnostics),
                }
            }
            Ok(())
        };
        if let Err(error) = read() {
            report_damage(&self.path, error, diagnostics);
        }
        events
    }
}

pub(super) fn report_damage(path: &Path, cause: impl std::fmt::Display, diagnostics: &Diagnostics) {
    diagnostics.lose(Loss::Rejected, 1);
    diagnostics
        .warn_once("damaged journal", format_args!("part of the journal {} is skipped: {cause}", path.display()));
}
