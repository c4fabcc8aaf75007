//! Reads whole runs. A run whose heartbeat deadline has passed is shown as lost, and nothing is written.

use std::collections::HashMap;
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{JobFilter, RunRecord, State};

use super::job_ids::job_keys;
use super::listing::{self, Selection, Subset};
use crate::db::error::HistoryError;
use crate::db::rows::{SILENT, StoredRun, WholeRun, job_key, to_json};
use crate::db::runs::{stored_run, whole_runs};
use crate::db::schema::{run_marks, runs};
use crate::db::store::Store;
use crate::db::{Db, Dialect, Result, request, run, workers};
pub(crate) use crate::model::filter::RunFilter;

/// Whole runs are read this many at a time, so that no one call outlasts its deadline.
const RUNS_AT_ONCE: usize = 2000;

impl RunFilter {
    /// The condition in SQL for its properties, if it has any.
    pub(super) fn properties_sql(&self, db: &Db) -> Option<String> {
        let condition = |(key, value): &(String, String)| {
            // A quote within a value is escaped, so no value can pass for a key.
            let has_property =
                db.matching(Dialect::contains, "r.properties", &format!("{}:{}", to_json(key), to_json(value)));
            if key == "host" {
                format!("({} OR {has_property})", db.matching(Dialect::equals, "r.host", value))
            } else {
                has_property
            }
        };
        (!self.properties.is_empty()).then(|| Vec::from_iter(self.properties.iter().map(condition)).join(" AND "))
    }

    /// The selection of its runs whatever their job, given [`Self::properties_sql`].
    pub(super) fn selection<'a>(&self, condition: Option<&'a str>) -> Selection<'a> {
        let of_parent = self.parent_id.as_deref().map(Subset::of_parent);
        Selection {
            subsets: of_parent.into_iter().chain(self.partition.as_deref().map(Subset::of_partition)).collect(),
            state: self.state,
            since_ms: self.since_ms,
            until_ms: self.until_ms,
            condition,
            searches_properties: condition.is_some(),
            ..Selection::default()
        }
    }
}

/// The runs that a [`RunFilter`] picks, up to its limit.
#[derive(Debug, Default)]
pub struct RunPage {
    /// The runs, newest first.
    pub runs: Vec<Arc<RunRecord>>,
    /// Whether the limit has left any out.
    pub has_more: bool,
}

impl RunPage {
    /// The run after which the next page begins, if there is a next page.
    pub fn continues_after(&self) -> Option<&RunRecord> {
        if self.has_more { self.runs.last().map(|run| &**run) } else { None }
    }
}

/// A run that has been looked up, so that its tasks can be read without looking it up again.
#[derive(Clone, Debug)]
pub struct RunRef {
    pub(crate) key: i64,
    pub(crate) record: Arc<RunRecord>,
    /// False if it is known to have started no other run, which saves asking for those.
    pub(crate) may_have_children: bool,
}

impl RunRef {
    /// The run as it was when it was looked up.
    pub fn record(&self) -> &Arc<RunRecord> {
        &self.record
    }
}

/// The run as a reader sees it now: its owner and its workers are lost if they are overdue.
pub(crate) fn as_of(db: &mut Db, now_ms: i64, mut run: StoredRun) -> Result<RunRef> {
    let sum = run.record.unshare();
    if run.record.state == State::Running && run.is_overdue(now_ms) {
        run.record.lose(SILENT);
    }
    if let Some(mut sum) = sum {
        workers::lose_overdue(db, run.key, &mut sum, now_ms, false)?;
        run.record.share(sum);
    }
    Ok(RunRef { key: run.key, record: Arc::new(run.record), may_have_children: true })
}

pub(crate) fn current_run(db: &mut Db, id: &str) -> Result<Option<RunRef>> {
    let now = db.request_now()?;
    let child =
        request!(db, run_marks::table.filter(run_marks::parent_id.eq(id)).select(run_marks::run_key).limit(1) => i64)?;
    let Some(stored) = stored_run(db, id)? else { return Ok(None) };
    let now_ms = db.row(now)?;
    let may_have_children = !db.rows(child)?.is_empty();
    Ok(Some(RunRef { may_have_children, ..as_of(db, now_ms, stored)? }))
}

