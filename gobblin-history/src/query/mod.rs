//! Reads runs, jobs and tasks.

pub(crate) mod alerts;
pub(crate) mod api;
pub(crate) mod jobs;
pub(crate) mod listing;
pub(crate) mod order;
pub(crate) mod read;
pub(crate) mod resume;
pub(crate) mod tasks;
pub(crate) mod timeline;
