//! Reads each job's totals, and the stages of its last run.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{JobId, OTHER_COUNTER, RunRecord, State, state};

use super::jobs::last_regular_runs;
use crate::db::error::HistoryError;
use crate::db::rows::{job_key, unsigned};
use crate::db::schema::totals;
use crate::db::store::Store;
use crate::db::totals::{BYTES, COUNTER, RECORDS, STAGED};
use crate::db::{Db, Result, run};

/// A job's counters past the first so many are summed under one name.
const MAX_COUNTERS: usize = 200;

/// What all the runs of a job that have ended add up to, whether or not they have been pruned since.
#[derive(Debug, Default)]
pub struct JobTotals {
    /// The runs by their states.
    pub runs: HashMap<State, u64>,
    /// Their records.
    pub records: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Their named counters.
    pub counters: BTreeMap<String, u64>,
    /// The last run that has ended and is no backfill, if the job has had stages.
    pub last_staged: Option<Arc<RunRecord>>,
}

fn read(db: &mut Db) -> Result<HashMap<i64, JobTotals>> {
    let columns = (totals::job_key, totals::kind, totals::total, totals::first_run_key, totals::name);
    let mut rows = run!(db, totals::table.select(columns) => load::<(i64, String, i64, i64, String)>)?;
    // Counters keep the order in which they first came, so that none moves into the sum of the others.
    rows.sort_unstable_by(|a, b| (a.0, a.3, &a.4).cmp(&(b.0, b.3, &b.4)));
    let mut jobs = HashMap::<i64, JobTotals>::new();
    let mut staged = Vec::new();
    for (key, kind, total, _, name) in rows {
        let job = jobs.entry(key).or_default();
        let total = unsigned(total);
        match &*kind {
            RECORDS => job.records = total,
            BYTES => job.bytes = total,
            STAGED => staged.push(key),
            COUNTER => {
                let name = if job.counters.len() < MAX_COUNTERS { name } else { OTHER_COUNTER.into() };
                let sum = job.counters.entry(name).or_default();
                *sum = sum.saturating_add(total);
            }
            other => job.runs.extend(state::parse(other).map(|state| (state, total))),
        }
    }
    for run in last_regular_runs(db, Some(&staged), true)? {
        let job = jobs.entry(job_key(&run.job)).or_default();
        job.last_staged = Some(run);
    }
    Ok(jobs)
}

impl Store {
    /// The totals of these jobs, in the same order.
    pub fn totals(&mut self, jobs: &[&JobId]) -> Result<Vec<JobTotals>, HistoryError> {
        let mut totals = self.call(read)?;
        Ok(jobs.iter().map(|job| totals.remove(&job_key(job)).unwrap_or_default()).collect())
    }
}
