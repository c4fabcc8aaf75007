//! The meeting point of the pipeline's threads, the journal's writer and the delivery workers.
//!
//! It has one lock, under which only [`QueueState`] is touched. Events are read, trimmed and freed
//! outside it, so a disk or a server that hangs holds up no one else.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gobblin_core::model::Event;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::{lock, wait_while};

use super::batches::{Batch, Location};
use super::route::Route;
use super::shedding::{Demand, Losses, Priority, is_essential};
use super::state::{MEMORY_LIMIT, MEMORY_RESERVE, Phase, QueueState};
use crate::files::{DISK_TIMEOUT, DiskWatch};

/// A pipeline's thread that waits looks this often at whether the disk hangs or a destination is stuck.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A disk that has hung for this long is warned of, and a shutdown no longer waits for it. A busy
/// disk often stalls for less, and nothing is lost by that.
const DISK_GIVEN_UP_AFTER: Duration = Duration::from_secs(3);

/// Keeps a value that every task reads out of the cache line of the lock, which every task writes.
#[repr(align(128))]
struct OwnCacheLine<T>(T);

pub(super) struct EventQueue {
    state: Mutex<QueueState>,
    writer_wakeup: Condvar,
    /// Wakes the workers, and the pipeline's threads that wait for the writer or for room.
    progress: Condvar,
    /// Lets [`Self::make_room`] skip the lock after an ordinary task.
    is_crowded: OwnCacheLine<AtomicBool>,
    pub disk_watch: Arc<DiskWatch>,
    pub diagnostics: Arc<Diagnostics>,
}

impl EventQueue {
    pub fn new(routes: &[Arc<Route>], is_journaled: bool, diagnostics: Arc<Diagnostics>) -> Self {
        Self {
            state: Mutex::new(QueueState::new(routes, is_journaled, Instant::now())),
            writer_wakeup: Condvar::new(),
            progress: Condvar::new(),
            is_crowded: OwnCacheLine(AtomicBool::new(false)),
            disk_watch: Arc::default(),
            diagnostics,
        }
    }

