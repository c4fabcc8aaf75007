//! One run of a job, while it lasts.
//!
//! Events are numbered and queued under the run's lock, so that they are in order. Whatever can
//! block or call other people's code happens after it is released.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::alerts::Watchdog;
use gobblin_core::model::ids::epoch_ms;
use gobblin_core::model::{
    Counts, Event, Finished, JobSettings, Logged, MOST_WARNINGS, Progress, RunRecord, TaskList, TaskRecord, Workers,
};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_core::totals::{Ending, TaskAccumulator};
use opentelemetry::trace::TraceContextExt;

use super::Engine;
use super::role::{Joining, Role};
use super::task::Task;
use super::work::{Notes, Work};
use crate::export::process::UsageMeter;
use crate::export::traces::{
    Subject, {self},
};

/// A run with nothing new but the counts of its warnings is not worth a whole record more often.
const RECOUNT_EVERY: Duration = Duration::from_secs(5);
/// How many running tasks get fresh figures on each tick, on average.
const TASKS_PER_TICK: u64 = 20;

pub(crate) struct Run {
    pub engine: Arc<Engine>,
    pub id: Arc<str>,
    pub name: Arc<str>,
    pub settings: Arc<JobSettings>,
    pub work: Work,
    pub(super) role: Role,
    /// `None` once the run has ended.
    open: Mutex<Option<Open>>,
}

struct Open {
    record: RunRecord,
    sequence: u64,
    ledger: TaskAccumulator,
    running: BTreeMap<(Arc<str>, u64), Running>,
    listed: TaskList,
    usage: UsageMeter,
    watchdog: Option<Watchdog>,
    ticks: u64,
    /// When the whole record is next worth publishing.
    record_due: Option<Instant>,
}

struct Running {
    task: Arc<Task>,
    published: Option<Counts>,
}

type EndedTask = (Arc<Task>, Arc<TaskRecord>);

impl Run {
    pub(super) fn start(
        engine: &Arc<Engine>,
        name: &str,
        mut notes: Notes,
        trace: Option<opentelemetry::Context>,
        joining: Option<Joining>,
    ) -> Arc<Self> {
        let job = engine.settings.job(name);
        let placement =
            engine.inherited.placement.properties.iter().map(|(key, value)| engine.secrets().property(key, value));
        // A worker's record is rewritten at every heartbeat, and its owner has the job's properties.
        let of_job = job.properties.clone().into_iter().filter(|_| joining.is_none());
        notes.properties = of_job.chain(placement).chain(notes.properties).collect();
        notes.expected.tasks = notes.expected.tasks.or(job.settings.required_tasks.filter(|_| joining.is_none()));
        let work = Work::start(notes, trace);
        let mut record = RunRecord::start(name, epoch_ms(work.start_time), job.settings.clone());
        let role = joining.map_or_else(Role::default, |joining| Role::join(engine, joining, &mut record));
        let span = work.trace.as_ref().map(|trace| trace.span().span_context().clone());
        record.trace_id = span.filter(|span| span.is_sampled()).map(|span| span.trace_id().to_string());
        record.properties = work.notes().properties;
        let usage = UsageMeter::start(engine.measures_process());
        record.progress.usage = usage.last();
        record.progress.expected = work.notes().expected;

        let (id, name, settings) = (record.id.clone(), record.name.clone(), record.settings.clone());
        let listed = TaskList::new(engine.outputs.tasks_wanted(&record));
        let open = Open {
            watchdog: Watchdog::of(&settings).filter(|_| record.worker.is_none()),
            record,
            sequence: 0,
            ledger: TaskAccumulator::default(),
            running: BTreeMap::new(),
            listed,
            usage,
            ticks: 0,
            record_due: None,
        };
        let started = Event::Run(Arc::new(open.record.clone()));
        let run =
            Arc::new(Self { engine: engine.clone(), id, name, settings, work, role, open: Mutex::new(Some(open)) });
        run.metrics(|metrics| metrics.start_job(&run.name, &run.work.tally, run.is_worker()));
        run.publish(started);
        run
    }

    fn publish(&self, event: Event) {
        self.engine.outputs.publish(&self.settings, event);
    }

    fn metrics<T>(&self, update: impl FnOnce(&crate::export::metrics::Metrics) -> T) -> Option<T> {
        self.engine.outputs.metrics.as_deref().filter(|_| self.settings.metrics && !self.settings.disabled).map(update)
    }

