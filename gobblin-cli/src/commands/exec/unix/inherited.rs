//! What this process was started with, and the program must get too.
//!
//! Before `main`, Rust ignores SIGPIPE and opens `/dev/null` for each closed standard stream. So
//! those are noted earlier still, by a function that the loader calls.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::sys;

static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = note_inherited;

extern "C" fn note_inherited() {
    for (descriptor, was_closed) in (0..).zip(&WAS_CLOSED) {
        // SAFETY: this request only reads a descriptor's flags, and fails if it is not open.
        was_closed.store(unsafe { libc::fcntl(descriptor, libc::F_GETFD) } == -1, Relaxed);
    }
    WAS_SIGPIPE_IGNORED.store(sys::is_ignored(libc::SIGPIPE), Relaxed);
}

/// The standard streams that the program should write into the pipe that leads to stderr.
pub fn streams_for_stderr(logs_stdout: bool) -> Vec<RawFd> {
    if WAS_CLOSED[2].load(Relaxed) {
        return Vec::new();
    }
    // Only one pipe for both keeps the order of `2>&1`. A terminal is worth more than the order.
    let stdout = sys::identity(io::stdout().as_fd());
    let may_take_stdout = logs_stdout || !io::stdout().is_terminal();
    if stdout.is_some() && stdout == sys::identity(io::stderr().as_fd()) && may_take_stdout {
        return vec![libc::STDOUT_FILENO, libc::STDERR_FILENO];
    }
    vec![libc::STDERR_FILENO]
}

pub fn has_stdout() -> bool {
    !WAS_CLOSED[1].load(Relaxed)
}

/// Replaces this process with the program, as `env` does. It returns only if that fails.
///
/// # Safety
///
/// The process must have no other thread, as this changes the environment.
pub unsafe fn become_program(words: &[OsString], variables: &[(impl AsRef<str>, OsString)]) -> io::Error {
    // `Command::env` would sort the environment, and drop what it cannot parse.
    for (name, value) in variables {
        // SAFETY: the caller promises that no other thread reads the environment.
        unsafe { std::env::set_var(name.as_ref(), value) };
    }
    let restore = || {
        sys::set_ignored(libc::SIGPIPE, WAS_SIGPIPE_IGNORED.load(Relaxed));
        for (descriptor, was_closed) in (0..).zip(&WAS_CLOSED) {
            if was_closed.load(Relaxed) {
                // SAFETY: the flag only closes the descriptor when the program replaces this one.
                unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
            }
        }
        Ok(())
    };
    let mut command = Command::new(&words[0]);
    // SAFETY: the closure makes only calls that are safe between `fork` and `exec`.
    unsafe { command.args(&words[1..]).pre_exec(restore) }.exec()
}
