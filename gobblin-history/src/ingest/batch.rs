//! Applies a batch of events in one transaction, whose round trips do not grow with its runs or workers.
//!
//! Each step queues its statements for every run before any reply is read:
//!
//! 1. Insert the runs that start, and lock and read all runs. For a lone ending, do so with its job's alerts too.
//! 2. If some were missing, insert and lock those.
//! 3. If the batch has workers, read them. If it has checkpoints, read the places of their runs.
//! 4. Write tasks, workers and checkpoints, and read what the outcome of a shared run needs, if anything.
//! 5. Write the runs. If any has started, ended or raised an alarm, lock and read the alerts of its job.
//! 6. Write those, and commit.
//!
//! Only a run in which workers are replaced or may be speculative, or that commits with failed tasks, takes round trips
//! of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gobblin_core::model::{Logged, RunRecord, State, StepAttempt, Workers, ids};

use crate::db::environments::PendingChanges;
use crate::db::error::Error;
use crate::db::rows::{StoredRun, WholeRun, job_key};
use crate::db::runs::{lock_job, request_locked};
use crate::db::{Db, Pending, Result, partitions};
use crate::ingest::alerts::{self, AlertRequests, LockedAlerts, Phase};
use crate::ingest::checkpoints::NewCheckpoints;
use crate::ingest::fold::{RunUpdate, applied_progress, deadline, fold, is_final, new_retries, silence_limit_ms};
use crate::ingest::outcome::SharedOutcome;
use crate::ingest::workers::{WorkerRequests, WorkerSet, WorkerUpdate};
use crate::ingest::write::{
    delete_replaced_tasks, describe, insert_runs, merge_tasks, replace_tasks, update_runs,
    withdraw_points_of_failed_names,
};
use crate::ingest::{retries, speculation, starts};
use crate::model::backend::Exceptions;

/// The warning that a run keeps after the database has lost it once.
const RESTORED: &str =
    "the history was deleted or replaced during this run, so its earlier tasks and workers are missing";

/// Updates by the id of their run or worker.
pub(crate) type Batch<'a> = BTreeMap<&'a str, RunUpdate<'a>>;

/// What a batch says of one run and its workers.
#[derive(Default)]
struct Group<'a> {
    owner: Option<&'a RunUpdate<'a>>,
    workers: Vec<WorkerUpdate<'a>>,
}

pub(crate) fn apply(db: &mut Db, batch: &Batch<'_>) -> Result<Exceptions> {
    if let Some(records) = only_starts(batch)
        && let Some(owed) = starts::insert(db, &records)?
    {
        return Ok(Exceptions { owed, ..Exceptions::default() });
    }
    let mut groups = BTreeMap::<&str, Group>::new();
    for (id, update) in batch {
        match ids::parent_of(id) {
            Some(run_id) => groups.entry(run_id).or_default().workers.push((id, update)),
            None => groups.entry(id).or_default().owner = Some(update),
        }
    }
    db.transaction(|db| apply_groups(db, &groups))
}

/// The runs that start, if the batch holds nothing else.
fn only_starts(batch: &Batch<'_>) -> Option<Vec<RunRecord>> {
    let mut records = Vec::new();
    for (id, update) in batch {
        if update.events.len() != 1 || !update.has_start() || ids::parent_of(id).is_some() {
            return None;
        }
        records.push(update.first_record()?);
    }
    Some(records)
}

