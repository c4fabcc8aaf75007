//! What the `gobblin` program needs of this crate. It is released in lockstep: this is no API.

use gobblin_core::cluster::Step;

#[cfg(feature = "otlp")]
pub use crate::export::otlp::{collector_route, try_collector};
#[cfg(unix)]
pub use crate::export::process::children_usage;
use crate::runtime::builder::Builder;
pub use crate::runtime::features::features;

/// `builder`, with the files of `--config`.
pub fn with_config(mut builder: Builder, files: &[std::path::PathBuf]) -> Builder {
    builder.sources.last_files = files.into();
    builder
}

/// `builder`, for a process that only runs another program, as this `step`.
pub fn as_wrapper(mut builder: Builder, step: Step) -> Builder {
    builder.step = step;
    builder
}
