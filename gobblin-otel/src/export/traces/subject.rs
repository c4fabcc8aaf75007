//! What the span of a job, a stage or a task takes from its record: its name, status and attributes.

use std::sync::Arc;

use gobblin_core::model::{Counts, Cursor, Event, RunRecord, State, TaskRecord, Watermarks, ids};
use opentelemetry::KeyValue;
use opentelemetry::trace::Status;

use crate::export::metrics::{STAGE_NAME, TASK_NAME, run_attributes, signed};

/// Keys from settings files can run to hundreds, and are all in the report.
const MAX_JOB_PROPERTIES: usize = 64;

/// The ended job, stage or task that a span stands for.
#[derive(Clone)]
pub(crate) enum Subject {
    Job(Arc<RunRecord>),
    /// The figures of one entry of a stage, which have the form of a task's.
    Stage(Arc<TaskRecord>),
    Task(Arc<TaskRecord>),
}

impl Subject {
    pub fn span_name(&self) -> String {
        match self {
            Self::Job(run) if run.worker.is_some() => format!("{} worker", run.job.name),
            Self::Job(run) => run.job.name.to_string(),
            Self::Stage(task) | Self::Task(task) => task.name.to_string(),
        }
    }

    pub fn status(&self) -> Status {
        let error = match self {
            Self::Job(run) => &run.error,
            Self::Stage(task) | Self::Task(task) => &task.error,
        };
        error.clone().map_or(Status::Unset, Status::error)
    }

    /// Roughly what it adds to the size of its span.
    pub fn weight(&self, run: &RunRecord) -> usize {
        match self {
            Self::Job(ended) => Event::Run(ended.clone()).weight(),
            Self::Stage(task) | Self::Task(task) => task.weight() + task.name.len() + run.job.name.len(),
        }
    }

    /// The attributes of its span. `run` gives the id and the name of its run.
    pub fn attributes(&self, run: &RunRecord) -> Vec<KeyValue> {
        let mut attributes = Vec::with_capacity(12);
        attributes.extend(run_attributes(run));
        match ids::parent_of(&run.id) {
            Some(shared_run) => {
                attributes.push(KeyValue::new("gobblin.job.id", shared_run.to_owned()));
                attributes.push(KeyValue::new("gobblin.worker.id", run.id.clone()));
            }
            None => attributes.push(KeyValue::new("gobblin.job.id", run.id.clone())),
        }
        let property = |(key, value): (&String, &String)| KeyValue::new(key.clone(), value.clone());
        match self {
            Self::Job(ended) => {
                attributes.push(KeyValue::new("gobblin.tasks", signed(ended.progress.tasks.started)));
                add_figures(&mut attributes, ended.state, &ended.progress.counts, ended.progress.watermarks);
                add_cursors(&mut attributes, ended.progress.cursor.as_ref(), ended.progress.checkpoint.as_ref());
                if ended.settings.backfill {
                    attributes.push(KeyValue::new("gobblin.backfill", true));
                }
                attributes.extend(ended.properties.iter().take(MAX_JOB_PROPERTIES).map(property));
            }
            Self::Stage(task) | Self::Task(task) => {
                if let Self::Stage(_) = self {
                    attributes.push(KeyValue::new(STAGE_NAME, task.name.clone()));
                } else {
                    attributes.extend(task.stage.clone().map(|stage| KeyValue::new(STAGE_NAME, stage)));
                    attributes.push(KeyValue::new(TASK_NAME, task.name.clone()));
                    attributes.push(KeyValue::new("gobblin.task.id", task.id()));
                }
                attributes.push(KeyValue::new("gobblin.attempt", i64::from(task.attempt)));
                add_figures(&mut attributes, task.state, &task.counts, task.watermarks);
                add_cursors(&mut attributes, task.cursor.as_ref(), task.checkpoint.as_ref());
                attributes.extend(task.properties.iter().map(property));
            }
        }
        attributes
    }
}

fn add_cursors(attributes: &mut Vec<KeyValue>, cursor: Option<&Cursor>, checkpoint: Option<&Cursor>) {
    attributes.extend(checkpoint.map(|checkpoint| KeyValue::new("gobblin.checkpoint", checkpoint.shown())));
    attributes.extend(cursor.map(|cursor| KeyValue::new("gobblin.cursor", cursor.shown())));
}

fn add_figures(attributes: &mut Vec<KeyValue>, state: State, counts: &Counts, watermarks: Watermarks) {
    attributes.push(KeyValue::new("gobblin.state", state.as_str()));
    attributes.push(KeyValue::new("gobblin.records", signed(counts.records)));
    attributes.push(KeyValue::new("gobblin.bytes", signed(counts.bytes)));
    attributes.extend(
        counts.named.iter().map(|(name, &count)| KeyValue::new(format!("gobblin.count.{name}"), signed(count))),
    );
    attributes.extend(watermarks.low.map(|low| KeyValue::new("gobblin.low_watermark", low)));
    attributes.extend(watermarks.high.map(|high| KeyValue::new("gobblin.high_watermark", high)));
    // A run that awaits its workers has not failed.
    if matches!(state, State::Failed | State::Cancelled) {
        attributes
            .push(KeyValue::new("error.type", if state == State::Cancelled { "cancellation" } else { "failure" }));
    }
}
