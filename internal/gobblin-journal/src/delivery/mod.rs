//! Carries run events to destinations, each on a thread of its own and at its own pace.
//!
//! A pipeline pushes events into an [`Outbox`]. They wait in a queue, from which one thread writes
//! the journal and one worker for each destination delivers. What a process leaves undelivered,
//! another [replays](replay()).

mod batches;
mod claims;
mod cleanup;
mod destination;
mod journal_writer;
mod outbox;
mod pending;
mod queue;
mod replay;
mod route;
mod shedding;
mod sink;
mod state;
#[cfg(test)]
mod tests;
mod worker;

pub use self::cleanup::{Stranded, stranded};
pub use self::destination::{Destination, EventFilter, Origin, UnsentCheck};
pub use self::outbox::Outbox;
pub use self::pending::{WantedTasks, before_reading_pending, pending_events};
pub use self::replay::{Replayed, replay};
pub use self::route::{Route, SinkDestination};
pub use self::sink::{Sink, SinkError};
