//! Hands each ended span to the queues of the collector and the trace logs.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gobblin_core::model::RunRecord;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::fork::Generation;
use opentelemetry::trace::{Span as _, SpanContext, SpanId, TraceContextExt};
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};

use super::finished::{Finished, Rank};
use super::queue::SpanQueue;
use super::subject::Subject;
use crate::instrument::closing;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// What the processor cannot learn from the span of a job or a task.
pub(super) struct UnitEnding {
    pub run: Arc<RunRecord>,
    pub subject: Subject,
    pub start_time: SystemTime,
    /// The ids that the span's children know it by.
    pub span_context: SpanContext,
}

thread_local! {
    /// The SDK calls a processor from within a span's `end`, and has no other way to pass it anything.
    static ENDING: RefCell<Option<UnitEnding>> = const { RefCell::new(None) };
    /// Set during [`Processor::divert`], to the span that has ended meanwhile.
    static DIVERTED: RefCell<Option<Vec<Finished>>> = const { RefCell::new(None) };
    /// The id of the span that this thread last started, and its parent's. A span does not tell its parent until it ends.
    static LAST_STARTED: Cell<(SpanId, SpanId)> = const { Cell::new((SpanId::INVALID, SpanId::INVALID)) };
}

impl UnitEnding {
    /// Runs `end_span`, which ends the span that this describes.
    pub fn apply_to(self, end_span: impl FnOnce()) {
        // On a thread that is ending, the span is exported as an ordinary one.
        let _ = ENDING.try_with(|ending| ending.replace(Some(self)));
        end_span();
        Self::take();
    }

    fn take() -> Option<Self> {
        ENDING.try_with(RefCell::take).ok().flatten()
    }
}

#[derive(Clone)]
pub(crate) struct Processor {
    pub collector: Option<Arc<SpanQueue>>,
    pub files: Option<Arc<SpanQueue>>,
    diagnostics: Arc<Diagnostics>,
    generation: Generation,
}

impl Processor {
    /// A processor with no queue yet.
    pub fn new(diagnostics: Arc<Diagnostics>) -> Self {
        Self { collector: None, files: None, diagnostics, generation: Generation::default() }
    }

    pub(super) fn push(&self, span: Finished) {
        let settings = span.run().map(|run| &run.settings);
        if settings.is_some_and(|settings| settings.disabled) {
            return;
        }
        let has_log = settings.is_some_and(|settings| settings.logs.as_ref().is_some_and(|logs| logs.traces));
        if has_log && let Some(files) = &self.files {
            files.push(span.clone());
        }
        if span.rank() > Rank::Ordinary && Self::is_diverting() {
            DIVERTED.with_borrow_mut(|diverted| diverted.get_or_insert_default().push(span));
        } else if let Some(collector) = &self.collector {
            collector.push(span);
        }
    }

    fn is_diverting() -> bool {
        DIVERTED.try_with(|diverted| diverted.borrow().is_some()).unwrap_or(false)
    }

    /// Runs `end_span`, and returns the span of a job or a failed task that it ends, in the place of
    /// queueing that for the collector. On a thread that is ending, the span is queued after all.
    #[cfg(feature = "otlp")]
    pub fn divert(end_span: impl FnOnce()) -> Option<Finished> {
        let _ = DIVERTED.try_with(|diverted| diverted.replace(Some(Vec::new())));
        end_span();
        DIVERTED.try_with(RefCell::take).ok()??.pop()
    }

    /// The parent of the span with this id, if that is the last one that this thread has started.
    #[cfg(feature = "otlp")]
    pub fn parent_of_last(span_id: SpanId) -> Option<SpanId> {
        let (last, parent) = LAST_STARTED.get();
        (last == span_id).then_some(parent)
    }
}

impl std::fmt::Debug for Processor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("gobblin_otel::Processor")
    }
}

impl SpanProcessor for Processor {
    fn on_start(&self, span: &mut Span, parent: &opentelemetry::Context) {
        LAST_STARTED.set((span.span_context().span_id(), parent.span().span_context().span_id()));
    }

    fn on_end(&self, mut span: SpanData) {
        if self.generation.is_forked() {
            return;
        }
        let secrets = self.diagnostics.secrets();
        self.push(match UnitEnding::take() {
            Some(UnitEnding { run, subject, start_time, span_context }) => {
                span.start_time = start_time;
                span.span_context = span_context;
                Finished::built(span, Some(run), Some(subject), secrets)
            }
            None => Finished::built(span, closing::take_run().map(|run| run.start.clone()), None, secrets),
        });
    }

    fn force_flush(&self) -> OTelSdkResult {
        if self.generation.is_forked() {
            return Ok(());
        }
        let is_flushed = self.collector.iter().chain(&self.files).all(|queue| queue.flush(FLUSH_TIMEOUT));
        if is_flushed { Ok(()) } else { Err(OTelSdkError::Timeout(FLUSH_TIMEOUT)) }
    }

    /// The monitor drains the queues itself, within its own deadline.
    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
