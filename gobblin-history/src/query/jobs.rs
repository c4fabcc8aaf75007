//! Each job's latest runs.
//!
//! A job's row says where its latest runs begin, and on SQLite a summary holds their figures. Both go by `start_ms`
//! and the stored state. So a job is irregular if one of its latest runs is from a wrong clock, past its deadline
//! or a backfill, and such a job's runs are listed instead.

use std::collections::HashMap;
use std::sync::Arc;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Text};
use gobblin_core::model::{RunRecord, State};

use super::listing::{self, ListedRun, Selection};
use super::order::RunOrder;
use super::read::runs_with_keys;
use crate::db::error::HistoryError;
use crate::db::rows::{job_key, unsigned};
use crate::db::runs::RECENT_RUNS;
use crate::db::schema::jobs;
use crate::db::store::Store;
use crate::db::{Db, Dialect, Result, run};

const KEYS_AT_ONCE: usize = 5000;

/// A run, in a list of jobs.
#[derive(Clone, Debug)]
pub struct RunSummary {
    /// Its id. Only [`Store::jobs`] may leave it out.
    pub id: Option<String>,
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
            id: Some(run.id),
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
    /// Its name.
    pub name: String,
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

    fn from_runs(name: String, runs: Vec<ListedRun>) -> Option<Self> {
        let last_success_ms = runs.iter().find(|run| run.is_regular_success()).map(ListedRun::end_ms);
        let mut runs = runs.into_iter().map(RunSummary::from);
        Some(Self { name, last: runs.next()?, earlier: runs.collect(), last_success_ms })
    }
}

#[derive(Clone, QueryableByName)]
pub(crate) struct JobRow {
    #[diesel(sql_type = BigInt)]
    pub job_key: i64,
    #[diesel(sql_type = Text)]
    pub name: String,
    #[diesel(sql_type = BigInt)]
    recent_from_ms: i64,
    #[diesel(sql_type = BigInt)]
    last_start_ms: i64,
}

impl JobRow {
    /// Leaves any run that started before `start_ms` out of the job's latest.
    pub fn since(self, start_ms: Option<i64>) -> Self {
        Self { recent_from_ms: self.recent_from_ms.max(start_ms.unwrap_or(i64::MIN)), ..self }
    }
}

pub(crate) const SELECT_JOBS: &str = "SELECT j.job_key, j.name, j.recent_from_ms, j.last_start_ms";

/// The rows of jobs, with `clauses` after the table's name.
fn job_rows(db: &mut Db, clauses: &str) -> Result<Vec<JobRow>> {
    run!(db, diesel::sql_query(format!("{SELECT_JOBS} FROM gobblin_otel_jobs j {clauses}")) => load::<JobRow>)
}

/// The rows of the jobs with these keys.
pub(crate) fn jobs_with_keys(db: &mut Db, keys: &[i64]) -> Result<Vec<JobRow>> {
    let mut rows = Vec::new();
    for keys in keys.chunks(KEYS_AT_ONCE) {
        let keys: Vec<_> = keys.iter().map(i64::to_string).collect();
        rows.extend(job_rows(db, &format!("WHERE j.job_key IN ({})", keys.join(", ")))?);
    }
    Ok(rows)
}

/// Reads the latest runs of many jobs, as of one moment.
pub(crate) struct JobReader {
    pub order: RunOrder,
    /// The irregular jobs, by their keys.
    pub irregular: HashMap<i64, JobRow>,
}

