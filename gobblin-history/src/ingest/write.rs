//! Queues the statements that write runs and tasks.

use std::collections::{BTreeMap, BTreeSet};

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use gobblin_core::model::{Progress, RunRecord, State, TaskRecord};
use gobblin_core::support::text;

use crate::db::error::Error;
use crate::db::period::partition_key;
use crate::db::rows::{Counted, StoredRun, is_plain_id, job_key, labels_column, signed};
use crate::db::runs::{lock_job, lock_run};
use crate::db::schema::{jobs, resume_keys, run_marks, runs, tasks};
use crate::db::tasks::{ResumeKeyRow, ResumeKind, TaskRow, unfinished_tasks, watermark_key};
use crate::db::{Db, Result, defer, environments, order, partitions, summaries, totals};
use crate::ingest::placing;

/// With 20 columns, this stays under every database's limit on bound values.
const ROWS_AT_ONCE: usize = 1000;
/// The most that the tasks of one statement may weigh.
const WEIGHT_AT_ONCE: usize = 1 << 20;
/// This many tasks with consecutive numbers are deleted as a range, which costs nothing where there are none.
const MIN_RANGE_LEN: usize = 16;

/// Stores those of `records` that are not there yet.
pub(super) fn insert_runs(db: &mut Db, records: &[RunRecord]) -> Result<()> {
    if records.is_empty() {
        return Ok(());
    }
    let mut of_jobs = BTreeMap::<i64, Vec<&RunRecord>>::new();
    for record in records {
        of_jobs.entry(job_key(&record.job)).or_default().push(record);
    }
    // Jobs are locked first, so that of two runs that start at once the second sees the first.
    for (&key, records) in &of_jobs {
        let job = &records[0].job;
        let job = (jobs::job_key.eq(key), jobs::name.eq(&*job.name), jobs::labels.eq(labels_column(job)));
        defer!(db, diesel::insert_into(jobs::table).values(job).on_conflict_do_nothing())?;
        lock_job(db, key)?;
    }
    for (key, mut records) in of_jobs {
        records.sort_by_key(|record| order::own_key(&record.id, record.start_ms));
        count_new_runs(db, key, &records)?;
        placing::bring_back_future_runs(db, records[0], db.clock.now_ms())?;
        for (index, record) in records.iter().enumerate() {
            environments::note(db, record)?;
            partitions::store_cron(db, record)?;
            let row =
                StoredRun { key: 0, record: (*record).clone(), deadline_ms: None, counted: Counted::new() }.to_row();
            let place = placing::order_key_sql(db, record, index);
            let order_key = runs::order_key.eq(sql::<BigInt>(&place));
            defer!(db, diesel::insert_into(runs::table).values((&row, order_key)).on_conflict_do_nothing())?;
            mark_if_backfill(db, record)?;
            describe(db, record)?;
        }
        summaries::renew(db, key)?;
        renew_partitions(db, records)?;
    }
    Ok(())
}

/// Adds those of `records` that are not stored yet to their job's count.
fn count_new_runs(db: &mut Db, job_key: i64, records: &[&RunRecord]) -> Result<()> {
    for records in records.chunks(ROWS_AT_ONCE) {
        let ids: Vec<&str> = records.iter().map(|record| &*record.id).collect();
        let stored = runs::table.filter(runs::id.eq_any(&ids)).count().single_value();
        let count = jobs::run_count + ids.len() as i64 - stored;
        defer!(db, diesel::update(jobs::table.find(job_key)).set(jobs::run_count.eq(count)))?;
    }
    Ok(())
}

fn mark_if_backfill(db: &mut Db, record: &RunRecord) -> Result<()> {
    if !record.settings.backfill {
        return Ok(());
    }
    let unmarked = run_marks::table.filter(run_marks::id.eq(&*record.id).and(run_marks::backfill.is_null()));
    defer!(db, diesel::update(unmarked).set(run_marks::backfill.eq(true)))
}

/// Writes the columns that say what a run is of. One that a record lacks stays, as a replayed start may know less.
pub(super) fn describe(db: &mut Db, record: &RunRecord) -> Result<()> {
    let partition = record.partition.as_deref();
    let parent_id = record.parent_id.as_deref().filter(|id| is_plain_id(id));
    if partition.or(parent_id).or(record.version()).is_none() {
        return Ok(());
    }
    let columns = (
        partition.map(|name| run_marks::partition_name.eq(name)),
        partition.map(|name| run_marks::partition_key.eq(partition_key(name))),
        record.version().map(|version| run_marks::version.eq(text::clip(version, text::KEY_LIMIT).into_owned())),
        parent_id.map(|id| run_marks::parent_id.eq(id)),
    );
    defer!(db, diesel::update(run_marks::table.filter(run_marks::id.eq(&*record.id))).set(columns))
}

