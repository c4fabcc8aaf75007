//! Follows a journal's events to know which runs are open, and how far they got.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Event, RunRecord, State, TaskList, TaskRecord};

struct OpenRun {
    record: Arc<RunRecord>,
    running: BTreeMap<u64, Arc<TaskRecord>>,
    listed: TaskList,
}

#[derive(Default)]
pub(super) struct OpenRuns {
    runs: BTreeMap<Arc<str>, OpenRun>,
    /// How many tasks to keep for each run's report.
    listing: usize,
}

impl OpenRuns {
    pub fn listing(listing: usize) -> Self {
        Self { runs: BTreeMap::new(), listing }
    }

    pub fn apply(&mut self, event: &Event) {
        match (event, self.runs.get_mut(event.run_id())) {
            (Event::Run(record), Some(run)) => run.record = record.clone(),
            (Event::Run(record), None) => {
                let run =
                    OpenRun { record: record.clone(), running: BTreeMap::new(), listed: TaskList::new(self.listing) };
                self.runs.insert(record.id.clone(), run);
            }
            (Event::Progress(_, progress), Some(run)) => Arc::make_mut(&mut run.record).progress = (**progress).clone(),
            (Event::Task(task), Some(run)) => {
                run.listed.insert(task);
                match task.state {
                    State::Running => run.running.insert(task.number, task.clone()),
                    _ => run.running.remove(&task.number),
                };
            }
            (Event::End(record, _), _) => drop(self.runs.remove(&record.id)),
            (_, None) => {}
        }
    }

    /// The events that rebuild this state.
    pub fn checkpoint(&self) -> Vec<Event> {
        let of_run = |run: &OpenRun| {
            let tasks = run.running.values().cloned().map(Event::Task);
            [Event::Run(run.record.clone())].into_iter().chain(tasks).collect::<Vec<_>>()
        };
        self.runs.values().flat_map(of_run).collect()
    }

    /// Takes a checkpoint's word for what is open: a run that it lacks ended in a gap.
    pub fn restore(&mut self, checkpoint: &[Event]) {
        self.runs.retain(|id, _| checkpoint.iter().any(|event| event.run_id() == id));
        checkpoint.iter().for_each(|event| self.apply(event));
    }

    /// Forgets runs that may have ended in events that were never seen.
    pub fn retain(&mut self, is_open: impl Fn(&str) -> bool) {
        self.runs.retain(|id, _| is_open(id));
    }

    /// Ends every open run as lost.
    pub fn into_lost(self) -> impl Iterator<Item = Event> {
        self.runs.into_values().map(|OpenRun { mut record, running, mut listed }| {
            for mut task in running.into_values() {
                Arc::make_mut(&mut task).lose();
                listed.insert(&task);
            }
            Arc::make_mut(&mut record)
                .lose("died before the run ended (killed, out of memory, or its machine went down)");
            Event::End(record, listed.into_tasks())
        })
    }
}
