//! What alerts need of history: the facts that decide them, and the record of who has been told.

pub(crate) mod controls;
mod facts;
mod ledgers;
mod mail;
mod store;
pub(crate) mod survey;
