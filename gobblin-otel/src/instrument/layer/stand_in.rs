//! Gives a span the stock layer's data only when something needs it.
//!
//! The stock layer is not told of two kinds of span: tasks whose span is deferred, and spans that
//! are not exported. When an event, a link or `OpenTelemetrySpanExt` comes for one of them, it gets
//! a stand-in, which passes everything on to the nearest span that is exported.

use std::any::TypeId;
use std::borrow::Cow;
use std::sync::{Arc, Once};
use std::time::SystemTime;

use opentelemetry::trace::{SpanBuilder, SpanContext, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::SdkTracer;
use tracing::span::{Attributes, Id};
use tracing::{Dispatch, Subscriber};
use tracing_opentelemetry::{OpenTelemetryLayer, get_otel_context};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Layered;
use tracing_subscriber::registry::{LookupSpan, Registry, SpanRef};

use super::filter::ExportFilter;
use super::registry_view::{RegistryView, is_setting_up, while_setting_up};
use crate::instrument::marker::Marker;

/// How a span takes part in the trace.
pub(super) enum Export {
    /// The stock layer has it.
    Stock,
    /// It is a task with a deferred span, which is the current one in this context.
    Deferred(Context),
    /// It is not exported. What happens within it belongs to the nearest span that is.
    Skipped,
}

/// The extension that makes sure that a span gets one stand-in, whichever threads ask for it.
#[derive(Clone)]
struct StandInOnce(Arc<Once>);

pub(super) struct StandIns {
    pub filter: ExportFilter,
    /// A second stock layer, in a subscriber of its own that shares the spans of the real one.
    subscriber: Layered<OpenTelemetryLayer<RegistryView, StandInTracer>, RegistryView>,
}

impl StandIns {
    pub fn new(tracer: SdkTracer, filter: ExportFilter) -> Self {
        let layer = OpenTelemetryLayer::new(StandInTracer(tracer))
            .with_tracked_inactivity(false)
            .with_threads(false)
            .with_target(false)
            .with_location(false);
        Self { filter, subscriber: layer.with_subscriber(RegistryView::new(before_lookup)) }
    }

    pub fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.subscriber.on_register_dispatch(dispatch);
    }

    pub fn export_of<'a, R: LookupSpan<'a>>(&self, span: &SpanRef<'a, R>) -> Export {
        if !self.filter.exports(span.metadata()) {
            return Export::Skipped;
        }
        match span.extensions().get() {
            Some(Marker { deferred_context: Some(context), .. }) => Export::Deferred(context.clone()),
            _ => Export::Stock,
        }
    }

    /// The context of the nearest exported span at or above `span`.
    pub fn context_at<'a, R: LookupSpan<'a>>(
        &self,
        mut span: Option<SpanRef<'a, R>>,
        dispatch: impl FnOnce() -> Option<Dispatch>,
    ) -> Option<Context> {
        while let Some(current) = span {
            match self.export_of(&current) {
                Export::Stock => return get_otel_context(&current.id(), &dispatch()?),
                Export::Deferred(context) => return Some(context),
                Export::Skipped => span = current.parent(),
            }
        }
        None
    }

    /// Gives `span` a stand-in, unless it has one or the stock layer has the span itself.
    pub fn ensure<'a, R: LookupSpan<'a>>(&self, span: &SpanRef<'a, R>, dispatch: impl FnOnce() -> Option<Dispatch>) {
        if span.extensions().get::<StandInOnce>().is_some_and(|once| once.0.is_completed()) {
            return;
        }
        let target = match self.export_of(span) {
            Export::Stock => return,
            Export::Deferred(context) => context,
            Export::Skipped => self.context_at(span.parent(), dispatch).unwrap_or_default(),
        };
        let mut extensions = span.extensions_mut();
        let once = extensions.remove().unwrap_or_else(|| StandInOnce(Arc::new(Once::new())));
        extensions.insert(once.clone());
        drop(extensions);
        once.0.call_once_force(|_| {
            let _target_is_current = target.attach();
            let id = span.id();
            let no_values = span.metadata().fields().value_set(&[]);
            while_setting_up(&id, || {
                self.subscriber.new_span(&Attributes::new(span.metadata(), &no_values));
                // Entering starts it. Until then, the stock layer would keep what it is given to itself.
                self.subscriber.enter(&id);
                self.subscriber.exit(&id);
            });
        });
    }

    /// # Safety
    /// As [`Layer::downcast_raw`].
    #[allow(unsafe_code, reason = "the trait's method is unsafe")]
    pub unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        // SAFETY: the subscriber upholds the same contract.
        unsafe { self.subscriber.downcast_raw(id) }
    }
}

/// Runs when `OpenTelemetrySpanExt` is about to look for the data of the span `id`.
fn before_lookup(dispatch: &Dispatch, id: &Id) {
    if let (Some(stand_ins), Some(registry)) =
        (dispatch.downcast_ref::<StandIns>(), dispatch.downcast_ref::<Registry>())
        && let Some(span) = registry.span(id)
    {
        stand_ins.ensure(&span, || Some(dispatch.clone()));
    }
}

/// Starts stand-ins. `OpenTelemetrySpanExt` can also make it start an ordinary span, which it leaves to the SDK.
struct StandInTracer(SdkTracer);

impl Tracer for StandInTracer {
    type Span = ForwardingSpan;

    fn build_with_context(&self, builder: SpanBuilder, parent: &Context) -> ForwardingSpan {
        let is_stand_in = is_setting_up();
        let target = if is_stand_in {
            parent.clone()
        } else {
            Context::new().with_span(self.0.build_with_context(builder, parent))
        };
        let span_context = target.span().span_context().clone();
        ForwardingSpan { target, span_context, is_stand_in }
    }
}

/// Passes everything on to the span of another context.
struct ForwardingSpan {
    target: Context,
    span_context: SpanContext,
    is_stand_in: bool,
}

impl opentelemetry::trace::Span for ForwardingSpan {
    fn span_context(&self) -> &SpanContext {
        &self.span_context
    }

    fn is_recording(&self) -> bool {
        self.target.span().is_recording()
    }

    fn add_event_with_timestamp<T>(&mut self, name: T, timestamp: SystemTime, attributes: Vec<KeyValue>)
    where
        T: Into<Cow<'static, str>>,
    {
        self.target.span().add_event_with_timestamp(name, timestamp, attributes);
    }

    fn set_attribute(&mut self, attribute: KeyValue) {
        self.target.span().set_attribute(attribute);
    }

    fn set_status(&mut self, status: Status) {
        self.target.span().set_status(status);
    }

    fn update_name<T: Into<Cow<'static, str>>>(&mut self, name: T) {
        self.target.span().update_name(name);
    }

    fn add_link(&mut self, span_context: SpanContext, attributes: Vec<KeyValue>) {
        self.target.span().add_link(span_context, attributes);
    }

    fn end_with_timestamp(&mut self, timestamp: SystemTime) {
        // The span that a stand-in stands for goes on without it.
        if !self.is_stand_in {
            self.target.span().end_with_timestamp(timestamp);
        }
    }
}
