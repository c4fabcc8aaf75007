//! The `tracing` layer, which turns spans into jobs, stages and tasks, and events into their counts.

mod bridge;
mod fields;
mod filter;
mod registry_view;
mod rival;
mod shortcut;
mod stand_in;

use std::any::TypeId;
use std::sync::Arc;

use gobblin_core::model::JobSettings;
use gobblin_core::support::sync::on_our_thread;
use gobblin_core::support::text::VALUE_LIMIT;
use gobblin_core::totals::Ending;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_log::NormalizeEvent;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use self::bridge::Bridge;
pub(crate) use self::bridge::Tracing;
use self::fields::{Carrier, Fields};
use self::filter::{ExportFilter, has_our_fields, is_bare_error};
pub(crate) use self::filter::{LayerFilter, only_counts};
use self::shortcut::Shortcut;
use super::logging::{LogEntry, Logging, level_of};
use super::marker::{Marker, with_nearest};
use super::unit_span::UnitSpan;
use super::{callsites, closing, panics};
use crate::engine::{Engine, RunOptions, TraceSpan, Unit};

/// The layer, with its own filter. Without an engine it does nothing.
pub(crate) fn new<S>(
    engine: Option<Arc<Engine>>,
    tracing: Option<Tracing>,
    logging: Option<Arc<Logging>>,
) -> impl Layer<S> + Send + Sync
where
    S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
{
    let exported = tracing.as_ref().map(|tracing| ExportFilter(tracing.filter.clone()));
    let bridge = tracing.zip(engine.as_ref()).map(|(tracing, engine)| Bridge::new(tracing, engine));
    let layer = RunLayer { engine: engine.clone(), bridge, logging: logging.clone(), shortcut: Shortcut::new() };
    layer.with_filter(LayerFilter { engine, logging, exported })
}

struct RunLayer<S> {
    engine: Option<Arc<Engine>>,
    bridge: Option<Bridge<S>>,
    logging: Option<Arc<Logging>>,
    shortcut: Shortcut,
}

