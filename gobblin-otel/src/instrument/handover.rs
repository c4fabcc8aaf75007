//! Hands a run to other processes, and takes up one that was handed over.

use std::collections::HashMap;
use std::fmt;

use gobblin_core::cluster::Placement;
use gobblin_core::cluster::handover::{RunContext, VARIABLE};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;

use crate::engine::Unit;

/// The context of the nearest task's or job's run, for its workers. See [`Handover`].
pub fn handover() -> Handover {
    Handover::of(crate::instrument::layer::current_unit().as_ref())
}

/// What another process needs to add its tasks to a run and its trace.
///
/// A child that gets [`Handover::envs`] joins the run by calling [`init`](crate::init). Anywhere
/// else, send the handover as text, for [`JobBuilder::join`](crate::JobBuilder::join). The
/// processes must share a history database. The text holds no secret and needs no quoting. Outside
/// a monitored run it is empty.
///
/// The end of a run that was handed over waits up to two seconds for history, to learn of its workers.
///
/// ```no_run
/// gobblin_otel::job("orders").run(|job| {
///     std::process::Command::new("./load").arg("part-0").envs(job.handover().envs()).status()
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Handover {
    context: Option<RunContext>,
    tracestate: String,
}

impl Handover {
    pub(crate) fn of(unit: Option<&Unit>) -> Self {
        let mut headers = HashMap::new();
        if let Some(trace) = unit.and_then(|unit| unit.work()?.trace.as_ref()) {
            TraceContextPropagator::new().inject_context(trace, &mut headers);
        }
        let mut take = |name| headers.remove(name).unwrap_or_default();
        let run = unit.and_then(Unit::run).filter(|run| !run.settings.disabled);
        Self { context: run.map(|run| run.hand_over(take("traceparent"))), tracestate: take("tracestate") }
    }

    /// The variables for a child's environment: `GOBBLIN_RUN`, and in a trace `TRACEPARENT` and `TRACESTATE`.
    pub fn envs(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let traced = self.context.as_ref().filter(|context| !context.traceparent.is_empty());
        let of_trace = traced
            .map(|context| [("TRACEPARENT", context.traceparent.clone()), ("TRACESTATE", self.tracestate.clone())]);
        self.context
            .as_ref()
            .map(|context| (VARIABLE, context.to_string()))
            .into_iter()
            .chain(of_trace.into_iter().flatten())
    }
}

impl fmt::Display for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.context.iter().try_for_each(|context| context.fmt(f))
    }
}

/// The span that W3C's two headers name, if they are valid.
pub(crate) fn remote_parent(traceparent: &str, tracestate: &str) -> Option<Context> {
    let headers = HashMap::from(
        [("traceparent", traceparent), ("tracestate", tracestate)]
            .map(|(name, value)| (name.to_owned(), value.to_owned())),
    );
    Some(TraceContextPropagator::new().extract_with_context(&Context::new(), &headers))
        .filter(TraceContextExt::has_active_span)
}

/// What this process was given by the one that started it.
#[derive(Default)]
pub(crate) struct Inherited {
    pub run: Option<RunContext>,
    pub trace: Option<Context>,
    pub placement: Placement,
}

impl Inherited {
    pub fn read(environment: &Environment, diagnostics: &Diagnostics) -> Self {
        let warn = |problem: &&str| {
            diagnostics.warn(format_args!("{VARIABLE} is ignored, so this process joins no run: {problem}"))
        };
        let run = environment.get(VARIABLE).and_then(|text| text.parse::<RunContext>().inspect_err(warn).ok());
        let given = environment
            .get("TRACEPARENT")
            .map(|text| remote_parent(text, environment.get("TRACESTATE").unwrap_or_default()));
        if let Some(None) = given {
            diagnostics.warn("TRACEPARENT is ignored: it is not of W3C's form 00-<32 hex digits>-<16 hex digits>-01");
        }
        let placement = Placement::of(environment);
        placement.warning.iter().for_each(|warning| diagnostics.warn(warning));
        Self { trace: given.flatten().or_else(|| remote_parent(&run.as_ref()?.traceparent, "")), run, placement }
    }
}
