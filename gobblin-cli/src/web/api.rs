//! What programs read: the command line's JSON, and metrics of jobs that have long exited.

use std::fmt::Write;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use gobblin_core::model::{State as RunState, report};
use gobblin_history::{JobSummary, RunFilter, RunSummary, Store, TaskOrder};
use serde::{Deserialize, Serialize};

use super::{Problem, Shared, stored};
use crate::commands::{jobs, runs};

const MOST_RUNS: u32 = 1000;

async fn json<T: Serialize>(
    State(site): Shared,
    read: impl FnOnce(&mut Store) -> Result<T, Problem> + Send + 'static,
) -> Response {
    let encode = |value: T| {
        serde_json::to_string(&value).map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    };
    let (status, body) = match site.read(move |store| read(store).and_then(encode)).await {
        Ok(body) => (StatusCode::OK, body),
        Err(Problem(status, cause)) => (status, serde_json::json!({ "error": cause }).to_string()),
    };
    (status, [(CONTENT_TYPE, "application/json")], body).into_response()
}

pub async fn jobs(site: Shared) -> Response {
    json(site, |store| Ok(jobs::to_json(store)?)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunsQuery {
    job: Option<String>,
    state: Option<String>,
    since: Option<String>,
    /// The id of the last run of the page before.
    after: Option<String>,
    limit: Option<u32>,
}

/// The place in the list of runs that the run `id` has.
pub fn cursor(store: &mut Store, id: &str) -> Result<(i64, String), Problem> {
    let run = store.run(&stored(id))?.ok_or_else(|| Problem::missing("run", id))?;
    Ok((run.start_ms, run.id.to_string()))
}

pub async fn runs(site: Shared, query: Result<Query<RunsQuery>, QueryRejection>) -> Response {
    json(site, move |store| {
        let Query(query) = query.map_err(|rejection| Problem::bad(rejection.body_text()))?;
        let limit = Some(query.limit.unwrap_or(20)).filter(|&limit| limit <= MOST_RUNS);
        let filter = RunFilter {
            job: query.job.as_deref().map(stored),
            state: query.state.as_deref().map(runs::run_state).transpose().map_err(Problem::bad)?,
            since_ms: query.since.as_deref().map(runs::since).transpose().map_err(Problem::bad)?,
            after: query.after.map(|id| cursor(store, &id)).transpose()?,
            limit: limit.ok_or_else(|| {
                Problem::bad(format!("`limit` is {MOST_RUNS} at most; pass the last id as `after` for more"))
            })?,
        };
        if let Some(job) = &filter.job {
            store.jobs_named(std::slice::from_ref(job))?.pop().ok_or_else(|| Problem::missing("job", job))?;
        }
        Ok(store.runs(&filter)?.into_iter().map(report::without_tasks).collect::<Vec<_>>())
    })
    .await
}

pub async fn run(site: Shared, Path(id): Path<String>) -> Response {
    json(site, move |store| {
        store.report(&stored(&id), TaskOrder::Number, u64::MAX)?.ok_or_else(|| Problem::missing("run", &id))
    })
    .await
}

pub async fn metrics(State(site): Shared) -> Response {
    match site.read(|store| Ok(exposition(&store.jobs()?))).await {
        Ok(text) => ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(Problem(status, cause)) => (status, cause).into_response(),
    }
}

/// A run in progress must not hide that the one before it failed.
fn last_ended(job: &JobSummary) -> Option<&RunSummary> {
    job.recent().find(|run| run.state != RunState::Running)
}

fn exposition(jobs: &[JobSummary]) -> String {
    type Gauge = (&'static str, &'static str, fn(&JobSummary) -> Option<f64>);
    let gauges: [Gauge; 6] = [
        ("last_success_timestamp_seconds", "When a run last committed, or 0 if none has", |job| {
            Some(job.last_success_ms.unwrap_or(0) as f64 / 1000.0)
        }),
        ("last_start_timestamp_seconds", "When a run last started", |job| Some(job.last.start_ms as f64 / 1000.0)),
        ("running", "Whether the latest run is in progress", |job| {
            Some(u8::from(job.last.state == RunState::Running).into())
        }),
        ("last_run_records", "The records of the last run that ended", |job| Some(last_ended(job)?.records as f64)),
        ("last_run_bytes", "The bytes of the last run that ended", |job| Some(last_ended(job)?.bytes as f64)),
        ("last_run_duration_seconds", "The duration of the last run that ended", |job| {
            Some(last_ended(job)?.duration_ms as f64 / 1000.0)
        }),
    ];
    let labels: Vec<_> =
        jobs.iter().map(|job| job.name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")).collect();
    let mut text = String::new();
    let head = |name, help| format!("# HELP gobblin_history_{name} {help}.\n# TYPE gobblin_history_{name} gauge\n");
    for (name, help, value) in gauges {
        text += &head(name, help);
        for (label, value) in labels.iter().zip(jobs).filter_map(|(label, job)| Some((label, value(job)?))) {
            let _ = writeln!(text, "gobblin_history_{name}{{gobblin_job_name=\"{label}\"}} {value}");
        }
    }
    text += &head("last_run_state", "1 for the state of the last run that ended, and 0 for the others");
    for (label, run) in labels.iter().zip(jobs).filter_map(|(label, job)| Some((label, last_ended(job)?))) {
        for state in [RunState::Committed, RunState::Failed, RunState::Cancelled] {
            let _ = writeln!(
                text,
                "gobblin_history_last_run_state{{gobblin_job_name=\"{label}\",gobblin_state=\"{state}\"}} {}",
                u8::from(run.state == state)
            );
        }
    }
    text
}
