//! Removes old runs, in short steps that leave room for writers.

use std::time::Duration;

use diesel::prelude::*;
use gobblin_core::model::State;

use crate::db::error::HistoryError;
use crate::db::rows::{job_key, signed, unsigned};
use crate::db::schema::{alerts, runs, tasks, workers};
use crate::db::store::Store;
use crate::db::{Db, Result, run};
use crate::query::read::{last_success, last_watermark};

const RUNS_AT_ONCE: i64 = 200;
const TASKS_AT_ONCE: i64 = 10_000;

/// What to remove.
#[derive(Debug)]
pub struct Pruning<'a> {
    /// The job whose runs they are.
    pub job: &'a str,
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
    /// Their tasks.
    pub tasks: u64,
    /// Old runs that are still needed.
    pub kept: u64,
}

#[derive(Queryable)]
struct Candidate {
    key: i64,
    id: String,
    start_ms: i64,
    tasks: i64,
}

impl Store {
    /// Removes a job's old runs while `go_on` agrees. It keeps live runs, those with mail still due,
    /// the last run and the last success, and the runs that hold a task's last committed watermark.
    pub fn prune(
        &mut self,
        pruning: &Pruning<'_>,
        mut go_on: impl FnMut(&Pruned) -> bool,
    ) -> std::result::Result<Pruned, HistoryError> {
        let cutoff_ms = self.call(Db::now)? - signed(pruning.older_than.as_millis() as u64);
        let (mut pruned, mut after, mut anchors) = (Pruned::default(), (i64::MIN, 0), None);
        loop {
            let batch = self.call(|db| candidates(db, pruning.job, cutoff_ms, after))?;
            for run in &batch {
                after = (run.start_ms, run.key);
                if self.call(|db| is_needed(db, pruning.job, run, &mut anchors))? {
                    pruned.kept += 1;
                    continue;
                }
                while !pruning.dry_run && !self.call(|db| remove_some(db, pruning.job, run))? {
                    if !go_on(&pruned) {
                        return Ok(pruned);
                    }
                }
                pruned.runs += 1;
                pruned.tasks += unsigned(run.tasks);
                if !go_on(&pruned) {
                    return Ok(pruned);
                }
            }
            if batch.len() < RUNS_AT_ONCE as usize {
                return Ok(pruned);
            }
        }
    }
}

fn candidates(db: &mut Db, job: &str, cutoff_ms: i64, (after_ms, after_key): (i64, i64)) -> Result<Vec<Candidate>> {
    let old = runs::table
        .select((runs::run_key, runs::id, runs::start_ms, runs::tasks))
        .filter(
            runs::start_ms
                .between(after_ms, cutoff_ms)
                .and(runs::start_ms.gt(after_ms).or(runs::run_key.gt(after_key))),
        )
        .filter(runs::job_key.eq(job_key(job)))
        .filter((runs::start_ms + runs::duration_ms).lt(cutoff_ms))
        .filter(runs::state.ne(State::Running.as_str()).and(runs::deadline_ms.is_null()).and(runs::mail_due.eq(false)))
        .order((runs::start_ms, runs::run_key))
        .limit(RUNS_AT_ONCE);
    run!(db, old => load::<Candidate>)
}

/// `anchors` remembers the job's last run, which holds its rules, and its last success.
fn is_needed(db: &mut Db, job: &str, run: &Candidate, anchors: &mut Option<[Option<i64>; 2]>) -> Result<bool> {
    if anchors.is_none() {
        let of_job = runs::table.filter(runs::job_key.eq(job_key(job))).select(runs::run_key);
        let last = run!(db, of_job.order((runs::start_ms.desc(), runs::id.desc())).limit(1) => load::<i64>)?.pop();
        *anchors = Some([last, last_success(db, job)?.map(|success| success.key)]);
    }
    if anchors.is_some_and(|anchors| anchors.contains(&Some(run.key))) {
        return Ok(true);
    }
    let with_watermarks = tasks::table.filter(tasks::run_key.eq(run.key).and(tasks::watermark_key.is_not_null()));
    for key in
        run!(db, with_watermarks.select(tasks::watermark_key).distinct() => load::<Option<i64>>)?.into_iter().flatten()
    {
        if last_watermark(db, key)?.is_some_and(|(holder, _)| holder == run.key) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Removes some of a run's tasks, or the rest with the run. Returns whether it is gone.
fn remove_some(db: &mut Db, job: &str, old: &Candidate) -> Result<bool> {
    let key = old.key;
    db.transaction(|db| {
        let of_run = tasks::table.filter(tasks::run_key.eq(key));
        let end =
            run!(db, of_run.select(tasks::number).order(tasks::number).limit(1).offset(TASKS_AT_ONCE) => load::<i64>)?
                .pop();
        run!(db, diesel::delete(of_run.filter(tasks::number.le(end.map_or(i64::MAX, |end| end - 1)))) => execute)?;
        if end.is_none() {
            // Earlier alerts go too, or one might outlive the recovery that answered it.
            let earlier = alerts::job_key.eq(job_key(job)).and(alerts::sent_ms.lt(old.start_ms));
            run!(db, diesel::delete(alerts::table.filter(earlier)) => execute)?;
            run!(db, diesel::delete(alerts::table.filter(alerts::run_id.eq(&old.id))) => execute)?;
            run!(db, diesel::delete(workers::table.filter(workers::run_key.eq(key))) => execute)?;
            run!(db, diesel::delete(runs::table.find(key)) => execute)?;
        }
        Ok(end.is_none())
    })
}
