//! Reads runs, jobs and tasks.

pub(crate) mod alerts;
pub(crate) mod api;
pub(crate) mod overview;
pub(crate) mod read;
pub(crate) mod task_pages;
