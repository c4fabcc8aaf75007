//! Catches the ways in which a process ends without dropping its monitor.

use std::io;
use std::sync::{Arc, Condvar, Mutex, Once, OnceLock, PoisonError, Weak};
use std::time::Duration;

use gobblin_core::support::fork::Generation;
use gobblin_core::support::sync::{lock, spawn, wait_while};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::shutdown::{Closing, MAX_STEP, Running};
use crate::instrument::panics;

/// The monitors to shut down. There is one set of hooks for all of them.
static MONITORS: Mutex<Vec<Weak<Running>>> = Mutex::new(Vec::new());
static FINAL_SHUTDOWN: Mutex<FinalShutdown> = Mutex::new(FinalShutdown::NotRequested);
static FINAL_SHUTDOWN_CHANGED: Condvar = Condvar::new();
/// The process that has the hooks' thread. A forked child must not even take the locks above.
static INSTALLED_IN: OnceLock<Generation> = OnceLock::new();

/// Whether the exit hook is told the exit status. Only glibc has a function for that.
const KNOWS_EXIT_STATUS: bool = cfg!(all(target_os = "linux", target_env = "gnu"));

/// The shutdown that comes when the process exits or aborts.
enum FinalShutdown {
    NotRequested,
    Requested(Closing),
    Done,
}

pub(super) fn install(running: &Arc<Running>) -> io::Result<()> {
    static EXIT_AND_PANIC: Once = Once::new();
    static SIGNALS: Once = Once::new();
    let mut monitors = lock(&MONITORS);
    monitors.retain(|monitor| monitor.strong_count() > 0);
    monitors.push(Arc::downgrade(running));
    drop(monitors);
    let mut outcome = Ok(());
    EXIT_AND_PANIC.call_once(|| outcome = install_exit_and_panic());
    if outcome.is_ok() {
        running.engine.expect_exit();
    }
    if running.engine.services.settings.shutdown_on_signal && outcome.is_ok() {
        SIGNALS.call_once(|| outcome = install_signals());
    }
    outcome
}

fn is_installed_here() -> bool {
    INSTALLED_IN.get().is_some_and(|generation| !generation.is_forked())
}

/// Leaves the shutdown of `running` to the exit hook, if that will know the status. Returns whether it does.
pub(super) fn keep_until_exit(running: &Arc<Running>) -> bool {
    let is_hooked =
        KNOWS_EXIT_STATUS && is_installed_here() && monitors().iter().any(|known| Arc::ptr_eq(known, running));
    if is_hooked {
        std::mem::forget(running.clone());
    }
    is_hooked
}

fn monitors() -> Vec<Arc<Running>> {
    lock(&MONITORS).iter().filter_map(Weak::upgrade).collect()
}

fn shut_down_all(closing: &Closing) {
    monitors().iter().for_each(|monitor| monitor.shut_down_and_warn(closing));
}

/// A program that asks where `job` resumes has gone on from its last run, which must count in the answer.
fn commit_unconfirmed(job: &str) {
    if is_installed_here() {
        monitors().iter().for_each(|monitor| monitor.engine.commit_unconfirmed(job));
    }
}

