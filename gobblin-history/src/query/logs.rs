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
use crate::db::rows::{STRIDE, ordinal_of, signed, unsigned};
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
    /// Whether another process may have logged it again, from the output that its own has passed on.
    pub may_have_echo: bool,
}

/// How far a log has been read: the number of each process's next line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogPosition(BTreeMap<i64, u64>);

impl LogPosition {
    fn next_of(&self, process: i64) -> u64 {
        self.0.get(&process).copied().unwrap_or(0)
    }
}

/// Lines of a run's log.
#[derive(Debug, Default)]
pub struct Log {
    /// In the order of their times. Those of one process are in its own order, whatever its clock did.
    pub lines: Vec<StoredLine>,
    /// The lines that programs have begun and not ended, such as progress bars. They may yet change.
    pub unfinished: Vec<StoredLine>,
    /// How many were left out among the lines.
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

#[derive(Queryable, Selectable)]
#[diesel(table_name = logs)]
struct ProcessRow {
    ordinal: i64,
    host: String,
    total_lines: i64,
    unfinished: Option<String>,
    has_no_echoes: Option<bool>,
}

impl ProcessRow {
    fn unfinished_line(&self) -> Option<StoredLine> {
        let mut line: LogLine = serde_json::from_str(self.unfinished.as_ref()?).ok()?;
        if let Some((number, _)) = &mut line.task {
            *number = number.saturating_add(unsigned(self.ordinal * STRIDE));
        }
        line.number = unsigned(self.total_lines);
        let (process, host) = (self.ordinal, self.host.as_str().into());
        Some(StoredLine { line, process, host, omitted_before: 0, may_have_echo: self.has_no_echoes != Some(true) })
    }
}

fn read(db: &mut Db, run: &RunRef, from: &LogPosition, until: Option<&LogPosition>) -> Result<Log> {
    let of_run = logs::table.filter(logs::run_key.eq(run.key));
    let mut log = Log { end: from.clone(), ..Log::default() };
    let mut processes = HashMap::<i64, (Arc<str>, bool)>::new();
    let mut ranges = Vec::new();
    for process in run!(db, of_run.select(ProcessRow::as_select()) => load::<ProcessRow>)? {
        let ordinal = process.ordinal;
        let mut end = unsigned(process.total_lines);
        match until {
            Some(until) => end = end.min(until.next_of(ordinal)),
            None => log.unfinished.extend(process.unfinished_line()),
        }
        let next = log.end.0.entry(ordinal).or_default();
        if end > *next {
            ranges.push(format!(
                "(run_key = {} AND ordinal = {ordinal} AND number BETWEEN {next} AND {end} - 1)",
                run.key
            ));
            processes.insert(ordinal, (process.host.into(), process.has_no_echoes != Some(true)));
            log.omitted += end - *next;
            *next = end;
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
            _ => (from.next_of(process), i64::MIN),
        };
        let order_ms = line.time_ms.max(earliest_ms);
        previous = Some((process, line.number + 1, order_ms));
        let (host, may_have_echo) = processes.get(&process).cloned().unwrap_or_default();
        timed.push((order_ms, StoredLine { omitted_before: line.number - next, line, process, host, may_have_echo }));
    }
    timed.sort_by_key(|(order_ms, _)| *order_ms);
    log.lines = timed.into_iter().map(|(_, line)| line).collect();
    log.omitted -= log.lines.len() as u64;
    Ok(log)
}

/// The positions that cut the log into parts of about `part_size` bytes. It reads no text.
fn cuts(db: &mut Db, run: &RunRef, part_size: usize) -> Result<Vec<LogPosition>> {
    let mut lines = run!(db, log_lines::table
        .filter(log_lines::run_key.eq(run.key))
        .select((log_lines::ordinal, log_lines::number, log_lines::time_ms, log_lines::size))
        .order((log_lines::ordinal, log_lines::number)) => load::<(i64, i64, i64, i64)>)?;
    // The order is that of `read`, in which a process's time never goes back.
    for of_process in lines.chunk_by_mut(|a, b| a.0 == b.0) {
        let mut latest_ms = i64::MIN;
        for (_, _, time_ms, _) in of_process {
            latest_ms = latest_ms.max(*time_ms);
            *time_ms = latest_ms;
        }
    }
    lines.sort_by_key(|&(_, _, time_ms, _)| time_ms);
    let mut cuts = Vec::new();
    let mut position = LogPosition::default();
    let mut bytes = 0;
    for (ordinal, number, _, size) in lines {
        if bytes >= part_size as u64 {
            cuts.push(position.clone());
            bytes = 0;
        }
        position.0.insert(ordinal, unsigned(number) + 1);
        bytes += unsigned(size);
    }
    Ok(cuts)
}

/// The texts of the last lines of a task, or else of the run, oldest first.
fn last_lines(db: &mut Db, run: &RunRef, task: Option<u64>) -> Result<Vec<String>> {
    let is_of_task = task
        .map_or("TRUE".into(), |number| format!("ordinal = {} AND task_number = {number}", ordinal_of(signed(number))));
    let with_unfinished = logs::table.filter(logs::run_key.eq(run.key)).filter(logs::unfinished.is_not_null());
    let processes = request!(db, with_unfinished.select(ProcessRow::as_select()) => ProcessRow)?;
    let mut texts = run!(db, log_lines::table
        .filter(log_lines::run_key.eq(run.key))
        .filter(sql::<Bool>(&is_of_task))
        .order((log_lines::time_ms.desc(), log_lines::ordinal.desc(), log_lines::number.desc()))
        .select(log_lines::message)
        .limit(EXCERPT_LINES as i64) => load::<String>)?;
    texts.reverse();
    let unfinished = db.rows(processes)?.into_iter().filter_map(|process| Some(process.unfinished_line()?.line));
    let is_wanted = |line: &LogLine| task.is_none() || task == line.task.as_ref().map(|(number, _)| *number);
    texts.extend(unfinished.filter(is_wanted).map(|line| line.text));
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
        self.call(|db| read(db, run, from, None))
    }

    /// The positions that cut the run's log into parts of about `part_size` bytes.
    pub fn log_cuts(&mut self, run: &RunRef, part_size: usize) -> Result<Vec<LogPosition>, HistoryError> {
        self.call(|db| cuts(db, run, part_size))
    }

    /// The lines of the run's log between two positions.
    pub fn log_part(&mut self, run: &RunRef, from: &LogPosition, until: &LogPosition) -> Result<Log, HistoryError> {
        self.call(|db| read(db, run, from, Some(until)))
    }

    /// Gives `explanation` the last lines of one of its first tasks, or else of the run.
    pub fn add_log_to(&mut self, run: &RunRef, explanation: &mut Explanation) -> Result<(), HistoryError> {
        self.call(|db| add_log_to(db, run, explanation))
    }
}
