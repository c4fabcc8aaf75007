//! The journal of a process that has ended, while a replayer holds its lock.

use std::io;
use std::sync::Arc;

use gobblin_core::model::RunRecord;

use super::folder::Folder;
use super::manifest::Manifest;
use super::open_runs::OpenRuns;
use super::segment::{self, Line, Numbered, SegmentFile};

const TASKS_OF_A_LOST_RUN: usize = 10_000;

pub(crate) struct AbandonedJournal {
    folder: Folder,
    pub manifest: Manifest,
    /// The endings of lost runs that the disk had no room for.
    unwritten: Vec<Numbered>,
}

/// What some segments say of the runs in them.
struct Scan {
    open: OpenRuns,
    /// No line has this number or a higher one.
    next: u64,
}

impl AbandonedJournal {
    pub fn new(folder: Folder, manifest: Manifest) -> Self {
        Self { folder, manifest, unwritten: Vec::new() }
    }

    /// The segments that may hold events from `position` on, oldest first.
    pub fn segments(&self, position: u64) -> Vec<SegmentFile> {
        segment::list(&*self.folder.disk, &self.folder.path, position)
    }

    /// The events that follow the last segment.
    pub fn unwritten(&self) -> &[Numbered] {
        &self.unwritten
    }

    /// Gives each run that is still open an ending as lost, and returns those runs. The endings are
    /// journaled, so that every destination gets the same ones.
    pub fn end_open_runs(&mut self) -> io::Result<Vec<Arc<RunRecord>>> {
        if self.manifest.all_ended || !self.unwritten.is_empty() {
            return Ok(Vec::new());
        }
        let segments = self.segments(0);
        let start = self.last_with_snapshot(&segments)?;
        let mut scan = self.scan(&segments[start..])?;
        if start > 0 && !scan.open.is_empty() {
            // The earlier segments only add ended tasks to the reports.
            scan = self.scan(&segments)?;
        }
        // Positions can be past the last line, where events were delivered from memory alone.
        let next = self.manifest.positions.values().copied().fold(scan.next, u64::max);
        let first = next.saturating_add(1);
        let lost: Vec<Numbered> = (first..u64::MAX).zip(scan.open.into_lost()).collect();
        let runs = lost.iter().filter_map(|(_, event)| event.record().cloned()).collect();

        let path = segment::path(&self.folder.path, first);
        if lost.is_empty() || segment::replace(&*self.folder.disk, &path, &lost).is_ok() {
            self.manifest.all_ended = true;
        } else {
            // A full disk must not keep a death from being reported.
            self.unwritten = lost;
        }
        Ok(runs)
    }

    /// The index of the last of `segments` that has a whole snapshot, or else 0.
    fn last_with_snapshot(&self, segments: &[SegmentFile]) -> io::Result<usize> {
        for (index, file) in segments.iter().enumerate().skip(1).rev() {
            let bytes = self.folder.disk.read(&file.path)?;
            if segment::lines(&bytes).any(|line| line.is_snapshot() && line.parse().is_some()) {
                return Ok(index);
            }
        }
        Ok(0)
    }

    fn scan(&self, segments: &[SegmentFile]) -> io::Result<Scan> {
        let mut scan = Scan { open: OpenRuns::listing(TASKS_OF_A_LOST_RUN), next: 0 };
        for file in segments {
            scan.next = scan.next.max(file.numbers.start);
            let bytes = self.folder.disk.read(&file.path)?;
            // Damaged lines are reported when the events are delivered.
            for line in segment::lines(&bytes).filter_map(|line| line.parse()) {
                match line {
                    Line::Open(snapshot) => scan.open.restore(&snapshot),
                    Line::Event(number, event) => {
                        scan.open.apply(&event);
                        scan.next = scan.next.max(number.saturating_add(1));
                    }
                }
            }
        }
        Ok(scan)
    }

    pub fn save_manifest(&self) -> io::Result<()> {
        self.folder.save(&self.manifest)
    }

    /// Stops waiting for `destination`. With the last one, the journal is removed.
    pub fn finish(&mut self, destination: &str) -> io::Result<()> {
        self.manifest.positions.remove(destination);
        self.manifest.early_positions.remove(destination);
        self.manifest.expires.remove(destination);
        // What only that destination wanted can go now.
        self.manifest.compacted_before = 0;
        if self.manifest.positions.is_empty() { self.folder.remove() } else { self.save_manifest() }
    }

    /// Makes `file` hold only `events`. The saved manifest must say that all runs have ended, as the
    /// lines that show it may go.
    pub fn replace_segment(&self, file: &SegmentFile, events: &[Numbered]) -> io::Result<()> {
        if events.is_empty() {
            return self.folder.disk.remove_file(&file.path);
        }
        segment::replace(&*self.folder.disk, &file.path, events)?;
        Ok(())
    }
}
