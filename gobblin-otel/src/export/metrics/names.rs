//! The names and units that metrics, metric logs and spans have in common.

use gobblin_core::model::{Counts, JobId, RunRecord};
use opentelemetry::KeyValue;

pub(crate) const JOB_NAME: &str = "gobblin.job.name";
pub(crate) const STAGE_NAME: &str = "gobblin.stage.name";
pub(crate) const TASK_NAME: &str = "gobblin.task.name";
pub(crate) const COUNTER_NAME: &str = "gobblin.counter.name";

/// The attributes that say which job something is of.
pub(crate) fn job_attributes(job: &JobId) -> impl Iterator<Item = KeyValue> {
    let labels = job.labels.iter().map(|(key, value)| KeyValue::new(format!("gobblin.label.{key}"), value.to_owned()));
    [KeyValue::new(JOB_NAME, job.name.clone())].into_iter().chain(labels)
}

/// The same with the run's partition, which no series has.
pub(crate) fn run_attributes(run: &RunRecord) -> impl Iterator<Item = KeyValue> {
    job_attributes(&run.job).chain(run.partition.clone().map(|partition| KeyValue::new("gobblin.partition", partition)))
}

/// Records or bytes, in the order in which rates are given.
pub(crate) struct Quantity {
    pub name: &'static str,
    pub unit: &'static str,
    pub of: fn(&Counts) -> u64,
}

pub(crate) const QUANTITIES: [Quantity; 2] = [
    Quantity { name: "records", unit: "{record}", of: |counts| counts.records },
    Quantity { name: "bytes", unit: "By", of: |counts| counts.bytes },
];

/// OTLP's integers are signed.
pub(crate) fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
