//! Makes the spans of handles. They are made without the macros, which a level filter could skip.

use tracing::field::Value;
use tracing::{Dispatch, Level, Metadata, Span};
use tracing_core::callsite::{Callsite, DefaultCallsite};
use tracing_core::metadata::Kind;

macro_rules! callsite {
    ($callsite:ident, $name:literal, $fields:expr) => {
        static $callsite: DefaultCallsite = {
            static METADATA: Metadata<'static> = tracing_core::metadata! {
                name: $name,
                target: "gobblin_otel",
                level: Level::INFO,
                fields: $fields,
                callsite: &$callsite,
                kind: Kind::SPAN,
            };
            DefaultCallsite::new(&METADATA)
        };
    };
}

callsite!(JOB, "job", &["gobblin.job"]);
callsite!(STAGE, "stage", &["gobblin.stage", "gobblin.attempt"]);
callsite!(TASK, "task", &["gobblin.task", "gobblin.attempt"]);

/// What a job is made of.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Stage,
    Task,
}

/// Whether a handle made the span, and so starts and ends its job, stage or task.
pub(super) fn is_of_handle(metadata: &Metadata<'_>) -> bool {
    [&TASK, &STAGE, &JOB].iter().any(|callsite| callsite.metadata().callsite() == metadata.callsite())
}

pub(super) fn is_of_job_handle(metadata: &Metadata<'_>) -> bool {
    JOB.metadata().callsite() == metadata.callsite()
}

/// `dispatch` must be the current one.
pub(super) fn job(dispatch: &Dispatch, name: &str) -> Span {
    let metadata = announce(&JOB, dispatch);
    Span::new(metadata, &metadata.fields().value_set_all(&[Some(&name as &dyn Value)]))
}

/// `dispatch` must be the current one.
pub(super) fn part(dispatch: &Dispatch, part: Part, parent: &Span, name: &str, attempt: u32) -> Span {
    let callsite = match part {
        Part::Stage => &STAGE,
        Part::Task => &TASK,
    };
    let metadata = announce(callsite, dispatch);
    let values = [Some(&name as &dyn Value), (attempt > 1).then_some(&attempt as &dyn Value)];
    Span::child_of(parent, metadata, &metadata.fields().value_set_all(&values))
}

/// Lets each layer's own filter decide for itself. A global filter's verdict is ignored.
fn announce(callsite: &'static DefaultCallsite, dispatch: &Dispatch) -> &'static Metadata<'static> {
    callsite.interest();
    dispatch.enabled(callsite.metadata());
    callsite.metadata()
}

/// Whether a plain job span at INFO, in the module `target`, would reach the layers of `dispatch`.
pub(crate) fn would_pass(dispatch: &Dispatch, target: &str) -> bool {
    let fields = tracing::field::FieldSet::new(&["gobblin.job"], JOB.metadata().callsite());
    let probe = Metadata::new("job", target, Level::INFO, None, None, Some(target), fields, Kind::SPAN.hint());
    tracing::level_filters::STATIC_MAX_LEVEL >= Level::INFO && dispatch.enabled(&probe)
}
