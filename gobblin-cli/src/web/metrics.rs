//! `/metrics`: gauges of each job's last run and of what needs attention, in Prometheus's text format.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use gobblin_core::model::State as RunState;
use gobblin_history::{JobSummary, RunSummary};

use super::site::{Queue, SiteState};
use crate::present::attention::{Attention, JobStatus};

struct Gauge {
    name: &'static str,
    help: &'static str,
    value: fn(&JobSummary, Option<&JobStatus>) -> Option<f64>,
}

const GAUGES: [Gauge; 8] = [
    Gauge {
        name: "last_success_timestamp_seconds",
        help: "When a run last committed, or 0 if none has",
        value: |job, _| Some(job.last_success_ms.unwrap_or(0) as f64 / 1000.0),
    },
    Gauge {
        name: "last_start_timestamp_seconds",
        help: "When a run that is no backfill last started",
        value: |job, _| Some(job.recent().find(|run| !run.is_backfill)?.order_ms as f64 / 1000.0),
    },
    Gauge {
        name: "running",
        help: "Whether a run is in progress",
        value: |job, status| {
            Some(u8::from(job.last.state == RunState::Running || status.is_some_and(JobStatus::is_running)).into())
        },
    },
    Gauge {
        name: "next_expected_start_timestamp_seconds",
        help: "When the next run should start, for a job with a schedule",
        value: |_, status| Some(status?.next_expected_ms()? as f64 / 1000.0),
    },
    Gauge {
        name: "snoozed_until_timestamp_seconds",
        help: "Until when the messages of a snoozed job are held",
        value: |_, status| Some(status?.snoozed_until_ms()? as f64 / 1000.0),
    },
    Gauge {
        name: "last_run_records",
        help: "The records of the last run that ended",
        value: |job, _| Some(last_ended(job)?.records as f64),
    },
    Gauge {
        name: "last_run_bytes",
        help: "The bytes of the last run that ended",
        value: |job, _| Some(last_ended(job)?.bytes as f64),
    },
    Gauge {
        name: "last_run_duration_seconds",
        help: "The duration of the last run that ended",
        value: |job, _| Some(last_ended(job)?.duration_ms as f64 / 1000.0),
    },
];

pub async fn page(State(site): SiteState) -> Response {
    let text = site.read(Queue::Metrics, |site, store| {
        let attention = site.attention(store, None)?;
        let mut jobs = store.jobs()?;
        jobs.retain(|job| !attention.is_retired(&job.name));
        Ok(exposition(&jobs, &attention) + &attention_gauges(&attention))
    });
    match text.await {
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

fn label(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

fn exposition(jobs: &[JobSummary], attention: &Attention) -> String {
    let jobs: Vec<_> = jobs.iter().map(|job| (label(&job.name), job, attention.jobs.get(job.name.as_str()))).collect();
    let mut text = String::new();
    for Gauge { name, help, value } in GAUGES {
        text += &heading(name, help);
        for (label, job, status) in &jobs {
            if let Some(value) = value(job, *status) {
                text += &format!("gobblin_history_{name}{{gobblin_job_name=\"{label}\"}} {value}\n");
            }
        }
    }
    text += &heading(
        "last_run_state",
        "1 for FAILED while a failure stands, or else for the state of the last run that ended",
    );
    for (label, job, status) in &jobs {
        let standing = status.and_then(JobStatus::failure).map(|_| RunState::Failed);
        let Some(current) = standing.or(last_ended(job).map(|run| run.state)) else { continue };
        for state in [RunState::Committed, RunState::Failed, RunState::Cancelled] {
            let value = u8::from(current == state);
            text += &format!(
                "gobblin_history_last_run_state{{gobblin_job_name=\"{label}\",gobblin_state=\"{state}\"}} {value}\n"
            );
        }
    }
    text
}

fn attention_gauges(attention: &Attention) -> String {
    let troubled = attention.troubled();
    let mut text = heading("attention", "1 for each open alert, and each channel that has not taken a job's messages");
    for job in &troubled {
        for concern in &job.concerns {
            text += &format!(
                "gobblin_history_attention{{gobblin_job_name=\"{}\",gobblin_reason=\"{}\",gobblin_name=\"{}\"}} 1\n",
                label(&job.facts.name),
                concern.reason.label(),
                label(&concern.name)
            );
        }
    }
    for (name, help, value) in [
        ("jobs_needing_attention", "How many jobs need attention", troubled.len() as f64),
        (
            "last_check_timestamp_seconds",
            "When gobblin check last ran, or 0",
            attention.last_check_ms.unwrap_or(0) as f64 / 1000.0,
        ),
        (
            "check_missing",
            "Whether rules need gobblin check, and it has not run lately",
            u8::from(attention.lacks_check).into(),
        ),
    ] {
        text += &format!("{}gobblin_history_{name} {value}\n", heading(name, help));
    }
    text
}
