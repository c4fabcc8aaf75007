//! Removes old runs, in short steps that leave room for writers.
//!
//! A run whose tasks hold a resume point keeps its row and those tasks, as the watermark is found by joining the two.
//! A run that holds the job's own resume point keeps its row.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::Bool;
use gobblin_core::model::{JobId, State};
use serde::{Deserialize, Serialize};

use super::logs;
use crate::db::alerts::read_alert;
use crate::db::error::HistoryError;
use crate::db::order::{CLOCK_TOLERANCE_MS, first_key_at};
use crate::db::partitions::OldCommits;
use crate::db::rows::job_key;
use crate::db::runs::lock_job;
use crate::db::schema::{deadlines, job_alerts, jobs, runs, step_attempts, tasks, workers};
use crate::db::store::Store;
use crate::db::tasks::ResumeKind;
use crate::db::{Db, Result, defer, run, summaries};
use crate::query::listing::{self, ListedRun, Selection};
use crate::query::resume::stored::{holders, job_holder};

/// The most that one step goes through. A step is one transaction, and takes a few round trips.
const RUNS_AT_ONCE: i64 = 200;
const TASKS_AT_ONCE: i64 = 2000;

/// What to remove.
#[derive(Debug)]
pub struct Pruning<'a> {
    /// The job whose runs they are.
    pub job: &'a JobId,
    /// Runs that ended longer ago than this.
    pub older_than: Duration,
    /// Only count them.
    pub dry_run: bool,
}

/// What was removed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pruned {
    /// Runs.
    pub runs: u64,
    /// Their tasks, and the tasks that kept runs no longer need.
    pub tasks: u64,
    /// Old runs that are still needed.
    pub kept: u64,
}

/// How far pruning has come through a job's runs, which it takes by their start and id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The start and the id of the last run that is done.
    pub last_done: Option<(i64, String)>,
    /// The next run, if it has too many tasks for one step and some of them are done.
    unfinished: Option<UnfinishedRun>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct UnfinishedRun {
    key: i64,
    last_number: i64,
    has_resume_point: bool,
}

/// What one step did.
#[derive(Default)]
pub(super) struct Step {
    pub pruned: Pruned,
    /// Where the next step begins.
    pub cursor: Cursor,
    /// Whether there may be more old runs.
    pub has_more: bool,
}

#[derive(Queryable)]
struct OldRun {
    key: i64,
    id: String,
    start_ms: i64,
    tasks: i64,
}

#[derive(Queryable)]
struct OldTask {
    run_key: i64,
    number: i64,
    watermark_key: Option<i64>,
}

/// The tasks of one run that a step has gone through.
#[derive(Default)]
struct RunTasks {
    kept: Vec<i64>,
    removed: Vec<i64>,
}

/// Prunes one job.
pub(super) struct Pruner {
    job_key: i64,
    /// Runs that ended before this time are old.
    pub cutoff_ms: i64,
    horizon_ms: i64,
    /// The job's last two runs, newest first. The last is kept.
    pub latest: Vec<ListedRun>,
    /// The job's last run, the last run and the last success that are no backfills, and the runs of its open alerts.
    kept_whole: Vec<i64>,
    /// The runs that hold the job's own watermark and cursor.
    job_holders: Vec<i64>,
    dry_run: bool,
}

