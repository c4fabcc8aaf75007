//! Keeps our own writes from killing the process under a limit on the size of files.
//!
//! A write past `ulimit -f` raises SIGXFSZ in the thread that made it, and by default that ends the
//! process. If the thread blocks the signal, the write fails with an error instead. The signal's
//! action is left alone, as it belongs to the program.

/// Runs `work` so that a write past the limit is an error. Threads that it starts are safe too.
pub fn without_file_size_signal<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(unix)]
    let _blocked = unix::Blocked::new();
    work()
}

#[cfg(unix)]
#[allow(unsafe_code, reason = "the standard library has no signal masks")]
mod unix {
    use std::mem::MaybeUninit;
    use std::ptr::null_mut;

    use libc::{SIG_BLOCK, SIG_UNBLOCK, SIGXFSZ, sigset_t};

    fn empty_set() -> sigset_t {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set that it is given.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            set.assume_init()
        }
    }

    /// SIGXFSZ is blocked in this thread until the value is dropped.
    pub(super) struct Blocked {
        signal: sigset_t,
        was_blocked: bool,
    }

    impl Blocked {
        pub fn new() -> Self {
            let mut signal = empty_set();
            let mut earlier = empty_set();
            // SAFETY: both sets are initialised, and the calls touch nothing else but this thread's mask.
            let was_blocked = unsafe {
                libc::sigaddset(&mut signal, SIGXFSZ);
                libc::pthread_sigmask(SIG_BLOCK, &signal, &mut earlier);
                libc::sigismember(&earlier, SIGXFSZ) == 1
            };
            Self { signal, was_blocked }
        }
    }

    impl Drop for Blocked {
        fn drop(&mut self) {
            if self.was_blocked {
                return;
            }
            let mut pending = empty_set();
            // SAFETY: the sets are initialised. `sigwait` returns at once, as the signal is pending.
            unsafe {
                libc::sigpending(&mut pending);
                // A signal that our write raised must be taken before it is let through.
                if libc::sigismember(&pending, SIGXFSZ) == 1 {
                    libc::sigwait(&self.signal, &mut 0);
                }
                libc::pthread_sigmask(SIG_UNBLOCK, &self.signal, null_mut());
            }
        }
    }
}
