//! What a destination is, and how a batch is offered to one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::delivery::{Sink, SinkError};
use crate::model::{Event, RunRecord, ids, report};
use crate::support::sync::lock;
use crate::support::text;

/// An event and its place in the journal.
pub(crate) type Numbered = (u64, Event);

/// Whose events a destination is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// This process's.
    Live,
    /// Those of a process that has ended.
    Replay,
    /// Endings, of any process, that go ahead of a backlog. Each comes again in its proper place.
    Early,
}

/// Picks the events that a destination has a use for.
pub type EventFilter = Box<dyn Fn(&Event) -> bool + Send + Sync>;

/// History, mail, files or a user's sink. Every call may be repeated.
pub trait Destination: Send {
    /// Takes events in their order, and all or none of them.
    fn deliver(&mut self, events: &[Event], origin: Origin) -> Result<(), SinkError>;

    /// Does what is due by the clock. It comes between batches, and at least five times a second
    /// when there are none.
    fn tick(&mut self) -> Result<(), SinkError> {
        Ok(())
    }

    /// Nothing more is expected, although a late replay may still come.
    fn close(&mut self) {}

    /// The longest wait between two tries during an outage.
    fn longest_pause(&self) -> Duration {
        Duration::MAX
    }

    /// Whether its last failure may pass within the seconds that a shutdown has.
    fn is_worth_waiting_for(&self) -> bool {
        true
    }

    /// The most events to give at once.
    fn batch_limit(&self) -> usize {
        1
    }

    /// Whether `event` is of any use here.
    fn wants(&self, event: &Event) -> bool {
        self.filter()(event)
    }

    /// Picks the events to deliver here. Others are not kept for it during an outage.
    fn filter(&self) -> EventFilter {
        Box::new(|_| true)
    }

    /// Whether it can take a run's ending before the run's other events, as [`Origin::Early`].
    fn takes_endings_first(&self) -> bool {
        false
    }

    /// Set for a destination of spans: how long its events are kept. They never strand a journal.
    fn expires_after(&self) -> Option<Duration> {
        None
    }
}

/// A destination and what must be known of it without waiting for its current call.
pub struct Route {
    name: String,
    tasks_wanted: fn(&RunRecord) -> usize,
    destination: Mutex<Box<dyn Destination>>,
}

/// An event that a destination refuses for good.
#[derive(Debug)]
pub(crate) struct Rejection {
    pub destination: String,
    pub reason: String,
    pub event: Event,
}

impl Route {
    /// `name` tells this destination from any other, in journals too, and holds no secret.
    pub fn new(
        name: String,
        destination: impl Destination + 'static,
        tasks_wanted: fn(&RunRecord) -> usize,
    ) -> Arc<Self> {
        Arc::new(Self { name, tasks_wanted, destination: Mutex::new(Box::new(destination)) })
    }

    /// The destination's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn tasks_wanted(&self, run: &RunRecord) -> usize {
        (self.tasks_wanted)(run)
    }

    fn call(&self, call: impl FnOnce(&mut dyn Destination) -> Result<(), SinkError>) -> Result<(), SinkError> {
        let mut destination = lock(&self.destination);
        catch_unwind(AssertUnwindSafe(|| call(&mut **destination))).unwrap_or_else(|payload| {
            Err(SinkError::permanent(format!("it panicked: {}", text::panic_message(&*payload))))
        })
    }

    pub(crate) fn ask<T>(&self, question: impl FnOnce(&dyn Destination) -> T) -> T {
        question(&**lock(&self.destination))
    }

    /// See [`Destination::close`].
    pub fn close(&self) {
        let _ = self.call(|destination| {
            destination.close();
            Ok(())
        });
    }

    pub(crate) fn tick(&self) -> Result<(), String> {
        self.call(|destination| destination.tick()).map_err(|error| text::with_causes(&error))
    }

    /// Offers the first batch of `events`, and returns how many of them are dealt with, or the
    /// cause of an outage. A refused batch is halved until the event at fault stands alone.
    pub(crate) fn offer(
        &self,
        events: &[Numbered],
        origin: Origin,
        reject: impl FnOnce(Rejection),
    ) -> Result<usize, String> {
        let (ends, batch): (Vec<_>, Vec<_>) = {
            let destination = lock(&self.destination);
            let wanted = events.iter().zip(1..).filter(|((_, event), _)| destination.wants(event));
            wanted.take(destination.batch_limit()).map(|((_, event), end)| (end, event.clone())).unzip()
        };
        let mut size = batch.len();
        if size == 0 {
            return Ok(events.len());
        }
        loop {
            match self.call(|destination| destination.deliver(&batch[..size], origin)) {
                Ok(()) => return Ok(ends[size - 1]),
                Err(error) if !error.is_permanent() => return Err(text::with_causes(&error)),
                Err(_) if size > 1 => size /= 2,
                Err(error) => {
                    let event = batch[0].essence().unwrap_or_else(|| batch[0].clone());
                    reject(Rejection { destination: self.name.clone(), reason: text::with_causes(&error), event });
                    return Ok(ends[0]);
                }
            }
        }
    }
}

/// A user's [`Sink`] as a destination.
pub struct SinkDestination(Box<dyn Sink>);

impl SinkDestination {
    /// The most tasks that a sink's report lists.
    pub const MOST_TASKS: usize = 100_000;

    /// Whether a route's name is a sink's, which only its own program can serve.
    pub fn is_named(route: &str) -> bool {
        route.starts_with("sink `")
    }

    /// The route to `sink`. Its name includes the program's, as programs share a `work.dir` and
    /// one's `audit` is not another's.
    pub fn route(name: &str, sink: Box<dyn Sink>) -> Arc<Route> {
        Route::new(format!("sink `{name}` of {}", ids::program()), Self(sink), |run| {
            if run.goes_to_sinks() { Self::MOST_TASKS } else { 0 }
        })
    }
}

impl Destination for SinkDestination {
    fn deliver(&mut self, events: &[Event], _: Origin) -> Result<(), SinkError> {
        events.iter().try_for_each(|event| match event {
            Event::End(run, tasks) => self.0.deliver(&report::with_tasks(run.clone(), tasks.iter().cloned())),
            _ => Ok(()),
        })
    }

    fn wants(&self, event: &Event) -> bool {
        matches!(event, Event::End(run, _) if run.goes_to_sinks())
    }
}
