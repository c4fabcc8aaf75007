//! The workers of shared runs as rows, and what readers make of them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{
    AttemptRecord, MAX_EARLIER_ATTEMPTS, RunRecord, ShardAttempt, State, StepAttempt, TaskRecord, Workers,
};
use gobblin_core::support::text;

use crate::db::rows::{SILENT, from_json, has_passed, list_to_json, ordinal_of, parse_json, signed, to_json};
use crate::db::schema::workers;
use crate::db::{Db, Result, defer, request, run};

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
    second_slot_key: Option<i64>,
    second_slot_rank: Option<i64>,
    stages: Option<String>,
    work_key: Option<i64>,
    speculative_key: Option<i64>,
}

/// Selects the workers of the run with this key.
macro_rules! workers_of {
    ($run_key:expr) => {
        workers::table.filter(workers::run_key.eq($run_key)).select($crate::db::workers::WorkerRow::as_select())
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
    /// Whether that is because its whole speculative attempt has lost to another.
    pub is_of_losing_attempt: bool,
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
            is_of_losing_attempt: false,
            deadline_ms: None,
            record,
        }
    }

    /// See [`gobblin_core::model::Worker::within`].
    pub fn within(&self) -> &[StepAttempt] {
        self.record.worker.as_ref().map_or(&[], |worker| &worker.within)
    }

    /// What replaces the workers that it has started, if it is a step.
    pub fn withdrawal(&self) -> Option<StepAttempt> {
        let worker = self.record.worker.as_ref()?;
        if worker.is_step { Some(worker.within.last()?.withdrawal()) } else { None }
    }

    /// See [`gobblin_core::model::Worker::speculative_slot`].
    pub fn speculative_slot(&self) -> Option<Slot> {
        let shard = self.record.worker.as_ref()?.speculative_slot.as_ref()?;
        Some(Slot::new(shard, self.record.start_ms))
    }

    fn work_key(&self) -> Option<i64> {
        Some(self.record.worker.as_ref()?.work? as i64)
    }

    pub fn read(row: WorkerRow) -> Result<Self> {
        let what = format_args!("the worker {}", row.id);
        let mut record: RunRecord = parse_json(&row.record, what)?;
        record.progress.stages = from_json(row.stages.as_deref(), what)?;
        let second_slot = row.second_slot_key.zip(row.second_slot_rank).map(|(key, rank)| Slot { key, rank });
        Ok(Self {
            second_slot,
            replaced: row.replaced,
            is_of_losing_attempt: row.replaced && row.speculative_key.is_some(),
            deadline_ms: row.deadline_ms,
            ..Self::new(row.ordinal, record)
        })
    }

    fn to_row(&self, run_key: i64) -> WorkerRow {
        // Its span is for the collector, and its stages have a column.
        let mut record = RunRecord { span: None, ..self.record.clone() };
        record.progress.stages.clear();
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
            record: to_json(&record),
            second_slot_key: self.second_slot.map(|slot| slot.key),
            second_slot_rank: self.second_slot.map(|slot| slot.rank),
            stages: list_to_json(&self.record.progress.stages),
            work_key: self.work_key(),
            speculative_key: self.speculative_slot().map(|slot| slot.key),
        };
        if self.replaced {
            row.slot_key = None;
            row.deadline_ms = None;
            row.speculative_key.take_if(|_| !self.is_of_losing_attempt);
        }
        row
    }

    /// Queues the insertion of its row.
    pub fn insert(&self, db: &mut Db, run_key: i64) -> Result<()> {
        let row = self.to_row(run_key);
        defer!(db, diesel::insert_into(workers::table).values(&row))
    }

    /// Queues the update of its row.
    pub fn update(&self, db: &mut Db, run_key: i64) -> Result<()> {
        let row = self.to_row(run_key);
        defer!(db, diesel::update(workers::table.find((run_key, self.ordinal))).set(&row))
    }
}

