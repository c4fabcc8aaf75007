//! `/metrics`: each job's totals, its last run and what needs attention, in Prometheus's text format.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use gobblin_core::model::{JobFilter, JobId, State as RunState, report};
use gobblin_history::{JobSummary, JobTotals};
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::problem::Problem;
use super::site::{Queue, SiteState};
use crate::present::attention::{Attention, JobStatus};

const PREFIX: &str = "gobblin_history_";
const ENDINGS: [RunState; 3] = [RunState::Committed, RunState::Failed, RunState::Cancelled];

pub async fn page(State(site): SiteState) -> Result<Response, Problem> {
    let text = site.read(Queue::Metrics, |site, store| {
        let attention = site.attention(store, &JobFilter::All)?;
        let mut jobs = store.jobs(&JobFilter::All)?;
        jobs.retain(|job| !attention.is_retired(&job.id));
        let names: Vec<_> = jobs.iter().map(|job| &job.id).collect();
        let totals = store.totals(&names)?;
        let mut metrics = Metrics::default();
        for job in &jobs {
            add_last_runs(&mut metrics, job, attention.jobs.get(&job.id));
        }
        for (job, totals) in names.into_iter().zip(totals) {
            add_totals(&mut metrics, job, &totals);
            add_stages(&mut metrics, job, totals);
        }
        add_attention(&mut metrics, &attention);
        TextEncoder.encode_to_string(&metrics.0).map_err(Problem::internal)
    });
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.await?).into_response())
}

#[derive(Default)]
struct Metrics(Vec<MetricFamily>);

impl Metrics {
    /// Adds a sample. A name that ends in `_total` is a counter's.
    fn add(&mut self, name: &str, help: &str, of_job: &[LabelPair], more: &[(&str, &str)], value: impl Into<f64>) {
        let is_counter = name.ends_with("_total");
        let index = self.0.iter().position(|family| family.name()[PREFIX.len()..] == *name).unwrap_or(self.0.len());
        if index == self.0.len() {
            let mut family = MetricFamily::default();
            family.set_name(format!("{PREFIX}{name}"));
            family.set_help(format!("{help}."));
            family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
            self.0.push(family);
        }
        let mut metric = Metric::from_label(
            of_job.iter().cloned().chain(more.iter().map(|&(name, value)| label(name, value))).collect(),
        );
        if is_counter {
            let mut counter = Counter::default();
            counter.set_value(value.into());
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value.into());
            metric.set_gauge(gauge);
        }
        self.0[index].mut_metric().push(metric);
    }
}

fn label(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(format!("gobblin_{name}"));
    pair.set_value(value.to_owned());
    pair
}

fn job_labels(job: &JobId) -> Vec<LabelPair> {
    let labels = job.labels.for_prometheus().into_iter().map(|(key, value)| label(&format!("label_{key}"), &value));
    [label("job_name", &job.name)].into_iter().chain(labels).collect()
}

fn seconds(ms: i64) -> f64 {
    ms as f64 / 1000.0
}

