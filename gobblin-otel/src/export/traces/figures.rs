//! The figures of a task whose span waits for export.

use std::sync::Arc;

use gobblin_core::model::{Counts, RunRecord, State, TaskRecord, Watermarks};

/// Most tasks succeed with only a name and two counts. Those let go of their records, which halves a full queue.
#[derive(Clone)]
pub(super) enum Figures {
    Plain { name: Arc<str>, number: u64, duration_us: u64, records: u64, bytes: u64 },
    Whole(Arc<TaskRecord>),
}

impl Figures {
    pub fn of(task: Arc<TaskRecord>) -> Self {
        let is_plain = task.state == State::Successful
            && task.attempt == 1
            && task.stage.is_none()
            && task.cursor.is_none()
            && task.checkpoint.is_none()
            && task.watermarks == Watermarks::default()
            && task.counts.named.is_empty()
            && task.properties.is_empty();
        if !is_plain {
            return Self::Whole(task);
        }
        let Counts { records, bytes, .. } = task.counts;
        Self::Plain { name: task.name.clone(), number: task.number, duration_us: task.duration_us, records, bytes }
    }

    pub fn is_success(&self) -> bool {
        match self {
            Self::Plain { .. } => true,
            Self::Whole(task) => task.state.is_success(),
        }
    }

    /// All of the record that a span shows.
    pub fn to_record(&self, run: &RunRecord) -> Arc<TaskRecord> {
        match *self {
            Self::Whole(ref task) => task.clone(),
            Self::Plain { ref name, number, duration_us, records, bytes } => Arc::new(TaskRecord {
                state: State::Successful,
                duration_us,
                counts: Counts { records, bytes, ..Counts::default() },
                ..TaskRecord::start(run.id.clone(), number, name.clone(), 0)
            }),
        }
    }
}
