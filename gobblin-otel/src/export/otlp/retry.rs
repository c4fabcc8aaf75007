//! When to try a collector again, and when to give up on it.

use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::support::backoff::Backoff;
use gobblin_core::support::sync::{lock, wait_while};

use super::failure::{Failure, FailureKind};

/// A mistaken `Retry-After` must not end a daemon's telemetry.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How long a collector may be unreachable before a shutdown that has a journal goes on without it.
const MAX_UNREACHABLE: Duration = Duration::from_millis(200);

/// How long a shutdown goes on trying.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub shutdown_timeout: Duration,
    /// Whether a journal keeps the totals of runs, and the spans of jobs and failed tasks.
    pub has_journal: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Closing,
    Stopped,
}

/// Some failures in a row.
#[derive(Clone, Copy)]
struct Outage {
    /// When failures of this kind began.
    since: Instant,
    /// When the last one came.
    at: Instant,
    kind: FailureKind,
    delay: Duration,
    /// Whether the last one came during a shutdown.
    is_fresh: bool,
}

impl Outage {
    /// The time before which the collector has asked not to be tried.
    fn not_before(&self) -> Instant {
        match self.kind {
            FailureKind::Unavailable { retry_after: Some(delay) } => self.at + delay.min(MAX_RETRY_AFTER),
            _ => self.at,
        }
    }

    fn is_worth_waiting_for(&self, patience: Patience, now: Instant) -> bool {
        match self.kind {
            FailureKind::Handshake => false,
            FailureKind::Unreachable if patience.has_journal => {
                !self.is_fresh || self.at < self.since + MAX_UNREACHABLE
            }
            _ => self.not_before().saturating_duration_since(now) < patience.shutdown_timeout,
        }
    }

    fn next_try(&self, max_delay: Duration) -> Instant {
        self.not_before().max(self.at + self.delay.min(max_delay))
    }
}

struct State {
    phase: Phase,
    backoff: Backoff,
    outage: Option<Outage>,
}

/// Backs off, obeys `Retry-After`, and hurries once a shutdown begins.
pub(super) struct Retry {
    state: Mutex<State>,
    changed: Condvar,
    patience: Patience,
}

impl Retry {
    pub fn new(patience: Patience) -> Self {
        let state = State { phase: Phase::Running, backoff: Backoff::OUTAGE, outage: None };
        Self { state: Mutex::new(state), changed: Condvar::new(), patience }
    }

    /// Notes how a try went.
    pub fn note(&self, outcome: &Result<(), Failure>) {
        self.note_at(outcome, Instant::now());
    }

    fn note_at(&self, outcome: &Result<(), Failure>, now: Instant) {
        let mut state = lock(&self.state);
        let Err(Failure { kind, .. }) = *outcome else {
            state.backoff.reset();
            state.outage = None;
            return;
        };
        let since = state.outage.filter(|outage| outage.kind == kind).map_or(now, |outage| outage.since);
        let delay = state.backoff.next_delay();
        state.outage = Some(Outage { since, at: now, kind, delay, is_fresh: state.phase != Phase::Running });
    }

    /// Whether a `Retry-After` is in force.
    pub fn is_asked_to_wait(&self) -> bool {
        lock(&self.state).outage.is_some_and(|outage| outage.not_before() > Instant::now())
    }

    /// Whether a shutdown should go on trying after the last failure.
    pub fn is_worth_waiting_for(&self) -> bool {
        lock(&self.state).outage.is_none_or(|outage| outage.is_worth_waiting_for(self.patience, Instant::now()))
    }

    /// Waits until the next try is due. Returns false if there is to be none.
    pub fn wait(&self) -> bool {
        let mut state = lock(&self.state);
        loop {
            let phase = state.phase;
            let next_try = match (phase, state.outage) {
                (Phase::Stopped, _) => return false,
                (_, None) => return true,
                (Phase::Running, Some(outage)) => outage.next_try(Duration::MAX),
                (Phase::Closing, Some(outage)) if outage.is_worth_waiting_for(self.patience, Instant::now()) => {
                    outage.next_try(Backoff::MAX_DELAY_AT_SHUTDOWN)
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
        let next_try = outage.next_try(Duration::MAX);
        if next_try.max(Instant::now()) > deadline {
            return false;
        }
        let left = next_try.saturating_duration_since(Instant::now());
        wait_while(&self.changed, state, left, |state| state.phase == Phase::Running).phase == Phase::Running
    }

    pub fn close(&self) {
        let mut state = lock(&self.state);
        if state.phase == Phase::Running {
            state.phase = Phase::Closing;
        }
        self.changed.notify_all();
    }

    pub fn stop(&self) {
        lock(&self.state).phase = Phase::Stopped;
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a shutdown goes on after failures at these milliseconds, before and during it.
    fn goes_on(kind: FailureKind, has_journal: bool, before: &[u64], during: &[u64]) -> bool {
        let retry = Retry::new(Patience { shutdown_timeout: Duration::from_secs(5), has_journal });
        let start = Instant::now();
        let fail = |ms: &u64| retry.note_at(&Err(Failure::new(kind, "")), start + Duration::from_millis(*ms));
        before.iter().for_each(fail);
        retry.close();
        during.iter().for_each(fail);
        retry.is_worth_waiting_for()
    }

    #[test]
    fn only_a_journal_lets_a_shutdown_leave_an_unreachable_collector_early() {
        assert!(goes_on(FailureKind::Unreachable, true, &[], &[0, 100]));
        assert!(!goes_on(FailureKind::Unreachable, true, &[], &[0, 100, 300]));
        assert!(goes_on(FailureKind::Unreachable, false, &[], &[0, 100, 300]));
        assert!(goes_on(FailureKind::Unavailable { retry_after: None }, true, &[], &[0, 100, 300]));
    }

    #[test]
    fn a_long_outage_gets_one_more_try_at_the_end() {
        assert!(goes_on(FailureKind::Unreachable, true, &[0, 1000], &[]));
        assert!(!goes_on(FailureKind::Unreachable, true, &[0, 1000], &[2000]));
    }
}
