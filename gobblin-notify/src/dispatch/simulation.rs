//! Pipelines and checks on two hosts send one job's messages through random faults. Afterwards the channel's last word,
//! the stored alerts and the truth must agree. In some stories they report to a server, on a third host.
//!
//! Destinations, dispatchers and the files in `work.dir` are the real ones. History, journals, the channel and the clock
//! are made up. Each process has a thread, but only one runs at a time: it stops before and after each request, and the
//! seed picks who goes on. `STORIES=100000 SEED=1000` makes a long run, and `STORIES=1` repeats one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use gobblin_alerts::{
    Alert, AlertStore, Change, Delivery, History, JobAlerts, Listing, MailReceipt, News, Notice, PagerKey, Status,
    Storage, StoreResult, TimedRun,
};
use gobblin_core::model::{
    AlertRules, ChannelKind, Event, Explanation, JobId, JobSettings, MailRules, RunRecord, State, Subscriber,
};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;
use gobblin_journal::delivery::{Destination, Origin};

use super::clock::Clock;
use super::destination::{ChannelDestination, Role};
use super::dispatcher::Dispatcher;
use super::local::LocalStore;
use super::setup::Setup;
use crate::channels::channel::{Channel, ChannelError};
use crate::message::Message;

const JOB: &str = "orders";
const HOSTS: usize = 2;
/// The host whose checks stand for a server.
const SERVER: usize = HOSTS;
const MIN_RECORDS: u64 = 10;
/// Every claim has run out after this long.
const LONG_WAIT_MS: i64 = 6 * 60_000;
const MAX_TRANSIT_MS: i64 = 50_000;

/// A run, and what its journal has yet to deliver.
struct Run {
    host: usize,
    /// Its start, its progress and its ending, as far as it has come.
    records: Vec<Arc<RunRecord>>,
    has_journal: bool,
    /// How many of the records history has taken.
    stored: usize,
    has_reached_channel: bool,
    /// The process that writes or replays the journal.
    holder: Option<usize>,
}

#[derive(Default)]
struct ProcessState {
    is_dead: bool,
    is_cut_off: bool,
    has_full_disk: bool,
    /// It has been paused beyond its claim. If it then sent and told nobody, nobody could put that right.
    is_spared: bool,
    listener: Option<Sender<News>>,
}

struct World {
    random: Rng,
    /// In how many of 100 requests something goes wrong.
    fault_rate: u8,
    faults: usize,
    now_ms: i64,
    has_server: bool,
    subscriber: Subscriber,
    alerts: JobAlerts,
    notices: BTreeMap<i64, Arc<Notice>>,
    stored: BTreeMap<Arc<str>, Arc<RunRecord>>,
    runs: Vec<Run>,
    processes: Vec<ProcessState>,
    arrived: Vec<Notice>,
    in_transit: Vec<(i64, Notice)>,
    log: Vec<String>,
}

impl World {
    fn note(&mut self, what: String) {
        self.log.push(format!("{:>7} {what}", self.now_ms % 10_000_000));
    }

    fn has_fault(&mut self, process: usize) -> bool {
        let has_fault = !self.processes[process].is_spared && self.random.u8(..100) < self.fault_rate;
        self.faults += usize::from(has_fault);
        has_fault
    }

    fn advance(&mut self, length_ms: i64) {
        self.now_ms += length_ms;
        let now_ms = self.now_ms;
        for (_, notice) in self.in_transit.extract_if(.., |(due_ms, _)| *due_ms <= now_ms).collect::<Vec<_>>() {
            self.arrive(notice);
        }
    }

    fn arrive(&mut self, notice: Notice) {
        self.note(format!("  ARRIVES {}", describe(&notice)));
        self.arrived.push(notice);
    }

    /// As history does, it reads neither notices nor past alerts.
    fn change(&mut self, change: impl FnOnce(&mut JobAlerts)) -> JobAlerts {
        self.alerts.now_ms = self.now_ms;
        change(&mut self.alerts);
        let changed = self.alerts.clone();
        self.alerts.alerts.retain(Alert::is_open);
        for row in &mut self.alerts.deliveries {
            self.notices.extend(row.notice.take().map(|notice| (row.number, notice)));
        }
        changed
    }

