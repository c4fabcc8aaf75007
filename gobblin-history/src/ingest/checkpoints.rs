//! Stores the last checkpoint of each job and task.
//!
//! They are taken from the events themselves, as they hold even if their task, stage or worker is replaced. A new one
//! is inserted, and those that it follows are deleted. Readers take the last of what is left, so neither the order of
//! events nor two runs that write at once can lose one.

use std::collections::BTreeMap;

use diesel::prelude::*;
use gobblin_core::model::{CheckpointOwner, Cursor, Event, RunRecord};

use crate::db::checkpoints::{CheckpointRow, OF_JOB};
use crate::db::rows::{StoredRun, job_key, signed, to_json};
use crate::db::schema::{checkpoints, runs};
use crate::db::tasks::{ResumeKind, name_key, watermark_key};
use crate::db::{Db, Pending, Result, defer, request};

const ROWS_AT_ONCE: usize = 100;
/// The most that a row can take up in a statement: 4 KiB that are percent-encoded, masked, and spelled in hexadecimal.
const MAX_ROW_BYTES: usize = 64 << 10;

/// The last checkpoints that a batch has of one run.
pub(super) struct NewCheckpoints {
    last: BTreeMap<CheckpointOwner, Option<Cursor>>,
    order_key: Pending<i64>,
}

impl NewCheckpoints {
    /// Asks for what storing needs, if any of the run's `events` has a checkpoint.
    pub fn queue<'a>(db: &mut Db, run_key: i64, mut events: impl Iterator<Item = &'a Event>) -> Result<Option<Self>> {
        if !events.any(|event| event.checkpoint().is_some()) {
            return Ok(None);
        }
        let order_key = request!(db, runs::table.find(run_key).select(runs::order_key) => i64)?;
        Ok(Some(Self { last: BTreeMap::new(), order_key }))
    }

    /// Takes the checkpoints in the `events` of one `process`, which is the run's owner or a worker.
    pub fn add(&mut self, process: &RunRecord, events: &[&Event]) {
        for (owner, checkpoint) in events.iter().filter_map(|event| event.checkpoint()) {
            Cursor::keep_later(self.last.entry(owner).or_default(), Some(&process.placed(checkpoint)));
        }
    }

    pub fn store(self, db: &mut Db, run: &StoredRun) -> Result<()> {
        let order_key = db.row(self.order_key)?;
        let mut rows = Vec::new();
        for (owner, checkpoint) in self.last {
            rows.extend(checkpoint.map(|checkpoint| row(run, order_key, owner, &checkpoint)));
        }
        // In one order, so that two runs of a job seldom deadlock.
        rows.sort_unstable_by_key(|row| (row.name_key, row.owner_key));
        for rows in rows.chunks((db.statement_limit() / MAX_ROW_BYTES).clamp(1, ROWS_AT_ONCE)) {
            defer!(db, diesel::insert_into(checkpoints::table).values(rows).on_conflict_do_nothing())?;
            delete_earlier(db, rows)?;
        }
        Ok(())
    }
}

fn row(run: &StoredRun, order_key: i64, owner: CheckpointOwner, checkpoint: &Cursor) -> CheckpointRow {
    let job = &run.record.job;
    let mut row = CheckpointRow {
        job_key: job_key(job),
        name_key: OF_JOB,
        owner_key: OF_JOB,
        run_key: run.key,
        time_us: signed(checkpoint.time_us()),
        run_id: run.record.id.to_string(),
        start_ms: run.record.start_ms,
        order_key,
        stage: None,
        task: None,
        resume_cursor: to_json(checkpoint),
    };
    if let Some((task, stage)) = owner {
        row.name_key = name_key(job, &task);
        row.owner_key = watermark_key(job, stage.as_deref(), &task, ResumeKind::Cursor);
        row.task = Some(task.to_string());
        row.stage = stage.as_deref().map(String::from);
    }
    row
}

/// Deletes the checkpoints that `rows`, which are of one run, follow.
fn delete_earlier(db: &mut Db, rows: &[CheckpointRow]) -> Result<()> {
    let Some(CheckpointRow { job_key, run_key, order_key, .. }) = rows.first() else { return Ok(()) };
    let names = Vec::from_iter(rows.iter().map(|row| row.name_key.to_string())).join(", ");
    let mut cases = String::new();
    for CheckpointRow { owner_key, time_us, .. } in rows {
        cases +=
            &format!("WHEN {owner_key} THEN order_key < {order_key} OR (run_key = {run_key} AND time_us < {time_us}) ");
    }
    db.defer_sql(format!(
        "DELETE FROM gobblin_otel_checkpoints \
         WHERE job_key = {job_key} AND name_key IN ({names}) AND CASE owner_key {cases}ELSE FALSE END"
    ))
}
