//! The `tracing` layer, which turns spans into jobs, stages and tasks, and events into their counts.

mod bridge;
mod fields;
mod filter;
mod global_filter;
mod shortcut;
mod stand_in;
mod twin;
mod units;
mod verdicts;

use std::sync::Arc;

use gobblin_core::model::JobSettings;
use gobblin_core::support::sync::on_our_thread;
use gobblin_core::support::text::VALUE_LIMIT;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_log::NormalizeEvent;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use self::bridge::Bridge;
pub(crate) use self::bridge::Tracing;
use self::fields::{Carrier, Fields};
use self::filter::has_our_fields;
pub(crate) use self::filter::{LayerFilter, only_counts};
use self::global_filter::{GlobalFilterCheck, check_static_level};
use self::shortcut::Shortcut;
use self::units::{Traced, adopter_of, apply_event, note_fields, start_unit};
use super::logging::{LogEntry, Logging, level_of};
use super::marker::{Marker, with_nearest};
use super::plain_span::{self, PlainSpan};
use super::unit_span::UnitSpan;
use super::{callsites, closing};
use crate::engine::{Engine, Unit};

/// Whose subscriber the layer goes into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Host {
    Ours,
    Theirs,
}

/// The layer, with its own filter. Without an engine it does nothing.
pub(crate) fn new<S>(
    engine: Option<Arc<Engine>>,
    tracing: Option<Tracing>,
    logging: Option<Arc<Logging>>,
    host: Host,
) -> impl Layer<S> + Send + Sync
where
    S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
{
    let bridge = tracing.zip(engine.as_ref()).and_then(|(tracing, engine)| Bridge::new(tracing, engine));
    let exported = bridge.as_ref().map(|bridge| bridge.filter.clone());
    let mut global_filter = None;
    if let Some(engine) = &engine {
        check_static_level(engine.diagnostics());
        if host == Host::Theirs {
            global_filter = Some(GlobalFilterCheck::new(engine.services.diagnostics.clone()));
        }
    }
    let twin = bridge.as_ref().map(Bridge::twin);
    let shortcut = Shortcut::new();
    let layer = RunLayer { engine: engine.clone(), bridge, logging: logging.clone(), shortcut, global_filter };
    layer.and_then(twin).with_filter(LayerFilter { engine, logging, exported })
}