impl Pruner {
    pub fn new(db: &mut Db, pruning: &Pruning<'_>) -> Result<Self> {
        let job_key = job_key(pruning.job);
        let now = db.request_now()?;
        let of_job = Selection { job_key: Some(job_key), ..Selection::default() };
        let latest = listing::newest(db, &of_job, 2)?;
        let mut kept_whole = Vec::from_iter(latest.first().map(|last| last.position.key));
        for state in [None, Some(State::Committed)] {
            let regular = Selection { state, is_regular: true, ..of_job.clone() };
            kept_whole.extend(listing::newest(db, &regular, 1)?.first().map(|run| run.position.key));
        }
        kept_whole.extend(runs_of_open_alerts(db, job_key)?);
        let mut job_holders = Vec::new();
        for kind in [ResumeKind::Watermark, ResumeKind::Cursor] {
            job_holders.extend(job_holder(db, job_key, kind)?.map(|run| run.position.key));
        }
        let now_ms = db.row(now)?;
        Ok(Self {
            job_key,
            cutoff_ms: now_ms.saturating_sub(pruning.older_than.as_millis().try_into().unwrap_or(i64::MAX)),
            horizon_ms: now_ms + CLOCK_TOLERANCE_MS,
            latest,
            kept_whole,
            job_holders,
            dry_run: pruning.dry_run,
        })
    }

    /// The next old runs that are not live.
    fn old_runs(&self, db: &mut Db, cursor: &Cursor) -> Result<Vec<OldRun>> {
        let Self { cutoff_ms, horizon_ms, .. } = *self;
        let (after_ms, after_id) = cursor.last_done.clone().unwrap_or((i64::MIN, String::new()));
        // These are written as expressions, so that no planner prefers another index to that of the job's starts.
        let is_removable = format!(
            "COALESCE(state, '') <> 'RUNNING' AND COALESCE(deadline_ms, 0) = 0 \
             AND start_ms + duration_ms < {cutoff_ms} AND order_key + 0 NOT BETWEEN {} AND {}",
            first_key_at(cutoff_ms),
            first_key_at(horizon_ms)
        );
        let old = runs::table
            .select((runs::run_key, runs::id, runs::start_ms, runs::tasks))
            .filter(runs::job_key.eq(self.job_key))
            .filter(runs::start_ms.between(after_ms, cutoff_ms))
            .filter((runs::start_ms + 0).gt(after_ms).or(runs::id.gt(&after_id)))
            .filter(sql::<Bool>(&is_removable))
            .order((runs::start_ms, runs::id))
            .limit(RUNS_AT_ONCE);
        run!(db, old.clone() => load::<OldRun>)
    }

    /// Goes through the next old runs, or through a part of one large run.
    pub fn step(&self, db: &mut Db, cursor: &Cursor) -> Result<Step> {
        let mut old = self.old_runs(db, cursor)?;
        let fitting = fitting_runs(&old);
        let has_more = fitting < old.len() || old.len() == RUNS_AT_ONCE as usize;
        old.truncate(fitting);
        let last_done = old.last().map(|last| (last.start_ms, last.id.clone())).or(cursor.last_done.clone());
        let mut step = Step { cursor: Cursor { last_done, unfinished: None }, has_more, pruned: Pruned::default() };
        old.retain(|run| !self.kept_whole.contains(&run.key));
        step.pruned.kept = (fitting - old.len()) as u64;
        let Some(first) = old.first() else { return Ok(step) };

        let resumed = cursor.unfinished.filter(|unfinished| unfinished.key == first.key && fitting == 1);
        let limit = if fitting == 1 { TASKS_AT_ONCE } else { i64::MAX };
        let commits = OldCommits::request(db, &Vec::from_iter(old.iter().map(|run| run.key)))?;
        let old_tasks = tasks_of(db, &old, resumed.map_or(-1, |resumed| resumed.last_number), limit)?;
        let of_runs = split_tasks(db, &old_tasks)?;
        step.pruned.tasks = of_runs.values().map(|tasks| tasks.removed.len() as u64).sum();
        let has_resume_point = |run: &OldRun| {
            self.job_holders.contains(&run.key)
                || resumed.is_some_and(|resumed| resumed.has_resume_point)
                || of_runs.get(&run.key).is_some_and(|tasks| !tasks.kept.is_empty())
        };
        let mut finished = &old[..];
        if let Some(last) = old_tasks.last()
            && old_tasks.len() as i64 == limit
        {
            let unfinished =
                UnfinishedRun { key: first.key, last_number: last.number, has_resume_point: has_resume_point(first) };
            step.cursor = Cursor { last_done: cursor.last_done.clone(), unfinished: Some(unfinished) };
            step.has_more = true;
            finished = &[];
        }
        let removed: Vec<_> = finished.iter().filter(|run| !has_resume_point(run)).map(|run| run.key).collect();
        step.pruned.runs = removed.len() as u64;
        step.pruned.kept += (finished.len() - removed.len()) as u64;
        if !self.dry_run {
            let keys: Vec<_> = finished.iter().map(|run| run.key).collect();
            logs::remove(db, &keys)?;
            db.transaction(|db| {
                lock_job(db, self.job_key)?;
                commits.remember(db, self.job_key, &removed)?;
                trim_tasks(db, &of_runs, &removed)?;
                self.remove(db, finished, &removed)
            })?;
        }
        Ok(step)
    }

