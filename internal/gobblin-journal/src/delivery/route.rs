//! A named destination, and how a batch is offered to it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gobblin_core::model::{Event, RunRecord, ids, report};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;

use super::destination::{Destination, EventFilter, Origin, UnsentCheck};
use super::sink::{Sink, SinkError};
use crate::files::Rejection;

/// The most events in the first batch, and in the first after a failure. So an attempt that is cut
/// short, or a link that breaks often, still gets something through.
pub(super) const FIRST_BATCH: usize = 250;
/// Each full batch that is taken makes the next this many times larger.
const BATCH_GROWTH: usize = 4;

/// A destination and what must be known of it without waiting for its current call.
pub struct Route {
    name: String,
    tasks_wanted: fn(&RunRecord) -> usize,
    filter: EventFilter,
    unsent_check: UnsentCheck,
    pub(super) batch_limit: usize,
    pub(super) takes_endings_first: bool,
    pub(super) expires_after: Option<Duration>,
    batch_size: AtomicUsize,
    destination: Mutex<Box<dyn Destination>>,
}

/// What a destination did with the first of the events that it was offered.
pub(super) enum Offered {
    /// It took so many.
    Taken(usize),
    /// It refuses the first one for good.
    Refused(Rejection),
}

impl Route {
    /// `name` tells this destination from any other, in journals too, and holds no secret.
    pub fn new(
        name: String,
        destination: impl Destination + 'static,
        tasks_wanted: fn(&RunRecord) -> usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            tasks_wanted,
            filter: destination.filter(),
            unsent_check: destination.unsent_check(),
            batch_limit: destination.batch_limit(),
            takes_endings_first: destination.takes_endings_first(),
            expires_after: destination.expires_after(),
            batch_size: AtomicUsize::new(FIRST_BATCH),
            destination: Mutex::new(Box::new(destination)),
        })
    }

    /// The destination's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn tasks_wanted(&self, run: &RunRecord) -> usize {
        (self.tasks_wanted)(run)
    }

    pub(super) fn wants(&self, event: &Event) -> bool {
        (self.filter)(event)
    }

    pub(super) fn has_unsent_messages(&self) -> bool {
        (self.unsent_check)()
    }

    /// The most events that the next offer passes on.
    pub(super) fn batch_size(&self) -> usize {
        self.batch_size.load(Relaxed).min(self.batch_limit)
    }

    fn call(&self, call: impl FnOnce(&mut dyn Destination) -> Result<(), SinkError>) -> Result<(), SinkError> {
        let mut destination = lock(&self.destination);
        catch_unwind(AssertUnwindSafe(|| call(&mut **destination))).unwrap_or_else(|payload| {
            Err(SinkError::permanent(format!("it panicked: {}", text::panic_message(&*payload))))
        })
    }

    pub(super) fn max_retry_delay(&self) -> Duration {
        lock(&self.destination).max_retry_delay()
    }

    pub(super) fn is_worth_waiting_for(&self) -> bool {
        lock(&self.destination).is_worth_waiting_for()
    }

    /// See [`Destination::close`].
    pub fn close(&self) {
        // Only a panic can make this fail, and the panic has been printed.
        let _ = self.call(|destination| {
            destination.close();
            Ok(())
        });
    }

    /// Offers an event that the destination has once refused. The error is its answer.
    pub fn resend(&self, event: &Event) -> Result<(), String> {
        let events = std::slice::from_ref(event);
        self.call(|destination| destination.deliver(events, Origin::Replay)).map_err(|error| text::with_causes(&error))
    }

    pub(super) fn tick(&self) -> Result<(), String> {
        self.call(|destination| destination.tick()).map_err(|error| text::with_causes(&error))
    }

    /// Offers the first batch of `events`, which the destination must want. A refused batch is
    /// halved until the event at fault stands alone. The error is the cause of an outage.
    pub(super) fn offer<'a>(&self, events: impl Iterator<Item = &'a Event>, origin: Origin) -> Result<Offered, String> {
        let full_size = self.batch_size();
        let mut batch: Vec<Event> = events.take(full_size).cloned().collect();
        while !batch.is_empty() {
            match self.call(|destination| destination.deliver(&batch, origin)) {
                Ok(()) => break,
                Err(error) if !error.is_permanent() => {
                    self.batch_size.store(FIRST_BATCH, Relaxed);
                    return Err(text::with_causes(&error));
                }
                Err(_) if batch.len() > 1 => batch.truncate(batch.len() / 2),
                Err(error) => {
                    let event = batch[0].without_detail().unwrap_or_else(|| batch[0].clone());
                    let reason = text::with_causes(&error);
                    return Ok(Offered::Refused(Rejection { destination: self.name.clone(), reason, event }));
                }
            }
        }
        if batch.len() == full_size {
            self.batch_size.store(full_size.saturating_mul(BATCH_GROWTH), Relaxed);
        }
        Ok(Offered::Taken(batch.len()))
    }
}

/// The form in which `event` may go ahead of a backlog, if it may.
pub(super) fn early_ending(event: &Event) -> Option<Event> {
    match event {
        // An owner takes a worker's success to mean that the worker's tasks are there to be read.
        Event::End(run, _) if run.worker.is_some() && run.state.is_success() => None,
        Event::End(..) => event.without_detail(),
        _ => None,
    }
}

/// A user's [`Sink`] as a destination.
pub struct SinkDestination(Box<dyn Sink>);

impl SinkDestination {
    /// The most tasks that a sink's report lists.
    pub const MAX_TASKS: usize = 100_000;

    /// Whether a route's name is a sink's, which only its own program can serve.
    pub fn is_named(route: &str) -> bool {
        route.starts_with("sink `")
    }

    /// The route to `sink`. Its name includes the program's, as programs share a `work.dir` and
    /// one's `audit` is not another's.
    pub fn route(name: &str, sink: Box<dyn Sink>) -> Arc<Route> {
        Route::new(format!("sink `{name}` of {}", ids::program()), Self(sink), |run| {
            if run.goes_to_sinks() { Self::MAX_TASKS } else { 0 }
        })
    }
}

impl Destination for SinkDestination {
    fn deliver(&mut self, events: &[Event], _: Origin) -> Result<(), SinkError> {
        for event in events {
            if let Event::End(run, tasks) = event {
                self.0.deliver(&report::with_tasks(run.clone(), tasks.iter().cloned()))?;
            }
        }
        Ok(())
    }

    fn filter(&self) -> EventFilter {
        Box::new(|event| matches!(event, Event::End(run, _) if run.goes_to_sinks()))
    }
}
