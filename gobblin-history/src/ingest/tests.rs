//! What events do to a record, and to the rows of a SQLite file.

use std::collections::BTreeMap;
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{Event, Progress, RunRecord, State, TaskRecord};

use super::batch::{self, Batch};
use super::fold::fold;
use crate::db::address::Address;
use crate::db::run;
use crate::db::runs::stored_run;
use crate::db::schema::tasks;
use crate::db::store::Store;
use crate::model::reduce::reduced;

fn started() -> RunRecord {
    RunRecord { id: "id".into(), ..RunRecord::start("orders", 1000, Arc::default()) }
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
    attempt(sequence, number, 1, state)
}

fn attempt(sequence: u64, number: u64, attempt: u32, state: State) -> Event {
    Event::Task(Arc::new(TaskRecord {
        run: "id".into(),
        number,
        foreign_id: None,
        sequence,
        name: "eu".into(),
        attempt,
        state,
        start_ms: 0,
        duration_us: sequence,
        counts: Default::default(),
        watermarks: Default::default(),
        error: None,
        properties: Default::default(),
        span: None,
        stage: None,
        cursor: None,
        checkpoint: None,
        earlier: Vec::new(),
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

#[test]
fn a_reduced_ending_keeps_its_outcome_and_the_start_of_its_cause() {
    let mut run =
        RunRecord { state: State::Failed, error: Some("注文: ".repeat(500)), progress: figures(3), ..started() };
    run.properties.insert("file".into(), "注文.csv".into());
    let ending = reduced(&Event::End(Arc::new(run), Arc::new([])));
    let run = ending.record().unwrap();
    assert_eq!((run.state, run.progress.counts.records, run.properties.len()), (State::Failed, 3, 0));
    assert_eq!(run.error, Some(format!("{} (the database refused the full text)", "??: ".repeat(125))));
}

/// A task's number, attempt, state and duration.
type TaskColumns = (i64, i64, String, i64);

/// A run whose tasks are seen running, end and are retried at random, and the rows that it should leave.
fn random_run(rng: &mut fastrand::Rng) -> (Vec<Event>, Vec<TaskColumns>) {
    let mut events = vec![Event::Run(Arc::new(started()))];
    let mut last = BTreeMap::<u64, (u32, State, u64)>::new();
    for sequence in 1..150 {
        // The first tasks come in order, so that some are written as ranges.
        let number = if sequence < 50 { sequence } else { rng.u64(..70) };
        let tries = match last.get(&number) {
            None => 1,
            Some((tries, State::Running, _)) => *tries,
            Some((tries, ..)) => tries + 1,
        };
        let state = match rng.u8(..20) {
            0 => State::Running,
            1..=3 => State::Failed,
            _ => State::Successful,
        };
        events.push(attempt(sequence, number, tries, state));
        last.insert(number, (tries, state, sequence));
    }
    events.push(end(150, State::Committed, false));
    let columns = |(number, (tries, state, sequence)): (u64, (u32, State, u64))| {
        (number as i64, i64::from(tries), state.to_string(), sequence as i64)
    };
    (events, last.into_iter().map(columns).collect())
}

#[test]
fn the_rows_are_the_same_however_events_are_batched_repeated_or_overtaken_by_their_ending() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut events, expected) = random_run(&mut rng);
        let ending = events[events.len() - 1].clone();
        let repeated = events[..rng.usize(..events.len())].to_vec();
        events.insert(rng.usize(..events.len()), ending);
        events.extend(repeated);

        let dir = tempfile::tempdir().unwrap();
        let mut store = Store::writer(Address::parse(&format!("sqlite:{}/h.db", dir.path().display())).unwrap());
        for chunk in events.chunks([1, 7, 60, 400][seed as usize % 4]) {
            let mut batch = Batch::new();
            batch.entry("id").or_default().events.extend(chunk);
            assert!(store.call(|db| batch::apply(db, &batch)).unwrap().unknown.is_empty());
        }

        let columns = (tasks::number, tasks::attempt, tasks::state, tasks::duration_us);
        let rows = store.call(|db| run!(db, tasks::table.select(columns).order(tasks::number) => load::<TaskColumns>));
        assert_eq!(rows.unwrap(), expected, "seed {seed}");
        let run = store.call(|db| stored_run(db, "id")).unwrap().unwrap();
        assert_eq!(
            (run.record.state, run.record.progress.counts.records, run.deadline_ms),
            (State::Committed, 150, None)
        );
    }
}
