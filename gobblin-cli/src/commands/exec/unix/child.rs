//! The program's process. It is forked before monitoring starts, and waits to be told to go on.
//!
//! It so has the signal settings that `exec` was given and none of the monitor's memory, and the
//! monitor's threads cannot use up the last process that the system allows.

use std::ffi::OsString;
use std::io::{self, PipeWriter, Read, Write};
use std::net::Shutdown;
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use gobblin_core::model::Usage;
use rustix::stdio::{dup2_stderr, dup2_stdout};
use serde::{Deserialize, Serialize};

use super::inherited;
use super::sys::{self, SignalSet};

/// What the waiting process is told.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub variables: Vec<(String, OsString)>,
    /// The standard streams to lead into pipes, each with the index of its pipe.
    pub relayed: Vec<(RawFd, usize)>,
}

pub enum State {
    Running,
    Stopped,
    Ended(ExitStatus, Usage),
}

pub struct Child {
    id: libc::pid_t,
    /// Carries [`Start`] there, and the number of the error back if the program cannot start.
    socket: UnixStream,
    is_stopped: bool,
}

impl Child {
    /// Forks the process, which goes on with the signal mask `mask`.
    ///
    /// # Safety
    ///
    /// This process must have no other thread, as the child goes on to allocate.
    pub unsafe fn fork(words: &[OsString], pipes: Vec<PipeWriter>, mask: SignalSet) -> io::Result<Self> {
        let (socket, childs_socket) = UnixStream::pair()?;
        // SAFETY: the caller promises that there is one thread, so the child has all of this process's state.
        let id = sys::checked(unsafe { libc::fork() })?;
        if id != 0 {
            return Ok(Self { id, socket, is_stopped: false });
        }
        drop(socket);
        mask.apply(libc::SIG_SETMASK);
        // There is no message if `exec` was killed before the start, and then the program is not wanted either.
        if let Ok(start) = serde_json::from_reader::<_, Start>(io::BufReader::new(&childs_socket)) {
            for (stream, index) in start.relayed {
                let pipe = &pipes[index];
                let _ = if stream == libc::STDOUT_FILENO { dup2_stdout(pipe) } else { dup2_stderr(pipe) };
            }
            // SAFETY: a forked process has one thread.
            let error = unsafe { inherited::become_program(words, &start.variables) };
            let _ = (&childs_socket).write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
        }
        // SAFETY: this ends the process without running the exit handlers of its parent.
        unsafe { libc::_exit(125) }
    }

    pub fn id(&self) -> u32 {
        self.id.unsigned_abs()
    }

    /// Lets the program start. If the process has been killed meanwhile, [`Self::state`] tells so.
    pub fn start(&mut self, start: &Start) {
        let _ = self.socket.write_all(&serde_json::to_vec(start).unwrap_or_default());
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Why the program could not start, once the process has ended.
    pub fn start_error(&mut self) -> Option<io::Error> {
        let mut number = [0; 4];
        self.socket.read_exact(&mut number).ok()?;
        Some(io::Error::from_raw_os_error(i32::from_ne_bytes(number)))
    }

    /// Must not be called once the process has ended, as its id may then be another's.
    pub fn signal(&self, signal: i32) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::kill(self.id, signal) };
    }

    pub fn is_in_our_group(&self) -> bool {
        // A group that is led from outside the PID namespace has the id 0, which rustix cannot return.
        // SAFETY: the calls take no pointer.
        unsafe { libc::getpgid(self.id) == libc::getpgrp() }
    }

    /// Does not block. It also reaps other children, which the first process of a container inherits.
    pub fn state(&mut self) -> io::Result<State> {
        loop {
            let mut status = 0;
            // SAFETY: zeroes are a valid `rusage`.
            let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
            let options = libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED;
            // SAFETY: the call writes only to the two values that it is given.
            let id = sys::checked(unsafe { libc::wait4(-1, &mut status, options, &mut usage) })?;
            if id == 0 {
                return Ok(if self.is_stopped { State::Stopped } else { State::Running });
            }
            if id != self.id {
                continue;
            }
            if libc::WIFEXITED(status) || libc::WIFSIGNALED(status) {
                return Ok(State::Ended(ExitStatus::from_raw(status), gobblin_otel::internal::usage_from(&usage)));
            }
            self.is_stopped = libc::WIFSTOPPED(status);
        }
    }
}
