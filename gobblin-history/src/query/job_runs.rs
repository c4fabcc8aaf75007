//! One job's runs: a page with its position among them, and the figures of many for a chart.

use super::jobs::RunSummary;
use super::listing::{self, Selection};
use super::read::{RunFilter, RunRef, runs_with_keys};
use crate::db::error::HistoryError;
use crate::db::rows::{job_key, unsigned};
use crate::db::store::Store;
use crate::db::{Db, Result};

/// Where a page of runs begins.
#[derive(Clone, Debug)]
pub enum PageStart {
    /// The page with this number, from 1. A number past the last page stands for that one.
    Number(u64),
    /// After the run with this start and id.
    After(i64, String),
}

/// Some of a job's runs, newest first.
#[derive(Debug, Default)]
pub struct JobRunPage {
    /// The runs.
    pub runs: Vec<RunRef>,
    /// How many are newer than these.
    pub offset: u64,
    /// How many there are in all.
    pub total: u64,
}

fn page(db: &mut Db, job: &str, filter: &RunFilter, start: &PageStart) -> Result<JobRunPage> {
    let job_key = job_key(job);
    let condition = filter.properties_sql(db);
    let all = Selection { job_key: Some(job_key), ..filter.selection(condition.as_deref()) };
    let total = listing::request_count(db, &all)?;
    let size = u64::from(filter.limit.max(1));
    let (offset, listed) = match start {
        PageStart::Number(number) => {
            let mut listed = listing::newest(db, &all, (*number).max(1).saturating_mul(size))?;
            let offset = listed.len().saturating_sub(1) as u64 / size * size;
            (offset, listed.split_off(offset as usize))
        }
        PageStart::After(start_ms, id) => {
            let bound = listing::locate(db, id, *start_ms)?;
            let newer = listing::request_count(db, &Selection { later_than: Some(&bound), ..all.clone() })?;
            let listed = listing::newest(db, &Selection { earlier_than: Some(&bound), ..all }, size)?;
            (unsigned(db.row(newer)?.runs) + 1, listed)
        }
    };
    let keys: Vec<_> = listed.iter().map(|run| run.position.key).collect();
    Ok(JobRunPage { runs: runs_with_keys(db, &keys)?, offset, total: unsigned(db.row(total)?.runs) })
}

impl Store {
    /// A page of the runs of `job` that have the state and the properties of `filter`, whose limit is its size.
    pub fn page_of_job(
        &mut self,
        job: &str,
        filter: &RunFilter,
        start: &PageStart,
    ) -> Result<JobRunPage, HistoryError> {
        self.call(|db| page(db, job, filter, start))
    }

    /// The figures of the runs that `filter` picks, newest first. It reads far less than whole runs would take.
    pub fn run_summaries(&mut self, filter: &RunFilter) -> Result<Vec<RunSummary>, HistoryError> {
        self.call(|db| {
            let condition = filter.properties_sql(db);
            let listed = listing::newest(db, &filter.selection(condition.as_deref()), filter.limit.into())?;
            Ok(listed.into_iter().map(RunSummary::from).collect())
        })
    }
}
