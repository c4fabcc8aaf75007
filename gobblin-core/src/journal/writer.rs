//! The thread that writes this process's journal.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::folder::{self, Folder, Manifest, VERSION};
use super::open_runs::OpenRuns;
use super::segment::{Extent, Line, Segment};
use super::{JournalSettings, rejected};
use crate::delivery::backlog::{Assignment, Backlog};
use crate::delivery::{Numbered, Route};
use crate::model::{Event, ids};
use crate::support::text;

const WRITE_EVERY: Duration = Duration::from_millis(100);
const LARGEST_SEGMENT: u64 = 4 << 20;
/// How long the measured size of other journals is trusted.
const MEASURE_EVERY: Duration = Duration::from_secs(10);

pub(crate) fn write(backlog: &Backlog, settings: &JournalSettings, routes: &[Arc<Route>]) {
    let mut writer = Writer::new(backlog, settings, routes);
    let warn = |error: io::Error| {
        let root = settings.root.display();
        let warning = format_args!(
            "cannot write the journal in {root}: {error}; delivery goes on from memory, which a crash loses"
        );
        backlog.diagnostics.warn_once("journal", warning);
    };
    while let Some(assignment) = backlog.assign(WRITE_EVERY) {
        if let Some(open) = &assignment.open_after_gap {
            writer.open.retain(|id| open.contains(id));
            writer.has_gap = true;
        }
        for part in &assignment.parts {
            let extent = writer.append(part.events.as_deref().unwrap_or_default());
            backlog.written(part, extent.map_err(warn).ok());
        }
        for rejection in &assignment.rejections {
            rejected::keep(&settings.root, rejection, &backlog.diagnostics).unwrap_or_else(warn);
        }
        writer.keep_house(&assignment).unwrap_or_else(warn);
        backlog.writer_rests(assignment.last.is_some());
        if assignment.last.is_some() {
            return;
        }
    }
}

/// A full segment that some destination still needs.
struct Full {
    path: Arc<Path>,
    length: u64,
    /// The first event after it.
    end: u64,
}

struct Writer<'a> {
    backlog: &'a Backlog,
    settings: &'a JournalSettings,
    routes: &'a [Arc<Route>],
    manifest: Manifest,
    folder: Option<Folder>,
    segment: Option<Segment>,
    full: VecDeque<Full>,
    open: OpenRuns,
    /// Whether events are missing from the disk since the last checkpoint.
    has_gap: bool,
    /// The number of the last ending, until it is delivered or safe from a power cut.
    unsynced_ending: Option<u64>,
    others: Option<(Instant, u64)>,
}

impl<'a> Writer<'a> {
    fn new(backlog: &'a Backlog, settings: &'a JournalSettings, routes: &'a [Arc<Route>]) -> Self {
        let positions = routes.iter().map(|route| (route.name().to_owned(), 0)).collect();
        Self {
            backlog,
            settings,
            routes,
            manifest: Manifest { version: VERSION, host: ids::host(), alive_until: 0, positions },
            folder: None,
            segment: None,
            full: VecDeque::new(),
            open: OpenRuns::default(),
            has_gap: false,
            unsynced_ending: None,
            others: None,
        }
    }

    fn append(&mut self, events: &[Numbered]) -> io::Result<Extent> {
        let outcome = self.append_within_limit(events);
        self.has_gap = outcome.is_err();
        for (number, event) in events {
            self.open.apply(event);
            if matches!(event, Event::End(..)) {
                self.unsynced_ending = Some(*number);
            }
        }
        outcome
    }

