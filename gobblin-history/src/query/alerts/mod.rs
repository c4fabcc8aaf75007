//! Reads alerts and the messages that channels are owed, and changes them for dispatchers and for people.

pub(crate) mod chain;
pub(crate) mod checks;
mod names;
mod past;
mod review;
mod sections;
mod store;
pub(crate) mod survey;
