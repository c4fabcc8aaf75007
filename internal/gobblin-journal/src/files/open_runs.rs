//! Follows a journal's events to know which runs are open, and how far they got.

use std::collections::BTreeMap;
use std::sync::Arc;

use gobblin_core::model::{Event, RunRecord, State, TaskList, TaskRecord};

struct OpenRun {
    record: Arc<RunRecord>,
    /// The highest sequence of the run's events.
    sequence: u64,
    running: BTreeMap<u64, Arc<TaskRecord>>,
    ended: TaskList,
    /// The weight of the event that last gave the whole record.
    record_weight: usize,
}

impl OpenRun {
    fn weight(&self) -> usize {
        self.record_weight + self.running.values().map(|task| task.weight()).sum::<usize>()
    }
}

#[derive(Default)]
pub(super) struct OpenRuns {
    runs: BTreeMap<Arc<str>, OpenRun>,
    /// How many tasks to keep for each run's report.
    listing: usize,
    weight: usize,
}

impl OpenRuns {
    pub fn listing(listing: usize) -> Self {
        Self { listing, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The weight of the events of a snapshot.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn apply(&mut self, event: &Event) {
        if let Event::Run(record) = event
            && !self.runs.contains_key(&record.id)
        {
            let ended = TaskList::new(self.listing);
            let run =
                OpenRun { record: record.clone(), sequence: 0, running: BTreeMap::new(), ended, record_weight: 0 };
            self.runs.insert(record.id.clone(), run);
        }
        let Some(run) = self.runs.get_mut(event.run_id()) else { return };
        run.sequence = run.sequence.max(event.sequence());
        match event {
            Event::Run(record) => {
                self.weight -= run.record_weight;
                run.record = record.clone();
                run.record_weight = event.weight();
                self.weight += run.record_weight;
            }
            Event::Progress(_, progress) => Arc::make_mut(&mut run.record).progress = (**progress).clone(),
            Event::Task(task) => {
                if let Some(earlier) = run.running.remove(&task.number) {
                    self.weight -= earlier.weight();
                }
                if task.state == State::Running {
                    self.weight += task.weight();
                    run.running.insert(task.number, task.clone());
                } else {
                    run.ended.insert(task);
                }
            }
            Event::Log(_) => {}
            Event::End(record, _) => {
                self.weight -= run.weight();
                self.runs.remove(&record.id);
            }
        }
    }

    /// The events that rebuild this state.
    pub fn snapshot(&self) -> Vec<Event> {
        let mut events = Vec::new();
        for run in self.runs.values() {
            events.push(Event::Run(run.record.clone()));
            events.extend(run.running.values().cloned().map(Event::Task));
        }
        events
    }

    /// Takes the word of `snapshot` for what is open: whatever it lacks ended in lines that are gone.
    pub fn restore(&mut self, snapshot: &[Event]) {
        let mut before = std::mem::replace(self, Self::listing(self.listing)).runs;
        for event in snapshot {
            self.apply(event);
        }
        for (id, run) in &mut self.runs {
            if let Some(earlier) = before.remove(id) {
                run.sequence = run.sequence.max(earlier.sequence);
                run.ended = earlier.ended;
            }
        }
    }

    /// Ends every open run as lost.
    pub fn into_lost(self) -> Vec<Event> {
        let mut endings = Vec::new();
        for OpenRun { mut record, sequence, running, mut ended, .. } in self.runs.into_values() {
            for mut task in running.into_values() {
                Arc::make_mut(&mut task).lose();
                ended.insert(&task);
            }
            ended.remove_all(|task| record.progress.has_replaced(task));
            let run = Arc::make_mut(&mut record);
            run.lose("died before the run ended (killed, out of memory, or its machine went down)");
            // The ending may be delivered first, and the run's other events must not then read as signs of life.
            run.progress.sequence = sequence;
            endings.push(Event::End(record, ended.into_tasks()));
        }
        endings
    }
}
