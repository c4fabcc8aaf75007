//! Stores the lines of logs, and keeps each run's within its size.
//!
//! They have transactions of their own, so that no trouble with them costs a run its outcome.

use std::collections::{BTreeMap, HashMap};

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use gobblin_core::model::{Level, LogBatch, LogLimits, LogLine, ids};

use crate::db::rows::{STRIDE, signed, unsigned};
use crate::db::schema::{log_lines, logs, runs, workers};
use crate::db::{Db, Dialect, Result, defer, request, run};

/// With 12 columns, this stays under every database's limit on bound values.
const ROWS_AT_ONCE: usize = 1000;

/// Batches by the id of their run or worker.
pub(crate) type Logs<'a> = BTreeMap<&'a str, Vec<&'a LogBatch>>;

#[derive(Clone, Insertable)]
#[diesel(table_name = logs, treat_none_as_default_value = false)]
struct Process {
    run_key: i64,
    ordinal: i64,
    job_key: i64,
    host: String,
    total_lines: i64,
}

#[derive(Insertable)]
#[diesel(table_name = log_lines, treat_none_as_default_value = false)]
struct LineRow<'a> {
    run_key: i64,
    ordinal: i64,
    number: i64,
    time_ms: i64,
    level: &'static str,
    stage: Option<&'a str>,
    task: Option<&'a str>,
    task_number: Option<i64>,
    from_stderr: bool,
    of_failure: bool,
    size: i64,
    message: &'a str,
}

impl<'a> LineRow<'a> {
    fn new(process: &Process, line: &'a LogLine) -> Self {
        Self {
            run_key: process.run_key,
            ordinal: process.ordinal,
            number: signed(line.number),
            time_ms: line.time_ms,
            level: Level::as_str(line.level),
            stage: line.stage.as_deref(),
            task: line.task.as_ref().map(|(_, name)| &**name),
            task_number: line.task.as_ref().map(|(number, _)| process.ordinal * STRIDE + signed(*number)),
            from_stderr: line.is_stderr,
            of_failure: line.is_of_failure,
            size: line.size() as i64,
            message: &line.text,
        }
    }
}

/// Those of the runs and workers with these ids that are stored, in one round trip.
fn find_processes(db: &mut Db, ids: &[&str]) -> Result<HashMap<String, Process>> {
    let (mut of_runs, mut of_workers) = (Vec::new(), Vec::new());
    for ids in ids.chunks(ROWS_AT_ONCE) {
        let run_ids: Vec<_> = ids.iter().map(|id| ids::parent_of(id).unwrap_or(id)).collect();
        let columns = (runs::id, runs::run_key, runs::job_key, runs::host);
        of_runs.push(
            request!(db, runs::table.filter(runs::id.eq_any(&run_ids)).select(columns) => (String, i64, i64, String))?,
        );
        let columns = (workers::id, workers::ordinal, workers::host);
        of_workers.push(
            request!(db, workers::table.filter(workers::id.eq_any(ids)).select(columns) => (String, i64, String))?,
        );
    }
    let mut processes = HashMap::new();
    for request in of_runs {
        for (id, run_key, job_key, host) in db.rows(request)? {
            processes.insert(id, Process { run_key, ordinal: 0, job_key, host, total_lines: 0 });
        }
    }
    for request in of_workers {
        for (id, ordinal, host) in db.rows(request)? {
            if let Some(owner) = ids::parent_of(&id).and_then(|run_id| processes.get(run_id)) {
                processes.insert(id, Process { ordinal, host, ..*owner });
            }
        }
    }
    Ok(processes)
}

fn insert(db: &mut Db, process: &Process, batches: &[&LogBatch]) -> Result<()> {
    let Some(latest) = batches.iter().max_by_key(|batch| batch.total_lines) else { return Ok(()) };
    let total_lines = signed(latest.total_lines);
    let unfinished = latest.unfinished.as_ref().and_then(|line| serde_json::to_string(line).ok());
    defer!(db, diesel::insert_into(logs::table).values(process).on_conflict_do_nothing())?;
    let is_not_ahead = logs::table.find((process.run_key, process.ordinal)).filter(logs::total_lines.le(total_lines));
    defer!(
        db,
        diesel::update(is_not_ahead).set((
            logs::total_lines.eq(total_lines),
            logs::unfinished.eq(unfinished.as_deref()),
            logs::has_no_echoes.eq(latest.has_no_echoes),
        ))
    )?;

    // A line comes a second time when its task fails.
    let mut lines = BTreeMap::new();
    for line in batches.iter().flat_map(|batch| &batch.lines) {
        let kept: &mut &LogLine = lines.entry(line.number).or_insert(line);
        if line.is_of_failure {
            *kept = line;
        }
    }
    let rows: Vec<_> = lines.values().map(|line| LineRow::new(process, line)).collect();
    // Text may double as a hexadecimal literal.
    let longest = rows.iter().map(|row| row.size as usize).max().unwrap_or(1);
    for rows in rows.chunks((db.statement_limit() / 4 / longest).clamp(1, ROWS_AT_ONCE)) {
        defer!(db, diesel::insert_into(log_lines::table).values(rows).on_conflict_do_nothing())?;
        let of_failures: Vec<_> = rows.iter().filter(|row| row.of_failure).map(|row| row.number).collect();
        if !of_failures.is_empty() {
            let of_process = log_lines::run_key.eq(process.run_key).and(log_lines::ordinal.eq(process.ordinal));
            let stored = log_lines::table.filter(of_process).filter(log_lines::number.eq_any(&of_failures));
            defer!(db, diesel::update(stored.clone()).set(log_lines::of_failure.eq(true)))?;
        }
    }
    Ok(())
}