struct RunLayer<S> {
    engine: Option<Arc<Engine>>,
    bridge: Option<Bridge<S>>,
    logging: Option<Arc<Logging>>,
    shortcut: Shortcut,
    global_filter: Option<GlobalFilterCheck>,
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
        if may_defer && let Some(deferred) = bridge.start_deferred_span(attributes, &span.id(), parent.as_ref(), ctx) {
            return Traced { span: Some(deferred), is_deferred: true };
        }
        bridge.start_span(attributes, &span.id(), parent, ctx);
        Traced { span: bridge.stock_span(&span.id()), is_deferred: false }
    }

    /// Handles any new span.
    fn take_span(&self, attributes: &Attributes<'_>, id: &Id, ctx: &Context<'_, S>) {
        let metadata = attributes.metadata();
        let Some(engine) = self.engine_for(metadata) else { return };
        if let Some(bridge) = &self.bridge {
            bridge.look_for_second_layer(id, ctx, engine.diagnostics());
        }
        if !has_our_fields(metadata) {
            if let Some(bridge) = self.bridge() {
                bridge.start_span(attributes, id, None, ctx);
            }
            return;
        }
        let Some(span) = ctx.span(id) else { return };
        plain_span::note_work();
        if callsites::is_of_handle(metadata) {
            let traced = self.trace_unit(attributes, &span, None, !callsites::is_of_job_handle(metadata), ctx);
            let marker = Marker { span: traced.span, is_deferred: traced.is_deferred, ..Marker::default() };
            span.extensions_mut().replace(marker);
        } else {
            self.start_span(engine, attributes, &span, ctx);
        }
    }

    /// Handles a new span that has some of our fields, and that no handle has made.
    fn start_span(&self, engine: &Engine, attributes: &Attributes<'_>, span: &SpanRef<'_, S>, ctx: &Context<'_, S>) {
        let fields = Fields::read(engine, Carrier::of_span(span.metadata()), |visitor| attributes.record(visitor));
        let plain = (!callsites::is_of_attribute(span.metadata())).then(PlainSpan::new);
        if fields.job.is_some() {
            let traced = self.trace_unit(attributes, span, None, false, ctx);
            return start_unit(engine, span, fields, None, traced, plain);
        }
        if !fields.names_unit() {
            if let Some(bridge) = self.bridge() {
                bridge.start_span(attributes, &span.id(), None, ctx);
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
        start_unit(engine, span, fields, Some(above), traced, plain);
    }

    /// Applies an event's `gobblin.*` fields. Returns whether they told of an error.
    fn count(&self, engine: &Engine, event: &Event<'_>, ctx: &Context<'_, S>) -> bool {
        let mut fields = Fields::read(engine, Carrier::Event, |visitor| event.record(visitor));
        let fails = fields.notes.as_ref().is_some_and(|notes| notes.error.is_some());
        if fields.notes.is_some() {
            plain_span::note_work();
        }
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

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for RunLayer<S> {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        if let Some(bridge) = &self.bridge {
            bridge.on_register_dispatch(dispatch);
        }
        if let Some(check) = &self.global_filter {
            check.watch(dispatch);
        }
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, ctx: Context<'_, S>) {
        verdicts::preserve(attributes.metadata(), || self.take_span(attributes, id, &ctx));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, ctx: Context<'_, S>) {
        let Some(span) = ctx.span(id) else { return };
        let Some(engine) = self.engine_for(span.metadata()) else { return };
        // The engine has made that id, and exported spans get it from there.
        if values.len() == 1 && span.fields().field(callsites::RUN_ID_FIELD).is_some_and(|id| values.contains(&id)) {
            return;
        }
        if let Some(bridge) = self.bridge() {
            bridge.on_record(id, span.metadata(), values, &ctx);
        }
        if !has_our_fields(span.metadata()) {
            return;
        }
        plain_span::note_work();
        let fields = Fields::read(engine, Carrier::of_span(span.metadata()), |visitor| values.record(visitor));
        if !fields.names_unit() || span.extensions().get::<Marker>().is_some() {
            return note_fields(engine, &span, fields);
        }
        let traced = Traced { span: self.bridge().and_then(|bridge| bridge.stock_span(id)), is_deferred: false };
        let above = with_nearest(span.parent(), Unit::clone);
        start_unit(engine, &span, fields, above, traced, Some(PlainSpan::named_later()));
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
        fails |= units::take_result(event, &ctx);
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
        let (Some(_), Some(span)) = (self.engine(), ctx.span(id)) else { return };
        units::enter(&span);
        if let Some(bridge) = self.bridge() {
            bridge.stock.on_enter(id, ctx.clone());
        }
    }

    fn on_exit(&self, id: &Id, ctx: Context<'_, S>) {
        self.shortcut.forget();
        let (Some(_), Some(span)) = (self.engine(), ctx.span(id)) else { return };
        units::exit(&span);
        if let Some(bridge) = self.bridge() {
            bridge.stock.on_exit(id, ctx.clone());
        }
    }

    fn on_close(&self, id: Id, ctx: Context<'_, S>) {
        let (Some(_), Some(span)) = (self.engine(), ctx.span(&id)) else { return };
        let mut marker = None;
        if has_our_fields(span.metadata()) {
            marker = span.extensions_mut().remove::<Marker>();
        }
        let Some(bridge) = self.bridge() else {
            return marker.into_iter().for_each(units::close);
        };
        match marker {
            // A stand-in that was never entered passes on what it holds only now.
            Some(marker) if marker.is_deferred => {
                bridge.stock.on_close(id, ctx.clone());
                units::close(marker);
            }
            // A run may wait for the process's exit, and the stock layer would end its span now.
            Some(marker) if matches!(marker.unit, Some(Unit::Job(_))) => {
                units::close(marker);
                stand_in::keep_open(|| bridge.stock.on_close(id, ctx.clone()));
            }
            // The engine ends the exported span of a stage or a task, before the stock layer would.
            Some(marker) => {
                units::close(marker);
                bridge.stock.on_close(id, ctx.clone());
            }
            None if bridge.exports(span.metadata()) => {
                let run = with_nearest(span.parent(), |unit| Some(unit.run()?.info.clone())).flatten();
                closing::within(run, || bridge.stock.on_close(id, ctx.clone()));
            }
            None => bridge.stock.on_close(id, ctx.clone()),
        }
    }
}
