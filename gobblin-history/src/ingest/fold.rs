//! Brings a stored record up to date with events. Replay changes nothing twice, older never
//! overwrites newer, and "lost" never replaces a real outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use gobblin_core::model::{Event, RunRecord, State, TaskRecord};

use crate::db::rows::signed;

/// What a batch says of one run or one worker.
#[derive(Default)]
pub(crate) struct RunUpdate<'a> {
    /// The run as this process last stored it, in case the database has lost it since.
    pub known: Option<Arc<RunRecord>>,
    /// Whether the database has lost it before.
    pub was_restored: bool,
    /// A heartbeat has none.
    pub events: Vec<&'a Event>,
}

impl RunUpdate<'_> {
    /// The first whole record among the events, or else the known one.
    pub fn whole_record(&self) -> Option<&Arc<RunRecord>> {
        self.events.iter().find_map(|event| event.record()).or(self.known.as_ref())
    }

    /// The record to insert where there is none: a running one, to which every event is new.
    pub fn first_record(&self) -> Option<RunRecord> {
        let mut first = RunRecord::clone(self.whole_record()?);
        first.unshare();
        first.state = State::Running;
        first.lost = false;
        first.error = None;
        first.progress.sequence = 0;
        Some(first)
    }

    /// Whether the run's start is among the events, so that it is unlikely to be stored yet.
    pub fn has_start(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Run(_)) && event.sequence() == 0)
    }
}

/// The last record of each task in a batch, by its number.
#[derive(Debug, Default)]
pub(crate) struct Tasks<'a> {
    /// Those that are newer than anything stored of their run.
    pub new: BTreeMap<u64, &'a TaskRecord>,
    /// Those that came after their run's ending, which may go first. They may be stored already.
    pub late: BTreeMap<u64, &'a TaskRecord>,
}

/// Whether the record has an outcome that its own process reported, which nothing changes.
pub(crate) fn is_final(record: &RunRecord) -> bool {
    record.state != State::Running && !record.lost
}

/// When silence makes `record` read as lost.
pub(crate) fn deadline(record: &RunRecord, now_ms: i64) -> Option<i64> {
    let silence_ms = signed(record.settings.lost_after().as_millis() as u64);
    (record.state == State::Running).then(|| now_ms.saturating_add(silence_ms))
}

/// Applies `events` to `record`, and returns the tasks to store. No events stand for a heartbeat.
pub(crate) fn fold<'a>(record: &mut RunRecord, events: &[&'a Event]) -> Tasks<'a> {
    let mut tasks = Tasks::default();
    let mut is_alive = events.is_empty();
    for event in events {
        if let Event::End(ended, _) = event
            && ended.lost
        {
            if !is_final(record) {
                end_as_lost(record, ended);
            }
            is_alive = false;
            continue;
        }
        if is_final(record) || event.sequence() <= record.progress.sequence {
            if let Event::Task(task) = event
                && record.state != State::Running
            {
                tasks.late.insert(task.number, task);
            }
            continue;
        }
        match event {
            Event::Run(whole) | Event::End(whole, _) => *record = RunRecord::clone(whole),
            Event::Progress(_, progress) => record.progress = (**progress).clone(),
            Event::Task(task) => {
                tasks.new.insert(task.number, task);
            }
        }
        record.progress.sequence = event.sequence();
        is_alive = true;
    }
    if record.lost && is_alive {
        // It was only paused. The figures of its tasks are put right by its next event.
        record.state = State::Running;
        record.lost = false;
        record.error = None;
    }
    tasks
}

/// Takes the ending that was made from a dead process's journal.
fn end_as_lost(record: &mut RunRecord, ended: &RunRecord) {
    let stored = std::mem::replace(record, ended.clone());
    let sequence = stored.progress.sequence.max(ended.progress.sequence);
    // The database may have heard more than that journal did.
    if stored.progress.duration_ms > record.progress.duration_ms {
        record.progress = stored.progress;
        record.progress.tasks.fail_the_running();
    }
    record.progress.sequence = sequence;
}

#[cfg(test)]
mod tests {
    use gobblin_core::model::Progress;

    use super::*;

    fn started() -> RunRecord {
        RunRecord::start("orders", 1000, Arc::default())
    }

    fn figures(sequence: u64) -> Progress {
        let mut progress = Progress { sequence, duration_ms: sequence * 10, ..Progress::default() };
        progress.counts.records = sequence;
        progress
    }

    fn progress(sequence: u64) -> Event {
        Event::Progress("id".into(), Arc::new(figures(sequence)))
    }

    fn task(sequence: u64, number: u64, state: State) -> Event {
        Event::Task(Arc::new(TaskRecord {
            run: "id".into(),
            number,
            foreign_id: None,
            sequence,
            name: "eu".into(),
            attempt: 1,
            state,
            start_ms: 0,
            duration_us: 0,
            counts: Default::default(),
            watermarks: Default::default(),
            error: None,
            properties: Default::default(),
        }))
    }

    fn end(sequence: u64, state: State, lost: bool) -> Event {
        Event::End(Arc::new(RunRecord { state, lost, progress: figures(sequence), ..started() }), Arc::new([]))
    }

    /// The numbers and states of the new tasks, and those of the late ones.
    fn apply(record: &mut RunRecord, events: &[Event]) -> [Vec<(u64, State)>; 2] {
        let tasks = fold(record, &events.iter().collect::<Vec<_>>());
        [tasks.new, tasks.late].map(|tasks| tasks.values().map(|task| (task.number, task.state)).collect())
    }

    #[test]
    fn a_batch_gives_the_last_of_each_task_and_its_replay_nothing() {
        let events = [task(1, 0, State::Running), progress(2), task(3, 0, State::Successful)];
        let mut record = started();
        assert_eq!(apply(&mut record, &events), [vec![(0, State::Successful)], vec![]]);
        let once = record.clone();
        assert_eq!(apply(&mut record, &events), [vec![], vec![]]);
        assert_eq!((record.progress.counts.records, &record), (2, &once));
    }

    #[test]
    fn an_ending_that_goes_first_stands_and_its_tasks_are_still_stored() {
        for lost in [false, true] {
            let mut record = started();
            let tasks = apply(&mut record, &[end(3, State::Failed, lost), task(1, 7, State::Failed), progress(2)]);
            assert_eq!(tasks, [vec![], vec![(7, State::Failed)]]);
            assert_eq!((record.state, record.lost, record.progress.counts.records), (State::Failed, lost, 3));
        }
    }

    #[test]
    fn lost_gives_way_to_the_true_outcome_in_either_order() {
        let mut events = [end(2, State::Failed, true), end(3, State::Committed, false)];
        for _ in 0..2 {
            let mut record = started();
            apply(&mut record, &events);
            assert_eq!((record.state, record.lost), (State::Committed, false));
            events.reverse();
        }
    }

    #[test]
    fn a_lost_run_keeps_figures_that_its_journal_lacked() {
        let mut record = started();
        apply(&mut record, &[progress(5), end(2, State::Failed, true)]);
        assert_eq!((record.lost, record.progress.counts.records, record.progress.sequence), (true, 5, 5));
    }

    #[test]
    fn only_a_heartbeat_or_a_new_event_revives_a_lost_run() {
        for (events, state) in
            [(vec![], State::Running), (vec![progress(6)], State::Running), (vec![progress(5)], State::Failed)]
        {
            let mut record = RunRecord { progress: figures(5), ..started() };
            record.lose("was silent");
            apply(&mut record, &events);
            assert_eq!((record.state, record.lost), (state, state == State::Failed));
        }
    }
}
