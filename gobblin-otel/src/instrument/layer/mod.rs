//! The `tracing` layer, which turns spans into jobs and tasks, and events into their counts.

mod bridge;
mod fields;
mod filter;
mod shortcut;

use std::any::TypeId;
use std::sync::{Arc, OnceLock};

use gobblin_core::support::sync::on_our_thread;
use gobblin_core::support::text::VALUE_LIMIT;
use gobblin_core::totals::Ending;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::trace::SdkTracer;
use tracing::dispatcher::{
    WeakDispatch, {self},
};
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};
use tracing_opentelemetry::{OpenTelemetryLayer, get_otel_context};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, Registry, SpanRef};

use self::bridge::Bridge;
pub(crate) use self::fields::render;
use self::fields::{Carrier, Fields};
pub(crate) use self::filter::{LayerFilter, only_counts};
use self::filter::{has_our_fields, is_bare_error};
use self::shortcut::Shortcut;
use crate::engine::{Engine, Unit};
use crate::export::traces;
use crate::instrument::{handle, panics};

/// The extension that marks a job's or a task's span.
pub(crate) struct Marker {
    pub unit: Unit,
    /// Whether the unit ends with the span. A handle ends its own.
    pub ends_with_span: bool,
}

/// The layer, with its own filter.
pub(crate) fn new<S>(wanted: LayerFilter, tracer: Option<SdkTracer>) -> impl Layer<S> + Send + Sync
where
    S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
{
    RunLayer {
        wanted: wanted.clone(),
        bridge: tracer.map(Bridge::new),
        dispatch: OnceLock::new(),
        shortcut: Shortcut::new(),
    }
    .with_filter(wanted)
}

/// The engine behind `dispatch`.
pub(crate) fn engine_of(dispatch: &Dispatch) -> Option<&Arc<Engine>> {
    dispatch.downcast_ref::<LayerFilter>()?.engine.as_ref()
}

/// What a count made here and now belongs to.
pub(crate) fn current_unit() -> Option<Unit> {
    dispatcher::get_default(|dispatch| {
        let (engine, registry) = (engine_of(dispatch)?, dispatch.downcast_ref::<Registry>()?);
        let span = registry.current_span().id().and_then(|id| registry.span(id));
        Some(with_nearest(span, Unit::clone).unwrap_or_else(|| engine.adopt()))
    })
}

/// Calls `action` on the nearest job or task at or above `span`.
#[inline]
fn with_nearest<'a, R: LookupSpan<'a>, T>(
    mut span: Option<SpanRef<'a, R>>,
    action: impl FnOnce(&Unit) -> T,
) -> Option<T> {
    while let Some(current) = span {
        if let Some(marker) = current.extensions().get::<Marker>() {
            return Some(action(&marker.unit));
        }
        span = current.parent();
    }
    None
}

