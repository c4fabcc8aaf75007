//! Starts the job, stage or task of a span, and ends that of a plain span.

use std::sync::Arc;

use gobblin_core::totals::Ending;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::fields::{self, Fields};
use super::filter::{has_our_fields, is_bare_error, is_bare_return};
use crate::engine::{Engine, JoinReason, Joining, RunOptions, TraceSpan, Unit};
use crate::instrument::callsites;
use crate::instrument::marker::{Marker, with_nearest};
use crate::instrument::panics;
use crate::instrument::plain_span::PlainSpan;
use crate::instrument::unit_span::UnitSpan;

/// The exported span of a job, a stage or a task.
#[derive(Default)]
pub(super) struct Traced {
    pub span: Option<Arc<UnitSpan>>,
    pub is_deferred: bool,
}

/// What a stage or a task with no span above it goes beneath.
pub(super) fn adopter_of(engine: &Engine, fields: &Fields) -> Unit {
    let adopter = if fields.stage.is_some() { engine.adopt_into_job() } else { engine.adopt() };
    match &adopter {
        Unit::Orphan(_) => engine.note_stray_task(),
        Unit::Job(run) if fields.stage.is_none() => run.warn_if_stage_is_unknown(),
        _ => {}
    }
    adopter
}

/// Starts the job, the stage or the task that `fields` name, and marks `span` as its own.
pub(super) fn start_unit<'a, R: LookupSpan<'a>>(
    engine: &Engine,
    span: &SpanRef<'a, R>,
    mut fields: Fields,
    above: Option<Unit>,
    traced: Traced,
    plain: Option<PlainSpan>,
) {
    let notes = fields.notes.take().unwrap_or_default();
    if fields.job.is_none() {
        warn_of_ignored_options(engine, &fields);
    }
    let options = fields.options.take();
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
        let inherited = engine.services.inherited.run.as_ref().filter(|_| fields.joins_inherited);
        let joining = inherited.map(|run| Joining::new(&engine.services, run.clone(), JoinReason::Asked));
        let outer = with_nearest(span.parent(), |unit| unit.run().cloned()).flatten();
        let package_version = callsites::package_version(span.metadata());
        let options = RunOptions { joining, outer, package_version, ..*options.unwrap_or_default() };
        engine.start_job(job, notes, trace_span, options)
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
    if plain.is_some()
        && let Some(work) = unit.work()
    {
        work.mark_as_plain_span();
    }
    span.extensions_mut().replace(Marker { unit: Some(unit), plain, span: None, is_deferred: traced.is_deferred });
}

fn warn_of_ignored_options(engine: &Engine, fields: &Fields) {
    if fields.options.is_some() {
        engine.diagnostics().warn_once(
            "lone label",
            "a label or a partition is ignored: give it together with `gobblin.job`, as it cannot change once the run has started",
        );
    }
}

/// Passes the fields of a span to the nearest job or task at or above it.
pub(super) fn note_fields<'a, R: LookupSpan<'a>>(engine: &Engine, span: &SpanRef<'a, R>, fields: Fields) {
    warn_of_ignored_options(engine, &fields);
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

pub(super) fn apply_event(unit: &Unit, fields: &mut Fields) {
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

pub(super) fn enter<'a, R: LookupSpan<'a>>(span: &SpanRef<'a, R>) {
    if has_our_fields(span.metadata())
        && let Some(Marker { plain: Some(plain), .. }) = span.extensions_mut().get_mut()
    {
        plain.enter(&span.id());
    }
}

pub(super) fn exit<'a, R: LookupSpan<'a>>(span: &SpanRef<'a, R>) {
    if !has_our_fields(span.metadata()) {
        return;
    }
    let mut extensions = span.extensions_mut();
    let Some(Marker { unit: Some(unit), plain: Some(plain), .. }) = extensions.get_mut() else { return };
    plain.exit(&span.id());
    if is_unwinding_through(plain) {
        let unit = unit.clone();
        drop(extensions);
        fail_by_panic(&unit);
    }
}

/// Ends the job, stage or task of a span that has closed, if that is a plain one.
pub(super) fn close(marker: Marker) {
    let Marker { unit: Some(unit), plain: Some(plain), .. } = marker else { return };
    if is_unwinding_through(&plain) {
        fail_by_panic(&unit);
    }
    unit.note_evidence(plain.evidence());
    unit.end(Ending::Finished);
}

fn is_unwinding_through(plain: &PlainSpan) -> bool {
    std::thread::panicking() && !plain.was_made_in_panic
}

fn fail_by_panic(unit: &Unit) {
    unit.fail(&panics::describe(unit.work().map(|work| work.started), None));
}

/// Takes the result of a job, a stage or a task from the event of its `#[instrument(err)]` or `#[instrument(ret)]`.
/// Returns whether `event` has failed one.
pub(super) fn take_result<S>(event: &Event<'_>, ctx: &Context<'_, S>) -> bool
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    let of_event = event.metadata();
    if !is_bare_error(of_event) && !is_bare_return(of_event) {
        return false;
    }
    let Some(span) = ctx.event_span(event) else { return false };
    // The macro gives the span and the event the same place in the code.
    if span.metadata().file() != of_event.file() || span.metadata().line() != of_event.line() {
        return false;
    }
    let mut extensions = span.extensions_mut();
    let Some(Marker { unit: Some(unit), plain: Some(plain), .. }) = extensions.get_mut() else { return false };
    plain.has_returned = true;
    let unit = unit.clone();
    drop(extensions);
    let error = if is_bare_error(of_event) { Some(fields::logged_text(event)) } else { fields::returned_error(event) };
    let Some(error) = error else { return false };
    unit.fail(&error);
    true
}
