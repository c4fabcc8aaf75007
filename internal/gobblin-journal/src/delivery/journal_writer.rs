//! The thread that writes this process's journal, and keeps it within its size.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::{Event, ids};

use super::batches::Batch;
use super::queue::EventQueue;
use super::route::Route;
use super::shedding::{Demand, Losses, Priority, is_essential};
use super::state::{Phase, QueueState};
use crate::files::{Disk, JournalSettings, Manifest, Numbered, OwnJournal, Rejection, Segment, Written, segment};

const WRITE_EVERY: Duration = Duration::from_millis(100);
/// Most endings are delivered within this time, and never need the wait for a sync.
pub(super) const SYNC_AFTER: Duration = Duration::from_millis(250);
/// The owner shows that it lives for so many heartbeats ahead.
const HEARTBEATS_ALIVE: i64 = 6;

/// What the writer needs for one turn, copied out of the queue's lock.
struct Turn {
    batches: Vec<Batch>,
    /// The number that follows those batches.
    end: u64,
    demand: Demand,
    /// For each reader, whether it is stuck.
    stuck: Vec<bool>,
    rejections: Vec<Rejection>,
    /// If it missed events while it hung: the starts of the runs that are open now.
    open_after_gap: Option<Vec<Event>>,
    has_news: bool,
    is_closing: bool,
    is_last: bool,
}

impl Turn {
    fn take(state: &mut QueueState, now: Instant) -> Option<Self> {
        let (batches, end) = state.batches.read(state.writer.as_ref()?.position..state.batches.next());
        let stuck = state.readers.iter().map(|reader| state.is_stuck(reader, now)).collect();
        let demand = state.demand();
        let is_last = state.is_ending() && end == state.batches.next();
        let writer = state.writer.as_mut()?;
        writer.is_hung = false;
        if batches.is_empty() {
            writer.position = end;
        }
        let mut open_after_gap = None;
        if std::mem::take(&mut writer.has_missed_events) {
            open_after_gap = Some(state.open_runs.values().cloned().map(Event::Run).collect());
        }
        Some(Self {
            batches,
            end,
            demand,
            stuck,
            rejections: std::mem::take(&mut writer.rejections),
            open_after_gap,
            has_news: std::mem::take(&mut writer.has_news),
            is_closing: state.phase > Phase::Open,
            is_last,
        })
    }
}

/// Whom a segment's events are for.
#[derive(Default)]
struct SegmentUse {
    weight: usize,
    /// For each reader, the weight of the events that it wants.
    wanted: Vec<usize>,
    has_detail: bool,
}

impl SegmentUse {
    fn add(&mut self, event: &Event, routes: &[Arc<Route>]) {
        let weight = event.weight();
        self.weight += weight;
        self.has_detail |= !is_essential(event);
        self.wanted.resize(routes.len(), 0);
        for (wanted, route) in self.wanted.iter_mut().zip(routes) {
            if route.wants(event) {
                *wanted += weight;
            }
        }
    }
}

/// What a segment is still kept for.
enum Need {
    None,
    /// Only stuck destinations want any of it, and they want about this weight.
    Stuck(usize),
    Healthy,
}

/// Endings that are written, and neither delivered nor safe from a power cut.
struct UnsyncedEndings {
    first: u64,
    last: u64,
    since: Instant,
}

pub(super) struct JournalWriter {
    queue: Arc<EventQueue>,
    routes: Vec<Arc<Route>>,
    settings: JournalSettings,
    disk: Arc<dyn Disk>,
    journal: OwnJournal,
    uses: HashMap<Arc<Path>, SegmentUse>,
    unsynced: Option<UnsyncedEndings>,
    last_upkeep: Option<Instant>,
}

impl JournalWriter {
    pub fn new(queue: Arc<EventQueue>, settings: JournalSettings, disk: Arc<dyn Disk>) -> Self {
        let routes = queue.lock().readers.iter().map(|reader| reader.route.clone()).collect();
        let journal = OwnJournal::new(disk.clone(), settings.clone(), Manifest::new());
        Self { queue, routes, settings, disk, journal, uses: HashMap::new(), unsynced: None, last_upkeep: None }
    }

