//! A run's tasks for people: a page at a time, or all of them as bare intervals.

use std::collections::HashMap;
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{State, TaskRecord};

use crate::db::rows::{StoredRun, TaskRow, has_passed, ordinal_of, signed, state_of, unsigned};
use crate::db::schema::{tasks, workers};
use crate::db::store::Store;
use crate::db::{Db, Result, run};
use crate::query::read::{Answer, current_run, records_of};

/// The order of a page of tasks. Figures put the greatest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the column of that name")]
pub enum TaskSort {
    Start,
    Name,
    /// Failures first.
    State,
    Duration,
    Records,
    Bytes,
}

/// When a task ran.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    /// The task's number.
    pub number: u64,
    /// Its place in [`Timeline::hosts`].
    pub host: usize,
    /// Its start, in epoch milliseconds.
    pub start_ms: i64,
    /// Its duration.
    pub duration_us: u64,
    /// Its state.
    pub state: State,
    /// Whether this is a later attempt.
    pub is_retry: bool,
}

/// When and where a run's tasks ran.
#[derive(Debug, Default)]
pub struct Timeline {
    /// The owner's host, and then the workers'.
    pub hosts: Vec<String>,
    /// The tasks, by their numbers.
    pub bars: Vec<Bar>,
}

fn rows_numbered(db: &mut Db, run: &StoredRun, numbers: &[i64]) -> Result<Vec<TaskRow>> {
    run!(db, tasks::table.filter(tasks::run_key.eq(run.key)).filter(tasks::number.eq_any(numbers)) => load::<TaskRow>)
}

impl Store {
    /// `limit` tasks of a run, after the first `offset`.
    pub fn task_page(&mut self, id: &str, sort: TaskSort, offset: u64, limit: u64) -> Answer<Vec<Arc<TaskRecord>>> {
        self.call(|db| {
            let Some(run) = current_run(db, id)? else { return Ok(Vec::new()) };
            // Sorting whole rows would cost several times as much as sorting their numbers.
            let numbers = run!(db, {
                let query = tasks::table.filter(tasks::run_key.eq(run.key)).select(tasks::number).limit(signed(limit)).offset(signed(offset)).into_boxed();
                match sort {
                    TaskSort::Start => query.order(tasks::number),
                    TaskSort::Name => query.order((tasks::name, tasks::number)),
                    TaskSort::State => query.order((tasks::state.ne(State::Failed.as_str()), tasks::state, tasks::number)),
                    TaskSort::Duration => query.order((tasks::duration_us.desc(), tasks::number)),
                    TaskSort::Records => query.order((tasks::records.desc(), tasks::number)),
                    TaskSort::Bytes => query.order((tasks::bytes.desc(), tasks::number)),
                }
            } => load::<i64>)?;
            let mut rows = rows_numbered(db, &run, &numbers)?;
            rows.sort_by_key(|row| numbers.iter().position(|number| *number == row.number));
            records_of(db, &run, rows)
        })
    }

    /// The tasks of a run that have these numbers, which are some hundreds at most.
    pub fn tasks_numbered(&mut self, id: &str, numbers: &[u64]) -> Answer<Vec<Arc<TaskRecord>>> {
        let numbers: Vec<_> = numbers.iter().copied().map(signed).collect();
        self.call(|db| {
            let Some(run) = current_run(db, id)? else { return Ok(Vec::new()) };
            let rows = rows_numbered(db, &run, &numbers)?;
            records_of(db, &run, rows)
        })
    }

    /// The first `limit` tasks of a run.
    pub fn timeline(&mut self, id: &str, limit: u64) -> Answer<Timeline> {
        self.call(|db| {
            let Some(run) = current_run(db, id)? else { return Ok(Timeline::default()) };
            let (now_ms, mut hosts) = (db.now()?, vec![run.record.host.clone()]);
            let mut place_of = HashMap::from([(run.record.host.clone(), 0)]);
            // For each process: its host, and whether it is lost.
            let mut processes = HashMap::from([(0, (0, run.record.lost))]);
            let of_run = workers::table
                .filter(workers::run_key.eq(run.key))
                .filter(workers::replaced.eq(false))
                .order(workers::ordinal);
            let columns = (workers::ordinal, workers::host, workers::lost, workers::deadline_ms);
            for (ordinal, host, lost, deadline_ms) in
                run!(db, of_run.select(columns) => load::<(i64, String, bool, Option<i64>)>)?
            {
                let place = *place_of.entry(host.clone()).or_insert_with(|| {
                    hosts.push(host);
                    hosts.len() - 1
                });
                processes.insert(ordinal, (place, lost || has_passed(deadline_ms, now_ms)));
            }
            let of_run = tasks::table.filter(tasks::run_key.eq(run.key)).order(tasks::number).limit(signed(limit));
            // Nearly all are successes, which need no text to say so.
            let unusual = diesel::dsl::case_when(tasks::state.ne(State::Successful.as_str()), tasks::state);
            let columns = (tasks::number, tasks::start_ms, tasks::duration_us, tasks::attempt, unusual);
            let bar = |(number, start_ms, duration_us, attempt, state): (i64, i64, i64, i64, Option<String>)| {
                let (host, is_lost) = processes.get(&ordinal_of(number)).copied().unwrap_or_default();
                let state = Some(state.as_deref().map_or(State::Successful, state_of))
                    .filter(|&state| state != State::Running || !is_lost);
                Bar {
                    number: unsigned(number),
                    host,
                    start_ms,
                    duration_us: unsigned(duration_us),
                    state: state.unwrap_or(State::Failed),
                    is_retry: attempt > 1,
                }
            };
            let bars = run!(db, of_run.select(columns) => load::<(i64, i64, i64, i64, Option<String>)>)?
                .into_iter()
                .map(bar)
                .collect();
            Ok(Timeline { hosts, bars })
        })
    }
}