fn apply_groups(db: &mut Db, groups: &BTreeMap<&str, Group<'_>>) -> Result<Exceptions> {
    let mut exceptions = Exceptions::default();
    let mut runs = HashMap::new();
    let (now_ms, alerts, environments) = lock_or_insert(db, groups, &mut runs, &mut exceptions)?;
    let environments = environments.receive(db)?;

    let mut locked = Vec::new();
    for (id, group) in groups {
        let Some(run) = runs.remove(*id) else { continue };
        let mut requests = None;
        if !group.workers.is_empty() {
            requests = Some(WorkerRequests::queue(db, run.key, &group.workers)?);
        }
        let updates = group.owner.into_iter().chain(group.workers.iter().map(|(_, update)| *update));
        let checkpoints = NewCheckpoints::queue(db, run.key, updates.flat_map(|update| &update.events).copied())?;
        locked.push((run, group, requests, checkpoints));
    }

    let mut changed = Vec::new();
    let mut for_alerts = Vec::new();
    for (run, group, requests, checkpoints) in locked {
        let alarms = group.owner.map(|update| update.new_alarms(&run.record)).unwrap_or_default();
        let is_new = run.record.state == State::Running && run.deadline_ms.is_none();
        let before = (!is_new && alarms.is_empty()).then(|| Phase::of(&run.record));
        for_alerts.extend(alarms);
        let mut change = RunChange::new(run, checkpoints, now_ms);
        if let Some(update) = group.owner {
            change.apply_owner(db, update, &mut exceptions)?;
            let record = &mut change.run.record;
            if let Some(mixed) = environments.during(record).filter(|_| change.is_changed && is_final(record)) {
                let warning = Logged { level: "WARN".into(), message: mixed.to_string(), count: 1 };
                warning.add_to(&mut record.warnings, &mut record.warnings_omitted);
                exceptions.warnings.push(mixed.to_string());
            }
        }
        if let Some(requests) = requests {
            let set = requests.receive(db)?;
            change.apply_workers(db, set, &group.workers, &mut exceptions)?;
        }
        if let Some(checkpoints) = change.checkpoints.take() {
            checkpoints.store(db, &change.run)?;
        }
        if !change.is_changed {
            // Tasks may come after their run's ending.
            if let Some(sum) = change.sum {
                change.run.record.share(sum);
            }
            withdraw_points_of_failed_names(db, &change.run)?;
            continue;
        }
        change.replace_workers(db)?;
        let outcome = match change.sum {
            Some(sum) => Some(SharedOutcome::request(db, &change.run, sum)?),
            None => None,
        };
        changed.push((change.run, outcome, before));
    }

    let mut runs = Vec::new();
    for (mut run, outcome, before) in changed {
        if let Some(outcome) = outcome {
            outcome.apply(db, &mut run)?;
        }
        if before != Some(Phase::of(&run.record)) {
            for_alerts.push(Arc::new(run.record.clone()));
        }
        runs.push(run);
    }
    update_runs(db, &mut runs)?;
    exceptions.owed = alerts::apply_with(db, &for_alerts, alerts)?;
    Ok(exceptions)
}

/// The ending in a batch that has one run and no workers.
fn lone_ending<'a>(groups: &BTreeMap<&str, Group<'a>>) -> Option<&'a RunRecord> {
    let group = groups.values().next().filter(|group| groups.len() == 1 && group.workers.is_empty())?;
    let mut records = group.owner?.events.iter().filter_map(|event| event.record());
    records.find(|run| run.state != State::Running).map(|run| &**run)
}

/// Locks the runs of `groups`, after inserting those that can be, and adds them to `runs`. Returns the database's
/// time, the alerts of a lone ending's job, and the environments of the jobs of endings.
fn lock_or_insert(
    db: &mut Db,
    groups: &BTreeMap<&str, Group<'_>>,
    runs: &mut HashMap<Arc<str>, StoredRun>,
    exceptions: &mut Exceptions,
) -> Result<(i64, Option<LockedAlerts>, PendingChanges)> {
    lock_jobs_of_endings(db, groups)?;
    let owners = groups.values().filter_map(|group| group.owner);
    let starting: Vec<_> = owners.filter(|update| update.has_start()).filter_map(RunUpdate::first_record).collect();
    insert_runs(db, &starting)?;
    let requests = request_runs(db, &groups.keys().copied().collect::<Vec<_>>())?;
    let alerts = lone_ending(groups).map(|run| AlertRequests::queue(db, &[run])).transpose()?;
    let environments = request_environments(db, groups)?;
    let now_ms = receive_runs(db, requests, runs)?;
    let alerts = alerts.map(|requests| requests.receive(db)).transpose()?;

    let mut missing = Vec::new();
    for (id, group) in groups {
        if runs.contains_key(*id) {
            continue;
        }
        if let Some(record) = group.owner.and_then(RunUpdate::first_record) {
            if group.owner.is_some_and(|update| update.known.is_some()) {
                exceptions.restored.push(id.to_string());
            }
            missing.push(record);
            continue;
        }
        if let Some(record) = group.workers.iter().find_map(|(_, update)| stub(id, update.whole_record()?)) {
            missing.push(record);
            continue;
        }
        if group.owner.is_some() {
            exceptions.unknown.push(id.to_string());
        }
        for (worker_id, update) in &group.workers {
            match update.whole_record() {
                Some(_) => exceptions.not_shared.push(worker_id.to_string()),
                None => exceptions.unknown.push(worker_id.to_string()),
            }
        }
    }
    if missing.is_empty() {
        return Ok((now_ms, alerts, environments));
    }

    insert_runs(db, &missing)?;
    let ids: Vec<&str> = missing.iter().map(|record| &*record.id).collect();
    let requests = request_runs(db, &ids)?;
    let environments = request_environments(db, groups)?;
    let now_ms = receive_runs(db, requests, runs)?;
    match ids.iter().find(|id| !runs.contains_key(**id)) {
        Some(id) => Err(Error::NotInserted(id.to_string())),
        None => Ok((now_ms, None, environments)),
    }
}

