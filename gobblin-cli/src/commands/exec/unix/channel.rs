//! One pipe from the program to a stream of `exec`'s own, with the relay and the standby that read it.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::time::Duration;

use super::marks::Mark;
use super::output::Output;
use super::relay::Relay;
use super::standby::Standby;
use super::sys;
use crate::commands::exec::filter::Filter;

/// How long the record of the program's end waits for a reader to take the last output.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(1);

/// The pipe of a [`Channel`], which must exist before the program's process does.
pub struct Pipe {
    /// The program's standard streams that lead into it.
    streams: Vec<RawFd>,
    identity: Option<(u64, u64)>,
    reader: PipeReader,
    of_standby: PipeReader,
    destination: BorrowedFd<'static>,
}

impl Pipe {
    /// Returns the end for the program too.
    pub fn new(streams: Vec<RawFd>, destination: BorrowedFd<'static>) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        // On macOS, the two ends differ.
        let identity = sys::identity(writer.as_fd());
        Ok((Self { streams, identity, of_standby: reader.try_clone()?, reader, destination }, writer))
    }
}

pub struct Channel {
    pub streams: Vec<RawFd>,
    pub identity: Option<(u64, u64)>,
    pub standby: io::Result<Standby>,
    mark: Mark,
    /// The pipe and the stream that it leads to, until the relay takes them.
    ends: Option<(PipeReader, io::Result<Output>)>,
    relay: Option<Relay>,
    has_left_writers: bool,
}

impl Channel {
    /// Starts the standby, which inherits this thread's signal mask.
    pub fn new(Pipe { streams, identity, reader, of_standby, destination }: Pipe, mark: Mark) -> Self {
        let standby = Standby::start(of_standby, mark, destination);
        let ends = Some((reader, Output::of(destination)));
        Self { streams, identity, standby, mark, ends, relay: None, has_left_writers: false }
    }

    /// The stream that it leads to, before the relay has started.
    pub fn output(&mut self) -> Option<&mut Output> {
        self.ends.as_mut()?.1.as_mut().ok()
    }

    pub fn start_relay(&mut self, filter: Filter) -> io::Result<()> {
        let Some((reader, output)) = self.ends.take() else { return Ok(()) };
        // With no standby, the pipe would close under the program's background children.
        let standby =
            self.standby.as_ref().map_err(|error| io::Error::other(format!("no process to spare: {error}")))?;
        self.relay = Some(Relay::start(reader, self.mark, filter, output?, standby.pipe_closer()?)?);
        Ok(())
    }

    /// Whether the program is to write into the pipe. If not, this lets go of the stream, which is the program's alone.
    pub fn settle(&mut self) -> bool {
        self.ends = None;
        if self.relay.is_none()
            && let Ok(standby) = &self.standby
            && let Ok(close) = standby.pipe_closer()
        {
            close();
        }
        self.relay.is_some()
    }

    /// Returns the end of the output of the program, which has ended, if that was read.
    pub fn drain(&mut self) -> Option<String> {
        let relay = self.relay.as_mut()?;
        let drained = relay.drain();
        self.has_left_writers = drained.has_writers;
        // What background children write must come after the program's own output.
        if relay.wait(LAST_OUTPUT_WAIT)
            && let Ok(standby) = &self.standby
        {
            standby.take_over();
        }
        if let Some(error) = relay.take_write_error() {
            tracing::warn!("some of the program's output could not be written: {error}");
        }
        Some(drained.tail)
    }

    /// Waits for the last output to be written, and returns whether it has been.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.relay.as_ref().is_none_or(|relay| relay.wait(timeout))
    }

    /// Leaves the pipe to the standby.
    pub fn finish(self) {
        if let Ok(standby) = self.standby {
            standby.take_over();
            if !self.has_left_writers {
                standby.reap();
            }
        }
    }
}
