//! Reads a report back from its JSON. A key that is missing has its default, and one that is unknown is skipped.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::run::Report;
use super::stage::StageReport;
use super::task::TaskReport;
use crate::model::{
    AttemptRecord, Counts, Cursor, Evidence, Expected, JobId, JobSettings, Labels, Logged, Progress, Properties,
    RunRecord, Sharing, StageRecord, State, TaskRecord, TaskTotals, Usage, Watermarks, Workers,
};

/// The JSON has this for a watermark that is not set.
const NO_WATERMARK: i64 = -1;

#[derive(Deserialize)]
struct RunJson {
    #[serde(rename = "job name")]
    name: Arc<str>,
    #[serde(rename = "job id")]
    id: Arc<str>,
    #[serde(rename = "job state")]
    state: State,
    #[serde(rename = "task states")]
    tasks: Option<Vec<TaskJson>>,
    #[serde(flatten)]
    work: WorkJson,
    #[serde(flatten)]
    detail: RunDetailJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RunDetailJson {
    #[serde(rename = "completed tasks")]
    completed_tasks: u64,
    #[serde(rename = "cancelled tasks")]
    cancelled_tasks: u64,
    #[serde(rename = "trace id")]
    trace_id: String,
    lost: bool,
    expected: Expected,
    host: String,
    #[serde(rename = "process id")]
    pid: u32,
    workers: u64,
    #[serde(rename = "peak memory")]
    peak_memory: u64,
    #[serde(rename = "cpu time")]
    cpu_ms: u64,
    warnings: Vec<Logged>,
    #[serde(rename = "omitted warnings")]
    warnings_omitted: u64,
    stages: Vec<StageJson>,
    backfill: bool,
    #[serde(rename = "replaced workers")]
    replaced_workers: Vec<AttemptJson>,
    confirmed: Option<bool>,
    labels: Labels,
    partition: Option<Arc<str>>,
    #[serde(rename = "parent job id")]
    parent_id: Option<Arc<str>>,
}

#[derive(Deserialize)]
struct StageJson {
    #[serde(rename = "stage name")]
    name: Arc<str>,
    #[serde(rename = "stage state")]
    state: State,
    #[serde(flatten)]
    work: WorkJson,
}

#[derive(Deserialize)]
struct TaskJson {
    #[serde(rename = "task id")]
    id: String,
    #[serde(rename = "task name")]
    name: Arc<str>,
    #[serde(rename = "task state")]
    state: State,
    #[serde(rename = "stage name")]
    stage: Option<Arc<str>>,
    #[serde(flatten)]
    work: WorkJson,
}

/// The keys that runs, stages and tasks share.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkJson {
    #[serde(rename = "start time")]
    start_ms: i64,
    #[serde(rename = "end time")]
    end_ms: i64,
    duration: u64,
    tasks: u64,
    #[serde(rename = "failed tasks")]
    failed_tasks: u64,
    records: u64,
    bytes: u64,
    counters: BTreeMap<Arc<str>, u64>,
    exception: String,
    #[serde(rename = "low watermark")]
    low_watermark: Option<i64>,
    #[serde(rename = "high watermark")]
    high_watermark: Option<i64>,
    properties: Properties,
    cursor: Option<String>,
    checkpoint: Option<String>,
    #[serde(rename = "retry count")]
    retries: u32,
    #[serde(rename = "earlier attempts")]
    earlier: Vec<AttemptJson>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AttemptJson {
    attempt: u32,
    exception: String,
    #[serde(rename = "start time")]
    start_ms: i64,
    duration: u64,
    host: String,
}

fn unless_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

fn attempts(list: Vec<AttemptJson>) -> Vec<AttemptRecord> {
    let record = |AttemptJson { attempt, exception, start_ms, duration, host }| AttemptRecord {
        attempt,
        error: unless_empty(exception),
        start_ms,
        duration_ms: duration,
        host,
        ..AttemptRecord::default()
    };
    list.into_iter().map(record).collect()
}

impl WorkJson {
    fn counts(&self) -> Counts {
        Counts { records: self.records, bytes: self.bytes, named: self.counters.clone() }
    }

