//! Runs the program on Unix, so that as little as possible differs from running it directly.

#![allow(unsafe_code, reason = "`fork`, `wait4` and real-time signals have no safe form")]

mod child;
mod inherited;
mod relay;
mod signals;
pub mod standby;
mod sys;

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::fd::RawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use gobblin_core::model::Usage;
use gobblin_core::support::stderr;
use rustix::process::{Resource, Rlimit, setrlimit};
use signal_hook::low_level::signal_name;

use self::child::{Child, Start, State};
use self::relay::Relay;
use self::signals::Forwarder;
use self::standby::Standby;
use self::sys::SignalSet;
use super::filter::{CounterLines, Filter};
use super::outcome::Outcome;

const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// The interval is at least this many times what a sample takes, which grows with the program's processes.
const SAMPLE_SPACING: u32 = 100;
/// How long the record of the program's end waits for stderr to take the last output.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(1);

pub struct Program {
    child: Child,
    forwarder: Forwarder,
    standby: io::Result<Standby>,
    /// The read end of the pipe that the program may get, until the relay takes it.
    pipe: Option<PipeReader>,
    relay: Option<Relay>,
    has_left_writers: bool,
    was_killed: bool,
}

impl Program {
    /// Makes the program's process, which waits for [`Self::run`]. No thread may have been started yet.
    pub fn prepare(words: &[OsString]) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let of_standby = reader.try_clone()?;
        // Signals wait until the program runs, and the standby and every thread start with them blocked.
        let blocked = SignalSet::of(signals::passed_on().into_iter().chain([libc::SIGCHLD]));
        let mask = blocked.apply(libc::SIG_BLOCK);
        // SAFETY: this is the first thing that `exec` does, so there is one thread.
        let started = unsafe { Child::fork(words, writer, mask) }.and_then(|child| Ok((child, Forwarder::catch()?)));
        let (child, forwarder) = started.inspect_err(|_| {
            mask.apply(libc::SIG_SETMASK);
        })?;
        // Under `ulimit -f`, a write of ours must fail without killing us.
        sys::set_ignored(libc::SIGXFSZ, true);
        let standby = Standby::start(of_standby);
        Ok(Self {
            child,
            forwarder,
            standby,
            pipe: Some(reader),
            relay: None,
            has_left_writers: false,
            was_killed: false,
        })
    }

    /// Runs the program to its end. With `lines` its stderr is read, and without it is left alone.
    pub fn run(
        &mut self,
        variables: &[(&str, OsString)],
        lines: Option<CounterLines>,
        on_usage: impl Fn(Usage),
    ) -> Outcome {
        let relayed = match lines.map(|lines| self.start_relay(lines)) {
            Some(Ok(streams)) => streams,
            Some(Err(error)) => {
                let warning = format!("gobblin: the program's counter lines and errors go unread: {error}\n");
                stderr::write(warning.as_bytes());
                Vec::new()
            }
            None => Vec::new(),
        };
        let variables = variables.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
        self.child.start(&Start { variables, relayed });
        // The neighbours in a pipeline must see these close when the program closes them.
        sys::redirect_to_null(rustix::stdio::dup2_stdin);
        sys::redirect_to_null(rustix::stdio::dup2_stdout);

        let status = self.wait(on_usage);
        let output = self.drain();
        let status = match status {
            Ok(status) => status,
            Err(error) => return Outcome::Unobserved(error),
        };
        self.was_killed = status.signal().is_some();
        match self.child.start_error() {
            Some(error) => Outcome::NotStarted(error),
            None => Outcome::Ended { status, output },
        }
    }

    /// Returns the streams that the relay takes.
    fn start_relay(&mut self, lines: CounterLines) -> io::Result<Vec<RawFd>> {
        let streams = inherited::streams_to_relay();
        // With no standby, the pipe would close under the program's background children.
        let standby =
            self.standby.as_ref().map_err(|error| io::Error::other(format!("no process to spare: {error}")))?;
        if let Some(pipe) = self.pipe.take() {
            let filter = Filter::new(lines, streams.contains(&libc::STDOUT_FILENO));
            self.relay = Some(Relay::start(pipe, filter, standby.pipe_closer()?)?);
        }
        Ok(streams)
    }

    fn wait(&mut self, on_usage: impl Fn(Usage)) -> io::Result<ExitStatus> {
        let mut usage = Usage::default();
        let mut update = |now: Usage| {
            usage.peak_memory = usage.peak_memory.max(now.peak_memory);
            usage.cpu_ms = usage.cpu_ms.max(now.cpu_ms);
            on_usage(usage);
        };
        let mut next_sample = Instant::now() + MIN_SAMPLE_INTERVAL;
        loop {
            match self.child.state()? {
                State::Ended(status, total) => {
                    update(total);
                    return Ok(status);
                }
                State::Stopped => self.forwarder.stop_if_asked(),
                State::Running => {}
            }
            let now = Instant::now();
            if now >= next_sample {
                update(gobblin_otel::internal::usage_of_tree(self.child.id()));
                next_sample = now + MIN_SAMPLE_INTERVAL.max(now.elapsed() * SAMPLE_SPACING);
            }
            self.forwarder.forward(&self.child, self.standby.as_mut().ok(), MIN_SAMPLE_INTERVAL);
        }
    }

    /// Returns the end of the program's output.
    fn drain(&mut self) -> String {
        let Some(relay) = &mut self.relay else { return String::new() };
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
        drained.tail
    }

    /// Waits for a slow reader to take the last output, once the run is recorded.
    pub fn finish(self) {
        // Whoever killed the program does not want to wait for it.
        if let Some(relay) = &self.relay
            && !self.was_killed
            && !relay.wait(Duration::ZERO)
        {
            for signal in signals::passed_on() {
                sys::set_ignored(signal, false);
            }
            relay.wait(Duration::MAX);
        }
        if let Ok(standby) = self.standby {
            standby.take_over();
            if !self.has_left_writers {
                standby.reap();
            }
        }
    }
}

/// Replaces this process with the program. No thread may have been started yet.
pub fn run_in_place(words: &[OsString], variables: &[(&str, OsString)]) -> Outcome {
    // SAFETY: this is called only before monitoring starts, so there is one thread.
    Outcome::NotStarted(unsafe { inherited::become_program(words, variables) })
}

pub fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => {
            format!("was killed by {}", signal_name(signal).map_or(format!("signal {signal}"), str::to_owned))
        }
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}

/// Whether a signal ended the program that it did not bring on itself, as it does SIGABRT by a panic.
pub fn was_ended_from_outside(status: ExitStatus) -> bool {
    status.signal().is_some_and(|signal| signal != libc::SIGABRT)
}

/// Dies of the program's signal if it can, and else gives the status to exit with.
pub fn pass_on(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else { return status.code().unwrap_or(1) as u8 };
    // Our core dump would overwrite the program's.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    sys::raise_with_default_action(signal);
    // The first process of a container cannot be killed by a signal that it does not handle.
    (128 + signal) as u8
}