    pub fn run(mut self) {
        self.queue.disk_watch.watch_this_thread();
        loop {
            self.queue.wait_as_writer(WRITE_EVERY);
            if !self.step(Instant::now()) {
                break;
            }
        }
    }

    /// Does one turn's work. Returns whether there will be more.
    pub fn step(&mut self, now: Instant) -> bool {
        let Some(turn) = Turn::take(&mut self.queue.lock(), now) else { return false };
        if let Some(starts) = &turn.open_after_gap {
            self.journal.skip_events(starts);
        }
        if self.last_upkeep.is_none() {
            // The first write makes the folder, with this manifest.
            let saved = self.save_manifest(&turn);
            self.warn_if_failed(saved);
        }
        for batch in &turn.batches {
            self.write(batch, &turn, now);
        }
        for rejection in &turn.rejections {
            self.warn_if_failed(rejection.keep(&*self.disk, &self.settings.root, &self.queue.diagnostics));
        }
        let is_upkeep_due = self.last_upkeep.is_none_or(|last| now.saturating_duration_since(last) >= WRITE_EVERY);
        if is_upkeep_due || turn.has_news || turn.is_last {
            self.last_upkeep = Some(now);
            self.upkeep(&turn, now);
        }
        if turn.is_last {
            self.queue.update(|state| {
                if let Some(writer) = &mut state.writer {
                    writer.is_finished = true;
                    writer.is_hung = false;
                }
            });
        }
        !turn.is_last
    }

    fn warn(&self, error: &io::Error) {
        let root = self.settings.root.display();
        let warning = format_args!(
            "cannot write the journal in {root}: {error}; delivery goes on from memory, which a crash loses"
        );
        self.queue.diagnostics.warn_once("journal", warning);
    }

