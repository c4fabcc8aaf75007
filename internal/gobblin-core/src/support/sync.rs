//! Locks and threads that cannot pass a panic on to the pipeline.

use std::cell::Cell;
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use super::signals::without_file_size_signal;

/// Locks `mutex`, poisoned or not: stale monitoring data beats a second panic.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As [`lock`], unless another thread holds `mutex`.
pub fn try_lock<T: ?Sized>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Waits while `blocked` holds, for `timeout` at most.
pub fn wait_while<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    timeout: Duration,
    blocked: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    changed.wait_timeout_while(guard, timeout, blocked).unwrap_or_else(PoisonError::into_inner).0
}

thread_local! {
    static OURS: Cell<bool> = const { Cell::new(false) };
}

/// Starts a detached thread named `gobblin-<role>`, whose writes cannot raise SIGXFSZ.
pub fn spawn(role: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(format!("gobblin-{role}")).spawn(|| {
        OURS.set(true);
        without_file_size_signal(work);
    })?;
    Ok(())
}

/// Whether [`spawn`] started this thread, so that what happens here is not the pipeline's doing.
pub fn on_our_thread() -> bool {
    OURS.get()
}
