//! An ended span that waits for export. It takes its final form on the exporter's thread.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gobblin_core::record::{Counts, Properties, RunRecord, TaskRecord, Watermarks};
use gobblin_core::secrets::{MASK, Secrets, is_secret_key};
use gobblin_core::settings::JobSettings;
use gobblin_core::state::State;
use gobblin_core::text::{ERROR_LIMIT, VALUE_LIMIT};
use opentelemetry::trace::Status;
use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::trace::SpanData;

use crate::engine::Run;
use crate::metrics::{JOB_NAME, TASK_NAME, signed};

/// A span heavier than this is cut down at once, so that a few huge errors cannot fill a queue.
const HEAVY: usize = 32 << 10;

/// What a span stands for.
pub(crate) enum Subject {
    /// With its duration, finer than the record has it: no task may seem to outlast its job.
    Job(Arc<RunRecord>, Duration),
    Task(Arc<TaskRecord>),
    Inner,
}

/// The run that a span belongs to.
pub(crate) struct Owner {
    pub run_id: Arc<str>,
    pub job: Arc<str>,
    pub settings: Arc<JobSettings>,
    subject: Subject,
    start_time: SystemTime,
}

impl Owner {
    pub fn new(run: &Run, subject: Subject, start_time: SystemTime) -> Self {
        Self { run_id: run.id.clone(), job: run.name.clone(), settings: run.settings.clone(), subject, start_time }
    }

    pub fn span_name(&self) -> Option<String> {
        match &self.subject {
            Subject::Job(run, _) if run.worker.is_some() => Some(format!("{} worker", run.name)),
            Subject::Job(run, _) => Some(run.name.to_string()),
            Subject::Task(task) => Some(task.name.to_string()),
            Subject::Inner => None,
        }
    }

    pub fn status(&self) -> Status {
        let error = match &self.subject {
            Subject::Job(run, _) => &run.error,
            Subject::Task(task) => &task.error,
            Subject::Inner => &None,
        };
        error.clone().map_or(Status::Unset, Status::error)
    }

    pub fn attributes(&self) -> Vec<KeyValue> {
        let parent = gobblin_core::ids::parent_of(&self.run_id);
        let mut attributes = vec![
            KeyValue::new(JOB_NAME, self.job.clone()),
            KeyValue::new("gobblin.job.id", parent.map_or_else(|| self.run_id.clone(), Arc::from)),
        ];
        attributes.extend(parent.map(|_| KeyValue::new("gobblin.worker.id", self.run_id.clone())));
        match &self.subject {
            Subject::Job(run, _) => {
                attributes.push(KeyValue::new("gobblin.tasks", signed(run.progress.tasks.started)));
                // Keys from settings files can run to hundreds, and are in the report.
                let properties =
                    run.properties.iter().take(64).map(|(key, value)| (key.clone(), value.clone())).collect();
                describe(&mut attributes, run.state, &run.progress.counts, run.progress.watermarks, &properties);
            }
            Subject::Task(task) => {
                attributes.push(KeyValue::new(TASK_NAME, task.name.clone()));
                attributes.push(KeyValue::new("gobblin.task.id", task.id()));
                attributes.push(KeyValue::new("gobblin.attempt", i64::from(task.attempt)));
                describe(&mut attributes, task.state, &task.counts, task.watermarks, &task.properties);
            }
            Subject::Inner => {}
        }
        attributes
    }
}

fn describe(
    attributes: &mut Vec<KeyValue>,
    state: State,
    counts: &Counts,
    watermarks: Watermarks,
    properties: &Properties,
) {
    attributes.push(KeyValue::new("gobblin.state", state.as_str()));
    attributes.push(KeyValue::new("gobblin.records", signed(counts.records)));
    attributes.push(KeyValue::new("gobblin.bytes", signed(counts.bytes)));
    attributes.extend(
        counts.named.iter().map(|(name, &count)| KeyValue::new(format!("gobblin.count.{name}"), signed(count))),
    );
    attributes.extend(watermarks.low.map(|low| KeyValue::new("gobblin.low_watermark", low)));
    attributes.extend(watermarks.high.map(|high| KeyValue::new("gobblin.high_watermark", high)));
    if !state.is_success() {
        attributes
            .push(KeyValue::new("error.type", if state == State::Cancelled { "cancellation" } else { "failure" }));
    }
    attributes.extend(properties.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone())));
}

/// Where a queue is full, the lowest rank goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Ordinary,
    FailedTask,
    Job,
}

pub(crate) struct Finished {
    data: SpanData,
    pub owner: Option<Owner>,
    /// Roughly its size when encoded.
    pub(super) weight: usize,
}