fn install_exit_and_panic() -> io::Result<()> {
    spawn("exit", serve_final_shutdown)?;
    register_exit_hook()?;
    INSTALLED_IN.get_or_init(Generation::default);
    gobblin_journal::delivery::before_reading_pending(commit_unconfirmed);
    let previous = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        if is_installed_here() {
            panics::remember(info);
        }
        previous(info);
        if cfg!(panic = "abort") && is_installed_here() {
            request_final_shutdown(Closing::Panic(panics::describe(None, None)));
        }
    }));
    Ok(())
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "`on_exit` is a C function")]
fn register_exit_hook() -> io::Result<()> {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" {
        fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn hook(status: c_int, _: *mut c_void) {
        request_final_shutdown(Closing::Exit(Some(status)));
    }
    // SAFETY: the hook lives as long as the program, ignores its argument, and does not unwind.
    let result = unsafe { on_exit(hook, std::ptr::null_mut()) };
    if result == 0 { Ok(()) } else { Err(io::Error::other("on_exit failed")) }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
#[allow(unsafe_code, reason = "`atexit` is a C function")]
fn register_exit_hook() -> io::Result<()> {
    extern "C" fn hook() {
        request_final_shutdown(Closing::Exit(None));
    }
    // SAFETY: the hook lives as long as the program, takes nothing, and does not unwind.
    let result = unsafe { libc::atexit(hook) };
    if result == 0 { Ok(()) } else { Err(io::Error::other("atexit failed")) }
}

/// Waits until the final shutdown is requested, and carries it out.
fn serve_final_shutdown() {
    let is_not_requested = |state: &mut FinalShutdown| matches!(state, FinalShutdown::NotRequested);
    let state = FINAL_SHUTDOWN_CHANGED.wait_while(lock(&FINAL_SHUTDOWN), is_not_requested);
    let closing = match &*state.unwrap_or_else(PoisonError::into_inner) {
        FinalShutdown::Requested(closing) => closing.clone(),
        _ => return,
    };
    shut_down_all(&closing);
    *lock(&FINAL_SHUTDOWN) = FinalShutdown::Done;
    FINAL_SHUTDOWN_CHANGED.notify_all();
}

/// Only signals a thread and waits: this thread's thread-locals are gone, and `tracing` needs them.
fn request_final_shutdown(closing: Closing) {
    if !is_installed_here() {
        return;
    }
    let timeout: Duration = monitors().iter().map(|monitor| monitor.max_shutdown_time()).sum();
    if timeout.is_zero() {
        return;
    }
    let mut state = lock(&FINAL_SHUTDOWN);
    if matches!(*state, FinalShutdown::NotRequested) {
        *state = FinalShutdown::Requested(closing);
        FINAL_SHUTDOWN_CHANGED.notify_all();
    }
    let is_under_way = |state: &mut FinalShutdown| !matches!(state, FinalShutdown::Done);
    // It waits in steps, so that a pause of the process uses up only one of them.
    let mut remaining = timeout;
    while is_under_way(&mut state) && !remaining.is_zero() {
        let step = remaining.min(MAX_STEP);
        state = wait_while(&FINAL_SHUTDOWN_CHANGED, state, step, is_under_way);
        remaining -= step;
    }
}

/// Cancels open runs, and then lets the signal do what it would have done.
fn on_signal(signal: i32) {
    let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
    shut_down_all(&Closing::Signal(name));
    die_of(signal);
}

fn die_of(signal: i32) {
    // The first process of a container cannot be killed by a signal that it does not handle.
    if std::process::id() != 1 {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    signal_hook::low_level::exit(128 + signal);
}

#[cfg(unix)]
fn install_signals() -> io::Result<()> {
    use std::time::Instant;

    /// One request can bring several signals: `timeout` signals its child and then the group.
    const SAME_REQUEST_WITHIN: Duration = Duration::from_secs(1);

    let installed_in = Generation::default();
    for signal in [SIGTERM, SIGINT] {
        // A forked child inherits the handler but not the thread, so it would ignore the signal, and
        // pass it on to its parent.
        let in_child = move || {
            if installed_in.is_forked() {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        };
        #[allow(unsafe_code, reason = "a handler of our own has no safe form")]
        // SAFETY: the handler only loads an atomic, and calls a function that is made for handlers.
        unsafe { signal_hook::low_level::register(signal, in_child) }?;
    }
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT])?;
    spawn("signals", move || {
        let mut first_signal = None;
        for signal in signals.forever() {
            let is_waiting_over = match first_signal {
                None => spawn("cancel", move || on_signal(signal)).is_err(),
                // Whoever asks twice does not want to wait.
                Some(first) => Instant::now() >= first + SAME_REQUEST_WITHIN,
            };
            first_signal.get_or_insert_with(Instant::now);
            if is_waiting_over {
                die_of(signal);
            }
        }
    })
}

#[cfg(not(unix))]
fn install_signals() -> io::Result<()> {
    let received = Arc::new(std::sync::atomic::AtomicUsize::new(0));
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_usize(signal, received.clone(), signal as usize)?;
    }
    spawn("signals", move || {
        loop {
            match received.load(std::sync::atomic::Ordering::Relaxed) {
                0 => std::thread::sleep(Duration::from_millis(50)),
                signal => on_signal(signal as i32),
            }
        }
    })
}
