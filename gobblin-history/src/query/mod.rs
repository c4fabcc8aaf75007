//! Reads runs, jobs and tasks.

pub(crate) mod alerts;
pub(crate) mod calendar;
pub(crate) mod failures;
pub(crate) mod job_ids;
pub(crate) mod job_names;
pub(crate) mod job_runs;
pub(crate) mod jobs;
pub(crate) mod listing;
pub(crate) mod logs;
pub(crate) mod order;
pub(crate) mod partitions;
pub(crate) mod read;
pub(crate) mod replaced;
pub(crate) mod resume;
pub(crate) mod stats;
pub(crate) mod task_changes;
pub(crate) mod task_scan;
pub(crate) mod task_search;
pub(crate) mod task_trends;
pub(crate) mod tasks;
pub(crate) mod timeline;
pub(crate) mod timeliness;
pub(crate) mod totals;
