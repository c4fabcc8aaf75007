//! Each job's latest runs, from the summary in its row.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{JobFilter, JobId, RunRecord, State};

use super::job_ids::job_keys;
use super::listing::{self, ListedRun, Selection};
use super::order::date_future_runs;
use super::read::{RunRef, keys_with_stages, runs_with_keys};
use crate::db::error::HistoryError;
use crate::db::rows::{job_key, read_job_id};
use crate::db::schema::jobs;
use crate::db::store::Store;
use crate::db::summaries::{RECENT_RUNS, RunFigures};
use crate::db::{Db, Result, request};

const KEYS_AT_ONCE: usize = 5000;

/// A run, in a list of jobs.
#[derive(Clone, Debug)]
pub struct RunSummary {
    key: i64,
    /// Its id.
    pub id: String,
    /// Its state.
    pub state: State,
    /// Its start by its own clock, in epoch milliseconds.
    pub start_ms: i64,
    /// Its start, put right if its clock was wrong. It is 0 if nothing says when it really started.
    pub order_ms: i64,
    /// Its duration.
    pub duration_ms: u64,
    /// Its records.
    pub records: u64,
    /// Its bytes.
    pub bytes: u64,
    /// Whether it redoes old work.
    pub is_backfill: bool,
    /// Whether it failed by the death of its process.
    pub is_lost: bool,
}

impl From<ListedRun> for RunSummary {
    fn from(run: ListedRun) -> Self {
        Self {
            key: run.position.key,
            id: run.id,
            state: run.state,
            start_ms: run.start_ms,
            order_ms: run.position.time_ms,
            duration_ms: run.duration_ms,
            records: run.records,
            bytes: run.bytes,
            is_backfill: run.is_backfill,
            is_lost: run.is_lost,
        }
    }
}

/// A job, in a list of jobs.
#[derive(Clone, Debug)]
pub struct JobSummary {
    pub id: JobId,
    /// Its latest run.
    pub last: RunSummary,
    /// The runs just before that, newest first.
    pub earlier: Vec<RunSummary>,
    /// The end of its latest committed run that is no backfill, in epoch milliseconds, put right as [`RunSummary::order_ms`] is.
    pub last_success_ms: Option<i64>,
}

impl JobSummary {
    /// Its latest runs, newest first.
    pub fn recent(&self) -> impl DoubleEndedIterator<Item = &RunSummary> + Clone {
        [&self.last].into_iter().chain(&self.earlier)
    }

    fn new(job: ListedJob) -> Option<Self> {
        let last_success_ms = job.last_success.as_ref().map(ListedRun::end_ms);
        let mut runs = job.recent.into_iter().map(RunSummary::from);
        Some(Self { id: job.id, last: runs.next()?, earlier: runs.collect(), last_success_ms })
    }
}

/// A job and its latest runs.
pub(crate) struct ListedJob {
    pub key: i64,
    pub id: JobId,
    /// Up to [`RECENT_RUNS`], newest first.
    pub recent: Vec<ListedRun>,
    /// Its last committed run that is no backfill.
    pub last_success: Option<ListedRun>,
}

#[derive(Queryable)]
struct JobRow {
    key: i64,
    name: String,
    labels: Option<String>,
    recent: Option<String>,
    last_success: Option<String>,
}

impl JobRow {
    fn id(&self) -> Result<JobId> {
        read_job_id(self.name.clone(), self.labels.as_deref())
    }

    /// Its latest runs and its last success, unless its summary is missing or does not tell. `unfinished` runs are more recent than it.
    fn runs(&self, unfinished: &HashMap<i64, ListedRun>, now_ms: i64) -> Option<(Vec<ListedRun>, Option<ListedRun>)> {
        let read = |line| {
            let run = RunFigures::parse(self.key, line)?;
            Some(unfinished.get(&run.run_key).cloned().unwrap_or_else(|| ListedRun::new(run, now_ms)))
        };
        let mut recent: Vec<_> = self.recent.as_ref()?.lines().map(read).collect::<Option<_>>()?;
        Selection::default().arrange(&mut recent);
        // A run may have committed by passing its deadline, which no writer has seen.
        let last_success = match (recent.iter().find(|run| run.is_regular_success()), &self.last_success) {
            (Some(run), _) => Some(run.clone()),
            (None, Some(line)) => Some(read(line).filter(ListedRun::is_regular_success)?),
            (None, None) => None,
        };
        Some((recent, last_success))
    }
}

/// The jobs with these keys, or all, in no order. It takes one round trip.
pub(crate) fn read_jobs(db: &mut Db, keys: Option<&[i64]>) -> Result<Vec<ListedJob>> {
    let rows = jobs::table.select((jobs::job_key, jobs::name, jobs::labels, jobs::recent, jobs::last_success));
    let mut requests = Vec::new();
    match keys {
        None => requests.push(request!(db, rows => JobRow)?),
        Some([]) => return Ok(Vec::new()),
        Some(keys) => {
            for keys in keys.chunks(KEYS_AT_ONCE) {
                requests.push(request!(db, rows.filter(jobs::job_key.eq_any(keys)) => JobRow)?);
            }
        }
    }
    let now = db.request_now()?;
    let only_key = keys.filter(|keys| keys.len() == 1).map(|keys| keys[0]);
    let unfinished = listing::load(db, &[listing::unfinished(only_key)])?;
    let unfinished: HashMap<_, _> = unfinished.into_iter().map(|run| (run.position.key, run)).collect();
    let now_ms = db.row(now)?;

    let (mut jobs, mut unsummarized) = (Vec::new(), Vec::new());
    for request in requests {
        for row in db.rows(request)? {
            match row.runs(&unfinished, now_ms) {
                Some((recent, last_success)) => {
                    jobs.push(ListedJob { key: row.key, id: row.id()?, recent, last_success })
                }
                None => unsummarized.push(row),
            }
        }
    }
    let runs = jobs.iter_mut().flat_map(|job| job.recent.iter_mut().chain(&mut job.last_success));
    date_future_runs(db, runs.map(|run| &mut run.position))?;
    jobs.extend(list_runs_of(db, unsummarized)?);
    Ok(jobs)
}

