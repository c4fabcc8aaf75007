//! Runs the program where there are no signals and no `fork`.

use std::ffi::OsString;
use std::io::{self, PipeWriter, Read, Write};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use gobblin_core::model::Usage;
use gobblin_core::support::stderr;
use gobblin_core::support::sync::{lock, spawn};

use super::filter::{CounterLines, Filter, Origin, Stream};
use super::outcome::{Outcome, Tails};

/// How long to wait for the end of a stream, which a child of the program may hold open.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(2);

pub struct Program {
    words: Vec<OsString>,
    logs_stdout: bool,
}

impl Program {
    pub fn prepare(words: &[OsString], logs_stdout: bool) -> io::Result<Self> {
        Ok(Self { words: words.into(), logs_stdout })
    }

    /// Runs the program to its end. Its use of memory and CPU is not measured here.
    pub fn run(&mut self, variables: &[(&str, OsString)], lines: Option<CounterLines>, _: impl Fn(Usage)) -> Outcome {
        let Some(lines) = lines else { return run_in_place(&self.words, variables) };
        let mut command = command(&self.words, variables);
        let (mut of_stdout, mut of_stderr) = (None, None);
        if self.logs_stdout
            && let Ok((relay, writer)) = Relay::start(Filter::for_stdout(&lines), write_to_stdout)
        {
            command.stdout(writer);
            of_stdout = Some(relay);
        }
        if let Ok((relay, writer)) = Relay::start(Filter::new(lines, Stream::Stderr), write_to_stderr) {
            command.stderr(writer);
            of_stderr = Some(relay);
        }
        let mut outcome = run(command);
        let tails = Tails { stderr: of_stderr.map(Relay::finish), stdout: of_stdout.map(Relay::finish) };
        if let Outcome::Ended { output, .. } = &mut outcome {
            *output = tails;
        }
        outcome
    }

    pub fn finish(self) {}
}

type PassOn = fn(&[u8]) -> io::Result<()>;

fn write_to_stdout(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()
}

fn write_to_stderr(bytes: &[u8]) -> io::Result<()> {
    stderr::write(bytes);
    Ok(())
}

/// The thread that passes one stream on.
struct Relay {
    filter: Arc<Mutex<Filter>>,
    pass_on: PassOn,
    /// This is disconnected when the thread ends.
    ended: mpsc::Receiver<()>,
}

impl Relay {
    /// Returns the pipe for the program too.
    fn start(filter: Filter, pass_on: PassOn) -> io::Result<(Self, PipeWriter)> {
        let (mut source, writer) = io::pipe()?;
        let filter = Arc::new(Mutex::new(filter));
        let (running, ended) = mpsc::channel();
        let shared = filter.clone();
        spawn("relay", move || {
            let _running = running;
            let mut buffer = vec![0; 1 << 16];
            while let Ok(size @ 1..) = source.read(&mut buffer) {
                let passed = lock(&shared).feed(&buffer[..size], Origin::Program);
                // The pipe then closes, so the program's next write fails too.
                if pass_on(&passed).is_err() {
                    break;
                }
            }
        })?;
        Ok((Self { filter, pass_on, ended }, writer))
    }

    /// Returns the end of the stream.
    fn finish(self) -> String {
        // Either answer means that there is nothing more to wait for.
        let _ = self.ended.recv_timeout(LAST_OUTPUT_WAIT);
        let mut filter = lock(&self.filter);
        let rest = filter.flush();
        // A write of nothing still waits for the thread's write before it.
        let _ = (self.pass_on)(&rest);
        filter.tail()
    }
}

fn command(words: &[OsString], variables: &[(&str, OsString)]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(variables.iter().cloned());
    command
}

fn run(mut command: Command) -> Outcome {
    match command.spawn().map(|mut child| child.wait()) {
        Ok(Ok(status)) => Outcome::Ended { status, output: Tails::default() },
        Ok(Err(error)) => Outcome::Unobserved(error),
        Err(error) => Outcome::NotStarted(error),
    }
}

pub fn run_in_place(words: &[OsString], variables: &[(&str, OsString)]) -> Outcome {
    run(command(words, variables))
}

pub fn describe(status: ExitStatus) -> String {
    format!("ended with {status}")
}

pub fn was_ended_from_outside(_: ExitStatus) -> bool {
    false
}

/// A status may be wider here than the byte that `ExitCode` holds.
pub fn pass_on(status: ExitStatus) -> u8 {
    std::process::exit(status.code().unwrap_or(1))
}
