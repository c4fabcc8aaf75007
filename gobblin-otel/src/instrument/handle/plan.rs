//! Starts the job, stage or task of a handle.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use gobblin_core::cluster::Slots;
use gobblin_core::cluster::handover::RunContext;
use tracing::dispatcher::{self, DefaultGuard};
use tracing::{Dispatch, Span};
use tracing_subscriber::registry::{LookupSpan, Registry};

use crate::engine::{Engine, JoinReason, Joining, Notes, RunOptions, TraceSpan, Unit};
use crate::instrument::callsites::{self, Part};
use crate::instrument::early_job;
use crate::instrument::handover::remote_parent;
use crate::instrument::layer::LayerFilter;
use crate::instrument::lookup::{engine_of, make_current, nearest_unit};
use crate::instrument::marker::Marker;
use crate::instrument::outcome::describe;
use crate::instrument::render::render;
use crate::instrument::scope::{Scope, Scoped};
use crate::instrument::unit_span::UnitSpan;

/// Starts a unit with the exported span that the layer has made for `span`, and marks `span` as the unit's.
fn start_unit(dispatch: &Dispatch, span: Span, start: impl FnOnce(Option<Arc<dyn TraceSpan>>) -> Unit) -> Scope {
    let stored = span.id().and_then(|id| dispatch.downcast_ref::<Registry>()?.span(&id));
    let Some(stored) = stored else { return Scope { span, unit: start(None) } };
    let mut traced = stored.extensions_mut().get_mut::<Marker>().and_then(|marker| marker.span.take());
    if traced.is_none() {
        // The subscriber may have an OpenTelemetry layer of its own, whose trace the run is then in.
        if dispatch.downcast_ref::<LayerFilter>().is_some_and(LayerFilter::makes_traces) {
            // Entering has that layer start the span. Asking first might have ours do it.
            span.in_scope(|| ());
        }
        let context = tracing_opentelemetry::get_otel_context(&stored.id(), dispatch);
        traced = context.map(|context| Arc::new(UnitSpan::Stock(context)));
    }
    let unit = start(traced.map(|span| span as Arc<dyn TraceSpan>));
    let mut extensions = stored.extensions_mut();
    match extensions.get_mut::<Marker>() {
        Some(marker) => marker.unit = Some(unit.clone()),
        None => extensions.insert(Marker { unit: Some(unit.clone()), ..Marker::default() }),
    }
    Scope { span, unit }
}

/// A job, a stage or a task that is about to start.
pub(super) struct Plan {
    name: String,
    /// The subscriber that the job was made under. Its tasks use it on whatever thread they run.
    dispatch: Dispatch,
    notes: Notes,
    kind: Kind,
}

enum Kind {
    Job(Box<JobPlan>),
    Part { part: Part, parent_span: Span, parent: Unit, attempt: u32 },
}

#[derive(Default)]
struct JobPlan {
    /// The run to join as a worker.
    joins: Option<RunContext>,
    /// The span to go beneath, if that is not the one that the process has inherited.
    parent_in_trace: Option<opentelemetry::Context>,
    /// The name of the worker's share, and its attempt.
    share: Option<(String, u32)>,
    options: RunOptions,
}

impl Plan {
    pub fn job(name: impl Display) -> Self {
        Self {
            name: render(format_args!("{name}")),
            dispatch: dispatcher::get_default(Dispatch::clone),
            notes: Notes::default(),
            kind: Kind::Job(Box::default()),
        }
    }

