//! One attempt of a task, while it runs.

use std::sync::Arc;

use gobblin_core::model::ids::epoch_ms;
use gobblin_core::model::{Counts, State, TaskKey, TaskRecord};

use super::work::{Notes, RunInfo, Work};

pub(crate) struct Task {
    pub name: Arc<str>,
    pub key: TaskKey,
    pub number: u64,
    pub attempt: u32,
    pub work: Work,
}

impl Task {
    /// The attempt as a running one, given what was counted and noted.
    pub(super) fn record(&self, run: &RunInfo, sequence: u64, counts: Counts, notes: Notes) -> TaskRecord {
        TaskRecord {
            run: run.start.id.clone(),
            number: self.number,
            foreign_id: None,
            sequence,
            name: self.name.clone(),
            attempt: self.attempt,
            state: State::Running,
            start_ms: epoch_ms(self.work.start_time),
            duration_us: self.work.started.elapsed().as_micros() as u64,
            counts,
            watermarks: notes.watermarks,
            error: None,
            properties: notes.properties,
            span: None,
        }
    }
}
