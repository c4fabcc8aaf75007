//! How a run's tasks, stages and workers add up to its totals and its outcome.

mod cursors;
mod stages;
mod tasks;
mod workers;

pub use self::tasks::{Ending, Start, TaskAccumulator, with_retry_hint};
pub use self::workers::TOO_MANY_STAGES;