/// Stores the batches whose runs are there.
pub(crate) fn store(db: &mut Db, logs: &Logs<'_>) -> Result<()> {
    let processes = find_processes(db, &Vec::from_iter(logs.keys().copied()))?;
    let sizes = db.transaction(|db| {
        let mut limits = BTreeMap::new();
        for (id, batches) in logs {
            let Some(process) = processes.get(*id) else { continue };
            insert(db, process, batches)?;
            limits.extend(batches.last().map(|batch| (process.run_key, batch.max_size)));
        }
        let integer = if db.dialect() == Dialect::Mysql { "SIGNED" } else { "BIGINT" };
        let sum = format!("CAST(COALESCE(SUM(size), 0) AS {integer})");
        let mut sizes = Vec::new();
        for (run_key, limit) in limits {
            let of_run = log_lines::table.filter(log_lines::run_key.eq(run_key));
            sizes.push((run_key, limit, request!(db, of_run.select(sql::<BigInt>(&sum)) => i64)?));
        }
        Ok(sizes)
    })?;
    for (run_key, max_size, size) in sizes {
        if unsigned(db.row(size)?) > max_size as u64 {
            trim(db, run_key, LogLimits { max_size, ..LogLimits::default() })?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Queryable)]
struct StoredLine {
    ordinal: i64,
    number: i64,
    time_ms: i64,
    size: i64,
    of_failure: bool,
}

/// For each of `lines`, whether it stays: the start, the last lines of failed tasks, and the end.
fn choose(lines: &[StoredLine], limits: LogLimits) -> Vec<bool> {
    let mut oldest_first: Vec<_> = (0..lines.len()).collect();
    oldest_first.sort_by_key(|&at| (lines[at].time_ms, at));
    let mut stays = vec![false; lines.len()];
    let mut keep = |candidates: &mut dyn Iterator<Item = usize>, room: usize| {
        let mut used = 0;
        for at in candidates {
            if !stays[at] {
                if used + lines[at].size as usize > room {
                    break;
                }
                used += lines[at].size as usize;
                stays[at] = true;
            }
        }
        used
    };
    let mut used = keep(&mut oldest_first.iter().copied(), limits.quarter());
    used += keep(&mut oldest_first.iter().copied().filter(|&at| lines[at].of_failure), limits.quarter());
    // A tenth is left free, so that not every batch has to trim.
    keep(&mut oldest_first.iter().copied().rev(), limits.max_size / 10 * 9 - used);
    stays
}

fn trim(db: &mut Db, run_key: i64, limits: LogLimits) -> Result<()> {
    let of_run = log_lines::table.filter(log_lines::run_key.eq(run_key));
    let columns = (log_lines::ordinal, log_lines::number, log_lines::time_ms, log_lines::size, log_lines::of_failure);
    let lines = run!(db, of_run.select(columns).order((log_lines::ordinal, log_lines::number)) => load::<StoredLine>)?;
    let judged: Vec<_> = lines.iter().zip(choose(&lines, limits)).collect();
    db.transaction(|db| {
        for stretch in judged.chunk_by(|(a, a_stays), (b, b_stays)| a.ordinal == b.ordinal && a_stays == b_stays) {
            if let (Some((first, false)), Some((last, _))) = (stretch.first(), stretch.last()) {
                let of_process = of_run.filter(log_lines::ordinal.eq(first.ordinal));
                defer!(db, diesel::delete(of_process.filter(log_lines::number.between(first.number, last.number))))?;
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_processes_of_a_run_share_one_limit_by_time() {
        let line = |at: i64| StoredLine {
            ordinal: at / 100,
            number: at % 100,
            time_ms: at % 100,
            size: 10,
            of_failure: (150..153).contains(&at),
        };
        let lines: Vec<_> = (0..200).map(line).collect();
        let stays = choose(&lines, LogLimits { max_size: 400, keep: 0 });
        let kept: Vec<_> = (0..200).filter(|&at| stays[at]).collect();
        assert_eq!(kept, [0..5, 89..100, 100..105, 150..153, 188..200].into_iter().flatten().collect::<Vec<_>>());
    }
}