impl JobReader {
    pub fn new(db: &mut Db) -> Result<Self> {
        let order = RunOrder::read(db, None)?;
        let conditions = vec![
            format!("r.start_ms > {}", order.horizon_ms()),
            format!("r.deadline_ms < {} AND r.start_ms + 0 >= j.recent_from_ms", order.now_ms),
            "r.order_ms >= 0 AND (r.order_ms + 0 >= j.recent_from_ms OR r.start_ms + 0 >= j.recent_from_ms)".into(),
            "r.backfill IS NOT NULL AND r.start_ms + 0 >= j.recent_from_ms".into(),
        ];
        // `CROSS JOIN` and `+ 0` make planners start from these few runs, and not from every job.
        let join = "FROM gobblin_otel_runs r CROSS JOIN gobblin_otel_jobs j WHERE j.job_key = r.job_key + 0";
        let parts: Vec<_> =
            conditions.iter().map(|condition| format!("{SELECT_JOBS} {join} AND {condition}")).collect();
        let rows = run!(db, diesel::sql_query(parts.join(" UNION ")) => load::<JobRow>)?;
        Ok(Self { order, irregular: rows.into_iter().map(|job| (job.job_key, job)).collect() })
    }

    /// The newest `limit` runs of each job, newest first, by the job's key. `limit` is 1 or [`RECENT_RUNS`].
    pub fn latest_runs(&self, db: &mut Db, jobs: &[JobRow], limit: i64) -> Result<HashMap<i64, Vec<ListedRun>>> {
        let mut irregular = Vec::new();
        let mut bounds = Vec::new();
        for job in jobs {
            if self.irregular.contains_key(&job.job_key) {
                irregular.push(job.job_key);
            } else {
                let from_ms = if limit == 1 { job.last_start_ms } else { job.recent_from_ms.max(-i64::MAX) };
                bounds.push((job.job_key, from_ms));
            }
        }
        let mut of_jobs = HashMap::<_, Vec<_>>::new();
        let range_sql = |key: &str, from_ms: &str| format!("r.job_key = {key} AND r.start_ms >= {from_ms}");
        for run in listing::load_ranges(db, &self.order, &bounds, range_sql)? {
            of_jobs.entry(run.job_key).or_default().push(run);
        }
        for (&key, runs) in &mut of_jobs {
            Selection { job_key: Some(key), ..Selection::default() }.arrange(runs);
            runs.truncate(limit as usize);
        }
        let lists = listing::newest_of_jobs(db, &self.order, &irregular, &Selection::default(), limit as u64)?;
        of_jobs.extend(irregular.into_iter().zip(lists));
        Ok(of_jobs)
    }

    /// The summaries of `jobs`, in the same order, with the ids of their runs.
    pub fn summaries(&self, db: &mut Db, jobs: Vec<JobRow>) -> Result<Vec<JobSummary>> {
        let mut of_jobs = self.latest_runs(db, &jobs, RECENT_RUNS)?;
        let summary = |job: JobRow| JobSummary::from_runs(job.name, of_jobs.remove(&job.job_key)?);
        let mut summaries: Vec<_> = jobs.into_iter().filter_map(summary).collect();
        find_older_successes(db, &self.order, &mut summaries)?;
        Ok(summaries)
    }
}

/// Finds the last success of each job that has none among its latest runs.
fn find_older_successes(db: &mut Db, order: &RunOrder, summaries: &mut [JobSummary]) -> Result<()> {
    let may_have_one =
        |job: &&mut JobSummary| job.last_success_ms.is_none() && job.earlier.len() + 1 == RECENT_RUNS as usize;
    let jobs: Vec<_> = summaries.iter_mut().filter(may_have_one).collect();
    let keys: Vec<_> = jobs.iter().map(|job| job_key(&job.name)).collect();
    let is_regular = listing::backfill_sql("r", false);
    let committed = Selection { state: Some(State::Committed), condition: Some(&is_regular), ..Selection::default() };
    let successes = listing::newest_of_jobs(db, order, &keys, &committed, 1)?;
    for (job, successes) in jobs.into_iter().zip(successes) {
        job.last_success_ms = successes.first().map(ListedRun::end_ms);
    }
    Ok(())
}

