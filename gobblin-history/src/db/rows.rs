//! Runs as rows and back, and the conversions that all rows share.

use std::collections::BTreeMap;
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{
    Counts, Cursor, Evidence, Expected, Finished, JobId, JobSettings, Logged, Progress, RunRecord, Sharing, State,
    StepAttempt, TaskTotals, Usage, Watermarks, state,
};
use gobblin_core::support::text::fingerprint;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::db::error::{Error, Result};
use crate::db::schema::runs;

/// A worker's tasks are numbered from its ordinal times this; the owner's ordinal is 0. It is no
/// round number, so that the last digits of two workers' numbers differ too.
pub(crate) const STRIDE: i64 = 10_000_001_000;

/// The ordinal of the worker whose task has this number.
pub(crate) fn ordinal_of(task_number: i64) -> i64 {
    task_number / STRIDE
}

/// Stands for a job in indexes: it is short, and no collation makes two jobs one.
pub(crate) fn job_key(job: &JobId) -> i64 {
    fingerprint(&job.identity()) as i64
}

pub(crate) fn labels_column(job: &JobId) -> Option<String> {
    (!job.labels.is_empty()).then(|| to_ascii_json(&job.labels))
}

/// The job with these columns.
pub(crate) fn read_job_id(name: String, labels: Option<&str>) -> Result<JobId> {
    let labels = from_json(labels, format_args!("the labels of the job `{name}`"))?;
    Ok(JobId::new(name, labels))
}

pub(crate) fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn unsigned(number: i64) -> u64 {
    number.max(0) as u64
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    // Our maps have text keys, so this cannot fail.
    serde_json::to_string(value).unwrap_or_default()
}

/// JSON in ASCII, which reads back the same whatever the database's encoding.
pub(crate) fn to_ascii_json(value: &impl Serialize) -> String {
    let json = to_json(value);
    if json.is_ascii() {
        return json;
    }
    let escape = |unit: u16| if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    json.encode_utf16().map(escape).collect()
}

pub(crate) fn map_to_json<K: Serialize, V: Serialize>(map: &BTreeMap<K, V>) -> Option<String> {
    (!map.is_empty()).then(|| to_json(map))
}

pub(crate) fn list_to_json(list: &[impl Serialize]) -> Option<String> {
    (!list.is_empty()).then(|| to_json(&list))
}

/// Reads a column of JSON, in which NULL stands for the default. `what` names its row for an error.
pub(crate) fn from_json<T: DeserializeOwned + Default>(json: Option<&str>, what: impl std::fmt::Display) -> Result<T> {
    json.map_or_else(|| Ok(T::default()), |json| parse_json(json, what))
}

pub(crate) fn parse_json<T: DeserializeOwned>(json: &str, what: impl std::fmt::Display) -> Result<T> {
    serde_json::from_str(json).map_err(|source| Error::Unreadable { what: what.to_string(), source })
}

