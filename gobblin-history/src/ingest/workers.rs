//! Applies what a batch says of one run's workers. It is done under the lock of the run's row.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{RunRecord, State, StepAttempt, TaskRecord, Workers};

use crate::db::rows::{STRIDE, StoredRun, unsigned};
use crate::db::schema::workers;
use crate::db::workers::{Slot, StoredWorker, WorkerRow, workers_of};
use crate::db::{Db, Pending, Result, request};
use crate::ingest::fold::{RunUpdate, applied_progress, deadline, fold, is_final, new_retries};
use crate::ingest::retries;
use crate::ingest::write::{delete_replaced_tasks, delete_tasks, merge_tasks, replace_tasks, withdraw_resume_points};

/// A worker's id, and what a batch says of it.
pub(super) type WorkerUpdate<'a> = (&'a str, &'a RunUpdate<'a>);

/// The queries for all that [`WorkerSet`] needs of one run.
pub(super) struct WorkerRequests {
    last_ordinal: Pending<i64>,
    rows: Vec<Pending<WorkerRow>>,
    /// An attempt that a new worker lies within, and a later one if there is any.
    later_attempts: Vec<(StepAttempt, Pending<i64>)>,
}

impl WorkerRequests {
    pub fn queue(db: &mut Db, run_key: i64, updates: &[WorkerUpdate<'_>]) -> Result<Self> {
        let of_run = workers::table.filter(workers::run_key.eq(run_key));
        let last_ordinal =
            request!(db, of_run.select(workers::ordinal).order(workers::ordinal.desc()).limit(1) => i64)?;
        let mut rows = Vec::new();
        for chunk in updates.chunks(1000) {
            let ids: Vec<&str> = chunk.iter().map(|(id, _)| *id).collect();
            rows.push(request!(db, workers::table.filter(workers::id.eq_any(&ids)).select(WorkerRow::as_select()) => WorkerRow)?);
        }

        let mut slots = BTreeSet::new();
        let mut second_slots = BTreeSet::new();
        let mut steps = BTreeSet::new();
        for (_, update) in updates {
            // A worker that this process has stored before has met the other attempts then.
            if update.known.is_none()
                && let Some(record) = update.first_record()
            {
                let worker = StoredWorker::new(0, record);
                steps.extend(worker.within());
                slots.extend(worker.slot);
                second_slots.extend(worker.second_slot);
            }
        }
        // Thousands of workers may share a slot and an attempt, so only the other attempts are read.
        for Slot { key, rank } in slots {
            let is_other_attempt = workers::slot_key.eq(key).and(workers::slot_rank.ne(rank));
            rows.push(request!(db, workers_of!(run_key).filter(is_other_attempt) => WorkerRow)?);
        }
        for Slot { key, rank } in second_slots {
            let is_other_attempt = workers::second_slot_key.eq(key).and(workers::second_slot_rank.ne(rank));
            let counts = workers::replaced.eq(false);
            rows.push(request!(db, workers_of!(run_key).filter(is_other_attempt.and(counts)) => WorkerRow)?);
        }
        let mut later_attempts = Vec::new();
        for step in steps {
            later_attempts.push((step, retries::request_later(db, run_key, &step)?));
        }
        Ok(Self { last_ordinal, rows, later_attempts })
    }

    pub fn receive(self, db: &mut Db) -> Result<WorkerSet> {
        let mut set = WorkerSet::after(db.rows(self.last_ordinal)?.pop().unwrap_or(0));
        for request in self.rows {
            for row in db.rows(request)? {
                set.insert(StoredWorker::read(row)?);
            }
        }
        for (step, request) in self.later_attempts {
            if !db.rows(request)?.is_empty() {
                set.replaced_steps.insert(step);
            }
        }
        Ok(set)
    }
}

/// The workers of one run that a batch tells of, and the other attempts at their work.
pub(super) struct WorkerSet {
    by_ordinal: BTreeMap<i64, StoredWorker>,
    ordinals: HashMap<Arc<str>, i64>,
    /// The highest ordinal that the database has. Workers above it are new.
    last_stored: i64,
    /// The ordinals of those whose rows must be written.
    changed: BTreeSet<i64>,
    replaced_steps: BTreeSet<StepAttempt>,
    /// The retries that its workers have begun in this batch, and the withdrawals of the steps that were replaced.
    pub retries: Vec<StepAttempt>,
    /// The keys of the speculative slots in which a worker has started or ended in this batch.
    pub speculative_slots: BTreeSet<i64>,
    /// See [`Workers::replace`].
    pub must_recount: bool,
}

impl WorkerSet {
    fn after(last_stored: i64) -> Self {
        Self {
            by_ordinal: BTreeMap::new(),
            ordinals: HashMap::new(),
            last_stored,
            changed: BTreeSet::new(),
            replaced_steps: BTreeSet::new(),
            retries: Vec::new(),
            speculative_slots: BTreeSet::new(),
            must_recount: false,
        }
    }

