//! What became of the program.

use std::io;
use std::process::ExitStatus;

/// The end of what the program wrote to each stream that was read.
#[derive(Default)]
pub struct Tails {
    pub stderr: Option<String>,
    /// It is empty if stdout was merged with stderr.
    pub stdout: Option<String>,
}

pub enum Outcome {
    Ended {
        status: ExitStatus,
        output: Tails,
    },
    /// The system could not start it.
    NotStarted(io::Error),
    /// It was started, but the system did not tell how it ended.
    Unobserved(io::Error),
}