fn all_summaries(db: &mut Db) -> Result<Vec<JobSummary>> {
    let reader = JobReader::new(db)?;
    let jobs = job_rows(db, "")?;
    let mut summaries = reader.summaries(db, jobs)?;
    summaries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(summaries)
}

fn one_summary(db: &mut Db, name: &str) -> Result<Option<JobSummary>> {
    let selection = Selection { job_key: Some(job_key(name)), ..Selection::default() };
    let order = RunOrder::read(db, selection.job_key)?;
    let runs = listing::newest(db, &order, &selection, RECENT_RUNS as u64)?;
    let mut summary = JobSummary::from_runs(name.into(), runs);
    find_older_successes(db, &order, summary.as_mut_slice())?;
    Ok(summary)
}

fn last_runs(db: &mut Db) -> Result<Vec<Arc<RunRecord>>> {
    let reader = JobReader::new(db)?;
    let jobs = job_rows(db, "")?;
    let (backfills, mut latest): (Vec<_>, Vec<_>) =
        reader.latest_runs(db, &jobs, 1)?.into_values().flatten().partition(|run| run.is_backfill);
    let is_regular = listing::backfill_sql("r", false);
    let regular = Selection { condition: Some(&is_regular), ..Selection::default() };
    let keys: Vec<_> = backfills.iter().map(|run| run.job_key).collect();
    latest.extend(listing::newest_of_jobs(db, &reader.order, &keys, &regular, 1)?.into_iter().flatten());
    let keys: Vec<_> = latest.iter().map(|run| run.position.key).collect();
    let mut found: Vec<_> = runs_with_keys(db, reader.order.now_ms, &keys)?.into_iter().map(|run| run.record).collect();
    found.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

impl Store {
    /// The name of every job, in order.
    pub fn job_names(&mut self) -> Result<Vec<String>, HistoryError> {
        let mut names = self.call(|db| run!(db, jobs::table.select(jobs::name) => load::<String>))?;
        names.sort_unstable();
        Ok(names)
    }

    /// How many jobs have run, and the names of the first `limit` of them, in order.
    pub fn first_job_names(&mut self, limit: u64) -> Result<(u64, Vec<String>), HistoryError> {
        self.call(|db| {
            let all = unsigned(db.number("COUNT(*)", "FROM gobblin_otel_jobs")?);
            // This is the order of bytes, as Rust sorts them.
            let collation = if db.dialect() == Dialect::Postgres { "COLLATE \"C\"" } else { "" };
            let first = job_rows(db, &format!("ORDER BY j.name {collation} LIMIT {}", limit.min(all)))?;
            Ok((all, first.into_iter().map(|job| job.name).collect()))
        })
    }

    /// Those of the jobs with these names that have run, in no order, with the ids of their latest runs.
    pub fn jobs_named(&mut self, names: &[&str]) -> Result<Vec<JobSummary>, HistoryError> {
        let keys: Vec<_> = names.iter().map(|name| job_key(name)).collect();
        self.call(|db| {
            let jobs = jobs_with_keys(db, &keys)?;
            JobReader::new(db)?.summaries(db, jobs)
        })
    }

    /// Every job, by name. It may leave out the ids of runs, which makes it several times as fast.
    pub fn jobs(&mut self) -> Result<Vec<JobSummary>, HistoryError> {
        self.call(all_summaries)
    }

    /// Every job, by name, with the ids of its latest runs.
    pub fn jobs_with_run_ids(&mut self) -> Result<Vec<JobSummary>, HistoryError> {
        self.call(all_summaries)
    }

    /// The job with this name, unless it has no runs.
    pub fn job(&mut self, name: &str) -> Result<Option<JobSummary>, HistoryError> {
        self.call(|db| one_summary(db, name))
    }

    /// Every job's latest run that is no backfill, by the job's name.
    pub fn last_runs(&mut self) -> Result<Vec<Arc<RunRecord>>, HistoryError> {
        self.call(last_runs)
    }
}