impl Finished {
    pub(super) fn new(mut data: SpanData, owner: Option<Owner>, secrets: &Secrets) -> Self {
        if weigh(&data) > HEAVY {
            scrub(&mut data, secrets, usize::MAX);
        }
        let of_subject = owner.as_ref().map_or(0, |owner| match &owner.subject {
            Subject::Job(run, _) => gobblin_core::record::Event::Run(run.clone()).weight(),
            Subject::Task(task) => task.weight() + task.name.len() + owner.job.len(),
            Subject::Inner => 0,
        });
        Self { weight: weigh(&data) + of_subject, data, owner }
    }

    #[cfg(feature = "files")]
    pub fn is_job(&self) -> bool {
        self.rank() == Rank::Job
    }

    pub(super) fn rank(&self) -> Rank {
        match self.owner.as_ref().map(|owner| &owner.subject) {
            Some(Subject::Job(..)) => Rank::Job,
            Some(Subject::Task(task)) if !task.state.is_success() => Rank::FailedTask,
            _ => Rank::Ordinary,
        }
    }

    /// The span as it is exported, with no attribute longer than `value_limit` characters.
    pub fn to_data(&self, secrets: &Secrets, value_limit: usize) -> SpanData {
        let mut data = self.data.clone();
        let unit = self.owner.as_ref().filter(|owner| !matches!(owner.subject, Subject::Inner));
        if unit.is_some() {
            data.attributes.retain(|attribute| !attribute.key.as_str().starts_with("gobblin."));
        }
        scrub(&mut data, secrets, value_limit);
        if let Some(owner) = unit {
            let mut ours = owner.attributes();
            ours.iter_mut().for_each(|attribute| shorten(attribute, value_limit));
            // The stock layer's copy of a field has its type, and wins unless it is out of date.
            let is_stale = |copy: &KeyValue| {
                ours.iter().any(|our| our.key == copy.key && our.value.as_str() != copy.value.as_str())
            };
            data.attributes.retain(|copy| !is_stale(copy));
            data.attributes.splice(0..0, ours);
            data.name = owner.span_name().map_or(data.name, Cow::Owned);
            (data.status, data.start_time) = (owner.status(), owner.start_time);
        }
        // `Span::record` appends, but OTLP allows a key once.
        let mut seen = HashSet::new();
        data.attributes.reverse();
        data.attributes.retain(|attribute| seen.insert(attribute.key.clone()));
        data.attributes.reverse();
        data
    }
}

fn weigh(data: &SpanData) -> usize {
    let of_attribute = |attribute: &KeyValue| match &attribute.value {
        Value::String(text) => 48 + text.as_str().len(),
        Value::Array(array) => 48 + array.to_string().len(),
        _ => 48,
    };
    let events = data
        .events
        .iter()
        .map(|event| 48 + event.name.len() + event.attributes.iter().map(of_attribute).sum::<usize>());
    let status = if let Status::Error { description } = &data.status { description.len() } else { 0 };
    100 + data.name.len() + status + events.sum::<usize>() + data.attributes.iter().map(of_attribute).sum::<usize>()
}

/// Masks secrets and cuts long texts in what the stock layer copied from the user's fields.
fn scrub(data: &mut SpanData, secrets: &Secrets, value_limit: usize) {
    let clean = |text: &mut Cow<'static, str>, limit| {
        if let Cow::Owned(cleaned) = secrets.clean(text, limit) {
            *text = cleaned.into();
        }
    };
    clean(&mut data.name, VALUE_LIMIT);
    if let Status::Error { description } = &mut data.status {
        clean(description, ERROR_LIMIT);
    }
    data.events.events.iter_mut().for_each(|event| clean(&mut event.name, VALUE_LIMIT));
    let of_events = data.events.events.iter_mut().flat_map(|event| &mut event.attributes);
    for attribute in data.attributes.iter_mut().chain(of_events) {
        let replacement = match &attribute.value {
            _ if is_secret_key(attribute.key.as_str()) => Some(MASK.to_owned()),
            // OTLP's JSON has no number for these.
            Value::F64(number) if !number.is_finite() => Some(number.to_string()),
            value @ (Value::String(_) | Value::Array(_)) => match secrets.clean(&value.as_str(), VALUE_LIMIT) {
                Cow::Owned(cleaned) => Some(cleaned),
                Cow::Borrowed(_) => None,
            },
            _ => None,
        };
        if let Some(text) = replacement {
            attribute.value = text.into();
        }
        shorten(attribute, value_limit);
    }
}

fn shorten(attribute: &mut KeyValue, characters: usize) {
    if let Value::String(text) = &attribute.value
        && text.as_str().len() > characters
    {
        attribute.value = text.as_str().chars().take(characters).collect::<String>().into();
    }
}