/// The exported span of a job or a task, and the context within it if the span is deferred.
#[derive(Default)]
struct Traced {
    span: Option<Arc<UnitSpan>>,
    deferred_context: Option<opentelemetry::Context>,
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> RunLayer<S> {
    /// The engine, unless monitoring is off or this process is a forked child.
    fn engine(&self) -> Option<&Engine> {
        self.engine.as_deref().filter(|engine| !engine.is_forked())
    }

    /// As [`Self::engine`], but a forked child says that it misses `metadata` if that has our fields.
    fn engine_for(&self, metadata: &tracing::Metadata<'_>) -> Option<&Engine> {
        let engine = self.engine.as_deref()?;
        if !engine.is_forked() {
            return Some(engine);
        }
        if has_our_fields(metadata) {
            engine.warn_if_forked();
        }
        None
    }

    /// The bridge, if we make traces.
    fn bridge(&self) -> Option<&Bridge<S>> {
        self.engine()?;
        self.bridge.as_ref().filter(|bridge| !bridge.is_off())
    }

    /// Starts the exported span of a job or a task. `parent` overrides its place in the tree.
    fn trace_unit(
        &self,
        attributes: &Attributes<'_>,
        span: &SpanRef<'_, S>,
        parent: Option<opentelemetry::Context>,
        may_defer: bool,
        ctx: &Context<'_, S>,
    ) -> Traced {
        let Some(bridge) = self.bridge() else { return Traced::default() };
        if may_defer && let Some((deferred, context)) = bridge.defer_task_span(attributes, span, parent.as_ref()) {
            return Traced { span: Some(deferred), deferred_context: Some(context) };
        }
        bridge.start_stock_span(attributes, span, parent, ctx);
        Traced { span: bridge.stock_span(&span.id()), deferred_context: None }
    }

    /// Handles a new span that has some of our fields, and that no handle has made.
    fn start_span(&self, engine: &Engine, attributes: &Attributes<'_>, span: &SpanRef<'_, S>, ctx: &Context<'_, S>) {
        let fields = Fields::read(engine, Carrier::of_span(span.metadata()), |visitor| attributes.record(visitor));
        if fields.job.is_some() {
            let traced = self.trace_unit(attributes, span, None, false, ctx);
            return start_unit(engine, span, fields, None, traced);
        }
        if !fields.names_unit() {
            if let Some(bridge) = self.bridge() {
                bridge.start_stock_span(attributes, span, None, ctx);
            }
            return note_fields(engine, span, fields);
        }
        let mut parent_in_trace = None;
        let above = with_nearest(span.parent(), Unit::clone).unwrap_or_else(|| {
            // A task goes beneath its job in the trace, however it came to belong there.
            let adopter = adopter_of(engine, &fields);
            parent_in_trace = adopter.work().and_then(UnitSpan::of).map(UnitSpan::as_parent);
            adopter
        });
        // The span of a task that is in no run is an ordinary one, which only the stock layer ends.
        let is_in_open_run = above.run().is_some_and(|run| !run.info.work.tally.is_closed());
        let traced = self.trace_unit(attributes, span, parent_in_trace, is_in_open_run, ctx);
        start_unit(engine, span, fields, Some(above), traced);
    }

    /// Applies an event's `gobblin.*` fields. Returns whether they told of an error.
    fn count(&self, engine: &Engine, event: &Event<'_>, ctx: &Context<'_, S>) -> bool {
        let mut fields = Fields::read(engine, Carrier::Event, |visitor| event.record(visitor));
        let fails = fields.notes.as_ref().is_some_and(|notes| notes.error.is_some());
        // The usual case borrows the unit, as cloning it would write to a shared cache line.
        let apply_and_remember = |unit: &Unit| {
            apply_event(unit, &mut fields);
            if let Some(tally) = unit.tally()
                && event.is_contextual()
                && only_counts(event.metadata())
            {
                self.shortcut.remember(tally);
            }
        };
        if with_nearest(ctx.event_span(event), apply_and_remember).is_none() {
            apply_event(&engine.adopt(), &mut fields);
        }
        fails
    }

    /// Adds an event to the log of its run, and sends it to the collector.
    fn log(&self, engine: &Engine, event: &Event<'_>, ctx: &Context<'_, S>) {
        let Some(logging) = &self.logging else { return };
        // An event that has come from the `log` crate has its target in a field.
        let normalized = event.normalized_metadata();
        let metadata = normalized.as_ref().unwrap_or(event.metadata());
        let (target, level) = (metadata.target(), *metadata.level());
        if !logging.may_want(target, level) || on_our_thread() {
            return;
        }
        let nearest = with_nearest(ctx.event_span(event), Unit::clone);
        let unit = nearest.or_else(|| engine.adopter().map(Unit::or_only_stage)).unwrap_or(Unit::Unmonitored);
        let job = unit.run().map(|run| &*run.info.start.settings);
        if !logging.wants(job, target, level) {
            return;
        }
        let level = level_of(level);
        if let Some(exporter) = &logging.exporter {
            let (message, fields) = fields::message_and_fields(event);
            exporter.export(&unit, LogEntry { level, target: Some(target), message, fields });
        }
        if job.is_some_and(JobSettings::keeps_log) {
            unit.log(level, fields::logged_text(event), false);
        }
    }
}

/// What a stage or a task with no span above it goes beneath.
fn adopter_of(engine: &Engine, fields: &Fields) -> Unit {
    if fields.stage.is_some() { engine.adopt_into_job() } else { engine.adopt() }
}

/// Starts the job, the stage or the task that `fields` name, and marks `span` as its own.
fn start_unit<'a, R: LookupSpan<'a>>(
    engine: &Engine,
    span: &SpanRef<'a, R>,
    mut fields: Fields,
    above: Option<Unit>,
    traced: Traced,
) {
    let notes = fields.notes.take().unwrap_or_default();
    let trace_span = traced.span.map(|span| span as Arc<dyn TraceSpan>);
    let attempt = fields.attempt.unwrap_or(1);
    let above = || above.unwrap_or_else(|| adopter_of(engine, &fields));
    let warn_of_both = |outer: &str, inner: &str| {
        let warning = format_args!(
            "a span has both `gobblin.{outer}` and `gobblin.{inner}`; it counts as the {outer}, so give the {inner} a span of its own"
        );
        engine.diagnostics().warn_once("two units", warning);
    };
    let unit = if let Some(job) = &fields.job {
        if fields.stage.is_some() || fields.task.is_some() {
            warn_of_both("job", if fields.task.is_some() { "task" } else { "stage" });
        }
        engine.start_job(job, notes, trace_span, RunOptions::default())
    } else if let Some(stage) = &fields.stage {
        if fields.task.is_some() {
            warn_of_both("stage", "task");
        }
        above().start_stage(stage, attempt, notes, trace_span)
    } else if let Some(task) = &fields.task {
        above().start_task(task, attempt, notes, trace_span)
    } else {
        return;
    };
    span.extensions_mut().replace(Marker {
        unit: Some(unit),
        ends_with_span: true,
        was_made_in_panic: std::thread::panicking(),
        span: None,
        deferred_context: traced.deferred_context,
    });
}

/// Passes the fields of a span to the nearest job or task at or above it.
fn note_fields<'a, R: LookupSpan<'a>>(engine: &Engine, span: &SpanRef<'a, R>, fields: Fields) {
    if fields.attempt.is_some() {
        engine.diagnostics().warn_once(
            "lone attempt",
            "the field `gobblin.attempt` is ignored: give it together with `gobblin.task` or `gobblin.stage`",
        );
    }
    if let Some(notes) = fields.notes {
        let nearest = with_nearest(span.scope().next(), Unit::clone);
        nearest.unwrap_or_else(|| engine.adopt()).note(notes);
    }
}

fn apply_event(unit: &Unit, fields: &mut Fields) {
    if let Some(tally) = unit.tally() {
        tally.records_and_bytes.add(fields.records_and_bytes);
        for &(name, amount) in &fields.named {
            if let Some(cells) = tally.named(name) {
                cells.add([amount]);
            }
        }
    }
    if let Some(notes) = fields.notes.take() {
        unit.note(notes);
    }
}

/// Fails the span's job or task, as a panic is unwinding through the span.
fn fail_by_panic<'a, R: LookupSpan<'a>>(span: &SpanRef<'a, R>) {
    let unit = match span.extensions().get() {
        Some(Marker { unit: Some(unit), ends_with_span: true, was_made_in_panic: false, .. }) => unit.clone(),
        _ => return,
    };
    unit.fail(&panics::describe(unit.work().map(|work| work.started), None));
}

/// The job or task whose `#[instrument(err)]` emitted `event`, if any. The macro gives the span
/// and the event the same place in the code.
fn returned_from<S: Subscriber + for<'span> LookupSpan<'span>>(
    event: &Event<'_>,
    ctx: &Context<'_, S>,
) -> Option<Unit> {
    let of_event = event.metadata();
    if !is_bare_error(of_event) {
        return None;
    }
    let span = ctx.event_span(event)?;
    if span.metadata().file() != of_event.file() || span.metadata().line() != of_event.line() {
        return None;
    }
    span.extensions().get::<Marker>()?.unit.clone()
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for RunLayer<S> {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        if let Some(bridge) = &self.bridge {
            bridge.on_register_dispatch(dispatch);
        }
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, ctx: Context<'_, S>) {
        let metadata = attributes.metadata();
        let Some(engine) = self.engine_for(metadata) else { return };
        let is_ours = has_our_fields(metadata);
        match &self.bridge {
            Some(bridge) => bridge.look_for_rival(id, engine),
            None if !is_ours => return,
            None => {}
        }
        let Some(span) = ctx.span(id) else { return };
        if !is_ours {
            if let Some(bridge) = self.bridge() {
                bridge.start_stock_span(attributes, &span, None, &ctx);
            }
        } else if callsites::is_of_handle(metadata) {
            let traced = self.trace_unit(attributes, &span, None, !callsites::is_of_job_handle(metadata), &ctx);
            span.extensions_mut().replace(Marker {
                span: traced.span,
                deferred_context: traced.deferred_context,
                ..Marker::of_handle(None)
            });
        } else {
            self.start_span(engine, attributes, &span, &ctx);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, ctx: Context<'_, S>) {
        let Some(span) = ctx.span(id) else { return };
        let Some(engine) = self.engine_for(span.metadata()) else { return };
        if let Some(bridge) = self.bridge() {
            bridge.on_record(&span, values, &ctx);
        }
        if !has_our_fields(span.metadata()) {
            return;
        }
        let fields = Fields::read(engine, Carrier::of_span(span.metadata()), |visitor| values.record(visitor));
        if !fields.names_unit() || span.extensions().get::<Marker>().is_some() {
            return note_fields(engine, &span, fields);
        }
        let traced = Traced { span: self.bridge().and_then(|bridge| bridge.stock_span(id)), deferred_context: None };
        start_unit(engine, &span, fields, with_nearest(span.parent(), Unit::clone), traced);
        self.shortcut.forget_everywhere();
    }

    fn on_event(&self, event: &Event<'_>, ctx: Context<'_, S>) {
        let metadata = event.metadata();
        let Some(engine) = self.engine_for(metadata) else { return };
        if self.shortcut.count(event) {
            return;
        }
        let mut fails = has_our_fields(metadata) && self.count(engine, event, &ctx);
        if only_counts(metadata) {
            return;
        }
        self.log(engine, event, &ctx);
        if let Some(unit) = returned_from(event, &ctx) {
            unit.fail(&fields::logged_text(event));
            fails = true;
        }
        if !fails && *metadata.level() <= Level::WARN && !on_our_thread() {
            let unit = with_nearest(ctx.event_span(event), Unit::clone).or_else(|| engine.adopter());
            if let Some(run) = unit.as_ref().and_then(Unit::run) {
                let text = fields::logged_text(event);
                run.keep_logged(metadata.level().as_str(), engine.secrets().clean(&text, VALUE_LIMIT).into_owned());
            }
        }
        if let Some(bridge) = self.bridge() {
            bridge.on_event(event, ctx);
        }
    }

    fn on_follows_from(&self, id: &Id, follows: &Id, ctx: Context<'_, S>) {
        if let Some(bridge) = self.bridge() {
            bridge.on_follows_from(id, follows, ctx);
        }
    }

    fn on_enter(&self, id: &Id, ctx: Context<'_, S>) {
        self.shortcut.forget();
        if let Some(bridge) = self.bridge() {
            bridge.on_enter(id, ctx);
        }
    }

    fn on_exit(&self, id: &Id, ctx: Context<'_, S>) {
        self.shortcut.forget();
        if std::thread::panicking()
            && let Some(span) = ctx.span(id)
        {
            fail_by_panic(&span);
        }
        if let Some(bridge) = self.bridge() {
            bridge.on_exit(id, ctx);
        }
    }

    fn on_close(&self, id: Id, ctx: Context<'_, S>) {
        let (Some(_), Some(span)) = (self.engine(), ctx.span(&id)) else { return };
        let mut marker = None;
        if has_our_fields(span.metadata()) {
            if std::thread::panicking() {
                fail_by_panic(&span);
            }
            marker = span.extensions_mut().remove::<Marker>();
        }
        if let Some(Marker { unit: Some(unit), ends_with_span: true, .. }) = &marker {
            unit.end(Ending::Finished);
        }
        let Some(bridge) = self.bridge() else { return };
        let run = match marker {
            Some(Marker { deferred_context: Some(_), .. }) => return,
            // The exported span of a job or a task has ended with it.
            Some(_) => None,
            None if bridge.exports(&span) => {
                with_nearest(span.parent(), |unit| Some(unit.run()?.info.clone())).flatten()
            }
            None => return,
        };
        drop(span);
        closing::within(run, || bridge.close_stock_span(id, ctx));
    }

    #[allow(unsafe_code, reason = "`OpenTelemetrySpanExt` finds the stock layer by downcasting")]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: the caller's contract is passed on unchanged.
        unsafe { self.bridge.as_ref()?.downcast_raw(id) }
    }
}
