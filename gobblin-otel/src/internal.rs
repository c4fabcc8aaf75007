//! What the `gobblin` program needs of this crate. It is released in lockstep: this is no API.

use std::sync::Arc;

use gobblin_core::cluster::Step;
use gobblin_core::model::Level;
use gobblin_core::support::secrets::Secrets;

use crate::engine::Unit;
#[cfg(feature = "otlp")]
pub use crate::export::otlp::try_collector;
#[cfg(unix)]
pub use crate::export::process::{children_usage, usage_from};
pub use crate::export::process::{report_usage, usage_of_tree};
pub use crate::instrument::handle::reported::ReportedWork;
use crate::instrument::logging::Logging;
use crate::instrument::lookup::{current_logging, current_unit};
use crate::runtime::builder::Builder;
pub use crate::runtime::features::features;
pub use crate::runtime::wiring::replay_routes;

/// `builder`, for a process that only runs another program, as this `step`.
///
/// It reads the `files` of `--config`, masks the program's `secrets`, and goes on past every fault in the settings.
pub fn as_wrapper(mut builder: Builder, step: Step, files: &[std::path::PathBuf], secrets: Secrets) -> Builder {
    builder.sources.secrets = secrets;
    builder.step = step;
    builder.sources.last_files = files.into();
    builder.sources.tolerates_faults = true;
    builder
}

/// Gives the current job, stage or task a property whose key is not known at compile time.
pub fn set_property(key: &str, value: &str) {
    current_unit().set_property(key, value);
}

/// Says that the outcome of the current job, stage or task has been observed, although it is a plain span.
pub fn confirm_outcome() {
    current_unit().confirm_outcome();
}

/// The log of a job, a stage or a task, as it takes a program's output on any thread.
#[derive(Clone)]
pub struct OutputLog {
    unit: Unit,
    logging: Option<Arc<Logging>>,
}

impl OutputLog {
    /// That of the current job, stage or task.
    pub fn current() -> Self {
        Self { unit: current_unit(), logging: current_logging() }
    }

    /// Adds a line.
    pub fn keep(&self, level: Level, text: String) {
        if let Some(logging) = &self.logging {
            logging.keep_stderr(&self.unit, level, text);
        }
    }

    /// Replaces the line that the program has begun and not ended.
    pub fn set_unfinished(&self, line: Option<(Level, String)>) {
        self.unit.set_unfinished_line(line);
    }

    /// The id of the run, if the lines are stored with those of its other processes.
    pub fn shared_with(&self) -> Option<String> {
        self.unit.run_id().filter(|_| self.unit.run().is_some_and(|run| run.shares_log()))
    }

    /// Notes that no other process of the run logs these lines again.
    pub fn rule_out_echoes(&self) {
        if let Some(run) = self.unit.run() {
            run.rule_out_echoes();
        }
    }
}
