//! Runs the program where there are no signals and no `fork`.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use gobblin_core::model::Usage;
use gobblin_core::support::stderr;
use gobblin_core::support::sync::{lock, spawn};

use super::filter::{CounterLines, Filter};
use super::outcome::Outcome;

/// How long to wait for the end of stderr, which a child of the program may hold open.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(2);

pub struct Program {
    words: Vec<OsString>,
}

impl Program {
    pub fn prepare(words: &[OsString]) -> io::Result<Self> {
        Ok(Self { words: words.into() })
    }

    /// Runs the program to its end. Its use of memory and CPU is not measured here.
    pub fn run(&mut self, variables: &[(&str, OsString)], lines: Option<CounterLines>, _: impl Fn(Usage)) -> Outcome {
        let (Some(lines), Ok((reader, writer))) = (lines, io::pipe()) else {
            return run_in_place(&self.words, variables);
        };
        let filter = Arc::new(Mutex::new(Filter::new(lines, false)));
        let (running, ended) = mpsc::channel::<()>();
        let shared = filter.clone();
        let relaying = spawn("relay", move || {
            let _running = running;
            relay(reader, &shared);
        });
        let mut command = command(&self.words, variables);
        if relaying.is_ok() {
            command.stderr(writer);
        }
        let mut outcome = run(command);
        // Either answer means that there is nothing more to wait for.
        let _ = ended.recv_timeout(LAST_OUTPUT_WAIT);
        let mut filter = lock(&filter);
        stderr::write(&filter.flush());
        if let Outcome::Ended { output, .. } = &mut outcome {
            *output = filter.tail();
        }
        outcome
    }

    pub fn finish(self) {}
}

fn relay(mut source: PipeReader, filter: &Mutex<Filter>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(size @ 1..) = source.read(&mut buffer) {
        let passed = lock(filter).feed(&buffer[..size]);
        stderr::write(&passed);
    }
}

fn command(words: &[OsString], variables: &[(&str, OsString)]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(variables.iter().cloned());
    command
}

fn run(mut command: Command) -> Outcome {
    match command.spawn().map(|mut child| child.wait()) {
        Ok(Ok(status)) => Outcome::Ended { status, output: String::new() },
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
