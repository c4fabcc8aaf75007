//! `/metrics`: each job's totals, its last run and what needs attention, in Prometheus's text format.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use gobblin_core::model::State as RunState;
use gobblin_core::model::report::{self, StageReport};
use gobblin_history::{JobSummary, JobTotals, RunSummary};

use super::problem::Problem;
use super::site::{Queue, SiteState};
use crate::present::attention::{Attention, JobStatus};

const ENDINGS: [RunState; 3] = [RunState::Committed, RunState::Failed, RunState::Cancelled];

struct Gauge {
    name: &'static str,
    help: &'static str,
    value: fn(&JobSummary, Option<&JobStatus>) -> Option<f64>,
}

const GAUGES: [Gauge; 9] = [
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
        name: "last_run_lost",
        help: "Whether the last run that ended was lost with its process",
        value: |job, _| Some(u8::from(last_ended(job)?.is_lost).into()),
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

pub async fn page(State(site): SiteState) -> Result<Response, Problem> {
    let text = site.read(Queue::Metrics, |site, store| {
        let attention = site.attention(store, None)?;
        let mut jobs = store.jobs()?;
        jobs.retain(|job| !attention.is_retired(&job.name));
        let names: Vec<_> = jobs.iter().map(|job| job.name.as_str()).collect();
        let totals = store.totals(&names)?;
        let totals: Vec<_> = names.into_iter().map(label).zip(totals).collect();
        Ok(exposition(&jobs, &attention) + &counters(&totals) + &stage_gauges(&totals) + &attention_gauges(&attention))
    });
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.await?).into_response())
}

/// A run in progress or a backfill must not hide that the one before it failed.
fn last_ended(job: &JobSummary) -> Option<&RunSummary> {
    job.recent().find(|run| run.state != RunState::Running && !run.is_backfill)
}

fn heading(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    format!("# HELP gobblin_history_{name} {help}.\n# TYPE gobblin_history_{name} {kind}\n")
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
                text += &sample(name, label, None, value);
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
        for state in ENDINGS {
            text += &sample("last_run_state", label, Some(("state", state.as_str())), u8::from(current == state));
        }
    }
    text
}

/// One sample of a job, whose name is escaped already, with at most one more label.
fn sample(name: &str, job: &str, other: Option<(&str, &str)>, value: impl std::fmt::Display) -> String {
    let other = other.map(|(key, value)| format!(",gobblin_{key}=\"{}\"", label(value))).unwrap_or_default();
    format!("gobblin_history_{name}{{gobblin_job_name=\"{job}\"{other}}} {value}\n")
}

fn counters(jobs: &[(String, JobTotals)]) -> String {
    let mut runs = heading("runs_total", "The runs that have ended, pruned or not");
    let mut records = heading("records_total", "The records of those runs");
    let mut bytes = heading("bytes_total", "The bytes of those runs");
    let mut named = heading("named_counts_total", "The named counters of those runs");
    for (job, totals) in jobs {
        // Each state is there from the first, so that its first run counts as an increase.
        for state in ENDINGS {
            runs += &sample("runs_total", job, Some(("state", state.as_str())), totals.runs.get(&state).unwrap_or(&0));
        }
        records += &sample("records_total", job, None, totals.records);
        bytes += &sample("bytes_total", job, None, totals.bytes);
        for (name, count) in &totals.counters {
            named += &sample("named_counts_total", job, Some(("counter_name", name)), count);
        }
    }
    [runs, records, bytes, named].concat()
}

fn stage_gauges(jobs: &[(String, JobTotals)]) -> String {
    let last_runs: Vec<_> = jobs
        .iter()
        .filter_map(|(job, totals)| Some((job, report::without_tasks(totals.last_staged.clone()?))))
        .collect();
    let mut text = String::new();
    let mut add = |name: &str, help: &str, value: fn(&StageReport) -> f64| {
        text += &heading(name, &format!("{help}, in the last run that ended"));
        for (job, run) in &last_runs {
            for stage in run.stages() {
                text += &sample(name, job, Some(("stage_name", stage.name())), value(stage));
            }
        }
    };
    add("last_run_stage_succeeded", "Whether a stage succeeded", |stage| u8::from(stage.state().is_success()).into());
    add("last_run_stage_duration_seconds", "A stage's duration", |stage| stage.duration().as_secs_f64());
    add("last_run_stage_records", "A stage's records", |stage| stage.records() as f64);
    add("last_run_stage_bytes", "A stage's bytes", |stage| stage.bytes() as f64);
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
