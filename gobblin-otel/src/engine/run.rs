//! One run of a job, while it lasts.
//!
//! It has two main locks. `tasks` is held briefly at each start and end of a task. `publisher` is
//! held while the observer is told of changes, which keeps them in order. Whoever needs both takes
//! `publisher` first, and whatever can block or call other people's code runs under neither.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use gobblin_core::alerts::Watchdog;
use gobblin_core::cluster::handover::RunContext;
use gobblin_core::model::ids::epoch_ms;
use gobblin_core::model::{Event, Finished, Progress, RunRecord, State, TaskKey, TaskRecord, Usage, Workers};
use gobblin_core::support::sync::{lock, try_lock};
use gobblin_core::support::text;
use gobblin_core::totals::{Ending, TaskAccumulator};

use super::observer::{Change, EndedRun, EndedTask, Sample};
use super::role::{JoinReason, Joining, Role};
use super::services::{Services, UsageReader};
use super::task::Task;
use super::task_table::{Snapshot, TaskTable};
use super::updates::Updates;
use super::warnings::Warnings;
use super::work::{Notes, RunInfo, TraceSpan, Work};

/// Ended tasks wait for the next tick, unless there are this many. A batch spares each task the
/// locks of every observer.
const TASKS_PER_BATCH: usize = 256;

/// The runs that have not ended.
#[derive(Default)]
pub(super) struct OpenRuns {
    /// The runs of the program's own jobs, by id.
    pub own: BTreeMap<Arc<str>, Arc<Run>>,
    /// The worker that stands for the whole process, if it has joined a run without a job.
    pub implicit: Option<Arc<Run>>,
    /// How the runs end that are still open, once the engine takes no more.
    pub closed: Option<Ending>,
}

pub(crate) struct Run {
    pub info: Arc<RunInfo>,
    pub(super) services: Arc<Services>,
    role: Role,
    /// `None` once the run has ended.
    tasks: Mutex<Option<TaskTable>>,
    publisher: Mutex<Publisher>,
    warnings: Mutex<Warnings>,
    read_usage: Option<UsageReader>,
    peak_memory: AtomicU64,
    open_runs: Weak<Mutex<OpenRuns>>,
}

struct Publisher {
    updates: Updates,
    watchdog: Option<Watchdog>,
    /// Trades places with the table's unpublished tasks, so that no batch allocates.
    batch: Vec<EndedTask>,
}

impl Run {
    /// Prepares a run. Nobody hears of it before [`Self::announce`].
    pub(super) fn new(
        services: &Arc<Services>,
        open_runs: &Arc<Mutex<OpenRuns>>,
        name: &str,
        mut notes: Notes,
        span: Option<Arc<dyn TraceSpan>>,
        joining: Option<Joining>,
    ) -> Arc<Self> {
        let job = services.settings.job(name);
        let mut properties = BTreeMap::new();
        // A worker's record is rewritten at every heartbeat, and its owner has the job's properties.
        if joining.is_none() {
            properties = job.properties();
            notes.expected.tasks = notes.expected.tasks.or(job.settings.required_tasks);
        }
        for (key, value) in services.inherited.placement.properties() {
            properties.extend([services.diagnostics.secrets().property(key, value)]);
        }
        properties.append(&mut notes.properties);
        notes.properties = properties;

        let work = Work::start(notes.clone(), span);
        let read_usage = services.start_measuring.map(|start_measuring| start_measuring());
        let mut record = RunRecord::start(name, epoch_ms(work.start_time), job.settings.clone());
        record.trace_id = work.span.as_ref().and_then(|span| span.trace_id());
        record.properties = notes.properties;
        record.progress.expected = notes.expected;
        record.progress.usage = read_usage.as_ref().map(|read| read()).unwrap_or_default();
        let role = match joining {
            Some(joining) => Role::join(services, joining, &mut record),
            None => Role::default(),
        };
        // Only the owner sees the whole run, so only it can tell that the run is slow.
        let watchdog = if record.worker.is_none() { Watchdog::of(&record.settings) } else { None };
        Arc::new(Self {
            services: services.clone(),
            role,
            tasks: Mutex::new(Some(TaskTable::new(services.observer.tasks_wanted(&record)))),
            publisher: Mutex::new(Publisher { updates: Updates::new(&record), watchdog, batch: Vec::new() }),
            warnings: Mutex::default(),
            read_usage,
            peak_memory: AtomicU64::new(record.progress.usage.peak_memory),
            open_runs: Arc::downgrade(open_runs),
            info: Arc::new(RunInfo { start: Arc::new(record), work }),
        })
    }

