//! What a destination of run events must do.

use std::time::Duration;

use gobblin_core::model::Event;

use super::sink::SinkError;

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

/// Tells whether a destination has messages to send for events that it has already taken.
pub type UnsentCheck = Box<dyn Fn() -> bool + Send + Sync>;

/// History, mail, files or a user's sink. Every call may be repeated.
///
/// [`filter`](Self::filter) and the methods after it are asked once, as their answers are needed
/// while a delivery hangs.
pub trait Destination: Send {
    /// Takes events in their order, and all or none of them. They may be of many runs and processes.
    fn deliver(&mut self, events: &[Event], origin: Origin) -> Result<(), SinkError>;

    /// Does what is due by the clock. It comes between batches, and at least five times a second
    /// when there are none.
    fn tick(&mut self) -> Result<(), SinkError> {
        Ok(())
    }

    /// Nothing more is expected, although a late replay may still come.
    fn close(&mut self) {}

    /// The longest wait between two tries during an outage.
    fn max_retry_delay(&self) -> Duration {
        Duration::MAX
    }

    /// Whether its last failure may pass within the seconds that a shutdown has.
    fn is_worth_waiting_for(&self) -> bool {
        true
    }

    /// Picks the events to deliver here. Others are not kept for it during an outage.
    fn filter(&self) -> EventFilter {
        Box::new(|_| true)
    }

    /// Lets a shutdown that runs out of time report the messages that it has cut off.
    fn unsent_check(&self) -> UnsentCheck {
        Box::new(|| false)
    }

    /// The most events to give at once.
    fn batch_limit(&self) -> usize {
        1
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
