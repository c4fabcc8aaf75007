//! What the runs of a span of time add up to. Backfills are left out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool, Nullable, Text};
use gobblin_core::model::{JobFilter, JobId};
use gobblin_core::settings::Settings;
use gobblin_core::support::statistics::{median, percentile};

use super::alerts::survey::survey;
use super::job_ids::{job_ids, job_keys, keys_sql};
use super::listing::backfill_sql;
use super::timeliness::{self, Deadlines};
use crate::db::error::HistoryError;
use crate::db::rows::{job_key, read_job_id, unsigned};
use crate::db::schema::{runs, tasks};
use crate::db::store::Store;
use crate::db::{Db, Dialect, Result, request, run};

/// Tasks are looked for among so many of the latest runs.
const MAX_RUNS_SEARCHED: i64 = 10_000;
/// No index finds the tasks that were retried, so the search for them goes through so many tasks at most.
const MAX_TASKS_SEARCHED: u64 = 200_000;
const RUNS_AT_ONCE: usize = 2000;

/// The middle and the high end of some figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    /// The median.
    pub median: u64,
    /// The least figure that 95% of them do not exceed.
    pub p95: u64,
}

impl Spread {
    /// `None` if there are no figures.
    pub fn of(figures: &[u64]) -> Option<Self> {
        Some(Self { median: median(figures.iter().copied())?, p95: percentile(figures.iter().copied(), 95)? })
    }
}

/// The runs of one job.
#[derive(Clone, Debug, Default)]
pub struct JobStats {
    pub job: JobId,
    /// Those that committed.
    pub committed: u64,
    /// Those that failed or were lost.
    pub failed: u64,
    /// Those that were cancelled.
    pub cancelled: u64,
    /// Those that have not ended.
    pub running: u64,
    /// The durations of those that committed, in milliseconds.
    pub duration_ms: Option<Spread>,
    /// Their records.
    pub records: Option<Spread>,
    /// The expected starts that no run has made, if it has a schedule.
    pub missed_starts: Option<u64>,
    pub deadlines: Option<Deadlines>,
    /// The milliseconds from each failure to the commit that made it good.
    pub recoveries_ms: Vec<u64>,
}

impl JobStats {
    /// All its runs.
    pub fn runs(&self) -> u64 {
        self.committed + self.failed + self.cancelled + self.running
    }

    /// The share that committed, from 0 to 1, of the runs that have ended and the starts that were missed.
    pub fn success_share(&self) -> Option<f64> {
        let ended = self.runs() - self.running + self.missed_starts.unwrap_or(0);
        (ended > 0).then(|| self.committed as f64 / ended as f64)
    }

    /// Reads what [`figures_sql`] gives for each of a job's runs.
    fn from_figures(runs: impl Iterator<Item = [i64; 2]>) -> Self {
        let mut stats = Self::default();
        let (mut durations, mut records) = (Vec::new(), Vec::new());
        for [duration_or_state, count] in runs {
            match duration_or_state {
                0.. => {
                    durations.push(unsigned(duration_or_state));
                    records.push(unsigned(count));
                }
                -1 => stats.running += 1,
                -2 => stats.cancelled += 1,
                _ => stats.failed += 1,
            }
        }
        let committed = durations.len() as u64;
        Self { committed, duration_ms: Spread::of(&durations), records: Spread::of(&records), ..stats }
    }
}

/// A task that has failed or been retried.
#[derive(Clone, Debug, Default)]
pub struct TaskTrouble {
    pub job: JobId,
    /// The name of its stage.
    pub stage: Option<String>,
    /// Its name.
    pub name: String,
    /// How often its last attempt failed.
    pub failures: u64,
    /// How many further attempts it has taken.
    pub retries: u64,
}

/// The tasks that fail or are retried most.
#[derive(Debug, Default)]
pub struct TroubledTasks {
    /// The worst first.
    pub tasks: Vec<TaskTrouble>,
    /// Whether only the latest of the runs were searched.
    pub is_partial: bool,
}

/// SQL for a committed run's duration, or else a negative number for its state.
fn figures_sql(now_ms: i64) -> String {
    format!(
        "CASE CASE WHEN r.deadline_ms < {now_ms} THEN COALESCE(r.deadline_state, 'FAILED') ELSE r.state END \
         WHEN 'COMMITTED' THEN r.duration_ms WHEN 'RUNNING' THEN -1 WHEN 'CANCELLED' THEN -2 ELSE -3 END"
    )
}

