//! An ended span that waits for export. It takes its final form on the exporter's thread.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::{HashSet, HashSetExt};
use gobblin_core::model::{RunRecord, TaskRecord};
use gobblin_core::support::secrets::Secrets;
use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState};
use opentelemetry_sdk::trace::SpanData;
use tracing::Metadata;

use super::figures::Figures;
use super::scrub::{scrub, shorten, weigh};
use super::subject::Subject;
use crate::export::scope::scope;
use crate::instrument::unit_span::{DeferredSpan, location_of};

/// A span heavier than this is cut down at once, so that a few huge errors cannot fill a queue.
const HEAVY: usize = 32 << 10;
/// Roughly the encoded size of a span's ids, times and place in the code.
const BARE_WEIGHT: usize = 300;

/// Where a queue is full, the lowest rank goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Ordinary,
    FailedTask,
    Job,
}

#[derive(Clone)]
pub(crate) struct Finished {
    body: Body,
    /// Roughly its size when encoded.
    pub(super) weight: usize,
}

#[derive(Clone)]
enum Body {
    /// A span that the SDK has built, and any run that it lies in.
    Built(Arc<(SpanData, Option<Subject>)>, Option<Arc<RunRecord>>),
    Bare(BareTask),
}

/// A task's span that holds nothing but what its record does. It takes a fraction of the memory.
#[derive(Clone)]
struct BareTask {
    run: Arc<RunRecord>,
    figures: Figures,
    /// In bytes, as the number's alignment would make every waiting span larger.
    trace_id: [u8; 16],
    span_id: SpanId,
    parent_id: SpanId,
    flags: TraceFlags,
    /// Whether the figures are those of a stage.
    is_stage: bool,
    start_time: SystemTime,
    callsite: &'static Metadata<'static>,
    extra: Option<Box<Extra>>,
}

/// What few spans have.
#[derive(Clone)]
struct Extra {
    typed_fields: Vec<KeyValue>,
    trace_state: TraceState,
}

impl Finished {
    /// A span that the SDK has ended.
    pub(super) fn built(
        mut data: SpanData,
        run: Option<Arc<RunRecord>>,
        subject: Option<Subject>,
        secrets: &Secrets,
    ) -> Self {
        let mut weight = weigh(&data);
        if weight > HEAVY {
            scrub(&mut data, secrets, usize::MAX);
            weight = weigh(&data);
        }
        if let (Some(run), Some(subject)) = (&run, &subject) {
            weight += subject.weight(run);
        }
        Self { body: Body::Built(Arc::new((data, subject)), run), weight }
    }

    /// The span of a task or a stage that never needed the SDK.
    pub(super) fn bare(
        span: &DeferredSpan,
        typed_fields: Vec<KeyValue>,
        start_time: SystemTime,
        run: &Arc<RunRecord>,
        task: Arc<TaskRecord>,
        is_stage: bool,
    ) -> Self {
        let context = &span.span_context;
        let is_plain = typed_fields.is_empty() && *context.trace_state() == TraceState::NONE;
        let weight = BARE_WEIGHT + task.weight() + task.name.len() + run.job.name.len();
        let bare = BareTask {
            run: run.clone(),
            figures: Figures::of(task),
            trace_id: context.trace_id().to_bytes(),
            span_id: context.span_id(),
            parent_id: span.parent_id,
            flags: context.trace_flags(),
            is_stage,
            start_time,
            callsite: span.callsite,
            extra: (!is_plain).then(|| Box::new(Extra { typed_fields, trace_state: context.trace_state().clone() })),
        };
        Self { body: Body::Bare(bare), weight }
    }

    /// The run that it lies in, as that started.
    pub fn run(&self) -> Option<&Arc<RunRecord>> {
        match &self.body {
            Body::Built(_, run) => run.as_ref(),
            Body::Bare(bare) => Some(&bare.run),
        }
    }

    #[cfg(feature = "files")]
    pub fn is_job(&self) -> bool {
        self.rank() == Rank::Job
    }

    pub(super) fn rank(&self) -> Rank {
        let is_success = match &self.body {
            Body::Bare(bare) => bare.figures.is_success(),
            Body::Built(built, _) => match &built.1 {
                Some(Subject::Job(_)) => return Rank::Job,
                Some(Subject::Stage(task) | Subject::Task(task)) => task.state.is_success(),
                None => return Rank::Ordinary,
            },
        };
        if is_success { Rank::Ordinary } else { Rank::FailedTask }
    }

    /// The span as it is exported, with no attribute longer than `value_limit` characters.
    pub fn to_data(&self, secrets: &Secrets, value_limit: usize) -> SpanData {
        let (mut data, subject) = match &self.body {
            Body::Built(built, _) => (**built).clone(),
            Body::Bare(bare) => {
                let task = bare.figures.to_record(&bare.run);
                let data = bare.to_data(Duration::from_micros(task.duration_us));
                (data, Some(if bare.is_stage { Subject::Stage(task) } else { Subject::Task(task) }))
            }
        };
        if subject.is_some() {
            data.attributes.retain(|attribute| !attribute.key.as_str().starts_with("gobblin."));
        }
        scrub(&mut data, secrets, value_limit);
        if let (Some(run), Some(subject)) = (self.run(), subject) {
            let mut ours = subject.attributes(run);
            ours.iter_mut().for_each(|attribute| shorten(attribute, value_limit));
            // The stock layer's copy of a field has its type, and wins unless it is out of date.
            let is_stale = |copy: &KeyValue| {
                ours.iter().any(|our| our.key == copy.key && our.value.as_str() != copy.value.as_str())
            };
            data.attributes.retain(|copy| !is_stale(copy));
            data.attributes.splice(0..0, ours);
            data.name = subject.span_name().into();
            data.status = subject.status();
        }
        // `Span::record` appends, but OTLP allows a key once.
        let mut seen = HashSet::with_capacity(data.attributes.len());
        data.attributes.reverse();
        data.attributes.retain(|attribute| seen.insert(attribute.key.clone()));
        data.attributes.reverse();
        data
    }
}

impl BareTask {
    /// The span as the stock layer would have built it.
    fn to_data(&self, duration: Duration) -> SpanData {
        let mut attributes = location_of(self.callsite);
        let mut trace_state = TraceState::NONE;
        if let Some(extra) = &self.extra {
            attributes.extend_from_slice(&extra.typed_fields);
            trace_state = extra.trace_state.clone();
        }
        SpanData {
            span_context: SpanContext::new(
                TraceId::from_bytes(self.trace_id),
                self.span_id,
                self.flags,
                false,
                trace_state,
            ),
            parent_span_id: self.parent_id,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: self.callsite.name().into(),
            start_time: self.start_time,
            end_time: self.start_time + duration,
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: scope(),
        }
    }
}
