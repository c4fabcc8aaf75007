//! Exported spans. The layer starts them, and the engine decides how a job's or a task's ends.

mod figures;
mod finished;
mod processor;
mod queue;
mod scrub;
mod subject;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gobblin_core::model::TaskRecord;
use opentelemetry::trace::{Span, Status, TraceContextExt};

pub(crate) use self::finished::Finished;
pub(crate) use self::processor::Processor;
use self::processor::UnitEnding;
#[cfg(feature = "files")]
pub(crate) use self::queue::SpanQueue;
#[cfg(feature = "otlp")]
pub(crate) use self::scrub::shorten;
pub(crate) use self::subject::Subject;
use crate::engine::{EndedRun, Observer, RunInfo, StageEntry, Task, Work};
use crate::instrument::unit_span::{Content, UnitSpan};

/// Ends the span of each job and task when the work ends, although the `tracing` span may stay open.
pub(crate) struct Traces {
    /// `None` if spans go to a provider of the program's own, which lacks our processor.
    pub processor: Option<Processor>,
    /// Whether the spans of failed tasks are ended elsewhere, as their records go into the journal.
    pub are_failures_journaled: bool,
}

impl Traces {
    fn end_work(&self, run: &RunInfo, work: &Work, subject: Subject, duration: Duration) {
        if let Some(unit_span) = UnitSpan::of(work) {
            self.end_span(run, unit_span, subject, work.start_time, duration);
        }
    }

    /// Only the first call for a span does anything.
    pub fn end_span(
        &self,
        run: &RunInfo,
        unit_span: &UnitSpan,
        subject: Subject,
        start_time: SystemTime,
        duration: Duration,
    ) {
        let end_time = start_time + duration;
        let ending = |subject| UnitEnding {
            run: run.start.clone(),
            subject,
            start_time,
            span_context: unit_span.span_context(),
        };
        match (unit_span, &self.processor) {
            (UnitSpan::Deferred(deferred), Some(processor)) => match (deferred.take(), subject) {
                (Content::Fields(fields), Subject::Task(task)) => {
                    processor.push(Finished::bare(deferred, fields, start_time, &run.start, task, false));
                }
                (Content::Fields(fields), Subject::Stage(figures)) => {
                    processor.push(Finished::bare(deferred, fields, start_time, &run.start, figures, true));
                }
                (Content::Built(mut span), subject) => ending(subject).apply_to(|| span.end_with_timestamp(end_time)),
                _ => {}
            },
            (UnitSpan::Stock(context), Some(_)) => {
                ending(subject).apply_to(|| context.span().end_with_timestamp(end_time))
            }
            (UnitSpan::Stock(context), None) => {
                let span = context.span();
                span.set_attributes(subject.attributes(&run.start));
                span.update_name(subject.span_name());
                // Without our processor, only `Ok` can undo the status that a logged error has set.
                span.set_status(match subject.status() {
                    Status::Unset => Status::Ok,
                    error => error,
                });
                span.end_with_timestamp(end_time);
            }
            // Spans are deferred only where they go to our processor.
            (UnitSpan::Deferred(_), None) => {}
        }
    }
}

impl Observer for Traces {
    fn after_task(&self, run: &Arc<RunInfo>, task: &Task, record: &Arc<TaskRecord>) {
        if self.are_failures_journaled && !record.state.is_success() {
            return;
        }
        self.end_work(run, &task.work, Subject::Task(record.clone()), Duration::from_micros(record.duration_us));
    }

    fn after_stage(&self, run: &Arc<RunInfo>, entry: &StageEntry, figures: &Arc<TaskRecord>) {
        self.end_work(run, &entry.work, Subject::Stage(figures.clone()), Duration::from_micros(figures.duration_us));
    }

    fn after_run(&self, run: &Arc<RunInfo>, ended: &EndedRun) {
        self.end_work(run, &run.work, Subject::Job(ended.record.clone()), ended.duration);
    }
}
