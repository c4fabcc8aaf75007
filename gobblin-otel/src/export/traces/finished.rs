//! An ended span that waits for export. It takes its final form on the exporter's thread.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::{HashSet, HashSetExt};
use gobblin_core::model::{Counts, JobSettings, Properties, RunRecord, State, TaskRecord, Watermarks};
use gobblin_core::support::secrets::{MASK, Secrets, is_secret_key};
use gobblin_core::support::text::{ERROR_LIMIT, VALUE_LIMIT};
use opentelemetry::trace::{SpanContext, SpanId, Status};
use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::trace::SpanData;

use crate::engine::Run;
use crate::export::metrics::{JOB_NAME, TASK_NAME, signed};

/// A span heavier than this is cut down at once, so that a few huge errors cannot fill a queue.
const HEAVY: usize = 32 << 10;

/// What a span stands for.
#[derive(Clone)]
pub(crate) enum Subject {
    /// With its duration, finer than the record has it: no task may seem to outlast its job.
    Job(Arc<RunRecord>, Duration),
    Task(Arc<TaskRecord>),
    Inner,
}

/// The run that a span belongs to.
#[derive(Clone)]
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
        let parent = gobblin_core::model::ids::parent_of(&self.run_id);
        let mut attributes = Vec::with_capacity(12);
        attributes.push(KeyValue::new(JOB_NAME, self.job.clone()));
        attributes.push(KeyValue::new("gobblin.job.id", parent.map_or_else(|| self.run_id.clone(), Arc::from)));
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

struct Whole {
    data: SpanData,
    owner: Option<Owner>,
}

/// All that tells a task's span from the one before it.
#[derive(Clone)]
struct Difference {
    span_id: SpanId,
    start_time: SystemTime,
    task: Arc<TaskRecord>,
}

/// Most tasks' spans hold nothing that their records lack, and share one [`Whole`]. That takes a
/// fraction of the memory, and spares the pipeline's allocator what another thread would free.
#[derive(Clone)]
pub(crate) struct Finished {
    whole: Arc<Whole>,
    difference: Option<Difference>,
    /// Roughly its size when encoded.
    pub(super) weight: usize,
}

thread_local! {
    /// The last span that this thread ended and that the next task's could be like.
    static LAST_BARE: RefCell<Option<Arc<Whole>>> = const { RefCell::new(None) };
}

/// The attributes that the record of a task does not replace.
fn others(data: &SpanData) -> impl Iterator<Item = &KeyValue> {
    data.attributes.iter().filter(|attribute| !attribute.key.as_str().starts_with("gobblin."))
}

fn is_bare(data: &SpanData) -> bool {
    data.events.is_empty()
        && data.links.is_empty()
        && data.events.dropped_count + data.links.dropped_count + data.dropped_attributes_count == 0
}

impl Whole {
    fn is_like(&self, data: &SpanData, owner: &Owner) -> bool {
        let (ours, theirs) = (&self.data.span_context, &data.span_context);
        self.owner.as_ref().is_some_and(|ours| Arc::ptr_eq(&ours.run_id, &owner.run_id))
            && (ours.trace_id(), ours.trace_flags(), ours.trace_state())
                == (theirs.trace_id(), theirs.trace_flags(), theirs.trace_state())
            && (self.data.parent_span_id, &self.data.span_kind) == (data.parent_span_id, &data.span_kind)
            && others(&self.data).eq(others(data))
    }
}

impl Finished {
    pub(super) fn new(mut data: SpanData, owner: Option<Owner>, secrets: &Secrets) -> Self {
        if weigh(&data) > HEAVY {
            scrub(&mut data, secrets, usize::MAX);
        }
        let of_subject = owner.as_ref().map_or(0, |owner| match &owner.subject {
            Subject::Job(run, _) => gobblin_core::model::Event::Run(run.clone()).weight(),
            Subject::Task(task) => task.weight() + task.name.len() + owner.job.len(),
            Subject::Inner => 0,
        });
        let weight = weigh(&data) + of_subject;
        let Some(bare @ Owner { subject: Subject::Task(task), start_time, .. }) =
            owner.as_ref().filter(|_| is_bare(&data))
        else {
            return Self { whole: Arc::new(Whole { data, owner }), difference: None, weight };
        };
        if let Ok(Some(whole)) =
            LAST_BARE.try_with(|last| last.borrow().as_ref().filter(|last| last.is_like(&data, bare)).cloned())
        {
            let difference =
                Difference { span_id: data.span_context.span_id(), start_time: *start_time, task: task.clone() };
            return Self { whole, difference: Some(difference), weight };
        }
        let whole = Arc::new(Whole { data, owner });
        let _ = LAST_BARE.try_with(|last| last.replace(Some(whole.clone())));
        Self { whole, difference: None, weight }
    }

    /// The run that it belongs to.
    #[cfg(feature = "files")]
    pub fn owner(&self) -> Option<&Owner> {
        self.whole.owner.as_ref()
    }

    #[cfg(feature = "files")]
    pub fn is_job(&self) -> bool {
        self.rank() == Rank::Job
    }

    pub(super) fn rank(&self) -> Rank {
        match (&self.difference, self.whole.owner.as_ref().map(|owner| &owner.subject)) {
            (_, Some(Subject::Job(..))) => Rank::Job,
            (Some(Difference { task, .. }), _) | (None, Some(Subject::Task(task))) if !task.state.is_success() => {
                Rank::FailedTask
            }
            _ => Rank::Ordinary,
        }
    }

    fn unfold(&self) -> (SpanData, Option<Owner>) {
        let (mut data, mut owner) = (self.whole.data.clone(), self.whole.owner.clone());
        if let (Some(Difference { span_id, start_time, task }), Some(owner)) = (&self.difference, &mut owner) {
            let like = &data.span_context;
            data.span_context =
                SpanContext::new(like.trace_id(), *span_id, like.trace_flags(), false, like.trace_state().clone());
            data.end_time = *start_time + Duration::from_micros(task.duration_us);
            (owner.subject, owner.start_time) = (Subject::Task(task.clone()), *start_time);
        }
        (data, owner)
    }

    /// The span as it is exported, with no attribute longer than `value_limit` characters.
    pub fn to_data(&self, secrets: &Secrets, value_limit: usize) -> SpanData {
        let (mut data, owner) = self.unfold();
        let unit = owner.filter(|owner| !matches!(owner.subject, Subject::Inner));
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
        let mut seen = HashSet::with_capacity(data.attributes.len());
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
            _ if matches!(attribute.key.as_str(), "code.file.path" | "code.module.name" | "code.line.number") => None,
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