#[derive(QueryableByName)]
struct PackedRuns {
    #[diesel(sql_type = BigInt)]
    job_key: i64,
    #[diesel(sql_type = Nullable<Text>)]
    figures: Option<String>,
}

#[derive(QueryableByName)]
struct OneRun {
    #[diesel(sql_type = BigInt)]
    job_key: i64,
    #[diesel(sql_type = BigInt)]
    figure: i64,
    #[diesel(sql_type = BigInt)]
    records: i64,
}

fn job_stats(db: &mut Db, settings: &Settings, jobs: &JobFilter, span: &Range<i64>) -> Result<Vec<JobStats>> {
    let survey = survey(db, settings, jobs)?;
    let mut ids = match jobs.only() {
        Some(job) => [(job_key(job), job.clone())].into(),
        None => job_ids(db, jobs)?,
    };
    // A job that has never run may have missed its starts.
    ids.extend(survey.jobs.iter().map(|job| (job.key, job.alerts.name.clone())));
    let keys = (*jobs != JobFilter::All).then(|| Vec::from_iter(ids.keys().copied()));
    let mut of_runs = stats_of_runs(db, keys.as_deref(), span, survey.now_ms)?;
    let missed_starts = timeliness::missed_starts(db, &survey, span)?;
    let deadlines = timeliness::deadlines(db, keys.as_deref(), &survey, span)?;
    let mut recoveries = timeliness::recoveries(db, keys.as_deref(), span)?;
    let mut stats = Vec::new();
    for (key, job) in ids {
        stats.push(JobStats {
            job,
            missed_starts: missed_starts.get(&key).copied(),
            deadlines: deadlines.get(&key).copied(),
            recoveries_ms: recoveries.remove(&key).unwrap_or_default(),
            ..of_runs.remove(&key).unwrap_or_default()
        });
    }
    stats.retain(|job| {
        job.runs() > 0 || job.missed_starts > Some(0) || job.deadlines.is_some() || !job.recoveries_ms.is_empty()
    });
    stats.sort_unstable_by(|a, b| a.job.cmp(&b.job));
    Ok(stats)
}

/// What the runs themselves say, by their jobs' keys.
fn stats_of_runs(db: &mut Db, keys: Option<&[i64]>, span: &Range<i64>, now_ms: i64) -> Result<BTreeMap<i64, JobStats>> {
    let Range { start: since_ms, end: until_ms } = span;
    let figure = figures_sql(now_ms);
    let is_wanted = keys_sql("j.job_key", keys);
    let mut is_counted = format!("r.job_key = j.job_key AND r.start_ms >= {since_ms} AND r.start_ms < {until_ms}");
    // The index on a job's runs has all that is needed but this.
    if db.number("COUNT(*)", "FROM gobblin_otel_runs WHERE backfill IS NOT NULL")? > 0 {
        is_counted += " AND r.run_key NOT IN (SELECT run_key FROM gobblin_otel_runs WHERE backfill IS NOT NULL)";
    }
    let mut stats = BTreeMap::new();
    if db.dialect() == Dialect::Sqlite {
        // One row for each job takes half the time of one for each run. MySQL would cut such a text short.
        let sql = format!(
            "SELECT j.job_key, (SELECT group_concat({figure} || ' ' || r.records, ' ') FROM gobblin_otel_runs r \
             WHERE {is_counted}) AS figures FROM gobblin_otel_jobs j WHERE {is_wanted}"
        );
        for PackedRuns { job_key, figures } in run!(db, diesel::sql_query(&sql) => load::<PackedRuns>)? {
            let Some(figures) = figures else { continue };
            let mut numbers = figures.split(' ').map(|number| number.parse().unwrap_or(0));
            stats.insert(
                job_key,
                JobStats::from_figures(std::iter::from_fn(|| Some([numbers.next()?, numbers.next()?]))),
            );
        }
    } else {
        let sql = format!(
            "SELECT r.job_key, {figure} AS figure, r.records FROM gobblin_otel_jobs j \
             JOIN gobblin_otel_runs r ON {is_counted} WHERE {is_wanted}"
        );
        let rows = request!(db, diesel::sql_query(&sql) => OneRun)?;
        let mut of_jobs = HashMap::<_, Vec<_>>::new();
        for run in db.rows(rows)? {
            of_jobs.entry(run.job_key).or_default().push([run.figure, run.records]);
        }
        stats.extend(of_jobs.into_iter().map(|(key, runs)| (key, JobStats::from_figures(runs.into_iter()))));
    }
    Ok(stats)
}

