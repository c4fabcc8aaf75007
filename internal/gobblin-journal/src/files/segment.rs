//! The files that hold a journal's events, a line of JSON each.

use std::fmt::Display;
use std::io::{self, BufRead};
use std::ops::Range;
use std::path::{Path, PathBuf};

use gobblin_core::model::{Event, version_1};
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use serde::{Deserialize, Serialize};

use super::disk::Disk;

const EXTENSION: &str = "jsonl";

/// An event and its place among its process's events. Numbers rise, and may have gaps.
pub(crate) type Numbered = (u64, Event);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line<E = Event> {
    Event(u64, E),
    /// A snapshot: all runs and tasks that are open here, so that earlier lines can be deleted.
    Open(Vec<E>),
}

impl<E: Serialize> Line<E> {
    pub fn append_to(&self, buffer: &mut Vec<u8>) -> io::Result<()> {
        serde_json::to_writer(&mut *buffer, self)?;
        buffer.push(b'\n');
        Ok(())
    }
}

pub(super) fn encode(events: &[Numbered]) -> io::Result<Vec<u8>> {
    let mut buffer = Vec::new();
    for (number, event) in events {
        Line::Event(*number, event).append_to(&mut buffer)?;
    }
    Ok(buffer)
}

/// A line that is not yet parsed. Its first bytes tell most readers whether they need it.
#[derive(Clone, Copy)]
pub(crate) struct RawLine<'a>(&'a [u8]);

impl<'a> RawLine<'a> {
    /// The number of an event, and the text that follows it.
    fn split(self) -> Option<(u64, &'a [u8])> {
        let rest = self.0.strip_prefix(br#"{"event":["#)?;
        let (digits, event) = rest.split_at(rest.iter().position(|byte| !byte.is_ascii_digit())?);
        Some((str::from_utf8(digits).ok()?.parse().ok()?, event))
    }

    pub fn is_ending(self) -> bool {
        self.split().is_some_and(|(_, event)| event.starts_with(br#",{"end":"#))
    }

    pub fn contains(self, text: &str) -> bool {
        str::from_utf8(self.0).is_ok_and(|line| line.contains(text))
    }

    pub(super) fn is_snapshot(self) -> bool {
        self.0.starts_with(br#"{"open":"#)
    }

    /// `None` if the line is damaged.
    pub(super) fn parse(self) -> Option<Line> {
        version_1::from_slice(self.0).ok()
    }
}

/// The whole lines of `bytes`. A last line without its end was torn by a crash, and is normal.
pub(super) fn lines(mut bytes: &[u8]) -> impl Iterator<Item = RawLine<'_>> {
    std::iter::from_fn(move || {
        let start = bytes;
        let length = bytes.skip_until(b'\n').ok()?;
        start[..length].strip_suffix(b"\n").map(RawLine)
    })
}

/// A segment is named by a number that none of its events is below, so that names sort in order.
pub(super) fn path(folder: &Path, first: u64) -> PathBuf {
    folder.join(format!("{first:020}.{EXTENSION}"))
}

/// A segment's file, and the numbers that its events can have.
#[derive(Clone)]
pub(crate) struct SegmentFile {
    pub path: PathBuf,
    pub numbers: Range<u64>,
}

/// The segments of the journal in `folder` that may hold events from `position` on, oldest first.
pub(crate) fn list(disk: &dyn Disk, folder: &Path, position: u64) -> Vec<SegmentFile> {
    let mut segments: Vec<SegmentFile> = Vec::new();
    for path in disk.list(folder) {
        if path.extension().is_none_or(|extension| extension != EXTENSION) {
            continue;
        }
        let Some(first) = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()) else { continue };
        if let Some(previous) = segments.last_mut() {
            previous.numbers.end = first;
        }
        segments.push(SegmentFile { path, numbers: first..u64::MAX });
    }
    segments.retain(|segment| segment.numbers.end > position);
    segments
}

/// What was read of a segment.
pub(crate) struct Contents {
    pub events: Vec<Numbered>,
    pub damaged_lines: u64,
}

/// Reads the events that have these numbers, from the lines that `is_of_use` picks.
pub(crate) fn read(
    disk: &dyn Disk,
    path: &Path,
    numbers: Range<u64>,
    is_of_use: impl Fn(RawLine<'_>) -> bool,
) -> io::Result<Contents> {
    let bytes = disk.read(path)?;
    let mut contents = Contents { events: Vec::new(), damaged_lines: 0 };
    for line in lines(&bytes) {
        let is_outside = line.split().is_some_and(|(number, _)| !numbers.contains(&number));
        if is_outside || line.is_snapshot() || !is_of_use(line) {
            continue;
        }
        match line.parse() {
            Some(Line::Event(number, event)) if numbers.contains(&number) => contents.events.push((number, event)),
            Some(_) => {}
            None => contents.damaged_lines += 1,
        }
    }
    Ok(contents)
}

/// Reads all the events that have these numbers. Damaged lines are counted and said.
pub(crate) fn read_all(
    disk: &dyn Disk,
    path: &Path,
    numbers: Range<u64>,
    diagnostics: &Diagnostics,
) -> io::Result<Vec<Numbered>> {
    let contents = read(disk, path, numbers, |_| true)?;
    if contents.damaged_lines > 0 {
        report_damage(path, "a line is damaged", contents.damaged_lines, diagnostics);
    }
    Ok(contents.events)
}

/// Makes the segment hold only `events`, in one step, and returns its new length.
pub(super) fn replace(disk: &dyn Disk, path: &Path, events: &[Numbered]) -> io::Result<u64> {
    let bytes = encode(events)?;
    let draft = path.with_file_name("segment.new");
    disk.write(&draft, &bytes)?;
    // The file that it replaces may have been synced.
    disk.sync_file(&draft)?;
    disk.rename(&draft, path)?;
    Ok(bytes.len() as u64)
}

pub(crate) fn report_damage(path: &Path, cause: impl Display, events: u64, diagnostics: &Diagnostics) {
    diagnostics.lose(Loss::Rejected, events);
    diagnostics
        .warn_once("damaged journal", format_args!("part of the journal {} is skipped: {cause}", path.display()));
}
