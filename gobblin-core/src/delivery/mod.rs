//! Carries run events to destinations, each on a thread of its own and at its own pace.

pub(crate) mod backlog;
mod courier;
mod destination;
mod sink;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use self::backlog::Backlog;
pub use self::destination::{Destination, EventFilter, Origin, Route, SinkDestination};
pub(crate) use self::destination::{Numbered, Rejection};
pub use self::sink::{Sink, SinkError};
use crate::journal::{self, JournalSettings};
use crate::model::Event;
use crate::support::diagnostics::Diagnostics;
use crate::support::sync::spawn;

/// Where a process puts run events for a set of destinations.
pub struct Outbox {
    backlog: Arc<Backlog>,
    routes: Vec<Arc<Route>>,
    replayed: Arc<AtomicBool>,
}

impl Outbox {
    /// Starts delivering. With a journal, events outlast the process, and what dead processes
    /// left in theirs is delivered too.
    pub fn start(
        routes: Vec<Arc<Route>>,
        journal: Option<JournalSettings>,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Self> {
        let backlog = Arc::new(Backlog::new(routes.len(), journal.is_some(), diagnostics.clone()));
        let outbox = Self { backlog, routes, replayed: Arc::new(AtomicBool::new(journal.is_none())) };
        for (reader, route) in outbox.routes.iter().cloned().enumerate() {
            let backlog = outbox.backlog.clone();
            spawn("courier", move || courier::run(&backlog, reader, &route))?;
        }
        let Some(journal) = journal else { return Ok(outbox) };

        let (backlog, routes, settings) = (outbox.backlog.clone(), outbox.routes.clone(), journal.clone());
        spawn("journal", move || journal::write(&backlog, &settings, &routes))?;
        let (backlog, routes, replayed) = (outbox.backlog.clone(), outbox.routes.clone(), outbox.replayed.clone());
        spawn("replay", move || {
            journal::replay_until_closed(&backlog, &journal, &routes);
            replayed.store(true, Ordering::Release);
        })?;
        Ok(outbox)
    }

    /// The most tasks that any destination wants listed with this run's ending.
    pub fn tasks_wanted(&self, run: &crate::model::RunRecord) -> usize {
        self.routes.iter().map(|route| route.tasks_wanted(run)).max().unwrap_or(0)
    }

    /// Queues `event`. It never blocks, so it may be called under a lock.
    pub fn push(&self, event: Event) {
        self.backlog.push(event);
    }

    /// Waits until the starts and endings pushed so far are in the journal. A disk that hangs
    /// costs a second, once.
    pub fn settle(&self) {
        self.backlog.settle();
    }

    /// Waits for the local disk if events are far ahead of it, and else turns to shedding detail.
    pub fn make_room(&self) {
        self.backlog.make_room();
    }

    /// Hurries what is left to the destinations.
    pub fn close(&self) {
        self.backlog.close();
    }

    /// Whether nothing is left to wait for after [`Self::close`].
    pub fn is_done(&self) -> bool {
        self.backlog.is_done() && self.replayed.load(Ordering::Acquire)
    }

    /// Stops delivering, and says what was not delivered.
    pub fn stop(&self) -> Vec<String> {
        self.backlog.stop(&self.routes)
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.backlog.abandon();
    }
}