fn renew_partitions<'a>(db: &mut Db, records: impl IntoIterator<Item = &'a RunRecord>) -> Result<()> {
    let of_runs = records.into_iter().filter_map(|run| Some((job_key(&run.job), run.partition.as_deref()?)));
    BTreeSet::from_iter(of_runs).into_iter().try_for_each(|(job_key, name)| partitions::renew(db, job_key, name))
}

/// Stores a run that was not there, unless another process does so first, and locks it.
pub(crate) fn insert_run(db: &mut Db, record: &RunRecord) -> Result<StoredRun> {
    insert_runs(db, std::slice::from_ref(record))?;
    lock_run(db, &record.id)?.ok_or_else(|| Error::NotInserted(record.id.to_string()))
}

/// Queues the writing of the run, and of what it changes in its job's totals and summary.
pub(crate) fn update_run(db: &mut Db, run: &mut StoredRun) -> Result<()> {
    update_runs(db, std::slice::from_mut(run))
}

/// As [`update_run`], but each job's summary is renewed once.
pub(super) fn update_runs(db: &mut Db, changed: &mut [StoredRun]) -> Result<()> {
    // A run that counts in the totals has ended before, although it may be running again.
    let has_ended = |run: &&StoredRun| run.record.state != State::Running || !run.counted.is_empty();
    let job_keys: BTreeSet<_> = changed.iter().filter(has_ended).map(|run| job_key(&run.record.job)).collect();
    for &key in &job_keys {
        lock_job(db, key)?;
    }
    for run in &mut *changed {
        totals::add(db, run)?;
        withdraw_points_of_failed_names(db, run)?;
        let row = run.to_row();
        mark_if_backfill(db, &run.record)?;
        defer!(db, diesel::update(runs::table.find(run.key)).set(&row))?;
    }
    let ended = Vec::from_iter(changed.iter().filter(has_ended).map(|run| &run.record));
    for record in &ended {
        describe(db, record)?;
    }
    renew_partitions(db, ended)?;
    job_keys.into_iter().try_for_each(|key| summaries::renew(db, key))
}

/// What to do about a task whose row is there already.
#[derive(Clone, Copy)]
enum OnConflict {
    Fail,
    Skip,
}

/// Inserts `tasks`, and the keys of their resume points.
fn insert_tasks(db: &mut Db, run: &StoredRun, tasks: &[&TaskRecord], on_conflict: OnConflict) -> Result<()> {
    let rows: Vec<_> = tasks.iter().map(|task| TaskRow::new(run, task)).collect();
    match on_conflict {
        OnConflict::Fail => defer!(db, diesel::insert_into(tasks::table).values(&rows))?,
        OnConflict::Skip => defer!(db, diesel::insert_into(tasks::table).values(&rows).on_conflict_do_nothing())?,
    }
    // In one order, so that two runs of a job seldom deadlock.
    let keys: BTreeSet<_> = tasks.iter().flat_map(|task| ResumeKeyRow::all_of(&run.record, task)).collect();
    if !keys.is_empty() {
        let keys = Vec::from_iter(keys);
        defer!(db, diesel::insert_into(resume_keys::table).values(&keys).on_conflict_do_nothing())?;
    }
    Ok(())
}

/// Deletes the tasks of the stage attempts that one process has replaced between `before` and `after`.
/// That process's tasks are stored under numbers from `base` on.
pub(super) fn delete_replaced_tasks(
    db: &mut Db,
    run_key: i64,
    base: i64,
    before: &Progress,
    after: &Progress,
) -> Result<()> {
    for stage in &after.stages {
        let first_before = before.stage(&stage.name).map_or(0, |stage| stage.first_task);
        if stage.first_task > first_before {
            let numbers = tasks::number.between(base + signed(first_before), base + signed(stage.first_task) - 1);
            let replaced = tasks::run_key.eq(run_key).and(numbers).and(tasks::stage.eq(&*stage.name));
            defer!(db, diesel::delete(tasks::table.filter(replaced)))?;
        }
    }
    Ok(())
}

/// Stores tasks, which are in the order of their numbers, in the place of any earlier rows of them.
pub(crate) fn replace_tasks(db: &mut Db, run: &StoredRun, tasks: &[&TaskRecord]) -> Result<()> {
    for chunk in chunks(tasks, db.statement_limit()) {
        let numbers = Numbers::of(&chunk.iter().map(|task| signed(task.number)).collect::<Vec<_>>());
        for (first, last) in numbers.ranges {
            delete_tasks(db, run.key, first, last)?;
        }
        if !numbers.scattered.is_empty() {
            let of_run = tasks::table.filter(tasks::run_key.eq(run.key));
            defer!(db, diesel::delete(of_run.filter(tasks::number.eq_any(&numbers.scattered))))?;
        }
        insert_tasks(db, run, chunk, OnConflict::Fail)?;
    }
    Ok(())
}

