//! Reads `/proc`.

use std::time::Duration;

use gobblin_core::model::Usage;
use procfs::process::Process;

use super::Basics;

fn seconds(ticks: u64) -> f64 {
    ticks as f64 / procfs::ticks_per_second() as f64
}

pub(super) fn basics() -> Option<Basics> {
    let process = Process::myself().ok()?;
    let stat = process.stat().ok()?;
    let status = process.status().ok()?;
    let cpu = Duration::from_secs_f64(seconds(stat.utime + stat.stime));
    Some(Basics { cpu, memory: status.vmrss? * 1024, peak_memory: status.vmhwm.unwrap_or(0) * 1024 })
}

/// The CPU time of the running process `id` and all beneath it, and the peak memory of the largest.
///
/// These are the figures that the system gives when the process ends.
pub fn usage_of_tree(id: u32) -> Usage {
    let mut usage = Usage::default();
    let mut waiting = vec![id];
    // A parent is read before its children, so one that ends meanwhile is not counted twice.
    while let Some(id) = waiting.pop() {
        let Ok(process) = Process::new(id as i32) else { continue };
        if let Ok(stat) = process.stat() {
            let of_ended_children = u64::try_from(stat.cutime + stat.cstime).unwrap_or(0);
            usage.cpu_ms += (seconds(stat.utime + stat.stime + of_ended_children) * 1000.0) as u64;
        }
        if let Ok(status) = process.status() {
            usage.peak_memory = usage.peak_memory.max(status.vmhwm.unwrap_or(0) * 1024);
        }
        for thread in process.tasks().into_iter().flatten().flatten() {
            waiting.extend(thread.children().unwrap_or_default());
        }
    }
    usage
}

#[cfg(feature = "process")]
pub(super) fn details() -> Option<super::Details> {
    use procfs::Current;
    use procfs::process::LimitValue;

    let process = Process::myself().ok()?;
    let stat = process.stat().ok()?;
    let mut threads = [("running", 0), ("sleeping", 0), ("blocked", 0), ("other", 0)];
    for thread in process.tasks().into_iter().flatten().flatten().filter_map(|task| task.stat().ok()) {
        threads["RSD".find(thread.state).unwrap_or(3)].1 += 1;
    }
    Some(super::Details {
        cpu: vec![(Some("user"), seconds(stat.utime)), (Some("system"), seconds(stat.stime))],
        memory: Some(stat.rss * procfs::page_size()),
        virtual_memory: Some(stat.vsize),
        uptime: procfs::Uptime::current().ok().map(|system| (system.uptime - seconds(stat.starttime)).max(0.0)),
        threads: threads.into(),
        descriptors: process.fd_count().ok().map(|count| count as u64),
        descriptor_limit: process.limits().ok().and_then(|limits| match limits.max_open_files.soft_limit {
            LimitValue::Value(limit) => Some(limit),
            LimitValue::Unlimited => None,
        }),
        disk: process.io().ok().map(|io| [io.read_bytes, io.write_bytes]),
    })
}
