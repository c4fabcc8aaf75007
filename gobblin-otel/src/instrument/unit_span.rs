//! The OpenTelemetry span of a job or a task.
//!
//! Most tasks' spans hold nothing that their records lack, so building one in the SDK would be
//! wasted. Such a task gets only its ids. The SDK's span is built when something is added to it.

use std::any::Any;
use std::borrow::Cow;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use gobblin_core::support::sync::lock;
use opentelemetry::trace::{SpanBuilder, SpanContext, SpanId, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SdkTracer, Span as SdkSpan};
use tracing::Metadata;

use crate::engine::{TraceSpan, Work};

pub(crate) enum UnitSpan {
    /// A span that the stock layer has started, or one of another process.
    Stock(Context),
    Deferred(DeferredSpan),
}

impl UnitSpan {
    /// The span of a job or a task, if it is traced.
    pub fn of(work: &Work) -> Option<&Self> {
        Self::from_engine(work.span.as_deref()?)
    }

    pub fn from_engine(span: &dyn TraceSpan) -> Option<&Self> {
        (span as &dyn Any).downcast_ref()
    }

    pub fn span_context(&self) -> SpanContext {
        match self {
            Self::Stock(context) => context.span().span_context().clone(),
            Self::Deferred(span) => span.span_context.clone(),
        }
    }

    /// A context in which new spans become children of this one.
    pub fn as_parent(&self) -> Context {
        match self {
            Self::Stock(context) => context.clone(),
            Self::Deferred(span) => Context::new().with_remote_span_context(span.span_context.clone()),
        }
    }
}

impl TraceSpan for UnitSpan {
    fn trace_id(&self) -> Option<String> {
        let context = self.span_context();
        context.is_sampled().then(|| context.trace_id().to_string())
    }
}

/// A task's span that the SDK has not been asked for yet.
pub(crate) struct DeferredSpan {
    pub span_context: SpanContext,
    pub parent_id: SpanId,
    pub callsite: &'static Metadata<'static>,
    tracer: Arc<SdkTracer>,
    state: Mutex<Content>,
}

/// What a deferred span holds.
pub(crate) enum Content {
    /// Only those of the task's fields whose type its record cannot tell.
    Fields(Vec<KeyValue>),
    /// More than that. The SDK's span has an id of its own, which must be replaced on export.
    Built(Box<SdkSpan>),
    /// It has ended, or is not sampled.
    Nothing,
}

impl DeferredSpan {
    /// Defers a span beneath `parent`, and returns it with the context in which it is the current span.
    ///
    /// Each sampler that we set up decides for a child as it did for a parent in the same process.
    /// For any other parent, the SDK has to be asked, and this returns `None`.
    pub(super) fn beneath(
        parent: &Context,
        callsite: &'static Metadata<'static>,
        fields: Vec<KeyValue>,
        tracer: &Arc<SdkTracer>,
    ) -> Option<(Arc<UnitSpan>, Context)> {
        let parent_span = parent.span();
        let above = parent_span.span_context();
        if !above.is_valid() || above.is_remote() || parent.is_telemetry_suppressed() {
            return None;
        }
        let span_id = RandomIdGenerator::default().new_span_id();
        let span = Arc::new(UnitSpan::Deferred(Self {
            span_context: SpanContext::new(
                above.trace_id(),
                span_id,
                above.trace_flags(),
                false,
                above.trace_state().clone(),
            ),
            parent_id: above.span_id(),
            callsite,
            tracer: tracer.clone(),
            state: Mutex::new(if above.is_sampled() { Content::Fields(fields) } else { Content::Nothing }),
        }));
        let context = parent.with_span(ActiveSpan(span.clone()));
        Some((span, context))
    }

    /// Takes what the span holds, to export it. Whatever is added after this is ignored.
    pub fn take(&self) -> Content {
        std::mem::replace(&mut *lock(&self.state), Content::Nothing)
    }

    /// Changes the SDK's span, after building it if need be.
    fn change(&self, change: impl FnOnce(&mut SdkSpan)) {
        let mut state = lock(&self.state);
        if let Content::Fields(fields) = &mut *state {
            *state = Content::Built(Box::new(self.build(std::mem::take(fields))));
        }
        if let Content::Built(span) = &mut *state {
            change(span);
        }
    }

    fn build(&self, mut fields: Vec<KeyValue>) -> SdkSpan {
        let ours = &self.span_context;
        let parent =
            SpanContext::new(ours.trace_id(), self.parent_id, ours.trace_flags(), false, ours.trace_state().clone());
        let mut attributes = location_of(self.callsite);
        attributes.append(&mut fields);
        let builder = SpanBuilder::from_name(self.callsite.name()).with_attributes(attributes);
        self.tracer.build_with_context(builder, &Context::new().with_remote_span_context(parent))
    }
}

/// The attributes by which the stock layer says where in the code a span is made.
pub(crate) fn location_of(callsite: &'static Metadata<'static>) -> Vec<KeyValue> {
    let file = callsite.file().map(|file| KeyValue::new("code.file.path", file));
    let module = callsite.module_path().map(|module| KeyValue::new("code.module.name", module));
    let line = callsite.line().map(|line| KeyValue::new("code.line.number", i64::from(line)));
    [file, module, line].into_iter().flatten().collect()
}

/// A deferred span, as OpenTelemetry's API sees it in the current context.
struct ActiveSpan(Arc<UnitSpan>);

impl ActiveSpan {
    fn deferred(&self) -> Option<&DeferredSpan> {
        match &*self.0 {
            UnitSpan::Deferred(span) => Some(span),
            UnitSpan::Stock(_) => None,
        }
    }

    fn change(&self, change: impl FnOnce(&mut SdkSpan)) {
        if let Some(span) = self.deferred() {
            span.change(change);
        }
    }
}

impl opentelemetry::trace::Span for ActiveSpan {
    fn span_context(&self) -> &SpanContext {
        static NONE: SpanContext = SpanContext::NONE;
        self.deferred().map_or(&NONE, |span| &span.span_context)
    }

    fn is_recording(&self) -> bool {
        self.deferred().is_some_and(|span| !matches!(*lock(&span.state), Content::Nothing))
    }

    fn add_event_with_timestamp<T>(&mut self, name: T, timestamp: SystemTime, attributes: Vec<KeyValue>)
    where
        T: Into<Cow<'static, str>>,
    {
        self.change(|span| span.add_event_with_timestamp(name, timestamp, attributes));
    }

    fn set_attribute(&mut self, attribute: KeyValue) {
        self.change(|span| span.set_attribute(attribute));
    }

    fn add_link(&mut self, span_context: SpanContext, attributes: Vec<KeyValue>) {
        self.change(|span| span.add_link(span_context, attributes));
    }

    // The task decides its span's status, its name and its end.

    fn set_status(&mut self, _: Status) {}

    fn update_name<T: Into<Cow<'static, str>>>(&mut self, _: T) {}

    fn end_with_timestamp(&mut self, _: SystemTime) {}
}
