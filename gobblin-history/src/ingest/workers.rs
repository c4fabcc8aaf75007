//! The workers of shared runs. Every change here is made under the lock of the run's row.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{CommitPolicy, RunRecord, State, TaskRecord, Workers, ids};

use crate::db::error::Error;
use crate::db::rows::{SILENT, STRIDE, StoredRun, has_passed, ordinal_of, signed, to_json, unsigned};
use crate::db::runs::lock_run;
use crate::db::schema::{tasks, workers};
use crate::db::{Db, Result, run};
use crate::ingest::write::{RunUpdate, deadline, fold, insert_run, replace_tasks, update_run};

#[derive(Queryable, Insertable, AsChangeset)]
#[diesel(table_name = workers, primary_key(run_key, ordinal), treat_none_as_null = true, treat_none_as_default_value = false)]
struct WorkerRow {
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

struct StoredWorker {
    ordinal: i64,
    /// Whether a later attempt has taken its place, so that nothing of it counts.
    replaced: bool,
    deadline_ms: Option<i64>,
    record: RunRecord,
}

impl StoredWorker {
    fn read(row: WorkerRow) -> Result<Self> {
        let record = serde_json::from_str(&row.record)
            .map_err(|error| diesel::result::Error::DeserializationError(error.into()))?;
        Ok(Self { ordinal: row.ordinal, replaced: row.replaced, deadline_ms: row.deadline_ms, record })
    }

    fn slot_key(&self) -> Option<i64> {
        Some(self.record.worker.as_ref()?.slot.as_ref()?.key as i64)
    }

    /// Of two workers in one slot, the lower is replaced.
    fn rank(&self) -> i64 {
        let attempt = self.record.worker.as_ref().and_then(|worker| worker.slot.as_ref()?.attempt);
        attempt.map_or(self.record.start_ms, i64::from)
    }

    fn to_row(&self, run_key: i64) -> WorkerRow {
        WorkerRow {
            run_key,
            ordinal: self.ordinal,
            id: self.record.id.to_string(),
            host: self.record.host.clone(),
            slot_key: self.slot_key().filter(|_| !self.replaced),
            slot_rank: self.rank(),
            replaced: self.replaced,
            state: self.record.state.to_string(),
            lost: self.record.lost,
            deadline_ms: self.deadline_ms.filter(|_| !self.replaced),
            record: to_json(&self.record),
        }
    }

