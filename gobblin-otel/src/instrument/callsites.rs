//! Makes the spans of attributes and handles. They are made without `span!`, which a level filter could skip.

use tracing::field::{Value, ValueSet};
use tracing::{Dispatch, Level, Metadata, Span};
use tracing_core::callsite::{Callsite, DefaultCallsite};
use tracing_core::metadata::Kind;

/// A `&'static DefaultCallsite` for spans with this name, target and fields.
#[doc(hidden)]
#[macro_export]
macro_rules! __callsite {
    ($name:expr, $target:expr, $fields:expr) => {{
        use $crate::__private::tracing_core as core;
        static CALLSITE: core::callsite::DefaultCallsite = {
            static METADATA: core::Metadata<'static> = core::metadata! {
                name: $name,
                target: $target,
                level: core::Level::INFO,
                fields: $fields,
                callsite: &CALLSITE,
                kind: core::Kind::SPAN,
            };
            core::callsite::DefaultCallsite::new(&METADATA)
        };
        &CALLSITE
    }};
}

/// The call site of an attribute. `Call::start` gives the values in the same order.
#[doc(hidden)]
#[macro_export]
macro_rules! __attribute_callsite {
    ($name:literal, "gobblin.job" $(, $field:literal)*) => {
        $crate::__callsite!(
            $name,
            module_path!(),
            &["gobblin.job", "gobblin.attempt", "gobblin.join_inherited", "gobblin.outcome" $(, $field)*, "gobblin.job.id"]
        )
    };
    ($name:literal, $unit:literal $(, $field:literal)*) => {
        $crate::__callsite!(
            $name,
            module_path!(),
            &[$unit, "gobblin.attempt", "gobblin.join_inherited", "gobblin.outcome" $(, $field)*]
        )
    };
}

/// A field that never has a value, and that tells an attribute's span from a plain one.
const ATTRIBUTE_FIELD: &str = "gobblin.outcome";

/// The field of a job's span that gets the run's id once that has started, for other layers to print.
pub(super) const RUN_ID_FIELD: &str = "gobblin.job.id";

static JOB: &DefaultCallsite = __callsite!("job", "gobblin_otel", &["gobblin.job", RUN_ID_FIELD]);
static STAGE: &DefaultCallsite = __callsite!("stage", "gobblin_otel", &["gobblin.stage", "gobblin.attempt"]);
static TASK: &DefaultCallsite = __callsite!("task", "gobblin_otel", &["gobblin.task", "gobblin.attempt"]);

/// What a job is made of.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Stage,
    Task,
}

/// Whether a handle made the span, and so starts and ends its job, stage or task.
pub(super) fn is_of_handle(metadata: &Metadata<'_>) -> bool {
    [TASK, STAGE, JOB].iter().any(|callsite| callsite.metadata().callsite() == metadata.callsite())
}

pub(super) fn is_of_job_handle(metadata: &Metadata<'_>) -> bool {
    JOB.metadata().callsite() == metadata.callsite()
}

/// Whether an attribute made the span. The layer starts its job, stage or task, and the attribute ends that.
pub(super) fn is_of_attribute(metadata: &Metadata<'_>) -> bool {
    metadata.fields().field(ATTRIBUTE_FIELD).is_some()
}

/// The version of the package in which a job's attribute stands. It is the end of the name of a field that never has
/// a value, so it shows in no log.
pub(super) fn package_version(metadata: &'static Metadata<'static>) -> Option<&'static str> {
    metadata.fields().iter().find_map(|field| field.name().strip_prefix("gobblin.package."))
}

/// `dispatch` must be the current one.
pub(super) fn job(dispatch: &Dispatch, name: &str) -> Span {
    consult_filters(JOB, dispatch);
    Span::new(JOB.metadata(), &value_set(JOB.metadata(), &[Some(&name), None]))
}

/// `dispatch` must be the current one.
pub(super) fn part(dispatch: &Dispatch, part: Part, parent: &Span, name: &str, attempt: u32) -> Span {
    let callsite = match part {
        Part::Stage => STAGE,
        Part::Task => TASK,
    };
    consult_filters(callsite, dispatch);
    let values = [Some(&name as &dyn Value), (attempt > 1).then_some(&attempt as &dyn Value)];
    Span::child_of(parent, callsite.metadata(), &value_set(callsite.metadata(), &values))
}

/// Lets each layer's own filter decide on the next span for itself. Returns whether the subscriber as a whole wants it.
pub(super) fn consult_filters(callsite: &'static DefaultCallsite, dispatch: &Dispatch) -> bool {
    let is_of_interest = !callsite.interest().is_never();
    dispatch.enabled(callsite.metadata()) && is_of_interest
}

/// The values of a span, one for each of its fields.
///
/// `Span::new` and `Attributes::new` are documented, but the way to make their argument is not. It is the call that
/// `span!` expands to in every user's crate, so no release of `tracing` 0.1 can change it.
pub(super) fn value_set<'a>(metadata: &'static Metadata<'static>, values: &'a [Option<&'a dyn Value>]) -> ValueSet<'a> {
    metadata.fields().value_set_all(values)
}

/// Whether a plain job span at INFO, in the module `target`, would reach the layers of `dispatch`.
pub(crate) fn would_pass(dispatch: &Dispatch, target: &str) -> bool {
    let fields = tracing::field::FieldSet::new(&["gobblin.job"], JOB.metadata().callsite());
    let probe = Metadata::new("job", target, Level::INFO, None, None, Some(target), fields, Kind::SPAN.hint());
    tracing::level_filters::STATIC_MAX_LEVEL >= Level::INFO && dispatch.enabled(&probe)
}
