//! Runs the code of an attribute or a handle in its span, and ends its job, stage or task by what that code does.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use gobblin_core::support::text;
use gobblin_core::totals::Ending;
use tracing::Span;
use tracing::dispatcher::DefaultGuard;

use super::callsites::RUN_ID_FIELD;
use super::lookup::make_current;
use super::outcome::Outcome;
use super::{panics, plain_span};
use crate::engine::Unit;

/// A running job, stage or task.
#[derive(Clone)]
pub struct Scope {
    pub(super) span: Span,
    pub(super) unit: Unit,
}

impl Scope {
    /// Puts the run's id on the span, if that is a job's.
    pub(super) fn with_run_id(self) -> Self {
        if let Unit::Job(_) = self.unit {
            self.span.record(RUN_ID_FIELD, self.unit.run_id().map(tracing::field::display));
        }
        self
    }

    /// Records work whose future was dropped before its first poll, which must not pass for done either.
    pub(super) fn cancel_unstarted(start: impl FnOnce() -> Self) {
        plain_span::as_part_of_drop(start).cancel();
    }

    /// Runs `work`, and ends by its result. `describe` gives the text of an error.
    pub fn run<R: Outcome>(&self, work: impl FnOnce() -> R, describe: impl FnOnce(&R::Error) -> String) -> R {
        let result = self.step(work);
        self.end_with(&result, describe);
        result
    }

    /// As [`Self::run`], for a future. If that is dropped, the work is cancelled.
    pub fn run_async<R, F, D>(self, future: F, describe: D) -> Scoped<F, D>
    where
        R: Outcome,
        F: Future<Output = R>,
        D: FnOnce(&R::Error) -> String,
    {
        Scoped { future: Some(future), open: Some((self, describe)) }
    }

    /// A future may move to a thread that has another subscriber, or none.
    fn make_current(&self) -> Option<DefaultGuard> {
        self.span.with_subscriber(|(_, dispatch)| make_current(dispatch))?
    }

    /// Runs `step` in the span. A panic ends the work, and goes on.
    pub(super) fn step<R>(&self, step: impl FnOnce() -> R) -> R {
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

    fn end_with<R: Outcome>(&self, result: &R, describe: impl FnOnce(&R::Error) -> String) {
        if let Some(error) = result.error()
            && !matches!(self.unit, Unit::Unmonitored)
        {
            self.step(|| self.unit.fail(&describe(error)));
        }
        self.unit.end(Ending::Finished);
    }

    fn cancel(&self) {
        self.unit.end(Ending::Cancelled("its future was dropped before it finished".into()));
    }
}

pin_project_lite::pin_project! {
    /// The future of [`Scope::run_async`].
    pub struct Scoped<F, D> {
        #[pin]
        future: Option<F>,
        open: Option<(Scope, D)>,
    }

    impl<F, D> PinnedDrop for Scoped<F, D> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            let Some((scope, _)) = this.open.take() else { return };
            let _subscriber = scope.make_current();
            // The future goes first, so that a job's tasks end before the job does.
            scope.step(|| this.future.set(None));
            scope.cancel();
        }
    }
}

impl<R, F, D> Future for Scoped<F, D>
where
    R: Outcome,
    F: Future<Output = R>,
    D: FnOnce(&R::Error) -> String,
{
    type Output = R;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<R> {
        let mut this = self.project();
        let Some((scope, _)) = this.open else { return Poll::Pending };
        let _subscriber = scope.make_current();
        let result = std::task::ready!(scope.step(|| {
            let Some(future) = this.future.as_mut().as_pin_mut() else { return Poll::Pending };
            let poll = future.poll(cx);
            if poll.is_ready() {
                this.future.set(None);
            }
            poll
        }));
        if let Some((scope, describe)) = this.open.take() {
            scope.end_with(&result, describe);
        }
        Poll::Ready(result)
    }
}