    pub fn part(part: Part, parent: &Scope, name: impl Display) -> Self {
        Self {
            name: render(format_args!("{name}")),
            dispatch: parent.span.with_subscriber(|(_, dispatch)| dispatch.clone()).unwrap_or_else(Dispatch::none),
            notes: Notes::default(),
            kind: Kind::Part { part, parent_span: parent.span.clone(), parent: parent.unit.clone(), attempt: 1 },
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The engine, unless there is none or this process is a forked child.
    fn engine(&self) -> Option<&Engine> {
        let engine = engine_of(&self.dispatch)?;
        (!engine.warn_if_forked()).then_some(engine)
    }

    fn warn_once(&self, topic: &str, warning: impl Display) {
        if let Some(engine) = self.engine() {
            engine.diagnostics().warn_once(topic, warning);
        }
    }

    fn change_job(mut self, change: impl FnOnce(&mut JobPlan)) -> Self {
        if let Kind::Job(job) = &mut self.kind {
            change(job);
        }
        self
    }

    pub fn attempt(mut self, number: u32) -> Self {
        if number == 0 {
            let warning = "attempt 0 counts as attempt 1, which then cannot replace it; number attempts from 1";
            self.warn_once("gobblin.attempt", warning);
        }
        if let Kind::Part { attempt, .. } = &mut self.kind {
            *attempt = number.max(1);
        }
        self
    }

    pub fn join(self, handover: &str) -> Self {
        if handover.trim().is_empty() {
            return self;
        }
        match handover.parse::<RunContext>() {
            Ok(context) => self.change_job(|job| {
                job.parent_in_trace = remote_parent(&context.traceparent, "");
                job.joins = Some(context);
            }),
            Err(problem) => {
                let warning =
                    format_args!("the handover is ignored, so `{}` gets a run of its own: {problem}", self.name);
                self.warn_once("handover", warning);
                self
            }
        }
    }

    pub fn join_inherited(self) -> Self {
        let inherited = self.engine().and_then(|engine| engine.services.inherited.run.clone());
        self.change_job(|job| {
            job.parent_in_trace = None;
            job.joins = inherited;
        })
    }

    pub fn worker(self, share: impl Display, attempt: u32) -> Self {
        self.change_job(|job| job.share = Some((render(format_args!("{share}")), attempt.max(1))))
    }

    pub fn backfill(self, backfill: bool) -> Self {
        self.change_job(|job| job.options.backfill = backfill)
    }

    pub fn label(self, key: &str, value: impl Display) -> Self {
        self.change_job(|job| job.options.labels.push((key.to_owned(), render(format_args!("{value}")))))
    }

    pub fn partition(self, partition: impl Display) -> Self {
        self.change_job(|job| job.options.partition = Some(render(format_args!("{partition}"))))
    }

    pub fn property(mut self, key: &str, value: impl Display) -> Self {
        if let Some(engine) = self.engine() {
            let (key, value) = engine.secrets().property(key, &render(format_args!("{value}")));
            self.notes.properties.insert(key, value);
        }
        self
    }

    pub fn notes(self, notes: Notes) -> Self {
        Self { notes, ..self }
    }

    fn make_current(&self) -> Option<DefaultGuard> {
        make_current(&self.dispatch)
    }

    /// Starts the job or task. Its subscriber must be the current one.
    pub fn start(self) -> Scope {
        let Self { name, dispatch, notes, kind } = self;
        let Some(engine) = engine_of(&dispatch).filter(|engine| !engine.warn_if_forked()) else {
            // Without a monitor the span still serves the log.
            let span = match &kind {
                Kind::Part { part: Part::Stage, parent_span, .. } => {
                    tracing::info_span!(parent: parent_span, "stage", gobblin.stage = name)
                }
                Kind::Part { parent_span, .. } => tracing::info_span!(parent: parent_span, "task", gobblin.task = name),
                Kind::Job(_) => {
                    early_job::remember(&name);
                    tracing::info_span!("job", gobblin.job = name)
                }
            };
            return Scope { span, unit: Unit::Unmonitored };
        };
        match kind {
            Kind::Part { part, parent_span, parent, attempt } => {
                let span = callsites::part(&dispatch, part, &parent_span, &name, attempt);
                start_unit(&dispatch, span, |traced| match part {
                    Part::Stage => parent.start_stage(&name, attempt, notes, traced),
                    Part::Task => parent.start_task(&name, attempt, notes, traced),
                })
            }
            Kind::Job(plan) => {
                let JobPlan { joins, parent_in_trace, share, options } = *plan;
                let joining = joins.map(|context| match share {
                    Some((share, attempt)) => {
                        Joining { slots: Slots::named(&share, attempt, &context), context, reason: JoinReason::Asked }
                    }
                    None => Joining::new(&engine.services, context, JoinReason::Asked),
                });
                let parent_is_current = parent_in_trace.map(opentelemetry::Context::attach);
                let span = callsites::job(&dispatch, &name);
                drop(parent_is_current);
                let above = span.id().and_then(|id| nearest_unit(&dispatch, &id));
                let options = RunOptions { joining, outer: above.and_then(|unit| unit.run().cloned()), ..options };
                start_unit(&dispatch, span, |traced| engine.start_job(&name, notes, traced, options)).with_run_id()
            }
        }
    }

    pub fn run<T, E: Display>(self, work: impl FnOnce(Scope) -> Result<T, E>) -> Result<T, E> {
        let _subscriber = self.make_current();
        let scope = self.start();
        scope.run(|| work(scope.clone()), describe)
    }

    pub fn run_async<W, F, E: Display>(self, work: W) -> Planned<W, F, fn(&E) -> String> {
        Planned { running: None, unstarted: Some((self, work, describe)) }
    }
}

pin_project_lite::pin_project! {
    /// The future of `run_async`, which starts its work at the first poll.
    pub(super) struct Planned<W, F, D> {
        #[pin]
        running: Option<Scoped<F, D>>,
        unstarted: Option<(Plan, W, D)>,
    }

    impl<W, F, D> PinnedDrop for Planned<W, F, D> {
        fn drop(this: Pin<&mut Self>) {
            if let Some((plan, _, _)) = this.project().unstarted.take() {
                let _subscriber = plan.make_current();
                Scope::cancel_unstarted(|| plan.start());
            }
        }
    }
}

impl<T, E, W, F, D> Future for Planned<W, F, D>
where
    E: Display,
    W: FnOnce(Scope) -> F,
    F: Future<Output = Result<T, E>>,
    D: FnOnce(&E) -> String,
{
    type Output = Result<T, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((plan, work, describe)) = this.unstarted.take() {
            let _subscriber = plan.make_current();
            let scope = plan.start();
            let future = scope.step(|| work(scope.clone()));
            this.running.set(Some(scope.run_async(future, describe)));
        }
        match this.running.as_pin_mut() {
            Some(running) => running.poll(cx),
            None => Poll::Pending,
        }
    }
}
