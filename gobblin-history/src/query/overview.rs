//! Every job at a glance. One index answers these queries, however many runs there are.

use std::collections::HashMap;
use std::sync::Arc;

use diesel::prelude::*;
use diesel::sql_types::Integer;
use gobblin_core::model::{RunRecord, State};

use crate::db::rows::{RunRow, has_passed, job_key, state_of, unsigned};
use crate::db::runs::{RECENT_RUNS, whole_runs};
use crate::db::schema::{jobs, runs};
use crate::db::store::Store;
use crate::db::{Db, Result, run};
use crate::query::read::{Answer, as_of};

/// Jobs are asked for by key, as SQLite would otherwise start from the runs, and read them all.
const JOBS_AT_ONCE: usize = 200;

/// A run, in an overview.
#[derive(Clone, Debug)]
pub struct RunSummary {
    /// Its id.
    pub id: String,
    /// Its state.
    pub state: State,
    /// Its start, in epoch milliseconds.
    pub start_ms: i64,
    /// Its duration.
    pub duration_ms: u64,
    /// Its records.
    pub records: u64,
    /// Its bytes.
    pub bytes: u64,
}

/// A job, in an overview.
#[derive(Clone, Debug)]
pub struct JobSummary {
    /// Its name.
    pub name: String,
    /// Its latest run.
    pub last: RunSummary,
    /// The runs just before that, newest first.
    pub earlier: Vec<RunSummary>,
    /// The end of its latest committed run, in epoch milliseconds.
    pub last_success_ms: Option<i64>,
}

impl JobSummary {
    /// Its latest runs, newest first.
    pub fn recent(&self) -> impl DoubleEndedIterator<Item = &RunSummary> + Clone {
        [&self.last].into_iter().chain(&self.earlier)
    }
}

/// As little of a job as a line on a terminal shows. It is read in half the time of a [`JobSummary`].
#[derive(Clone, Debug)]
pub struct Trend {
    /// Its name.
    pub name: String,
    /// Its latest runs, oldest first. There is at least one.
    pub marks: Vec<TrendPoint>,
    /// The end of its latest committed run, in epoch milliseconds.
    pub last_success_ms: Option<i64>,
}

/// A run in a [`Trend`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "as in `RunSummary`")]
pub struct TrendPoint {
    pub state: State,
    pub start_ms: i64,
    pub duration_ms: u64,
    pub records: u64,
}

type Row = (i64, String, String, Option<i64>, i64, i64, i64, i64);

macro_rules! glances {
    ($picked:expr) => {
        jobs::table.inner_join(runs::table.on(runs::job_key.eq(jobs::job_key).and($picked))).select((
            runs::job_key,
            runs::id,
            runs::state,
            runs::deadline_ms,
            runs::start_ms,
            runs::duration_ms,
            runs::records,
            runs::bytes,
        ))
    };
}

/// Each job's runs among `rows`, newest first.
fn by_job(rows: Vec<Row>, now_ms: i64) -> HashMap<i64, Vec<RunSummary>> {
    let mut of_jobs = HashMap::<_, Vec<_>>::new();
    for (job, id, state, deadline_ms, start_ms, duration_ms, records, bytes) in rows {
        let state = if has_passed(deadline_ms, now_ms) { State::Failed } else { state_of(&state) };
        let [duration_ms, records, bytes] = [duration_ms, records, bytes].map(unsigned);
        of_jobs.entry(job).or_default().push(RunSummary { id, state, start_ms, duration_ms, records, bytes });
    }
    for recent in of_jobs.values_mut() {
        recent.sort_unstable_by(|a, b| (b.start_ms, &b.id).cmp(&(a.start_ms, &a.id)));
        recent.truncate(RECENT_RUNS as usize);
    }
    of_jobs
}

fn names(db: &mut Db) -> Result<Vec<String>> {
    let mut names = run!(db, jobs::table.select(jobs::name) => load::<String>)?;
    names.sort_unstable();
    Ok(names)
}

fn summaries(db: &mut Db, names: &[String]) -> Result<Vec<JobSummary>> {
    let (now_ms, mut summaries) = (db.now()?, Vec::new());
    for names in names.chunks(JOBS_AT_ONCE) {
        let keys: Vec<_> = names.iter().map(|name| job_key(name)).collect();
        let rows = run!(db, glances!(runs::start_ms.ge(jobs::recent_from_ms)).filter(jobs::job_key.eq_any(&keys)) => load::<Row>)?;
        let mut of_jobs = by_job(rows, now_ms);
        for (name, key) in names.iter().zip(keys) {
            let Some(mut recent) = of_jobs.remove(&key) else { continue };
            let success = recent.iter().find(|run| run.state == State::Committed);
            let success = success.map(|run| run.start_ms.saturating_add_unsigned(run.duration_ms));
            let last_success_ms = success_or_earlier(db, name, success, recent.len())?;
            summaries.push(JobSummary { name: name.clone(), last: recent.remove(0), earlier: recent, last_success_ms });
        }
    }
    Ok(summaries)
}

