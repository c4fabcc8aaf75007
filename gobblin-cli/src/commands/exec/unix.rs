//! Signals and exit statuses, where there are signals.

#![allow(unsafe_code, reason = "the standard library can neither send a signal nor ask whether one is ignored")]

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;
use signal_hook::low_level::{emulate_default_handler, signal_name};

pub struct Signals(SignalsInfo<WithOrigin>);

/// A signal that `nohup` or a shell has switched off must stay off for the child.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills in the old.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let passed =
            [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].into_iter().filter(|&signal| !is_ignored(signal));
        SignalsInfo::new(passed.chain([SIGCHLD])).map(Self)
    }

    /// Passes signals on until the child ends.
    pub fn wait_for(mut self, child: &mut Child) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            for origin in self.0.wait() {
                // A terminal sends its keys to the whole process group, so the child has had those.
                let is_from_keyboard = origin.cause == Cause::Kernel && matches!(origin.signal, SIGINT | SIGQUIT);
                if origin.signal != SIGCHLD && !is_from_keyboard {
                    // SAFETY: the child has not been waited for, so the id is still its own.
                    unsafe { libc::kill(child.id() as i32, origin.signal) };
                }
            }
        }
    }
}

pub fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => {
            format!("was killed by {}", signal_name(signal).map_or(format!("signal {signal}"), str::to_owned))
        }
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}

/// A job's record has these figures anyway, and its span has no such fields.
pub fn record_usage(span: &tracing::Span) {
    let usage = gobblin_otel::internal::children_usage();
    span.record("cpu.ms", usage.cpu_ms).record("peak.memory", usage.peak_memory);
}

/// Dies of the child's signal if it can, and else gives the status to exit with.
pub fn pass_on(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else { return status.code().unwrap_or(1) as u8 };
    // The first process of a container cannot be killed by a signal that it does not handle.
    if std::process::id() != 1 {
        // SAFETY: the limit is a valid one. Without it, our core dump would overwrite the child's.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        let _ = emulate_default_handler(signal);
    }
    (128 + signal) as u8
}
