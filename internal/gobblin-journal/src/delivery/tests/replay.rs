use std::sync::mpsc;

use gobblin_core::support::diagnostics::Loss;

use super::*;
use crate::delivery::cleanup::stranded_on;
use crate::delivery::route::FIRST_BATCH;
use crate::files::{Disk, Manifest, journals};

/// Leaves a journal with so many runs, of which `servers` got what they were able to take.
fn leave_journal(machine: &Machine, servers: &[&Server], runs: usize, tasks: u64) {
    let mut process = machine.start(servers);
    for _ in 0..runs {
        process.run(tasks, 0, State::Committed);
    }
    process.exit();
}

fn stranded(machine: &Machine) -> Vec<String> {
    let journals = stranded_on(&(Arc::new(machine.disk.clone()) as _), ids::now_ms(), &machine.settings);
    journals.into_iter().map(|journal| journal.reason).collect()
}

#[test]
fn batches_span_runs_and_journals() {
    for (journals, runs, most_calls) in [(1, 500, 4), (200, 1, 5)] {
        let machine = Machine::roomy();
        let history = Server::down(Kind::History);
        for _ in 0..journals {
            leave_journal(&machine, &[&history], runs, 2);
        }
        history.mend();
        assert_eq!(machine.replay(&[&history]).delivered.len(), journals * runs);
        assert_eq!((history.events().len(), machine.disk.size()), (journals * runs * 4, 0));
        let calls = history.received().calls.len();
        assert!(calls <= most_calls, "{calls} calls");
    }
}

#[test]
fn each_attempt_keeps_its_progress_and_endings_go_first() {
    let machine = Machine::roomy();
    let history = Server::down(Kind::History);
    for (runs, tasks) in [(2, 300), (1, 2), (1, 500)] {
        leave_journal(&machine, &[&history], runs, tasks);
    }
    let mut delivered = Vec::new();
    while machine.disk.size() > 0 {
        assert!(delivered.len() < 10);
        history.received().calls_left = Some(1);
        delivered.push(machine.replay(&[&history]).delivered.len());
    }
    assert_eq!(delivered[..2], [3, 1]);
    assert_eq!((history.task_numbers().len(), history.endings().len()), (1102, 4));
    assert!(history.received().calls.iter().all(|(_, events)| events.len() <= FIRST_BATCH));
}

#[test]
fn the_endings_of_a_version_1_journal_keep_their_places() {
    let machine = Machine::roomy();
    let history = Server::down(Kind::History);
    leave_journal(&machine, &[&history], 2, 600);
    let folder = journals(&machine.disk, &machine.settings.root).remove(0);
    let manifest = Manifest { version: 1, ..Manifest::read(&machine.disk, &folder).unwrap() };
    machine.disk.write(&folder.join("manifest.json"), &serde_json::to_vec(&manifest).unwrap()).unwrap();
    history.mend();
    assert_eq!(machine.replay(&[&history]).delivered.len(), 2);
    assert!(history.received().calls.iter().all(|(origin, _)| *origin == Origin::Replay));
}

#[test]
fn a_living_owner_keeps_its_journal_and_a_dead_one_gets_one_ending_everywhere() {
    let machine = Machine::roomy();
    let (history, mail) = (Server::up(Kind::History), Server::up(Kind::Mail));
    let mut process = machine.start(&[&history, &mail]);
    let run = started();
    process.push(Event::Run(run.clone()));
    process.push(Event::Task(task(&run, 0, State::Successful)));
    process.push(Event::Task(task(&run, 1, State::Running)));
    process.settle();
    assert_eq!((machine.replay(&[&history, &mail]).lost.len(), stranded(&machine).len()), (0, 0));

    drop(process);
    assert_eq!(machine.replay(&[&history]).lost.len(), 1);
    assert!(stranded(&machine)[0].starts_with("it waits for mail,"));
    assert_eq!(machine.replay(&[&mail]).lost.len(), 0);
    assert_eq!((history.endings(), machine.disk.size()), (mail.endings(), 0));
    let Event::End(lost, tasks) = &mail.events()[0] else { panic!("mail takes only endings") };
    assert_eq!((lost.lost, lost.progress.sequence), (true, 2));
    assert_eq!(tasks.iter().map(|task| task.state).collect::<Vec<_>>(), [State::Successful, State::Failed]);
}

