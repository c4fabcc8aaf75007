//! Asks `sysinfo`, on macOS, Windows and the rest.

use std::time::Duration;

use gobblin_core::model::Usage;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use super::Basics;

fn read<T>(id: u32, wanted: ProcessRefreshKind, read: impl FnOnce(&Process) -> T) -> Option<T> {
    let mut system = System::new();
    let pid = Pid::from_u32(id);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted.with_cpu().with_memory());
    system.process(pid).map(read)
}

pub(super) fn basics() -> Option<Basics> {
    read(std::process::id(), ProcessRefreshKind::nothing(), |process| Basics {
        cpu: Duration::from_millis(process.accumulated_cpu_time()),
        memory: process.memory(),
        peak_memory: 0,
    })
}

/// What the running process `id` uses. Its children are left out, as finding them takes a scan of all processes.
pub fn usage_of_tree(id: u32) -> Usage {
    let usage = |process: &Process| Usage { peak_memory: process.memory(), cpu_ms: process.accumulated_cpu_time() };
    read(id, ProcessRefreshKind::nothing(), usage).unwrap_or_default()
}

#[cfg(feature = "process")]
pub(super) fn details() -> Option<super::Details> {
    read(std::process::id(), ProcessRefreshKind::nothing().with_disk_usage(), |process| super::Details {
        cpu: vec![(None, process.accumulated_cpu_time() as f64 / 1000.0)],
        memory: Some(process.memory()),
        virtual_memory: Some(process.virtual_memory()),
        uptime: Some(process.run_time() as f64),
        threads: Vec::new(),
        descriptors: process.open_files().map(|count| count as u64),
        descriptor_limit: process.open_files_limit().map(|limit| limit as u64),
        disk: Some([process.disk_usage().total_read_bytes, process.disk_usage().total_written_bytes]),
    })
}
