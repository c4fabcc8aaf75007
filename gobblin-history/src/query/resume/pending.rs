//! Finds the resume points that the database has yet to take: checkpoints, and those of runs that have committed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{Event, JobId, RunRecord, State, TaskRecord, ids};
use gobblin_journal::delivery::WantedTasks;

use super::stored::{TaskPoint, WaitingRuns, keys_sql, list_sql, request_points};
use crate::db::rows::{StoredRun, WholeRun, unsigned};
use crate::db::runs::whole_runs;
use crate::db::schema::runs;
use crate::db::tasks::{ResumeKind, unfinished_tasks};
use crate::db::{Db, Result, run};
use crate::model::candidates::{Candidates, Offer};

/// This stays under every database's limit on bound values.
const RUNS_AT_ONCE: usize = 500;

/// A committed run whose ending waits.
struct PendingRun {
    record: Arc<RunRecord>,
    /// Its successful tasks, waiting or stored.
    tasks: Vec<Arc<TaskRecord>>,
    /// The tasks that wait or are stored as other than successful. Some may have succeeded since.
    unfinished: Vec<Arc<TaskRecord>>,
}

impl PendingRun {
    /// The successful tasks that have not been replaced, and that share no name with an unfinished one.
    fn tasks_with_points(&self) -> impl Iterator<Item = &Arc<TaskRecord>> {
        let counts = |task: &&Arc<TaskRecord>| !self.record.progress.has_replaced(task);
        let succeeded: HashSet<_> = self.tasks.iter().map(|task| task.number).collect();
        let unfinished = self.unfinished.iter().filter(counts).filter(|task| !succeeded.contains(&task.number));
        let names: HashSet<_> = unfinished.map(|task| (&task.stage, &task.name)).collect();
        self.tasks.iter().filter(counts).filter(move |task| !names.contains(&(&task.stage, &task.name)))
    }
}

/// Such runs of one job, by their ids.
pub(super) struct PendingRuns(HashMap<Arc<str>, PendingRun>);

impl PendingRuns {
    /// The runs of `job` that `events` show to have committed for good.
    pub fn new(events: &[Event], job: &JobId) -> Self {
        let mut committed: HashMap<Arc<str>, PendingRun> = HashMap::new();
        let mut workers: HashMap<&str, &RunRecord> = HashMap::new();
        for record in events.iter().filter_map(Event::record) {
            let is_commit = has_committed(record) && record.settings.history;
            if record.worker.is_some() {
                let latest = workers.entry(&record.id).or_insert(record);
                if record.progress.sequence > latest.progress.sequence {
                    *latest = record;
                }
            } else if record.job == *job && is_commit && record.moves_resume_points() {
                committed.insert(
                    record.id.clone(),
                    PendingRun { record: record.clone(), tasks: Vec::new(), unfinished: Vec::new() },
                );
            }
        }
        // A worker that the database has yet to hear of may still fail its run, or hold back its points.
        for worker in workers.values() {
            let is_done = worker.state.is_success() && !worker.progress.has_unfinished_work();
            if !(is_done && worker.moves_resume_points())
                && let Some(run_id) = ids::parent_of(&worker.id)
            {
                committed.remove(run_id);
            }
        }
        for event in events {
            if let Event::Task(task) = event
                && let Some(run) = committed.get_mut(&task.run)
            {
                if task.state == State::Successful {
                    run.tasks.push(task.clone());
                } else if run.record.commits_despite_tasks() {
                    run.unfinished.push(task.clone());
                }
            }
        }
        Self(committed)
    }

