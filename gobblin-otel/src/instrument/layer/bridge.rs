//! Turns `tracing` spans into OpenTelemetry spans, through the stock layer wherever that is needed.

use std::any::TypeId;
use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use opentelemetry::trace::TraceContextExt;
use opentelemetry::{Context as OtelContext, ContextGuard, KeyValue};
use opentelemetry_sdk::trace::SdkTracer;
use tracing::dispatcher::WeakDispatch;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Subscriber};
use tracing_opentelemetry::{OpenTelemetryLayer, get_otel_context};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{LookupSpan, Registry, SpanRef};

use super::filter::{ExportFilter, PREFIX};
use super::rival::RivalCheck;
use super::stand_in::{Export, StandIns};
use crate::engine::Engine;
use crate::instrument::unit_span::{DeferredSpan, UnitSpan};

/// How the layer makes traces.
pub(crate) struct Tracing {
    pub tracer: SdkTracer,
    /// What is exported besides jobs and tasks.
    pub filter: Targets,
    /// Whether spans go to our own processor. Only that can finish a deferred span.
    pub is_ours: bool,
}

thread_local! {
    /// The spans that this thread is in, outermost first.
    static ENTERED: RefCell<Vec<Entered>> = const { RefCell::new(Vec::new()) };
}

struct Entered {
    id: Id,
    /// Whether the stock layer was told, and so must be told of the exit.
    is_stock: bool,
    _context: Option<ContextGuard>,
}

