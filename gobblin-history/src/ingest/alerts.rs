//! Applies runs to their jobs' alerts, in the transaction that stores them. So each is applied once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_alerts::Owed;
use gobblin_core::model::{RunRecord, State};

use crate::db::alerts::{JobRequests, LockedJob, timed};
use crate::db::rows::{job_key, state_of};
use crate::db::schema::runs;
use crate::db::upstream::{self, Question};
use crate::db::{Db, Pending, Result, request};

const RUNS_AT_ONCE: usize = 1000;

/// All of a run that alerts follow. A write that leaves this as it was means nothing to them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Phase {
    state: State,
    is_lost: bool,
    stalled_since_ms: Option<u64>,
    /// It changes when an owner takes the place of a worker's stub.
    pid: u32,
}

impl Phase {
    pub fn of(run: &RunRecord) -> Self {
        Self { state: run.state, is_lost: run.lost, stalled_since_ms: run.progress.stalled_since_ms, pid: run.pid }
    }
}

/// The queued locking and reading of some runs' jobs.
pub(crate) struct AlertRequests {
    jobs: JobRequests,
    places: Vec<Pending<(String, i64, String, i64)>>,
}

pub(crate) struct LockedAlerts {
    jobs: BTreeMap<i64, LockedJob>,
    /// For each run, its place in the order, and whether it has gone on since its start.
    stored: HashMap<String, (i64, bool)>,
}

impl AlertRequests {
    pub fn queue(db: &mut Db, of_runs: &[&RunRecord]) -> Result<Self> {
        let jobs = JobRequests::by_name(db, of_runs.iter().map(|run| run.job.clone()))?;
        let mut places = Vec::new();
        for runs in of_runs.chunks(RUNS_AT_ONCE) {
            let ids: Vec<&str> = runs.iter().map(|run| &*run.id).collect();
            let columns = (runs::id, runs::order_key, runs::state, runs::last_sequence);
            let wanted = runs::table.filter(runs::id.eq_any(&ids)).select(columns);
            places.push(request!(db, wanted.clone() => (String, i64, String, i64))?);
        }
        Ok(Self { jobs, places })
    }

    pub fn receive(self, db: &mut Db) -> Result<LockedAlerts> {
        let jobs = self.jobs.receive(db)?;
        let mut stored = HashMap::new();
        for request in self.places {
            for (id, order_key, state, sequence) in db.rows(request)? {
                stored.insert(id, (order_key, state_of(&state) != State::Running || sequence > 0));
            }
        }
        Ok(LockedAlerts { jobs, stored })
    }
}

/// `changed` are runs as they have just been written, or as an alarm has had them. Returns what channels are then owed.
pub(crate) fn apply(db: &mut Db, changed: &[Arc<RunRecord>]) -> Result<Vec<Owed>> {
    apply_with(db, changed, None)
}

/// As [`apply`]. `early` was read before the runs were written, and saves a round trip if it serves.
pub(crate) fn apply_with(db: &mut Db, changed: &[Arc<RunRecord>], early: Option<LockedAlerts>) -> Result<Vec<Owed>> {
    if changed.is_empty() {
        return Ok(Vec::new());
    }
    let serves = |early: &LockedAlerts| {
        changed.iter().all(|run| run.state != State::Running && early.stored.contains_key(&*run.id))
    };
    let LockedAlerts { mut jobs, stored } = match early.filter(serves) {
        Some(early) => early,
        None => AlertRequests::queue(db, &Vec::from_iter(changed.iter().map(|run| &**run)))?.receive(db)?,
    };
    let mut in_order = Vec::new();
    for run in changed {
        let key = job_key(&run.job);
        let (Some(locked), Some(&(order_key, has_gone_on))) = (jobs.get(&key), stored.get(&*run.id)) else { continue };
        // A journal may bring a start again.
        if !(has_gone_on && run.state == State::Running && run.progress.sequence == 0) {
            in_order.push((key, order_key, timed(run.clone(), order_key, locked.job.now_ms)));
        }
    }
    in_order.sort_by_key(|(_, order_key, run)| (run.times.end_ms, *order_key));
    let mut questions = Vec::new();
    for (key, order_key, run) in in_order {
        let Some(locked) = jobs.get_mut(&key) else { continue };
        locked.job.note_run(&run);
        locked.supply_commits(db, order_key)?;
        locked.supply_commit_of_partition(db, &run)?;
        locked.job.observe(&run, &run.record.settings.subscribers());
        let after = locked.job.after();
        let is_blind_backfill = run.record.settings.backfill && run.record.partition.is_none();
        // A worker's stub may lack the run's partition.
        if !after.is_empty() && !is_blind_backfill && (run.record.pid != 0 || run.record.state != State::Running) {
            questions.push(Question { run, order_key, after });
        }
    }
    // This comes last, as the batch may also have the commits that these runs come after.
    for (Question { run, .. }, inputs) in questions.iter().zip(upstream::inputs(db, &questions, &jobs)?) {
        let Some(locked) = jobs.get_mut(&job_key(&run.record.job)) else { continue };
        locked.job.judge_inputs(run, &inputs, &run.record.settings.subscribers());
    }
    let mut owed = Vec::new();
    for locked in jobs.values() {
        locked.save(db)?;
        owed.extend(locked.job.owed());
    }
    Ok(owed)
}