    /// The state, for a change that nobody waits for.
    pub fn lock(&self) -> MutexGuard<'_, QueueState> {
        lock(&self.state)
    }

    /// Changes the state, and wakes whoever may wait for that. What `change` returns leaves the lock before it is freed.
    pub fn update<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        let mut state = self.lock();
        let outcome = change(&mut state);
        self.is_crowded.0.store(state.is_crowded(), Relaxed);
        let wakes_writer = state.writer_has_work();
        drop(state);
        self.progress.notify_all();
        if wakes_writer {
            self.writer_wakeup.notify_one();
        }
        outcome
    }

    /// Waits until `is_ready`, for `timeout` at most.
    pub fn wait_until(&self, timeout: Duration, is_ready: impl Fn(&QueueState) -> bool) -> MutexGuard<'_, QueueState> {
        wait_while(&self.progress, self.lock(), timeout, |state| !is_ready(state))
    }

    /// Waits until the writer has work, for `timeout` at most.
    pub fn wait_as_writer(&self, timeout: Duration) {
        let _state = wait_while(&self.writer_wakeup, self.lock(), timeout, |state| !state.writer_has_work());
    }

    /// Sleeps for `timeout`, unless `phase` ends first. Returns whether it has.
    pub fn wait_past(&self, phase: Phase, timeout: Duration) -> bool {
        self.wait_until(timeout, |state| state.phase > phase).phase > phase
    }

    /// For a task this takes the lock and appends to a vector. Only a full batch wakes a thread.
    pub fn push(&self, event: Event) {
        let weight = event.weight();
        let urgent = event.without_detail();
        let is_urgent = urgent.is_some();

        let mut state = self.lock();
        if let Some(urgent) = urgent {
            state.note_urgent(urgent, Instant::now());
        }
        let has_filled_batch = state.batches.push(event, weight);
        if !is_urgent && !has_filled_batch {
            return;
        }
        self.is_crowded.0.store(state.is_crowded(), Relaxed);
        let has_writer = state.working_writer().is_some();
        drop(state);
        if has_writer {
            self.writer_wakeup.notify_one();
        } else {
            self.progress.notify_all();
        }
    }

    /// Lets delivery go round the writer if its disk hangs. Returns whether the disk is given up.
    pub fn check_disk(&self) -> bool {
        let Some(hung_for) = self.disk_watch.hung_for(Instant::now()) else { return false };
        if self.lock().working_writer().is_some() {
            self.update(|state| {
                if let Some(writer) = &mut state.writer {
                    writer.is_hung = true;
                }
            });
        }
        let is_given_up = hung_for >= DISK_GIVEN_UP_AFTER;
        if is_given_up {
            self.warn_of_hung_disk();
        }
        is_given_up
    }

    pub fn warn_of_hung_disk(&self) {
        let warning = "the journal's disk does not answer; delivery goes on from memory, which a crash loses";
        self.diagnostics.warn_once("journal", warning);
    }

    /// Waits until the writer has dealt with the starts and endings so far, for a second at most.
    pub fn wait_for_journal(&self) {
        let urgent_before = self.lock().urgent_before;
        let is_written =
            |state: &QueueState| state.working_writer().is_none_or(|writer| writer.position >= urgent_before);
        let began = Instant::now();
        while !is_written(&self.wait_until(LOOK_EVERY, is_written)) && began.elapsed() < DISK_TIMEOUT {
            self.check_disk();
        }
    }

    /// Brings the queue back under its memory limit, or tries to for a second.
    pub fn make_room(&self) {
        if !self.is_crowded.0.load(Relaxed) {
            return;
        }
        let began = Instant::now();
        while began.elapsed() < DISK_TIMEOUT {
            self.check_disk();
            if self.try_to_make_room(Instant::now()) {
                return;
            }
            let state = self.lock();
            if state.is_crowded() {
                let _woken = self.progress.wait_timeout(state, LOOK_EVERY).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    /// Drops what can be dropped for stuck destinations. Returns false if more room has to come from
    /// the writer, from a healthy destination, or from another thread that is doing this.
    pub fn try_to_make_room(&self, now: Instant) -> bool {
        let mut state = self.lock();
        if !state.is_crowded() {
            return true;
        }
        let is_writing = state.working_writer().is_some_and(|writer| state.batches.has_full_batch(writer.position));
        if is_writing || state.is_shedding {
            return false;
        }
        let plan = SheddingPlan::of(&state, now);
        state.is_shedding = true;
        drop(state);

        let stuck_weight = self.shed(plan);

        let mut state = self.lock();
        state.is_shedding = false;
        state.allow_for_stuck(stuck_weight);
        self.is_crowded.0.store(state.is_crowded(), Relaxed);
        !state.is_crowded()
    }

    /// Drops the least valuable events, newest first, until the rest fit the share of stuck destinations.
    /// Returns the weight of the rest.
    fn shed(&self, plan: SheddingPlan) -> usize {
        let SheddingPlan { mut batches, demand, held } = plan;
        let mut weight: usize = batches.iter().map(|batch| batch.weight).sum();
        for priority in Priority::ALL {
            for batch in batches.iter_mut().rev() {
                let is_lossless = priority == Priority::Unwanted;
                // A worker has its own copy of the events that it holds, so dropping them frees nothing.
                let is_held =
                    held.iter().any(|numbers| numbers.start < batch.numbers.end && batch.numbers.start < numbers.end);
                let may_lose = weight > MEMORY_LIMIT - MEMORY_RESERVE && !is_held;
                if batch.dropped >= Some(priority) || !batch.is_pinned() || !(is_lossless || may_lose) {
                    continue;
                }
                let mut losses = Losses::default();
                let trimmed = trim(batch, &demand, priority, &mut losses);
                let is_empty = trimmed.events().is_some_and(|events| events.is_empty());
                let replacement = if is_empty { None } else { Some(trimmed.clone()) };
                let replaced = self.lock().replace_pinned(&batch.numbers, replacement);
                if replaced.is_some() {
                    losses.report(&self.diagnostics);
                }
                weight -= batch.weight;
                if trimmed.is_pinned() {
                    weight += trimmed.weight;
                }
                *batch = trimmed;
            }
        }
        weight
    }
}

/// What shedding needs to know, copied out of the lock.
struct SheddingPlan {
    /// The pinned batches that only stuck destinations have yet to take.
    batches: Vec<Batch>,
    demand: Demand,
    /// The numbers of the events that each worker holds.
    held: Vec<Range<u64>>,
}

impl SheddingPlan {
    fn of(state: &QueueState, now: Instant) -> Self {
        let healthy_position = state.healthy_position(now);
        // A writer that works must see every start and ending.
        let end = state.working_writer().map_or(healthy_position, |writer| writer.position.min(healthy_position));
        let is_sheddable = |batch: &&Batch| batch.is_pinned() && batch.numbers.end <= end;
        Self {
            batches: state.batches.within(0..end).filter(is_sheddable).cloned().collect(),
            demand: state.demand(),
            held: state.readers.iter().map(|reader| reader.position..reader.taken).collect(),
        }
    }
}

fn trim(batch: &Batch, demand: &Demand, dropped: Priority, losses: &mut Losses) -> Batch {
    let events = batch.events().map_or_else(Vec::new, |events| demand.trim(events, dropped, losses));
    let has_only_essentials = !events.is_empty() && events.iter().all(|(_, event)| is_essential(event));
    let mut trimmed = Batch::in_memory(batch.numbers.clone(), events, batch.segment().cloned());
    trimmed.dropped = Some(dropped);
    if has_only_essentials && let Some(segment) = batch.segment() {
        trimmed.location = Location::Disk(segment.clone());
    }
    trimmed
}
