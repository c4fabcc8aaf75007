//! The list of jobs, as `gobblin jobs` and the web server share it.

use std::collections::HashMap;

use gobblin_core::model::report::{self, Report};
use gobblin_core::model::{JobFilter, JobId, State};
use gobblin_history::{HistoryError, RunSummary, Store};
use serde::Serialize;

use super::attention::{Attention, AttentionFilter, Concern, JobStatus};

#[derive(Serialize)]
pub struct JobJson {
    #[serde(flatten, serialize_with = "super::display::job_keys")]
    id: JobId,
    /// It is `None` only for an awaited job that has never run.
    #[serde(rename = "last run")]
    last: Option<Report>,
    #[serde(rename = "last success time")]
    last_success_ms: i64,
    #[serde(rename = "recent runs")]
    recent: Vec<RunJson>,
    /// `FAILED` while a failure stands, and else the state of the last run.
    #[serde(rename = "job state")]
    state: Option<State>,
    attention: Vec<Concern>,
    #[serde(rename = "next expected start time")]
    next_expected_ms: Option<i64>,
    #[serde(rename = "next deadline time")]
    next_deadline_ms: Option<i64>,
    #[serde(rename = "snoozed until time")]
    snoozed_until_ms: Option<i64>,
}

#[derive(Serialize)]
struct RunJson {
    #[serde(rename = "job id")]
    id: String,
    #[serde(rename = "job state")]
    state: State,
    #[serde(rename = "start time")]
    start_ms: i64,
    duration: u64,
    records: u64,
    lost: bool,
}

impl From<&RunSummary> for RunJson {
    fn from(run: &RunSummary) -> Self {
        Self {
            id: run.id.clone(),
            state: run.state,
            start_ms: run.start_ms,
            duration: run.duration_ms,
            records: run.records,
            lost: run.is_lost,
        }
    }
}

/// Which jobs to list.
#[derive(Clone, Copy)]
pub struct Selection {
    /// Whether to list the awaited jobs that have never run. A filter for attention does so anyway.
    pub awaited: bool,
    pub attention: Option<AttentionFilter>,
    /// Whether to list only those that are snoozed.
    pub snoozed: bool,
    /// Whether to list those that are retired, in the place of the others.
    pub retired: bool,
}

impl Selection {
    /// The selected jobs that have never run.
    pub fn without_runs(self, attention: &Attention) -> impl Iterator<Item = &JobId> {
        let is_listed = |job: &&JobStatus| job.is_awaited() || (job.alerts.is_retired() && !job.alerts.has_run());
        attention.jobs.values().filter(is_listed).map(JobStatus::name).filter(move |job| self.takes(attention, job))
    }

    pub fn takes(self, attention: &Attention, job: &JobId) -> bool {
        let status = attention.jobs.get(job);
        attention.is_retired(job) == self.retired
            && (!self.snoozed || status.is_some_and(|job| job.snoozed_until_ms().is_some()))
            && self.attention.is_none_or(|filter| status.is_some_and(|job| filter.takes(job)))
    }
}

/// The selected jobs, by name.
pub fn to_json(
    store: &mut Store,
    attention: &Attention,
    filter: &JobFilter,
    selection: Selection,
) -> Result<Vec<JobJson>, HistoryError> {
    let mut summaries = store.jobs(filter)?;
    summaries.retain(|job| selection.takes(attention, &job.id));
    let whole = store.whole_runs(&Vec::from_iter(summaries.iter().map(|job| &job.last)))?;
    let mut last_runs: HashMap<_, _> = whole.iter().map(|run| (&*run.record().id, run.record().clone())).collect();
    let without_runs = |name: &JobId| {
        let status = attention.jobs.get(name);
        JobJson {
            id: name.clone(),
            last: None,
            last_success_ms: 0,
            recent: Vec::new(),
            state: status.and_then(|job| job.state()),
            attention: status.map(|job| job.concerns.clone()).unwrap_or_default(),
            next_expected_ms: status.and_then(|job| job.next_expected_ms()),
            next_deadline_ms: status.and_then(|job| job.alerts.next_deadline_ms()),
            snoozed_until_ms: status.and_then(|job| job.snoozed_until_ms()),
        }
    };
    let mut jobs = Vec::new();
    for job in summaries {
        // The run may have been pruned since the summary was read.
        let Some(last) = last_runs.remove(job.last.id.as_str()) else { continue };
        let json = without_runs(&job.id);
        jobs.push(JobJson {
            state: json.state.or(Some(last.state)),
            last: Some(report::without_tasks(last)),
            last_success_ms: job.last_success_ms.unwrap_or(0),
            recent: job.recent().map(RunJson::from).collect(),
            ..json
        });
    }
    if selection.awaited || selection.attention.is_some() || selection.snoozed || selection.retired {
        jobs.extend(selection.without_runs(attention).map(without_runs));
    }
    jobs.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(jobs)
}
