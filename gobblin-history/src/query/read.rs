//! Queries. Each shows a run as lost once its own heartbeat deadline has passed, and writes nothing.

use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::report::{
    Report, {self},
};
use gobblin_core::model::{RunRecord, State, TaskRecord};

use crate::db::error::HistoryError;
use crate::db::rows::{RunRow, SILENT, StoredRun, TaskRow, job_key, signed, watermark_key};
use crate::db::runs::{stored_run, whole_runs};
use crate::db::schema::{runs, tasks};
use crate::db::store::Store;
use crate::db::{Db, Result, run, workers};

pub(crate) type Answer<T> = std::result::Result<T, HistoryError>;

/// Rows are fetched this many at a time, so that no one call outlasts its deadline.
const PAGE: i64 = 10_000;

/// Which runs to list, newest first.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// Only this job's.
    pub job: Option<String>,
    /// Only those in this state.
    pub state: Option<State>,
    /// Only those that started at or after this time, in epoch milliseconds.
    pub since_ms: Option<i64>,
    /// Only those that come after the run with this start and id. An empty id stands for a time alone.
    pub after: Option<(i64, String)>,
    /// How many at most.
    pub limit: u32,
}

/// The order of a run's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskOrder {
    /// As they started.
    Number,
    /// The slowest first.
    Duration,
    /// Only those that have not succeeded, failures first.
    Trouble,
}

/// The run as a reader sees it now: its owner and its workers are lost if they are overdue.
pub(crate) fn as_of(db: &mut Db, now_ms: i64, mut run: StoredRun) -> Result<StoredRun> {
    let sum = run.record.unshare();
    if run.record.state == State::Running && run.is_overdue(now_ms) {
        run.record.lose(SILENT);
    }
    if let Some(mut sum) = sum {
        workers::lose_overdue(db, run.key, &mut sum, now_ms, false)?;
        run.record.share(sum);
    }
    Ok(run)
}

pub(crate) fn current_run(db: &mut Db, id: &str) -> Result<Option<StoredRun>> {
    let now_ms = db.now()?;
    stored_run(db, id)?.map(|run| as_of(db, now_ms, run)).transpose()
}

pub(crate) fn list_runs(db: &mut Db, filter: &RunFilter) -> Result<Vec<StoredRun>> {
    let now_ms = db.now()?;
    #[derive(Clone, Copy)]
    enum Stored {
        Any,
        As(State),
        Overdue,
    }
    // Two queries, as one with `OR` could use no index.
    let wanted = match filter.state {
        None => vec![Stored::Any],
        Some(State::Failed) => vec![Stored::As(State::Failed), Stored::Overdue],
        Some(state) => vec![Stored::As(state)],
    };
    let mut found = Vec::new();
    for stored in wanted {
        let rows = run!(db, {
            let mut query = whole_runs!().into_boxed();
            if let Some(job) = &filter.job {
                query = query.filter(runs::job_key.eq(job_key(job)));
            }
            if let Some(since_ms) = filter.since_ms {
                query = query.filter(runs::start_ms.ge(since_ms));
            }
            if let Some((start_ms, id)) = &filter.after {
                query = query.filter(runs::start_ms.le(start_ms)).filter(runs::start_ms.lt(start_ms).or(runs::id.lt(id)));
            }
            query = match stored {
                Stored::Any => query,
                Stored::Overdue => query.filter(runs::deadline_ms.lt(now_ms)),
                Stored::As(state) => query.filter(runs::state.eq(state.as_str())).filter(runs::deadline_ms.is_null().or(runs::deadline_ms.ge(now_ms))),
            };
            query.order((runs::start_ms.desc(), runs::id.desc())).limit(filter.limit.into())
        } => load::<(i64, RunRow)>)?;
        for row in rows {
            found.push(as_of(db, now_ms, row.into())?);
        }
    }
    // Stable, so that runs of one millisecond keep the database's order, on which paging rests.
    found.sort_by_key(|run| std::cmp::Reverse(run.record.start_ms));
    found.truncate(filter.limit as usize);
    Ok(found)
}