#[test]
fn a_death_is_reported_even_on_a_full_disk() {
    let machine = Machine::roomy();
    let mail = Server::up(Kind::Mail);
    let mut process = machine.start(&[&mail]);
    process.push(Event::Run(started()));
    process.settle();
    drop(process);
    machine.disk.contents().is_full = true;
    machine.replay(&[&mail]);
    assert_eq!((mail.endings().len(), machine.disk.size()), (1, 0));
}

/// Hangs in each call until it is told to go on.
struct Hanging(mpsc::Receiver<()>);

impl Destination for Hanging {
    fn deliver(&mut self, _: &[Event], _: Origin) -> Result<(), SinkError> {
        self.0.recv().map_err(SinkError::retry)
    }
}

#[test]
fn a_destination_that_hangs_holds_up_no_other() {
    let machine = Machine::roomy();
    let (mail, history) = (Server::down(Kind::Mail), Server::down(Kind::History));
    leave_journal(&machine, &[&mail, &history], 3, 2);
    history.mend();
    let (release, hanging) = mpsc::channel();
    let routes = [Route::new("mail".into(), Hanging(hanging), |_| 0), history.route()];
    std::thread::scope(|scope| {
        let Machine { disk, settings, diagnostics } = &machine;
        scope.spawn(|| replay_on(Arc::new(disk.clone()), ids::now_ms(), settings, &routes, diagnostics));
        let began = Instant::now();
        while history.endings().len() < 3 && began.elapsed() < Duration::from_secs(60) {
            std::thread::sleep(Duration::from_millis(5));
        }
        let delivered = history.endings().len();
        drop(release);
        assert_eq!(delivered, 3);
    });
    assert!(stranded(&machine)[0].starts_with("it waits for mail,"));
}

/// Fails its first call. At its second, it lets a [`Hanging`] destination go.
struct DownOnce {
    server: Server,
    has_failed: bool,
    release: Option<mpsc::Sender<()>>,
}

impl Destination for DownOnce {
    fn deliver(&mut self, events: &[Event], origin: Origin) -> Result<(), SinkError> {
        if !self.has_failed {
            self.has_failed = true;
            return Err(SinkError::retry("it is down"));
        }
        self.release = None;
        self.server.deliver(events, origin)
    }
}

#[test]
fn history_is_tried_again_while_mail_waits_for_it() {
    let machine = Machine::roomy();
    let mail = Server::down(Kind::Mail);
    let history = Server::down(Kind::History);
    leave_journal(&machine, &[&history, &mail], 3, 2);
    history.mend();
    let (release, hanging) = mpsc::channel();
    let down_once = DownOnce { server: history.clone(), has_failed: false, release: Some(release) };
    let routes = [Route::new("history".into(), down_once, |_| 0), Route::new("mail".into(), Hanging(hanging), |_| 0)];
    let Machine { disk, settings, diagnostics } = &machine;
    let replayed = replay_on(Arc::new(disk.clone()), ids::now_ms(), settings, &routes, diagnostics);
    assert_eq!(history.endings().len(), 3);
    assert!(replayed.failures.iter().all(|failure| failure.starts_with("mail")), "{:?}", replayed.failures);
}

#[test]
fn spans_strand_no_journal_and_are_counted_after_a_day() {
    let machine = Machine::roomy();
    let (history, spans) = (Server::up(Kind::History), Server::down(Kind::Spans));
    leave_journal(&machine, &[&history, &spans], 3, 2);
    assert_eq!(machine.replay_after(DAY / 2, &[&history]).failures, [] as [String; 0]);
    assert!(stranded(&machine).is_empty() && machine.disk.size() > 0);
    machine.replay_after(DAY * 2, &[&history]);
    assert_eq!((machine.diagnostics.lost(Loss::Spans), machine.disk.size()), (3, 0));
}

#[test]
fn old_journals_give_up_detail_for_the_endings_of_new_ones() {
    let machine = Machine::new(256 << 10);
    let history = Server::down(Kind::History);
    for _ in 0..100 {
        machine.replay(&[&history]);
        leave_journal(&machine, &[&history], 1, 10);
    }
    history.mend();
    assert_eq!(machine.replay(&[&history]).lost, []);
    assert_eq!(history.endings().len(), 100);
    assert!(machine.diagnostics.lost(Loss::TaskDetails) > 0);
}