    /// Tells the observer of the start, if `register` accepts the run. No other change can come first.
    pub(super) fn announce<E>(&self, register: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let publisher = lock(&self.publisher);
        register()?;
        self.publish(Change::Started);
        drop(publisher);
        self.services.observer.wait_until_stored();
        Ok(())
    }

    fn publish(&self, change: Change<'_>) {
        self.services.observer.observe(&self.info, change);
    }

    pub(super) fn is_implicit(&self) -> bool {
        self.role.join_reason() == Some(JoinReason::Implicit)
    }

    /// The key that the run's first tasks lie beneath.
    pub(super) fn root(&self) -> TaskKey {
        self.role.root()
    }

    /// The context for workers that go beneath `task`.
    pub(super) fn hand_over(&self, task: TaskKey, traceparent: String) -> RunContext {
        self.role.hand_over(&self.services, &self.info.start, task, traceparent)
    }

    /// Keeps a warning or an error that was logged.
    pub fn keep_logged(&self, level: &str, message: String) {
        lock(&self.warnings).add(level, message);
    }

    fn usage(&self) -> Usage {
        let mut usage = self.read_usage.as_ref().map(|read| read()).unwrap_or_default();
        usage.peak_memory = self.peak_memory.fetch_max(usage.peak_memory, Relaxed).max(usage.peak_memory);
        usage
    }
}

/// Tasks.
impl Run {
    /// Starts a task, unless the run has ended.
    pub(super) fn start_task(&self, name: Arc<str>, key: TaskKey, attempt: u32, work: Work) -> Option<Arc<Task>> {
        let attempt = attempt.saturating_add(self.role.earlier_attempts());
        loop {
            let mut guard = lock(&self.tasks);
            let table = guard.as_mut()?;
            let Some(earlier) = table.overtaken_by(key, attempt) else {
                return Some(table.start(name, key, attempt, work));
            };
            drop(guard);
            self.end_task(&earlier, Ending::Cancelled(format!("replaced by attempt {attempt}")));
        }
    }

    /// Ends a task. Only the first call counts.
    pub(super) fn end_task(&self, task: &Task, ending: Ending) {
        let mut guard = lock(&self.tasks);
        let Some(table) = guard.as_mut() else { return };
        let Some(record) = table.end(&self.info, task, ending, &self.services.unattributed) else { return };
        // A failure is often followed by a crash, so it does not wait for a batch.
        let is_batch_due = table.unpublished.len() >= TASKS_PER_BATCH || !record.state.is_success();
        drop(guard);
        self.services.observer.after_task(&self.info, task, &record);
        if is_batch_due {
            self.try_publish_ended_tasks();
            self.services.observer.wait_for_room();
        }
    }

    /// If another thread is publishing, the tasks are left to a later call or to the next tick.
    fn try_publish_ended_tasks(&self) {
        let Some(mut publisher) = try_lock(&self.publisher) else { return };
        if let Some(table) = lock(&self.tasks).as_mut() {
            std::mem::swap(&mut publisher.batch, &mut table.unpublished);
        }
        self.publish_batch(&mut publisher.batch);
    }

    fn publish_batch(&self, batch: &mut Vec<EndedTask>) {
        if !batch.is_empty() {
            self.publish(Change::TasksEnded(batch));
            batch.clear();
        }
    }
}

