//! Exit statuses, where there are no signals.

use std::io;
use std::process::{Child, ExitStatus};

pub struct Signals;

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn wait_for(self, child: &mut Child) -> io::Result<ExitStatus> {
        child.wait()
    }
}

pub fn describe(status: ExitStatus) -> String {
    format!("ended with {status}")
}

pub fn record_usage(_: &tracing::Span) {}

/// A status may be wider here than the byte that `ExitCode` holds.
pub fn pass_on(status: ExitStatus) -> u8 {
    std::process::exit(status.code().unwrap_or(1))
}
