//! Where the engine puts what it learns.

use std::sync::{Arc, Mutex};

use gobblin_core::delivery::Outbox;
use gobblin_core::model::report::{
    Report, {self},
};
use gobblin_core::model::{Event, JobSettings, RunRecord};
use gobblin_core::support::actor::Actor;
use gobblin_core::support::sync::lock;

use crate::export::metrics::Metrics;

#[derive(Default)]
pub(crate) struct Outputs {
    /// History, mail and the user's sinks, through the journal.
    pub sinks: Option<Outbox>,
    /// Metric logs. They skip the journal, as a replay would write their lines twice.
    pub files: Option<Outbox>,
    /// Hadoop's counters, which only this process can report.
    pub counters: Option<Outbox>,
    /// History, to ask about workers.
    pub roster: Option<Actor<super::Roster>>,
    /// Stands for that history, or is 0 if there is none.
    pub database: u64,
    #[cfg(feature = "progress")]
    pub progress: Option<crate::export::progress::Display>,
    pub metrics: Option<Arc<Metrics>>,
    /// Whether spans go to a provider that lacks our processor.
    pub foreign_tracer: bool,
    /// A test's reports.
    pub captured: Option<Mutex<Vec<Report>>>,
}

impl Outputs {
    pub fn outboxes(&self) -> impl Iterator<Item = &Outbox> {
        self.sinks.iter().chain(&self.files).chain(&self.counters)
    }

    pub fn tasks_wanted(&self, run: &RunRecord) -> usize {
        match self.captured {
            Some(_) => usize::MAX,
            None => self.sinks.as_ref().map_or(0, |sinks| sinks.tasks_wanted(run)),
        }
    }

    pub fn publish(&self, job: &JobSettings, event: Event) {
        if job.disabled {
            return;
        }
        if let (Some(captured), Event::End(run, tasks)) = (&self.captured, &event) {
            lock(captured).push(report::with_tasks(run.clone(), tasks.iter().cloned()));
        }
        if let Some(files) =
            self.files.as_ref().filter(|_| job.logs.as_ref().is_some_and(|logs| logs.metrics.is_some()))
        {
            files.push(event.essence().unwrap_or_else(|| event.clone()));
        }
        if let Some(counters) = self.counters.as_ref().filter(|_| job.metrics) {
            counters.push(event.essence().unwrap_or_else(|| event.clone()));
        }
        if let Some(sinks) = &self.sinks {
            sinks.push(event);
        }
    }

    /// See [`Outbox::make_room`].
    pub fn make_room(&self) {
        self.outboxes().for_each(Outbox::make_room);
    }

    /// See [`Outbox::settle`].
    pub fn settle(&self) {
        self.outboxes().for_each(Outbox::settle);
    }
}
