//! One attempt of a task, while it runs.

use std::sync::{Arc, Mutex};

use gobblin_core::model::ids::epoch_ms;
use gobblin_core::model::{AttemptRecord, Counts, State, TaskKey, TaskRecord};

use super::log_buffer::Lines;
use super::stage::StageAttempt;
use super::work::{Notes, RunInfo, Work};

pub(crate) struct Task {
    pub name: Arc<str>,
    pub key: TaskKey,
    pub number: u64,
    pub attempt: u32,
    pub stage: Option<Arc<StageAttempt>>,
    pub(super) earlier: Vec<AttemptRecord>,
    pub work: Work,
    /// Most tasks log nothing, so the list is boxed.
    pub(super) last_lines: Mutex<Option<Box<Lines>>>,
}

impl Task {
    /// The attempt in `state`, given what was counted and noted. Only one that has ended shows its error.
    pub(super) fn record(
        &self,
        run: &RunInfo,
        sequence: u64,
        state: State,
        counts: Counts,
        notes: Notes,
    ) -> Arc<TaskRecord> {
        Arc::new(TaskRecord {
            run: run.start.id.clone(),
            number: self.number,
            foreign_id: None,
            sequence,
            name: self.name.clone(),
            stage: self.stage.as_ref().map(|stage| stage.name.clone()),
            attempt: self.attempt,
            state,
            start_ms: epoch_ms(self.work.start_time),
            duration_us: self.work.started.elapsed().as_micros() as u64,
            counts,
            watermarks: notes.watermarks,
            cursor: notes.cursor,
            earlier: self.earlier.clone(),
            error: if state == State::Running { None } else { notes.error },
            properties: notes.properties,
            span: None,
        })
    }
}
