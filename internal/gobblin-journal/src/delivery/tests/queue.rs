use gobblin_core::support::diagnostics::Loss;

use super::*;
use crate::delivery::state::{LONG_BACKLOG, MEMORY_LIMIT, STUCK_AFTER};

fn without_a_disk() -> Machine {
    let machine = Machine::roomy();
    machine.disk.contents().is_full = true;
    machine
}

#[test]
fn a_destination_gets_nothing_that_the_journal_lacks_unless_the_disk_hangs() {
    let history = Server::up(Kind::History);
    let machine = Machine::roomy();
    let mut process = machine.start(&[&history]);
    let first = started();
    process.push(Event::Run(first.clone()));
    process.deliver();
    assert_eq!(history.events().len(), 0);
    process.step();
    assert_eq!(history.events().len(), 1);

    process.queue.lock().writer.as_mut().unwrap().is_hung = true;
    let second = started();
    process.push(ending(&first, State::Committed, &[]));
    process.push(Event::Run(second.clone()));
    process.deliver();
    assert_eq!(history.events().len(), 3);

    // Once the disk is back, the journal learns which runs ended and began meanwhile.
    process.push(Event::Task(task(&second, 0, State::Running)));
    process.settle();
    drop(process);
    let lost: Vec<_> = machine.replay(&[&history]).lost.iter().map(|run| run.id.clone()).collect();
    assert_eq!(lost, std::slice::from_ref(&second.id));
}

#[test]
fn detail_waits_a_second_for_more_and_an_ending_does_not() {
    let history = Server::up(Kind::History);
    let mut process = Machine::roomy().start(&[&history]);
    let run = started();
    process.push(Event::Run(run.clone()));
    process.step();
    process.push(Event::Task(task(&run, 0, State::Successful)));
    assert!(!process.queue.lock().writer_has_work());
    process.now += LINGER / 2;
    process.step();
    assert_eq!(history.events().len(), 1);
    process.now += LINGER / 2;
    process.step();
    assert_eq!(history.events().len(), 2);
    process.push(ending(&run, State::Committed, &[]));
    assert!(process.queue.lock().writer_has_work());
    process.step();
    assert_eq!(history.events().len(), 3);
}

#[test]
fn a_refused_event_is_set_aside_alone() {
    let history = Server::up(Kind::History);
    history.received().refused_task = Some(7);
    let machine = Machine::roomy();
    let mut process = machine.start(&[&history]);
    process.run(10, 0, State::Committed);
    assert_eq!(process.exit(), [] as [String; 0]);
    assert_eq!(history.task_numbers(), [0, 1, 2, 3, 4, 5, 6, 8, 9]);
    assert_eq!(machine.diagnostics.lost(Loss::Rejected), 1);
    let files: Vec<_> = machine.disk.contents().files.keys().cloned().collect();
    assert!(files.len() == 1 && files[0].starts_with("/work/journal/rejected"), "{files:?}");
}

#[test]
fn a_long_outage_costs_disk_and_not_memory() {
    let history = Server::down(Kind::History);
    let mut process = Machine::roomy().start(&[&history]);
    process.run(25_000, 0, State::Committed);
    process.settle();
    let state = process.queue.lock();
    let in_memory = state.batches.within(0..u64::MAX).filter(|batch| batch.events().is_some());
    assert!(in_memory.map(|batch| batch.weight).sum::<usize>() <= MEMORY_LIMIT / 3);
    drop(state);
    history.mend();
    process.settle();
    assert_eq!(history.task_numbers(), Vec::from_iter(0..25_000));
}

#[test]
fn an_ending_goes_ahead_of_a_long_backlog_and_comes_again_in_its_place() {
    let history = Server::down(Kind::History);
    let mut process = Machine::roomy().start(&[&history]);
    let run = process.run(LONG_BACKLOG * 2, 0, State::Failed);
    process.settle();
    history.mend();
    process.settle();
    assert_eq!(history.received().calls[0], (Origin::Early, vec![ending(&run, State::Failed, &[])]));
    assert_eq!((history.events().len() as u64, history.endings().len()), (LONG_BACKLOG * 2 + 2, 1));
}

