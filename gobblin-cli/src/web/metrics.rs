//! `/metrics`: gauges of each job's last run, in Prometheus's text format.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use gobblin_core::model::State as RunState;
use gobblin_history::{JobSummary, RunSummary};

use super::site::{Queue, SiteState};

struct Gauge {
    name: &'static str,
    help: &'static str,
    value: fn(&JobSummary) -> Option<f64>,
}

const GAUGES: [Gauge; 6] = [
    Gauge {
        name: "last_success_timestamp_seconds",
        help: "When a run last committed, or 0 if none has",
        value: |job| Some(job.last_success_ms.unwrap_or(0) as f64 / 1000.0),
    },
    Gauge {
        name: "last_start_timestamp_seconds",
        help: "When a run that is no backfill last started",
        value: |job| Some(job.recent().find(|run| !run.is_backfill)?.order_ms as f64 / 1000.0),
    },
    Gauge {
        name: "running",
        help: "Whether the latest run is in progress",
        value: |job| Some(u8::from(job.last.state == RunState::Running).into()),
    },
    Gauge {
        name: "last_run_records",
        help: "The records of the last run that ended",
        value: |job| Some(last_ended(job)?.records as f64),
    },
    Gauge {
        name: "last_run_bytes",
        help: "The bytes of the last run that ended",
        value: |job| Some(last_ended(job)?.bytes as f64),
    },
    Gauge {
        name: "last_run_duration_seconds",
        help: "The duration of the last run that ended",
        value: |job| Some(last_ended(job)?.duration_ms as f64 / 1000.0),
    },
];

pub async fn page(State(site): SiteState) -> Response {
    match site.read(Queue::Metrics, |_, store| Ok(exposition(&store.jobs()?))).await {
        Ok(text) => ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(problem) => (problem.status, problem.cause).into_response(),
    }
}

/// A run in progress or a backfill must not hide that the one before it failed.
fn last_ended(job: &JobSummary) -> Option<&RunSummary> {
    job.recent().find(|run| run.state != RunState::Running && !run.is_backfill)
}

fn heading(name: &str, help: &str) -> String {
    format!("# HELP gobblin_history_{name} {help}.\n# TYPE gobblin_history_{name} gauge\n")
}

fn exposition(jobs: &[JobSummary]) -> String {
    let labels: Vec<_> =
        jobs.iter().map(|job| job.name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")).collect();
    let mut text = String::new();
    for Gauge { name, help, value } in GAUGES {
        text += &heading(name, help);
        for (label, job) in labels.iter().zip(jobs) {
            if let Some(value) = value(job) {
                text += &format!("gobblin_history_{name}{{gobblin_job_name=\"{label}\"}} {value}\n");
            }
        }
    }
    text += &heading("last_run_state", "1 for the state of the last run that ended, and 0 for the others");
    for (label, job) in labels.iter().zip(jobs) {
        let Some(run) = last_ended(job) else { continue };
        for state in [RunState::Committed, RunState::Failed, RunState::Cancelled] {
            let value = u8::from(run.state == state);
            text += &format!(
                "gobblin_history_last_run_state{{gobblin_job_name=\"{label}\",gobblin_state=\"{state}\"}} {value}\n"
            );
        }
    }
    text
}
