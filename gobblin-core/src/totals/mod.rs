//! How a run's tasks and workers add up to its totals and its outcome.

mod tasks;
mod workers;

pub use self::tasks::{Ending, TaskAccumulator};