/// Ends the run's overdue workers as lost in `sum`, and with `writes` in their rows too. An overdue wait for unknown ones ends.
pub(crate) fn lose_overdue(db: &mut Db, run_key: i64, sum: &mut Workers, now_ms: i64, writes: bool) -> Result<()> {
    sum.stop_awaiting_at(now_ms);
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

/// The replaced workers that did the same work as `counted`, by the key of that work.
fn earlier_attempts<'a>(
    db: &mut Db,
    run_key: i64,
    counted: impl Iterator<Item = &'a StoredWorker>,
) -> Result<HashMap<i64, Vec<RunRecord>>> {
    let keys: BTreeSet<_> = counted.filter_map(StoredWorker::work_key).collect();
    let mut requests = Vec::new();
    for keys in Vec::from_iter(keys).chunks(1000) {
        let is_earlier = workers::work_key.eq_any(keys).and(workers::replaced.eq(true));
        let most = signed((keys.len() * MAX_EARLIER_ATTEMPTS) as u64);
        let earlier = workers::table.filter(workers::run_key.eq(run_key)).filter(is_earlier);
        let latest = earlier.order((workers::ordinal + 0).desc()).limit(most);
        let key = workers::work_key.assume_not_null();
        requests.push(request!(db, latest.select((key, WorkerRow::as_select())) => (i64, WorkerRow))?);
    }
    let mut attempts = HashMap::<_, Vec<_>>::new();
    for request in requests {
        for (key, row) in db.rows(request)? {
            attempts.entry(key).or_default().push(StoredWorker::read(row)?.record);
        }
    }
    Ok(attempts)
}

/// Gives workers' tasks their host, their place in the engine and the attempts that their workers have
/// replaced, and fails those of lost workers. `sum` is that of the run's workers.
pub(crate) fn complete(db: &mut Db, run_key: i64, sum: Option<&Workers>, tasks: &mut [Arc<TaskRecord>]) -> Result<()> {
    let ordinals: BTreeSet<_> = tasks.iter().map(|task| ordinal_of(signed(task.number))).collect();
    let mut requests = Vec::new();
    for ordinals in Vec::from_iter(ordinals).chunks(1000) {
        let is_wanted = workers::ordinal.eq_any(ordinals);
        requests.push(request!(db, workers_of!(run_key).filter(is_wanted) => WorkerRow)?);
    }
    let now_ms = db.now()?;
    let mut known = HashMap::new();
    for request in requests {
        for row in db.rows(request)? {
            let worker = StoredWorker::read(row)?;
            known.insert(worker.ordinal, worker);
        }
    }
    let mut earlier = HashMap::new();
    if sum.is_some_and(|sum| !sum.stages.earlier.is_empty()) {
        earlier = earlier_attempts(db, run_key, known.values())?;
    }
    for task in tasks {
        let Some(worker) = known.get(&ordinal_of(signed(task.number))) else { continue };
        let record = &worker.record;
        let task = Arc::make_mut(task);
        if record.lost || has_passed(worker.deadline_ms, now_ms) {
            task.lose();
        }
        let placement = record.properties.iter().filter(|(key, _)| key.starts_with("engine"));
        for (key, value) in placement.chain([(&"host".to_owned(), &record.host)]) {
            task.properties.entry(key.clone()).or_insert_with(|| value.clone());
        }
        for replaced in worker.work_key().and_then(|key| earlier.get(&key)).into_iter().flatten() {
            of_task(replaced, task).add_to(&mut task.earlier);
        }
        task.attempt = task.attempt.saturating_add(AttemptRecord::number(&mut task.earlier));
    }
    Ok(())
}

/// A replaced worker's attempt as one of `task`.
///
/// The worker's tasks are gone, and its error starts with the name of one that failed. Any other may have succeeded,
/// or never started, so it only says what became of the worker.
fn of_task(worker: &RunRecord, task: &TaskRecord) -> AttemptRecord {
    let attempt = worker.as_earlier_attempt();
    let Some(error) = attempt.error.as_deref().filter(|_| worker.state != State::Running) else { return attempt };
    if let Some(own) = error.strip_prefix(&format!("{}: ", task.full_name())) {
        return AttemptRecord { error: Some(own.into()), ..attempt };
    }
    let tasks = worker.progress.tasks;
    let error = match tasks.failed + tasks.cancelled {
        _ if worker.lost => "redone, as its worker was lost".into(),
        0 => format!("redone, as its worker did not succeed: {error}"),
        count => format!("redone with its worker, in which {}", text::shortfall(count, tasks.started, "task", None)),
    };
    AttemptRecord { error: Some(error), is_of_whole_worker: true, ..attempt }
}