    fn insert(&mut self, worker: StoredWorker) {
        self.ordinals.insert(worker.record.id.clone(), worker.ordinal);
        self.by_ordinal.insert(worker.ordinal, worker);
    }

    pub fn contains(&self, id: &str) -> bool {
        self.ordinals.contains_key(id)
    }

    pub fn record(&self, id: &str) -> Option<&RunRecord> {
        Some(&self.by_ordinal.get(self.ordinals.get(id)?)?.record)
    }

    /// Adds a new worker, and settles which attempts at its work count in `sum`.
    pub fn register(&mut self, mut record: RunRecord, sum: &mut Workers, own_now_us: u64) {
        sum.place_after_the_ended(&mut record, own_now_us);
        let last = self.by_ordinal.keys().next_back().map_or(self.last_stored, |&last| last.max(self.last_stored));
        let mut worker = StoredWorker::new(last + 1, record);
        worker.replaced = worker.within().iter().any(|step| self.replaced_steps.contains(step));
        if !worker.replaced {
            self.settle_attempts(&mut worker, |worker| worker.second_slot, sum);
        }
        if !worker.replaced {
            self.settle_attempts(&mut worker, |worker| worker.slot, sum);
        }
        if worker.replaced {
            self.retries.extend(worker.withdrawal());
        } else {
            sum.add(&worker.record);
            self.speculative_slots.extend(worker.speculative_slot().map(|slot| slot.key));
        }
        self.changed.insert(worker.ordinal);
        self.insert(worker);
    }

    /// Marks `worker` as replaced if its slot has a later attempt, and else all the earlier ones.
    fn settle_attempts(
        &mut self,
        worker: &mut StoredWorker,
        slot_of: fn(&StoredWorker) -> Option<Slot>,
        sum: &mut Workers,
    ) {
        let Some(slot) = slot_of(worker) else { return };
        let mut earlier = Vec::new();
        for other in self.by_ordinal.values_mut() {
            let Some(other_slot) = slot_of(other) else { continue };
            if other.replaced || other_slot.key != slot.key {
                continue;
            }
            if other_slot.rank > slot.rank {
                worker.replaced = true;
                return;
            }
            if other_slot.rank < slot.rank {
                earlier.push(other);
            }
        }
        for other in earlier {
            other.replaced = true;
            self.retries.extend(other.withdrawal());
            self.must_recount |= sum.replace(&other.record);
            self.changed.insert(other.ordinal);
        }
    }

    /// Applies an update to a worker of the set and to `sum`, and queues the writing of its tasks.
    pub fn apply(
        &mut self,
        db: &mut Db,
        run: &StoredRun,
        (id, update): WorkerUpdate<'_>,
        sum: &mut Workers,
        now_ms: i64,
    ) -> Result<()> {
        let Some(worker) = self.ordinals.get(id).and_then(|ordinal| self.by_ordinal.get_mut(ordinal)) else {
            return Ok(());
        };
        if worker.replaced {
            // Nothing of it counts, but its reason and its duration are kept.
            if !is_final(&worker.record) {
                fold(&mut worker.record, &update.events);
                sum.stages.remember(&worker.record);
                self.changed.insert(worker.ordinal);
            }
            return Ok(());
        }
        let before = applied_progress(&worker.record);
        let tasks = if is_final(&worker.record) {
            fold(&mut worker.record, &update.events)
        } else {
            sum.remove(&worker.record);
            let tasks = fold(&mut worker.record, &update.events);
            sum.add(&worker.record);
            worker.deadline_ms = deadline(&worker.record, now_ms);
            if worker.record.state != State::Running {
                self.speculative_slots.extend(worker.speculative_slot().map(|slot| slot.key));
            }
            self.changed.insert(worker.ordinal);
            tasks
        };
        self.retries.extend(new_retries(&before, &worker.record.progress));
        delete_replaced_tasks(db, run.key, worker.ordinal * STRIDE, &before, &worker.record.progress)?;
        let new = renumbered(tasks.new, worker);
        replace_tasks(db, run, &new.iter().collect::<Vec<_>>())?;
        let late = renumbered(tasks.late, worker);
        merge_tasks(db, run, &late.iter().collect::<Vec<_>>())?;
        if !worker.record.evidence.allows_resuming() {
            // Readers look only at the run's own evidence.
            withdraw_resume_points(db, run.key, worker.ordinal * STRIDE, (worker.ordinal + 1) * STRIDE - 1)?;
        }
        Ok(())
    }

