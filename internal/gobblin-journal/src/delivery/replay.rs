//! Delivers what dead processes left in their journals, and ends their open runs as lost.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use gobblin_core::model::{Event, RunRecord, ids};
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::spawn;

use super::claims::{ClaimedJournal, Claims};
use super::cleanup::Cleanup;
use super::destination::Origin;
use super::route::{Offered, Route, early_ending};
use crate::files::segment::{self, SegmentFile};
use crate::files::{self, Disk, JournalSettings, LocalDisk, Numbered};

/// The endings of a journal larger than this go ahead of its other events. Smaller ones go whole.
const LARGE_JOURNAL: u64 = 128 << 10;
/// Each journal in a batch takes one of the pipeline's file descriptors, for its lock.
const MAX_JOURNALS_AT_ONCE: usize = 50;
/// No further segment is read while events of this weight wait in memory.
const MAX_WEIGHT_AT_ONCE: usize = 8 << 20;
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// What one pass over the journals did.
#[derive(Debug, Default)]
pub struct Replayed {
    /// Runs that were found open and ended as lost.
    pub lost: Vec<Arc<RunRecord>>,
    /// Runs whose ending was delivered somewhere.
    pub delivered: BTreeSet<Arc<str>>,
    /// What kept a destination or a journal from being served.
    pub failures: Vec<String>,
    /// The destinations that had an outage.
    failing: Vec<String>,
}

impl Replayed {
    fn add(&mut self, other: Self) {
        self.lost.extend(other.lost);
        self.delivered.extend(other.delivered);
        self.failures.extend(other.failures);
        self.failing.extend(other.failing);
    }
}

/// Serves each ownerless journal's destinations, as far as they are among `routes`.
pub fn replay(settings: &JournalSettings, routes: &[Arc<Route>], diagnostics: &Arc<Diagnostics>) -> Replayed {
    replay_on(Arc::new(LocalDisk::default()), ids::now_ms(), settings, routes, diagnostics)
}

