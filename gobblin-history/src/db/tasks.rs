//! Tasks as rows and back, and the keys under which their resume points are found.

use diesel::prelude::*;
use gobblin_core::model::{Counts, JobId, RunRecord, State, TaskRecord, Watermarks};
use gobblin_core::support::text::fingerprint;

use crate::db::rows::{
    StoredRun, from_json, job_key, list_to_json, map_to_json, ordinal_of, signed, state_of, to_json, unsigned,
};
use crate::db::schema::{resume_keys, tasks};
use crate::db::{Db, Result, request};

/// The two kinds of resume point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ResumeKind {
    Watermark,
    Cursor,
}

impl ResumeKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Watermark => "watermark",
            Self::Cursor => "cursor",
        }
    }
}

/// Stands for a task's name within its job. It is the `watermark_key` of a task that has a watermark and no stage.
pub(crate) fn name_key(job: &JobId, task: &str) -> i64 {
    fingerprint(&format!("{}\0{task}", job.identity())) as i64
}

/// The `watermark_key` of a task that holds a resume point.
fn resume_key(run: &RunRecord, task: &TaskRecord) -> Option<i64> {
    if task.state != State::Successful || run.settings.backfill {
        return None;
    }
    let kind = match (task.watermarks.high, &task.cursor) {
        (Some(_), _) => ResumeKind::Watermark,
        (None, Some(_)) => ResumeKind::Cursor,
        (None, None) => return None,
    };
    Some(watermark_key(&run.job, task.stage.as_deref(), &task.name, kind))
}

/// The `watermark_key` of a task that has a watermark, or else only a cursor.
pub(crate) fn watermark_key(job: &JobId, stage: Option<&str>, task: &str, kind: ResumeKind) -> i64 {
    if stage.is_none() && kind == ResumeKind::Watermark {
        return name_key(job, task);
    }
    name_key(job, &format!("{task}\0{}\0{}", stage.unwrap_or_default(), kind.as_str()))
}

/// The number, the stage and the name of a task.
pub(crate) type NamedTask = (i64, Option<String>, String);

/// The tasks of a run that have not succeeded. Their names take no resume point from it.
pub(crate) fn unfinished_tasks(db: &mut Db, run_key: i64) -> Result<Vec<NamedTask>> {
    let unfinished = tasks::table.filter(tasks::run_key.eq(run_key).and(tasks::state.ne(State::Successful.as_str())));
    let request = request!(db, unfinished.select((tasks::number, tasks::stage, tasks::name)) => NamedTask)?;
    db.rows(request)
}

#[derive(Insertable, PartialEq, Eq, PartialOrd, Ord)]
#[diesel(table_name = resume_keys, treat_none_as_default_value = false)]
pub(crate) struct ResumeKeyRow {
    job_key: i64,
    name_key: i64,
    kind: &'static str,
    watermark_key: i64,
}

impl ResumeKeyRow {
    /// A row for each kind of resume point that `task` holds.
    pub fn all_of(run: &RunRecord, task: &TaskRecord) -> Vec<Self> {
        let Some(watermark_key) = resume_key(run, task) else { return Vec::new() };
        let kinds =
            [task.watermarks.high.map(|_| ResumeKind::Watermark), task.cursor.as_ref().map(|_| ResumeKind::Cursor)];
        let row = |kind: ResumeKind| Self {
            job_key: job_key(&run.job),
            name_key: name_key(&run.job, &task.name),
            kind: kind.as_str(),
            watermark_key,
        };
        kinds.into_iter().flatten().map(row).collect()
    }
}

/// Selects tasks as [`TaskRow`]. A macro, as the selection's type depends on the backend.
macro_rules! whole_tasks {
    () => {
        tasks::table.select($crate::db::tasks::TaskRow::as_select())
    };
}
pub(crate) use whole_tasks;

#[derive(Queryable, Selectable, Insertable)]
#[diesel(table_name = tasks, treat_none_as_default_value = false)]
pub(crate) struct TaskRow {
    run_key: i64,
    pub number: i64,
    id: Option<String>,
    name: String,
    state: String,
    attempt: i64,
    start_ms: i64,
    duration_us: i64,
    records: i64,
    bytes: i64,
    low_watermark: Option<i64>,
    high_watermark: Option<i64>,
    watermark_key: Option<i64>,
    error: Option<String>,
    counters: Option<String>,
    properties: Option<String>,
    stage: Option<String>,
    resume_cursor: Option<String>,
    last_checkpoint: Option<String>,
    earlier_attempts: Option<String>,
}

impl TaskRow {
    pub fn new(run: &StoredRun, task: &TaskRecord) -> Self {
        Self {
            run_key: run.key,
            number: signed(task.number),
            id: task.foreign_id.clone(),
            name: task.name.to_string(),
            state: task.state.as_str().into(),
            attempt: task.attempt.into(),
            start_ms: task.start_ms,
            duration_us: signed(task.duration_us),
            records: signed(task.counts.records),
            bytes: signed(task.counts.bytes),
            low_watermark: task.watermarks.low,
            high_watermark: task.watermarks.high,
            watermark_key: resume_key(&run.record, task),
            error: task.error.clone(),
            counters: map_to_json(&task.counts.named),
            properties: map_to_json(&task.properties),
            stage: task.stage.as_deref().map(String::from),
            resume_cursor: task.cursor.as_ref().map(to_json),
            last_checkpoint: task.checkpoint.as_ref().map(to_json),
            earlier_attempts: list_to_json(&task.earlier),
        }
    }

    pub fn into_record(self, run: &RunRecord) -> Result<TaskRecord> {
        let number = self.number;
        let what = format_args!("the task {number} of {}", run.id);
        let mut task = TaskRecord {
            run: run.id.clone(),
            number: unsigned(self.number),
            foreign_id: self.id,
            sequence: 0,
            name: self.name.into(),
            attempt: self.attempt as u32,
            state: state_of(&self.state),
            start_ms: self.start_ms,
            duration_us: unsigned(self.duration_us),
            counts: Counts {
                records: unsigned(self.records),
                bytes: unsigned(self.bytes),
                named: from_json(self.counters.as_deref(), what)?,
            },
            watermarks: Watermarks { low: self.low_watermark, high: self.high_watermark },
            error: self.error,
            properties: from_json(self.properties.as_deref(), what)?,
            span: None,
            stage: self.stage.map(Into::into),
            cursor: from_json(self.resume_cursor.as_deref(), what)?,
            checkpoint: from_json(self.last_checkpoint.as_deref(), what)?,
            earlier: from_json(self.earlier_attempts.as_deref(), what)?,
        };
        if run.lost && ordinal_of(self.number) == 0 {
            task.lose();
        }
        Ok(task)
    }
}
