//! Encodes the spans of jobs and failed tasks for the journal, and makes a lost run's span from what that holds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gobblin_core::model::{EncodedSpan, Event, RunRecord};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;
use opentelemetry::trace::{SpanId, SpanKind, Status};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{self as proto, ResourceSpans};
use opentelemetry_proto::transform::common::tonic::{Attributes, ResourceAttributesWithSchema};
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanData;
use prost::Message;

use crate::engine::{EndedRun, EndedTask, RunInfo};
use crate::export::events::SpanSource;
use crate::export::scope::scope;
use crate::export::traces::{Processor, Subject, Traces, shorten};
use crate::instrument::unit_span::UnitSpan;

/// Each span is encoded with its resource, as another program may be the one to send it.
pub(crate) struct JournalSource {
    traces: Traces,
    resource: ResourceAttributesWithSchema,
    value_limit: usize,
    /// The start of each running job's span, by the run's id.
    starts: Mutex<HashMap<Arc<str>, EncodedSpan>>,
    diagnostics: Arc<Diagnostics>,
}

impl JournalSource {
    pub fn new(processor: Processor, resource: &Resource, value_limit: usize, diagnostics: Arc<Diagnostics>) -> Self {
        let traces = Traces { processor: Some(processor), are_failures_journaled: true };
        Self { traces, resource: resource.into(), value_limit, starts: Mutex::default(), diagnostics }
    }

    fn encode(&self, span: SpanData) -> Option<EncodedSpan> {
        let message = group_spans_by_resource_and_scope(vec![span], &self.resource).pop()?;
        Some(EncodedSpan(Arc::new(BASE64_STANDARD.encode(message.encode_to_vec()))))
    }

    fn end(&self, end_span: impl FnOnce()) -> Option<EncodedSpan> {
        self.encode(Processor::divert(end_span)?.to_data(self.diagnostics.secrets(), self.value_limit))
    }
}

impl SpanSource for JournalSource {
    fn of_running(&self, run: &RunInfo) -> Option<EncodedSpan> {
        if let Some(start) = lock(&self.starts).get(&run.start.id) {
            return Some(start.clone());
        }
        let span_context = UnitSpan::of(&run.work)?.span_context();
        // A worker with no job of its own works beneath its owner's span, which is not its to end.
        if !span_context.is_sampled() || span_context.is_remote() {
            return None;
        }
        let start = self.encode(SpanData {
            parent_span_id: Processor::parent_of_last(span_context.span_id()).unwrap_or(SpanId::INVALID),
            span_context,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: "".into(),
            start_time: run.work.start_time,
            end_time: run.work.start_time,
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: scope(),
        })?;
        lock(&self.starts).insert(run.start.id.clone(), start.clone());
        Some(start)
    }

    fn of_task(&self, run: &RunInfo, task: &EndedTask) -> Option<EncodedSpan> {
        let failed = task.failed_span.as_ref()?;
        let span = UnitSpan::from_engine(&*failed.span)?;
        let duration = Duration::from_micros(task.record.duration_us);
        self.end(|| self.traces.end_span(run, span, Subject::Task(task.record.clone()), failed.start_time, duration))
    }

    fn of_ended(&self, run: &RunInfo, ended: &EndedRun) -> Option<EncodedSpan> {
        lock(&self.starts).remove(&run.start.id);
        let span = UnitSpan::of(&run.work)?;
        let subject = Subject::Job(ended.record.clone());
        self.end(|| self.traces.end_span(run, span, subject, run.work.start_time, ended.duration))
    }
}

/// The span that is due with `event`, or `None` if it has none or that is damaged.
pub(super) fn decode(event: &Event, value_limit: usize) -> Option<ResourceSpans> {
    let bytes = BASE64_STANDARD.decode(&*event.ended_span()?.0).ok()?;
    let mut message = ResourceSpans::decode(&bytes[..]).ok()?;
    let span = message.scope_spans.first_mut()?.spans.first_mut()?;
    if let Event::End(run, _) = event
        && run.lost
    {
        end_as_lost(span, run, value_limit);
    }
    Some(message)
}

/// Ends `span` at the run's last sign of life, with its last counts.
fn end_as_lost(span: &mut proto::Span, run: &Arc<RunRecord>, value_limit: usize) {
    let subject = Subject::Job(run.clone());
    let mut attributes = subject.attributes(run);
    for attribute in &mut attributes {
        shorten(attribute, value_limit);
    }
    let duration_ns = run.progress.duration_ms.saturating_mul(1_000_000);
    span.name = subject.span_name();
    span.attributes = Attributes::from(attributes).0;
    span.end_time_unix_nano = span.start_time_unix_nano.saturating_add(duration_ns);
    span.status =
        Some(proto::Status { message: run.error.clone().unwrap_or_default(), code: StatusCode::Error.into() });
}
