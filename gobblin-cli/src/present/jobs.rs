//! The list of jobs, as `gobblin jobs` and the web server share it.

use std::collections::HashMap;

use gobblin_core::model::State;
use gobblin_core::model::report::{self, Report};
use gobblin_core::settings::Settings;
use gobblin_history::{HistoryError, RunSummary, Store};
use serde::Serialize;

/// The jobs whose own settings say how often they should run, by name.
pub fn awaited(settings: &Settings) -> Vec<String> {
    let mut names = Vec::new();
    for (name, job) in &settings.own_jobs {
        let is_awaited = job.settings.mail.as_ref().is_some_and(|rules| rules.expected_every.is_some());
        if is_awaited && !job.settings.disabled {
            names.push(name.clone());
        }
    }
    names.sort_unstable();
    names
}

#[derive(Serialize)]
pub struct JobJson {
    #[serde(rename = "job name")]
    name: String,
    /// It is `None` only for an awaited job that has never run.
    #[serde(rename = "last run")]
    last: Option<Report>,
    #[serde(rename = "last success time")]
    last_success_ms: i64,
    #[serde(rename = "recent runs")]
    recent: Vec<RunJson>,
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
}

impl From<&RunSummary> for RunJson {
    fn from(run: &RunSummary) -> Self {
        Self {
            id: run.id.clone().unwrap_or_default(),
            state: run.state,
            start_ms: run.start_ms,
            duration: run.duration_ms,
            records: run.records,
        }
    }
}

/// Every job that has run, and those of `awaited` that have not, by name.
pub fn to_json(store: &mut Store, awaited: &[String]) -> Result<Vec<JobJson>, HistoryError> {
    let summaries = store.jobs_with_run_ids()?;
    let last_ids: Vec<_> = summaries.iter().filter_map(|job| job.last.id.as_deref()).collect();
    let mut last_runs: HashMap<_, _> =
        store.runs_with_ids(&last_ids)?.into_iter().map(|run| (run.name.clone(), run)).collect();
    let mut jobs = Vec::new();
    for job in summaries {
        // The run may have been pruned since the summary was read.
        let Some(last) = last_runs.remove(job.name.as_str()) else { continue };
        jobs.push(JobJson {
            last: Some(report::without_tasks(last)),
            last_success_ms: job.last_success_ms.unwrap_or(0),
            recent: job.recent().map(RunJson::from).collect(),
            name: job.name,
        });
    }
    for name in store.jobs_without_runs(awaited)? {
        jobs.push(JobJson { name, last: None, last_success_ms: 0, recent: Vec::new() });
    }
    jobs.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(jobs)
}
