//! Drives the queue, the journal's writer, the workers and replay a step at a time, with a fake
//! clock and a fake disk.

mod journal;
mod queue;
mod replay;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use gobblin_core::model::{Counts, EncodedSpan, Event, JobSettings, RunRecord, State, TaskRecord, ids};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::secrets::Secrets;

use super::journal_writer::JournalWriter;
use super::queue::EventQueue;
use super::replay::replay_on;
use super::state::{LINGER, Phase};
use super::worker::DeliveryWorker;
use super::{Destination, EventFilter, Origin, Replayed, Route, SinkError};
use crate::files::JournalSettings;
use crate::files::fake_disk::FakeDisk;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Takes everything, in batches.
    History,
    /// Takes endings with their tasks, one at a time.
    Mail,
    /// Takes endings, and gives them up after a day.
    Spans,
}

#[derive(Default)]
struct Received {
    calls: Vec<(Origin, Vec<Event>)>,
    /// How many more calls succeed, if an outage is coming.
    calls_left: Option<usize>,
    refused_task: Option<u64>,
}

/// Clones share what they have received.
#[derive(Clone)]
struct Server {
    kind: Kind,
    received: Arc<Mutex<Received>>,
}

impl Server {
    fn up(kind: Kind) -> Self {
        Self { kind, received: Arc::default() }
    }

    fn down(kind: Kind) -> Self {
        let server = Self::up(kind);
        server.received().calls_left = Some(0);
        server
    }

    fn received(&self) -> MutexGuard<'_, Received> {
        self.received.lock().unwrap()
    }

    fn mend(&self) {
        self.received().calls_left = None;
    }

    fn route(&self) -> Arc<Route> {
        match self.kind {
            Kind::History => Route::new("history".into(), self.clone(), |_| 0),
            Kind::Mail => Route::new("mail".into(), self.clone(), |_| 1000),
            Kind::Spans => Route::new("spans".into(), self.clone(), |_| 0),
        }
    }

    /// What it got in its proper place.
    fn events(&self) -> Vec<Event> {
        let received = self.received();
        let in_order = received.calls.iter().filter(|(origin, _)| *origin != Origin::Early);
        in_order.flat_map(|(_, events)| events.clone()).collect()
    }

    fn endings(&self) -> Vec<Arc<RunRecord>> {
        let events = self.events();
        events.iter().filter(|event| matches!(event, Event::End(..))).filter_map(Event::record).cloned().collect()
    }

    fn task_numbers(&self) -> Vec<u64> {
        let number = |event| if let Event::Task(task) = event { Some(task.number) } else { None };
        self.events().into_iter().filter_map(number).collect()
    }
}

impl Destination for Server {
    fn deliver(&mut self, events: &[Event], origin: Origin) -> Result<(), SinkError> {
        let mut received = self.received();
        if events.iter().any(|event| matches!(event, Event::Task(task) if Some(task.number) == received.refused_task)) {
            return Err(SinkError::permanent("a bad task"));
        }
        match &mut received.calls_left {
            Some(0) => return Err(SinkError::retry("it is down")),
            Some(left) => *left -= 1,
            None => {}
        }
        received.calls.push((origin, events.to_vec()));
        Ok(())
    }

    fn filter(&self) -> EventFilter {
        let kind = self.kind;
        Box::new(move |event| kind == Kind::History || matches!(event, Event::End(..)))
    }

    fn batch_limit(&self) -> usize {
        if self.kind == Kind::Mail { 1 } else { 10_000 }
    }

    fn takes_endings_first(&self) -> bool {
        self.kind == Kind::History
    }

    fn expires_after(&self) -> Option<Duration> {
        if self.kind == Kind::Spans { Some(DAY) } else { None }
    }
}

fn routes(servers: &[&Server]) -> Vec<Arc<Route>> {
    servers.iter().map(|server| server.route()).collect()
}

/// The `work.dir` that some processes share.
#[derive(Clone)]
struct Machine {
    disk: FakeDisk,
    settings: JournalSettings,
    diagnostics: Arc<Diagnostics>,
}

impl Machine {
    fn new(max_size: u64) -> Self {
        let settings = JournalSettings { root: "/work/journal".into(), max_size, heartbeat: Duration::from_secs(10) };
        Self { disk: FakeDisk::default(), settings, diagnostics: Arc::new(Diagnostics::capturing(Secrets::default())) }
    }

    fn roomy() -> Self {
        Self::new(1 << 30)
    }

