//! Starts the job or task of a handle, runs its closure or future, and ends it.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use gobblin_core::cluster::handover::RunContext;
use gobblin_core::model::ShardAttempt;
use gobblin_core::support::text;
use gobblin_core::totals::Ending;
use tracing::dispatcher::{
    DefaultGuard, {self},
};
use tracing::{Dispatch, Span};
use tracing_subscriber::registry::{LookupSpan, Registry};

use super::spans;
use crate::Counter;
use crate::engine::{Engine, Joining, Notes, Unit};
use crate::instrument::handover::{Handover, remote_parent};
use crate::instrument::layer::{Marker, engine_of, render};
use crate::instrument::panics;

/// The monitor that a job was made under. Its tasks use it on whatever thread they run.
#[derive(Clone)]
struct Home {
    dispatch: Dispatch,
    engine: Arc<Engine>,
}

impl Home {
    fn current() -> Option<Self> {
        dispatcher::get_default(|dispatch| {
            Some(Self { engine: engine_of(dispatch)?.clone(), dispatch: dispatch.clone() })
        })
    }

    /// Makes it this thread's subscriber, unless it is: a scoped one slows every thread's events.
    fn visit(&self) -> Option<DefaultGuard> {
        let is_current = dispatcher::get_default(|dispatch| {
            engine_of(dispatch).is_some_and(|engine| Arc::ptr_eq(engine, &self.engine))
        });
        (!is_current).then(|| dispatcher::set_default(&self.dispatch))
    }
}

#[derive(Clone)]
pub(super) struct Handle {
    pub span: Span,
    monitored: Option<(Home, Unit)>,
}

impl Handle {
    fn unit(&self) -> Option<&Unit> {
        self.monitored.as_ref().map(|(_, unit)| unit)
    }

    fn visit_home(&self) -> Option<DefaultGuard> {
        self.monitored.as_ref().and_then(|(home, _)| home.visit())
    }

    pub fn counter(&self) -> Counter {
        self.unit().map(Unit::counter).unwrap_or_default()
    }

    pub fn id(&self) -> Option<String> {
        self.unit()?.id()
    }

    pub fn handover(&self) -> Handover {
        Handover::of(self.unit())
    }

    /// Runs `step` in the span. A panic ends the job or task, and goes on.
    fn step<R>(&self, step: impl FnOnce() -> R) -> R {
        catch_unwind(AssertUnwindSafe(|| self.span.in_scope(step))).unwrap_or_else(|payload| {
            self.end_by_panic(&*payload);
            resume_unwind(payload)
        })
    }

    fn end_by_panic(&self, payload: &(dyn Any + Send)) {
        let Some(unit) = self.unit() else { return };
        unit.fail(&panics::describe(unit.work().map(|work| work.started), Some(text::panic_message(payload))));
        unit.end(Ending::Finished);
    }

    fn end_with<T, E: Display>(&self, result: &Result<T, E>) {
        let Some(unit) = self.unit() else { return };
        if let Err(error) = result {
            self.step(|| unit.fail(&render(format_args!("{error:#}"))));
        }
        unit.end(Ending::Finished);
    }
}

/// A job or a task that is about to start.
pub(super) struct Plan {
    name: String,
    home: Option<Home>,
    /// For a task, its job.
    job: Option<Handle>,
    attempt: u32,
    notes: Notes,
    /// For a worker, the run to join, and the span to go beneath if that is not inherited.
    joins: Option<Box<(RunContext, Option<opentelemetry::Context>)>>,
    slot: Option<ShardAttempt>,
}

impl Plan {
    pub fn job(name: impl Display) -> Self {
        Self {
            name: render(format_args!("{name}")),
            home: Home::current(),
            job: None,
            attempt: 1,
            notes: Notes::default(),
            joins: None,
            slot: None,
        }
    }

