//! Applies run events to the tables.

pub(crate) mod destination;
pub(crate) mod lost;
pub(crate) mod workers;
pub(crate) mod write;
