//! Passes runs on as events, to destinations that each have a thread of their own.

use std::sync::Arc;

use gobblin_core::delivery::Outbox;
use gobblin_core::model::{Event, JobSettings, RunRecord};

use crate::engine::{Change, Observer, RunInfo};

/// The observer in front of an [`Outbox`].
pub(crate) struct EventExport {
    pub outbox: Arc<Outbox>,
    /// Whether the outbox is for runs of a job with these settings.
    pub takes_job: fn(&JobSettings) -> bool,
}

impl Observer for EventExport {
    fn observe(&self, run: &Arc<RunInfo>, change: Change<'_>) {
        let settings = &run.start.settings;
        if settings.disabled || !(self.takes_job)(settings) {
            return;
        }
        match change {
            Change::Started => self.outbox.push(Event::Run(run.start.clone())),
            Change::TasksEnded(tasks) => {
                for task in tasks {
                    self.outbox.push(Event::Task(task.record.clone()));
                }
            }
            Change::Updated(event) => self.outbox.push(event.clone()),
            Change::Ended(ended) => {
                // Tasks that another outbox has asked for would only take up room in this one.
                let tasks = if self.tasks_wanted(&run.start) > 0 { ended.tasks.clone() } else { Arc::new([]) };
                self.outbox.push(Event::End(ended.record.clone(), tasks));
            }
            Change::Sampled(_) => {}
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
