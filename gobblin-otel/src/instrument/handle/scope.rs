//! Starts the job or task of a handle, runs its closure or future, and ends it.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use gobblin_core::cluster::Slots;
use gobblin_core::cluster::handover::RunContext;
use gobblin_core::support::text;
use gobblin_core::totals::Ending;
use tracing::dispatcher::{self, DefaultGuard};
use tracing::{Dispatch, Span};
use tracing_subscriber::registry::{LookupSpan, Registry};

use crate::engine::{Engine, JoinReason, Joining, Notes, RunOptions, TraceSpan, Unit};
use crate::instrument::callsites::Part;
use crate::instrument::counter::Counter;
use crate::instrument::handover::{Handover, remote_parent};
use crate::instrument::lookup::engine_of;
use crate::instrument::marker::Marker;
use crate::instrument::render::render;
use crate::instrument::unit_span::UnitSpan;
use crate::instrument::{callsites, panics};

/// The subscriber that a job was made under. Its tasks use it on whatever thread they run.
struct JobSubscriber {
    dispatch: Dispatch,
    engine: Arc<Engine>,
}

impl JobSubscriber {
    fn current() -> Option<Arc<Self>> {
        dispatcher::get_default(|dispatch| {
            Some(Arc::new(Self { engine: engine_of(dispatch)?.clone(), dispatch: dispatch.clone() }))
        })
    }

    /// Makes it this thread's subscriber, unless it is: a scoped one slows every thread's events.
    fn make_current(&self) -> Option<DefaultGuard> {
        let is_current = dispatcher::get_default(|dispatch| {
            engine_of(dispatch).is_some_and(|engine| Arc::ptr_eq(engine, &self.engine))
        });
        (!is_current).then(|| dispatcher::set_default(&self.dispatch))
    }

    /// Starts a unit with the exported span that the layer has made for `span`, and marks `span` as the unit's.
    fn start_unit(&self, span: &Span, start: impl FnOnce(Option<Arc<dyn TraceSpan>>) -> Unit) -> Unit {
        let stored = span.id().and_then(|id| self.dispatch.downcast_ref::<Registry>()?.span(&id));
        let Some(stored) = stored else { return start(None) };
        let mut traced = stored.extensions_mut().get_mut::<Marker>().and_then(|marker| marker.span.take());
        if traced.is_none() {
            // The subscriber may have an OpenTelemetry layer of its own, whose trace the run is then in.
            let context = tracing_opentelemetry::get_otel_context(&stored.id(), &self.dispatch);
            traced = context.map(|context| Arc::new(UnitSpan::Stock(context)));
        }
        let unit = start(traced.map(|span| span as Arc<dyn TraceSpan>));
        let mut extensions = stored.extensions_mut();
        match extensions.get_mut::<Marker>() {
            Some(marker) => marker.unit = Some(unit.clone()),
            None => extensions.insert(Marker::of_handle(Some(unit.clone()))),
        }
        unit
    }
}

/// A running job or task.
#[derive(Clone)]
pub(super) struct Handle {
    pub span: Span,
    unit: Unit,
    subscriber: Option<Arc<JobSubscriber>>,
}

impl Handle {
    fn make_current(&self) -> Option<DefaultGuard> {
        self.subscriber.as_ref()?.make_current()
    }

    pub fn counter(&self) -> Counter {
        Counter::of(&self.unit)
    }

    pub fn id(&self) -> Option<String> {
        self.unit.id()
    }

    pub fn stage_name(&self) -> Option<&str> {
        Some(&self.unit.stage()?.name)
    }

    pub fn handover(&self) -> Handover {
        Handover::of(&self.unit)
    }

    /// Says more of the work, as a `gobblin.*` field would. `fill` runs only if the work is monitored.
    pub fn note(&self, fill: impl FnOnce(&Engine, &mut Notes)) {
        let Some(JobSubscriber { engine, .. }) = self.subscriber.as_deref() else { return };
        if engine.warn_if_forked() {
            return;
        }
        let mut notes = Notes::default();
        fill(engine, &mut notes);
        self.unit.note(notes);
    }

    /// Runs `step` in the span. A panic ends the job or task, and goes on.
    fn step<R>(&self, step: impl FnOnce() -> R) -> R {
        catch_unwind(AssertUnwindSafe(|| self.span.in_scope(step))).unwrap_or_else(|payload| {
            self.end_by_panic(&*payload);
            resume_unwind(payload)
        })
    }

    fn end_by_panic(&self, payload: &(dyn Any + Send)) {
        let started = self.unit.work().map(|work| work.started);
        self.unit.fail(&panics::describe(started, Some(text::panic_message(payload))));
        self.unit.end(Ending::Finished);
    }

    fn end_with<T, E: Display>(&self, result: &Result<T, E>) {
        if let (Err(error), Some(_)) = (result, &self.subscriber) {
            self.step(|| self.unit.fail(&render(format_args!("{error:#}"))));
        }
        self.unit.end(Ending::Finished);
    }
}

/// A job or a task that is about to start.
pub(super) struct Plan {
    name: String,
    subscriber: Option<Arc<JobSubscriber>>,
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
    backfill: bool,
}

impl Plan {
    pub fn job(name: impl Display) -> Self {
        Self {
            name: render(format_args!("{name}")),
            subscriber: JobSubscriber::current(),
            notes: Notes::default(),
            kind: Kind::Job(Box::default()),
        }
    }