fn troubled_tasks(db: &mut Db, jobs: &JobFilter, since_ms: i64, until_ms: i64, limit: usize) -> Result<TroubledTasks> {
    let is_of_job = keys_sql("job_key", job_keys(db, jobs)?.as_deref());
    let is_wanted = format!("{is_of_job} AND {}", backfill_sql("gobblin_otel_runs", false));
    let may_have_retries = "CASE WHEN detail LIKE '%\"has_retried_tasks\":true%' THEN tasks ELSE 0 END";
    let latest = run!(db, runs::table
        .select((runs::run_key, (runs::job_name, runs::labels), runs::failed_tasks, sql::<BigInt>(may_have_retries)))
        .filter(runs::start_ms.ge(since_ms).and(runs::start_ms.lt(until_ms)).and(sql::<Bool>(&is_wanted)))
        .order(runs::start_ms.desc())
        .limit(MAX_RUNS_SEARCHED) => load::<(i64, (String, Option<String>), i64, i64)>)?;
    let mut is_partial = latest.len() as i64 == MAX_RUNS_SEARCHED;
    let (mut with_failures, mut with_retries) = (Vec::new(), Vec::new());
    let mut budget = MAX_TASKS_SEARCHED;
    for (key, _, failed, searched) in &latest {
        let (keys, cost) = if *searched > 0 { (&mut with_retries, searched) } else { (&mut with_failures, failed) };
        match budget.checked_sub(unsigned(*cost)) {
            _ if *cost == 0 => {}
            Some(left) => {
                budget = left;
                keys.push(*key);
            }
            None => is_partial = true,
        }
    }
    let mut requests = Vec::new();
    // In a run that counts a failure, a task that is still marked as running has nearly always been lost.
    let has_failed = "state IN ('FAILED', 'RUNNING')";
    for (keys, condition) in
        [(&with_failures, has_failed.to_owned()), (&with_retries, format!("({has_failed} OR attempt > 1)"))]
    {
        for keys in keys.chunks(RUNS_AT_ONCE) {
            requests.push(request!(db, tasks::table
                .select((tasks::run_key, tasks::stage, tasks::name, tasks::state, tasks::attempt))
                .filter(tasks::run_key.eq_any(keys).and(sql::<Bool>(&condition)))
                => (i64, Option<String>, String, String, i64))?);
        }
    }
    let now = db.dialect().now();
    let live = request!(db, runs::table.filter(runs::deadline_ms.ge(sql::<Nullable<BigInt>>(now))).select(runs::run_key) => i64)?;
    let live: HashSet<_> = db.rows(live)?.into_iter().collect();
    let jobs: HashMap<_, _> = latest.iter().map(|(key, job, ..)| (*key, job)).collect();
    let mut troubles = HashMap::<_, [u64; 2]>::new();
    for request in requests {
        for (key, stage, name, state, attempt) in db.rows(request)? {
            let Some(job) = jobs.get(&key) else { continue };
            let is_failure = state == "FAILED" || (state == "RUNNING" && !live.contains(&key));
            let [failures, retries] = troubles.entry((*job, stage, name)).or_default();
            *failures += u64::from(is_failure);
            *retries += unsigned(attempt - 1);
        }
    }
    let mut troubles: Vec<_> = troubles.into_iter().filter(|(_, counts)| *counts != [0, 0]).collect();
    troubles.sort_unstable_by(|(a, [a_failures, a_retries]), (b, [b_failures, b_retries])| {
        (b_failures + b_retries, b_failures, a).cmp(&(a_failures + a_retries, a_failures, b))
    });
    let mut tasks = Vec::new();
    for (((job, labels), stage, name), [failures, retries]) in troubles.into_iter().take(limit) {
        tasks.push(TaskTrouble { job: read_job_id(job.clone(), labels.as_deref())?, stage, name, failures, retries });
    }
    Ok(TroubledTasks { tasks, is_partial })
}

impl Store {
    /// The figures of each of `jobs` that has any within these times, in order. For `settings`, see [`Self::survey`].
    pub fn job_stats(
        &mut self,
        settings: &Settings,
        jobs: &JobFilter,
        since_ms: i64,
        until_ms: i64,
    ) -> Result<Vec<JobStats>, HistoryError> {
        self.call(|db| job_stats(db, settings, jobs, &(since_ms..until_ms)))
    }

    /// The `limit` tasks of those runs that failed or were retried most.
    pub fn troubled_tasks(
        &mut self,
        jobs: &JobFilter,
        since_ms: i64,
        until_ms: i64,
        limit: usize,
    ) -> Result<TroubledTasks, HistoryError> {
        self.call(|db| troubled_tasks(db, jobs, since_ms, until_ms, limit))
    }
}