/// Stores tasks whose run's sequence cannot tell whether they are new. Each replaces only an earlier
/// state of itself: a lower attempt, or the same one while it ran.
pub(super) fn merge_tasks(db: &mut Db, run: &StoredRun, tasks: &[&TaskRecord]) -> Result<()> {
    let of_run = tasks::table.filter(tasks::run_key.eq(run.key));
    let is_earlier = |attempt: u32, duration_us: i64| {
        let ran_less = tasks::state.eq(State::Running.as_str()).and(tasks::duration_us.le(duration_us));
        tasks::attempt.lt(i64::from(attempt)).or(tasks::attempt.eq(i64::from(attempt)).and(ran_less))
    };
    for chunk in chunks(tasks, db.statement_limit()) {
        let mut ended = BTreeMap::<u32, Vec<i64>>::new();
        for task in chunk {
            if task.state == State::Running {
                let this = of_run.filter(tasks::number.eq(signed(task.number)));
                defer!(db, diesel::delete(this.filter(is_earlier(task.attempt, signed(task.duration_us)))))?;
            } else {
                ended.entry(task.attempt).or_default().push(signed(task.number));
            }
        }
        for (attempt, numbers) in ended {
            let earlier = of_run.filter(is_earlier(attempt, i64::MAX));
            let numbers = Numbers::of(&numbers);
            for (first, last) in numbers.ranges {
                defer!(db, diesel::delete(earlier.filter(tasks::number.between(first, last))))?;
            }
            if !numbers.scattered.is_empty() {
                defer!(db, diesel::delete(earlier.filter(tasks::number.eq_any(&numbers.scattered))))?;
            }
        }
        insert_tasks(db, run, chunk, OnConflict::Skip)?;
    }
    Ok(())
}

/// Deletes a run's tasks from the number `first` to the number `last`.
pub(super) fn delete_tasks(db: &mut Db, run_key: i64, first: i64, last: i64) -> Result<()> {
    let of_run = tasks::table.filter(tasks::run_key.eq(run_key));
    defer!(db, diesel::delete(of_run.filter(tasks::number.between(first, last))))
}

/// Keeps a run's tasks from the number `first` to the number `last` from being found as places to resume.
pub(super) fn withdraw_resume_points(db: &mut Db, run_key: i64, first: i64, last: i64) -> Result<()> {
    let these = tasks::table.filter(tasks::run_key.eq(run_key)).filter(tasks::number.between(first, last));
    defer!(db, diesel::update(these).set(tasks::watermark_key.eq(None::<i64>)))
}

/// Tasks of one name are batches of the same work, so the point of one that succeeded may lie beyond one that failed.
pub(super) fn withdraw_points_of_failed_names(db: &mut Db, run: &StoredRun) -> Result<()> {
    if !run.record.commits_despite_tasks() {
        return Ok(());
    }
    let mut keys = BTreeSet::new();
    for (_, stage, name) in unfinished_tasks(db, run.key)? {
        for kind in [ResumeKind::Watermark, ResumeKind::Cursor] {
            keys.insert(watermark_key(&run.record.job, stage.as_deref(), &name, kind));
        }
    }
    for keys in Vec::from_iter(keys).chunks(ROWS_AT_ONCE) {
        let these = tasks::table.filter(tasks::run_key.eq(run.key)).filter(tasks::watermark_key.eq_any(keys));
        defer!(db, diesel::update(these).set(tasks::watermark_key.eq(None::<i64>)))?;
    }
    Ok(())
}

/// The numbers of tasks whose earlier rows are to be deleted.
#[derive(Default)]
struct Numbers {
    /// The first and the last of each long stretch of consecutive ones.
    ranges: Vec<(i64, i64)>,
    scattered: Vec<i64>,
}

impl Numbers {
    fn of(ascending: &[i64]) -> Self {
        let mut numbers = Self::default();
        for stretch in ascending.chunk_by(|number, next| number.checked_add(1) == Some(*next)) {
            match stretch {
                [first, .., last] if stretch.len() >= MIN_RANGE_LEN => numbers.ranges.push((*first, *last)),
                _ => numbers.scattered.extend(stretch),
            }
        }
        numbers
    }
}

/// Splits tasks into as many as fit in one statement.
fn chunks<'a, 't>(tasks: &'a [&'t TaskRecord], statement_limit: usize) -> Vec<&'a [&'t TaskRecord]> {
    // Text may double in JSON, and double again as a hexadecimal literal.
    let weight_limit = WEIGHT_AT_ONCE.min(statement_limit / 4);
    let mut chunks = Vec::new();
    let mut start = 0;
    let mut weight = 0;
    for (index, task) in tasks.iter().enumerate() {
        let task_weight = task.weight();
        let is_full = index - start == ROWS_AT_ONCE || weight + task_weight > weight_limit;
        if is_full && index > start {
            chunks.push(&tasks[start..index]);
            start = index;
            weight = 0;
        }
        weight += task_weight;
    }
    if start < tasks.len() {
        chunks.push(&tasks[start..]);
    }
    chunks
}