    /// Removes the workers of the `finished` runs, all of those among them that have `removed_keys`, and old past alerts
    /// and deadlines.
    fn remove(&self, db: &mut Db, finished: &[OldRun], removed_keys: &[i64]) -> Result<()> {
        if finished.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = finished.iter().map(|run| run.key).collect();
        let past = job_alerts::job_key.eq(self.job_key).and(job_alerts::resolved_ms.lt(self.cutoff_ms));
        defer!(db, diesel::delete(job_alerts::table.filter(past)))?;
        let passed = deadlines::job_key.eq(self.job_key).and(deadlines::due_ms.lt(self.cutoff_ms));
        defer!(db, diesel::delete(deadlines::table.filter(passed)))?;
        defer!(db, diesel::delete(workers::table.filter(workers::run_key.eq_any(&keys))))?;
        defer!(db, diesel::delete(step_attempts::table.filter(step_attempts::run_key.eq_any(&keys))))?;
        if !removed_keys.is_empty() {
            defer!(db, diesel::delete(tasks::table.filter(tasks::run_key.eq_any(removed_keys))))?;
            let removed = runs::table.filter(runs::run_key.eq_any(removed_keys));
            let left = jobs::run_count - removed.clone().count().single_value();
            defer!(db, diesel::update(jobs::table.find(self.job_key)).set(jobs::run_count.eq(left)))?;
            defer!(db, diesel::delete(removed))?;
            // A run from a wrong clock may have a start in the future.
            let starts_ms = finished.iter().filter(|run| removed_keys.contains(&run.key)).map(|run| run.start_ms);
            let latest_ms = starts_ms.max().map_or(self.cutoff_ms, |start_ms| start_ms.min(self.cutoff_ms));
            let is_earlier = jobs::pruned_start_ms.is_null().or(jobs::pruned_start_ms.lt(latest_ms));
            defer!(
                db,
                diesel::update(jobs::table.find(self.job_key).filter(is_earlier))
                    .set(jobs::pruned_start_ms.eq(latest_ms))
            )?;
            summaries::renew(db, self.job_key)?;
        }
        Ok(())
    }
}

/// The keys of the runs that have opened the job's open alerts, and of the last to raise each.
fn runs_of_open_alerts(db: &mut Db, job_key: i64) -> Result<Vec<i64>> {
    let open = job_alerts::table.filter(job_alerts::job_key.eq(job_key).and(job_alerts::resolved_ms.is_null()));
    let mut ids = Vec::new();
    for detail in run!(db, open.select(job_alerts::detail) => load::<String>)? {
        let alert = read_alert(&detail)?;
        ids.extend([alert.opened_by, alert.latest.run_id].into_iter().flatten().map(|id| id.to_string()));
    }
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    run!(db, runs::table.filter(runs::id.eq_any(&ids)).select(runs::run_key) => load::<i64>)
}

/// How many of the first runs fit in one step. A run that is too large for one has its steps to itself.
fn fitting_runs(runs: &[OldRun]) -> usize {
    let mut tasks = 0_i64;
    for (index, run) in runs.iter().enumerate() {
        tasks = tasks.saturating_add(run.tasks);
        if tasks >= TASKS_AT_ONCE {
            return index.max(1);
        }
    }
    runs.len()
}

