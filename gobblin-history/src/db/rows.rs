//! Runs as rows and back, and the conversions that all rows share.

use std::collections::BTreeMap;
use std::sync::Arc;

use diesel::expression::SqlLiteral;
use diesel::prelude::*;
use diesel::sql_types::{Nullable, Text};
use gobblin_core::model::{
    AlertRules, Counts, Cursor, Expected, Finished, JobSettings, Logged, Progress, RunRecord, Sharing, StageRecord,
    State, StepAttempt, TaskTotals, Usage, Watermarks, WorkerStages, state,
};
use gobblin_core::support::text::fingerprint;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::db::schema::runs;

/// A worker's tasks are numbered from its ordinal times this; the owner's ordinal is 0. It is no
/// round number, so that the last digits of two workers' numbers differ too.
pub(crate) const STRIDE: i64 = 10_000_001_000;

/// The ordinal of the worker whose task has this number.
pub(crate) fn ordinal_of(task_number: i64) -> i64 {
    task_number / STRIDE
}

/// Stands for a job's name in indexes: it is short, and no collation makes two names one.
pub(crate) fn job_key(job: &str) -> i64 {
    fingerprint(job) as i64
}

/// A column of text that version 2 of the tables has added. In version 1 it reads as NULL.
pub(crate) fn added_column(version: i64, name: &str) -> SqlLiteral<Nullable<Text>> {
    diesel::dsl::sql(if version >= 2 { name } else { "NULL" })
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

pub(crate) fn map_to_json<K: Serialize, V: Serialize>(map: &BTreeMap<K, V>) -> Option<String> {
    (!map.is_empty()).then(|| to_json(map))
}

pub(crate) fn list_to_json(list: &[impl Serialize]) -> Option<String> {
    (!list.is_empty()).then(|| to_json(&list))
}

pub(crate) fn from_json<T: DeserializeOwned + Default>(json: Option<&str>) -> T {
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// A state from a later release must not pass for a success.
pub(crate) fn state_of(name: &str) -> State {
    state::parse(name).unwrap_or(State::Failed)
}

/// The parts of a run that no query filters or sorts by, which are stored as one JSON text.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Detail {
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
}

/// What version 1 would drop from [`Detail`], and what has no column of its own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Supplement {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    backfill: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    records_from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    alerts: Option<AlertRules>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    all_work: Option<[u64; 2]>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_retried_tasks: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    retries: Vec<StepAttempt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sharing: Option<SharingSupplement>,
}

/// The same for the two parts of a shared run.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct SharingSupplement {
    stages: Vec<StageRecord>,
    cursor: Option<Cursor>,
    all_work: Option<[u64; 2]>,
    workers: WorkerStages,
}

impl SharingSupplement {
    /// Trades places with those parts of `sharing`, which takes them out or puts them back.
    fn swap(&mut self, sharing: &mut Sharing) {
        std::mem::swap(&mut self.stages, &mut sharing.progress.stages);
        std::mem::swap(&mut self.cursor, &mut sharing.progress.cursor);
        std::mem::swap(&mut self.all_work, &mut sharing.progress.all_work);
        std::mem::swap(&mut self.workers, &mut sharing.workers.stages);
    }
}

/// The columns that version 2 of the tables has added.
#[derive(Insertable, AsChangeset)]
#[diesel(table_name = runs, treat_none_as_null = true, treat_none_as_default_value = false)]
pub(crate) struct AddedRunColumns {
    stages: Option<String>,
    resume_cursor: Option<String>,
    supplement: Option<String>,
    counted: Option<String>,
}

/// A run's key and its row, with `stages`, `resume_cursor`, `supplement` and `counted`.
pub(crate) type WholeRun = (i64, RunRow, Option<String>, Option<String>, Option<String>, Option<String>);

/// What a run has added to each of its job's totals.
pub(crate) type Counted = BTreeMap<String, u64>;

/// The columns that version 1 of the tables has.
#[derive(Queryable, Selectable, Insertable, AsChangeset)]
#[diesel(table_name = runs, treat_none_as_null = true, treat_none_as_default_value = false)]
pub(crate) struct RunRow {
    id: String,
    job_key: i64,
    job_name: String,
    state: String,
    lost: bool,
    start_ms: i64,
    duration_ms: i64,
    deadline_ms: Option<i64>,
    sequence: i64,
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
    mail_due: bool,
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
    /// Whether it has an outcome that its own process has not mailed.
    pub mail_due: bool,
    pub counted: Counted,
}

impl StoredRun {
    pub fn is_overdue(&self, now_ms: i64) -> bool {
        has_passed(self.deadline_ms, now_ms)
    }

