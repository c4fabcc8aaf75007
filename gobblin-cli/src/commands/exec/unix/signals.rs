//! Passes signals on to the program, so that each arrives once.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};
use rustix::event::PollFlags;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::child::Child;
use super::standby::Standby;
use super::sys::{self, SignalSet};

/// systemd and Slurm signal a job's processes one by one. This is how long they get to reach the standby.
const GROUP_WAIT: Duration = Duration::from_millis(20);

/// The signals that are passed on: all but those that cannot be caught, or that tell of our own faults and writes.
pub fn passed_on() -> Vec<i32> {
    use libc::{SIGABRT, SIGALRM, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2};
    let mut signals =
        vec![SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGURG, SIGIO, SIGPROF];
    signals.extend([libc::SIGVTALRM, libc::SIGXCPU, libc::SIGWINCH, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU]);
    #[cfg(target_os = "linux")]
    signals.extend((libc::SIGRTMIN()..=libc::SIGRTMAX()).chain([libc::SIGPWR]));
    signals
}

pub struct Forwarder {
    delivery: SignalDelivery<UnixStream, SignalOnly>,
    /// Signals that the standby has had, and that have yet to be matched with one of ours.
    of_group: BTreeSet<i32>,
    /// The signal that asked us to stop, until one asks us to continue.
    stop_request: Option<i32>,
}

impl Forwarder {
    /// Catches even signals that were ignored: the program has them ignored too, but may set a handler.
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        let delivery = SignalDelivery::with_pipe(reader, writer, SignalOnly, passed_on().into_iter().chain([SIGCHLD]))?;
        Ok(Self { delivery, of_group: BTreeSet::new(), stop_request: None })
    }

    /// Waits for signals, for a change in the child or for `timeout`, and passes on what the child has not had.
    pub fn forward(&mut self, child: &Child, mut standby: Option<&mut Standby>, timeout: Duration) {
        // Other threads keep the signals blocked, so that none of their calls is interrupted.
        SignalSet::of(passed_on().into_iter().chain([SIGCHLD])).apply(libc::SIG_UNBLOCK);
        sys::poll([self.delivery.get_read().as_fd()], PollFlags::IN, Some(timeout));
        let mut received = self.take_received();
        if let Some(standby) = &mut standby {
            if received.is_empty() {
                // A signal that reached the standby alone must not hide a later one that reaches us alone.
                self.of_group = standby.signals();
                return;
            }
            self.of_group.extend(standby.signals());
            if !received.is_subset(&self.of_group) {
                std::thread::sleep(GROUP_WAIT);
                self.of_group.extend(standby.signals());
            }
            // The standby may have had two signals as one, so ours count as one too.
            received.extend(self.take_received());
            self.of_group.extend(standby.signals());
        }
        for &signal in &received {
            let child_has_it = self.of_group.remove(&signal) && child.is_in_our_group();
            if [SIGTSTP, SIGTTIN, SIGTTOU].contains(&signal) {
                // Their order is lost, and a program that stays stopped is the greater harm.
                if received.contains(&SIGCONT) {
                    continue;
                }
                self.stop_request = Some(signal);
            } else if signal == SIGCONT {
                self.stop_request = None;
            }
            if !child_has_it {
                child.signal(signal);
            }
        }
    }

    fn take_received(&mut self) -> BTreeSet<i32> {
        self.delivery.pending().filter(|&signal| signal != SIGCHLD).collect()
    }

    /// Stops this process too, if it was asked to, so that a shell sees its job stop. The child must be stopped.
    pub fn stop_if_asked(&mut self) {
        if let Some(signal) = self.stop_request.take() {
            sys::raise_with_default_action(signal);
        }
    }
}
