//! Checkpoints as rows.

use diesel::prelude::*;

use crate::db::schema::checkpoints;

/// The `name_key` and the `owner_key` of a job's own checkpoint.
pub(crate) const OF_JOB: i64 = 0;

#[derive(Queryable, Selectable, Insertable)]
#[diesel(table_name = checkpoints, treat_none_as_default_value = false)]
pub(crate) struct CheckpointRow {
    pub job_key: i64,
    /// Stands for the task's name.
    pub name_key: i64,
    /// Stands for its name and its stage.
    pub owner_key: i64,
    pub run_key: i64,
    /// Orders the checkpoints of one run.
    pub time_us: i64,
    pub run_id: String,
    pub start_ms: i64,
    pub order_key: i64,
    pub stage: Option<String>,
    pub task: Option<String>,
    pub resume_cursor: String,
}