/// An ending renews its job's summary. Whoever starts a run locks the job before any run, so this does too.
fn lock_jobs_of_endings(db: &mut Db, groups: &BTreeMap<&str, Group<'_>>) -> Result<()> {
    let of_workers = groups.values().flat_map(|group| &group.workers).map(|(_, update)| *update);
    let updates = groups.values().filter_map(|group| group.owner).chain(of_workers);
    let records = updates.flat_map(|update| &update.events).filter_map(|event| event.record());
    let keys: BTreeSet<_> = records.filter(|run| run.state != State::Running).map(|run| job_key(&run.job)).collect();
    keys.into_iter().try_for_each(|key| lock_job(db, key))
}

fn request_environments(db: &mut Db, groups: &BTreeMap<&str, Group<'_>>) -> Result<PendingChanges> {
    let events = groups.values().filter_map(|group| group.owner).flat_map(|update| &update.events);
    let endings = events.filter_map(|event| event.record()).filter(|run| is_final(run) && run.environment().is_some());
    PendingChanges::request(db, Some(&Vec::from_iter(endings.map(|run| job_key(&run.job)))))
}

fn request_runs(db: &mut Db, ids: &[&str]) -> Result<Vec<Pending<WholeRun>>> {
    ids.chunks(1000).map(|chunk| request_locked(db, chunk)).collect()
}

/// Adds the requested runs to `runs`. Returns the database's time once they are locked.
fn receive_runs(db: &mut Db, requests: Vec<Pending<WholeRun>>, runs: &mut HashMap<Arc<str>, StoredRun>) -> Result<i64> {
    let now_ms = db.now()?;
    for request in requests {
        for row in db.rows(request)? {
            let run = StoredRun::read(row)?;
            runs.insert(run.record.id.clone(), run);
        }
    }
    Ok(now_ms)
}

/// What stands for the run `id` until its owner stores it, if `worker` knows that the owner will.
fn stub(id: &str, worker: &RunRecord) -> Option<RunRecord> {
    if !worker.worker.as_ref()?.same_database {
        return None;
    }
    let start_ms = ids::start_of(id, &worker.job).unwrap_or(worker.start_ms);
    Some(RunRecord {
        id: id.into(),
        partition: worker.partition.clone(),
        host: "an unknown host".into(),
        pid: 0,
        trace_id: worker.trace_id.clone(),
        ..RunRecord::start(worker.job.clone(), start_ms, worker.settings.clone())
    })
}

fn is_stub(run: &RunRecord) -> bool {
    run.pid == 0
}

/// A locked run while a batch is applied to it.
struct RunChange {
    /// Its record has only the owner's part.
    run: StoredRun,
    /// The workers' part, if the run is shared.
    sum: Option<Workers>,
    /// The attempts that the batch tells of for the first time, and that replace workers.
    retries: Vec<StepAttempt>,
    speculative_slots: BTreeSet<i64>,
    checkpoints: Option<NewCheckpoints>,
    must_recount: bool,
    is_changed: bool,
    now_ms: i64,
}

impl RunChange {
    fn new(mut run: StoredRun, checkpoints: Option<NewCheckpoints>, now_ms: i64) -> Self {
        let mut sum = run.record.unshare();
        if let Some(sum) = &mut sum {
            sum.stop_awaiting_at(now_ms);
        }
        if run.record.state == State::Running && run.deadline_ms.is_none() {
            // It has just been inserted. A stub gets no other deadline until its owner writes.
            run.deadline_ms = deadline(&run.record, now_ms);
        }
        Self {
            run,
            sum,
            retries: Vec::new(),
            speculative_slots: BTreeSet::new(),
            checkpoints,
            must_recount: false,
            is_changed: false,
            now_ms,
        }
    }

