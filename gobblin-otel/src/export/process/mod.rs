//! What this process uses, for a run's record and for the `process.*` metrics.

#[cfg(feature = "process")]
mod allocator;
#[cfg(feature = "process")]
mod instruments;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod platform;

use std::time::Duration;

use gobblin_core::model::Usage;

#[cfg(feature = "process")]
pub use self::allocator::CountingAllocator;
#[cfg(feature = "process")]
pub(crate) use self::instruments::register;

/// What is cheap enough to read ten times a second.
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
    let milliseconds = |time: libc::timeval| time.tv_sec as u64 * 1000 + time.tv_usec as u64 / 1000;
    let unit = if cfg!(target_vendor = "apple") { 1 } else { 1024 };
    Usage {
        peak_memory: usage.ru_maxrss as u64 * unit,
        cpu_ms: milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime),
    }
}

#[cfg(not(unix))]
fn children_usage() -> Usage {
    Usage::default()
}

/// Follows the use of the process, and of the children that it waits for, through one run.
#[derive(Clone)]
pub(crate) struct UsageMeter {
    at_start: Option<(Basics, Usage)>,
    usage: Usage,
}

impl UsageMeter {
    pub fn start(is_wanted: bool) -> Self {
        let at_start = is_wanted.then(|| Some((platform::basics()?, children_usage()))).flatten();
        Self { at_start, usage: Usage { peak_memory: at_start.map_or(0, |(basics, _)| basics.memory), cpu_ms: 0 } }
    }

    pub fn read(&mut self) -> Usage {
        if let Some(((start, children_at_start), now)) =
            self.at_start.and_then(|start| Some((start, platform::basics()?)))
        {
            // A record from before the run, in a daemon say, is not the run's.
            let record = if now.peak_memory > start.peak_memory { now.peak_memory } else { 0 };
            let children = children_usage();
            let of_child = if children.peak_memory > children_at_start.peak_memory { children.peak_memory } else { 0 };
            self.usage.peak_memory = self.usage.peak_memory.max(now.memory).max(record).max(of_child);
            self.usage.cpu_ms = now.cpu.saturating_sub(start.cpu).as_millis() as u64
                + children.cpu_ms.saturating_sub(children_at_start.cpu_ms);
        }
        self.usage
    }
}