/// Works out what the summaries of these jobs would say.
fn list_runs_of(db: &mut Db, rows: Vec<JobRow>) -> Result<Vec<ListedJob>> {
    let keys: Vec<_> = rows.iter().map(|row| row.key).collect();
    let recent = listing::newest_of_jobs(db, &keys, &Selection::default(), RECENT_RUNS as u64)?;
    let committed = Selection { state: Some(State::Committed), is_regular: true, ..Selection::default() };
    let successes = listing::newest_of_jobs(db, &keys, &committed, 1)?;
    let mut jobs = Vec::new();
    for ((row, recent), mut successes) in rows.into_iter().zip(recent).zip(successes) {
        jobs.push(ListedJob { key: row.key, id: row.id()?, recent, last_success: successes.pop() });
    }
    Ok(jobs)
}

/// The last run of each of these jobs, or of all, that is no backfill, and that has ended if it `must_have_ended`.
pub(super) fn last_regular_runs(
    db: &mut Db,
    keys: Option<&[i64]>,
    must_have_ended: bool,
) -> Result<Vec<Arc<RunRecord>>> {
    let is_wanted = |run: &&ListedRun| !(run.is_backfill || must_have_ended && run.state == State::Running);
    let (mut run_keys, mut further_back) = (Vec::new(), Vec::new());
    for job in read_jobs(db, keys)? {
        match job.recent.iter().find(is_wanted) {
            Some(run) => run_keys.push(run.position.key),
            None if job.recent.len() == RECENT_RUNS => further_back.push(job.key),
            None => {}
        }
    }
    let has_ended = format!("r.state <> 'RUNNING' OR r.deadline_ms + 0 < {}", db.dialect().now());
    let regular =
        Selection { is_regular: true, condition: must_have_ended.then_some(&has_ended), ..Selection::default() };
    run_keys
        .extend(listing::newest_of_jobs(db, &further_back, &regular, 1)?.iter().flatten().map(|run| run.position.key));
    Ok(runs_with_keys(db, &run_keys)?.into_iter().map(|run| run.record).collect())
}

pub(super) fn summaries(db: &mut Db, keys: Option<&[i64]>) -> Result<Vec<JobSummary>> {
    let mut summaries: Vec<_> = read_jobs(db, keys)?.into_iter().filter_map(JobSummary::new).collect();
    summaries.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    Ok(summaries)
}

impl Store {
    /// Those of these jobs that have run, in order.
    pub fn jobs_among(&mut self, jobs: &[JobId]) -> Result<Vec<JobSummary>, HistoryError> {
        let keys: Vec<_> = jobs.iter().map(job_key).collect();
        self.call(|db| summaries(db, Some(&keys)))
    }

    /// The jobs that `filter` picks, in order.
    pub fn jobs(&mut self, filter: &JobFilter) -> Result<Vec<JobSummary>, HistoryError> {
        self.call(|db| {
            let keys = job_keys(db, filter)?;
            summaries(db, keys.as_deref())
        })
    }

    /// This job, unless it has no runs.
    pub fn job(&mut self, job: &JobId) -> Result<Option<JobSummary>, HistoryError> {
        Ok(self.jobs(&job.into())?.pop())
    }

    /// The whole records of these runs, in the same order. Any that has been pruned since is left out.
    pub fn whole_runs(&mut self, runs: &[&RunSummary]) -> Result<Vec<RunRef>, HistoryError> {
        let keys: Vec<_> = runs.iter().map(|run| run.key).collect();
        let mut found = self.call(|db| runs_with_keys(db, &keys))?;
        // A new run may have got the key of a pruned one.
        let ids: HashSet<_> = runs.iter().map(|run| run.id.as_str()).collect();
        found.retain(|run| ids.contains(&*run.record.id));
        Ok(found)
    }

    /// The ids of those last runs of `jobs` whose records are the sum of several stages'.
    pub fn summed_last_runs(&mut self, jobs: &[JobSummary]) -> Result<HashSet<Arc<str>>, HistoryError> {
        let keys: Vec<_> = jobs.iter().filter(|job| job.last.records > 0).map(|job| job.last.key).collect();
        let staged = self.call(|db| {
            let keys = keys_with_stages(db, &keys)?;
            runs_with_keys(db, &keys)
        })?;
        let summed = staged.iter().filter(|run| run.record.progress.has_summed_records());
        Ok(summed.map(|run| run.record.id.clone()).collect())
    }

    /// Every job's latest run that is no backfill, by the job's name.
    pub fn last_runs(&mut self) -> Result<Vec<Arc<RunRecord>>, HistoryError> {
        let mut runs = self.call(|db| last_regular_runs(db, None, false))?;
        runs.sort_unstable_by(|a, b| a.job.cmp(&b.job));
        Ok(runs)
    }
}
