//! Tells whether this process is a forked copy of the one that made a value.
//!
//! A forked child has none of our threads, and a lock that one of them held stays locked for ever.
//! So in a child, nothing that was made before the fork may be locked or waited for.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

/// How many forks lie between the start of the program and this process.
static FORKS: AtomicU32 = AtomicU32::new(0);
static HAS_WARNED: AtomicBool = AtomicBool::new(false);

/// The process in which a value was made. Checking it costs one load, where `getpid` is a system call.
#[derive(Clone, Copy, Debug)]
pub struct Generation(u32);

impl Default for Generation {
    #[inline]
    fn default() -> Self {
        Self(FORKS.load(Relaxed))
    }
}

impl Generation {
    /// Whether the process has been forked since, and this is the child.
    #[inline]
    pub fn is_forked(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }

    /// As [`Self::is_forked`], for work that would have been monitored. The child says so once.
    #[inline]
    pub fn warn_if_forked(self) -> bool {
        let is_forked = self.is_forked();
        if is_forked {
            warn();
        }
        is_forked
    }
}

/// Starts counting forks. `in_child` runs in each child before `fork` returns there, so it may only
/// touch atomics and plain thread-locals. Only the first call counts.
#[cfg(unix)]
#[allow(unsafe_code, reason = "`pthread_atfork` is a C function")]
pub fn watch(in_child: extern "C" fn()) {
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Relaxed);
        HAS_WARNED.store(false, Relaxed);
    }
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handlers live as long as the program, and take no lock.
    REGISTERED.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(count_fork));
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

/// There is no `fork` on this platform.
#[cfg(not(unix))]
pub fn watch(_in_child: extern "C" fn()) {}

#[cold]
fn warn() {
    if HAS_WARNED.swap(true, Relaxed) {
        return;
    }
    #[cfg(unix)]
    write_without_lock(
        "gobblin-otel: this process was forked after monitoring started, so its work is not monitored; fork before \
         `init()`, or start it as a program with the run's `handover().envs()`\n",
    );
}

/// The lock of `std::io::stderr` may be one that another thread held at the fork.
#[cfg(unix)]
#[allow(unsafe_code, reason = "the standard library has no unlocked stderr")]
fn write_without_lock(line: &str) {
    // SAFETY: the pointer and the length are those of `line`.
    super::signals::without_file_size_signal(|| unsafe {
        libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
    });
}
