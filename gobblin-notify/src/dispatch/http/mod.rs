//! Keeps each HTTP channel up to date with the alerts of jobs.

pub(crate) mod destination;
mod ledgers;
pub(crate) mod local;
pub(crate) mod notifier;
mod sender;
