//! What the runs of a span of time add up to, as `gobblin stats` and the web server share it.

use std::cmp::Ordering;
use std::io;

use gobblin_core::model::JobFilter;
use gobblin_core::settings::Settings;
use gobblin_core::support::text;
use gobblin_history::{Deadlines, HistoryError, JobStats, Spread, Store, TaskTrouble};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::csv;

pub const DEFAULT_SINCE: &str = "30d";
pub const METHOD: &str = "Success counts a missed start as a run that did not commit. \
    Durations and records are those of committed runs. Backfills are left out. \
    Records are the sum of a run's stages, unless job.records.from picks one.";
pub const PARTIAL: &str = "Tasks were counted in the latest of these runs only.";
const TASKS_LISTED: usize = 10;

/// A column of the report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Column {
    Job,
    #[default]
    Success,
    Runs,
    Failed,
    Cancelled,
    MissedStarts,
    Deadlines,
    Recovery,
    MedianDuration,
    HighDuration,
    MedianRecords,
    HighRecords,
}

impl Column {
    /// Each with its name in `sort`, and its heading.
    const ALL: [(Self, &str, &str); 12] = [
        (Self::Job, "job", "Job"),
        (Self::Success, "success", "Success"),
        (Self::Runs, "runs", "Runs"),
        (Self::Failed, "failed", "Failed"),
        (Self::Cancelled, "cancelled", "Cancelled"),
        (Self::MissedStarts, "missed-starts", "Missed starts"),
        (Self::Deadlines, "deadlines", "Deadlines met"),
        (Self::Recovery, "recovery", "Time to recover"),
        (Self::MedianDuration, "duration", "Median duration"),
        (Self::HighDuration, "duration-p95", "95% duration"),
        (Self::MedianRecords, "records", "Median records"),
        (Self::HighRecords, "records-p95", "95% records"),
    ];

    pub fn parse(text: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(text.trim()));
        found
            .map(|(column, ..)| *column)
            .ok_or_else(|| format!("write one of {}", Self::ALL.map(|(_, name, _)| name).join(", ")))
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn heading(self) -> &'static str {
        Self::ALL[self as usize].2
    }

    /// Whether the greatest comes first, as the worst.
    pub fn starts_descending(self) -> bool {
        !matches!(self, Self::Job | Self::Success | Self::Deadlines)
    }

    pub fn value(self, job: &JobStats) -> Option<f64> {
        let count = match self {
            Self::Job => None,
            Self::Success => return job.success_share(),
            Self::Deadlines => {
                return job.deadlines.map(|Deadlines { met, missed }| met as f64 / (met + missed) as f64);
            }
            Self::Runs => Some(job.runs()),
            Self::Failed => Some(job.failed),
            Self::Cancelled => Some(job.cancelled),
            Self::MissedStarts => job.missed_starts,
            Self::Recovery => Spread::of(&job.recoveries_ms).map(|spread| spread.median),
            Self::MedianDuration => job.duration_ms.map(|spread| spread.median),
            Self::HighDuration => job.duration_ms.map(|spread| spread.p95),
            Self::MedianRecords => job.records.map(|spread| spread.median),
            Self::HighRecords => job.records.map(|spread| spread.p95),
        };
        count.map(|count| count as f64)
    }

    /// The job's figure as people read it.
    pub fn text(self, job: &JobStats) -> String {
        let Some(value) = self.value(job) else { return "-".into() };
        match (self, job.deadlines) {
            // It is rounded down, so that only a job without a failure reads 100%.
            (Self::Success, _) => format!("{:.1}%", (value * 1000.0 + 1e-9).floor() / 10.0),
            (Self::Deadlines, Some(Deadlines { met, missed })) => {
                format!("{} of {}", text::grouped(met), text::grouped(met + missed))
            }
            (Self::Recovery | Self::MedianDuration | Self::HighDuration, _) => text::milliseconds(value as u64),
            _ => text::grouped(value as u64),
        }
    }

    /// Whether the job's figure tells of trouble.
    pub fn is_bad(self, job: &JobStats) -> bool {
        match self {
            Self::Success | Self::Deadlines => self.value(job).is_some_and(|share| share < 1.0),
            _ => false,
        }
    }

    /// A job without a figure comes last either way.
    fn compare(self, a: &JobStats, b: &JobStats, is_descending: bool) -> Ordering {
        let order = match (self.value(a), self.value(b)) {
            _ if self == Self::Job => a.job.cmp(&b.job),
            (Some(a), Some(b)) => a.total_cmp(&b),
            (a, b) => return b.is_some().cmp(&a.is_some()),
        };
        if is_descending { order.reverse() } else { order }
    }
}

/// Which figures to give, and in what order.
pub struct Query {
    pub jobs: JobFilter,
    pub since_ms: i64,
    pub until_ms: Option<i64>,
    pub sort: Column,
    pub is_descending: bool,
}

