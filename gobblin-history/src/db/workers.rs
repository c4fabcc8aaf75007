//! The workers of shared runs as rows, and what readers make of them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{RunRecord, ShardAttempt, TaskRecord, Workers};

use crate::db::rows::{SILENT, has_passed, ordinal_of, signed, to_json};
use crate::db::schema::workers;
use crate::db::{Db, Result, defer, request, run};

/// The columns that version 1 of the tables has.
#[derive(Queryable, Selectable, Insertable, AsChangeset)]
#[diesel(table_name = workers, primary_key(run_key, ordinal), treat_none_as_null = true, treat_none_as_default_value = false)]
pub(crate) struct WorkerRow {
    run_key: i64,
    ordinal: i64,
    id: String,
    host: String,
    slot_key: Option<i64>,
    slot_rank: i64,
    replaced: bool,
    state: String,
    lost: bool,
    deadline_ms: Option<i64>,
    record: String,
}

/// Selects the workers of the run with this key. A macro, as the selection's type depends on the backend.
macro_rules! workers_of {
    ($run_key:expr) => {
        workers::table.filter(workers::run_key.eq($run_key)).select(WorkerRow::as_select())
    };
}
pub(crate) use workers_of;

/// A share of the work, and a worker's place among the attempts at it. The higher rank replaces the lower.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub key: i64,
    pub rank: i64,
}

impl Slot {
    /// Where the engine does not number attempts, the worker that starts later ranks higher.
    fn new(shard: &ShardAttempt, start_ms: i64) -> Self {
        Self { key: shard.key as i64, rank: shard.attempt.map_or(start_ms, i64::from) }
    }
}

/// A worker as the database has it.
#[derive(Debug)]
pub(crate) struct StoredWorker {
    pub ordinal: i64,
    pub slot: Option<Slot>,
    pub second_slot: Option<Slot>,
    /// Whether a later attempt has taken its place, so that nothing of it counts.
    pub replaced: bool,
    pub deadline_ms: Option<i64>,
    pub record: RunRecord,
}

impl StoredWorker {
    pub fn new(ordinal: i64, record: RunRecord) -> Self {
        let role = record.worker.clone().unwrap_or_default();
        Self {
            ordinal,
            slot: role.slot.map(|shard| Slot::new(&shard, record.start_ms)),
            second_slot: role.second_slot.map(|shard| Slot::new(&shard, record.start_ms)),
            replaced: false,
            deadline_ms: None,
            record,
        }
    }

    pub fn read(row: WorkerRow) -> Result<Self> {
        let record = serde_json::from_str(&row.record)
            .map_err(|error| diesel::result::Error::DeserializationError(error.into()))?;
        Ok(Self { replaced: row.replaced, deadline_ms: row.deadline_ms, ..Self::new(row.ordinal, record) })
    }

    fn to_row(&self, run_key: i64) -> WorkerRow {
        let mut row = WorkerRow {
            run_key,
            ordinal: self.ordinal,
            id: self.record.id.to_string(),
            host: self.record.host.clone(),
            slot_key: self.slot.map(|slot| slot.key),
            slot_rank: self.slot.map_or(self.record.start_ms, |slot| slot.rank),
            replaced: self.replaced,
            state: self.record.state.to_string(),
            lost: self.record.lost,
            deadline_ms: self.deadline_ms,
            // Its span is for the collector.
            record: to_json(&RunRecord { span: None, ..RunRecord::clone(&self.record) }),
        };
        if self.replaced {
            row.slot_key = None;
            row.deadline_ms = None;
        }
        row
    }

    /// Queues the insertion of its row.
    pub fn insert(&self, db: &mut Db, run_key: i64) -> Result<()> {
        let row = self.to_row(run_key);
        defer!(db, diesel::insert_into(workers::table).values(&row))?;
        if let Some(slot) = self.second_slot
            && db.version() >= 2
        {
            let columns = (workers::second_slot_key.eq(slot.key), workers::second_slot_rank.eq(slot.rank));
            defer!(db, diesel::update(workers::table.find((run_key, self.ordinal))).set(columns))?;
        }
        Ok(())
    }

    /// Queues the update of its row.
    pub fn update(&self, db: &mut Db, run_key: i64) -> Result<()> {
        let row = self.to_row(run_key);
        defer!(db, diesel::update(workers::table.find((run_key, self.ordinal))).set(&row))
    }
}

/// Ends the run's overdue workers as lost in `sum`, and with `writes` in their rows too.
pub(crate) fn lose_overdue(db: &mut Db, run_key: i64, sum: &mut Workers, now_ms: i64, writes: bool) -> Result<()> {
    if sum.running == 0 {
        return Ok(());
    }
    for row in run!(db, workers_of!(run_key).filter(workers::deadline_ms.lt(now_ms)) => load::<WorkerRow>)? {
        let mut worker = StoredWorker::read(row)?;
        sum.remove(&worker.record);
        worker.record.lose(SILENT);
        worker.deadline_ms = None;
        sum.add(&worker.record);
        if writes {
            worker.update(db, run_key)?;
        }
    }
    Ok(())
}

/// Gives workers' tasks their host and their place in the engine, and fails those of lost workers.
pub(crate) fn complete(db: &mut Db, run_key: i64, tasks: &mut [Arc<TaskRecord>]) -> Result<()> {
    if tasks.is_empty() {
        return Ok(());
    }
    let ordinals: BTreeSet<_> = tasks.iter().map(|task| ordinal_of(signed(task.number))).collect();
    let mut requests = Vec::new();
    for ordinals in Vec::from_iter(ordinals).chunks(1000) {
        requests.push(request!(db, workers_of!(run_key).filter(workers::ordinal.eq_any(ordinals)) => WorkerRow)?);
    }
    let now_ms = db.now()?;
    let mut known = HashMap::new();
    for request in requests {
        for row in db.rows(request)? {
            known.insert(row.ordinal, StoredWorker::read(row)?);
        }
    }
    for task in tasks {
        let Some(StoredWorker { record, deadline_ms, .. }) = known.get(&ordinal_of(signed(task.number))) else {
            continue;
        };
        let task = Arc::make_mut(task);
        if record.lost || has_passed(*deadline_ms, now_ms) {
            task.lose();
        }
        let placement = record.properties.iter().filter(|(key, _)| key.starts_with("engine"));
        for (key, value) in placement.chain([(&"host".to_owned(), &record.host)]) {
            task.properties.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }
    Ok(())
}