#[test]
fn a_stuck_destination_costs_a_healthy_one_nothing() {
    for machine in [Machine::new(2 << 20), without_a_disk()] {
        let (history, mail) = (Server::up(Kind::History), Server::down(Kind::Mail));
        let mut process = machine.start(&[&history, &mail]);
        for _ in 0..30 {
            process.run(1000, 1000, State::Failed);
            assert!(machine.disk.size() <= 2 << 20 && process.queue.lock().batches.pinned() <= MEMORY_LIMIT);
        }
        process.settle();
        assert_eq!((history.task_numbers().len(), history.endings().len()), (30_000, 30));

        // Mail has lost only tasks from its lists, and exactly as many as were counted.
        mail.mend();
        process.settle();
        let listed = |event: &Event| if let Event::End(_, tasks) = event { tasks.len() as u64 } else { 0 };
        let unlisted = 30_000 - mail.events().iter().map(listed).sum::<u64>();
        assert!(unlisted > 0 && machine.said().contains("mail is too far behind"));
        assert_eq!((mail.endings().len(), machine.diagnostics.lost(Loss::TaskDetails)), (30, unlisted));
    }
}

#[test]
fn successes_go_before_failures_and_failed_runs_last_of_all() {
    let history = Server::down(Kind::History);
    let machine = without_a_disk();
    let mut process = machine.start(&[&history]);
    let run = started();
    process.push(Event::Run(run.clone()));
    for number in 0..30_000 {
        let state = if number % 10 == 0 { State::Failed } else { State::Successful };
        process.push(Event::Task(task(&run, number, state)));
    }
    process.push(ending(&run, State::Failed, &[]));
    history.mend();
    process.settle();
    let numbers = history.task_numbers();
    assert_eq!(numbers.iter().filter(|number| *number % 10 == 0).count(), 3000);
    assert_eq!(machine.diagnostics.lost(Loss::TaskDetails), 30_000 - numbers.len() as u64);
    assert!(numbers.len() < 30_000 && history.endings().len() == 1);

    let mail = Server::down(Kind::Mail);
    let mut process = machine.start(&[&mail]);
    let heavy = RunRecord { error: Some("x".repeat(100_000)), ..RunRecord::clone(&run) };
    for number in 0..400 {
        process.push(ending(&heavy, if number % 4 == 0 { State::Failed } else { State::Committed }, &[]));
    }
    mail.mend();
    process.settle();
    let endings = mail.endings();
    assert_eq!(endings.iter().filter(|run| run.state == State::Failed).count(), 100);
    assert!(endings.len() < 400);
    assert_eq!(machine.said().matches("no room to keep this ending for mail").count(), 400 - endings.len());
}

#[test]
fn a_pipeline_waits_for_a_silent_destination_only_until_it_counts_as_stuck() {
    let machine = without_a_disk();
    let mut process = machine.start(&[&Server::up(Kind::History)]);
    let run = started();
    for number in 0..25_000 {
        process.queue.push(Event::Task(task(&run, number, State::Successful)));
    }
    for _ in 0..40 {
        process.write();
    }
    assert!(!process.queue.try_to_make_room(process.now + STUCK_AFTER / 2));
    assert_eq!(machine.diagnostics.lost(Loss::TaskDetails), 0);
    assert!(process.queue.try_to_make_room(process.now + STUCK_AFTER));
    assert!(machine.diagnostics.lost(Loss::TaskDetails) > 0);
}

#[test]
fn spans_that_wait_for_a_day_are_dropped_and_counted() {
    let spans = Server::down(Kind::Spans);
    let machine = Machine::roomy();
    let mut process = machine.start(&[&spans]);
    let old = RunRecord { start_ms: ids::now_ms() - DAY.as_millis() as i64 - 1000, ..RunRecord::clone(&started()) };
    process.push(ending(&old, State::Committed, &[]));
    let recent = process.run(0, 0, State::Committed);
    process.settle();
    spans.mend();
    process.settle();
    assert_eq!(spans.events(), [ending(&recent, State::Committed, &[])]);
    assert_eq!(machine.diagnostics.lost(Loss::Spans), 1);
}