    fn store(&mut self, run: &Arc<RunRecord>) -> JobAlerts {
        let known = self.stored.get(&run.id);
        let is_final = known.is_some_and(|known| known.state != State::Running && !known.lost);
        if is_final || known.is_some_and(|known| !run.lost && known.progress.sequence >= run.progress.sequence) {
            return self.change(|_| {});
        }
        let is_news = known.is_none_or(|known| (known.state, known.lost) != (run.state, run.lost));
        self.stored.insert(run.id.clone(), run.clone());
        self.note(format!("  stored {} {} lost={}", run.id, run.state, run.lost));
        self.change(|job| {
            if is_news {
                job.observe(&TimedRun::by_own_clock(run.clone()), &run.settings.subscribers());
            }
        })
    }

    fn settings(&self) -> JobSettings {
        let alerts = Some(AlertRules { min_records: Some(MIN_RECORDS), ..AlertRules::default() });
        let mail = self.subscriber.mail.clone();
        let channels = Some(Vec::from_iter(mail.is_none().then(|| self.subscriber.clone())));
        JobSettings { history: true, alerts, mail, channels, ..JobSettings::default() }
    }

    fn open_alerts(&self) -> BTreeSet<String> {
        self.alerts.open().into_iter().map(Alert::name).collect()
    }
}

fn describe(notice: &Notice) -> String {
    let names = Vec::from_iter(notice.topic.alerts().iter().map(Alert::name));
    format!("{}{names:?} {:x?} {:?}", if notice.topic.is_trouble() { '+' } else { '-' }, notice.key, notice.run_id)
}

fn lost(run: &RunRecord) -> Arc<RunRecord> {
    let mut run = run.clone();
    run.lose("fell silent");
    Arc::new(run)
}

/// What a killed process unwinds with.
struct Killed;

/// One process's view of the world. It is that process's clock, channel and history.
#[derive(Clone)]
struct Process {
    number: usize,
    host: usize,
    work_dir: PathBuf,
    world: Arc<Mutex<World>>,
    /// Says that the process has stopped, and whether for good.
    stops: Sender<bool>,
    turns: Arc<Mutex<Receiver<()>>>,
}

