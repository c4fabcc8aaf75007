//! Passes runs on as events, to destinations that each have a thread of their own.

use std::sync::Arc;

use gobblin_core::model::{EncodedSpan, Event, JobSettings, RunRecord, TaskRecord};
use gobblin_journal::delivery::Outbox;

use crate::engine::{Change, EndedRun, EndedTask, Observer, RunInfo};

/// Gives the spans that travel with events. Each call gives `None` for work that is not traced.
pub(crate) trait SpanSource: Send + Sync {
    /// What a run's span is made of if its process dies. The first call comes on the thread that starts the run.
    fn of_running(&self, run: &RunInfo) -> Option<EncodedSpan>;

    /// Ends the span of a task that has not succeeded.
    fn of_task(&self, run: &RunInfo, task: &EndedTask) -> Option<EncodedSpan>;

    /// Ends the run's span.
    fn of_ended(&self, run: &RunInfo, ended: &EndedRun) -> Option<EncodedSpan>;
}

/// The observer in front of an [`Outbox`].
pub(crate) struct EventExport {
    pub outbox: Arc<Outbox>,
    /// Whether the outbox is for runs of a job with these settings.
    pub takes_job: fn(&JobSettings) -> bool,
    /// Whether history is among its destinations, which alone has a use for logs.
    pub takes_logs: bool,
    /// Set if the spans of jobs and failed tasks go this way.
    pub spans: Option<Box<dyn SpanSource>>,
}

impl EventExport {
    fn with_running_span(&self, run: &RunInfo, record: &Arc<RunRecord>) -> Arc<RunRecord> {
        with_span(record, self.spans.as_ref().and_then(|spans| spans.of_running(run)))
    }
}

fn with_span(record: &Arc<RunRecord>, span: Option<EncodedSpan>) -> Arc<RunRecord> {
    if span.is_none() { record.clone() } else { Arc::new(RunRecord { span, ..RunRecord::clone(record) }) }
}

impl Observer for EventExport {
    fn observe(&self, run: &Arc<RunInfo>, change: Change<'_>) {
        let settings = &run.start.settings;
        if settings.disabled || !(self.takes_job)(settings) {
            return;
        }
        match change {
            Change::Started => self.outbox.push(Event::Run(self.with_running_span(run, &run.start))),
            Change::TasksEnded(tasks) => {
                for task in tasks {
                    let record = match self.spans.as_ref().and_then(|spans| spans.of_task(run, task)) {
                        Some(span) => Arc::new(TaskRecord { span: Some(span), ..TaskRecord::clone(&task.record) }),
                        None => task.record.clone(),
                    };
                    self.outbox.push(Event::Task(record));
                }
            }
            Change::Updated(Event::Run(record)) => self.outbox.push(Event::Run(self.with_running_span(run, record))),
            Change::Logged(batch) if self.takes_logs && settings.history => self.outbox.push(Event::Log(batch.clone())),
            Change::Updated(event) => self.outbox.push(event.clone()),
            Change::Ended(ended) => {
                // Tasks that another outbox has asked for would only take up room in this one.
                let tasks = if self.tasks_wanted(&run.start) > 0 { ended.tasks.clone() } else { Arc::new([]) };
                let span = self.spans.as_ref().and_then(|spans| spans.of_ended(run, ended));
                self.outbox.push(Event::End(with_span(&ended.record, span), tasks));
            }
            // Stages travel in their run's figures.
            Change::Sampled(_) | Change::StagesEnded(_) | Change::Logged(_) => {}
        }
    }

    fn tasks_wanted(&self, run: &RunRecord) -> usize {
        self.outbox.tasks_wanted(run)
    }

    fn wait_until_stored(&self) {
        self.outbox.settle();
    }

    fn wait_for_room(&self) {
        self.outbox.make_room();
    }
}