pub(crate) fn list_tasks(db: &mut Db, run: &StoredRun, order: TaskOrder, limit: u64) -> Result<Vec<Arc<TaskRecord>>> {
    let (mut rows, limit) = (Vec::new(), signed(limit));
    let of_run = tasks::table.filter(tasks::run_key.eq(run.key));
    match order {
        TaskOrder::Duration => {
            rows = run!(db, of_run.order((tasks::duration_us.desc(), tasks::number)).limit(limit) => load::<TaskRow>)?
        }
        TaskOrder::Trouble => {
            let troubled = of_run.filter(tasks::state.ne(State::Successful.as_str()));
            rows = run!(db, troubled.order((tasks::state.ne(State::Failed.as_str()), tasks::number)).limit(limit) => load::<TaskRow>)?;
        }
        TaskOrder::Number => loop {
            let (after, wanted) =
                (rows.last().map_or(-1, |last: &TaskRow| last.number), PAGE.min(limit - rows.len() as i64));
            let page =
                run!(db, of_run.filter(tasks::number.gt(after)).order(tasks::number).limit(wanted) => load::<TaskRow>)?;
            let is_last = (page.len() as i64) < PAGE;
            rows.extend(page);
            if is_last {
                break;
            }
        },
    }
    records_of(db, run, rows)
}

pub(crate) fn records_of(db: &mut Db, run: &StoredRun, rows: Vec<TaskRow>) -> Result<Vec<Arc<TaskRecord>>> {
    let mut tasks: Vec<_> = rows.into_iter().map(|row| Arc::new(row.into_record(&run.record))).collect();
    if run.record.sharing.is_some() {
        workers::complete(db, run.key, &mut tasks)?;
    }
    Ok(tasks)
}

pub(crate) fn last_success(db: &mut Db, job: &str) -> Result<Option<StoredRun>> {
    Ok(list_runs(
        db,
        &RunFilter { job: Some(job.into()), state: Some(State::Committed), limit: 1, ..RunFilter::default() },
    )?
    .pop())
}

/// The run and the value of the last committed high watermark under `key`.
pub(crate) fn last_watermark(db: &mut Db, key: i64) -> Result<Option<(i64, Option<i64>)>> {
    // While a deadline stands, a worker may yet fail the run.
    let committed = tasks::table
        .inner_join(runs::table)
        .filter(runs::state.eq(State::Committed.as_str()))
        .filter(runs::deadline_ms.is_null());
    let latest =
        committed.filter(tasks::watermark_key.eq(key)).order((tasks::start_ms.desc(), tasks::high_watermark.desc()));
    Ok(run!(db, latest.select((tasks::run_key, tasks::high_watermark)).limit(1) => load::<(i64, Option<i64>)>)?.pop())
}

impl Store {
    /// Runs, newest first.
    pub fn runs(&mut self, filter: &RunFilter) -> Answer<Vec<Arc<RunRecord>>> {
        Ok(self.call(|db| list_runs(db, filter))?.into_iter().map(|run| Arc::new(run.record)).collect())
    }

    /// The run with this id.
    pub fn run(&mut self, id: &str) -> Answer<Option<Arc<RunRecord>>> {
        Ok(self.call(|db| current_run(db, id))?.map(|run| Arc::new(run.record)))
    }

    /// The report of the run with this id, listing the first `limit` tasks in `order`.
    pub fn report(&mut self, id: &str, order: TaskOrder, limit: u64) -> Answer<Option<Report>> {
        self.call(|db| {
            let Some(run) = current_run(db, id)? else { return Ok(None) };
            let tasks = list_tasks(db, &run, order, limit)?;
            Ok(Some(report::with_tasks(Arc::new(run.record), tasks)))
        })
    }

    /// The high watermark that this task of this job last reached in a committed run.
    pub fn high_watermark(&mut self, job: &str, task: &str) -> Answer<Option<i64>> {
        Ok(self.call(|db| last_watermark(db, watermark_key(job, task)))?.and_then(|(_, watermark)| watermark))
    }
}
