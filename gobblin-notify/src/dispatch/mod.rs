//! Gets each message that a channel is owed to it, once and in order. Mail is a channel like the others.
//!
//! History applies endings to alerts and queues their messages. A `Dispatcher` for each channel claims those rows,
//! sends them, and records what came of it. Its `destination` follows the journal, to apply an ending to rows in
//! `work.dir` where history is off or out of reach.

mod burst;
mod clock;
mod compose;
pub(crate) mod destination;
pub(crate) mod dispatcher;
mod files;
mod history;
pub(crate) mod local;
mod marks;
mod released;
pub(crate) mod review;
mod sender;
pub(crate) mod setup;
#[cfg(test)]
mod simulation;
mod stores;
#[cfg(test)]
mod tests;