fn add_last_runs(metrics: &mut Metrics, job: &JobSummary, status: Option<&JobStatus>) {
    let of_job = job_labels(&job.id);
    let mut add = |name, help, value: f64| metrics.add(name, help, &of_job, &[], value);
    let last_success = seconds(job.last_success_ms.unwrap_or(0));
    add("last_success_timestamp_seconds", "When a run last committed, or 0 if none has", last_success);
    if let Some(run) = job.recent().find(|run| !run.is_backfill) {
        add("last_start_timestamp_seconds", "When a run that is no backfill last started", seconds(run.order_ms));
    }
    let is_running = job.last.state == RunState::Running || status.is_some_and(JobStatus::is_running);
    add("running", "Whether a run is in progress", is_running.into());
    if let Some(ms) = status.and_then(JobStatus::next_expected_ms) {
        let help = "When the next run should start, for a job with a schedule";
        add("next_expected_start_timestamp_seconds", help, seconds(ms));
    }
    if let Some(ms) = status.and_then(JobStatus::snoozed_until_ms) {
        add("snoozed_until_timestamp_seconds", "Until when the messages of a snoozed job are held", seconds(ms));
    }

    // A run in progress or a backfill must not hide that the one before it failed.
    let last_ended = job.recent().find(|run| run.state != RunState::Running && !run.is_backfill);
    if let Some(run) = last_ended {
        add("last_run_lost", "Whether the last run that ended was lost with its process", run.is_lost.into());
        add("last_run_records", "The records of the last run that ended", run.records as f64);
        add("last_run_bytes", "The bytes of the last run that ended", run.bytes as f64);
        add("last_run_duration_seconds", "The duration of the last run that ended", run.duration_ms as f64 / 1000.0);
    }
    let standing = status.and_then(JobStatus::failure).map(|_| RunState::Failed);
    let Some(current) = standing.or(last_ended.map(|run| run.state)) else { return };
    for state in ENDINGS {
        let help = "1 for FAILED while a failure stands, or else for the state of the last run that ended";
        metrics.add("last_run_state", help, &of_job, &[("state", state.as_str())], current == state);
    }
}

fn add_totals(metrics: &mut Metrics, job: &JobId, totals: &JobTotals) {
    let of_job = job_labels(job);
    // Each state is there from the first, so that its first run counts as an increase.
    for state in ENDINGS {
        let runs = *totals.runs.get(&state).unwrap_or(&0) as f64;
        metrics.add(
            "runs_total",
            "The runs that have ended, pruned or not",
            &of_job,
            &[("state", state.as_str())],
            runs,
        );
    }
    metrics.add("records_total", "The records of those runs", &of_job, &[], totals.records as f64);
    metrics.add("bytes_total", "The bytes of those runs", &of_job, &[], totals.bytes as f64);
    for (name, count) in &totals.counters {
        let labels = [("counter_name", name.as_str())];
        metrics.add("named_counts_total", "The named counters of those runs", &of_job, &labels, *count as f64);
    }
}

fn add_stages(metrics: &mut Metrics, job: &JobId, totals: JobTotals) {
    let Some(run) = totals.last_staged.map(report::without_tasks) else { return };
    for stage in run.stages() {
        for (name, help, value) in [
            ("last_run_stage_succeeded", "Whether a stage succeeded", stage.state().is_success().into()),
            ("last_run_stage_duration_seconds", "A stage's duration", stage.duration().as_secs_f64()),
            ("last_run_stage_records", "A stage's records", stage.records() as f64),
            ("last_run_stage_bytes", "A stage's bytes", stage.bytes() as f64),
        ] {
            let help = format!("{help}, in the last run that ended");
            metrics.add(name, &help, &job_labels(job), &[("stage_name", stage.name())], value);
        }
    }
}

fn add_attention(metrics: &mut Metrics, attention: &Attention) {
    let troubled = attention.troubled();
    for job in &troubled {
        // A series has no partition, so the alerts of one name share a sample.
        let mut counts = BTreeMap::<_, u64>::new();
        for concern in &job.concerns {
            *counts.entry((concern.reason, &concern.name)).or_default() += concern.partition_count.max(1);
        }
        for ((reason, name), count) in counts {
            let help = "1 for each open alert or its number of partitions, and 1 for each channel that has not taken a job's messages";
            let labels = [("reason", reason.label()), ("name", name.as_str())];
            metrics.add("attention", help, &job_labels(job.name()), &labels, count as f64);
        }
    }
    metrics.add("jobs_needing_attention", "How many jobs need attention", &[], &[], troubled.len() as f64);
    let last_check = seconds(attention.last_check_ms.unwrap_or(0));
    metrics.add("last_check_timestamp_seconds", "When gobblin check last ran, or 0", &[], &[], last_check);
    let help = "Whether rules need gobblin check, and it has not run lately";
    metrics.add("check_missing", help, &[], &[], attention.lacks_check);
}
