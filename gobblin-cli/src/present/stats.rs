//! What the runs of a span of time add up to, as `gobblin stats` and the web server share it.

use gobblin_core::model::JobFilter;
use gobblin_core::support::text;
use gobblin_history::{HistoryError, JobStats, Spread, Store, TaskTrouble};
use serde::{Serialize, Serializer};
use serde_json::json;

pub const DEFAULT_SINCE: &str = "30d";
pub const METHOD: &str = "Durations and records are those of committed runs. Backfills are left out.";
pub const PARTIAL: &str = "Tasks were counted in the latest of these runs only.";
/// The headings of [`figures`].
pub const HEADINGS: [&str; 7] =
    ["Runs", "Failed", "Success", "Median duration", "95% duration", "Median records", "95% records"];
const TASKS_LISTED: usize = 10;

pub struct Stats {
    pub since_ms: i64,
    pub until_ms: Option<i64>,
    pub jobs: Vec<JobStats>,
    /// Those that fail or are retried most.
    pub tasks: Vec<TaskTrouble>,
    pub is_partial: bool,
}

impl Stats {
    pub fn read(
        store: &mut Store,
        filter: &JobFilter,
        since_ms: i64,
        until_ms: Option<i64>,
    ) -> Result<Self, HistoryError> {
        let end_ms = until_ms.unwrap_or(i64::MAX);
        let jobs = store.job_stats(filter, since_ms, end_ms)?;
        let troubled = store.troubled_tasks(filter, since_ms, end_ms, TASKS_LISTED)?;
        Ok(Self { since_ms, until_ms, jobs, tasks: troubled.tasks, is_partial: troubled.is_partial })
    }
}

/// The texts beneath [`HEADINGS`].
pub fn figures(job: &JobStats) -> [String; 7] {
    // It is rounded down, so that only a job without a failure reads 100%.
    let share = job.success_share().map(|share| format!("{:.1}%", (share * 1000.0 + 1e-9).floor() / 10.0));
    [
        Some(text::grouped(job.runs())),
        Some(text::grouped(job.failed)),
        share,
        job.duration_ms.map(|spread| text::milliseconds(spread.median)),
        job.duration_ms.map(|spread| text::milliseconds(spread.p95)),
        job.records.map(|spread| text::grouped(spread.median)),
        job.records.map(|spread| text::grouped(spread.p95)),
    ]
    .map(|figure| figure.unwrap_or_else(|| "-".into()))
}

impl Serialize for Stats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let spread =
            |spread: Option<Spread>| spread.map(|Spread { median, p95 }| json!({ "median": median, "p95": p95 }));
        let job = |job: &JobStats| {
            json!({
                "job name": job.job.name,
            "labels": job.job.labels,
                "runs": job.runs(),
                "committed": job.committed,
                "failed": job.failed,
                "cancelled": job.cancelled,
                "running": job.running,
                "success share": job.success_share(),
                "duration": spread(job.duration_ms),
                "records": spread(job.records),
            })
        };
        let task = |task: &TaskTrouble| {
            json!({
                "job name": task.job.name,
            "labels": task.job.labels,
                "stage name": task.stage,
                "task name": task.name,
                "failures": task.failures,
                "retries": task.retries,
            })
        };
        let mut all = json!({ "since time": self.since_ms, "until time": self.until_ms });
        all["jobs"] = self.jobs.iter().map(job).collect();
        all["tasks"] = self.tasks.iter().map(task).collect();
        all["partial tasks"] = self.is_partial.into();
        all.serialize(serializer)
    }
}
