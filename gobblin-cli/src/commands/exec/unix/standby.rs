//! A small second process, which does the two things that `exec` itself cannot.
//!
//! - It tells which signals went to the whole process group, and so have reached the program
//!   already. A signal does not say whom it was sent to, but this process gets only those.
//! - It takes over the relay's pipe when `exec` ends or is killed. Whatever still writes there would
//!   otherwise get SIGPIPE. Each pipe has a standby of its own.
//!
//! It runs under a name of its own. If `pkill -f gobblin` reached it too, that signal would pass for
//! one that the program has had.

use std::collections::BTreeSet;
use std::io::{self, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::marks::Mark;
use super::output::Output;
use super::sys;

const NAME: &str = "stderr-standby";
const MARK_VARIABLE: &str = "MARK";
/// Asks for the signals since the last such request. The answer is a byte for each, and then [`END`].
const LIST_SIGNALS: u8 = b's';
const END: u8 = 0;
/// Tells it to close the pipe and the stream that it leads to, as one of them has ended.
const CLOSE_PIPE: u8 = b'c';
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const EXIT_TIMEOUT: Duration = Duration::from_millis(200);
/// No system has a signal with a higher number.
const LAST_SIGNAL: u8 = 128;

/// The handle that `exec` has on the process.
pub struct Standby {
    process: Child,
    socket: UnixStream,
    is_answer_due: bool,
}

impl Standby {
    /// The process inherits this thread's signal mask, which must block the signals that it is to tell of.
    pub fn start(pipe: PipeReader, mark: Mark, output: BorrowedFd) -> io::Result<Self> {
        let (socket, its_socket) = UnixStream::pair()?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        // This link holds even after an upgrade has replaced the file.
        let link = PathBuf::from("/proc/self/exe");
        let mut command = Command::new(if link.exists() { link } else { std::env::current_exe()? });
        command.arg0(NAME).current_dir("/").env(MARK_VARIABLE, mark.to_string());
        let process =
            command.stdin(pipe).stdout(OwnedFd::from(its_socket)).stderr(output.try_clone_to_owned()?).spawn()?;
        Ok(Self { process, socket, is_answer_due: false })
    }

    /// The signals that the process has received since the last call.
    pub fn signals(&mut self) -> BTreeSet<i32> {
        let mut signals = BTreeSet::new();
        // A process that has been stopped is not asked again until it has answered.
        if !self.is_answer_due {
            self.is_answer_due = self.socket.write_all(&[LIST_SIGNALS]).is_ok();
        }
        let mut byte = [END];
        while self.is_answer_due && self.socket.read_exact(&mut byte).is_ok() {
            if byte == [END] {
                self.is_answer_due = false;
            } else {
                signals.insert(byte[0].into());
            }
        }
        signals
    }

    /// A function that makes the process close the pipe and the stream that it leads to.
    pub fn pipe_closer(&self) -> io::Result<impl FnOnce() + Send + 'static> {
        let mut socket = self.socket.try_clone()?;
        Ok(move || {
            // If the process is gone, so is its end of the pipe.
            let _ = socket.write_all(&[CLOSE_PIPE]);
        })
    }

    /// Lets the process relay whatever still comes. It ends when nothing holds the pipe open.
    pub fn take_over(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Gives the process a moment to end, so that it does not stay behind as a zombie.
    pub fn reap(mut self) {
        let began = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && began.elapsed() < EXIT_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Whether this process was started as a standby.
pub fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// The standby's `main`. Its stdin is the relay's pipe, its stdout the socket to `exec`, and its stderr the relay's output.
pub fn run() -> io::Result<()> {
    // This is the name that `ps` and `killall` go by on Linux.
    let _ = std::fs::write("/proc/self/comm", NAME);
    close_inherited_descriptors();
    // An error means that `exec` was killed, which is as good a reason to take over as its end is.
    let _ = answer_requests();
    let mark: Mark = std::env::var(MARK_VARIABLE).unwrap_or_default().parse().map_err(io::Error::other)?;
    let pipe = PipeReader::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = Output::of(io::stderr().as_fd())?;
    loop {
        while sys::poll([pipe.as_fd()], PollFlags::IN, None) != [true] {}
        // A pipe that is ready and empty has no writer. One that has been closed gives an error.
        let bytes = sys::read_waiting(&pipe).unwrap_or_default();
        let written = mark.split(&bytes).into_iter().try_for_each(|(piece, _)| output.write(piece));
        if bytes.is_empty() || written.is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Ok(());
        }
    }
}

fn answer_requests() -> io::Result<()> {
    let mut socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut request = [0];
    loop {
        socket.read_exact(&mut request)?;
        if request == [CLOSE_PIPE] {
            sys::redirect_to_null(rustix::stdio::dup2_stdin);
            sys::redirect_to_null(rustix::stdio::dup2_stderr);
            continue;
        }
        let mut answer = Vec::new();
        for signal in 1..=LAST_SIGNAL {
            // Real-time signals queue up, and all of them count as one here.
            while sys::take_pending(signal.into()) {
                answer.push(signal);
            }
        }
        answer.push(END);
        socket.write_all(&answer)?;
    }
}

/// This process may outlive the program, and must not hold a lock or a pipe that was meant for that.
fn close_inherited_descriptors() {
    let Ok(listing) = std::fs::read_dir("/dev/fd") else { return };
    let descriptors: Vec<i32> =
        listing.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in descriptors.into_iter().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: no value owns these. The listing's own descriptor is among them, and is closed already.
        unsafe { libc::close(descriptor) };
    }
}
