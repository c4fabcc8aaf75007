//! One module for each command.

pub mod alerts;
pub mod check;
mod choice;
pub mod cursor;
pub mod diff;
pub mod doctor;
pub mod exec;
pub mod import;
pub mod jobs;
pub mod logs;
pub mod migrate;
pub mod partitions;
pub mod prune;
pub mod resolve;
pub mod retire;
pub mod runs;
pub mod serve;
pub mod show;
pub mod snooze;
pub mod stats;

/// How a command that worked ends.
pub enum Verdict {
    Fine,
    /// It found something that needs attention.
    Findings,
    /// It passes on another program's exit status.
    Status(u8),
}
