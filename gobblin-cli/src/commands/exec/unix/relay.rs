//! The thread that passes the program's output on as it comes.
//!
//! It is apart from the main thread so that signals are passed on even while stderr is blocked.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gobblin_core::support::sync::{lock, spawn};
use rustix::event::PollFlags;

use super::marks::Mark;
use super::output::Output;
use super::sys;
use crate::commands::exec::filter::Filter;

struct Shared {
    /// The pipe, until it ends, the output is closed, or the program has ended. It is read only under the lock.
    source: Option<Arc<PipeReader>>,
    mark: Mark,
    filter: Filter,
    /// What was still in the pipe at the program's end.
    rest: Vec<u8>,
    /// Why some output could not be written.
    write_error: Option<io::Error>,
}

impl Shared {
    /// Takes bytes from the pipe, and returns what to pass on.
    fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut passed = Vec::with_capacity(bytes.len());
        for (piece, origin) in self.mark.split(bytes) {
            passed.extend(self.filter.feed(piece, origin));
        }
        passed
    }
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
    /// `on_closed` is called once the pipe has no writer or `output` no reader. It must close every other copy of both.
    pub fn start(
        source: PipeReader,
        mark: Mark,
        filter: Filter,
        output: Output,
        on_closed: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let shared = Shared { source: Some(Arc::new(source)), mark, filter, rest: Vec::new(), write_error: None };
        let shared = Arc::new(Mutex::new(shared));
        let (woken, waker) = io::pipe()?;
        let (running, ended) = mpsc::channel();
        let of_thread = shared.clone();
        spawn("relay", move || {
            let _running = running;
            if !matches!(relay(&of_thread, &woken, &output), Ok(Stop::Drained)) {
                // Each end must see the other close as it would without us, or `yes 2>&1 | head` would never end.
                lock(&of_thread).source = None;
                on_closed();
            }
        })?;
        Ok(Self { shared, waker: Some(waker), ended })
    }

    /// Reads what the ended program has left in the pipe, and no more. It does not wait for the output.
    pub fn drain(&mut self) -> Drained {
        let mut shared = lock(&self.shared);
        let mut waiting = Vec::new();
        let mut has_writers = false;
        if let Some(source) = shared.source.take() {
            // After an error, what has been read is all there is.
            waiting = sys::read_waiting(&source).unwrap_or_default();
            // A pipe with no writer is ready to be read, and has nothing.
            let [is_ready] = sys::poll([source.as_fd()], PollFlags::IN, Some(Duration::ZERO));
            has_writers = !is_ready || rustix::io::ioctl_fionread(&*source).unwrap_or(0) > 0;
        }
        let mut rest = shared.feed(&waiting);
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

enum Stop {
    /// The pipe has no writer any more.
    Closed,
    /// The program has ended.
    Drained,
}

/// Fails only if nobody reads `output` any more.
fn relay(shared: &Mutex<Shared>, woken: &PipeReader, output: &Output) -> io::Result<Stop> {
    let write = |bytes: &[u8]| match output.write(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(error),
        // A full disk may have room again later, and the program must not be held up meanwhile.
        Err(error) => {
            lock(shared).write_error = Some(error);
            Ok(())
        }
        Ok(()) => Ok(()),
    };
    loop {
        let (bytes, stop) = read(shared, woken);
        write(&bytes)?;
        if let Some(stop) = stop {
            return Ok(stop);
        }
    }
}

/// Waits for output. Returns what to pass on, and a reason if that is the last.
fn read(shared: &Mutex<Shared>, woken: &PipeReader) -> (Vec<u8>, Option<Stop>) {
    let source = lock(shared).source.clone();
    let is_ready = source.is_some_and(|source| sys::poll([source.as_fd(), woken.as_fd()], PollFlags::IN, None)[0]);
    let mut shared = lock(shared);
    let Some(source) = &shared.source else { return (std::mem::take(&mut shared.rest), Some(Stop::Drained)) };
    if !is_ready {
        return (Vec::new(), None);
    }
    match sys::read_waiting(source) {
        Ok(bytes) if !bytes.is_empty() => (shared.feed(&bytes), None),
        _ => {
            shared.source = None;
            (shared.filter.flush(), Some(Stop::Closed))
        }
    }
}
