//! Finds a resume point among the runs that have committed but that the database has yet to take,
//! as well as among the stored ones.
//!
//! What waits is read before the database is asked. Events only ever move towards the database, so
//! none can slip between the two.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::delivery::pending_events;
use gobblin_core::model::{Event, RunRecord, State, TaskRecord, ids};

use super::resume::resume_point;
use crate::db::error::HistoryError;
use crate::db::rows::{signed, watermark_key};
use crate::db::schema::{runs, tasks};
use crate::db::store::Store;
use crate::db::{Db, Result, run};
use crate::ingest::summaries::CLOCK_TOLERANCE_MS;

/// This stays under every database's limit on bound values.
const RUNS_AT_ONCE: usize = 500;

/// A task's run key, number, attempt, start, high watermark and watermark key.
type TaskColumns = (i64, i64, i64, i64, Option<i64>, Option<i64>);

/// One attempt of a task, waiting or stored.
#[derive(Clone, Copy)]
struct Attempt {
    attempt: i64,
    start_ms: i64,
    /// `None` unless it succeeded.
    high_watermark: Option<i64>,
}

/// A committed run whose ending waits. Some of its tasks may be stored already.
struct PendingRun {
    record: Arc<RunRecord>,
    /// The last attempt of each task that has the name in question, by the task's number.
    tasks: BTreeMap<i64, Attempt>,
}

/// A resume point. The fields are in the order in which they decide which is the last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// False for a run that is dated in the future, which must not hide later ones.
    is_plausible: bool,
    /// By this host's clock.
    run_start_ms: i64,
    task_start_ms: i64,
    high_watermark: Option<i64>,
}

impl Store {
    /// The high watermark that this task of this job last reached in a committed run, whether that
    /// is stored or still waits for this database, in this process or in a journal under `journals`.
    pub(crate) fn resume_watermark(
        &mut self,
        journals: &Path,
        job: &str,
        task: &str,
    ) -> Result<Option<i64>, HistoryError> {
        let events = pending_events(journals, &self.route_name(), &[job, task]);
        let key = watermark_key(job, task);
        let answer = self.call(|db| {
            let mut pending = committed_runs(&events, job, task);
            complete_from_database(db, &mut pending, key)?;
            let stored = stored_candidate(db, job, key, !pending.is_empty())?;
            Ok(Some(last_candidate(&pending).max(stored)))
        })?;
        // No run has made the tables yet.
        let last = answer.unwrap_or_else(|| last_candidate(&committed_runs(&events, job, task)));
        Ok(last.and_then(|candidate| candidate.high_watermark))
    }
}

/// The runs of `job` that `events` show to have committed for good, with their tasks called `task`.
fn committed_runs(events: &[Event], job: &str, task: &str) -> HashMap<Arc<str>, PendingRun> {
    let mut committed: HashMap<Arc<str>, PendingRun> = HashMap::new();
    let mut workers: HashMap<&str, &RunRecord> = HashMap::new();
    for record in events.iter().filter_map(Event::record) {
        if record.worker.is_some() {
            let latest = workers.entry(&record.id).or_insert(record);
            if record.progress.sequence > latest.progress.sequence {
                *latest = record;
            }
        } else if &*record.name == job && is_final_commit(record) {
            committed.insert(record.id.clone(), PendingRun { record: record.clone(), tasks: BTreeMap::new() });
        }
    }
    // A worker that the database has yet to hear of may still fail its run.
    for worker in workers.values() {
        if !worker.state.is_success()
            && let Some(run_id) = ids::parent_of(&worker.id)
        {
            committed.remove(run_id);
        }
    }

    let mut tasks: Vec<&TaskRecord> = Vec::new();
    for event in events {
        if let Event::Task(record) = event
            && &*record.name == task
        {
            tasks.push(record);
        }
    }
    tasks.sort_by_key(|record| record.sequence);
    for record in tasks {
        if let Some(run) = committed.get_mut(&record.run) {
            let high_watermark = if record.state == State::Successful { record.watermarks.high } else { None };
            let attempt = Attempt { attempt: record.attempt.into(), start_ms: record.start_ms, high_watermark };
            run.tasks.insert(signed(record.number), attempt);
        }
    }
    committed
}

fn is_final_commit(run: &RunRecord) -> bool {
    let awaits_workers =
        run.sharing.as_ref().is_some_and(|sharing| sharing.workers.running > 0 || sharing.workers.is_unknown);
    run.state == State::Committed && run.settings.history && !awaits_workers
}