    fn warn_if_failed(&self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.warn(&error);
        }
    }

    fn write(&mut self, batch: &Batch, turn: &Turn, now: Instant) {
        let events = batch.events().map_or(&[][..], |events| events);
        self.journal.measure_others(now);
        let rotated = self.journal.rotate(batch.numbers.start, false);
        self.warn_if_failed(rotated);
        // Nothing is given up for a batch so large that it may not fit anyway.
        let incoming = (batch.weight as u64).min(self.settings.max_size / 4);
        if self.journal.used() + incoming > self.settings.detail_limit() {
            let freed = self.free_space(incoming, turn);
            self.warn_if_failed(freed);
        }

        let written = self.journal.append(batch.numbers.clone(), events, batch.weight);
        match &written {
            Written::All(segment) => self.note_use(segment, events.iter().map(|(_, event)| event)),
            Written::Essentials(segment, cause) => {
                self.warn(cause);
                let essentials: Vec<_> = events.iter().filter_map(|(_, event)| event.without_detail()).collect();
                if let Some(segment) = segment {
                    self.note_use(segment, essentials.iter());
                }
            }
            Written::Nothing(cause) => self.warn(cause),
        }
        for (number, event) in events {
            if matches!(event, Event::End(..)) {
                self.unsynced.get_or_insert(UnsyncedEndings { first: *number, last: 0, since: now }).last = *number;
            }
        }
        self.queue.update(|state| state.note_written(&batch.numbers, &written));
    }

    fn note_use<'a>(&mut self, segment: &Arc<Path>, events: impl Iterator<Item = &'a Event>) {
        let segment_use = self.uses.entry(segment.clone()).or_default();
        for event in events {
            segment_use.add(event, &self.routes);
        }
    }

    /// Saves positions and the heartbeat, syncs endings that wait, and deletes what is delivered.
    fn upkeep(&mut self, turn: &Turn, now: Instant) {
        let is_all_delivered = turn.demand.0.iter().all(|(_, position)| *position >= turn.end);
        if turn.is_last && is_all_delivered {
            let removed = self.journal.remove();
            return self.warn_if_failed(removed);
        }
        let saved = self.save_manifest(turn);
        self.warn_if_failed(saved);
        let synced = self.sync_waiting_endings(turn, now);
        self.warn_if_failed(synced);
        // What a stuck destination has no use for should not outlast the process.
        if turn.is_closing && !is_all_delivered && turn.stuck.contains(&true) {
            let rotated = self.journal.rotate(turn.end, true);
            self.warn_if_failed(rotated);
        }
        let tidied = self.tidy(turn);
        self.warn_if_failed(tidied);
    }

    fn save_manifest(&mut self, turn: &Turn) -> io::Result<()> {
        let mut manifest = self.journal.manifest().clone();
        let now_ms = ids::now_ms();
        let heartbeat_ms = self.settings.heartbeat.as_millis() as i64;
        let alive_until = now_ms + HEARTBEATS_ALIVE * heartbeat_ms;
        let is_heartbeat_due = (alive_until - manifest.alive_until).abs() >= heartbeat_ms;
        if is_heartbeat_due {
            manifest.alive_until = alive_until;
        }
        for (route, position) in &turn.demand.0 {
            manifest.positions.insert(route.name().to_owned(), *position);
            if is_heartbeat_due && let Some(lifetime) = route.expires_after {
                manifest.expires.insert(route.name().to_owned(), now_ms + lifetime.as_millis() as i64);
            }
        }
        if turn.is_last {
            manifest.alive_until = 0;
            if !self.journal.has_open_runs() {
                manifest.positions.retain(|_, position| *position < turn.end);
                // A run whose ending found no room must not be taken for lost.
                manifest.all_ended = self.journal.has_gap();
            }
        }
        self.journal.save_manifest(manifest)
    }

    fn sync_waiting_endings(&mut self, turn: &Turn, now: Instant) -> io::Result<()> {
        let Some(unsynced) = &mut self.unsynced else { return Ok(()) };
        // Spans are not worth a sync.
        let lasting = turn.demand.0.iter().filter(|(route, _)| route.expires_after.is_none());
        let delivered = lasting.map(|(_, position)| *position).min().unwrap_or(u64::MAX);
        if unsynced.last < delivered {
            self.unsynced = None;
            return Ok(());
        }
        if unsynced.first < delivered {
            unsynced.first = unsynced.last;
            unsynced.since = now;
        }
        if !turn.is_last && now.saturating_duration_since(unsynced.since) < SYNC_AFTER {
            return Ok(());
        }
        self.unsynced = None;
        self.journal.sync()
    }

    fn need_for(&self, segment: &Segment, turn: &Turn) -> Need {
        let Some(segment_use) = self.uses.get(&segment.path) else { return Need::None };
        let mut stuck_weight = 0;
        for (reader, (_, position)) in turn.demand.0.iter().enumerate() {
            let wanted = segment_use.wanted.get(reader).copied().unwrap_or(0);
            if wanted == 0 || *position >= segment.numbers.end {
                continue;
            }
            if !turn.stuck[reader] {
                return Need::Healthy;
            }
            stuck_weight += wanted;
        }
        if stuck_weight == 0 { Need::None } else { Need::Stuck(stuck_weight) }
    }

    /// Deletes the segments that nobody wants, and rewrites one of which stuck destinations want
    /// little. One is enough for a turn, as a start or an ending may be waiting.
    fn tidy(&mut self, turn: &Turn) -> io::Result<()> {
        let mut may_rewrite = true;
        for segment in self.journal.old_segments() {
            match self.need_for(&segment, turn) {
                Need::None => {
                    self.queue.update(|state| state.detach(&segment.path, segment.numbers.clone(), false));
                    self.replace(&segment, &[])?;
                }
                Need::Stuck(wanted) if may_rewrite && wanted * 2 <= self.uses[&segment.path].weight => {
                    may_rewrite = false;
                    let events = self.read_wanted(&segment, turn)?;
                    if events.is_empty() {
                        self.queue.update(|state| state.detach(&segment.path, segment.numbers.clone(), false));
                    }
                    self.replace(&segment, &events)?;
                }
                Need::Stuck(_) | Need::Healthy => {}
            }
        }
        Ok(())
    }

    /// Makes room for `incoming` bytes by moving what only stuck destinations want back to memory,
    /// where it is shed in turn. Their detail goes first, and the newest first.
    fn free_space(&mut self, incoming: u64, turn: &Turn) -> io::Result<()> {
        self.tidy(turn)?;
        let mut segments = self.journal.old_segments();
        segments.retain(|segment| matches!(self.need_for(segment, turn), Need::Stuck(_)));
        segments.reverse();
        for segment in &segments {
            if self.journal.used() + incoming <= self.settings.detail_limit() || self.queue.lock().is_crowded() {
                return Ok(());
            }
            if self.uses[&segment.path].has_detail {
                self.move_to_memory(segment, turn, true)?;
            }
        }
        // Their endings give way only to the starts and endings of a destination that is not stuck.
        for segment in &segments {
            let is_critical = self.journal.used() > self.settings.critical_size() && turn.stuck.contains(&false);
            if !is_critical || self.queue.lock().is_crowded() {
                break;
            }
            if self.uses.contains_key(&segment.path) {
                self.move_to_memory(segment, turn, false)?;
            }
        }
        Ok(())
    }

    /// The events in `segment` that some destination has yet to take.
    fn read_wanted(&self, segment: &Segment, turn: &Turn) -> io::Result<Vec<Numbered>> {
        let events = segment::read_all(&*self.disk, &segment.path, segment.numbers.clone(), &self.queue.diagnostics)?;
        Ok(turn.demand.trim(&events, Priority::Unwanted, &mut Losses::default()))
    }

    fn move_to_memory(&mut self, segment: &Segment, turn: &Turn, keeps_essentials: bool) -> io::Result<()> {
        self.warn(&self.journal.no_room());
        let events = self.read_wanted(segment, turn)?;
        let mut essentials = Vec::new();
        if keeps_essentials {
            // This is no loss, as memory has the rest.
            essentials = turn.demand.trim(&events, Priority::FailedTask, &mut Losses::default());
        }
        let remaining = if essentials.is_empty() { None } else { Some(segment.path.clone()) };

        let stored: Vec<_> = self.queue.lock().batches.within(segment.numbers.clone()).cloned().collect();
        let mut moved = Vec::new();
        for batch in stored.iter().filter(|batch| !batch.is_pinned()) {
            let start = events.partition_point(|(number, _)| *number < batch.numbers.start);
            let end = events.partition_point(|(number, _)| *number < batch.numbers.end);
            if start < end {
                moved.push(Batch::in_memory(batch.numbers.clone(), events[start..end].to_vec(), remaining.clone()));
            }
        }
        self.queue.update(|state| {
            let detached = state.detach(&segment.path, segment.numbers.clone(), remaining.is_some());
            for batch in moved {
                state.batches.insert(batch);
            }
            if let Some(writer) = &mut state.writer {
                writer.detail_missing_before = writer.detail_missing_before.max(segment.numbers.end);
                if !keeps_essentials {
                    writer.endings_missing_before = writer.endings_missing_before.max(segment.numbers.end);
                }
            }
            detached
        });
        self.replace(segment, &essentials)
    }

    /// Makes `segment` hold only `events`. With none, it is deleted.
    fn replace(&mut self, segment: &Segment, events: &[Numbered]) -> io::Result<()> {
        if events.is_empty() {
            self.journal.remove_segment(segment.numbers.start)?;
            self.uses.remove(&segment.path);
        } else {
            self.journal.replace_segment(segment.numbers.start, events)?;
            self.uses.remove(&segment.path);
            self.note_use(&segment.path, events.iter().map(|(_, event)| event));
        }
        Ok(())
    }
}