    /// Starts a task, unless the run has ended.
    pub(super) fn start_task(self: &Arc<Self>, name: Arc<str>, attempt: u32, work: Work) -> Option<Arc<Task>> {
        let attempt = attempt.saturating_add(self.role.earlier_attempts);
        let mut guard = lock(&self.open);
        let open = guard.as_mut()?;
        // A span can stay open, held by some child, after its attempt was given up.
        let overtaken = (attempt > 1 && !open.ledger.awaits(&name, attempt))
            .then(|| {
                open.running
                    .range((name.clone(), 0)..=(name.clone(), u64::MAX))
                    .rfind(|(_, earlier)| earlier.task.attempt < attempt)
            })
            .flatten()
            .map(|(_, earlier)| earlier.task.clone())
            .and_then(|earlier| {
                self.close_task(open, earlier, Ending::Cancelled(format!("replaced by attempt {attempt}")))
            });
        let number = open.ledger.start(&name, attempt);
        let task = Arc::new(Task { run: self.clone(), name: name.clone(), number, attempt, work });
        self.metrics(|metrics| metrics.start_task(&self.name, &name, &task.work.tally, task.work.started));
        open.running.insert((name, number), Running { task: task.clone(), published: None });
        drop(guard);
        self.end_task_spans(overtaken);
        Some(task)
    }

    pub(super) fn end_task(&self, task: &Arc<Task>, ending: Ending) {
        let ended = lock(&self.open).as_mut().and_then(|open| self.close_task(open, task.clone(), ending));
        self.end_task_spans(ended);
        self.engine.outputs.make_room();
    }

    fn close_task(&self, open: &mut Open, task: Arc<Task>, ending: Ending) -> Option<EndedTask> {
        let std::collections::btree_map::Entry::Occupied(entry) = open.running.entry((task.name.clone(), task.number))
        else {
            return None;
        };
        if !Arc::ptr_eq(&entry.get().task, &task) {
            return None;
        }
        entry.remove();
        let close = || self.engine.strays.close(&task.work.tally);
        let counts = self
            .metrics(|metrics| metrics.end_task(&self.name, &task.name, &task.work.tally, close))
            .unwrap_or_else(close);
        let mut notes = std::mem::take(&mut *lock(&task.work.notes));
        let (state, error) = notes.ending(ending).of_task();
        open.sequence += 1;
        let record = Arc::new(TaskRecord { state, error, ..task.record(open.sequence, counts, notes) });
        open.ledger.end(&record);
        open.listed.insert(&record);
        self.publish(Event::Task(record.clone()));
        Some((task, record))
    }

    fn end_task_spans(&self, ended: impl IntoIterator<Item = EndedTask>) {
        for (task, record) in ended {
            traces::end_span(&task.work, self, Subject::Task(record));
        }
    }

    /// Ends the run, and with it any task that is still running. Only the first call counts.
    pub(super) fn end(&self, ending: Ending) {
        let of_tasks = if self.engine.is_closed() {
            ending.clone()
        } else {
            Ending::Cancelled("still running when its job ended".into())
        };
        self.end_with_tasks(ending, of_tasks);
    }

    pub(super) fn end_with_tasks(&self, ending: Ending, of_tasks: Ending) {
        let Some(wanted) = lock(&self.open).as_ref().map(|open| self.engine.outputs.tasks_wanted(&open.record)) else {
            return;
        };
        let workers =
            self.ask_for_workers(wanted).map(|answer| answer.unwrap_or_else(|cause| self.go_without_workers(&cause)));
        if let Some((workers, _)) = workers.as_ref().filter(|(workers, _)| workers.running > 0) {
            self.keep_logged("WARN", format!("the run ended before {} had", text::counted(workers.running, "worker")));
        }
        let mut guard = lock(&self.open);
        let Some(mut open) = guard.take() else { return };

        let running: Vec<_> = open.running.values().map(|running| running.task.clone()).collect();
        let tasks: Vec<_> =
            running.into_iter().filter_map(|task| self.close_task(&mut open, task, of_tasks.clone())).collect();

        let mut notes = std::mem::take(&mut *lock(&self.work.notes));
        let ending = notes.ending(ending);
        let finished =
            (ending == Ending::Finished && workers.is_some()).then(|| Finished { cause: open.ledger.cause() });
        let (state, error) = open.ledger.outcome(ending, &open.record);
        let close = || self.engine.strays.close(&self.work.tally);
        let duration = self.work.started.elapsed();
        let own = self
            .metrics(|metrics| metrics.end_job(&self.name, &self.work.tally, self.is_worker(), close))
            .unwrap_or_else(close);
        open.sequence += 1;
        let progress = Progress {
            sequence: open.sequence,
            duration_ms: duration.as_millis() as u64,
            ..self.progress(&mut open, own, &notes)
        };
        let mut record = RunRecord { state, error, progress, finished, properties: notes.properties, ..open.record };
        if let Some((workers, tasks)) = workers {
            record.share(workers);
            tasks.iter().for_each(|task| open.listed.insert(task));
        }
        let record = Arc::new(record);
        if !self.is_worker() {
            self.metrics(|metrics| metrics.note_outcome(&self.name, record.state, duration));
        }
        self.publish(Event::End(record.clone(), open.listed.into_tasks()));
        drop(guard);

        self.end_task_spans(tasks);
        traces::end_span(&self.work, self, Subject::Job(record, duration));
        self.engine.forget(self);
        self.engine.outputs.settle();
    }

