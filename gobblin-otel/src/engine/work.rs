//! What a job and a task have in common while they run.

use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use gobblin_core::model::{Expected, Properties, Watermarks};
use gobblin_core::support::sync::lock;
use gobblin_core::totals::Ending;

use crate::engine::Tally;

/// The most properties that span fields can give a run or a task.
const MOST_PROPERTIES: usize = 1000;

/// What the pipeline has said of a job or a task, apart from counts.
#[derive(Clone, Default)]
pub(crate) struct Notes {
    pub error: Option<String>,
    pub watermarks: Watermarks,
    pub expected: Expected,
    pub properties: Properties,
}

impl Notes {
    /// Takes in what was said later. The first error stays, as it is the cause of the others.
    pub fn merge(&mut self, mut later: Self) {
        self.error = self.error.take().or(later.error);
        self.watermarks.widen(later.watermarks);
        self.expected = later.expected.or(self.expected);
        if self.properties.len() >= MOST_PROPERTIES {
            later.properties.retain(|key, _| self.properties.contains_key(key));
        }
        self.properties.extend(later.properties);
    }

    /// A recorded error outranks any other way to end.
    pub fn ending(&mut self, otherwise: Ending) -> Ending {
        self.error.take().map_or(otherwise, Ending::Failed)
    }
}

pub(crate) struct Work {
    pub started: Instant,
    pub start_time: SystemTime,
    pub tally: Arc<Tally>,
    pub notes: Mutex<Notes>,
    /// Holds the OpenTelemetry span, so that it can be ended from any thread.
    pub trace: Option<opentelemetry::Context>,
}

impl Work {
    pub fn start(notes: Notes, trace: Option<opentelemetry::Context>) -> Self {
        Self {
            started: Instant::now(),
            start_time: SystemTime::now(),
            tally: Arc::default(),
            notes: Mutex::new(notes),
            trace,
        }
    }

    pub fn notes(&self) -> Notes {
        lock(&self.notes).clone()
    }
}