    /// Dropping the process kills it.
    fn start(&self, servers: &[&Server]) -> Process {
        let queue = Arc::new(EventQueue::new(&routes(servers), true, self.diagnostics.clone()));
        let disk = Arc::new(self.disk.clone());
        Process {
            writer: JournalWriter::new(queue.clone(), self.settings.clone(), disk.clone()),
            workers: (0..servers.len())
                .map(|reader| DeliveryWorker::new(queue.clone(), reader, disk.clone()))
                .collect(),
            queue,
            now: Instant::now(),
        }
    }

    fn replay(&self, servers: &[&Server]) -> Replayed {
        self.replay_after(Duration::ZERO, servers)
    }

    fn replay_after(&self, delay: Duration, servers: &[&Server]) -> Replayed {
        let now_ms = ids::now_ms() + delay.as_millis() as i64;
        replay_on(Arc::new(self.disk.clone()), now_ms, &self.settings, &routes(servers), &self.diagnostics)
    }

    fn said(&self) -> String {
        self.diagnostics.captured().join("\n")
    }
}

struct Process {
    queue: Arc<EventQueue>,
    writer: JournalWriter,
    workers: Vec<DeliveryWorker>,
    now: Instant,
}

impl Process {
    /// Pushes as a pipeline does that is faster than everything else: the other threads get a turn
    /// only while it waits for room.
    fn push(&mut self, event: Event) {
        self.queue.push(event);
        while !self.queue.try_to_make_room(self.now) {
            self.step();
        }
    }

    fn write(&mut self) {
        self.writer.step(self.now);
    }

    /// Gives each worker a turn. An outage is no failure of the test.
    fn deliver(&mut self) {
        for worker in &mut self.workers {
            let _ = worker.step(self.now);
        }
    }

    fn step(&mut self) {
        self.write();
        self.deliver();
    }

    /// Lets time pass until nothing moves.
    fn settle(&mut self) {
        let positions = |queue: &EventQueue| {
            let state = queue.lock();
            let readers = state.readers.iter().map(|reader| reader.position);
            readers.chain(state.writer.as_ref().map(|writer| writer.position)).collect::<Vec<_>>()
        };
        let mut idle_steps = 0;
        while idle_steps < 3 {
            let before = positions(&self.queue);
            self.now += LINGER;
            self.step();
            idle_steps = if positions(&self.queue) == before { idle_steps + 1 } else { 0 };
        }
    }

    /// Runs a job whose tasks succeed, each weighing over a kilobyte. Its ending lists the first `listed`.
    fn run(&mut self, tasks: u64, listed: usize, state: State) -> Arc<RunRecord> {
        let run = started();
        self.push(Event::Run(run.clone()));
        let tasks: Vec<_> = (0..tasks).map(|number| task(&run, number, State::Successful)).collect();
        for task in &tasks {
            self.push(Event::Task(task.clone()));
        }
        self.push(ending(&run, state, &tasks[..listed]));
        run
    }

    /// Shuts down, and returns what was not delivered.
    fn exit(mut self) -> Vec<String> {
        self.queue.lock().phase = Phase::Closing;
        self.settle();
        self.queue.lock().phase = Phase::Stopped;
        while self.writer.step(self.now) {}
        super::outbox::describe_undelivered(&self.queue.lock())
    }
}

fn started() -> Arc<RunRecord> {
    let settings: JobSettings = serde_json::from_str(
        r#"{"commit_policy":"full","metrics":true,"report_interval":{"secs":30,"nanos":0},"history":true,
            "heartbeat":{"secs":10,"nanos":0}}"#,
    )
    .unwrap();
    let mut run = RunRecord::start("orders", ids::now_ms(), Arc::new(settings));
    run.id = format!("job_orders_{}", fastrand::u64(..)).into();
    Arc::new(run)
}

fn task(run: &RunRecord, number: u64, state: State) -> Arc<TaskRecord> {
    Arc::new(TaskRecord {
        run: run.id.clone(),
        number,
        foreign_id: None,
        sequence: number + 1,
        name: "x".repeat(1000).into(),
        attempt: 1,
        state,
        start_ms: run.start_ms,
        duration_us: 1,
        counts: Counts::default(),
        watermarks: Default::default(),
        error: None,
        properties: Default::default(),
        span: None,
        stage: None,
        cursor: None,
        checkpoint: None,
        earlier: Vec::new(),
    })
}

fn ending(run: &RunRecord, state: State, tasks: &[Arc<TaskRecord>]) -> Event {
    let mut ended = RunRecord { state, span: Some(EncodedSpan(Arc::default())), ..run.clone() };
    ended.progress.sequence = u64::from(u32::MAX);
    Event::End(Arc::new(ended), tasks.into())
}