pub(super) struct Bridge<S> {
    stock: OpenTelemetryLayer<S, SdkTracer>,
    stand_ins: StandIns,
    /// The tracer of deferred spans, if there may be any.
    deferring_tracer: Option<Arc<SdkTracer>>,
    /// The span of the process that started this one.
    inherited: Option<OtelContext>,
    /// Set if the subscriber is built on the usual registry, which stand-ins need.
    dispatch: OnceLock<WeakDispatch>,
    rival: RivalCheck,
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Bridge<S> {
    pub fn new(Tracing { tracer, filter, is_ours }: Tracing, engine: &Engine) -> Self {
        let inherited = engine.services.inherited.span.as_deref().and_then(UnitSpan::from_engine);
        Self {
            stock: OpenTelemetryLayer::new(tracer.clone())
                .with_tracked_inactivity(false)
                .with_threads(false)
                .with_target(false),
            stand_ins: StandIns::new(tracer.clone(), ExportFilter(filter)),
            deferring_tracer: is_ours.then(|| Arc::new(tracer)),
            inherited: inherited.map(UnitSpan::as_parent),
            dispatch: OnceLock::new(),
            rival: RivalCheck::new(),
        }
    }

    pub fn on_register_dispatch(&self, dispatch: &Dispatch) {
        if dispatch.is::<Registry>() {
            self.dispatch.get_or_init(|| dispatch.downgrade());
            self.stand_ins.on_register_dispatch(dispatch);
        }
    }

    fn dispatch(&self) -> Option<Dispatch> {
        self.dispatch.get()?.upgrade()
    }

    /// Must come before anything else for the first span.
    pub fn look_for_rival(&self, id: &Id, engine: &Engine) {
        self.rival.run_once::<S>(id, || self.dispatch(), engine.diagnostics());
    }

    /// Whether spans are left to another OpenTelemetry layer.
    pub fn is_off(&self) -> bool {
        self.rival.has_rival()
    }

    /// The context that a new span goes beneath, unless that is the current one.
    fn other_parent(&self, attributes: &Attributes<'_>, span: &SpanRef<'_, S>) -> Option<OtelContext> {
        if !attributes.is_contextual() {
            return Some(self.stand_ins.context_at(span.parent(), || self.dispatch()).unwrap_or_default());
        }
        // A root span continues the trace of the process that started this one.
        let inherited = self.inherited.as_ref()?;
        let is_root = !OtelContext::map_current(TraceContextExt::has_active_span);
        is_root.then(|| inherited.clone())
    }

    /// Tells the stock layer of a new span, if it is exported. `parent` overrides its place in the tree.
    pub fn start_stock_span(
        &self,
        attributes: &Attributes<'_>,
        span: &SpanRef<'_, S>,
        parent: Option<OtelContext>,
        ctx: &Context<'_, S>,
    ) {
        if !self.stand_ins.filter.exports(attributes.metadata()) {
            return;
        }
        let _parent_is_current = parent.or_else(|| self.other_parent(attributes, span)).map(OtelContext::attach);
        self.stock.on_new_span(&Attributes::new(attributes.metadata(), attributes.values()), &span.id(), ctx.clone());
    }

    /// The span that the stock layer has for `id`, which now stands for a job or a task.
    pub fn stock_span(&self, id: &Id) -> Option<Arc<UnitSpan>> {
        Some(Arc::new(UnitSpan::Stock(get_otel_context(id, &self.dispatch()?)?)))
    }

    /// Gives a task its ids and the context within it, unless it needs the stock layer from the start.
    pub fn defer_task_span(
        &self,
        attributes: &Attributes<'_>,
        span: &SpanRef<'_, S>,
        parent: Option<&OtelContext>,
    ) -> Option<(Arc<UnitSpan>, OtelContext)> {
        let tracer = self.deferring_tracer.as_ref()?;
        self.dispatch.get()?;
        let fields = typed_fields(attributes)?;
        let defer = |parent: &OtelContext| DeferredSpan::beneath(parent, attributes.metadata(), fields, tracer);
        if let Some(parent) = parent {
            return defer(parent);
        }
        match self.other_parent(attributes, span) {
            Some(parent) => defer(&parent),
            None => OtelContext::map_current(defer),
        }
    }

    pub fn on_record(&self, span: &SpanRef<'_, S>, values: &Record<'_>, ctx: &Context<'_, S>) {
        if self.stand_ins.filter.exports(span.metadata()) {
            self.ensure_stand_in(span);
            self.stock.on_record(&span.id(), values, ctx.clone());
        }
    }

    pub fn on_event(&self, event: &Event<'_>, ctx: Context<'_, S>) {
        if !self.stand_ins.filter.exports(event.metadata()) {
            return;
        }
        if let Some(span) = ctx.event_span(event) {
            self.ensure_stand_in(&span);
        }
        self.stock.on_event(event, ctx);
    }

    pub fn on_follows_from(&self, id: &Id, follows: &Id, ctx: Context<'_, S>) {
        for id in [id, follows] {
            match ctx.span(id) {
                Some(span) if self.stand_ins.filter.exports(span.metadata()) => self.ensure_stand_in(&span),
                _ => return,
            }
        }
        self.stock.on_follows_from(id, follows, ctx);
    }

    fn ensure_stand_in(&self, span: &SpanRef<'_, S>) {
        if self.dispatch.get().is_some() {
            self.stand_ins.ensure(span, || self.dispatch());
        }
    }

    /// Makes the span's context the current one, as the stock layer would.
    pub fn on_enter(&self, id: &Id, ctx: Context<'_, S>) {
        let Some(span) = ctx.span(id) else { return };
        let export = self.stand_ins.export_of(&span);
        let is_stock = matches!(export, Export::Stock);
        let context = match export {
            Export::Stock => {
                self.stock.on_enter(id, ctx.clone());
                None
            }
            Export::Deferred(context) => Some(context),
            Export::Skipped => match span.parent() {
                // It has been carried here from elsewhere, and brings its place in the trace along.
                Some(parent) if !is_innermost(&parent.id()) => {
                    self.stand_ins.context_at(Some(parent), || self.dispatch())
                }
                _ => None,
            },
        };
        let entered = Entered { id: id.clone(), is_stock, _context: context.map(OtelContext::attach) };
        // A thread that is ending has no stack any more, and then its spans have no context.
        let _ = ENTERED.try_with(|stack| stack.borrow_mut().push(entered));
    }

    pub fn on_exit(&self, id: &Id, ctx: Context<'_, S>) {
        let take = |stack: &RefCell<Vec<Entered>>| {
            let mut stack = stack.borrow_mut();
            let at = stack.iter().rposition(|entered| entered.id == *id)?;
            Some(stack.remove(at))
        };
        if let Ok(Some(Entered { is_stock: true, .. })) = ENTERED.try_with(take) {
            self.stock.on_exit(id, ctx);
        }
    }

    /// Whether the stock layer has the span, if it is no task with a deferred span.
    pub fn exports(&self, span: &SpanRef<'_, S>) -> bool {
        self.stand_ins.filter.exports(span.metadata())
    }

    /// Ends a span that the stock layer has.
    pub fn close_stock_span(&self, id: Id, ctx: Context<'_, S>) {
        self.stock.on_close(id, ctx);
    }

    /// # Safety
    /// As [`Layer::downcast_raw`].
    #[allow(unsafe_code, reason = "the trait's method is unsafe")]
    pub unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        self.rival.note_downcast(id);
        if self.is_off() {
            return None;
        }
        // SAFETY: both uphold the same contract.
        unsafe {
            if self.dispatch.get().is_some() { self.stand_ins.downcast_raw(id) } else { self.stock.downcast_raw(id) }
        }
    }
}

fn is_innermost(id: &Id) -> bool {
    let innermost = ENTERED.try_with(|stack| stack.borrow().last().map(|entered| entered.id.clone()));
    innermost.is_ok_and(|innermost| innermost.as_ref() == Some(id))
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