/// The runs with these keys, in the same order. Any that has just been pruned is left out.
pub(crate) fn runs_with_keys(db: &mut Db, keys: &[i64]) -> Result<Vec<RunRef>> {
    // In the order of the table, a server reads each page once. MySQL's cache may be far smaller than the table.
    let mut sorted = keys.to_vec();
    sorted.sort_unstable();
    let mut found = HashMap::new();
    for keys in sorted.chunks(RUNS_AT_ONCE) {
        let now = db.request_now()?;
        let rows = run!(db, whole_runs!().filter(runs::run_key.eq_any(keys)) => load::<WholeRun>)?;
        let now_ms = db.row(now)?;
        for row in rows {
            found.insert(row.0, as_of(db, now_ms, StoredRun::read(row)?)?);
        }
    }
    Ok(keys.iter().filter_map(|key| found.remove(key)).collect())
}

/// Those of these keys whose runs have stages.
pub(super) fn keys_with_stages(db: &mut Db, keys: &[i64]) -> Result<Vec<i64>> {
    let mut found = Vec::new();
    for keys in keys.chunks(RUNS_AT_ONCE) {
        let staged = runs::table.filter(runs::run_key.eq_any(keys)).filter(runs::stages.is_not_null());
        found.extend(run!(db, staged.select(runs::run_key) => load::<i64>)?);
    }
    Ok(found)
}

/// The runs that `filter` picks, and whether there are more.
fn list_runs(db: &mut Db, filter: &RunFilter) -> Result<(Vec<RunRef>, bool)> {
    let bound = match &filter.after {
        Some((start_ms, id)) => Some(listing::locate(db, id, *start_ms)?),
        None => None,
    };
    let condition = filter.properties_sql(db);
    let selection = Selection { earlier_than: bound.as_ref(), ..filter.selection(condition.as_deref()) };
    let keys = job_keys(db, &filter.jobs)?;
    let listed = listing::newest_among(db, keys.as_deref(), &selection, u64::from(filter.limit) + 1)?;
    let keys: Vec<_> = listed.iter().take(filter.limit as usize).map(|run| run.position.key).collect();
    Ok((runs_with_keys(db, &keys)?, listed.len() > keys.len()))
}

impl Store {
    /// Runs, newest first.
    pub fn runs(&mut self, filter: &RunFilter) -> Result<Vec<Arc<RunRecord>>, HistoryError> {
        Ok(self.page_of_runs(filter)?.runs)
    }

    /// Runs, newest first, and whether there are more.
    pub fn page_of_runs(&mut self, filter: &RunFilter) -> Result<RunPage, HistoryError> {
        let (runs, has_more) = self.call(|db| list_runs(db, filter))?;
        Ok(RunPage { runs: runs.into_iter().map(|run| run.record).collect(), has_more })
    }

    /// The run with this id.
    pub fn run(&mut self, id: &str) -> Result<Option<Arc<RunRecord>>, HistoryError> {
        Ok(self.find_run(id)?.map(|run| run.record))
    }

    /// The run with this id, for reading its tasks.
    pub fn find_run(&mut self, id: &str) -> Result<Option<RunRef>, HistoryError> {
        self.call(|db| current_run(db, id))
    }

    /// The latest run of `jobs`, for reading its tasks.
    pub fn find_last_run(&mut self, jobs: &JobFilter) -> Result<Option<RunRef>, HistoryError> {
        let filter = RunFilter { jobs: jobs.clone(), limit: 1, ..RunFilter::default() };
        Ok(self.call(|db| list_runs(db, &filter))?.0.pop())
    }

    /// The last run of the same job before `run` that committed and is no backfill.
    pub fn find_good_run_before(&mut self, run: &RunRef) -> Result<Option<RunRef>, HistoryError> {
        let record = &run.record;
        self.call(|db| {
            let job_key = Some(job_key(&record.job));
            let bound = listing::locate(db, &record.id, record.start_ms)?;
            let selection = Selection {
                job_key,
                state: Some(State::Committed),
                earlier_than: Some(&bound),
                is_regular: true,
                ..Selection::default()
            };
            let keys = Vec::from_iter(listing::newest(db, &selection, 1)?.iter().map(|run| run.position.key));
            Ok(runs_with_keys(db, &keys)?.pop())
        })
    }
}