    fn append_within_limit(&mut self, events: &[Numbered]) -> io::Result<Extent> {
        let first = events.first().map_or(0, |(number, _)| *number);
        let limit = self.settings.max_size;
        let used = self.used();
        let starts_segment =
            self.segment.as_ref().is_none_or(|segment| segment.length >= LARGEST_SEGMENT.min(limit / 8));
        let checkpoint = (starts_segment || self.has_gap).then(|| Line::Open(self.open.checkpoint()));
        // The last tenth is kept for starts and endings.
        let detail_limit = limit - limit / 10;
        if used < detail_limit {
            let lines = self.encode(
                checkpoint.into_iter().chain(events.iter().map(|(number, event)| Line::Event(*number, event.clone()))),
            )?;
            if used + lines.len() as u64 <= detail_limit {
                return self.segment(first, starts_segment)?.append(&lines);
            }
        }
        let essence =
            self.encode(events.iter().filter_map(|(number, event)| Some(Line::Event(*number, event.essence()?))))?;
        if !essence.is_empty() && used + essence.len() as u64 <= limit {
            self.segment(first, false)?.append(&essence)?;
        }
        Err(io::Error::other(format!("it has reached journal.max.size, {}", text::size(limit))))
    }

    fn encode(&self, mut lines: impl Iterator<Item = Line>) -> io::Result<Vec<u8>> {
        let mut buffer = Vec::new();
        self.backlog.while_encoding(|| lines.try_for_each(|line| line.append_to(&mut buffer)))?;
        Ok(buffer)
    }

    /// The bytes of all journals under the root.
    fn used(&mut self) -> u64 {
        if self.others.is_none_or(|(measured, _)| measured.elapsed() > MEASURE_EVERY) {
            let own = self.folder.as_ref().map(|folder| &folder.path);
            let others = folder::entries(&self.settings.root).into_iter().filter(|path| Some(path) != own);
            self.others = Some((Instant::now(), others.map(|path| folder::size(&path)).sum()));
        }
        let own = self.full.iter().map(|full| full.length).chain(self.segment.as_ref().map(|segment| segment.length));
        own.sum::<u64>() + self.others.map_or(0, |(_, size)| size)
    }

    fn segment(&mut self, first: u64, start_another: bool) -> io::Result<&mut Segment> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => {
                self.manifest.alive_until = self.alive_until();
                Folder::create(&self.settings.root, &self.manifest)?
            }
        };
        let folder = self.folder.insert(folder);
        let segment = match self.segment.take() {
            Some(segment) if !start_another => segment,
            previous => {
                self.full.extend(previous.map(|segment| Full {
                    path: segment.path,
                    length: segment.length,
                    end: first,
                }));
                Segment::create(&folder.path, first)?
            }
        };
        Ok(self.segment.insert(segment))
    }

    fn alive_until(&self) -> i64 {
        ids::now_ms() + 6 * self.settings.heartbeat.as_millis() as i64
    }

    /// Saves positions and the heartbeat, and deletes what every destination has.
    fn keep_house(&mut self, assignment: &Assignment) -> io::Result<()> {
        if assignment.last == Some(true) {
            self.segment = None;
            return self.folder.take().map_or(Ok(()), Folder::remove);
        }
        let Some(folder) = &self.folder else { return Ok(()) };
        let mut manifest = self.manifest.clone();
        manifest.positions =
            self.routes.iter().map(|route| route.name().to_owned()).zip(assignment.positions.iter().copied()).collect();
        if assignment.last.is_some() {
            manifest.alive_until = 0;
        } else if self.alive_until() - manifest.alive_until >= self.settings.heartbeat.as_millis() as i64 {
            manifest.alive_until = self.alive_until();
        }
        if manifest != self.manifest {
            folder.save(&manifest)?;
            self.manifest = manifest;
        }

        let delivered = assignment.positions.iter().copied().min().unwrap_or(0);
        // The newest checkpoint stays, whatever has been delivered.
        let has_successor = self.segment.as_ref().is_some_and(|segment| segment.length > 0);
        while let Some(oldest) = self.full.front().filter(|oldest| has_successor && oldest.end <= delivered) {
            std::fs::remove_file(&oldest.path)
                .or_else(|error| if oldest.path.exists() { Err(error) } else { Ok(()) })?;
            self.full.pop_front();
        }
        // Most endings are delivered within milliseconds, and never need the wait for the disk.
        if assignment.is_idle
            && let Some((ending, segment)) = self.unsynced_ending.take().zip(self.segment.as_ref())
            && ending >= delivered
        {
            segment.sync()?;
        }
        Ok(())
    }
}