/// Adds the tasks that have been stored, and takes out the runs of which the database knows worse.
fn complete_from_database(db: &mut Db, pending: &mut HashMap<Arc<str>, PendingRun>, key: i64) -> Result<()> {
    let ids: Vec<String> = pending.keys().map(|id| id.to_string()).collect();
    for ids in ids.chunks(RUNS_AT_ONCE) {
        let columns = (runs::run_key, runs::id, runs::state, runs::lost, runs::deadline_ms);
        let stored = runs::table.filter(runs::id.eq_any(ids)).select(columns);
        let mut ids_by_key = HashMap::new();
        for (run_key, id, state, lost, deadline_ms) in
            run!(db, stored => load::<(i64, String, String, bool, Option<i64>)>)?
        {
            let lacks_ending = state == State::Running.as_str() || lost;
            let is_final = state == State::Committed.as_str() && deadline_ms.is_none();
            if lacks_ending || is_final {
                ids_by_key.insert(run_key, id);
            } else {
                pending.remove(id.as_str());
            }
        }
        if !ids_by_key.is_empty() {
            add_stored_tasks(db, pending, &ids_by_key, key)?;
        }
    }
    Ok(())
}

fn add_stored_tasks(
    db: &mut Db,
    pending: &mut HashMap<Arc<str>, PendingRun>,
    ids_by_key: &HashMap<i64, String>,
    key: i64,
) -> Result<()> {
    let first_waiting = pending.values().filter_map(|run| run.tasks.keys().next().copied()).min();
    let columns =
        (tasks::run_key, tasks::number, tasks::attempt, tasks::start_ms, tasks::high_watermark, tasks::watermark_key);
    let run_keys: Vec<i64> = ids_by_key.keys().copied().collect();
    let of_runs = || tasks::table.filter(tasks::run_key.eq_any(run_keys.clone()));

    let holders = of_runs().filter(tasks::watermark_key.eq(key)).select(columns);
    let mut rows = run!(db, holders => load::<TaskColumns>)?;
    // A stored retry replaces an attempt that was still waiting a moment ago.
    if let Some(first_waiting) = first_waiting {
        let retries = of_runs().filter(tasks::number.ge(first_waiting)).filter(tasks::attempt.gt(1)).select(columns);
        rows.extend(run!(db, retries => load::<TaskColumns>)?);
    }

    for (run_key, number, attempt, start_ms, high_watermark, row_key) in rows {
        let Some(run) = ids_by_key.get(&run_key).and_then(|id| pending.get_mut(id.as_str())) else { continue };
        let high_watermark = if row_key == Some(key) { high_watermark } else { None };
        let stored = Attempt { attempt, start_ms, high_watermark };
        let known = run.tasks.entry(number).or_insert(stored);
        // Of one attempt, only its end has a watermark, and that is its last event.
        if attempt > known.attempt || (attempt == known.attempt && high_watermark.is_some()) {
            *known = stored;
        }
    }
    Ok(())
}

fn last_candidate(pending: &HashMap<Arc<str>, PendingRun>) -> Option<Candidate> {
    let horizon_ms = ids::now_ms() + CLOCK_TOLERANCE_MS;
    let mut last: Option<Candidate> = None;
    for PendingRun { record, tasks } in pending.values() {
        for task in tasks.values().filter(|task| task.high_watermark.is_some()) {
            let candidate = Candidate {
                is_plausible: record.start_ms <= horizon_ms,
                run_start_ms: record.start_ms,
                task_start_ms: task.start_ms,
                high_watermark: task.high_watermark,
            };
            last = last.max(Some(candidate));
        }
    }
    last
}

/// The stored resume point. With `has_rivals`, its time is put into this host's clock, which the waiting runs go by.
fn stored_candidate(db: &mut Db, job: &str, key: i64, has_rivals: bool) -> Result<Option<Candidate>> {
    let Some(point) = resume_point(db, key)? else { return Ok(None) };
    let mut run_start_ms = point.run_order_ms;
    if has_rivals {
        run_start_ms += ids::now_ms() - db.now()?;
        // That conversion is only roughly right. If the run's own clock agrees with ours, its own start is exact.
        if let Some(own_start_ms) = ids::start_of(&point.run_id, job)
            && (own_start_ms - run_start_ms).abs() <= CLOCK_TOLERANCE_MS
        {
            run_start_ms = own_start_ms;
        }
    }
    let task_start_ms = point.task_start_ms;
    Ok(Some(Candidate { is_plausible: true, run_start_ms, task_start_ms, high_watermark: point.high_watermark }))
}
