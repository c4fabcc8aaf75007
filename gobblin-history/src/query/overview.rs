//! One page of jobs, those in trouble first, with the number of jobs in each state.
//!
//! Most jobs have committed their last run. Those are only counted, and no more of them are read than the page needs.

use std::collections::HashSet;

use diesel::QueryableByName;
use diesel::sql_types::Text;
use gobblin_core::model::State;

use super::jobs::{JobReader, JobRow, JobSummary, SELECT_JOBS, has_summaries, job_rows};
use crate::db::error::HistoryError;
use crate::db::rows::{state_of, unsigned};
use crate::db::store::Store;
use crate::db::{Db, Dialect, Result, run};

/// The order of the page.
const STATES: [State; 4] = [State::Failed, State::Cancelled, State::Running, State::Committed];

/// Which jobs to show.
#[derive(Debug)]
pub struct OverviewQuery<'a> {
    /// Only those whose name in lower case contains this.
    pub search: &'a str,
    /// Only those whose last run is in this state.
    pub state: Option<State>,
    /// The number of the page, from 1. If there is no such page, the nearest is shown.
    pub page: u64,
    /// The jobs on a page. It must not be 0.
    pub page_size: u64,
}

/// A page of jobs.
#[derive(Debug, Default)]
pub struct Overview {
    /// The jobs on the page.
    pub jobs: Vec<JobSummary>,
    /// The number of the page, from 1.
    pub page: u64,
    /// Whether any job has run, be it one that the search leaves out.
    pub has_any_job: bool,
    /// For each of `STATES`, how many jobs match the search.
    counts: [u64; 4],
}

impl Overview {
    /// How many jobs match the search and have their last run in `state`, or in any state.
    pub fn count(&self, state: Option<State>) -> u64 {
        let counts = STATES.into_iter().zip(self.counts);
        counts.filter(|(counted, _)| state.is_none_or(|state| state == *counted)).map(|(_, count)| count).sum()
    }
}

#[derive(QueryableByName)]
struct JobState {
    #[diesel(embed)]
    job: JobRow,
    #[diesel(sql_type = Text)]
    state: String,
}

/// The jobs whose last run has not committed, with that run's state.
fn uncommitted_jobs(db: &mut Db, reader: &JobReader) -> Result<Vec<(State, JobRow)>> {
    let sql = if has_summaries(db) {
        format!(
            "{SELECT_JOBS}, s.last_state AS state FROM gobblin_otel_job_summaries s CROSS JOIN gobblin_otel_jobs j \
             WHERE j.job_key = s.job_key AND s.last_state <> 'COMMITTED'"
        )
    } else {
        // The subquery reads one entry of an index for each job, however many runs the job has.
        format!(
            "SELECT * FROM ({SELECT_JOBS}, (SELECT r.state FROM gobblin_otel_runs r WHERE r.job_key = j.job_key \
             AND r.start_ms = j.last_start_ms ORDER BY r.id DESC LIMIT 1) AS state FROM gobblin_otel_jobs j) AS states \
             WHERE state <> 'COMMITTED'"
        )
    };
    let mut jobs = Vec::new();
    for JobState { job, state } in run!(db, diesel::sql_query(&sql) => load::<JobState>)? {
        if !reader.irregular.contains_key(&job.job_key) {
            jobs.push((state_of(&state), job));
        }
    }
    let irregular: Vec<_> = reader.irregular.values().cloned().collect();
    let latest = reader.latest_runs(db, &irregular, 1)?;
    for job in irregular {
        if let Some(last) = latest.get(&job.job_key).and_then(|runs| runs.first())
            && last.state != State::Committed
        {
            jobs.push((last.state, job));
        }
    }
    Ok(jobs)
}

/// The first `limit` jobs by name, in the order of bytes as Rust sorts them.
fn first_jobs(db: &mut Db, limit: u64) -> Result<Vec<JobRow>> {
    let collation = if db.dialect() == Dialect::Postgres { "COLLATE \"C\"" } else { "" };
    job_rows(db, &format!("ORDER BY j.name {collation} LIMIT {limit}"))
}

fn overview(db: &mut Db, query: &OverviewQuery<'_>) -> Result<Overview> {
    let reader = JobReader::new(db)?;
    let matches = |job: &JobRow| job.name.to_lowercase().contains(query.search);
    let mut uncommitted = uncommitted_jobs(db, &reader)?;
    uncommitted.retain(|(_, job)| matches(job));
    let place = |state: State| STATES.iter().position(|listed| *listed == state);
    uncommitted.sort_unstable_by(|(a, a_job), (b, b_job)| (place(*a), &a_job.name).cmp(&(place(*b), &b_job.name)));
    let uncommitted_keys: HashSet<_> = uncommitted.iter().map(|(_, job)| job.job_key).collect();

    let all_jobs = unsigned(db.number("COUNT(*)", "FROM gobblin_otel_jobs")?);
    // Databases differ on the case of letters, so a search reads every name.
    let mut found = None;
    if !query.search.is_empty() {
        found = Some(first_jobs(db, all_jobs)?.into_iter().filter(matches).collect::<Vec<_>>());
    }
    let matching = found.as_ref().map_or(all_jobs, |found| found.len() as u64);
    let counts = STATES.map(|state| match state {
        State::Committed => matching.saturating_sub(uncommitted.len() as u64),
        _ => uncommitted.iter().filter(|(last, _)| *last == state).count() as u64,
    });
    let mut overview = Overview { counts, has_any_job: all_jobs > 0, ..Overview::default() };
    overview.page = query.page.clamp(1, overview.count(query.state).div_ceil(query.page_size).max(1));
    let page_end = overview.page * query.page_size;

    let is_wanted = |state: State| query.state.is_none_or(|wanted| wanted == state);
    let mut listed: Vec<_> =
        uncommitted.into_iter().filter(|(state, _)| is_wanted(*state)).map(|(_, job)| job).collect();
    if is_wanted(State::Committed) && (listed.len() as u64) < page_end {
        let by_name = match found {
            Some(found) => found,
            None => first_jobs(db, page_end + uncommitted_keys.len() as u64)?,
        };
        listed.extend(by_name.into_iter().filter(|job| !uncommitted_keys.contains(&job.job_key)));
    }
    let on_page = listed.into_iter().take(page_end as usize).skip((page_end - query.page_size) as usize);
    overview.jobs = reader.summaries(db, on_page.collect())?;
    Ok(overview)
}

impl Store {
    /// A page of jobs: the failed, the cancelled, the running and the committed, each by name.
    pub fn overview(&mut self, query: &OverviewQuery<'_>) -> Result<Overview, HistoryError> {
        let mut overview = self.call(|db| overview(db, query))?;
        // A history without tables gives the default, whose page is 0.
        overview.page = overview.page.max(1);
        Ok(overview)
    }
}
