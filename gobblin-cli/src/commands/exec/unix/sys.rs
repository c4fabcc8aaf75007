//! Safe forms of the system calls that the standard library lacks.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use libc::c_int;

/// The result of a call that returns -1 and sets `errno` when it fails.
pub fn checked(result: c_int) -> io::Result<c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

impl SignalSet {
    pub fn of(signals: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: zeroes are a valid set, and the calls write only to it.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            for signal in signals {
                libc::sigaddset(&mut set, signal);
            }
            Self(set)
        }
    }

    /// Changes this thread's signal mask as `how` says, and returns the mask before.
    pub fn apply(&self, how: c_int) -> Self {
        let mut before = Self::of([]);
        // SAFETY: both sets are valid.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }
}

/// Takes one instance of a blocked `signal`, and returns whether there was one.
pub fn take_pending(signal: c_int) -> bool {
    let mut pending = SignalSet::of([]);
    // SAFETY: the sets are valid, and `sigwait` returns at once for a signal that is pending.
    unsafe {
        libc::sigpending(&mut pending.0);
        libc::sigismember(&pending.0, signal) == 1 && libc::sigwait(&SignalSet::of([signal]).0, &mut 0) == 0
    }
}

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills in the old.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ignores `signal` from now on, or gives it its default action.
pub fn set_ignored(signal: c_int, is_ignored: bool) {
    // SAFETY: neither action runs any code of ours.
    unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Takes the default action of `signal`, and puts the handler back if the process lives on.
pub fn raise_with_default_action(signal: c_int) {
    // SAFETY: zeroes are the default action, and the action that is put back is the one that was in force.
    unsafe {
        let mut handler = std::mem::zeroed();
        let has_handler = libc::sigaction(signal, &std::mem::zeroed(), &mut handler) == 0;
        SignalSet::of([signal]).apply(libc::SIG_UNBLOCK);
        libc::raise(signal);
        if has_handler {
            libc::sigaction(signal, &handler, std::ptr::null_mut());
        }
    }
}

/// Makes the standard stream `target` a copy of `source`.
pub fn redirect(source: BorrowedFd, target: RawFd) {
    // SAFETY: no value owns a standard stream's descriptor, and this one stays open.
    unsafe { libc::dup2(source.as_raw_fd(), target) };
}

/// Lets go of whatever the standard stream `target` leads to.
pub fn redirect_to_null(target: RawFd) {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        redirect(std::os::fd::AsFd::as_fd(&null), target);
    }
}

/// Waits for `events` on any of `descriptors`, for a signal, or for `timeout`. Returns which are ready.
pub fn poll<const N: usize>(descriptors: [BorrowedFd; N], events: i16, timeout: Option<Duration>) -> [bool; N] {
    let mut polled = descriptors.map(|descriptor| libc::pollfd { fd: descriptor.as_raw_fd(), events, revents: 0 });
    let timeout_ms = timeout.map_or(-1, |timeout| c_int::try_from(timeout.as_millis()).unwrap_or(c_int::MAX));
    // SAFETY: the array has the length that is given.
    unsafe { libc::poll(polled.as_mut_ptr(), N as libc::nfds_t, timeout_ms) };
    polled.map(|polled| polled.revents != 0)
}

/// How many bytes wait in a pipe.
pub fn bytes_waiting(pipe: BorrowedFd) -> u64 {
    let mut count: c_int = 0;
    // SAFETY: this request writes one `int`.
    unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &mut count) };
    u64::try_from(count).unwrap_or(0)
}

/// Writes all of `bytes` to stderr, even if another process has made it non-blocking.
///
/// Each write ends at a line's end where it can, and is no larger than a pipe takes in one piece,
/// so that the lines of processes that share the stream do not run into each other.
pub fn write_to_stderr(mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let mut size = bytes.len();
        if size > libc::PIPE_BUF {
            let line_end = memchr::memrchr(b'\n', &bytes[..libc::PIPE_BUF]).or_else(|| memchr::memchr(b'\n', bytes));
            size = line_end.map_or(size, |end| end + 1);
        }
        // SAFETY: the slice has at least `size` bytes.
        let written = unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), size) };
        if let Ok(written) = usize::try_from(written) {
            bytes = &bytes[written..];
            continue;
        }
        let error = io::Error::last_os_error();
        match error.kind() {
            io::ErrorKind::Interrupted => {}
            io::ErrorKind::WouldBlock => {
                poll([std::os::fd::AsFd::as_fd(&io::stderr())], libc::POLLOUT, None);
            }
            _ => return Err(error),
        }
    }
    Ok(())
}
