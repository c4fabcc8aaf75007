use std::path::Path;

use gobblin_core::support::diagnostics::Loss;

use super::*;
use crate::files::Disk;

/// Opens so many runs and then ends them, with a turn of every thread after each event.
fn bytes_written_for(machine: &Machine, open_runs: usize) -> usize {
    let history = Server::up(Kind::History);
    let mut process = machine.start(&[&history]);
    let runs: Vec<_> = (0..open_runs).map(|_| started()).collect();
    let starts = runs.iter().map(|run| Event::Run(run.clone()));
    for event in starts.chain(runs.iter().map(|run| ending(run, State::Committed, &[]))) {
        process.push(event);
        process.step();
    }
    process.exit();
    assert_eq!(history.endings().len(), open_runs);
    machine.disk.contents().bytes_written
}

#[test]
fn bytes_written_grow_with_the_events_however_many_runs_are_open() {
    let full = Machine::roomy();
    full.disk.contents().is_full = true;
    for (machine, runs) in [(Machine::roomy(), 10_000), (Machine::new(256 << 10), 2000), (full, 2000)] {
        // A start and an ending have about 1,200 bytes together.
        let bytes = bytes_written_for(&machine, runs);
        println!("{runs} open runs, limit {}: {bytes} bytes", machine.settings.max_size);
        assert!(bytes < runs * 3000, "{bytes} bytes for {runs} runs");
        assert_eq!(machine.disk.size(), 0);
    }
}

#[test]
fn open_runs_are_found_lost_whatever_has_been_deleted() {
    let machine = Machine::new(4 << 20);
    let history = Server::up(Kind::History);
    let mut process = machine.start(&[&history]);
    let open: Vec<_> = (0..1000).map(|_| started()).collect();
    for run in &open {
        process.push(Event::Run(run.clone()));
    }
    for _ in 0..50 {
        process.run(100, 0, State::Committed);
        process.settle();
    }
    drop(process);
    assert_eq!((machine.replay(&[&history]).lost.len(), history.endings().len()), (1000, 1050));
    assert_eq!(machine.said(), "");
}

#[test]
fn a_destination_that_wants_few_events_keeps_only_those_on_disk() {
    let machine = Machine::new(16 << 20);
    let (history, mail) = (Server::up(Kind::History), Server::down(Kind::Mail));
    let mut process = machine.start(&[&history, &mail]);
    for _ in 0..20 {
        process.run(1000, 1, State::Failed);
        process.settle();
    }
    let undelivered = process.exit();
    assert!(undelivered[0].contains("kept in the journal") && undelivered.len() == 21, "{undelivered:?}");
    assert!(machine.disk.size() < 400 << 10, "{}", machine.disk.size());
    mail.mend();
    assert_eq!(machine.replay(&[&history, &mail]).lost, []);
    assert_eq!((mail.endings().len(), history.endings().len(), machine.disk.size()), (20, 20, 0));
}

#[test]
fn the_detail_of_a_stuck_destination_gives_way_to_its_endings() {
    let machine = Machine::new(1 << 20);
    let history = Server::down(Kind::History);
    let mut process = machine.start(&[&history]);
    for _ in 0..500 {
        process.run(5, 0, State::Committed);
        process.step();
        assert!(machine.disk.size() <= 1 << 20);
    }
    assert!(process.exit()[0].contains("starts and endings are kept"));
    history.mend();
    assert_eq!(machine.replay(&[&history]).lost, []);
    assert_eq!(history.endings().len(), 500);
}

#[test]
fn the_endings_of_a_stuck_destination_leave_a_healthy_one_its_journal() {
    let machine = Machine::new(256 << 10);
    let (history, mail) = (Server::up(Kind::History), Server::down(Kind::Mail));
    let mut process = machine.start(&[&history, &mail]);
    for _ in 0..1000 {
        process.run(0, 0, State::Failed);
        process.step();
    }
    mail.mend();
    let killed = started();
    process.push(Event::Run(killed.clone()));
    process.write();
    drop(process);
    let lost = machine.replay(&[&history]).lost;
    assert_eq!(lost.iter().map(|run| &run.id).collect::<Vec<_>>(), [&killed.id]);
    assert_eq!(machine.diagnostics.lost(Loss::Endings), 0);
}

#[test]
fn an_ending_that_waits_outlasts_a_power_cut() {
    let machine = Machine::roomy();
    let (history, mail) = (Server::up(Kind::History), Server::down(Kind::Mail));
    let mut process = machine.start(&[&history, &mail]);
    let run = process.run(2, 2, State::Failed);
    process.settle();
    // This replaces the synced manifest by one that is not.
    process.push(Event::Run(started()));
    process.settle();
    drop(process);
    machine.disk.cut_power(Path::new("/work"));
    mail.mend();
    assert_eq!(machine.replay(&[&mail]).failures, [] as [String; 0]);
    assert_eq!(mail.endings().iter().map(|ended| &ended.id).collect::<Vec<_>>(), [&run.id]);
}

#[test]
fn an_ending_that_is_delivered_at_once_is_not_synced() {
    let machine = Machine::roomy();
    let mut process = machine.start(&[&Server::up(Kind::History)]);
    process.run(2, 0, State::Committed);
    process.settle();
    assert!(machine.disk.size() > 0);
    machine.disk.cut_power(Path::new("/work"));
    assert_eq!(machine.disk.size(), 0);
}

#[test]
fn a_journal_that_is_deleted_is_begun_again() {
    let machine = Machine::roomy();
    let history = Server::up(Kind::History);
    let mut process = machine.start(&[&history]);
    let run = started();
    process.push(Event::Run(run.clone()));
    process.settle();
    machine.disk.remove_folder(Path::new("/work")).unwrap();
    for number in 0..2 {
        process.push(Event::Task(task(&run, number, State::Successful)));
        process.settle();
    }
    drop(process);
    assert!(machine.said().contains("cannot write the journal"));
    assert_eq!(machine.replay(&[&history]).lost.len(), 1);
}