/// Whether `id` has the form of the ids that runs are given here. Such an id fits its columns, and needs no escapes in SQL.
pub(crate) fn is_plain_id(id: &str) -> bool {
    id.len() <= 190 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// A state from a later release must not pass for a success.
pub(crate) fn state_of(name: &str) -> State {
    state::parse(name).unwrap_or(State::Failed)
}

/// The parts of a run that no query filters or sorts by, which are stored as one JSON text.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Detail {
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<Arc<str>>,
    warnings: Vec<Logged>,
    warnings_omitted: u64,
    expected: Expected,
    replaced: Counts,
    settings: Arc<JobSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finished: Option<Finished>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sharing: Option<Box<Sharing>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stalled_since_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    all_work: Option<[u64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    checkpoint: Option<Cursor>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_retried_tasks: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_doubtful_work: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    retries: Vec<StepAttempt>,
    #[serde(skip_serializing_if = "Counted::is_empty")]
    counted: Counted,
}

/// A run's key and its row.
pub(crate) type WholeRun = (i64, RunRow);

/// What a run has added to each of its job's totals.
pub(crate) type Counted = BTreeMap<String, u64>;

#[derive(Queryable, Selectable, Insertable, AsChangeset)]
#[diesel(table_name = runs, treat_none_as_null = true, treat_none_as_default_value = false)]
pub(crate) struct RunRow {
    id: String,
    job_key: i64,
    job_name: String,
    labels: Option<String>,
    state: String,
    lost: bool,
    start_ms: i64,
    duration_ms: i64,
    deadline_ms: Option<i64>,
    last_sequence: i64,
    records: i64,
    bytes: i64,
    #[diesel(column_name = tasks)]
    started_tasks: i64,
    succeeded_tasks: i64,
    failed_tasks: i64,
    cancelled_tasks: i64,
    low_watermark: Option<i64>,
    high_watermark: Option<i64>,
    peak_memory: i64,
    cpu_ms: i64,
    host: String,
    pid: i64,
    trace_id: Option<String>,
    error: Option<String>,
    counters: Option<String>,
    properties: Option<String>,
    detail: String,
    stages: Option<String>,
    resume_cursor: Option<String>,
    evidence: Option<String>,
}

impl RunRow {
    pub fn job_key(&self) -> i64 {
        self.job_key
    }
}

fn evidence_to_column(evidence: Evidence) -> Option<String> {
    match evidence {
        Evidence::Confirmed => None,
        Evidence::SpanClosed => Some("span_closed".into()),
        Evidence::FutureClosed => Some("future_closed".into()),
        Evidence::LinesUnread => Some("lines_unread".into()),
    }
}

/// A word from a later release is taken for the weakest evidence.
fn evidence_of(column: Option<&str>) -> Evidence {
    match column {
        None => Evidence::Confirmed,
        Some("span_closed") => Evidence::SpanClosed,
        Some("lines_unread") => Evidence::LinesUnread,
        Some(_) => Evidence::FutureClosed,
    }
}

/// The evidence that a run or a worker whose deadline has passed is lost.
pub(crate) const SILENT: &str = "stopped sending heartbeats (it was killed, paused, or cut off from the database)";

pub(crate) fn has_passed(deadline_ms: Option<i64>, now_ms: i64) -> bool {
    deadline_ms.is_some_and(|deadline| deadline < now_ms)
}

/// A run as the database has it.
pub(crate) struct StoredRun {
    pub key: i64,
    pub record: RunRecord,
    /// When, by the database's clock, silence makes it read as FAILED.
    pub deadline_ms: Option<i64>,
    pub counted: Counted,
}

impl StoredRun {
    pub fn is_overdue(&self, now_ms: i64) -> bool {
        has_passed(self.deadline_ms, now_ms)
    }

    pub fn to_row(&self) -> RunRow {
        let run = &self.record;
        let progress = &run.progress;
        let detail = Detail {
            partition: run.partition.clone(),
            parent_id: run.parent_id.clone(),
            warnings: run.warnings.clone(),
            warnings_omitted: run.warnings_omitted,
            expected: progress.expected,
            replaced: progress.replaced.clone(),
            settings: run.settings.clone(),
            finished: run.finished.clone(),
            sharing: run.sharing.clone(),
            stalled_since_ms: progress.stalled_since_ms,
            all_work: progress.all_work,
            checkpoint: progress.checkpoint.clone(),
            has_retried_tasks: progress.has_retried_tasks,
            has_doubtful_work: progress.has_doubtful_work,
            retries: progress.retries.clone(),
            counted: self.counted.clone(),
        };
        RunRow {
            id: run.id.to_string(),
            job_key: job_key(&run.job),
            job_name: run.job.name.to_string(),
            labels: labels_column(&run.job),
            state: run.state.to_string(),
            lost: run.lost,
            start_ms: run.start_ms,
            duration_ms: signed(progress.duration_ms),
            deadline_ms: self.deadline_ms,
            last_sequence: signed(progress.sequence),
            records: signed(progress.counts.records),
            bytes: signed(progress.counts.bytes),
            started_tasks: signed(progress.tasks.started),
            succeeded_tasks: signed(progress.tasks.succeeded),
            failed_tasks: signed(progress.tasks.failed),
            cancelled_tasks: signed(progress.tasks.cancelled),
            low_watermark: progress.watermarks.low,
            high_watermark: progress.watermarks.high,
            peak_memory: signed(progress.usage.peak_memory),
            cpu_ms: signed(progress.usage.cpu_ms),
            host: run.host.clone(),
            pid: run.pid.into(),
            trace_id: run.trace_id.clone(),
            error: run.error.clone(),
            counters: map_to_json(&progress.counts.named),
            properties: map_to_json(&run.properties),
            detail: to_json(&detail),
            stages: list_to_json(&progress.stages),
            resume_cursor: progress.cursor.as_ref().map(to_json),
            evidence: evidence_to_column(run.evidence),
        }
    }

    pub fn read((key, row): WholeRun) -> Result<Self> {
        let id: Arc<str> = row.id.into();
        let what = format_args!("the run {id}");
        let detail: Detail = parse_json(&row.detail, what)?;
        let tasks = TaskTotals {
            started: unsigned(row.started_tasks),
            succeeded: unsigned(row.succeeded_tasks),
            failed: unsigned(row.failed_tasks),
            cancelled: unsigned(row.cancelled_tasks),
        };
        let progress = Progress {
            sequence: unsigned(row.last_sequence),
            duration_ms: unsigned(row.duration_ms),
            counts: Counts {
                records: unsigned(row.records),
                bytes: unsigned(row.bytes),
                named: from_json(row.counters.as_deref(), what)?,
            },
            replaced: detail.replaced,
            tasks,
            watermarks: Watermarks { low: row.low_watermark, high: row.high_watermark },
            expected: detail.expected,
            usage: Usage { peak_memory: unsigned(row.peak_memory), cpu_ms: unsigned(row.cpu_ms) },
            all_work: detail.all_work,
            checkpoint: detail.checkpoint,
            stages: from_json(row.stages.as_deref(), what)?,
            cursor: from_json(row.resume_cursor.as_deref(), what)?,
            has_retried_tasks: detail.has_retried_tasks,
            has_doubtful_work: detail.has_doubtful_work,
            retries: detail.retries,
            stalled_since_ms: detail.stalled_since_ms,
        };
        let record = RunRecord {
            id: id.clone(),
            job: read_job_id(row.job_name, row.labels.as_deref())?,
            partition: detail.partition,
            parent_id: detail.parent_id,
            state: state_of(&row.state),
            start_ms: row.start_ms,
            error: row.error,
            lost: row.lost,
            evidence: evidence_of(row.evidence.as_deref()),
            host: row.host,
            pid: row.pid as u32,
            trace_id: row.trace_id,
            progress,
            properties: from_json(row.properties.as_deref(), what)?,
            warnings: detail.warnings,
            warnings_omitted: detail.warnings_omitted,
            settings: detail.settings,
            alarm: None,
            worker: None,
            finished: detail.finished,
            sharing: detail.sharing,
            span: None,
            explanation: None,
        };
        Ok(Self { key, record, deadline_ms: row.deadline_ms, counted: detail.counted })
    }
}
