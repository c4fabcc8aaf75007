//! Catches the ways in which a process ends without dropping its monitor.

use std::io;
use std::sync::{Arc, Condvar, Mutex, Once, Weak};
use std::time::Duration;

use gobblin_core::support::sync::{lock, spawn, wait_while};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::instrument::panics;
use crate::runtime::shutdown::{Closing, Running};

/// The monitors to shut down. There is one set of hooks for all of them.
static MONITORS: Mutex<Vec<Weak<Running>>> = Mutex::new(Vec::new());
static LAST_RITES: (Mutex<Rites>, Condvar) = (Mutex::new(Rites::Unasked), Condvar::new());
/// The process that has the hooks' thread. A forked child must not even take the locks above.
static OWNER: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);

enum Rites {
    Unasked,
    Asked(Closing),
    Done,
}

pub(crate) fn install(running: &Arc<Running>) -> io::Result<()> {
    static EXIT_AND_PANIC: Once = Once::new();
    static SIGNALS: Once = Once::new();
    let mut monitors = lock(&MONITORS);
    monitors.retain(|monitor| monitor.strong_count() > 0);
    monitors.push(Arc::downgrade(running));
    drop(monitors);
    let mut outcome = Ok(());
    EXIT_AND_PANIC.call_once(|| outcome = install_exit_and_panic());
    if running.engine.settings.shutdown_on_signal && outcome.is_ok() {
        SIGNALS.call_once(|| outcome = install_signals());
    }
    outcome
}

fn monitors() -> Vec<Arc<Running>> {
    lock(&MONITORS).iter().filter_map(Weak::upgrade).collect()
}

fn shut_down_all(closing: &Closing) {
    monitors().iter().for_each(|monitor| monitor.shut_down_and_warn(closing));
}

#[allow(unsafe_code, reason = "`atexit` is a C function")]
fn install_exit_and_panic() -> io::Result<()> {
    spawn("exit", || {
        let (rites, changed) = &LAST_RITES;
        let asked = changed.wait_while(lock(rites), |rites| matches!(rites, Rites::Unasked));
        if let Ok(Rites::Asked(closing)) =
            asked.map(|mut rites| std::mem::replace(&mut *rites, Rites::Asked(Closing::Exit)))
        {
            shut_down_all(&closing);
        }
        *lock(rites) = Rites::Done;
        changed.notify_all();
    })?;
    OWNER.store(std::process::id(), std::sync::atomic::Ordering::Relaxed);

    let previous = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        panics::remember(info);
        previous(info);
        if cfg!(panic = "abort") {
            perform_last_rites(Closing::Panic(panics::describe(None, None)));
        }
    }));

    extern "C" fn at_exit() {
        perform_last_rites(Closing::Exit);
    }
    // SAFETY: the function lives as long as the program, takes nothing, and does not unwind.
    if unsafe { libc::atexit(at_exit) } == 0 { Ok(()) } else { Err(io::Error::other("atexit failed")) }
}

/// Only signals a thread and waits: this thread's thread-locals are gone, and `tracing` needs them.
fn perform_last_rites(closing: Closing) {
    if OWNER.load(std::sync::atomic::Ordering::Relaxed) != std::process::id() {
        return;
    }
    let patience: Duration = monitors().iter().map(|monitor| monitor.longest_shutdown()).sum();
    if patience.is_zero() {
        return;
    }
    let (rites, changed) = &LAST_RITES;
    let mut rites = lock(rites);
    if matches!(*rites, Rites::Unasked) {
        *rites = Rites::Asked(closing);
        changed.notify_all();
    }
    drop(wait_while(changed, rites, patience, |rites| !matches!(rites, Rites::Done)));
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
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT])?;
    spawn("signals", move || {
        for (signal, count) in signals.forever().zip(1..) {
            // Whoever asks twice does not want to wait.
            if count > 1 || spawn("cancel", move || on_signal(signal)).is_err() {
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