fn tasks_of(db: &mut Db, runs: &[OldRun], after_number: i64, limit: i64) -> Result<Vec<OldTask>> {
    let keys: Vec<_> = runs.iter().map(|run| run.key).collect();
    let wanted = tasks::table
        .select((tasks::run_key, tasks::number, tasks::watermark_key))
        .filter(tasks::run_key.eq_any(&keys))
        .filter(tasks::number.gt(after_number))
        .order((tasks::run_key, tasks::number))
        .limit(limit);
    run!(db, wanted.clone() => load::<OldTask>)
}

/// Parts each run's tasks into those that hold a resume point and the rest.
fn split_tasks(db: &mut Db, tasks: &[OldTask]) -> Result<BTreeMap<i64, RunTasks>> {
    let holders = holders_among(db, tasks)?;
    let mut of_runs = BTreeMap::<_, RunTasks>::new();
    for task in tasks {
        let of_run = of_runs.entry(task.run_key).or_default();
        if task.watermark_key.is_some_and(|key| holders.contains(&(key, task.run_key))) {
            of_run.kept.push(task.number);
        } else {
            of_run.removed.push(task.number);
        }
    }
    Ok(of_runs)
}

/// Pairs each watermark key of `tasks` with the keys of the runs that may hold its resume point.
fn holders_among(db: &mut Db, tasks: &[OldTask]) -> Result<HashSet<(i64, i64)>> {
    let with_watermarks: Vec<_> = tasks.iter().filter(|task| task.watermark_key.is_some()).collect();
    let run_keys: HashSet<_> = with_watermarks.iter().map(|task| task.run_key.to_string()).collect();
    let numbers = with_watermarks.iter().map(|task| task.number);
    let (Some(lowest), Some(highest)) = (numbers.clone().min(), numbers.max()) else { return Ok(HashSet::new()) };
    let keys = format!(
        "SELECT DISTINCT watermark_key + 0 AS watermark_key FROM gobblin_otel_tasks WHERE run_key IN ({}) \
         AND number BETWEEN {lowest} AND {highest} AND watermark_key + 0 IS NOT NULL",
        Vec::from_iter(run_keys).join(", ")
    );
    let of_cursors = format!("{keys} AND resume_cursor IS NOT NULL");
    holders(db, &[(ResumeKind::Watermark, keys), (ResumeKind::Cursor, of_cursors)])
}

/// Removes the needless tasks of the runs that are not removed in this step.
fn trim_tasks(db: &mut Db, of_runs: &BTreeMap<i64, RunTasks>, removed_keys: &[i64]) -> Result<()> {
    for (key, RunTasks { removed, .. }) in of_runs {
        if !removed.is_empty() && !removed_keys.contains(key) {
            let needless = tasks::table.filter(tasks::run_key.eq(key)).filter(tasks::number.eq_any(removed));
            defer!(db, diesel::delete(needless.clone()))?;
        }
    }
    Ok(())
}

impl Store {
    /// Removes all of a job's old runs, and tells `report` the sum so far after each step. It keeps live runs, those
    /// of open alerts, the last run and the last success. Of any other run, only a resume point stays.
    pub fn prune(&mut self, pruning: &Pruning<'_>, mut report: impl FnMut(&Pruned)) -> Result<Pruned, HistoryError> {
        let mut sum = Pruned::default();
        let Some(pruner) = self.call(|db| Pruner::new(db, pruning).map(Some))? else { return Ok(sum) };
        let mut cursor = Cursor::default();
        loop {
            let step = self.call(|db| pruner.step(db, &cursor))?;
            sum.runs += step.pruned.runs;
            sum.tasks += step.pruned.tasks;
            sum.kept += step.pruned.kept;
            report(&sum);
            if !step.has_more {
                return Ok(sum);
            }
            cursor = step.cursor;
        }
    }
}