fn latest_of(db: &mut Db, names: &[String], now_ms: i64) -> Result<Vec<(String, RunSummary)>> {
    let keys: Vec<_> = names.iter().map(|name| job_key(name)).collect();
    let rows =
        run!(db, glances!(runs::start_ms.eq(jobs::last_start_ms)).filter(jobs::job_key.eq_any(&keys)) => load::<Row>)?;
    let mut of_jobs = by_job(rows, now_ms);
    Ok(names
        .iter()
        .zip(keys)
        .filter_map(|(name, key)| Some((name.clone(), of_jobs.remove(&key)?.swap_remove(0))))
        .collect())
}

fn last_glances(db: &mut Db) -> Result<Vec<(String, RunSummary)>> {
    let (now_ms, mut found) = (db.now()?, Vec::new());
    for names in names(db)?.chunks(JOBS_AT_ONCE) {
        found.extend(latest_of(db, names, now_ms)?);
    }
    Ok(found)
}

fn trends(db: &mut Db) -> Result<Vec<Trend>> {
    const STATES: [State; 4] = [State::Failed, State::Committed, State::Running, State::Cancelled];
    let (now_ms, mut trends) = (db.now()?, Vec::new());
    // The place in `STATES`, as a number is read faster than a text.
    let place = format!(
        "CASE WHEN deadline_ms < {now_ms} THEN 0 WHEN state = 'COMMITTED' THEN 1 WHEN state = 'RUNNING' THEN 2 WHEN state = 'CANCELLED' THEN 3 ELSE 0 END"
    );
    let mark = |&(_, start_ms, duration_ms, records, place): &(i64, i64, i64, i64, i32)| TrendPoint {
        state: STATES.get(place as usize).copied().unwrap_or(State::Failed),
        start_ms,
        duration_ms: unsigned(duration_ms),
        records: unsigned(records),
    };
    for names in names(db)?.chunks(JOBS_AT_ONCE) {
        let keys: Vec<_> = names.iter().map(|name| job_key(name)).collect();
        let recent = jobs::table
            .inner_join(runs::table.on(runs::job_key.eq(jobs::job_key).and(runs::start_ms.ge(jobs::recent_from_ms))))
            .filter(jobs::job_key.eq_any(&keys));
        let columns =
            (jobs::job_key, runs::start_ms, runs::duration_ms, runs::records, diesel::dsl::sql::<Integer>(&place));
        let rows = run!(db, recent.select(columns).order((jobs::job_key, runs::start_ms, runs::id)) => load::<(i64, i64, i64, i64, i32)>)?;
        let of_jobs: HashMap<_, _> = rows.chunk_by(|a, b| a.0 == b.0).map(|rows| (rows[0].0, rows)).collect();
        for (name, rows) in names.iter().zip(keys).filter_map(|(name, key)| Some((name, of_jobs.get(&key)?))) {
            let marks: Vec<_> = rows[rows.len().saturating_sub(RECENT_RUNS as usize)..].iter().map(mark).collect();
            let success = marks
                .iter()
                .rfind(|run| run.state == State::Committed)
                .map(|run| run.start_ms.saturating_add_unsigned(run.duration_ms));
            trends.push(Trend {
                name: name.clone(),
                last_success_ms: success_or_earlier(db, name, success, marks.len())?,
                marks,
            });
        }
    }
    Ok(trends)
}

/// `success`, if the job's `recent` runs had one, and else the end of one before them.
fn success_or_earlier(db: &mut Db, job: &str, success: Option<i64>, recent: usize) -> Result<Option<i64>> {
    if success.is_some() || recent < RECENT_RUNS as usize {
        return Ok(success);
    }
    Ok(crate::query::read::last_success(db, job)?.map(|run| run.record.last_ms()))
}

impl Store {
    /// The name of every job, in order.
    pub fn job_names(&mut self) -> Answer<Vec<String>> {
        self.call(names)
    }

    /// Every job, by name.
    pub fn jobs(&mut self) -> Answer<Vec<JobSummary>> {
        self.call(|db| names(db).and_then(|names| summaries(db, &names)))
    }

    /// Every job's trend, by name.
    pub fn trends(&mut self) -> Answer<Vec<Trend>> {
        self.call(trends)
    }

    /// These jobs, in this order.
    pub fn jobs_named(&mut self, names: &[String]) -> Answer<Vec<JobSummary>> {
        self.call(|db| summaries(db, names))
    }

    /// Every job's name and latest run, by name.
    pub fn last_glances(&mut self) -> Answer<Vec<(String, RunSummary)>> {
        self.call(last_glances)
    }

    /// All that is known of every job's latest run, by the job's name.
    pub fn last_runs(&mut self) -> Answer<Vec<Arc<RunRecord>>> {
        self.call(|db| {
            let (now_ms, mut found) = (db.now()?, Vec::new());
            for latest in last_glances(db)?.chunks(1000) {
                let ids: Vec<_> = latest.iter().map(|(_, last)| &last.id).collect();
                for row in run!(db, whole_runs!().filter(runs::id.eq_any(&ids)) => load::<(i64, RunRow)>)? {
                    found.push(Arc::new(as_of(db, now_ms, row.into())?.record));
                }
            }
            found.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(found)
        })
    }
}
