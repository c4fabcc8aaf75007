//! When and where a run's tasks ran. Of a large run it reads a sample, so that the time does not grow with the run.

use std::collections::{BTreeSet, HashMap};

use diesel::prelude::*;
use gobblin_core::model::State;

use super::read::RunRef;
use super::tasks::{has_number, load_numbers, request_numbers, slowest_sql, unsuccessful_sql};
use crate::db::error::HistoryError;
use crate::db::rows::{STRIDE, has_passed, ordinal_of, state_of, unsigned};
use crate::db::schema::{tasks, workers};
use crate::db::store::Store;
use crate::db::{Db, Result, run};

/// A sample is this many stretches of tasks, spread evenly over the run.
const STRETCHES: i64 = 250;
/// The tasks of a stretch follow one another, so they show how many ran at once.
const STRETCH_LENGTH: i64 = 8;
/// A sample also has this many of the slowest tasks, and as many that did not succeed.
const NOTABLE_TASKS: u64 = 200;

/// When a task ran.
#[derive(Clone, Debug)]
pub struct Bar {
    /// The task's number.
    pub number: u64,
    /// The name of its stage.
    pub stage: Option<String>,
    /// Its place in [`Timeline::hosts`].
    pub host: usize,
    /// Its start, in epoch milliseconds.
    pub start_ms: i64,
    /// Its duration.
    pub duration_us: u64,
    /// Its state.
    pub state: State,
    /// Whether it failed by the death of its process.
    pub is_lost: bool,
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
    /// Whether the run has more tasks than these.
    pub is_sample: bool,
}

#[derive(Queryable)]
struct BarRow {
    number: i64,
    start_ms: i64,
    duration_us: i64,
    attempt: i64,
    state: String,
    stage: Option<String>,
}

#[derive(Clone, Copy, Default)]
struct Process {
    /// Its place in [`Timeline::hosts`].
    host: usize,
    is_lost: bool,
}

/// The number of the last task of each process, or of an even choice of them if they are many.
fn last_numbers(db: &mut Db, run: &RunRef) -> Result<Vec<i64>> {
    let last_in = |first: i64, last: i64| {
        format!(
            "SELECT * FROM (SELECT number FROM gobblin_otel_tasks WHERE run_key = {} \
             AND number BETWEEN {first} AND {last} ORDER BY number DESC LIMIT 1) AS part",
            run.key
        )
    };
    let last_of_all = load_numbers(db, &last_in(0, i64::MAX))?;
    let last_ordinal = last_of_all.first().copied().map_or(0, ordinal_of);
    if last_ordinal == 0 {
        return Ok(last_of_all);
    }
    let ordinals = (0..=last_ordinal).step_by((last_ordinal / STRETCHES + 1) as usize);
    let parts: Vec<_> = ordinals.map(|ordinal| last_in(ordinal * STRIDE, (ordinal + 1) * STRIDE - 1)).collect();
    load_numbers(db, &parts.join(" UNION ALL "))
}

/// The numbers of stretches of tasks, spread over processes whose last tasks have `last_numbers`.
fn spread(last_numbers: &[i64]) -> BTreeSet<i64> {
    let total: i64 = last_numbers.iter().map(|last| last % STRIDE + 1).sum();
    let step = STRETCH_LENGTH.max(total / STRETCHES);
    let mut numbers = BTreeSet::new();
    for &last in last_numbers {
        for first in (ordinal_of(last) * STRIDE..=last).step_by(step as usize) {
            numbers.extend(first..=last.min(first + STRETCH_LENGTH - 1));
        }
    }
    numbers
}

