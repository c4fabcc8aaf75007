//! What became of the program.

use std::io;
use std::process::ExitStatus;

pub enum Outcome {
    /// With the end of what it wrote to stderr.
    Ended { status: ExitStatus, output: String },
    /// The system could not start it.
    NotStarted(io::Error),
    /// It was started, but the system did not tell how it ended.
    Unobserved(io::Error),
}