impl Process {
    fn world(&self) -> MutexGuard<'_, World> {
        let world = lock(&self.world);
        if world.processes[self.number].is_dead {
            drop(world);
            resume_unwind(Box::new(Killed));
        }
        world
    }

    fn is_reporter(&self) -> bool {
        self.world().has_server && self.host != SERVER
    }

    fn note(&self, what: &str) {
        self.world().note(format!("p{} {what}", self.number));
    }

    fn wait_for_turn(&self) {
        drop(self.world());
        self.stops.send(false).unwrap();
        lock(&self.turns).recv().unwrap();
        drop(self.world());
    }

    /// A request to history may fail before it takes effect, or after.
    fn ask<T>(&self, what: &str, request: impl FnOnce(&mut World) -> T) -> StoreResult<T> {
        self.wait_for_turn();
        let mut world = self.world();
        if world.has_fault(self.number) {
            world.processes[self.number].is_cut_off ^= true;
        }
        let state = &world.processes[self.number];
        let answer = (!state.is_cut_off || state.is_spared).then(|| request(&mut world));
        let fate = if answer.is_some() { "done" } else { "refused" };
        let answer = answer.filter(|_| !world.has_fault(self.number));
        world.note(format!("p{} {what}: {fate}, answered={}", self.number, answer.is_some()));
        drop(world);
        if what != "read" {
            self.wait_for_turn();
        }
        Ok(answer.ok_or("history is down")?)
    }

    fn tell(&self, news: News) {
        if let Some(listener) = &self.world().processes[self.number].listener {
            // The destination may have closed.
            let _ = listener.send(news);
        }
    }

    /// A destination waits for news in real time, unless history has just failed.
    fn end_the_wait_for_news(&self) {
        self.tell(News::Failed("history is slow".into()));
    }

    fn setup(&self) -> Setup {
        let process = self.clone();
        let write = move |path: &Path, json: &[u8]| {
            let is_full = process.world().processes[process.number].has_full_disk;
            if is_full { Err(io::ErrorKind::StorageFull.into()) } else { std::fs::write(path, json) }
        };
        let diagnostics = Arc::new(Diagnostics::capturing(Default::default()));
        let local = LocalStore::with(&self.work_dir, Arc::new(self.clone()), Box::new(write), &diagnostics);
        let (history_timeout, patience) = (Duration::from_secs(600), Duration::from_millis(600));
        Setup { local, diagnostics, serve_url: None, history_timeout, patience }
    }

    fn dispatcher(&self, setup: &Setup) -> Dispatcher {
        Dispatcher::new(setup, Box::new(self.clone()), Some(Box::new(self.clone()))).unwrap()
    }

    /// Stores the rest of a journal, as far as history lets it.
    fn store_journal(&self, run: usize) {
        loop {
            let Some(record) = ({
                let run = &self.world().runs[run];
                run.records.get(run.stored).cloned()
            }) else {
                return;
            };
            let Ok(job) = self.ask("store", |world| world.store(&record)) else { return self.end_the_wait_for_news() };
            self.world().runs[run].stored += 1;
            self.tell(News::Stored { keys: vec![News::key(&record)], owed: job.owed() });
        }
    }

    fn deliver_ending(&self, destination: &mut ChannelDestination, run: usize, origin: Origin) {
        let (ending, is_stored) = {
            let run = &self.world().runs[run];
            (run.records.last().unwrap().clone(), run.stored == run.records.len())
        };
        if !is_stored {
            self.end_the_wait_for_news();
        }
        self.note(&format!("delivers {} {} lost={}", ending.id, ending.state, ending.lost));
        let has_gone = destination.deliver(&[Event::End(ending, Arc::new([]))], origin).is_ok();
        let mut world = self.world();
        // A full disk keeps no position in another's journal.
        let is_kept = origin == Origin::Live || !world.processes[self.number].has_full_disk;
        world.runs[run].has_reached_channel |= has_gone && is_kept;
    }

    fn replay(&self, destination: &mut ChannelDestination) {
        let count = self.world().runs.len();
        for number in 0..count {
            let mut world = self.world();
            let history_goes_first = world.random.bool();
            let run = &mut world.runs[number];
            let is_done = run.has_reached_channel && run.stored == run.records.len();
            if run.host != self.host || !run.has_journal || run.holder.is_some() || is_done {
                continue;
            }
            run.holder = Some(self.number);
            let last = run.records.last().unwrap().clone();
            run.records.extend((last.state == State::Running).then(|| lost(&last)));
            let has_reached_channel = run.has_reached_channel;
            drop(world);
            if history_goes_first {
                self.store_journal(number);
            }
            if !has_reached_channel {
                self.deliver_ending(destination, number, Origin::Replay);
            }
            self.store_journal(number);
            self.world().runs[number].holder = None;
        }
    }

    /// Adds the run's next record to its journal.
    fn write(&self, run: usize, state: State, records: u64) {
        let mut world = self.world();
        let mut record = RunRecord { state, ..RunRecord::clone(world.runs[run].records.last().unwrap()) };
        record.progress.sequence += 1;
        record.progress.duration_ms = (world.now_ms - record.start_ms) as u64;
        record.progress.counts.records = records;
        world.runs[run].records.push(Arc::new(record));
    }

    fn run_pipeline(&self, state: State, records: u64) {
        let mut destination = ChannelDestination::new(self.dispatcher(&self.setup()), Role::Pipeline);
        let mut world = self.world();
        let mut start = RunRecord::start(JOB, world.now_ms, Arc::new(world.settings()));
        let run = world.runs.len();
        start.id = format!("job_{JOB}_{run}").into();
        let start = Arc::new(start);
        let has_journal = !world.processes[self.number].has_full_disk;
        world.runs.push(Run {
            host: self.host,
            records: vec![start.clone()],
            has_journal,
            stored: 0,
            has_reached_channel: false,
            holder: Some(self.number),
        });
        let replays = world.random.bool();
        drop(world);
        self.store_journal(run);
        destination.deliver(&[Event::Run(start)], Origin::Live).unwrap();
        if replays {
            self.replay(&mut destination);
        }
        self.wait_for_turn();
        self.write(run, State::Running, 0);
        self.wait_for_turn();
        self.write(run, state, records);
        self.store_journal(run);
        self.deliver_ending(&mut destination, run, Origin::Live);
        self.store_journal(run);
        destination.tick().unwrap();
        self.end_the_wait_for_news();
        destination.close();
    }

    fn run_check(&self) {
        let setup = self.setup();
        setup.local.prepare();
        let mut destination = ChannelDestination::new(self.dispatcher(&setup), Role::Check);
        self.replay(&mut destination);
        self.end_the_wait_for_news();
        destination.close();
        let review = |world: &mut World| {
            // A run may be silent because it is dead, cut off or paused.
            for run in Vec::from_iter(world.stored.values().filter(|run| run.state == State::Running).cloned()) {
                if world.random.u8(..4) > 0 || world.fault_rate == 0 {
                    world.faults += 1;
                    world.store(&lost(&run));
                }
            }
            let channels = world.settings().channels.unwrap_or_default();
            world.change(|job| job.review(&channels, None));
        };
        if self.is_reporter() || self.ask("review", review).is_ok() {
            self.dispatcher(&setup).review(false, false);
        }
    }
}

