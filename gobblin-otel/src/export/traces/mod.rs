//! Exported spans. The stock layer makes them; the run decides how a job's or a task's ends.

mod finished;
mod queue;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use gobblin_core::support::diagnostics::Diagnostics;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};

pub(crate) use self::finished::{Finished, Owner, Subject};
#[cfg(any(feature = "otlp", feature = "files"))]
pub(crate) use self::queue::QueueLimits;
pub(crate) use self::queue::SpanQueue;
use crate::engine::{Run, Work};

thread_local! {
    /// What the span that this thread is ending belongs to. A processor runs within `end`.
    static ENDING: RefCell<Option<Owner>> = const { RefCell::new(None) };
}

fn ending(owner: Option<Owner>, end: impl FnOnce()) {
    let _ = ENDING.try_with(|ending| ending.replace(owner));
    end();
    let _ = ENDING.try_with(RefCell::take);
}

/// Ends a span that lies within `run`.
pub(crate) fn within(run: Option<&Run>, end: impl FnOnce()) {
    ending(run.map(|run| Owner::new(run, Subject::Inner, run.work.start_time)), end);
}

/// Ends the span of a job or a task now, although the `tracing` span may stay open.
pub(crate) fn end_span(work: &Work, run: &Run, subject: Subject) {
    let Some(span) = work.trace.as_ref().map(TraceContextExt::span).filter(|span| span.is_recording()) else { return };
    let duration = match &subject {
        Subject::Job(_, duration) => *duration,
        Subject::Task(task) => Duration::from_micros(task.duration_us),
        Subject::Inner => work.started.elapsed(),
    };
    let owner = Owner::new(run, subject, work.start_time);
    if run.engine.outputs.foreign_tracer {
        span.set_attributes(owner.attributes());
        owner.span_name().into_iter().for_each(|name| span.update_name(name));
        // Without our processor, only `Ok` can undo the status that a logged error has set.
        span.set_status(Some(owner.status()).filter(|status| *status != Status::Unset).unwrap_or(Status::Ok));
    }
    ending(Some(owner), || span.end_with_timestamp(work.start_time + duration));
}

/// Hands each ended span to the queues of the collector and the trace logs.
pub(crate) struct Processor {
    pub collector: Option<Arc<SpanQueue>>,
    pub files: Option<Arc<SpanQueue>>,
    pub diagnostics: Arc<Diagnostics>,
}

impl std::fmt::Debug for Processor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("gobblin_otel::Processor")
    }
}

impl SpanProcessor for Processor {
    fn on_start(&self, _: &mut Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        let owner = ENDING.try_with(RefCell::take).ok().flatten();
        if owner.as_ref().is_some_and(|owner| owner.settings.disabled) {
            return;
        }
        let has_log = owner.as_ref().is_some_and(|owner| owner.settings.logs.as_ref().is_some_and(|logs| logs.traces));
        let finished = Finished::new(span, owner, self.diagnostics.secrets());
        for queue in self.collector.iter().chain(self.files.iter().filter(|_| has_log)) {
            queue.push(finished.clone());
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        const PATIENCE: Duration = Duration::from_secs(5);
        let flushed = self.collector.iter().chain(&self.files).all(|queue| queue.flush(PATIENCE));
        flushed.then_some(()).ok_or(OTelSdkError::Timeout(PATIENCE))
    }

    /// The monitor drains the queues itself, within its own deadline.
    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