/// Progress.
impl Run {
    /// Publishes what has changed since the last tick.
    pub(super) fn tick(&self) {
        let workers = self.role.watched_workers(&self.services, &self.info.start);
        let usage = self.usage();
        let publisher = &mut *lock(&self.publisher);
        let snapshot = match lock(&self.tasks).as_mut() {
            Some(table) => {
                std::mem::swap(&mut publisher.batch, &mut table.unpublished);
                table.snapshot()
            }
            None => return,
        };
        self.publish_batch(&mut publisher.batch);

        let mut sample = self.publish_running_tasks(&mut publisher.updates, snapshot);
        let notes = self.info.work.notes();
        sample.progress.counts.add(&self.info.work.tally.read());
        self.complete(&mut sample.progress, &notes, usage);
        self.publish(Change::Sampled(&sample));
        self.publish_progress(publisher, sample.progress, notes, workers);
    }

    /// Returns the snapshot with the counts of the running tasks added, and the next sequence number.
    fn publish_running_tasks(&self, updates: &mut Updates, snapshot: Snapshot) -> Sample {
        let Snapshot { mut progress, running, first_sequence } = snapshot;
        progress.sequence = first_sequence;
        updates.begin_tick(running.len());
        for task in &running {
            let counts = task.work.tally.read();
            progress.counts.add(&counts);
            if updates.take_task((task.number, task.attempt), &counts, task.work.started.elapsed()) {
                let record = task.record(&self.info, progress.sequence, counts, task.work.notes());
                self.publish(Change::Updated(&Event::Task(Arc::new(record))));
                progress.sequence += 1;
            }
        }
        Sample { progress, running }
    }

    /// Adds what the figures of the tasks lack, apart from the job's own counts.
    fn complete(&self, progress: &mut Progress, notes: &Notes, usage: Usage) {
        progress.duration_ms = self.info.work.started.elapsed().as_millis() as u64;
        progress.watermarks.widen(notes.watermarks);
        progress.expected = notes.expected;
        progress.usage = usage;
    }

    /// Publishes the whole record if more than its figures have changed, and else those if they have.
    fn publish_progress(&self, publisher: &mut Publisher, progress: Progress, notes: Notes, workers: Option<Workers>) {
        let alarm = match (&mut publisher.watchdog, workers) {
            (None, _) => None,
            (Some(watchdog), None) => watchdog.look(&progress),
            (Some(watchdog), Some(workers)) => {
                let mut whole = RunRecord { progress: progress.clone(), ..RunRecord::clone(&self.info.start) };
                whole.share(workers);
                watchdog.look(&whole.progress)
            }
        };
        let updates = &mut publisher.updates;
        let has_new_warnings = lock(&self.warnings).is_due(Instant::now());
        let event = if alarm.is_some() || has_new_warnings || updates.has_new_properties(&notes.properties) {
            Event::Run(Arc::new(RunRecord { alarm, ..self.record(progress.clone(), &notes) }))
        } else if updates.has_new_progress(&progress) {
            Event::Progress(self.info.start.id.clone(), Arc::new(progress.clone()))
        } else {
            return;
        };
        updates.note_run(&progress, notes.properties);
        self.publish(Change::Updated(&event));
    }

    /// The record of the run as a running one, to be published.
    fn record(&self, progress: Progress, notes: &Notes) -> RunRecord {
        let mut record =
            RunRecord { progress, properties: notes.properties.clone(), ..RunRecord::clone(&self.info.start) };
        lock(&self.warnings).publish_in(&mut record);
        record
    }
}

/// The end.
impl Run {
    /// Ends the run, and with it any task that is still running. Only the first call counts.
    pub(super) fn end(&self, ending: Ending) {
        let at_close = self.open_runs.upgrade().and_then(|runs| lock(&runs).closed.clone());
        let of_tasks = at_close.unwrap_or_else(|| Ending::Cancelled("still running when its job ended".into()));
        // Both of these can take a while, so they come before any lock.
        let workers = self.ask_for_workers();
        let usage = self.usage();

        let publisher = lock(&self.publisher);
        let Some(mut table) = lock(&self.tasks).take() else { return };
        let mut cut_short = Vec::new();
        for task in table.running() {
            if let Some(record) = table.end(&self.info, &task, of_tasks.clone(), &self.services.unattributed) {
                cut_short.push((task, record));
            }
        }
        self.publish_batch(&mut table.unpublished);
        let ended = self.conclude(table, ending, workers, usage);
        self.publish(Change::Ended(&ended));
        drop(publisher);

        let observer = &self.services.observer;
        for (task, record) in &cut_short {
            observer.after_task(&self.info, task, record);
        }
        observer.after_run(&self.info, &ended);
        self.unregister();
        observer.wait_until_stored();
    }