    pub fn part(part: Part, parent: &Handle, name: impl Display) -> Self {
        Self {
            name: render(format_args!("{name}")),
            subscriber: parent.subscriber.clone(),
            notes: Notes::default(),
            kind: Kind::Part { part, parent_span: parent.span.clone(), parent: parent.unit.clone(), attempt: 1 },
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The engine, unless there is none or this process is a forked child.
    fn engine(&self) -> Option<&Engine> {
        let engine = &self.subscriber.as_ref()?.engine;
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
        self.change_job(|job| job.backfill = backfill)
    }

    pub fn property(mut self, key: &str, value: impl Display) -> Self {
        if let Some(engine) = self.engine() {
            let (key, value) = engine.secrets().property(key, &render(format_args!("{value}")));
            self.notes.properties.insert(key, value);
        }
        self
    }

    fn make_current(&self) -> Option<DefaultGuard> {
        self.subscriber.as_ref()?.make_current()
    }

    /// Starts the job or task. Its subscriber must be the current one.
    fn start(self) -> Handle {
        let is_monitored = self.engine().is_some();
        let Self { name, subscriber, notes, kind } = self;
        let (true, Some(subscriber)) = (is_monitored, subscriber) else {
            // Without a monitor the span still serves the log.
            let span = match &kind {
                Kind::Part { part: Part::Stage, parent_span, .. } => {
                    tracing::info_span!(parent: parent_span, "stage", gobblin.stage = name)
                }
                Kind::Part { parent_span, .. } => tracing::info_span!(parent: parent_span, "task", gobblin.task = name),
                Kind::Job(_) => tracing::info_span!("job", gobblin.job = name),
            };
            return Handle { span, unit: Unit::Unmonitored, subscriber: None };
        };
        match kind {
            Kind::Part { part, parent_span, parent, attempt } => {
                let span = callsites::part(&subscriber.dispatch, part, &parent_span, &name, attempt);
                let unit = subscriber.start_unit(&span, |traced| match part {
                    Part::Stage => parent.start_stage(&name, attempt, notes, traced),
                    Part::Task => parent.start_task(&name, attempt, notes, traced),
                });
                Handle { span, unit, subscriber: Some(subscriber) }
            }
            Kind::Job(plan) => {
                let JobPlan { joins, parent_in_trace, share, backfill } = *plan;
                let engine = &subscriber.engine;
                let joining = joins.map(|context| match share {
                    Some((share, attempt)) => {
                        Joining { slots: Slots::named(&share, attempt, &context), context, reason: JoinReason::Asked }
                    }
                    None => Joining::new(&engine.services, context, JoinReason::Asked),
                });
                let parent_is_current = parent_in_trace.map(opentelemetry::Context::attach);
                let span = callsites::job(&subscriber.dispatch, &name);
                drop(parent_is_current);
                let options = RunOptions { joining, backfill };
                let unit = subscriber.start_unit(&span, |traced| engine.start_job(&name, notes, traced, options));
                Handle { span, unit, subscriber: Some(subscriber) }
            }
        }
    }

    pub fn run<T, E: Display>(self, work: impl FnOnce(Handle) -> Result<T, E>) -> Result<T, E> {
        let _subscriber = self.make_current();
        let handle = self.start();
        let result = handle.step(|| work(handle.clone()));
        handle.end_with(&result);
        result
    }

    pub fn run_async<W, F>(self, work: W) -> Monitored<W, F> {
        Monitored { future: None, unstarted: Some((self, work)), handle: None }
    }
}

pin_project_lite::pin_project! {
    /// The future of `run_async`.
    pub(super) struct Monitored<W, F> {
        #[pin]
        future: Option<F>,
        unstarted: Option<(Plan, W)>,
        handle: Option<Handle>,
    }

    impl<W, F> PinnedDrop for Monitored<W, F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            let _subscriber = match (&this.unstarted, &this.handle) {
                (Some((plan, _)), _) => plan.make_current(),
                (None, Some(handle)) => handle.make_current(),
                (None, None) => None,
            };
            let handle = match (this.handle.take(), this.unstarted.take()) {
                (Some(handle), _) => handle,
                // Work that was planned and never polled must not pass for done either.
                (None, Some((plan, _))) => plan.start(),
                (None, None) => return,
            };
            // The future goes first, so that a job's tasks end before the job does.
            handle.step(|| this.future.set(None));
            handle.unit.end(Ending::Cancelled("its future was dropped before it finished".into()));
        }
    }
}

impl<T, E, W, F> Future for Monitored<W, F>
where
    E: Display,
    W: FnOnce(Handle) -> F,
    F: Future<Output = Result<T, E>>,
{
    type Output = Result<T, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((plan, work)) = this.unstarted.take() {
            let _subscriber = plan.make_current();
            let handle = this.handle.insert(plan.start());
            this.future.set(Some(handle.step(|| work(handle.clone()))));
        }
        let (Some(handle), Some(future)) = (&*this.handle, this.future.as_mut().as_pin_mut()) else {
            return Poll::Pending;
        };
        let _subscriber = handle.make_current();
        let result = std::task::ready!(handle.step(|| future.poll(cx)));
        handle.step(|| this.future.set(None));
        handle.end_with(&result);
        *this.handle = None;
        Poll::Ready(result)
    }
}
