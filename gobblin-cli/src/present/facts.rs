//! The plain facts of a run, for `show` and for its page.

use std::sync::Arc;

use gobblin_core::model::{Progress, RunRecord, report};
use gobblin_core::support::text;

use crate::present::display;

/// A task's name, after that of its stage if it has one.
pub fn full_name(stage: Option<&str>, task: &str) -> String {
    stage.map_or(task.into(), |stage| format!("{stage}/{task}"))
}

/// A run's records in a list.
pub fn listed_records(progress: &Progress) -> String {
    marked_records(progress.counts.records, progress.has_summed_records())
}

/// Several stages may have counted the same rows, so their sum says that it is one.
pub fn marked_records(records: u64, is_sum: bool) -> String {
    let records = text::grouped(records);
    if is_sum { format!("sum {records}") } else { records }
}

pub fn records_a_second(progress: &Progress) -> String {
    text::rate(progress.rate(progress.counts.records))
}

pub fn bytes_a_second(progress: &Progress) -> String {
    match progress.rate(progress.counts.bytes) {
        rate @ ..10.0 => format!("{} B", text::rate(rate)),
        rate => text::size(rate as u64),
    }
}

/// The label and the text of each fact that is known of the run.
pub fn of(run: &Arc<RunRecord>) -> Vec<(&'static str, String)> {
    let Progress { counts, tasks, duration_ms, expected, usage, watermarks, .. } = &run.progress;
    let amount = |done: u64, whole: Option<u64>, show: fn(u64) -> String, rate: String| {
        let of = whole.map(|whole| format!(" of {}", show(whole))).unwrap_or_default();
        format!("{}{of} ({rate}/s)", show(done))
    };
    let mut facts = vec![
        ("Started", format!("{} ({})", display::time(run.start_ms), display::ago(run.start_ms))),
        (if run.lost { "Last heard after" } else { "Duration" }, text::milliseconds(*duration_ms)),
    ];
    if let Some(parent_id) = &run.parent_id {
        facts.insert(1, ("Started by", parent_id.to_string()));
    }
    if let Some(partition) = &run.partition {
        facts.insert(0, ("Partition", partition.to_string()));
    }
    if tasks.started > 0 || expected.tasks.is_some() {
        facts.push(("Tasks", run.progress.task_outcomes()));
    }
    if let Some(sharing) = &run.sharing
        && sharing.workers.count > 0
    {
        facts.push(("Workers", text::grouped(sharing.workers.count)));
    }
    if let Some(sharing) = run.sharing.as_ref().filter(|_| run.awaits_workers()) {
        let awaited = match sharing.workers.running {
            0 => "any workers that an outage of history has held back".into(),
            running => text::counted(running, "worker"),
        };
        facts.push(("Awaiting", awaited));
    }
    let records = amount(counts.records, expected.records, text::grouped, records_a_second(&run.progress));
    facts.push(("Records", records + &run.progress.sum_note(|counts| counts.records)));
    let bytes = amount(counts.bytes, expected.bytes, text::size, bytes_a_second(&run.progress));
    facts.push(("Bytes", bytes + &run.progress.sum_note(|counts| counts.bytes)));
    if let (Some(stage), Some([records, _])) = (&run.settings.records_from, run.progress.all_work) {
        facts.push(("Counted in", format!("the stage {stage}; all work had {}", text::counted(records, "record"))));
    }
    if let Some(cursor) = &run.progress.cursor {
        facts.push(("Cursor", cursor.shown()));
    }
    if let Some(checkpoint) = &run.progress.checkpoint {
        facts.push(("Checkpoint", checkpoint.shown()));
    }
    if watermarks.low.is_some() || watermarks.high.is_some() {
        let show = |mark: Option<i64>| mark.map_or("?".into(), |mark| mark.to_string());
        facts.push(("Watermarks", format!("{} to {}", show(watermarks.low), show(watermarks.high))));
    }
    if run.pid != 0 {
        let memory = text::size(usage.peak_memory);
        let cpu = text::milliseconds(usage.cpu_ms);
        facts.push(("Process", format!("{} on {}, {memory} at most, {cpu} of CPU", run.pid, run.host)));
    }
    if let Some(trace_id) = &run.trace_id {
        facts.push(("Trace", trace_id.clone()));
    }
    if let Some(path) = report::without_tasks(run.clone()).metric_log() {
        facts.push(("Metric log", path.display().to_string()));
    }
    facts
}
