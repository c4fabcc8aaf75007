//! What this process uses, for a run's record and for the `process.*` metrics.

#[cfg(feature = "process")]
mod allocator;
#[cfg(feature = "process")]
mod instruments;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod platform;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use gobblin_core::model::Usage;
use gobblin_core::support::sync::lock;

#[cfg(feature = "process")]
pub use self::allocator::CountingAllocator;
#[cfg(feature = "process")]
pub(crate) use self::instruments::register;
pub use self::platform::usage_of_tree;

/// What is cheap enough to read several times a second.
#[derive(Clone, Copy, Default)]
struct Basics {
    cpu: Duration,
    memory: u64,
    /// The most memory that the process has ever had, where the platform tells.
    peak_memory: u64,
}

/// What the metrics show. A platform leaves out what it does not tell.
#[cfg(feature = "process")]
#[derive(Default)]
struct Details {
    /// Seconds, by `cpu.mode` if they are told apart.
    cpu: Vec<(Option<&'static str>, f64)>,
    memory: Option<u64>,
    virtual_memory: Option<u64>,
    uptime: Option<f64>,
    /// Threads by state.
    threads: Vec<(&'static str, u64)>,
    descriptors: Option<u64>,
    descriptor_limit: Option<u64>,
    /// Bytes read and written.
    disk: Option<[u64; 2]>,
}

/// What runs record in the place of this process's own use, once [`report_usage`] has been called.
static REPORTED: Mutex<Option<Usage>> = Mutex::new(None);

/// From now on, runs record `usage`: this process only watches the one that does the work.
pub fn report_usage(usage: Usage) {
    *lock(&REPORTED) = Some(usage);
}

/// The figures that the system has kept for processes that have ended.
#[cfg(unix)]
pub fn usage_from(usage: &libc::rusage) -> Usage {
    let milliseconds = |time: libc::timeval| time.tv_sec as u64 * 1000 + time.tv_usec as u64 / 1000;
    let unit = if cfg!(target_vendor = "apple") { 1 } else { 1024 };
    Usage {
        peak_memory: usage.ru_maxrss as u64 * unit,
        cpu_ms: milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime),
    }
}

/// What the children that this process has waited for have used.
#[cfg(unix)]
#[allow(unsafe_code, reason = "`getrusage` is a C function")]
pub fn children_usage() -> Usage {
    // SAFETY: zeroes are a valid `rusage`, and the call only writes to the one that it is given.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    usage_from(&usage)
}

#[cfg(not(unix))]
fn children_usage() -> Usage {
    Usage::default()
}

/// The figures of this process and of its ended children.
#[derive(Clone, Copy)]
struct Reading {
    time: Instant,
    own: Basics,
    children: Usage,
}

/// A reading that is younger than `max_age`, or a new one.
fn recent_reading(max_age: Duration) -> Option<Reading> {
    /// Thousands of runs may end at once, and the system counts CPU time in steps of this size anyway.
    const FRESH_FOR: Duration = Duration::from_millis(10);
    static LAST: Mutex<Option<Reading>> = Mutex::new(None);
    // One system call tells of a child that has just ended, so those figures are always new.
    let children = children_usage();
    let last = *lock(&LAST);
    if let Some(last) = last
        && last.time.elapsed() < max_age.max(FRESH_FOR)
    {
        return Some(Reading { children, ..last });
    }
    let reading = Reading { own: platform::basics()?, time: Instant::now(), children };
    *lock(&LAST) = Some(reading);
    Some(reading)
}

/// Follows the use of the process, and of the children that it waits for, through one run.
#[derive(Clone)]
pub(crate) struct UsageMeter {
    /// There is none if this process is not measured.
    at_start: Option<Reading>,
    usage: Usage,
}

impl UsageMeter {
    pub fn start() -> Self {
        let mut meter = Self { at_start: None, usage: Usage::default() };
        let is_reported = lock(&REPORTED).is_some();
        if !is_reported && let Some(reading) = recent_reading(Duration::ZERO) {
            meter.at_start = Some(reading);
            meter.usage.peak_memory = reading.own.memory;
        }
        meter
    }

    pub fn read(&mut self, max_age: Duration) -> Usage {
        let reported = *lock(&REPORTED);
        if let Some(usage) = reported {
            self.usage = usage;
        } else if let Some(Reading { own: start, children: children_at_start, .. }) = self.at_start
            && let Some(Reading { own: now, children, .. }) = recent_reading(max_age)
        {
            // A record from before the run, in a daemon say, is not the run's.
            let record = if now.peak_memory > start.peak_memory { now.peak_memory } else { 0 };
            let of_child = if children.peak_memory > children_at_start.peak_memory { children.peak_memory } else { 0 };
            self.usage.peak_memory = self.usage.peak_memory.max(now.memory).max(record).max(of_child);
            self.usage.cpu_ms = now.cpu.saturating_sub(start.cpu).as_millis() as u64
                + children.cpu_ms.saturating_sub(children_at_start.cpu_ms);
        }
        self.usage
    }
}
