//! The thread that delivers this process's events to one destination.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::{Event, ids};
use gobblin_core::support::backoff::Backoff;
use gobblin_core::support::diagnostics::Loss;
use gobblin_core::support::text;

use super::batches::{Batch, Location};
use super::destination::Origin;
use super::queue::EventQueue;
use super::route::{Offered, Route};
use super::state::Phase;
use crate::files::{Disk, Numbered, Rejection, segment};

const TICK: Duration = Duration::from_millis(200);

pub(super) struct DeliveryWorker {
    queue: Arc<EventQueue>,
    /// Its index among the queue's readers.
    reader: usize,
    route: Arc<Route>,
    disk: Arc<dyn Disk>,
    /// The events that it has taken from the queue, and that the destination wants.
    held: VecDeque<Numbered>,
    /// The number that follows all that it has taken.
    taken: u64,
    backoff: Backoff,
    is_failing: bool,
}

impl DeliveryWorker {
    pub fn new(queue: Arc<EventQueue>, reader: usize, disk: Arc<dyn Disk>) -> Self {
        let route = queue.lock().readers[reader].route.clone();
        Self {
            queue,
            reader,
            route,
            disk,
            held: VecDeque::new(),
            taken: 0,
            backoff: Backoff::OUTAGE,
            is_failing: false,
        }
    }

    pub fn run(mut self) {
        while !self.is_finished() {
            self.queue.check_disk();
            if self.held.is_empty() {
                self.wait_for_events();
            }
            let outcome = self.step(Instant::now());
            if outcome.is_err() && !self.wait_to_retry() {
                break;
            }
        }
        self.route.close();
        self.queue.update(|state| state.readers[self.reader].has_left = true);
    }

    fn is_finished(&self) -> bool {
        self.queue.lock().is_finished(self.reader)
    }

    fn wait_for_events(&self) {
        let reader = self.reader;
        let _state =
            self.queue.wait_until(TICK, |state| state.is_due(reader, Instant::now()) || state.is_finished(reader));
    }

    /// Delivers one batch, if one is due. The error is the cause of an outage.
    pub fn step(&mut self, now: Instant) -> Result<(), String> {
        if self.held.is_empty() {
            self.take(now);
        }
        let outcome = self.deliver_and_tick(now);
        match &outcome {
            Ok(()) if !self.is_failing => {}
            Ok(()) => {
                self.is_failing = false;
                self.backoff.reset();
                self.queue.lock().readers[self.reader].outage = None;
            }
            Err(cause) => self.note_failure(cause),
        }
        outcome
    }

    fn deliver_and_tick(&mut self, now: Instant) -> Result<(), String> {
        if self.route.takes_endings_first {
            self.deliver_early_endings(now)?;
        }
        if !self.held.is_empty() {
            let count = match self.route.offer(self.held.iter().map(|(_, event)| event), Origin::Live)? {
                Offered::Taken(count) => count,
                Offered::Refused(rejection) => {
                    self.set_aside(rejection);
                    1
                }
            };
            self.queue.diagnostics.acknowledge();
            self.advance(count);
        }
        // Ticks come between batches, so that a heartbeat never waits for a backlog.
        if self.is_finished() { Ok(()) } else { self.route.tick() }
    }

    fn take(&mut self, now: Instant) {
        let (batches, numbers) = self.queue.lock().take(self.reader, now);
        if numbers.is_empty() {
            return;
        }
        for batch in &batches {
            if !self.load(batch, &numbers) {
                self.held.clear();
                return;
            }
        }
        self.taken = numbers.end;
        if self.held.is_empty() {
            // Passing a long backlog that it has no use for is progress too.
            self.queue.diagnostics.acknowledge();
            self.advance(0);
        }
    }

