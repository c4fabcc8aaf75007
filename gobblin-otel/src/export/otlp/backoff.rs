//! When to try a collector again.

use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::support::sync::{lock, wait_while};

use super::failure::{Failure, FailureKind};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A shutdown has only seconds, so it looks more often.
const MAX_PAUSE_AT_SHUTDOWN: Duration = Duration::from_millis(500);
/// A mistaken `Retry-After` must not end a daemon's telemetry.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    Closing,
    Stopped,
}

/// The last of some failures in a row.
#[derive(Clone, Copy)]
struct Outage {
    at: Instant,
    kind: FailureKind,
    /// The pause that the failures have earned, without jitter.
    pause: Duration,
    /// The share of it that is waited, so that many workers do not all return at once.
    jitter: f64,
}

impl Outage {
    /// The time before which the collector has asked not to be tried.
    fn not_before(&self) -> Instant {
        match self.kind {
            FailureKind::Unavailable { retry_after: Some(delay) } => self.at + delay.min(MAX_RETRY_AFTER),
            _ => self.at,
        }
    }

    fn may_pass_within(&self, time: Duration) -> bool {
        self.kind != FailureKind::Handshake && self.not_before().saturating_duration_since(Instant::now()) < time
    }

    fn next_try(&self, longest_pause: Duration) -> Instant {
        self.not_before().max(self.at + self.pause.min(longest_pause).mul_f64(self.jitter))
    }
}

struct State {
    phase: Phase,
    outage: Option<Outage>,
}

/// Exponential back-off that obeys `Retry-After`, and hurries once a shutdown begins.
pub(super) struct Backoff {
    state: Mutex<State>,
    changed: Condvar,
    shutdown_timeout: Duration,
}

impl Backoff {
    pub fn new(shutdown_timeout: Duration) -> Self {
        Self {
            state: Mutex::new(State { phase: Phase::Running, outage: None }),
            changed: Condvar::new(),
            shutdown_timeout,
        }
    }

    /// Notes how a try went.
    pub fn note(&self, outcome: &Result<(), Failure>) {
        let mut state = lock(&self.state);
        let pause = state.outage.map_or(FIRST_PAUSE, |outage| (outage.pause * 2).min(MAX_PAUSE));
        state.outage = match outcome {
            Ok(()) => None,
            Err(failure) => {
                Some(Outage { at: Instant::now(), kind: failure.kind, pause, jitter: 0.75 + fastrand::f64() / 4.0 })
            }
        };
    }

    /// Whether a `Retry-After` is in force.
    pub fn is_asked_to_wait(&self) -> bool {
        lock(&self.state).outage.is_some_and(|outage| outage.not_before() > Instant::now())
    }

    /// Whether a shutdown may outlast the last failure.
    pub fn may_pass_before_exit(&self) -> bool {
        lock(&self.state).outage.is_none_or(|outage| outage.may_pass_within(self.shutdown_timeout))
    }

    /// Waits until the next try is due. Returns false if none can succeed before the process ends.
    pub fn wait(&self) -> bool {
        let mut state = lock(&self.state);
        loop {
            let phase = state.phase;
            let next_try = match (phase, state.outage) {
                (Phase::Stopped, _) => return false,
                (_, None) => return true,
                (Phase::Running, Some(outage)) => outage.next_try(MAX_PAUSE),
                (Phase::Closing, Some(outage)) if outage.may_pass_within(self.shutdown_timeout) => {
                    outage.next_try(MAX_PAUSE_AT_SHUTDOWN)
                }
                (Phase::Closing, Some(_)) => return false,
            };
            let left = next_try.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return true;
            }
            state = wait_while(&self.changed, state, left, |state| state.phase == phase);
        }
    }

    /// As [`Self::wait`], but returns false once a shutdown begins, or if the next try is due after `deadline`.
    pub fn wait_while_running(&self, deadline: Instant) -> bool {
        let state = lock(&self.state);
        let Some(outage) = state.outage else { return state.phase != Phase::Stopped };
        let next_try = outage.next_try(MAX_PAUSE);
        if next_try.max(Instant::now()) > deadline {
            return false;
        }
        let left = next_try.saturating_duration_since(Instant::now());
        wait_while(&self.changed, state, left, |state| state.phase == Phase::Running).phase == Phase::Running
    }

    pub fn close(&self) {
        self.advance(Phase::Closing);
    }

    pub fn stop(&self) {
        self.advance(Phase::Stopped);
    }

    fn advance(&self, phase: Phase) {
        let mut state = lock(&self.state);
        state.phase = state.phase.max(phase);
        self.changed.notify_all();
    }
}
