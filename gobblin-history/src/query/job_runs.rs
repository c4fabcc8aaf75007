//! The runs of one job or of one parent: a page with its position among them, and the figures of many for a chart.

use std::collections::HashMap;

use gobblin_core::model::{JobId, State, ids};

use super::jobs::{JobSummary, RunSummary, summaries};
use super::listing::{self, Count, PendingList, Selection};
use super::partitions::{PartitionQuery, Partitions, PendingOutline};
use super::read::{RunFilter, RunRef, runs_with_keys};
use crate::db::environments::{MixedEnvironments, PendingChanges};
use crate::db::error::HistoryError;
use crate::db::rows::{job_key, unsigned};
use crate::db::store::Store;
use crate::db::{Db, Pending, Result};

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

/// What a job's page shows of its runs.
#[derive(Debug)]
pub struct JobView {
    pub summary: JobSummary,
    pub page: JobRunPage,
    /// The figures of the runs to chart, newest first.
    pub charted: Vec<RunSummary>,
    /// The versions of those, by their ids.
    pub versions: HashMap<String, String>,
    pub partitions: Partitions,
    pub mixed_environments: Option<MixedEnvironments>,
}

/// The runs that one run has started.
#[derive(Debug, Default)]
pub struct Children {
    pub page: JobRunPage,
    /// How many there are, whatever the page is of.
    pub total: u64,
    pub failed: u64,
    pub running: u64,
}

/// A page whose runs and counts have been asked for.
struct PendingPage {
    runs: PendingList,
    total: Pending<Count>,
    /// How many runs are newer than the one that it follows.
    newer: Option<Pending<Count>>,
    size: u64,
    /// How many runs are listed. The page has the last of them.
    limit: u64,
}

impl PendingPage {
    fn request(db: &mut Db, job: Option<&JobId>, filter: &RunFilter, start: &PageStart) -> Result<Self> {
        let condition = filter.properties_sql(db);
        let all = Selection { job_key: job.map(job_key), ..filter.selection(condition.as_deref()) };
        let total = listing::request_count(db, &all)?;
        let size = u64::from(filter.limit.max(1));
        let (limit, bound, newer) = match start {
            PageStart::Number(number) => ((*number).max(1).saturating_mul(size), None, None),
            PageStart::After(start_ms, id) => {
                let bound = listing::locate(db, id, *start_ms)?;
                let newer = listing::request_count(db, &Selection { later_than: Some(&bound), ..all.clone() })?;
                (size, Some(bound), Some(newer))
            }
        };
        let listed = Selection { earlier_than: bound.as_ref(), ..all };
        let runs = PendingList::request(db, &listed.newest_parts(db.dialect(), limit))?;
        Ok(Self { runs, total, newer, size, limit })
    }

    fn receive(self, db: &mut Db) -> Result<JobRunPage> {
        let listed = self.runs.receive_newest(db, &Selection::default(), self.limit)?;
        let skipped = listed.len().saturating_sub(1) as u64 / self.size * self.size;
        let keys: Vec<_> = listed.iter().skip(skipped as usize).map(|run| run.position.key).collect();
        let offset = match self.newer {
            Some(newer) => unsigned(db.row(newer)?.runs) + 1,
            None => skipped,
        };
        Ok(JobRunPage { runs: runs_with_keys(db, &keys)?, offset, total: unsigned(db.row(self.total)?.runs) })
    }
}

fn view(
    db: &mut Db,
    job: &JobId,
    filter: &RunFilter,
    start: &PageStart,
    charted: &RunFilter,
    partitions: PartitionQuery<'_>,
) -> Result<Option<JobView>> {
    let page = PendingPage::request(db, Some(job), filter, start)?;
    let condition = charted.properties_sql(db);
    let selection = Selection { job_key: Some(job_key(job)), ..charted.selection(condition.as_deref()) };
    let parts = selection.newest_parts(db.dialect(), charted.limit.into());
    let figures = PendingList::request(db, &parts)?;
    let versions = listing::request_versions(db, &parts)?;
    let outline = PendingOutline::request(db, job_key(job))?;
    let environments = PendingChanges::request(db, Some(&[job_key(job)]))?;
    let Some(summary) = summaries(db, Some(&[job_key(job)]))?.pop() else { return Ok(None) };
    let entries = outline.request_entries(db, partitions)?;
    let figures = figures.receive_newest(db, &selection, charted.limit.into())?;
    Ok(Some(JobView {
        summary,
        page: page.receive(db)?,
        charted: figures.into_iter().map(RunSummary::from).collect(),
        versions: db.rows(versions)?.into_iter().map(|run| (run.id, run.version)).collect(),
        partitions: entries.receive(db)?,
        mixed_environments: environments.receive(db)?.recent(ids::now_ms()).pop(),
    }))
}

fn children(db: &mut Db, filter: &RunFilter, start: &PageStart) -> Result<Children> {
    let mut count = |state| listing::request_count(db, &Selection { state, ..filter.selection(None) });
    let (total, failed, running) = (count(None)?, count(Some(State::Failed))?, count(Some(State::Running))?);
    Ok(Children {
        page: PendingPage::request(db, None, filter, start)?.receive(db)?,
        total: unsigned(db.row(total)?.runs),
        failed: unsigned(db.row(failed)?.runs),
        running: unsigned(db.row(running)?.runs),
    })
}

impl Store {
    /// A page of the runs of `job` that have the state and the properties of `filter`, whose limit is its size.
    pub fn page_of_job(
        &mut self,
        job: &JobId,
        filter: &RunFilter,
        start: &PageStart,
    ) -> Result<JobRunPage, HistoryError> {
        self.call(|db| PendingPage::request(db, Some(job), filter, start)?.receive(db))
    }

    /// Such a page with the job's summary and the runs that `charted` picks, in two round trips, unless it has no runs.
    pub fn job_view(
        &mut self,
        job: &JobId,
        filter: &RunFilter,
        start: &PageStart,
        charted: &RunFilter,
        partitions: PartitionQuery<'_>,
    ) -> Result<Option<JobView>, HistoryError> {
        self.call(|db| view(db, job, filter, start, charted, partitions))
    }

    /// The runs that `run` has started, with one page of `size` among those in `state`.
    pub fn children(
        &mut self,
        run: &RunRef,
        state: Option<State>,
        size: u32,
        page: u64,
    ) -> Result<Children, HistoryError> {
        if !run.may_have_children {
            return Ok(Children::default());
        }
        let filter =
            RunFilter { parent_id: Some(run.record.id.to_string()), state, limit: size, ..RunFilter::default() };
        self.call(|db| children(db, &filter, &PageStart::Number(page)))
    }
}
