//! Hands a run to other processes, and takes up one that was handed over.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use gobblin_core::cluster::handover::{RunContext, VARIABLE};
use gobblin_core::cluster::{Placement, Step};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::lookup::current_unit;
use super::unit_span::UnitSpan;
use crate::engine::{Inherited, TraceSpan, Unit};

/// The context of the nearest task's or job's run, for its workers. See [`Handover`].
pub fn handover() -> Handover {
    Handover::of(&current_unit())
}

/// What another process needs to add its tasks to a run and its trace.
///
/// A child that gets [`Handover::envs`] joins the run by calling [`init`](crate::init). Anywhere
/// else, send the handover as text, for [`JobBuilder::join`](crate::JobBuilder::join). The
/// processes must share a history database. The text holds no secret and needs no quoting. Outside
/// a monitored run it is empty.
///
/// The end of a run that was handed over asks history for its workers, and waits for that as long
/// as `shutdown.timeout`.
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
    pub(super) fn of(unit: &Unit) -> Self {
        let mut headers = HashMap::new();
        if let Some(span) = unit.work().and_then(UnitSpan::of) {
            TraceContextPropagator::new().inject_context(&span.as_parent(), &mut headers);
        }
        let mut take = |name| headers.remove(name).unwrap_or_default();
        Self { context: unit.hand_over(take("traceparent")), tracestate: take("tracestate") }
    }

    /// The variables for a child's environment: `GOBBLIN_RUN`, and in a trace `TRACEPARENT` and `TRACESTATE`.
    pub fn envs(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let mut variables = Vec::new();
        if let Some(context) = &self.context {
            variables.push((VARIABLE, context.to_string()));
            if !context.traceparent.is_empty() {
                variables.push(("TRACEPARENT", context.traceparent.clone()));
                variables.push(("TRACESTATE", self.tracestate.clone()));
            }
        }
        variables.into_iter()
    }
}

impl fmt::Display for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.context {
            Some(context) => context.fmt(f),
            None => Ok(()),
        }
    }
}

/// The span that W3C's two headers name, if they are valid.
pub(super) fn remote_parent(traceparent: &str, tracestate: &str) -> Option<Context> {
    let headers = HashMap::from([
        ("traceparent".to_owned(), traceparent.to_owned()),
        ("tracestate".to_owned(), tracestate.to_owned()),
    ]);
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
    context.has_active_span().then_some(context)
}

/// Reads what this process was given by the one that started it, and warns of what is malformed.
pub(crate) fn inherited(environment: &Environment, step: Step, diagnostics: &Diagnostics) -> Inherited {
    let mut run = None;
    match environment.get(VARIABLE).map(str::parse::<RunContext>) {
        Some(Ok(context)) => run = Some(context),
        Some(Err(problem)) => {
            diagnostics.warn(format_args!("{VARIABLE} is ignored, so this process joins no run: {problem}"))
        }
        None => {}
    }
    let mut parent = None;
    if let Some(traceparent) = environment.get("TRACEPARENT") {
        parent = remote_parent(traceparent, environment.get("TRACESTATE").unwrap_or_default());
        if parent.is_none() {
            diagnostics.warn("TRACEPARENT is ignored: it is not of W3C's form 00-<32 hex digits>-<16 hex digits>-01");
        }
    }
    if let (None, Some(run)) = (&parent, &run) {
        parent = remote_parent(&run.traceparent, "");
    }
    let placement = Placement::of(environment, step);
    if let Some(warning) = &placement.warning {
        diagnostics.warn(warning);
    }
    let span = parent.map(|parent| Arc::new(UnitSpan::Stock(parent)) as Arc<dyn TraceSpan>);
    Inherited { run, span, placement }
}