    /// Holds the events of `batch` that have these numbers. Returns false if the batch has moved
    /// since it was taken, so that it must be taken again.
    fn load(&mut self, batch: &Batch, numbers: &Range<u64>) -> bool {
        let numbers = batch.numbers.start.max(numbers.start)..batch.numbers.end.min(numbers.end);
        let is_wanted = |(number, event): &Numbered| numbers.contains(number) && self.route.wants(event);
        let path = match &batch.location {
            Location::Memory(events, _) | Location::Cached(events, _) => {
                self.held.extend(events.iter().filter(|event| is_wanted(event)).cloned());
                return true;
            }
            Location::Disk(path) => path,
        };
        let events = segment::read_all(&*self.disk, path, numbers.clone(), &self.queue.diagnostics);
        // The writer tells the queue before it takes anything that is still wanted out of a segment.
        let is_on_disk = |batch: &Batch| batch.events().is_none();
        if !self.queue.lock().batches.within(numbers.clone()).next().is_some_and(is_on_disk) {
            return false;
        }
        match events {
            Ok(events) => self.held.extend(events.into_iter().filter(is_wanted)),
            Err(error) => segment::report_damage(path, error, numbers.end - numbers.start, &self.queue.diagnostics),
        }
        true
    }

    /// Lets go of the first `count` events that it holds.
    fn advance(&mut self, count: usize) {
        self.held.drain(..count);
        let position = self.held.front().map_or(self.taken, |(number, _)| *number);
        let now = Instant::now();
        self.queue.update(|state| state.advance(self.reader, position, count, now));
    }

    fn deliver_early_endings(&self, now: Instant) -> Result<(), String> {
        let mut endings = self.queue.lock().early_endings(self.reader, now);
        endings.retain(|(_, ending)| self.route.wants(ending));
        if endings.is_empty() {
            return Ok(());
        }
        let count = match self.route.offer(endings.iter().map(|(_, event)| event), Origin::Early)? {
            Offered::Taken(count) => count,
            // It is set aside if it is refused in its proper place too.
            Offered::Refused(_) => 1,
        };
        self.queue.diagnostics.acknowledge();
        if let Some((last, _)) = endings[..count].last() {
            self.queue.lock().readers[self.reader].early_position = last + 1;
        }
        Ok(())
    }

    fn set_aside(&self, rejection: Rejection) {
        let Rejection { destination, reason, event } = &rejection;
        let warning = format!("{destination} refused an update of {}, which is set aside: {reason}", event.run_id());
        self.queue.diagnostics.lose(Loss::Rejected, 1);
        self.queue.diagnostics.warn_once(&format!("refusal by {destination}"), warning);
        self.queue.update(|state| state.reject(rejection));
    }

    fn note_failure(&mut self, cause: &str) {
        let name = self.route.name();
        self.queue.diagnostics.warn_once(name, format_args!("{name} is failing, and will be tried again: {cause}"));
        self.queue.update(|state| state.readers[self.reader].outage = Some(cause.to_owned()));
        self.is_failing = true;
        self.drop_expired();
    }

    fn drop_expired(&mut self) {
        let Some(lifetime) = self.route.expires_after else { return };
        let oldest_kept_ms = ids::now_ms().saturating_sub(lifetime.as_millis() as i64);
        let expired = self.held.iter().take_while(|(_, event)| time_ms(event) < oldest_kept_ms).count();
        if expired == 0 {
            return;
        }
        let name = self.route.name();
        let warning = format!("spans that {name} has not taken for {} are being dropped", text::duration(lifetime));
        self.queue.diagnostics.warn_once("expired spans", warning);
        self.queue.diagnostics.lose(Loss::Spans, expired as u64);
        self.advance(expired);
        // More may be waiting behind them.
        self.backoff.reset();
    }

    /// Waits, and returns whether to try again.
    fn wait_to_retry(&mut self) -> bool {
        let delay = self.backoff.next_delay().min(self.route.max_retry_delay());
        let began = Instant::now();
        if self.queue.wait_past(Phase::Open, delay) {
            if !self.route.is_worth_waiting_for() {
                return false;
            }
            let rest = delay.min(Backoff::MAX_DELAY_AT_SHUTDOWN).saturating_sub(began.elapsed());
            self.queue.wait_past(Phase::Closing, rest);
        }
        true
    }
}

/// When `event` happened, in epoch milliseconds. Progress has no time, and counts as old.
fn time_ms(event: &Event) -> i64 {
    match event {
        Event::Run(run) | Event::End(run, _) => run.last_ms(),
        Event::Task(task) => task.start_ms.saturating_add_unsigned(task.duration_us / 1000),
        Event::Progress(..) | Event::Log(_) => 0,
    }
}
