//! Reads a run's log.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::Bool;
use gobblin_core::model::{EXCERPT_LINES, Explanation, Level, LogLine};

use super::failures::failures;
use super::read::RunRef;
use crate::db::error::HistoryError;
use crate::db::rows::{ordinal_of, signed, unsigned};
use crate::db::schema::{log_lines, logs};
use crate::db::store::Store;
use crate::db::{Db, Result, request, run};

/// SQLite allows an `OR` 1,000 terms.
const RANGES_AT_ONCE: usize = 500;

/// A line, with where it was logged.
#[derive(Clone, Debug)]
pub struct StoredLine {
    /// Its task's number is that in the run.
    pub line: LogLine,
    /// The ordinal of its worker, or 0 for the run's owner.
    pub process: i64,
    /// The machine.
    pub host: Arc<str>,
    /// How many lines of its process were left out just before it.
    pub omitted_before: u64,
}

/// How far a log has been read: the number of each process's next line.
#[derive(Clone, Debug, Default)]
pub struct LogPosition(BTreeMap<i64, u64>);

/// Lines of a run's log.
#[derive(Debug, Default)]
pub struct Log {
    /// In the order of their times. Those of one process are in its own order, whatever its clock did.
    pub lines: Vec<StoredLine>,
    /// How many were left out among them.
    pub omitted: u64,
    /// Where the next lines begin.
    pub end: LogPosition,
}

#[derive(Queryable, Selectable)]
#[diesel(table_name = log_lines)]
struct LineRow {
    ordinal: i64,
    number: i64,
    time_ms: i64,
    level: String,
    stage: Option<String>,
    task: Option<String>,
    task_number: Option<i64>,
    from_stderr: bool,
    of_failure: bool,
    message: String,
}

impl From<LineRow> for LogLine {
    fn from(row: LineRow) -> Self {
        Self {
            number: unsigned(row.number),
            time_ms: row.time_ms,
            level: Level::parse(&row.level).unwrap_or(Level::Info),
            stage: row.stage.map(Into::into),
            task: row.task_number.map(unsigned).zip(row.task.map(Into::into)),
            text: row.message,
            is_stderr: row.from_stderr,
            is_of_failure: row.of_failure,
        }
    }
}

fn read(db: &mut Db, run: &RunRef, from: &LogPosition) -> Result<Log> {
    let of_run = logs::table.filter(logs::run_key.eq(run.key)).select((logs::ordinal, logs::host, logs::total_lines));
    let mut log = Log { end: from.clone(), ..Log::default() };
    let mut hosts = HashMap::<i64, Arc<str>>::new();
    let mut ranges = Vec::new();
    for (ordinal, host, total) in run!(db, of_run => load::<(i64, String, i64)>)? {
        let next = log.end.0.entry(ordinal).or_default();
        if unsigned(total) > *next {
            ranges.push(format!(
                "(run_key = {} AND ordinal = {ordinal} AND number BETWEEN {next} AND {total} - 1)",
                run.key
            ));
            hosts.insert(ordinal, host.into());
            log.omitted += unsigned(total) - *next;
            *next = unsigned(total);
        }
    }
    let mut requests = Vec::new();
    for ranges in ranges.chunks(RANGES_AT_ONCE) {
        let is_new = format!("({})", ranges.join(" OR "));
        requests
            .push(request!(db, log_lines::table.filter(sql::<Bool>(&is_new)).select(LineRow::as_select()) => LineRow)?);
    }
    let mut rows = Vec::new();
    for request in requests {
        rows.extend(db.rows(request)?);
    }
    rows.sort_unstable_by_key(|row| (row.ordinal, row.number));
    let mut timed = Vec::new();
    let mut previous: Option<(i64, u64, i64)> = None;
    for row in rows {
        let process = row.ordinal;
        let line = LogLine::from(row);
        let (next, earliest_ms) = match previous {
            Some((ordinal, next, time_ms)) if ordinal == process => (next, time_ms),
            _ => (from.0.get(&process).copied().unwrap_or(0), i64::MIN),
        };
        let order_ms = line.time_ms.max(earliest_ms);
        previous = Some((process, line.number + 1, order_ms));
        let host = hosts.get(&process).cloned().unwrap_or_default();
        timed.push((order_ms, StoredLine { omitted_before: line.number - next, line, process, host }));
    }
    timed.sort_by_key(|(order_ms, _)| *order_ms);
    log.lines = timed.into_iter().map(|(_, line)| line).collect();
    log.omitted -= log.lines.len() as u64;
    Ok(log)
}

/// The texts of the last lines of a task, or else of the run, oldest first.
fn last_lines(db: &mut Db, run: &RunRef, task: Option<u64>) -> Result<Vec<String>> {
    let is_of_task = task
        .map_or("TRUE".into(), |number| format!("ordinal = {} AND task_number = {number}", ordinal_of(signed(number))));
    let mut texts = run!(db, log_lines::table
        .filter(log_lines::run_key.eq(run.key))
        .filter(sql::<Bool>(&is_of_task))
        .order((log_lines::time_ms.desc(), log_lines::ordinal.desc(), log_lines::number.desc()))
        .select(log_lines::message)
        .limit(EXCERPT_LINES as i64) => load::<String>)?;
    texts.reverse();
    Ok(texts)
}

/// Gives `explanation` the last lines of one of its first tasks, or else of the run.
fn add_log_to(db: &mut Db, run: &RunRef, explanation: &mut Explanation) -> Result<()> {
    for task in explanation.suspects().into_iter().take(3).map(Some).chain([None]) {
        let (number, name) = task.unzip();
        let lines = last_lines(db, run, number)?;
        if !lines.is_empty() {
            explanation.set_log(name, &lines);
            break;
        }
    }
    Ok(())
}

pub(super) fn explanation(db: &mut Db, run: &RunRef) -> Result<Explanation> {
    let mut explanation = Explanation::new(failures(db, run)?.groups);
    add_log_to(db, run, &mut explanation)?;
    Ok(explanation)
}

impl Store {
    /// The lines of the run's log from `from` on.
    pub fn log(&mut self, run: &RunRef, from: &LogPosition) -> Result<Log, HistoryError> {
        self.call(|db| read(db, run, from))
    }

    /// Gives `explanation` the last lines of one of its first tasks, or else of the run.
    pub fn add_log_to(&mut self, run: &RunRef, explanation: &mut Explanation) -> Result<(), HistoryError> {
        self.call(|db| add_log_to(db, run, explanation))
    }
}
