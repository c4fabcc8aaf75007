//! Spans that the stock layer keeps for a `tracing` span, and that only pass everything on to another span.
//!
//! Two kinds of `tracing` span get such a stand-in: those that are not exported, whose events and children belong to
//! the nearest span that is, and tasks whose span is deferred.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use opentelemetry::trace::{Span, SpanBuilder, SpanContext, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{SdkTracer, Span as SdkSpan};
use tracing::field::FieldSet;
use tracing::metadata::Kind;
use tracing::{Level, Metadata};
use tracing_core::callsite::DefaultCallsite;
use tracing_opentelemetry::OpenTelemetryLayer;

/// The name by which [`BridgeTracer`] knows a stand-in.
const NAME: &str = "gobblin_otel::stand_in";

static CALLSITE: DefaultCallsite = DefaultCallsite::new(&METADATA);

/// What the stock layer is told of a span that needs a stand-in. It has no fields to format, and no place in the code.
pub(super) static METADATA: Metadata<'static> = Metadata::new(
    NAME,
    NAME,
    Level::TRACE,
    None,
    None,
    None,
    FieldSet::new(&[], tracing_core::identify_callsite!(&CALLSITE)),
    Kind::SPAN,
);

thread_local! {
    static KEEPS_SPAN_OPEN: Cell<bool> = const { Cell::new(false) };
}

/// Runs `close`, in which the stock layer lets go of a span, but leaves that span for the engine to end.
pub(super) fn keep_open(close: impl FnOnce()) {
    KEEPS_SPAN_OPEN.set(true);
    close();
    KEEPS_SPAN_OPEN.set(false);
}

/// A value in a context, which tells whether our tracer has started a stand-in there.
#[derive(Default)]
pub(super) struct WasStarted(pub AtomicBool);

pub(super) type StockLayer<S> = OpenTelemetryLayer<S, BridgeTracer>;

/// The stock layer's tracer. It starts stand-ins for the span of their parent context, and leaves all else to the SDK.
#[derive(Clone)]
pub(super) struct BridgeTracer(pub SdkTracer);

impl Tracer for BridgeTracer {
    type Span = BridgeSpan;

    fn build_with_context(&self, builder: SpanBuilder, parent: &Context) -> BridgeSpan {
        if builder.name != NAME {
            return BridgeSpan::Exported(Box::new(self.0.build_with_context(builder, parent)));
        }
        if let Some(WasStarted(flag)) = parent.get() {
            flag.store(true, Relaxed);
        }
        // Until a span is started, the stock layer keeps what it is given in the builder.
        let target = parent.span();
        for attribute in builder.attributes.into_iter().flatten() {
            target.set_attribute(attribute);
        }
        for event in builder.events.into_iter().flatten() {
            target.add_event_with_timestamp(event.name, event.timestamp, event.attributes);
        }
        for link in builder.links.into_iter().flatten() {
            target.add_link(link.span_context, link.attributes);
        }
        BridgeSpan::StandIn { span_context: target.span_context().clone(), target: parent.clone() }
    }
}

pub(super) enum BridgeSpan {
    Exported(Box<SdkSpan>),
    StandIn { target: Context, span_context: SpanContext },
}

/// Calls a method of the SDK's span, or of the span that is stood in for.
macro_rules! forward {
    ($span:ident . $method:ident ( $($argument:expr),* )) => {
        match $span {
            Self::Exported(span) => span.$method($($argument),*),
            Self::StandIn { target, .. } => target.span().$method($($argument),*),
        }
    };
}

impl Span for BridgeSpan {
    fn span_context(&self) -> &SpanContext {
        match self {
            Self::Exported(span) => span.span_context(),
            Self::StandIn { span_context, .. } => span_context,
        }
    }

    fn is_recording(&self) -> bool {
        forward!(self.is_recording())
    }

    fn add_event_with_timestamp<T>(&mut self, name: T, timestamp: SystemTime, attributes: Vec<KeyValue>)
    where
        T: Into<Cow<'static, str>>,
    {
        forward!(self.add_event_with_timestamp(name, timestamp, attributes));
    }

    fn set_attribute(&mut self, attribute: KeyValue) {
        forward!(self.set_attribute(attribute));
    }

    fn set_status(&mut self, status: Status) {
        // The stock layer sets this at each start.
        if status != Status::Unset {
            forward!(self.set_status(status));
        }
    }

    fn update_name<T: Into<Cow<'static, str>>>(&mut self, name: T) {
        forward!(self.update_name(name));
    }

    fn add_link(&mut self, span_context: SpanContext, attributes: Vec<KeyValue>) {
        forward!(self.add_link(span_context, attributes));
    }

    fn end_with_timestamp(&mut self, timestamp: SystemTime) {
        // The span that is stood in for goes on.
        if let Self::Exported(span) = self
            && !KEEPS_SPAN_OPEN.get()
        {
            span.end_with_timestamp(timestamp);
        }
    }
}