    /// Queues the writing of the workers that have changed, and returns whether there are any.
    pub fn save(&self, db: &mut Db, run_key: i64) -> Result<bool> {
        for worker in self.changed.iter().filter_map(|ordinal| self.by_ordinal.get(ordinal)) {
            if worker.ordinal > self.last_stored {
                worker.insert(db, run_key)?;
                for step in worker.within() {
                    retries::insert(db, run_key, step, worker.ordinal)?;
                }
            } else {
                worker.update(db, run_key)?;
            }
            if worker.replaced {
                delete_tasks(db, run_key, worker.ordinal * STRIDE, (worker.ordinal + 1) * STRIDE - 1)?;
            }
        }
        Ok(!self.changed.is_empty())
    }
}

/// A worker's tasks, with the numbers and the cursors' places that they have in its run.
fn renumbered(tasks: BTreeMap<u64, &TaskRecord>, worker: &StoredWorker) -> Vec<TaskRecord> {
    let renumber = |task: &TaskRecord| TaskRecord {
        number: unsigned(worker.ordinal * STRIDE) + task.number,
        cursor: task.cursor.as_ref().map(|cursor| worker.record.placed(cursor)),
        foreign_id: Some(task.id()),
        ..task.clone()
    };
    tasks.into_values().map(renumber).collect()
}

#[cfg(test)]
mod tests {
    use gobblin_core::model::{ShardAttempt, Worker};

    use super::*;

    type Attempt = Option<(&'static str, u32)>;

    /// Registers workers with these slots and second slots, and returns which of them count.
    fn counted(workers: &[(Attempt, Attempt)]) -> Vec<bool> {
        let shard = |attempt: Attempt| attempt.map(|(name, number)| ShardAttempt::new(name, Some(number)));
        let mut set = WorkerSet::after(3);
        let mut sum = Workers::default();
        for &(slot, second_slot) in workers {
            let mut record = RunRecord::start("orders", 0, Arc::default());
            record.worker = Some(Worker { slot: shard(slot), second_slot: shard(second_slot), ..Worker::default() });
            set.register(record, &mut sum, 0);
        }
        assert!(set.by_ordinal.keys().copied().eq((4..).take(workers.len())));
        let counted: Vec<bool> = set.by_ordinal.values().map(|worker| !worker.replaced).collect();
        assert_eq!(sum.count as usize, counted.iter().filter(|counts| **counts).count());
        counted
    }

    #[test]
    fn the_highest_attempt_of_a_slot_counts_in_any_order() {
        let [first, second, other] = [("a", 1), ("a", 2), ("b", 1)].map(|attempt| (Some(attempt), None));
        assert_eq!(counted(&[first, first, other, second, second]), [false, false, true, true, true]);
        assert_eq!(counted(&[second, first, (None, None)]), [true, false, true]);
    }

    #[test]
    fn a_worker_that_loses_in_either_slot_is_replaced() {
        let first = (Some(("element", 1)), Some(("step", 1)));
        assert_eq!(counted(&[first, (Some(("another element", 1)), Some(("step", 2)))]), [false, true]);
        assert_eq!(counted(&[first, (Some(("element", 2)), None)]), [false, true]);
        assert_eq!(counted(&[first, (Some(("element", 1)), Some(("another step", 2)))]), [true, true]);
    }

    #[test]
    fn a_worker_that_loses_in_its_second_slot_replaces_nobody() {
        let loser = (Some(("element", 2)), Some(("step", 1)));
        assert_eq!(counted(&[(Some(("element", 1)), None), (None, Some(("step", 2))), loser]), [true, true, false]);
    }
}
