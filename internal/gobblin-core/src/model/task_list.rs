//! The tasks that a report lists, when it cannot list them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::TaskRecord;

/// Long errors must not turn a list of allowed length into gigabytes.
const MAX_BYTES: usize = 48 << 20;

/// A bounded list in which successful tasks give way to the others.
#[derive(Debug, Default)]
pub struct TaskList {
    limit: usize,
    weight: usize,
    /// Keyed so that the last entry is the first to go.
    tasks: BTreeMap<(bool, u64), Arc<TaskRecord>>,
}

impl TaskList {
    /// A list of `limit` tasks at most.
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Lists `task`, in the place of any earlier record of it.
    pub fn insert(&mut self, task: &Arc<TaskRecord>) {
        if self.limit == 0 {
            return;
        }
        for succeeded in [false, true] {
            if let Some(earlier) = self.tasks.remove(&(succeeded, task.number)) {
                self.weight -= earlier.weight();
            }
        }
        self.weight += task.weight();
        self.tasks.insert((task.state.is_success(), task.number), task.clone());
        while self.tasks.len() > self.limit || self.weight > MAX_BYTES {
            let Some((_, last)) = self.tasks.pop_last() else { break };
            self.weight -= last.weight();
        }
    }

    /// Takes out the tasks that `is_replaced` picks.
    pub fn remove_all(&mut self, is_replaced: impl Fn(&TaskRecord) -> bool) {
        self.tasks.retain(|_, task| !is_replaced(task));
        self.weight = self.tasks.values().map(|task| task.weight()).sum();
    }

    /// The tasks, in the order of their first start.
    pub fn into_tasks(self) -> Arc<[Arc<TaskRecord>]> {
        let mut tasks: Vec<_> = self.tasks.into_values().collect();
        tasks.sort_by_key(|task| task.number);
        tasks.into()
    }
}