    fn watermarks(&self) -> Watermarks {
        let given = |watermark: Option<i64>| watermark.filter(|&watermark| watermark != NO_WATERMARK);
        Watermarks { low: given(self.low_watermark), high: given(self.high_watermark) }
    }
}

impl StageJson {
    fn into_report(self) -> StageReport {
        let Self { name, state, work } = self;
        let stage = StageRecord {
            last_ms: work.end_ms,
            duration_ms: work.duration,
            counts: work.counts(),
            tasks: TaskTotals { started: work.tasks, failed: work.failed_tasks, ..TaskTotals::default() },
            properties: work.properties,
            earlier: attempts(work.earlier),
            ..StageRecord::start(name, work.retries.saturating_add(1), work.start_ms)
        };
        StageReport { state, error: unless_empty(work.exception), stage }
    }
}

impl TaskJson {
    fn into_report(self, run: &RunRecord) -> TaskReport {
        let Self { id, name, state, stage, work } = self;
        let task = TaskRecord {
            foreign_id: Some(id),
            stage,
            attempt: work.retries.saturating_add(1),
            state,
            duration_us: work.duration.saturating_mul(1000),
            counts: work.counts(),
            watermarks: work.watermarks(),
            cursor: work.cursor.map(Cursor::from_shown),
            checkpoint: work.checkpoint.map(Cursor::from_shown),
            earlier: attempts(work.earlier),
            error: unless_empty(work.exception),
            properties: work.properties,
            ..TaskRecord::start(run.id.clone(), 0, name, work.start_ms)
        };
        TaskReport::new(run, Arc::new(task))
    }
}

impl RunJson {
    fn into_report(self) -> Report {
        let Self { name, id, state, tasks, work, detail } = self;
        let totals = TaskTotals {
            started: work.tasks,
            succeeded: detail.completed_tasks.saturating_sub(work.failed_tasks),
            failed: work.failed_tasks,
            cancelled: detail.cancelled_tasks,
        };
        let progress = Progress {
            duration_ms: work.duration,
            counts: work.counts(),
            tasks: totals,
            watermarks: work.watermarks(),
            expected: detail.expected,
            usage: Usage { peak_memory: detail.peak_memory, cpu_ms: detail.cpu_ms },
            cursor: work.cursor.map(Cursor::from_shown),
            checkpoint: work.checkpoint.map(Cursor::from_shown),
            ..Progress::default()
        };
        let mut workers = Workers { count: detail.workers, ..Workers::default() };
        workers.stages.earlier = attempts(detail.replaced_workers);
        let sharing = Sharing {
            workers,
            state,
            error: None,
            progress: Progress::default(),
            warnings: Vec::new(),
            warnings_omitted: 0,
        };
        let settings = Arc::new(JobSettings { backfill: detail.backfill, ..JobSettings::default() });
        let run = RunRecord {
            id,
            partition: detail.partition,
            parent_id: detail.parent_id,
            state,
            error: unless_empty(work.exception),
            lost: detail.lost,
            evidence: if detail.confirmed == Some(false) { Evidence::SpanClosed } else { Evidence::Confirmed },
            host: detail.host,
            pid: detail.pid,
            trace_id: unless_empty(detail.trace_id),
            progress,
            properties: work.properties,
            warnings: detail.warnings,
            warnings_omitted: detail.warnings_omitted,
            sharing: Some(Box::new(sharing)),
            ..RunRecord::start(JobId::new(name, detail.labels), work.start_ms, settings)
        };
        let tasks = tasks.map(|tasks| tasks.into_iter().map(|task| task.into_report(&run)).collect());
        Report { run: Arc::new(run), stages: detail.stages.into_iter().map(StageJson::into_report).collect(), tasks }
    }
}

/// Reads the JSON report, as sinks, webhooks, `gobblin show --json` and the API give it.
///
/// The JSON has durations in whole milliseconds, -1 for no watermark, and no path of a metric log.
impl<'de> Deserialize<'de> for Report {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        RunJson::deserialize(deserializer).map(RunJson::into_report)
    }
}