    /// The run's workers and some of their tasks, if it was handed over and has not ended.
    fn ask_for_workers(&self) -> Option<(Workers, Vec<Arc<TaskRecord>>)> {
        if self.info.work.tally.is_closed() {
            return None;
        }
        let Services { observer, diagnostics, .. } = &*self.services;
        let start = &self.info.start;
        match self.role.worker_source(&self.services)?.workers(&start.id, observer.tasks_wanted(start)) {
            Ok((workers, tasks)) => {
                if workers.running > 0 {
                    self.keep_logged(
                        "WARN",
                        format!("the run ended before {} had", text::counted(workers.running, "worker")),
                    );
                }
                Some((workers, tasks))
            }
            Err(cause) => {
                let warning = diagnostics.line(format_args!(
                    "the first report of {} lacks its workers, which history will add: {cause}",
                    start.id
                ));
                diagnostics.warn(&warning);
                self.keep_logged("WARN", warning);
                Some((Workers::unknown(), Vec::new()))
            }
        }
    }

    /// Works out the totals and the outcome, once every task has ended.
    fn conclude(
        &self,
        mut table: TaskTable,
        ending: Ending,
        workers: Option<(Workers, Vec<Arc<TaskRecord>>)>,
        usage: Usage,
    ) -> EndedRun {
        let work = &self.info.work;
        let own_counts = self.services.unattributed.close(&work.tally);
        let mut notes = work.take_notes();
        let ending = notes.take_ending(ending);
        let mut progress = Progress { sequence: table.next_sequence(), ..table.sums.progress() };
        progress.counts.add(&own_counts);
        self.complete(&mut progress, &notes, usage);
        let duration = work.started.elapsed();
        progress.duration_ms = duration.as_millis() as u64;

        let mut record = self.record(progress, &notes);
        let has_finished = ending == Ending::Finished;
        let (state, error) = self.outcome(ending, &table.sums);
        record.state = state;
        record.error = error;
        if let Some((workers, tasks)) = workers {
            if has_finished {
                record.finished = Some(Finished { cause: table.sums.cause() });
            }
            record.share(workers);
            tasks.iter().for_each(|task| table.listed.insert(task));
        }
        EndedRun { record: Arc::new(record), tasks: table.listed.into_tasks(), own_counts, duration }
    }

    fn outcome(&self, ending: Ending, tasks: &TaskAccumulator) -> (State, Option<String>) {
        let error = match (ending, self.role.join_reason()) {
            (Ending::Finished, None | Some(JoinReason::SameJob)) => tasks.failure(&self.info.start.settings),
            // A worker passes on any failure, as the commit policy applies to the whole run.
            (Ending::Finished, Some(_)) => tasks.cause(),
            // A failed task says more than the exit status that followed from it.
            (Ending::Failed(error), Some(JoinReason::Implicit)) => match tasks.cause() {
                Some(cause) if !cause.contains(&error) => Some(format!("{cause}; then {error}")),
                cause => cause.or(Some(error)),
            },
            (other, _) => return other.into_outcome(),
        };
        (if error.is_some() { State::Failed } else { State::Committed }, error)
    }

    fn unregister(&self) {
        let Some(open_runs) = self.open_runs.upgrade() else { return };
        let mut open_runs = lock(&open_runs);
        if self.is_implicit() {
            open_runs.implicit = None;
        } else {
            open_runs.own.remove(&self.info.start.id);
        }
    }
}
