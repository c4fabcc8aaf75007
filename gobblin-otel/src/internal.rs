//! What the `gobblin` program needs of this crate. It is released in lockstep: this is no API.

use gobblin_core::cluster::Step;
use gobblin_core::model::Level;
use gobblin_core::support::secrets::Secrets;

#[cfg(feature = "otlp")]
pub use crate::export::otlp::try_collector;
#[cfg(unix)]
pub use crate::export::process::{children_usage, usage_from};
pub use crate::export::process::{report_usage, usage_of_tree};
pub use crate::instrument::handle::reported::ReportedWork;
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

/// A function that adds a line of a program's stderr to the log of the current job, stage or task, on any thread.
pub fn stderr_log() -> impl Fn(Level, String) + Send + 'static {
    let unit = current_unit();
    let logging = current_logging();
    move |level, text| {
        if let Some(logging) = &logging {
            logging.keep_stderr(&unit, level, text);
        }
    }
}