pub struct Stats {
    pub query: Query,
    pub jobs: Vec<JobStats>,
    /// Those of all the jobs together, without durations and records.
    pub total: JobStats,
    /// Those that fail or are retried most.
    pub tasks: Vec<TaskTrouble>,
    pub is_partial: bool,
}

impl Stats {
    pub fn read(store: &mut Store, settings: &Settings, query: Query) -> Result<Self, HistoryError> {
        let end_ms = query.until_ms.unwrap_or(i64::MAX);
        let mut jobs = store.job_stats(settings, &query.jobs, query.since_ms, end_ms)?;
        let missed_deadlines = |job: &JobStats| job.deadlines.map_or(0, |deadlines| deadlines.missed);
        jobs.sort_by(|a, b| {
            let order = query.sort.compare(a, b, query.is_descending);
            order.then_with(|| (missed_deadlines(b), b.failed).cmp(&(missed_deadlines(a), a.failed)))
        });
        let troubled = store.troubled_tasks(&query.jobs, query.since_ms, end_ms, TASKS_LISTED)?;
        Ok(Self { query, total: total(&jobs), jobs, tasks: troubled.tasks, is_partial: troubled.is_partial })
    }

    /// The columns of figures, without those on schedules, deadlines and recoveries if no job has any.
    pub fn columns(&self) -> Vec<Column> {
        let is_shown = |column: &Column| match column {
            Column::Job => false,
            Column::MissedStarts | Column::Deadlines | Column::Recovery => column.value(&self.total).is_some(),
            _ => true,
        };
        Column::ALL.into_iter().map(|(column, ..)| column).filter(is_shown).collect()
    }

    /// A line for each job, with the figures of its JSON.
    pub fn to_csv(&self) -> io::Result<String> {
        let mut rows = vec![Vec::from_iter(["job name", "labels"].map(String::from))];
        rows[0].extend(csv_cells(&self.total).into_iter().map(|(heading, _)| heading));
        for job in &self.jobs {
            let mut row = vec![job.job.name.to_string(), job.job.labels.to_string()];
            row.extend(csv_cells(job).into_iter().map(|(_, cell)| cell));
            rows.push(row);
        }
        Ok(csv::file(csv::lines(rows)?))
    }
}

fn total(jobs: &[JobStats]) -> JobStats {
    let mut total = JobStats::default();
    for job in jobs {
        total.committed += job.committed;
        total.failed += job.failed;
        total.cancelled += job.cancelled;
        total.running += job.running;
        total.recoveries_ms.extend(&job.recoveries_ms);
        if let Some(missed) = job.missed_starts {
            *total.missed_starts.get_or_insert(0) += missed;
        }
        if let Some(Deadlines { met, missed }) = job.deadlines {
            let sum = total.deadlines.get_or_insert_default();
            sum.met += met;
            sum.missed += missed;
        }
    }
    total
}

fn counts(job: &JobStats) -> [(&'static str, Value); 10] {
    [
        ("runs", job.runs().into()),
        ("committed", job.committed.into()),
        ("failed", job.failed.into()),
        ("cancelled", job.cancelled.into()),
        ("running", job.running.into()),
        ("missed starts", job.missed_starts.into()),
        ("success share", job.success_share().into()),
        ("deadlines", job.deadlines.map(|deadlines| deadlines.met + deadlines.missed).into()),
        ("deadlines met", job.deadlines.map(|deadlines| deadlines.met).into()),
        ("recoveries", job.recoveries_ms.len().into()),
    ]
}

fn spreads(job: &JobStats) -> [(&'static str, Option<Spread>); 3] {
    [("time to recover", Spread::of(&job.recoveries_ms)), ("duration", job.duration_ms), ("records", job.records)]
}

/// Each with its heading.
fn csv_cells(job: &JobStats) -> Vec<(String, String)> {
    let cell = |value: Value| if value.is_null() { String::new() } else { value.to_string() };
    let mut cells = Vec::from_iter(counts(job).map(|(key, value)| (key.to_owned(), cell(value))));
    for (key, spread) in spreads(job) {
        cells.push((format!("{key} median"), cell(spread.map(|spread| spread.median).into())));
        cells.push((format!("{key} p95"), cell(spread.map(|spread| spread.p95).into())));
    }
    cells
}

/// Adds the job's figures to `object`.
fn with_figures(mut object: Value, job: &JobStats) -> Value {
    for (key, value) in counts(job) {
        object[key] = value;
    }
    for (key, spread) in spreads(job) {
        object[key] = spread.map(|Spread { median, p95 }| json!({ "median": median, "p95": p95 })).into();
    }
    object
}

impl Serialize for Stats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let job = |job: &JobStats| with_figures(json!({ "job name": job.job.name, "labels": job.job.labels }), job);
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
        let mut all = json!({ "since time": self.query.since_ms, "until time": self.query.until_ms });
        all["total"] = with_figures(json!({}), &self.total);
        all["jobs"] = self.jobs.iter().map(job).collect();
        all["tasks"] = self.tasks.iter().map(task).collect();
        all["partial tasks"] = self.is_partial.into();
        all.serialize(serializer)
    }
}