    /// Adds the tasks that have been stored, and takes out the runs of which the database knows worse.
    pub fn complete_from_database(&mut self, db: &mut Db, job: &JobId, wanted: WantedTasks<'_>) -> Result<()> {
        let ids: Vec<String> = self.0.keys().map(|id| id.to_string()).collect();
        for ids in ids.chunks(RUNS_AT_ONCE) {
            let mut run_keys = Vec::new();
            for row in run!(db, whole_runs!().filter(runs::id.eq_any(ids)) => load::<WholeRun>)? {
                let mut stored = StoredRun::read(row)?;
                let Some(run) = self.0.get_mut(&stored.record.id) else { continue };
                // Workers may have come since the owner asked.
                if let Some(mut workers) = stored.record.unshare() {
                    let record = Arc::make_mut(&mut run.record);
                    record.unshare();
                    if let Some(cursor) = &record.progress.cursor
                        && stored.record.progress.cursor.as_ref() != Some(cursor)
                    {
                        workers.give_way_to(cursor, db.clock.now_us());
                    }
                    record.share(workers);
                }
                if run.record.commits_despite_tasks() && wanted != WantedTasks::None {
                    for (number, stage, name) in unfinished_tasks(db, stored.key)? {
                        let mut task = TaskRecord::start(run.record.id.clone(), unsigned(number), name.into(), 0);
                        task.stage = stage.map(Into::into);
                        run.unfinished.push(Arc::new(task));
                    }
                }
                if has_committed(&run.record) {
                    run_keys.push(stored.key);
                } else {
                    self.0.remove(&stored.record.id);
                }
            }
            for point in stored_tasks(db, job, wanted, run_keys)? {
                let Some(run) = self.0.get_mut(point.id.as_str()) else { continue };
                let Offer { task_start_ms, high_watermark, cursor } = point.offer()?;
                let mut task =
                    TaskRecord::start(run.record.id.clone(), unsigned(point.number), point.name.into(), task_start_ms);
                task.stage = point.stage.map(Into::into);
                task.watermarks.high = high_watermark;
                task.cursor = cursor;
                run.tasks.push(Arc::new(task));
            }
        }
        Ok(())
    }

    pub fn add_to(self, candidates: &mut Candidates, waiting: &mut WaitingRuns) {
        for run in self.0.values() {
            let record = &run.record;
            let rank = waiting.add(&record.id, record.start_ms);
            candidates.job.consider(rank, Offer::of_job(record));
            for task in run.tasks_with_points() {
                let offer = Offer {
                    task_start_ms: task.start_ms,
                    high_watermark: task.watermarks.high,
                    cursor: task.cursor.clone(),
                };
                candidates.task(task.stage.clone(), task.name.clone()).consider(rank, offer);
            }
        }
    }
}

/// Adds the checkpoints of `job` that are among `events`.
pub(super) fn add_checkpoints(events: &[Event], job: &JobId, candidates: &mut Candidates, waiting: &mut WaitingRuns) {
    for event in events {
        let Some((owner, checkpoint)) = event.checkpoint() else { continue };
        let run_id = ids::parent_of(event.run_id()).unwrap_or(event.run_id());
        let Some(start_ms) = ids::start_of(run_id, job) else { continue };
        let rank = waiting.add(run_id, start_ms);
        candidates.consider_checkpoint(rank, owner, checkpoint.clone());
    }
}

/// The journals of earlier releases call a run committed while it still awaits workers.
fn has_committed(run: &RunRecord) -> bool {
    run.state == State::Committed && !run.sharing.as_ref().is_some_and(|sharing| sharing.workers.are_awaited())
}

/// The `wanted` tasks of these runs that have resume points.
fn stored_tasks(db: &mut Db, job: &JobId, wanted: WantedTasks<'_>, run_keys: Vec<i64>) -> Result<Vec<TaskPoint>> {
    if run_keys.is_empty() || wanted == WantedTasks::None {
        return Ok(Vec::new());
    }
    let mut condition = format!("t.run_key IN ({})", list_sql(run_keys));
    if wanted != WantedTasks::All {
        let kinds = [ResumeKind::Watermark, ResumeKind::Cursor];
        let keys: Vec<_> = kinds.into_iter().filter_map(|kind| keys_sql(job, wanted, kind)).collect();
        condition += &format!(" AND t.watermark_key IN (SELECT k.watermark_key FROM ({}) AS k)", keys.join(" UNION "));
    }
    let request = request_points(db, "gobblin_otel_tasks t", &condition)?;
    db.rows(request)
}
