//! A run's tasks: those that are running, and the sums of those that have ended.
//!
//! This is what every start and end of a task locks, so all that is done here is quick.

use std::collections::BTreeMap;
use std::sync::Arc;

use gobblin_core::model::{Progress, TaskKey, TaskList, TaskRecord};
use gobblin_core::totals::{Ending, TaskAccumulator};

use super::observer::{EndedTask, FailedSpan};
use super::task::Task;
use super::unattributed::Unattributed;
use super::work::{RunInfo, Work};

pub(super) struct TaskTable {
    /// The last number given to one of the run's events. Events are published in this order.
    sequence: u64,
    running: BTreeMap<(TaskKey, u64), Arc<Task>>,
    pub sums: TaskAccumulator,
    /// The tasks that the run's ending will list.
    pub listed: TaskList,
    /// The tasks that have ended, and that the observer has not been told of.
    pub unpublished: Vec<EndedTask>,
}

/// The tasks at one moment.
pub(super) struct Snapshot {
    /// The figures of the ended tasks.
    pub progress: Progress,
    pub running: Vec<Arc<Task>>,
    /// The first of the numbers that are kept for an event of each running task, and one of the run.
    pub first_sequence: u64,
}

impl TaskTable {
    /// A table that lists up to `tasks_wanted` tasks.
    pub fn new(tasks_wanted: usize) -> Self {
        Self {
            sequence: 0,
            running: BTreeMap::new(),
            sums: TaskAccumulator::default(),
            listed: TaskList::new(tasks_wanted),
            unpublished: Vec::new(),
        }
    }

    pub fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    /// An earlier attempt that this one replaces although it has not ended. A span can stay open,
    /// held by some child, after its attempt was given up.
    pub fn overtaken_by(&self, key: TaskKey, attempt: u32) -> Option<Arc<Task>> {
        if attempt <= 1 || self.sums.replaceable(key, attempt).is_some() {
            return None;
        }
        let mut same_task = self.running.range((key, 0)..=(key, u64::MAX));
        let (_, earlier) = same_task.rfind(|(_, earlier)| earlier.attempt < attempt)?;
        Some(earlier.clone())
    }

    pub fn start(&mut self, name: Arc<str>, key: TaskKey, attempt: u32, work: Work) -> Arc<Task> {
        let number = self.sums.start(key, attempt);
        let task = Arc::new(Task { name, key, number, attempt, work });
        self.running.insert((key, number), task.clone());
        task
    }

    /// Ends `task` and returns its record, unless it has ended before.
    pub fn end(
        &mut self,
        run: &RunInfo,
        task: &Task,
        ending: Ending,
        unattributed: &Unattributed,
    ) -> Option<Arc<TaskRecord>> {
        // The number is not enough to tell, as it may have passed to a later attempt.
        if task.work.tally.is_closed() {
            return None;
        }
        self.running.remove(&(task.key, task.number));
        let counts = unattributed.close(&task.work.tally);
        let mut notes = task.work.take_notes();
        let (state, error) = notes.take_ending(ending).into_outcome();
        let record = Arc::new(TaskRecord { state, error, ..task.record(run, self.next_sequence(), counts, notes) });
        self.sums.end(task.key, &record);
        self.listed.insert(&record);
        let failed_span = match &task.work.span {
            Some(span) if !state.is_success() => {
                Some(Box::new(FailedSpan { span: span.clone(), start_time: task.work.start_time }))
            }
            _ => None,
        };
        self.unpublished.push(EndedTask { record: record.clone(), started: task.work.started, failed_span });
        Some(record)
    }

    /// The running tasks, in no useful order.
    pub fn running(&self) -> Vec<Arc<Task>> {
        self.running.values().cloned().collect()
    }

    pub fn snapshot(&mut self) -> Snapshot {
        let first_sequence = self.sequence + 1;
        self.sequence += self.running.len() as u64 + 1;
        Snapshot { progress: self.sums.progress(), running: self.running(), first_sequence }
    }
}