    fn save(&self, db: &mut Db, run_key: i64) -> Result<()> {
        let row = self.to_row(run_key);
        run!(db, diesel::update(workers::table.find((run_key, self.ordinal))).set(&row) => execute).map(drop)
    }
}

macro_rules! load {
    ($db:expr, $query:expr) => {
        run!($db, $query => load::<WorkerRow>)?.into_iter().map(StoredWorker::read).collect::<Result<Vec<_>>>()?
    };
}

/// Whether a worker stored the run, because its owner had not yet.
pub(crate) fn is_stub(run: &RunRecord) -> bool {
    run.pid == 0
}

fn insert_stub(db: &mut Db, id: &str, worker: &RunRecord, now_ms: i64) -> Result<StoredRun> {
    if !worker.worker.as_ref().is_some_and(|worker| worker.same_database) {
        return Err(Error::NotShared(worker.id.clone()));
    }
    let start_ms = ids::start_of(id, &worker.name).unwrap_or(worker.start_ms);
    let started = RunRecord::start(&worker.name, start_ms, worker.settings.clone());
    let stub = RunRecord {
        id: id.into(),
        host: "an unknown host".into(),
        pid: 0,
        trace_id: worker.trace_id.clone(),
        ..started
    };
    let mut run = insert_run(db, &stub)?;
    run.deadline_ms = run.deadline_ms.or(deadline(&run.record, now_ms));
    Ok(run)
}

/// Applies what a batch says of the worker `id` of the run `parent`.
pub(crate) fn apply(db: &mut Db, parent: &str, id: &str, news: &RunUpdate<'_>, now_ms: i64) -> Result<()> {
    let mut run = match lock_run(db, parent)? {
        Some(run) => run,
        None => insert_stub(db, parent, &news.first_record(id)?, now_ms)?,
    };
    let reported = run.record.state;
    let mut sum = run.record.unshare().unwrap_or_default();
    let mut worker = match load!(db, workers::table.filter(workers::id.eq(id))).pop() {
        Some(worker) => worker,
        None => enrol(db, run.key, news.first_record(id)?, &mut sum)?,
    };
    if worker.replaced || (worker.record.state != State::Running && !worker.record.lost) {
        return Ok(());
    }
    sum.remove(&worker.record);
    let renumbered = |task: &TaskRecord| TaskRecord {
        number: unsigned(worker.ordinal * STRIDE) + task.number,
        foreign_id: Some(task.id()),
        ..task.clone()
    };
    let tasks: Vec<_> = fold(&mut worker.record, &news.events).into_iter().map(renumbered).collect();
    replace_tasks(db, &run, &tasks.iter().collect::<Vec<_>>())?;
    worker.deadline_ms = deadline(&worker.record, now_ms);
    worker.save(db, run.key)?;
    sum.add(&worker.record);
    judge(db, &mut run, sum, reported)?;
    update_run(db, &run)
}

/// Stores a new worker, and settles which attempts of its slot count.
fn enrol(db: &mut Db, run_key: i64, record: RunRecord, sum: &mut Workers) -> Result<StoredWorker> {
    let of_run = workers::table.filter(workers::run_key.eq(run_key));
    let last = run!(db, of_run.select(workers::ordinal).order(workers::ordinal.desc()).limit(1) => load::<i64>)?.pop();
    let mut worker = StoredWorker { ordinal: last.unwrap_or(0) + 1, replaced: false, deadline_ms: None, record };
    let mut earlier = Vec::new();
    // Thousands of workers may share a slot and an attempt, so only the other attempts are read.
    if let Some(slot) = worker.slot_key() {
        let of_slot = of_run.filter(workers::slot_key.eq(slot));
        worker.replaced = !load!(db, of_slot.filter(workers::slot_rank.gt(worker.rank())).limit(1)).is_empty();
        earlier = load!(db, of_slot.filter(workers::slot_rank.lt(worker.rank())));
    }
    for mut rival in earlier {
        sum.remove(&rival.record);
        rival.replaced = true;
        rival.save(db, run_key)?;
        let numbers = tasks::number.between(rival.ordinal * STRIDE, (rival.ordinal + 1) * STRIDE - 1);
        run!(db, diesel::delete(tasks::table.filter(tasks::run_key.eq(run_key)).filter(numbers)) => execute)?;
    }
    let row = worker.to_row(run_key);
    run!(db, diesel::insert_into(workers::table).values(&row) => execute)?;
    if !worker.replaced {
        sum.add(&worker.record);
    }
    Ok(worker)
}

/// Makes the run cover `sum`. `reported` is the state that its recipients know of.
pub(crate) fn judge(db: &mut Db, run: &mut StoredRun, mut sum: Workers, reported: State) -> Result<()> {
    let of_run = workers::table.filter(workers::run_key.eq(run.key));
    if sum.unsuccessful > 0 && sum.cause.is_none() {
        let unsuccessful = workers::state.eq_any([State::Failed.as_str(), State::Cancelled.as_str()]);
        let blamed = load!(db, of_run.filter(unsuccessful).filter(workers::replaced.eq(false)).limit(1));
        blamed.iter().for_each(|worker| sum.blame(&worker.record));
    }
    let is_awaited = sum.running > 0;
    run.record.share(sum);
    let RunRecord { state, settings, progress, .. } = &run.record;
    run.mail_due =
        *state == State::Failed && (run.mail_due || (reported == State::Committed && settings.mail.is_some()));
    if *state != State::Running {
        // The owner is gone, so the next silence that matters is a worker's.
        let would_fail = settings.commit_policy == CommitPolicy::Full || progress.tasks.succeeded == 0;
        let matters = *state == State::Failed || (*state == State::Committed && would_fail);
        run.deadline_ms = match is_awaited && matters {
            true => run!(db, of_run.select(diesel::dsl::min(workers::deadline_ms)) => get_result::<Option<i64>>)?,
            false => None,
        };
    }
    Ok(())
}

/// Ends the run's overdue workers as lost in `sum`, and with `writes` in their rows too.
pub(crate) fn lose_overdue(db: &mut Db, run_key: i64, sum: &mut Workers, now_ms: i64, writes: bool) -> Result<()> {
    if sum.running == 0 {
        return Ok(());
    }
    for mut worker in
        load!(db, workers::table.filter(workers::run_key.eq(run_key)).filter(workers::deadline_ms.lt(now_ms)))
    {
        sum.remove(&worker.record);
        worker.record.lose(SILENT);
        worker.deadline_ms = None;
        sum.add(&worker.record);
        if writes {
            worker.save(db, run_key)?;
        }
    }
    Ok(())
}

/// Gives workers' tasks their host and their place in the engine, and fails those of lost workers.
pub(crate) fn complete(db: &mut Db, run_key: i64, tasks: &mut [Arc<TaskRecord>]) -> Result<()> {
    let now_ms = db.now()?;
    let ordinals: BTreeSet<_> = tasks.iter().map(|task| ordinal_of(signed(task.number))).collect();
    let mut known = HashMap::new();
    for ordinals in Vec::from_iter(ordinals).chunks(1000) {
        let found =
            load!(db, workers::table.filter(workers::run_key.eq(run_key)).filter(workers::ordinal.eq_any(ordinals)));
        known.extend(found.into_iter().map(|worker| (worker.ordinal, worker)));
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
