//! One run of a job, while it lasts.
//!
//! It has two main locks. `tasks` is held briefly at each start and end of a task. `publisher` is
//! held while the observer is told of changes, which keeps them in order. Whoever needs both takes
//! `publisher` first, and whatever can block or call other people's code runs under neither.

mod end;
mod hints;
mod log;
mod progress;
mod start;
mod tasks;
mod unstarted;

pub(super) use self::start::{OpenRuns, StoppedRun};
pub(crate) use self::start::{Run, RunOptions};
pub(super) use self::tasks::{NoStage, NoTask};