impl Clock for Process {
    fn now_ms(&self) -> i64 {
        self.world().now_ms
    }

    fn sleep(&self, length: Duration) {
        self.world().advance(length.as_millis() as i64);
    }
}

impl Channel for Process {
    fn name(&self) -> &str {
        if self.kind() == ChannelKind::Mail { "email" } else { "team" }
    }

    fn label(&self) -> String {
        self.name().into()
    }

    fn kind(&self) -> ChannelKind {
        self.world().subscriber.kind
    }

    fn subscriber(&self, job: &JobSettings) -> Option<Subscriber> {
        Some(self.world().subscriber.clone()).filter(|own| own.mail.is_none() || job.mail.is_some())
    }

    fn send(&mut self, message: &Message) -> Result<Option<MailReceipt>, ChannelError> {
        self.wait_for_turn();
        let mut world = self.world();
        let (kind, notice) = (world.subscriber.kind, message.notice.clone());
        let deferral =
            MailReceipt { deferred: vec!["oncall".into()], deferrals: vec!["451".into()], ..Default::default() };
        let fault = world.has_fault(self.number).then(|| world.random.u8(..5));
        world.note(format!("p{} sends {} with fault {fault:?}", self.number, describe(&notice)));
        let outcome = match fault {
            _ if !message.recipients_behind.is_empty() => Ok(Some(deferral)),
            None => {
                world.arrive(notice);
                Ok((kind == ChannelKind::Mail).then(|| MailReceipt { has_reached_someone: true, ..Default::default() }))
            }
            Some(0) if kind == ChannelKind::Mail => Ok(Some(deferral)),
            Some(0 | 1) => Err(ChannelError::Outage("refused".into())),
            Some(2) => Err(ChannelError::Unanswered("it never arrives".into())),
            Some(3) => {
                let due_ms = world.now_ms + world.random.i64(1..MAX_TRANSIT_MS);
                world.in_transit.push((due_ms, notice));
                Err(ChannelError::Unanswered("it arrives late".into()))
            }
            Some(_) => {
                world.arrive(notice);
                Err(ChannelError::Unanswered("its answer is lost".into()))
            }
        };
        drop(world);
        self.wait_for_turn();
        outcome
    }
}

