//! Signal masks and actions, which rustix leaves to the C library, and the standard streams.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

use libc::c_int;
use rustix::event::{PollFd, PollFlags, Timespec};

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

/// Lets go of whatever a standard stream leads to. `redirect` is that stream's `dup2`.
pub fn redirect_to_null(redirect: fn(File) -> rustix::io::Result<()>) {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = redirect(null);
    }
}

/// Waits for `events` on any of `descriptors`, for a signal, or for `timeout`. Returns which are ready.
pub fn poll<const N: usize>(descriptors: [BorrowedFd; N], events: PollFlags, timeout: Option<Duration>) -> [bool; N] {
    let mut polled = descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, events));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // After a signal, none is ready.
    let _ = rustix::event::poll(&mut polled, timeout.as_ref());
    polled.map(|polled| !polled.revents().is_empty())
}

/// Reads all that is waiting in a pipe, and no more, so it never ends within another process's write.
pub fn read_waiting(mut pipe: &PipeReader) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; rustix::io::ioctl_fionread(pipe)? as usize];
    pipe.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// What tells a file, a pipe, a socket or a terminal from any other. A device such as `/dev/null` has none.
pub fn identity(stream: BorrowedFd) -> Option<(u64, u64)> {
    let metadata = File::from(stream.try_clone_to_owned().ok()?).metadata().ok()?;
    (!metadata.file_type().is_char_device() || stream.is_terminal()).then(|| (metadata.dev(), metadata.ino()))
}