    pub fn task(job: &Handle, name: impl Display) -> Self {
        let home = job.monitored.as_ref().map(|(home, _)| home.clone());
        Self {
            name: render(format_args!("{name}")),
            home,
            job: Some(job.clone()),
            attempt: 1,
            notes: Notes::default(),
            joins: None,
            slot: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn attempt(self, attempt: u32) -> Self {
        if let Some(home) = self.home.as_ref().filter(|_| attempt == 0) {
            home.engine.diagnostics.warn_once(
                "gobblin.attempt",
                "attempt 0 counts as attempt 1, which then cannot replace it; number attempts from 1",
            );
        }
        Self { attempt: attempt.max(1), ..self }
    }

    pub fn join(mut self, handover: &str) -> Self {
        match (handover.parse::<RunContext>(), &self.home) {
            (Ok(context), _) => {
                let parent = remote_parent(&context.traceparent, "");
                self.joins = Some(Box::new((context, parent)));
            }
            (Err(problem), Some(home)) if !handover.trim().is_empty() => {
                home.engine.diagnostics.warn_once(
                    "handover",
                    format_args!("the handover is ignored, so `{}` gets a run of its own: {problem}", self.name),
                );
            }
            _ => {}
        }
        self
    }

    pub fn join_inherited(self) -> Self {
        let inherited = self.home.as_ref().and_then(|home| home.engine.inherited.run.clone());
        Self { joins: inherited.map(|context| Box::new((context, None))), ..self }
    }

    pub fn in_slot(self, name: impl Display, attempt: u32) -> Self {
        Self { slot: Some(ShardAttempt::new(&render(format_args!("{name}")), Some(attempt.max(1)))), ..self }
    }

    pub fn property(mut self, key: &str, value: impl Display) -> Self {
        if let Some(home) = &self.home {
            self.notes.properties.extend([home.engine.secrets().property(key, &render(format_args!("{value}")))]);
        }
        self
    }

    /// The home must be visited.
    fn start(self) -> Handle {
        let Self { name, home, job, attempt, notes, joins, slot } = self;
        let Some(home) = home else {
            // Without a monitor the span still serves the log.
            let span = match &job {
                Some(job) => tracing::info_span!(parent: &job.span, "task", gobblin.task = name),
                None => tracing::info_span!("job", gobblin.job = name),
            };
            return Handle { span, monitored: None };
        };
        let Home { dispatch, engine } = &home;
        let (context, parent) = joins.map(|joins| *joins).unzip();
        let beneath = parent.flatten().map(opentelemetry::Context::attach);
        let span = match &job {
            Some(job) => spans::task(dispatch, &job.span, &name, attempt),
            None => spans::job(dispatch, &name),
        };
        drop(beneath);
        let trace = span.id().and_then(|id| tracing_opentelemetry::get_otel_context(&id, dispatch));
        let unit = match job.as_ref().and_then(Handle::unit) {
            Some(job) => engine.start_task(job, &name, attempt, notes, trace),
            None => engine.start_job(
                &name,
                notes,
                trace,
                context.map(|context| Joining { context, slot, is_implicit: false }),
            ),
        };
        if let Some(stored) = span.id().and_then(|id| dispatch.downcast_ref::<Registry>()?.span(&id)) {
            stored.extensions_mut().replace(Marker { unit: unit.clone(), ends_with_span: false });
        }
        Handle { span, monitored: Some((home, unit)) }
    }

    pub fn run<T, E: Display>(self, work: impl FnOnce(Handle) -> Result<T, E>) -> Result<T, E> {
        let _visit = self.home.as_ref().and_then(Home::visit);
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
            let _visit = match (&this.unstarted, &this.handle) {
                (Some((plan, _)), _) => plan.home.as_ref().and_then(Home::visit),
                (_, handle) => handle.as_ref().and_then(Handle::visit_home),
            };
            // Work that was planned and never polled must not pass for done either.
            let Some(handle) = this.handle.take().or_else(|| Some(this.unstarted.take()?.0.start())) else { return };
            // The future goes first, so that a job's tasks end before the job does.
            handle.step(|| this.future.set(None));
            if let Some(unit) = handle.unit() {
                unit.end(Ending::Cancelled("its future was dropped before it finished".into()));
            }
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
            let _visit = plan.home.as_ref().and_then(Home::visit);
            let handle = this.handle.insert(plan.start());
            this.future.set(Some(handle.step(|| work(handle.clone()))));
        }
        let (Some(handle), Some(future)) = (&*this.handle, this.future.as_mut().as_pin_mut()) else {
            return Poll::Pending;
        };
        let _visit = handle.visit_home();
        let result = std::task::ready!(handle.step(|| future.poll(cx)));
        handle.step(|| this.future.set(None));
        handle.end_with(&result);
        *this.handle = None;
        Poll::Ready(result)
    }
}