fn bar_rows(db: &mut Db, run: &RunRef, is_large: bool) -> Result<Vec<BarRow>> {
    let columns = (tasks::number, tasks::start_ms, tasks::duration_us, tasks::attempt, tasks::state, tasks::stage);
    let bars = tasks::table.select(columns).order(tasks::number);
    if !is_large {
        return run!(db, bars.filter(tasks::run_key.eq(run.key)) => load::<BarRow>);
    }
    let notable = [slowest_sql(run, 0, NOTABLE_TASKS), unsuccessful_sql(db, run, NOTABLE_TASKS)];
    let notable = notable.map(|sql| format!("SELECT number FROM ({sql}) AS notable"));
    let notable = request_numbers(db, &notable.join(" UNION ALL "))?;
    let mut numbers = spread(&last_numbers(db, run)?);
    numbers.extend(db.rows(notable)?.into_iter().map(|task| task.number));
    if numbers.is_empty() {
        return Ok(Vec::new());
    }
    let is_sampled = has_number(db, run, numbers);
    run!(db, bars.filter(is_sampled) => load::<BarRow>)
}

/// The processes that ran `rows`, by their ordinals. Their hosts are added to `hosts`.
fn processes(db: &mut Db, run: &RunRef, rows: &[BarRow], hosts: &mut Vec<String>) -> Result<HashMap<i64, Process>> {
    hosts.push(run.record.host.clone());
    let mut processes = HashMap::from([(0, Process { host: 0, is_lost: run.record.lost })]);
    let ordinals: BTreeSet<_> = rows.iter().map(|row| ordinal_of(row.number)).filter(|&ordinal| ordinal > 0).collect();
    if ordinals.is_empty() {
        return Ok(processes);
    }
    let now_ms = db.now()?;
    let wanted = workers::table
        .filter(workers::run_key.eq(run.key))
        .filter(workers::ordinal.eq_any(&ordinals))
        .order(workers::ordinal)
        .select((workers::ordinal, workers::host, workers::lost, workers::deadline_ms));
    let mut places = HashMap::from([(run.record.host.clone(), 0)]);
    for (ordinal, host, lost, deadline_ms) in run!(db, wanted => load::<(i64, String, bool, Option<i64>)>)? {
        let place = *places.entry(host.clone()).or_insert(hosts.len());
        if place == hosts.len() {
            hosts.push(host);
        }
        processes.insert(ordinal, Process { host: place, is_lost: lost || has_passed(deadline_ms, now_ms) });
    }
    Ok(processes)
}

fn timeline(db: &mut Db, run: &RunRef) -> Result<Timeline> {
    let started = run.record.progress.tasks.started;
    let is_large = started > unsigned(STRETCHES * STRETCH_LENGTH);
    let rows = bar_rows(db, run, is_large)?;
    let mut timeline = Timeline { is_sample: is_large && (rows.len() as u64) < started, ..Timeline::default() };
    let processes = processes(db, run, &rows, &mut timeline.hosts)?;
    for row in rows {
        let process = processes.get(&ordinal_of(row.number)).copied().unwrap_or_default();
        let is_lost = process.is_lost && state_of(&row.state) == State::Running;
        timeline.bars.push(Bar {
            number: unsigned(row.number),
            stage: row.stage,
            host: process.host,
            start_ms: row.start_ms,
            duration_us: unsigned(row.duration_us),
            state: if is_lost { State::Failed } else { state_of(&row.state) },
            is_lost,
            is_retry: row.attempt > 1,
        });
    }
    Ok(timeline)
}

impl Store {
    /// The run's tasks, or a sample of them if it has over 2,000.
    pub fn timeline(&mut self, run: &RunRef) -> Result<Timeline, HistoryError> {
        self.call(|db| timeline(db, run))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_bounded_and_covers_each_process_from_start_to_end() {
        let numbers = spread(&[2, STRIDE + 999_999, 3 * STRIDE + 499_999]);
        assert!((2000..2100).contains(&numbers.len()), "{}", numbers.len());
        assert_eq!(numbers.range(..STRIDE).count(), 3);
        assert!(numbers.contains(&STRIDE) && numbers.range(STRIDE + 990_000..2 * STRIDE).count() > 0);
        assert!(numbers.last() > Some(&(3 * STRIDE + 490_000)));
    }
}
