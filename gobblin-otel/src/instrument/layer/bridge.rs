//! Turns `tracing` spans into OpenTelemetry spans, by passing them on to the stock layer of `tracing-opentelemetry`.

use std::any::{TypeId, type_name};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, OnceLock};

use gobblin_core::support::diagnostics::Diagnostics;
use opentelemetry::trace::TraceContextExt;
use opentelemetry::{Context as OtelContext, KeyValue};
use opentelemetry_sdk::trace::SdkTracer;
use tracing::dispatcher::WeakDispatch;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};
use tracing_opentelemetry::{OpenTelemetryLayer, get_otel_context};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{LookupSpan, Registry};

use super::filter::{ExportFilter, PREFIX};
use super::stand_in::{self, BridgeTracer, StockLayer, WasStarted};
use super::twin;
use crate::engine::Engine;
use crate::instrument::callsites::value_set;
use crate::instrument::unit_span::{DeferredSpan, UnitSpan};

const SECOND_LAYER: &str = "the subscriber already has an OpenTelemetry layer, so spans are left to it, and lack their \
                            run's outcome; remove it and pass its provider to `Builder::tracer_provider`";

/// How the layer makes traces.
pub(crate) struct Tracing {
    pub tracer: SdkTracer,
    /// What is exported besides jobs and tasks.
    pub filter: Targets,
    /// Whether spans go to our own processor. Only that can finish a deferred span.
    pub is_ours: bool,
}

pub(super) struct Bridge<S> {
    pub stock: StockLayer<S>,
    /// The same without places in the code, for which it would allocate.
    stock_for_stand_ins: StockLayer<S>,
    tracer: BridgeTracer,
    pub filter: ExportFilter,
    /// The tracer of deferred spans, if there may be any.
    deferring_tracer: Option<Arc<SdkTracer>>,
    /// The span of the process that started this one.
    inherited: Option<OtelContext>,
    dispatch: Arc<OnceLock<WeakDispatch>>,
    /// Two OpenTelemetry layers panic on their first shared span, so ours is switched off beside another.
    is_off: AtomicBool,
    outer_layer_check: Once,
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Bridge<S> {
    /// The bridge, unless the type of the subscriber shows that it has an OpenTelemetry layer.
    pub fn new(Tracing { tracer, filter, is_ours }: Tracing, engine: &Engine) -> Option<Self> {
        // This is only a hint, which spares that layer the loss of the span on which we would find it.
        if type_name::<S>().contains("::OpenTelemetryLayer<") {
            engine.diagnostics().warn(SECOND_LAYER);
            return None;
        }
        let inherited = engine.services.inherited.span.as_deref().and_then(UnitSpan::from_engine);
        Some(Self {
            stock: stock_layer(BridgeTracer(tracer.clone())),
            stock_for_stand_ins: stock_layer(BridgeTracer(tracer.clone())).with_location(false),
            tracer: BridgeTracer(tracer.clone()),
            filter: ExportFilter(filter),
            deferring_tracer: is_ours.then(|| Arc::new(tracer)),
            inherited: inherited.map(UnitSpan::as_parent),
            dispatch: Arc::default(),
            is_off: AtomicBool::new(false),
            outer_layer_check: Once::new(),
        })
    }

    /// A second stock layer like ours, to be put in the subscriber for `OpenTelemetrySpanExt` to find.
    pub fn twin(&self) -> impl Layer<S> + Send + Sync + use<S>
    where
        S: Send + Sync,
    {
        twin::new(stock_layer(self.tracer.clone()), self.dispatch.clone())
    }

    pub fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.dispatch.get_or_init(|| dispatch.downgrade());
    }

    /// The context that the stock layer has for the span `id`. Asking for it starts the span.
    fn context_of(&self, id: &Id) -> Option<OtelContext> {
        get_otel_context(id, &self.dispatch.get()?.upgrade()?)
    }

    /// Must come before anything else for each new span.
    pub fn look_for_second_layer(&self, id: &Id, ctx: &Context<'_, S>, diagnostics: &Diagnostics) {
        if self.is_off() || self.dispatch.get().is_none() {
            return;
        }
        let switch_off = || {
            self.is_off.store(true, Relaxed);
            diagnostics.warn_once("second layer", SECOND_LAYER);
        };
        // A layer inside ours has seen the span already. Its filter may have hidden earlier spans from it.
        if TypeId::of::<S>() != TypeId::of::<Registry>() && self.context_of(id).is_some() {
            return switch_off();
        }
        self.outer_layer_check.call_once(|| {
            if self.has_outer_layer(id, ctx) {
                switch_off();
            }
        });
    }

    /// The outermost OpenTelemetry layer is the one whose tracer starts a span on request.
    fn has_outer_layer(&self, id: &Id, ctx: &Context<'_, S>) -> bool {
        let probe = OtelContext::new().with_value(WasStarted::default()).with_telemetry_suppressed();
        self.start_stand_in(id, Some(probe.clone()), ctx);
        let is_answered = self.context_of(id).is_some();
        self.stock.on_close(id.clone(), ctx.clone());
        is_answered && !probe.get().is_some_and(|WasStarted(flag)| flag.load(Relaxed))
    }

    /// Whether spans are left to another OpenTelemetry layer.
    pub fn is_off(&self) -> bool {
        self.is_off.load(Relaxed)
    }