pub(super) fn replay_on(
    disk: Arc<dyn Disk>,
    now_ms: i64,
    settings: &JournalSettings,
    routes: &[Arc<Route>],
    diagnostics: &Arc<Diagnostics>,
) -> Replayed {
    files::remove_leftovers(&*disk, &settings.root, now_ms);
    let journals = files::journals(&*disk, &settings.root);
    if journals.is_empty() {
        return Replayed::default();
    }
    let claims = Claims::new(disk.clone());
    let root = settings.root.clone();
    let replay = Arc::new(Replay { disk, now_ms, root, journals, claims, diagnostics: diagnostics.clone() });

    // Each further destination gets a thread, so that one that hangs holds up no other.
    let (sender, outcomes) = mpsc::channel();
    let mut served_here = Vec::from_iter(routes.first());
    for route in routes.iter().skip(1) {
        let replay = replay.clone();
        let served = route.clone();
        let sender = sender.clone();
        let serve = move || {
            // The receiver outlives every sender.
            let _ = sender.send(replay.serve(&served));
        };
        if spawn("replay", serve).is_err() {
            served_here.push(route);
        }
    }
    drop(sender);
    let mut replayed = Replayed::default();
    replay.serve_all(&served_here, &mut replayed);
    let mut of_other_threads = Replayed::default();
    loop {
        match outcomes.recv_timeout(RETRY_INTERVAL) {
            Ok(outcome) => of_other_threads.add(outcome),
            Err(RecvTimeoutError::Disconnected) => break,
            // Mail waits for each run to be in history, which is the first route. So while the
            // others go on, a route of this thread that had an outage is tried again.
            Err(RecvTimeoutError::Timeout) if !replayed.failing.is_empty() => {
                replayed.failing.clear();
                replayed.failures.clear();
                replay.serve_all(&served_here, &mut replayed);
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    replayed.add(of_other_threads);

    let cleanup = Cleanup { disk: &replay.disk, now_ms, settings, routes, failing: &replayed.failing, diagnostics };
    let failures = cleanup.run(&replay.journals);
    replayed.failures.extend(failures);
    replayed.failures.sort();
    replayed.failures.dedup();
    replayed
}

/// What the threads of one pass share.
struct Replay {
    disk: Arc<dyn Disk>,
    now_ms: i64,
    root: PathBuf,
    journals: Vec<PathBuf>,
    claims: Claims,
    diagnostics: Arc<Diagnostics>,
}

impl Replay {
    fn serve_all(&self, routes: &[&Arc<Route>], replayed: &mut Replayed) {
        for route in routes {
            replayed.add(self.serve(route));
        }
    }

    fn serve(&self, route: &Route) -> Replayed {
        let mut replayed = Replayed::default();
        let is_large =
            |path: &&PathBuf| route.takes_endings_first && files::folder_size(&*self.disk, path) > LARGE_JOURNAL;
        let (large, small): (Vec<_>, Vec<_>) = self.journals.iter().partition(is_large);
        for (journals, origin) in [(&large, Origin::Early), (&small, Origin::Replay), (&large, Origin::Replay)] {
            let sweep = Sweep { replay: self, route, origin, sources: VecDeque::new(), replayed: &mut replayed };
            if let Err(Outage(cause)) = sweep.run(journals) {
                replayed.failures.push(format!("{}: {cause}", route.name()));
                replayed.failing.push(route.name().to_owned());
                break;
            }
        }
        replayed
    }
}

struct Outage(String);

/// A journal, and the events that have been read from it and not yet delivered.
struct Source<'a> {
    journal: ClaimedJournal<'a>,
    events: VecDeque<Numbered>,
    weight: usize,
    /// The position that the destination has once it has taken `events`.
    read_until: u64,
    /// Whether `events` are the journal's last.
    is_exhausted: bool,
}

/// One walk through some journals for one destination. Its batches span journals.
struct Sweep<'a> {
    replay: &'a Replay,
    route: &'a Route,
    /// `Early` for a walk that delivers only the endings.
    origin: Origin,
    /// Only the last one is still being read.
    sources: VecDeque<Source<'a>>,
    replayed: &'a mut Replayed,
}

impl<'a> Sweep<'a> {
    fn run(mut self, journals: &[&PathBuf]) -> Result<(), Outage> {
        for path in journals {
            let Some(source) = self.open(path) else { continue };
            let segments = source.journal.lock().segments(source.read_until);
            self.sources.push_back(source);
            self.read_journal(path, &segments)?;
        }
        while !self.sources.is_empty() {
            self.deliver_batch()?;
            // A journal that could not be read to its end is left where it has got to.
            self.sources.retain(|source| source.is_exhausted || !source.events.is_empty());
        }
        Ok(())
    }

    /// `None` if the journal is in use, or does not wait for this destination.
    fn open(&mut self, path: &Path) -> Option<Source<'a>> {
        let claimed = self.replay.claims.claim(path, self.replay.now_ms)?;
        let mut journal = claimed.lock();
        let mut position = *journal.manifest.positions.get(self.route.name())?;
        if self.origin == Origin::Early
            && let Some(early_position) = journal.manifest.early_positions.get(self.route.name())
        {
            position = position.max(*early_position);
        }
        // A program of version 1 may deliver the rest of its own journal, and drops the tasks of a run that has ended.
        if self.origin == Origin::Early && (position == u64::MAX || !journal.manifest.allows_gaps()) {
            return None;
        }
        match journal.end_open_runs() {
            Ok(lost) => self.replayed.lost.extend(lost),
            Err(error) => {
                self.note_failure(path, &error);
                return None;
            }
        }
        drop(journal);
        Some(Source { journal: claimed, events: VecDeque::new(), weight: 0, read_until: position, is_exhausted: false })
    }

    /// Reads the last source to its end, and delivers whenever there is enough for a batch.
    fn read_journal(&mut self, path: &Path, segments: &[SegmentFile]) -> Result<(), Outage> {
        for file in segments {
            match self.read_segment(file) {
                Ok(events) => self.add(events),
                Err(error) => {
                    self.note_failure(path, &error);
                    return Ok(());
                }
            }
            self.deliver_full_batches()?;
        }
        let Some(source) = self.sources.back_mut() else { return Ok(()) };
        source.is_exhausted = true;
        let unwritten = source.journal.lock().unwritten().to_vec();
        self.add(unwritten);
        self.deliver_full_batches()
    }

    fn read_segment(&self, file: &SegmentFile) -> io::Result<Vec<Numbered>> {
        let numbers = self.sources.back().map_or(0, |source| source.read_until)..u64::MAX;
        if self.origin == Origin::Early {
            return Ok(segment::read(&*self.replay.disk, &file.path, numbers, |line| line.is_ending())?.events);
        }
        segment::read_all(&*self.replay.disk, &file.path, numbers, &self.replay.diagnostics)
    }

    /// Adds to the last source those of `events` that this walk is to deliver.
    fn add(&mut self, events: Vec<Numbered>) {
        let Some(source) = self.sources.back_mut() else { return };
        for (number, event) in events {
            source.read_until = source.read_until.max(number + 1);
            let event = if self.origin == Origin::Early { early_ending(&event) } else { Some(event) };
            if let Some(event) = event
                && self.route.wants(&event)
            {
                source.weight += event.weight();
                source.events.push_back((number, event));
            }
        }
    }

    fn deliver_full_batches(&mut self) -> Result<(), Outage> {
        loop {
            let count: usize = self.sources.iter().map(|source| source.events.len()).sum();
            let weight: usize = self.sources.iter().map(|source| source.weight).sum();
            if count == 0 {
                self.save_progress(0);
                return Ok(());
            }
            let is_full = count >= self.route.batch_size()
                || weight >= MAX_WEIGHT_AT_ONCE
                || self.sources.len() >= MAX_JOURNALS_AT_ONCE;
            if !is_full {
                return Ok(());
            }
            self.deliver_batch()?;
        }
    }

    fn deliver_batch(&mut self) -> Result<(), Outage> {
        let events = || self.sources.iter().flat_map(|source| &source.events).map(|(_, event)| event);
        let count = match self.route.offer(events(), self.origin).map_err(Outage)? {
            Offered::Taken(count) => {
                for event in events().take(count) {
                    if let Event::End(run, _) = event {
                        self.replayed.delivered.insert(run.id.clone());
                    }
                }
                count
            }
            // It is set aside if it is refused in its proper place too.
            Offered::Refused(_) if self.origin == Origin::Early => 1,
            Offered::Refused(rejection) => {
                let Replay { disk, root, diagnostics, .. } = self.replay;
                diagnostics.lose(Loss::Rejected, 1);
                if let Err(error) = rejection.keep(&**disk, root, diagnostics) {
                    self.note_failure(root, &error);
                }
                1
            }
        };
        self.save_progress(count);
        Ok(())
    }

    /// Lets go of the first `count` events, and saves the position in each journal that this moves.
    fn save_progress(&mut self, mut count: usize) {
        while let Some(mut source) = self.sources.pop_front() {
            let taken = count.min(source.events.len());
            count -= taken;
            for (_, event) in source.events.drain(..taken) {
                source.weight -= event.weight();
            }
            if let Err(error) = self.save_position(&source) {
                self.note_failure(source.journal.path(), &error);
            }
            let is_being_read = self.sources.is_empty() && !source.is_exhausted;
            if is_being_read || !source.events.is_empty() {
                self.sources.push_front(source);
                break;
            }
        }
    }

    fn save_position(&self, source: &Source<'_>) -> io::Result<()> {
        let name = self.route.name();
        let mut journal = source.journal.lock();
        let position = match source.events.front() {
            Some((number, _)) => *number,
            None if !source.is_exhausted => source.read_until,
            None if self.origin == Origin::Early => u64::MAX,
            None => {
                self.replay.diagnostics.acknowledge();
                return journal.finish(name);
            }
        };
        let manifest = &mut journal.manifest;
        let positions =
            if self.origin == Origin::Early { &mut manifest.early_positions } else { &mut manifest.positions };
        if positions.insert(name.to_owned(), position) == Some(position) {
            return Ok(());
        }
        self.replay.diagnostics.acknowledge();
        journal.save_manifest()
    }

    fn note_failure(&mut self, path: &Path, error: &io::Error) {
        self.replayed.failures.push(format!("{}: {error}", path.display()));
    }
}