    fn go_without_workers(&self, cause: &str) -> (Workers, Vec<Arc<TaskRecord>>) {
        let warning = self
            .engine
            .diagnostics
            .line(format_args!("the first report of {} lacks its workers, which history will add: {cause}", self.id));
        self.engine.diagnostics.warn(&warning);
        self.keep_logged("WARN", warning);
        let mut workers = Workers::default();
        workers.is_unknown = true;
        (workers, Vec::new())
    }

    /// The run's figures and its running tasks, unless it has ended.
    #[cfg(feature = "progress")]
    pub fn glimpse(&self) -> Option<(Progress, Vec<Arc<Task>>)> {
        let guard = lock(&self.open);
        let open = guard.as_ref()?;
        let tasks: Vec<_> = open.running.values().map(|running| running.task.clone()).collect();
        let mut progress = Progress { expected: lock(&self.work.notes).expected, ..open.ledger.progress() };
        tasks
            .iter()
            .map(|task| &task.work)
            .chain([&self.work])
            .for_each(|work| progress.counts.add(&work.tally.read()));
        Some((progress, tasks))
    }

    /// The run's figures, given the counts that its ledger lacks.
    fn progress(&self, open: &mut Open, unentered: Counts, notes: &Notes) -> Progress {
        let mut progress = open.ledger.progress();
        progress.counts.add(&unentered);
        progress.watermarks.widen(notes.watermarks);
        let duration_ms = self.work.started.elapsed().as_millis() as u64;
        Progress { duration_ms, expected: notes.expected, usage: open.usage.read(), ..progress }
    }

    /// Keeps a warning or an error that was logged.
    pub fn keep_logged(&self, level: &str, message: String) {
        let mut guard = lock(&self.open);
        let Some(Open { record, record_due, .. }) = guard.as_mut() else { return };
        let mut due = Instant::now() + RECOUNT_EVERY;
        if let Some(earlier) =
            record.warnings.iter_mut().find(|earlier| earlier.level == level && earlier.message == message)
        {
            earlier.count += 1;
        } else if record.warnings.len() < MOST_WARNINGS {
            record.warnings.push(Logged { level: level.into(), message, count: 1 });
            due = Instant::now();
        } else {
            record.warnings_omitted += 1;
        }
        *record_due = Some(record_due.map_or(due, |earlier| earlier.min(due)));
    }

    /// Publishes what has changed since the last tick.
    pub(super) fn tick(&self) {
        let workers = self.watch_workers();
        let mut guard = lock(&self.open);
        let Some(open) = guard.as_mut() else { return };
        open.ticks += 1;
        let mut counts = self.work.tally.read();
        let stride = (open.running.len() as u64).div_ceil(TASKS_PER_TICK);
        for Running { task, published } in open.running.values_mut() {
            let of_task = task.work.tally.read();
            counts.add(&of_task);
            let has_turn = (task.number + open.ticks).is_multiple_of(stride);
            if published.as_ref().is_none_or(|published| has_turn && *published != of_task) {
                open.sequence += 1;
                self.publish(Event::Task(Arc::new(task.record(open.sequence, of_task.clone(), task.work.notes()))));
                *published = Some(of_task);
            }
        }

        let notes = self.work.notes();
        let progress = self.progress(open, counts, &notes);
        let alarm = open.watchdog.as_mut().and_then(|watchdog| match workers {
            Some(workers) => {
                let mut whole = RunRecord { progress: progress.clone(), ..open.record.clone() };
                whole.share(workers);
                watchdog.look(&whole.progress)
            }
            None => watchdog.look(&progress),
        });
        let last = &open.record.progress;
        let is_due = u128::from(progress.duration_ms - last.duration_ms) >= self.settings.heartbeat.as_millis();
        // Memory that climbs is news, as it may be the last that is heard of the process.
        let has_swollen = progress.usage.peak_memory > last.usage.peak_memory + last.usage.peak_memory / 20;
        let has_moved = (&progress.counts, progress.tasks, progress.watermarks, progress.expected)
            != (&last.counts, last.tasks, last.watermarks, last.expected);
        let has_new_detail = alarm.is_some()
            || notes.properties != open.record.properties
            || open.record_due.is_some_and(|due| due <= Instant::now());
        if !(is_due || has_swollen || has_moved || has_new_detail) {
            return;
        }
        open.sequence += 1;
        open.record.progress = Progress { sequence: open.sequence, ..progress };
        if has_new_detail {
            (open.record.properties, open.record_due) = (notes.properties, None);
            self.publish(Event::Run(Arc::new(RunRecord { alarm, ..open.record.clone() })));
        } else {
            self.publish(Event::Progress(self.id.clone(), Arc::new(open.record.progress.clone())));
        }
    }
}
