//! The thread that passes the program's output on as it comes.
//!
//! It is apart from the main thread so that signals are passed on even while stderr is blocked.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gobblin_core::support::sync::{lock, spawn};
use rustix::event::PollFlags;

use super::sys;
use crate::commands::exec::filter::Filter;

struct Shared {
    /// The pipe, until it ends, stderr is closed, or the program has ended. It is read only under the lock.
    source: Option<Arc<PipeReader>>,
    filter: Filter,
    /// What was still in the pipe at the program's end.
    rest: Vec<u8>,
    /// Why some output could not be written.
    write_error: Option<io::Error>,
}

pub struct Relay {
    shared: Arc<Mutex<Shared>>,
    /// Closing this wakes the thread.
    waker: Option<PipeWriter>,
    /// This is disconnected when the thread ends.
    ended: Receiver<()>,
}

/// What the relay knows once the program has ended.
pub struct Drained {
    pub tail: String,
    /// Whether something that the program left running still holds the pipe.
    pub has_writers: bool,
}

impl Relay {
    /// `on_closed` is called if the reader of stderr goes away, and must close every other copy of `source`.
    pub fn start(source: PipeReader, filter: Filter, on_closed: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let shared = Shared { source: Some(Arc::new(source)), filter, rest: Vec::new(), write_error: None };
        let shared = Arc::new(Mutex::new(shared));
        let (woken, waker) = io::pipe()?;
        let (running, ended) = mpsc::channel();
        let of_thread = shared.clone();
        spawn("relay", move || {
            let _running = running;
            if relay(&of_thread, &woken).is_err() {
                // The program must get SIGPIPE as it would without us, or `yes 2>&1 | head` would never end.
                lock(&of_thread).source = None;
                on_closed();
            }
        })?;
        Ok(Self { shared, waker: Some(waker), ended })
    }

    /// Reads what the ended program has left in the pipe, and no more. It does not wait for stderr.
    pub fn drain(&mut self) -> Drained {
        let mut shared = lock(&self.shared);
        let mut waiting = Vec::new();
        let mut has_writers = false;
        if let Some(source) = shared.source.take() {
            let bytes_waiting = || rustix::io::ioctl_fionread(&*source).unwrap_or(0);
            // After an error, what has been read is all there is.
            let _ = (&*source).take(bytes_waiting()).read_to_end(&mut waiting);
            // A pipe with no writer is ready to be read, and has nothing.
            let [is_ready] = sys::poll([source.as_fd()], PollFlags::IN, Some(Duration::ZERO));
            has_writers = !is_ready || bytes_waiting() > 0;
        }
        let mut rest = shared.filter.feed(&waiting);
        rest.extend(shared.filter.flush());
        shared.rest = rest;
        self.waker = None;
        Drained { tail: shared.filter.tail(), has_writers }
    }

    /// Waits for the last output to be written, and returns whether it has been.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.ended.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout)
    }

    pub fn take_write_error(&self) -> Option<io::Error> {
        lock(&self.shared).write_error.take()
    }
}

/// Fails only if nobody reads stderr any more.
fn relay(shared: &Mutex<Shared>, woken: &PipeReader) -> io::Result<()> {
    let write = |bytes: &[u8]| match sys::write_to_stderr(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(error),
        // A full disk may have room again later, and the program must not be held up meanwhile.
        Err(error) => {
            lock(shared).write_error = Some(error);
            Ok(())
        }
        Ok(()) => Ok(()),
    };
    let mut buffer = vec![0; 1 << 16];
    while let Some(bytes) = read(shared, woken, &mut buffer) {
        write(&bytes)?;
    }
    // The pipe may end long before the program does, and the last bytes come only then.
    while sys::poll([woken.as_fd()], PollFlags::IN, None) != [true] {}
    let rest = std::mem::take(&mut lock(shared).rest);
    write(&rest)
}

/// Waits for output, and returns what to pass on, or `None` once there is no more to read.
fn read(shared: &Mutex<Shared>, woken: &PipeReader, buffer: &mut [u8]) -> Option<Vec<u8>> {
    let source = lock(shared).source.clone()?;
    let [is_ready, _] = sys::poll([source.as_fd(), woken.as_fd()], PollFlags::IN, None);
    let mut shared = lock(shared);
    if !is_ready || shared.source.is_none() {
        return Some(Vec::new());
    }
    match (&*source).read(buffer) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Some(Vec::new()),
        Ok(0) | Err(_) => {
            shared.source = None;
            None
        }
        Ok(size) => Some(shared.filter.feed(&buffer[..size])),
    }
}
