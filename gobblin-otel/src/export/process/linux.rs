//! Reads `/proc`.

use std::time::Duration;

use procfs::process::Process;

use super::Basics;

fn seconds(ticks: u64) -> f64 {
    ticks as f64 / procfs::ticks_per_second() as f64
}

pub(super) fn basics() -> Option<Basics> {
    let process = Process::myself().ok()?;
    let (stat, status) = (process.stat().ok()?, process.status().ok()?);
    let cpu = Duration::from_secs_f64(seconds(stat.utime + stat.stime));
    Some(Basics { cpu, memory: status.vmrss? * 1024, peak_memory: status.vmhwm.unwrap_or(0) * 1024 })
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
