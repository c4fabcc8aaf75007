//! Runs the program on Unix, so that as little as possible differs from running it directly.

#![allow(unsafe_code, reason = "`fork`, `wait4` and real-time signals have no safe form")]

mod channel;
mod child;
mod inherited;
mod marks;
mod output;
mod relay;
mod signals;
pub mod standby;
mod sys;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use gobblin_core::model::Usage;
use gobblin_core::support::environment::Environment;
use gobblin_core::support::{stderr, text};
use gobblin_otel::internal::OutputLog;
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::stdio;
use signal_hook::low_level::signal_name;

use self::channel::{Channel, Pipe};
use self::child::{Child, Start, State};
use self::marks::{Mark, Pipes};
use self::signals::Forwarder;
use self::sys::SignalSet;
use super::filter::{CounterLines, Filter, Stream};
use super::outcome::{Outcome, Tails};

const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// The interval is at least this many times what a sample takes, which grows with the program's processes.
const SAMPLE_SPACING: u32 = 100;

pub struct Program {
    child: Child,
    forwarder: Forwarder,
    mark: Mark,
    stderr: Channel,
    /// Set if stdout is read, and not merged with stderr.
    stdout: Option<Channel>,
    was_killed: bool,
}

impl Program {
    /// Makes the program's process, which waits for [`Self::run`]. No thread may have been started yet.
    pub fn prepare(words: &[OsString], logs_stdout: bool) -> io::Result<Self> {
        let streams = inherited::streams_for_stderr(logs_stdout);
        let needs_second_pipe = logs_stdout && inherited::has_stdout() && !streams.contains(&libc::STDOUT_FILENO);
        let (for_stderr, writer) = Pipe::new(streams, stdio::stderr())?;
        let second = needs_second_pipe.then(|| Pipe::new(vec![libc::STDOUT_FILENO], stdio::stdout())).transpose()?;
        let (for_stdout, second_writer) = second.unzip();
        let writers = [writer].into_iter().chain(second_writer).collect();
        // Signals wait until the program runs, and the standby and every thread start with them blocked.
        let blocked = SignalSet::of(signals::passed_on().into_iter().chain([libc::SIGCHLD]));
        let mask = blocked.apply(libc::SIG_BLOCK);
        // SAFETY: this is the first thing that `exec` does, so there is one thread.
        let started = unsafe { Child::fork(words, writers, mask) }.and_then(|child| Ok((child, Forwarder::catch()?)));
        let (child, forwarder) = started.inspect_err(|_| {
            mask.apply(libc::SIG_SETMASK);
        })?;
        // Under `ulimit -f`, a write of ours must fail without killing us.
        sys::set_ignored(libc::SIGXFSZ, true);
        let mark = Mark::random();
        let stderr = Channel::new(for_stderr, mark);
        let stdout = for_stdout.map(|pipe| Channel::new(pipe, mark));
        Ok(Self { child, forwarder, mark, stderr, stdout, was_killed: false })
    }

    /// In the order of the pipes that the program's process holds.
    fn channels(&mut self) -> impl Iterator<Item = &mut Channel> {
        [&mut self.stderr].into_iter().chain(&mut self.stdout)
    }

    /// Keeps the `exec` above from logging again what goes into `log`.
    ///
    /// Returns the variable with which the steps beneath do the same for this one.
    pub fn share_log(
        &mut self,
        log: &OutputLog,
        owns_run: bool,
        environment: &Environment,
    ) -> Option<(&'static str, OsString)> {
        let run = text::fingerprint(&log.shared_with()?);
        let above = environment.get(marks::VARIABLE).and_then(Pipes::parse).filter(|above| above.run == run);
        let mut has_no_echoes = true;
        for output in self.channels().filter_map(Channel::output) {
            let identity = output.identity();
            match above.as_ref().filter(|above| identity.is_some_and(|own| above.identities.contains(&own))) {
                Some(above) => {
                    output.mark = Some(above.mark);
                    has_no_echoes &= above.has_no_echoes;
                }
                None => has_no_echoes &= owns_run || output.is_final(),
            }
        }
        if has_no_echoes {
            log.rule_out_echoes();
        }
        let identities = self.channels().filter_map(|channel| channel.identity).collect();
        Some((marks::VARIABLE, Pipes { mark: self.mark, run, has_no_echoes, identities }.to_string().into()))
    }

    /// Runs the program to its end. With `lines` its output is read, and without it is left alone.
    pub fn run(
        &mut self,
        variables: &[(&str, OsString)],
        lines: Option<CounterLines>,
        on_usage: impl Fn(Usage),
    ) -> Outcome {
        if let Some(Err(error)) = lines.map(|lines| self.start_relays(lines)) {
            let warning = format!("gobblin: the program's counter lines and errors go unread: {error}\n");
            stderr::write(warning.as_bytes());
        }
        let mut relayed = Vec::new();
        for (index, channel) in self.channels().enumerate() {
            if channel.settle() {
                relayed.extend(channel.streams.iter().map(|&stream| (stream, index)));
            }
        }
        let variables = variables.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
        self.child.start(&Start { variables, relayed });
        // The neighbours in a pipeline must see these close when the program closes them.
        sys::redirect_to_null(stdio::dup2_stdin);
        sys::redirect_to_null(stdio::dup2_stdout);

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

    fn is_merged(&self) -> bool {
        self.stderr.streams.contains(&libc::STDOUT_FILENO)
    }

    fn start_relays(&mut self, lines: CounterLines) -> io::Result<()> {
        let for_stdout = Filter::for_stdout(&lines);
        let stream = if self.is_merged() { Stream::Merged } else { Stream::Stderr };
        self.stderr.start_relay(Filter::new(lines, stream))?;
        self.stdout.as_mut().map_or(Ok(()), |stdout| stdout.start_relay(for_stdout))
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
            self.forwarder.forward(&self.child, self.stderr.standby.as_mut().ok(), MIN_SAMPLE_INTERVAL);
        }
    }

    /// Returns the end of the program's output.
    fn drain(&mut self) -> Tails {
        let stderr = self.stderr.drain();
        let stdout = if self.is_merged() { Some(String::new()) } else { self.stdout.as_mut().and_then(Channel::drain) };
        Tails { stderr, stdout }
    }

    /// Waits for a slow reader to take the last output, once the run is recorded.
    pub fn finish(mut self) {
        // Whoever killed the program does not want to wait for it.
        if !self.was_killed && !self.channels().all(|channel| channel.wait(Duration::ZERO)) {
            for signal in signals::passed_on() {
                sys::set_ignored(signal, false);
            }
            for channel in self.channels() {
                channel.wait(Duration::MAX);
            }
        }
        [self.stderr].into_iter().chain(self.stdout).for_each(Channel::finish);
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
