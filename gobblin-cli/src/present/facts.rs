//! The plain facts of a run, for `show` and for its page.

use std::sync::Arc;

use gobblin_core::model::{Progress, RunRecord};
use gobblin_core::support::text;

use crate::present::display;

pub fn of(run: &Arc<RunRecord>) -> Vec<(&'static str, String)> {
    let Progress { counts, tasks, duration_ms, expected, usage, watermarks, .. } = &run.progress;
    let amount = |done: u64, whole: Option<u64>, show: fn(u64) -> String| {
        let of = whole.map(|whole| format!(" of {}", show(whole))).unwrap_or_default();
        format!("{}{of} ({}/s)", show(done), show(run.progress.per_second(done)))
    };
    let range = |mark: Option<i64>| mark.map_or("?".into(), |mark| mark.to_string());
    let facts = [
        ("Started", Some(format!("{} ({})", display::time(run.start_ms), display::ago(run.start_ms)))),
        (if run.lost { "Last heard after" } else { "Duration" }, Some(text::milliseconds(*duration_ms))),
        ("Tasks", (tasks.started > 0 || expected.tasks.is_some()).then(|| run.progress.task_outcomes())),
        (
            "Workers",
            run.sharing
                .as_ref()
                .filter(|sharing| sharing.workers.count > 0)
                .map(|sharing| text::grouped(sharing.workers.count)),
        ),
        ("Records", Some(amount(counts.records, expected.records, text::grouped))),
        ("Bytes", Some(amount(counts.bytes, expected.bytes, text::size))),
        (
            "Watermarks",
            watermarks
                .low
                .or(watermarks.high)
                .map(|_| format!("{} to {}", range(watermarks.low), range(watermarks.high))),
        ),
        (
            "Process",
            (run.pid != 0).then(|| {
                format!(
                    "{} on {}, {} at most, {} of CPU",
                    run.pid,
                    run.host,
                    text::size(usage.peak_memory),
                    text::milliseconds(usage.cpu_ms)
                )
            }),
        ),
        ("Trace", run.trace_id.clone()),
        (
            "Metric log",
            gobblin_core::model::report::without_tasks(run.clone()).metric_log().map(|path| path.display().to_string()),
        ),
    ];
    facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}