    pub fn to_row(&self) -> (RunRow, AddedRunColumns) {
        let run = &self.record;
        let progress = &run.progress;
        let mut detail = Detail {
            warnings: run.warnings.clone(),
            warnings_omitted: run.warnings_omitted,
            expected: progress.expected,
            replaced: progress.replaced.clone(),
            settings: run.settings.clone(),
            finished: run.finished.clone(),
            sharing: run.sharing.clone(),
            stalled_since_ms: progress.stalled_since_ms,
        };
        let mut supplement = Supplement {
            backfill: run.settings.backfill,
            records_from: run.settings.records_from.clone(),
            alerts: run.settings.alerts.clone(),
            zone: run.settings.zone.clone(),
            all_work: progress.all_work,
            has_retried_tasks: progress.has_retried_tasks,
            retries: progress.retries.clone(),
            sharing: None,
        };
        if let Some(sharing) = &mut detail.sharing {
            supplement.sharing.insert(SharingSupplement::default()).swap(sharing);
        }
        let added = AddedRunColumns {
            stages: list_to_json(&progress.stages),
            resume_cursor: progress.cursor.as_ref().map(to_json),
            supplement: Some(to_json(&supplement)),
            counted: map_to_json(&self.counted),
        };
        let row = RunRow {
            id: run.id.to_string(),
            job_key: job_key(&run.name),
            job_name: run.name.to_string(),
            state: run.state.to_string(),
            lost: run.lost,
            start_ms: run.start_ms,
            duration_ms: signed(progress.duration_ms),
            deadline_ms: self.deadline_ms,
            sequence: signed(progress.sequence),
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
            mail_due: self.mail_due,
        };
        (row, added)
    }
}

impl From<WholeRun> for StoredRun {
    fn from((key, row, stages, cursor, supplement, counted): WholeRun) -> Self {
        let mut detail: Detail = from_json(Some(&row.detail));
        let supplement: Supplement = from_json(supplement.as_deref());
        let settings = Arc::make_mut(&mut detail.settings);
        settings.backfill |= supplement.backfill;
        settings.records_from = supplement.records_from.or(settings.records_from.take());
        settings.alerts = supplement.alerts.or(settings.alerts.take());
        settings.zone = supplement.zone.or(settings.zone.take());
        let mut stages: Vec<StageRecord> = from_json(stages.as_deref());
        let cursor: Option<Cursor> = from_json(cursor.as_deref());
        if let Some(sharing) = &mut detail.sharing {
            // Without one, the first worker was of version 1, and all the run's stages are its owner's.
            let of_owner =
                || SharingSupplement { stages: stages.clone(), cursor: cursor.clone(), ..Default::default() };
            supplement.sharing.unwrap_or_else(of_owner).swap(sharing);
            sharing.progress.retries.clone_from(&supplement.retries);
            sharing.progress.has_retried_tasks = supplement.has_retried_tasks;
        }
        // Version 1 finds that a run is lost without knowing of its stages.
        if row.lost {
            let own_stages = detail.sharing.as_mut().map_or(&mut stages, |sharing| &mut sharing.progress.stages);
            own_stages.iter_mut().for_each(StageRecord::lose);
        }
        let tasks = TaskTotals {
            started: unsigned(row.started_tasks),
            succeeded: unsigned(row.succeeded_tasks),
            failed: unsigned(row.failed_tasks),
            cancelled: unsigned(row.cancelled_tasks),
        };
        let progress = Progress {
            sequence: unsigned(row.sequence),
            duration_ms: unsigned(row.duration_ms),
            counts: Counts {
                records: unsigned(row.records),
                bytes: unsigned(row.bytes),
                named: from_json(row.counters.as_deref()),
            },
            replaced: detail.replaced,
            tasks,
            watermarks: Watermarks { low: row.low_watermark, high: row.high_watermark },
            expected: detail.expected,
            usage: Usage { peak_memory: unsigned(row.peak_memory), cpu_ms: unsigned(row.cpu_ms) },
            all_work: supplement.all_work,
            stages,
            cursor,
            has_retried_tasks: supplement.has_retried_tasks,
            retries: supplement.retries,
            stalled_since_ms: detail.stalled_since_ms,
        };
        let record = RunRecord {
            evidence: Default::default(),
            id: row.id.into(),
            name: row.job_name.into(),
            state: state_of(&row.state),
            start_ms: row.start_ms,
            error: row.error,
            lost: row.lost,
            host: row.host,
            pid: row.pid as u32,
            trace_id: row.trace_id,
            progress,
            properties: from_json(row.properties.as_deref()),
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
        Self {
            key,
            record,
            deadline_ms: row.deadline_ms,
            mail_due: row.mail_due,
            counted: from_json(counted.as_deref()),
        }
    }
}