    pub fn exports(&self, metadata: &Metadata<'_>) -> bool {
        self.filter.exports(metadata)
    }

    /// The context that a new span goes beneath, unless that is the current one.
    fn other_parent(&self, attributes: &Attributes<'_>) -> Option<OtelContext> {
        if !attributes.is_contextual() {
            return Some(attributes.parent().and_then(|parent| self.context_of(parent)).unwrap_or_default());
        }
        // A root span continues the trace of the process that started this one.
        let inherited = self.inherited.as_ref()?;
        let is_root = !OtelContext::map_current(TraceContextExt::has_active_span);
        is_root.then(|| inherited.clone())
    }

    /// Tells the stock layer of a new span. `parent` overrides its place in the tree.
    pub fn start_span(&self, attributes: &Attributes<'_>, id: &Id, parent: Option<OtelContext>, ctx: &Context<'_, S>) {
        let parent = parent.or_else(|| self.other_parent(attributes));
        if self.exports(attributes.metadata()) {
            let _parent_is_current = parent.map(OtelContext::attach);
            self.stock.on_new_span(&Attributes::new(attributes.metadata(), attributes.values()), id, ctx.clone());
            return;
        }
        let has_target = match &parent {
            Some(parent) => parent.has_active_span(),
            None => OtelContext::map_current(TraceContextExt::has_active_span),
        };
        if has_target {
            self.start_stand_in(id, parent, ctx);
        }
    }

    /// Gives the span `id` a stand-in for the span of `target`, or else of the current context.
    fn start_stand_in(&self, id: &Id, target: Option<OtelContext>, ctx: &Context<'_, S>) {
        let _target_is_current = target.map(OtelContext::attach);
        let no_values = value_set(&stand_in::METADATA, &[]);
        self.stock_for_stand_ins.on_new_span(&Attributes::new(&stand_in::METADATA, &no_values), id, ctx.clone());
    }

    /// The span that the stock layer has for `id`, which now stands for a job or a task.
    pub fn stock_span(&self, id: &Id) -> Option<Arc<UnitSpan>> {
        Some(Arc::new(UnitSpan::Stock(self.context_of(id)?)))
    }

    /// Gives a task a deferred span, unless it needs the SDK's from the start. `parent` overrides its place in the tree.
    pub fn start_deferred_span(
        &self,
        attributes: &Attributes<'_>,
        id: &Id,
        parent: Option<&OtelContext>,
        ctx: &Context<'_, S>,
    ) -> Option<Arc<UnitSpan>> {
        let tracer = self.deferring_tracer.as_ref()?;
        let fields = typed_fields(attributes)?;
        let defer = |parent: &OtelContext| DeferredSpan::beneath(parent, attributes.metadata(), fields, tracer);
        let (span, within) = match parent.cloned().or_else(|| self.other_parent(attributes)) {
            Some(parent) => defer(&parent)?,
            None => OtelContext::map_current(defer)?,
        };
        self.start_stand_in(id, Some(within), ctx);
        Some(span)
    }

    pub fn on_record(&self, id: &Id, metadata: &Metadata<'_>, values: &Record<'_>, ctx: &Context<'_, S>) {
        if self.exports(metadata) {
            self.stock.on_record(id, values, ctx.clone());
        }
    }

    pub fn on_event(&self, event: &Event<'_>, ctx: Context<'_, S>) {
        if self.exports(event.metadata()) {
            self.stock.on_event(event, ctx);
        }
    }

    pub fn on_follows_from(&self, id: &Id, follows: &Id, ctx: Context<'_, S>) {
        let is_exported = |id| ctx.metadata(id).is_some_and(|metadata| self.exports(metadata));
        if is_exported(id) && is_exported(follows) {
            self.stock.on_follows_from(id, follows, ctx);
        }
    }
}

fn stock_layer<S: Subscriber + for<'span> LookupSpan<'span>>(tracer: BridgeTracer) -> StockLayer<S> {
    OpenTelemetryLayer::new(tracer).with_tracked_inactivity(false).with_threads(false).with_target(false)
}

/// The fields that the stock layer would export as numbers or flags. A task's record has them only
/// as text. It is `None` if there is a field that only the stock layer understands.
fn typed_fields(attributes: &Attributes<'_>) -> Option<Vec<KeyValue>> {
    let names = || attributes.fields().iter().map(|field| field.name());
    if names().all(|name| name.starts_with(PREFIX)) {
        return Some(Vec::new());
    }
    if names().any(|name| name.starts_with("otel.")) {
        return None;
    }
    let mut visitor = TypedFields { fields: Vec::new(), has_error: false };
    attributes.record(&mut visitor);
    (!visitor.has_error).then_some(visitor.fields)
}

struct TypedFields {
    fields: Vec<KeyValue>,
    has_error: bool,
}

impl TypedFields {
    fn keep(&mut self, field: &Field, value: impl Into<opentelemetry::Value>) {
        if !field.name().starts_with(PREFIX) {
            self.fields.push(KeyValue::new(field.name(), value));
        }
    }
}

impl Visit for TypedFields {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.keep(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.keep(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.keep(field, value);
    }

    fn record_error(&mut self, _: &Field, _: &(dyn std::error::Error + 'static)) {
        self.has_error = true;
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}