impl AlertStore for Process {
    fn change(&mut self, _: &[JobId], change: &Change) -> StoreResult<Vec<JobAlerts>> {
        self.ask("change", |world| vec![world.change(|job| change(job))])
    }

    fn deliveries(&mut self, _: &str) -> StoreResult<(Vec<Delivery>, i64)> {
        if self.is_reporter() {
            return Ok((Vec::new(), self.now_ms()));
        }
        self.ask("read", |world| {
            let with_notice =
                |row: &Delivery| Delivery { notice: world.notices.get(&row.number).cloned(), ..row.clone() };
            (world.alerts.deliveries.iter().map(with_notice).collect(), world.now_ms)
        })
    }
}

impl History for Process {
    fn subscribe(&mut self) -> Receiver<News> {
        let (listener, news) = mpsc::channel();
        self.world().processes[self.number].listener = Some(listener);
        news
    }

    fn has_stored(&mut self, run: &RunRecord) -> StoreResult<bool> {
        let is_stored =
            self.ask("read", |world| world.stored.get(&run.id).is_some_and(|run| run.state != State::Running));
        self.end_the_wait_for_news();
        is_stored
    }

    fn take_in(&mut self, rows: &JobAlerts, channel: &str, subscriber: Option<&Subscriber>) -> StoreResult<bool> {
        let (is_reporter, own) = (self.is_reporter(), self.world().subscriber.clone());
        let merge = |job: &mut JobAlerts| {
            if is_reporter {
                return job.merge_reported_marks(&rows.marks_of(channel), channel, &own);
            }
            job.merge(rows, channel);
            subscriber.iter().for_each(|subscriber| job.introduce(subscriber));
        };
        self.ask("merge", |world| world.change(merge)).map(|_| true)
    }

    fn listing(&mut self, _: &str, _: usize) -> StoreResult<Option<Listing>> {
        Ok(None)
    }

    fn explanation(&mut self, _: &str) -> StoreResult<Explanation> {
        Ok(Explanation::default())
    }

    fn close(&mut self) {}
}

/// A process that waits for its turn.
struct Waiting {
    number: usize,
    turns: Sender<()>,
    stops: Receiver<bool>,
}

struct Story {
    seed: u64,
    world: Arc<Mutex<World>>,
    dir: tempfile::TempDir,
    waiting: Vec<Waiting>,
}

