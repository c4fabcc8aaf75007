//! One attempt of a task, while it runs.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use gobblin_core::model::ids::epoch_ms;
use gobblin_core::model::{AttemptRecord, Counts, State, TaskKey, TaskRecord};

use super::branch::Branch;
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
    pub(super) parent: Option<Arc<Branch>>,
    /// Made for the first task beneath it.
    pub(super) branch: OnceLock<Arc<Branch>>,
    pub(super) final_state: OnceLock<State>,
    /// Whether a stage or a worker may lie beneath it. Their points reach the job whatever becomes of it.
    pub(super) has_detached_work: AtomicBool,
}

impl Task {
    /// What a task beneath it holds. The run's table must be locked, so that this does not race with its ending.
    pub(super) fn branch(&self) -> &Arc<Branch> {
        let state = self.final_state.get().copied().unwrap_or(State::Running);
        self.branch.get_or_init(|| Arc::new(Branch::new(self.parent.clone(), state)))
    }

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
            start_ms: epoch_ms(notes.start.unwrap_or(self.work.start_time)),
            duration_us: notes.duration.unwrap_or_else(|| self.work.started.elapsed()).as_micros() as u64,
            counts,
            watermarks: notes.watermarks,
            checkpoint: run.checkpoint_of(&notes),
            cursor: notes.cursor,
            earlier: self.earlier.clone(),
            error: if state == State::Running { None } else { notes.error },
            properties: notes.properties,
            span: None,
        })
    }
}