struct RunLayer<S> {
    wanted: LayerFilter,
    bridge: Option<Bridge<S>>,
    dispatch: OnceLock<WeakDispatch>,
    shortcut: Shortcut,
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> RunLayer<S> {
    fn stock(&self) -> Option<&OpenTelemetryLayer<S, SdkTracer>> {
        self.bridge.as_ref()?.stock()
    }

    fn dispatch(&self) -> Option<Dispatch> {
        self.dispatch.get()?.upgrade()
    }

    fn nearest(&self, id: &Id, ctx: &Context<'_, S>) -> Option<Unit> {
        match ctx.span(id) {
            Some(span) => with_nearest(Some(span), Unit::clone),
            // An explicit parent may be a span that only the log wanted.
            None => with_nearest(self.dispatch()?.downcast_ref::<Registry>()?.span(id), Unit::clone),
        }
    }

    /// Makes the span a job or a task if its fields say so, and else passes them to the nearest.
    fn apply(&self, engine: &Arc<Engine>, id: &Id, ctx: &Context<'_, S>, fields: Fields, above: Option<Unit>) {
        let Some(span) = ctx.span(id) else { return };
        let is_marked = span.extensions().get::<Marker>().is_some();
        let above = || above.unwrap_or_else(|| engine.adopt());
        let trace = || self.stock().and_then(|_| get_otel_context(id, &self.dispatch()?));
        if fields.job.is_some() && fields.task.is_some() {
            engine.diagnostics.warn_once("job and task", "a span has both `gobblin.job` and `gobblin.task`; it counts as the job, so give the task a span of its own");
        }
        let unit = match (&fields.job, &fields.task) {
            (Some(name), _) if !is_marked => engine.start_job(name, fields.notes.unwrap_or_default(), trace(), None),
            (_, Some(name)) if !is_marked => {
                let task = engine.start_task(&above(), name, fields.attempt.unwrap_or(1), Default::default(), trace());
                fields.notes.into_iter().for_each(|notes| task.note(notes));
                task
            }
            _ => {
                if fields.attempt.is_some() {
                    engine.diagnostics.warn_once(
                        "lone attempt",
                        "the field `gobblin.attempt` is ignored: give it together with `gobblin.task`",
                    );
                }
                return fields.notes.map_or((), |notes| above().note(notes));
            }
        };
        span.extensions_mut().replace(Marker { unit, ends_with_span: true });
        if std::thread::panicking() {
            span.extensions_mut().replace(EnteredInPanic);
        }
    }

    /// Fails the span's job or task if a panic is unwinding through the span.
    fn note_panic(&self, id: &Id, ctx: &Context<'_, S>) {
        let Some(span) = std::thread::panicking().then(|| ctx.span(id)).flatten() else { return };
        let extensions = span.extensions();
        if let (Some(Marker { unit, ends_with_span: true }), None) =
            (extensions.get(), extensions.get::<EnteredInPanic>())
        {
            unit.fail(&panics::describe(unit.work().map(|work| work.started), None));
        }
    }

    /// The job or task whose `#[instrument(err)]` emitted `event`, if any.
    fn returned_from(&self, event: &Event<'_>, ctx: &Context<'_, S>) -> Option<Unit> {
        let span = is_bare_error(event.metadata()).then(|| ctx.event_span(event))??;
        let place = |metadata: &Metadata<'static>| (metadata.file().map(str::to_owned), metadata.line());
        let unit = span.extensions().get::<Marker>()?.unit.clone();
        (place(span.metadata()) == place(event.metadata())).then_some(unit)
    }

    fn unit_of_event(&self, event: &Event<'_>, ctx: &Context<'_, S>) -> Option<Unit> {
        match event.parent() {
            Some(parent) => self.nearest(parent, ctx),
            None => with_nearest(ctx.event_span(event), Unit::clone),
        }
    }

    /// Applies an event's `gobblin.*` fields. Returns whether they told of an error.
    fn count(&self, engine: &Arc<Engine>, event: &Event<'_>, ctx: &Context<'_, S>) -> bool {
        let mut fields = Fields::read(engine, Carrier::Event, |visitor| event.record(visitor));
        let fails = fields.notes.as_ref().is_some_and(|notes| notes.error.is_some());
        let mut apply = |unit: &Unit| {
            unit.tally().records_and_bytes.add(fields.records_and_bytes);
            fields.named.iter().for_each(|&(name, amount)| unit.tally().named(name).add([amount]));
            fields.notes.take().into_iter().for_each(|notes| unit.note(notes));
        };
        // The usual case borrows the unit, as cloning it would write to a shared cache line.
        let apply_and_remember = |unit: &Unit| {
            apply(unit);
            if event.is_contextual() && only_counts(event.metadata()) {
                self.shortcut.remember(unit.tally());
            }
        };
        if with_nearest(ctx.event_span(event), apply_and_remember).is_none() {
            apply(&self.unit_of_event(event, ctx).unwrap_or_else(|| engine.adopt()));
        }
        fails
    }
}

/// Marks a span that a destructor made while a panic was already unwinding. That panic is not its own.
struct EnteredInPanic;

fn carrier_of(metadata: &Metadata<'_>) -> Carrier {
    let is_unit = metadata.fields().iter().any(|field| matches!(field.name(), "gobblin.job" | "gobblin.task"));
    if is_unit { Carrier::UnitSpan } else { Carrier::OtherSpan }
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for RunLayer<S> {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        let _ = self.dispatch.set(dispatch.downgrade());
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, ctx: Context<'_, S>) {
        let Some(engine) = &self.wanted.engine else { return };
        if let Some(bridge) = &self.bridge {
            bridge.look_for_rival(id, || self.dispatch(), &engine.diagnostics);
        }
        // A root span continues the trace of the process that started this one.
        let is_root = || !opentelemetry::Context::map_current(TraceContextExt::has_active_span);
        let _inherited = engine.inherited.trace.as_ref().filter(|_| is_root()).map(|parent| parent.clone().attach());
        let metadata = attributes.metadata();
        if !has_our_fields(metadata) || handle::owns(metadata) {
            return self.stock().map_or((), |stock| stock.on_new_span(attributes, id, ctx));
        }
        let fields = Fields::read(engine, carrier_of(metadata), |visitor| attributes.record(visitor));
        let mut above = self.nearest(id, &ctx);
        let is_orphan = above.is_none() && fields.task.is_some() && fields.job.is_none();
        if is_orphan {
            above = Some(engine.adopt());
        }
        if let Some(stock) = self.stock() {
            // A task goes beneath its job in the trace, however it came to belong there.
            let is_astray = is_orphan
                || (fields.task.is_some() && attributes.parent().is_some_and(|parent| ctx.span(parent).is_none()));
            match above.as_ref().filter(|_| is_astray).and_then(|unit| unit.work()?.trace.clone()) {
                Some(parent) => {
                    let _attached = parent.attach();
                    stock.on_new_span(&Attributes::new(metadata, attributes.values()), id, ctx.clone());
                }
                None => stock.on_new_span(attributes, id, ctx.clone()),
            }
        }
        self.apply(engine, id, &ctx, fields, above);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, ctx: Context<'_, S>) {
        let (Some(engine), Some(metadata)) = (&self.wanted.engine, ctx.metadata(id)) else { return };
        if let Some(stock) = self.stock() {
            stock.on_record(id, values, ctx.clone());
        }
        if has_our_fields(metadata) {
            let fields = Fields::read(engine, carrier_of(metadata), |visitor| values.record(visitor));
            let is_named = fields.job.is_some() || fields.task.is_some();
            self.apply(engine, id, &ctx, fields, self.nearest(id, &ctx));
            if is_named {
                self.shortcut.forget_everywhere();
            }
        }
    }

    fn on_event(&self, event: &Event<'_>, ctx: Context<'_, S>) {
        let Some(engine) = self.wanted.engine.as_ref().filter(|_| !self.shortcut.count(event)) else { return };
        let metadata = event.metadata();
        let mut fails = has_our_fields(metadata) && self.count(engine, event, &ctx);
        if only_counts(metadata) {
            return;
        }
        if let Some(unit) = self.returned_from(event, &ctx) {
            unit.fail(&fields::logged_text(event));
            fails = true;
        }
        if !fails && *metadata.level() <= Level::WARN && !on_our_thread() {
            let run = self.unit_of_event(event, &ctx).map_or_else(|| engine.adopter(), |unit| unit.run().cloned());
            if let Some(run) = run {
                let text = fields::logged_text(event);
                run.keep_logged(metadata.level().as_str(), engine.secrets().clean(&text, VALUE_LIMIT).into_owned());
            }
        }
        if let Some(stock) = self.stock().filter(|_| self.wanted.exports(metadata)) {
            stock.on_event(event, ctx);
        }
    }

    fn on_follows_from(&self, id: &Id, follows: &Id, ctx: Context<'_, S>) {
        if let Some(stock) = self.stock() {
            stock.on_follows_from(id, follows, ctx);
        }
    }

    fn on_enter(&self, id: &Id, ctx: Context<'_, S>) {
        self.shortcut.forget();
        if let Some(stock) = self.stock() {
            stock.on_enter(id, ctx);
        }
    }

    fn on_exit(&self, id: &Id, ctx: Context<'_, S>) {
        self.shortcut.forget();
        self.note_panic(id, &ctx);
        if let Some(stock) = self.stock() {
            stock.on_exit(id, ctx);
        }
    }

    fn on_close(&self, id: Id, ctx: Context<'_, S>) {
        self.note_panic(&id, &ctx);
        let Some(span) = ctx.span(&id) else { return };
        let marker = span.extensions_mut().remove::<Marker>();
        if let Some(Marker { unit, ends_with_span: true }) = &marker {
            unit.end(Ending::Finished);
        }
        if let Some(stock) = self.stock() {
            // A job's or a task's exported span has ended with it. Any other needs its run.
            let run =
                marker.is_none().then(|| with_nearest(span.parent(), |unit| unit.run().cloned())).flatten().flatten();
            drop(span);
            traces::within(run.as_deref(), || stock.on_close(id, ctx));
        }
    }

    #[allow(unsafe_code, reason = "`OpenTelemetrySpanExt` finds the stock layer by downcasting")]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: the caller's contract is passed on unchanged.
        unsafe { self.bridge.as_ref()?.downcast_raw(id) }
    }
}
