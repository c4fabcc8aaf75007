//! A whole run as JSON, as journals, workers' rows and waiting messages hold it.
//!
//! Releases have written this form, so no field may be renamed, and a new one needs a default.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::failures::Explanation;
use super::fields::{Properties, is_default};
use super::job::JobId;
use super::job_settings::JobSettings;
use super::labels::Labels;
use super::logged::Logged;
use super::progress::Progress;
use super::run::{Alarm, Evidence, RunRecord};
use super::span::EncodedSpan;
use super::state::State;
use super::workers::{Finished, Sharing, Worker};

#[derive(Serialize, Deserialize)]
struct StoredRecord<'a> {
    id: Cow<'a, Arc<str>>,
    name: Cow<'a, Arc<str>>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partition: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parent_id: Option<Arc<str>>,
    state: State,
    start_ms: i64,
    error: Cow<'a, Option<String>>,
    lost: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    evidence: Evidence,
    host: Cow<'a, str>,
    pid: u32,
    trace_id: Cow<'a, Option<String>>,
    progress: Cow<'a, Progress>,
    properties: Cow<'a, Properties>,
    warnings: Cow<'a, [Logged]>,
    warnings_omitted: u64,
    settings: Cow<'a, Arc<JobSettings>>,
    #[serde(default, skip_serializing_if = "is_default")]
    alarm: Option<Alarm>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    worker: Cow<'a, Option<Worker>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    finished: Cow<'a, Option<Finished>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sharing: Cow<'a, Option<Box<Sharing>>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    span: Cow<'a, Option<EncodedSpan>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    explanation: Cow<'a, Option<Box<Explanation>>>,
}

impl Serialize for RunRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Every field is named, so that a new one is neither stored nor left out by oversight.
        let Self {
            id,
            job,
            partition,
            parent_id,
            state,
            start_ms,
            error,
            lost,
            evidence,
            host,
            pid,
            trace_id,
            progress,
            properties,
            warnings,
            warnings_omitted,
            settings,
            alarm,
            worker,
            finished,
            sharing,
            span,
            explanation,
        } = self;
        let stored = StoredRecord {
            id: Cow::Borrowed(id),
            name: Cow::Borrowed(&job.name),
            labels: job.labels.clone(),
            partition: partition.clone(),
            parent_id: parent_id.clone(),
            state: *state,
            start_ms: *start_ms,
            error: Cow::Borrowed(error),
            lost: *lost,
            evidence: *evidence,
            host: Cow::Borrowed(host),
            pid: *pid,
            trace_id: Cow::Borrowed(trace_id),
            progress: Cow::Borrowed(progress),
            properties: Cow::Borrowed(properties),
            warnings: Cow::Borrowed(warnings),
            warnings_omitted: *warnings_omitted,
            settings: Cow::Borrowed(settings),
            alarm: *alarm,
            worker: Cow::Borrowed(worker),
            finished: Cow::Borrowed(finished),
            sharing: Cow::Borrowed(sharing),
            span: Cow::Borrowed(span),
            explanation: Cow::Borrowed(explanation),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RunRecord {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = StoredRecord::deserialize(deserializer)?;
        Ok(Self {
            id: stored.id.into_owned(),
            job: JobId::new(stored.name.into_owned(), stored.labels),
            partition: stored.partition,
            parent_id: stored.parent_id,
            state: stored.state,
            start_ms: stored.start_ms,
            error: stored.error.into_owned(),
            lost: stored.lost,
            evidence: stored.evidence,
            host: stored.host.into_owned(),
            pid: stored.pid,
            trace_id: stored.trace_id.into_owned(),
            progress: stored.progress.into_owned(),
            properties: stored.properties.into_owned(),
            warnings: stored.warnings.into_owned(),
            warnings_omitted: stored.warnings_omitted,
            settings: stored.settings.into_owned(),
            alarm: stored.alarm,
            worker: stored.worker.into_owned(),
            finished: stored.finished.into_owned(),
            sharing: stored.sharing.into_owned(),
            span: stored.span.into_owned(),
            explanation: stored.explanation.into_owned(),
        })
    }
}
