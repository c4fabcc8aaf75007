//! Tells a disk that hangs from a thread that merely gets no CPU.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use gobblin_core::support::sync::lock;

/// A call to the disk that blocks for this long counts as hung.
pub(crate) const DISK_TIMEOUT: Duration = Duration::from_secs(1);
/// A call must be seen blocked twice, this far apart. Once is not enough, as the whole process may
/// just have resumed from a pause.
const CONFIRM_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Call {
    started: Instant,
    first_seen_blocked: Option<Instant>,
    is_hung: bool,
}

/// Times one thread's calls to the disk, for other threads to look at.
#[derive(Default)]
pub(crate) struct DiskWatch {
    call: Mutex<Option<Call>>,
    /// The file in which Linux shows the state of that thread.
    thread_state: OnceLock<PathBuf>,
}

impl DiskWatch {
    /// Makes the calling thread the one that is watched.
    pub fn watch_this_thread(&self) {
        if let Ok(thread) = std::fs::read_link("/proc/thread-self") {
            self.thread_state.get_or_init(|| Path::new("/proc").join(thread).join("stat"));
        }
    }

    /// Runs one call to the disk.
    pub fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        self.begin(Instant::now());
        let outcome = call();
        *lock(&self.call) = None;
        outcome
    }

    fn begin(&self, now: Instant) {
        *lock(&self.call) = Some(Call { started: now, first_seen_blocked: None, is_hung: false });
    }

    /// For how long the current call has hung, if it does. This may read `/proc`, so hold no lock.
    pub fn hung_for(&self, now: Instant) -> Option<Duration> {
        self.observe(now, || self.is_runnable())
    }

    fn observe(&self, now: Instant, is_runnable: impl FnOnce() -> bool) -> Option<Duration> {
        let seen = (*lock(&self.call))?;
        let age = now.saturating_duration_since(seen.started);
        if seen.is_hung {
            return Some(age);
        }
        if age < DISK_TIMEOUT - CONFIRM_AFTER {
            return None;
        }
        let is_runnable = is_runnable();
        let mut current = lock(&self.call);
        let call = current.as_mut()?;
        if call.started != seen.started {
            return None;
        }
        if is_runnable {
            // The time so far may have gone to waiting for a CPU, so it is not held against the disk.
            call.started = now;
            call.first_seen_blocked = None;
            return None;
        }
        let first_seen = *call.first_seen_blocked.get_or_insert(now);
        call.is_hung = now.saturating_duration_since(first_seen) >= CONFIRM_AFTER;
        if call.is_hung { Some(age) } else { None }
    }

    /// Whether the watched thread runs or waits for a CPU. Only Linux says.
    fn is_runnable(&self) -> bool {
        let Some(path) = self.thread_state.get() else { return false };
        let stat = std::fs::read_to_string(path).unwrap_or_default();
        // The state follows the thread's name, which is in parentheses.
        stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('R'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What an observer concludes at each of these times, in milliseconds since a call began.
    fn verdicts(observations: &[(u64, bool)]) -> Vec<bool> {
        let watch = DiskWatch::default();
        let start = Instant::now();
        watch.begin(start);
        let is_hung = |&(at, is_runnable): &(u64, bool)| {
            watch.observe(start + Duration::from_millis(at), || is_runnable).is_some()
        };
        observations.iter().map(is_hung).collect()
    }

    #[test]
    fn a_call_that_blocks_for_a_second_hangs() {
        assert_eq!(verdicts(&[(500, false), (900, false), (950, false), (1000, false)]), [false, false, false, true]);
    }

    #[test]
    fn a_thread_that_gets_no_cpu_does_not_hang() {
        assert_eq!(verdicts(&[(1000, true), (5000, true), (5100, false), (5300, false)]), [false; 4]);
    }

    #[test]
    fn one_look_after_a_pause_proves_nothing() {
        assert_eq!(verdicts(&[(60_000, false), (60_001, false)]), [false; 2]);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn linux_shows_a_running_thread_as_runnable() {
        let watch = DiskWatch::default();
        watch.watch_this_thread();
        assert!(watch.is_runnable());
    }
}