impl Story {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let kind = [ChannelKind::Pager, ChannelKind::Chat, ChannelKind::Mail, ChannelKind::Webhook][seed as usize % 4];
        let subscriber = if kind == ChannelKind::Mail {
            Subscriber::of_mail(&MailRules { alerts: true, recovery: true, ..MailRules::default() })
        } else {
            Subscriber { name: "team".into(), kind, alerts: true, recoveries: true, notifications: false, mail: None }
        };
        let now_ms = 1_767_570_000_000;
        let world = World {
            fault_rate: [0, 3, 10, 25][random.usize(..4)],
            random,
            faults: 0,
            now_ms,
            has_server: seed % 12 >= 8,
            subscriber,
            alerts: JobAlerts::new(JOB.into(), Storage::History, now_ms),
            notices: BTreeMap::new(),
            stored: BTreeMap::new(),
            runs: Vec::new(),
            processes: Vec::new(),
            arrived: Vec::new(),
            in_transit: Vec::new(),
            log: Vec::new(),
        };
        Self { seed, world: Arc::new(Mutex::new(world)), dir: tempfile::tempdir().unwrap(), waiting: Vec::new() }
    }

    fn world(&self) -> MutexGuard<'_, World> {
        lock(&self.world)
    }

    fn below(&self, limit: usize) -> usize {
        self.world().random.usize(..limit)
    }

    /// Starts a pipeline whose run has this outcome and so many records, or else a check.
    fn start(&mut self, host: usize, state: ProcessState, outcome: Option<(State, u64)>) {
        let mut world = self.world();
        let number = world.processes.len();
        world.faults += usize::from(state.is_cut_off) + usize::from(state.has_full_disk);
        world.note(format!(
            "p{number} on {host}: {outcome:?} cut_off={} full={}",
            state.is_cut_off, state.has_full_disk
        ));
        world.processes.push(state);
        drop(world);
        let ((turns, own_turns), (own_stops, stops)) = (mpsc::channel(), mpsc::channel());
        let process = Process {
            number,
            host,
            work_dir: self.dir.path().join(host.to_string()),
            world: self.world.clone(),
            stops: own_stops,
            turns: Arc::new(Mutex::new(own_turns)),
        };
        std::thread::spawn(move || {
            let ended = catch_unwind(AssertUnwindSafe(|| {
                process.wait_for_turn();
                match outcome {
                    Some((state, records)) => process.run_pipeline(state, records),
                    None => process.run_check(),
                }
            }));
            // After any other panic, the story fails for want of this word.
            if ended.is_ok() || ended.is_err_and(|panic| panic.is::<Killed>()) {
                process.stops.send(true).unwrap();
            }
        });
        assert_eq!(stops.recv(), Ok(false));
        self.waiting.push(Waiting { number, turns, stops });
    }

    fn give_turn(&mut self, at: usize) {
        self.world().advance(1);
        self.waiting[at].turns.send(()).unwrap();
        let stop = self.waiting[at].stops.recv_timeout(Duration::from_secs(60));
        self.expect(stop.is_ok(), "a process has panicked or hangs");
        if stop == Ok(true) {
            let number = self.waiting.remove(at).number;
            let mut world = self.world();
            world.note(format!("p{number} is gone"));
            world.processes[number].is_dead = true;
            world.runs.iter_mut().for_each(|run| _ = run.holder.take_if(|holder| *holder == number));
        }
    }

    fn finish_processes(&mut self) {
        while !self.waiting.is_empty() {
            self.give_turn(self.below(self.waiting.len()));
        }
    }

    fn start_any(&mut self) {
        let outcomes = [(State::Failed, 0), (State::Failed, 0), (State::Cancelled, 0), (State::Committed, 0)];
        let outcome = match self.below(11) {
            number @ 0..4 => Some(outcomes[number]),
            4..8 => Some((State::Committed, MIN_RECORDS)),
            _ => None,
        };
        let state =
            ProcessState { is_cut_off: self.below(2) == 0, has_full_disk: self.below(6) == 0, ..Default::default() };
        let is_server = self.world().has_server && self.below(3) == 0;
        if is_server {
            return self.start(SERVER, ProcessState::default(), None);
        }
        self.start(self.below(HOSTS), state, outcome);
    }

    fn go_through_faults(&mut self) {
        let mut to_start = 2 + self.below(5);
        while to_start > 0 || !self.waiting.is_empty() {
            if to_start > 0 && (self.waiting.is_empty() || self.below(4) == 0) {
                to_start -= 1;
                self.start_any();
            }
            let at = self.below(self.waiting.len());
            let number = self.waiting[at].number;
            let mut turns = 1 + self.below(12);
            let mut world = self.world();
            match world.random.u8(..40) {
                0..=2 if !world.processes[number].is_spared => {
                    world.note(format!("p{number} is killed"));
                    world.processes[number].is_dead = true;
                    world.faults += 1;
                    turns = 1;
                }
                3 => {
                    world.advance(LONG_WAIT_MS);
                    world.faults += self.waiting.len();
                    self.waiting.iter().for_each(|waiting| world.processes[waiting.number].is_spared = true);
                }
                4..=5 => world.processes[number].has_full_disk = false,
                6..=9 => world.processes[number].is_cut_off = false,
                _ => {}
            }
            drop(world);
            let count = self.waiting.len();
            for _ in 0..turns {
                if self.waiting.len() == count {
                    self.give_turn(at);
                }
            }
        }
    }

    /// Runs checks on each host, until nothing is left to do.
    fn settle(&mut self) {
        self.world().fault_rate = 0;
        for _ in 0..6 {
            let before = self.world().alerts.state.clone();
            let hosts = HOSTS + usize::from(self.world().has_server);
            for host in 0..hosts {
                self.start(host, ProcessState::default(), None);
            }
            self.finish_processes();
            let mut world = self.world();
            world.advance(LONG_WAIT_MS);
            let has_files = |host: usize| {
                let files = std::fs::read_dir(self.dir.path().join(format!("{host}/alerts/jobs.v2"))).unwrap();
                files.flatten().any(|file| file.file_name() != "lock")
            };
            let has_rows = world.alerts.deliveries.iter().any(|row| row.status != Status::Sent);
            if world.alerts.state == before && !has_rows && !(0..HOSTS).any(has_files) {
                return;
            }
        }
        self.expect(false, "the checks never come to rest");
    }

    fn expect(&self, holds: bool, what: &str) {
        let world = self.world();
        assert!(
            holds,
            "SEED={} ({:?}): {what}\n{}\n{:?}",
            self.seed,
            world.subscriber.kind,
            world.log.join("\n"),
            world.alerts
        );
    }

    fn expect_agreement(&self) {
        let world = self.world();
        let (kind, open) = (world.subscriber.kind, world.open_alerts());
        let mut last_words = BTreeMap::new();
        for notice in &world.arrived {
            let name = if kind.is_read_by_people() { String::new() } else { notice.topic.alerts()[0].name() };
            let key = if let (true, PagerKey::Alert(key)) = (kind.is_pager(), notice.key) { key } else { 0 };
            last_words.insert((name, key), notice.topic.is_trouble());
        }
        let believed: BTreeSet<_> =
            last_words.into_iter().filter(|(_, is_trouble)| *is_trouble).map(|((name, _), _)| name).collect();
        let agrees = if kind.is_read_by_people() { believed.is_empty() == open.is_empty() } else { believed == open };
        drop(world);
        self.expect(agrees, &format!("the channel believes {believed:?}, but {open:?} are open"));
    }

    /// A run without a journal may be known as lost or not at all, so only stories without one have a sure truth.
    fn expect_truth(&self) {
        let world = self.world();
        if world.runs.iter().any(|run| !run.has_journal) {
            return;
        }
        let endings = Vec::from_iter(world.runs.iter().map(|run| run.records.last().unwrap()));
        let last_success_ms = endings.iter().filter(|run| run.state == State::Committed).map(|run| run.start_ms).max();
        let mut truth = BTreeSet::new();
        for (state, name) in [(State::Failed, "failure"), (State::Cancelled, "cancelled")] {
            if endings.iter().any(|run| run.state == state && Some(run.last_ms()) > last_success_ms) {
                truth.insert(name.to_owned());
            }
        }
        let was_bad = endings.iter().any(|run| run.state != State::Committed);
        let was_told = world.arrived.iter().any(|notice| notice.topic.is_trouble());
        let mut open = world.open_alerts();
        open.remove("few_records");
        drop(world);
        self.expect(open == truth, &format!("{open:?} are open, but {truth:?} should be"));
        self.expect(was_told || !was_bad, "an alert was lost");
    }

    fn tell(mut self) {
        self.go_through_faults();
        self.settle();
        self.expect_agreement();
        self.expect_truth();

        self.start(self.below(HOSTS), ProcessState::default(), Some((State::Committed, MIN_RECORDS)));
        self.finish_processes();
        if self.world().has_server {
            self.settle();
        }
        let world = self.world();
        let is_well = world.open_alerts().is_empty();
        // A run may be lost, go on and end badly, and each of these has its recovery.
        let is_bounded = world.arrived.len() <= 4 * world.runs.len() + 2 * world.faults;
        drop(world);
        self.expect(is_well, "an alert outlasts a success");
        self.expect_agreement();
        self.expect(is_bounded, "too many messages");
    }
}

#[test]
fn the_last_word_is_true_whatever_happens() {
    let given = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = given("SEED", 0);
    let seeds = first..first + given("STORIES", 100);
    let failed = Vec::from_iter(seeds.filter(|seed| catch_unwind(|| Story::new(*seed).tell()).is_err()).take(20));
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}