    fn apply_owner(&mut self, db: &mut Db, update: &RunUpdate<'_>, exceptions: &mut Exceptions) -> Result<()> {
        let run = &mut self.run;
        if let Some(checkpoints) = &mut self.checkpoints {
            checkpoints.add(&run.record, &update.events);
        }
        let was_final = is_final(&run.record);
        if !was_final
            && is_stub(&run.record)
            && let Some(whole) = update.whole_record()
        {
            if update.known.is_some() {
                exceptions.restored.push(whole.id.to_string());
            }
            run.record.host = whole.host.clone();
            run.record.pid = whole.pid;
            run.record.settings = whole.settings.clone();
            run.record.properties = whole.properties.clone();
            run.record.parent_id = whole.parent_id.clone();
            describe(db, &run.record)?;
        }
        let before = applied_progress(&run.record);
        let tasks = fold(&mut run.record, &update.events);
        delete_replaced_tasks(db, run.key, 0, &before, &run.record.progress)?;
        self.retries.extend(new_retries(&before, &run.record.progress));
        replace_tasks(db, run, &tasks.new.into_values().collect::<Vec<_>>())?;
        merge_tasks(db, run, &tasks.late.into_values().collect::<Vec<_>>())?;
        if was_final {
            return Ok(());
        }

        self.is_changed = true;
        run.deadline_ms = deadline(&run.record, self.now_ms);
        // What the owner had read of its workers gives way to what is stored.
        if let Some(as_read) = run.record.unshare() {
            let sum = self.sum.get_or_insert_default();
            if as_read.is_unknown && run.record.finished.is_some() {
                // The outage that the owner met may hold back its workers' journals too.
                sum.await_until(self.now_ms + silence_limit_ms(&run.record));
            }
        }
        if let (Some(sum), Some(cursor)) = (&mut self.sum, &run.record.progress.cursor)
            && before.cursor.as_ref() != Some(cursor)
        {
            sum.give_way_to(cursor, db.clock.now_us());
        }
        if update.was_restored || exceptions.restored.iter().any(|id| **id == *run.record.id) {
            let warning = Logged { level: "WARN".into(), message: RESTORED.into(), count: 1 };
            if !run.record.warnings.contains(&warning) {
                run.record.warnings.push(warning);
            }
        }
        Ok(())
    }

    fn apply_workers(
        &mut self,
        db: &mut Db,
        mut set: WorkerSet,
        updates: &[WorkerUpdate<'_>],
        exceptions: &mut Exceptions,
    ) -> Result<()> {
        let sum = self.sum.get_or_insert_default();
        for &(id, update) in updates {
            if !set.contains(id) {
                let Some(record) = update.first_record() else {
                    exceptions.unknown.push(id.to_owned());
                    continue;
                };
                if update.known.is_some() {
                    exceptions.restored.push(id.to_owned());
                }
                if record.worker.as_ref().is_some_and(|worker| worker.is_whole_job) {
                    partitions::store_cron(db, &record)?;
                }
                set.register(record, sum, db.clock.now_us());
            }
            if let (Some(checkpoints), Some(worker)) = (&mut self.checkpoints, set.record(id)) {
                checkpoints.add(worker, &update.events);
            }
            set.apply(db, &self.run, (id, update), sum, self.now_ms)?;
        }
        if set.save(db, self.run.key)? {
            self.is_changed = true;
        }
        self.retries.append(&mut set.retries);
        self.speculative_slots = set.speculative_slots;
        self.must_recount = set.must_recount;
        Ok(())
    }

    /// Applies the retries, once the batch's own workers are queued to be written.
    fn replace_workers(&mut self, db: &mut Db) -> Result<()> {
        if !self.retries.is_empty() {
            self.must_recount |= retries::apply(db, self.run.key, &self.retries, self.sum.as_mut())?;
        }
        let Some(sum) = &mut self.sum else { return Ok(()) };
        let slots = std::mem::take(&mut self.speculative_slots);
        self.must_recount |= speculation::settle(db, self.run.key, slots, is_final(&self.run.record), sum)?;
        if self.must_recount {
            retries::recount(db, self.run.key, sum)?;
        }
        Ok(())
    }
}
