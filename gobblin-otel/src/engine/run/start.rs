//! What a run holds, and how it starts.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use gobblin_core::cluster::handover::RunContext;
use gobblin_core::model::ids::{epoch_ms, parent_of};
use gobblin_core::model::{Counts, Properties, RunRecord, TaskKey, TaskRecord, Usage, VERSION, Workers};
use gobblin_core::settings::Job;
use gobblin_core::support::sync::lock;
use gobblin_core::totals::Ending;

use super::unstarted::Unstarted;
use crate::engine::log_buffer::LogBuffer;
use crate::engine::observer::{Change, EndedStage, EndedTask};
use crate::engine::role::{JoinReason, Joining, Role};
use crate::engine::services::{Services, UsageReader};
use crate::engine::stage::StageAttempt;
use crate::engine::stage_table::StageTable;
use crate::engine::subject::RunSubject;
use crate::engine::task_table::TaskTable;
use crate::engine::unconfirmed::Unconfirmed;
use crate::engine::updates::Updates;
use crate::engine::warnings::Warnings;
use crate::engine::watchdog::Watchdog;
use crate::engine::work::{Notes, RunInfo, TraceSpan, Work};

/// The runs that have not ended.
#[derive(Default)]
pub(crate) struct OpenRuns {
    /// The runs of the program's own jobs, by id.
    pub own: BTreeMap<Arc<str>, Arc<Run>>,
    /// The worker that stands for the whole process, if it has joined a run without a job.
    pub implicit: Option<Arc<Run>>,
    /// How the runs end that are still open, once the engine takes no more.
    pub closed: Option<Ending>,
    pub(in crate::engine) unconfirmed: Unconfirmed<StoppedRun>,
}

pub(crate) struct Run {
    pub info: Arc<RunInfo>,
    pub services: Arc<Services>,
    pub(super) role: Role,
    /// `None` once the run has ended.
    pub(super) tasks: Mutex<Option<TaskTable>>,
    pub(super) publisher: Mutex<Publisher>,
    pub(in crate::engine) unstarted: Mutex<Unstarted>,
    pub(super) warnings: Mutex<Warnings>,
    /// `None` if the run keeps no log.
    pub(super) log: Option<Mutex<LogBuffer>>,
    pub(super) read_usage: Option<UsageReader>,
    pub(super) peak_memory: AtomicU64,
    pub(super) open_runs: Weak<Mutex<OpenRuns>>,
}

/// A run whose code has stopped, with all that its ending is made from.
pub(in crate::engine) struct StoppedRun {
    pub(super) run: Arc<Run>,
    pub(super) table: TaskTable,
    pub(super) notes: Notes,
    pub(super) ending: Ending,
    pub(super) own_counts: Counts,
    pub(super) duration: Duration,
    pub(super) usage: Usage,
    pub(super) workers: Option<(Workers, Vec<Arc<TaskRecord>>)>,
    /// Whether only the process's exit shows that it has failed.
    pub(super) has_failed_by_exit: bool,
}

pub(super) struct Publisher {
    pub(super) updates: Updates,
    pub(super) watchdog: Option<Watchdog>,
    pub(super) ended_tasks: Vec<EndedTask>,
    pub(super) ended_stages: Vec<EndedStage>,
}

impl Publisher {
    /// The lists trade places with the table's, so that no batch allocates.
    pub(super) fn take_ended(&mut self, table: &mut TaskTable) {
        std::mem::swap(&mut self.ended_tasks, &mut table.unpublished);
        std::mem::swap(&mut self.ended_stages, &mut table.stages.unpublished);
    }
}

/// What a program says of a run, beyond its name and its span's fields.
#[derive(Default)]
pub(crate) struct RunOptions {
    /// Makes it a worker of another process's run.
    pub joining: Option<Joining>,
    /// Makes it a backfill, whatever the settings say.
    pub backfill: bool,
    /// The labels and the partition, as the program gave them.
    pub labels: Vec<(String, String)>,
    pub partition: Option<String>,
    /// The run of this process that it starts within.
    pub outer: Option<Arc<Run>>,
    /// The version of the package in which the job's attribute stands.
    pub package_version: Option<&'static str>,
}

impl Run {
    /// Prepares a run. Nobody hears of it before [`Self::announce`].
    pub fn new(
        services: &Arc<Services>,
        open_runs: &Arc<Mutex<OpenRuns>>,
        RunSubject { job: job_id, partition }: RunSubject,
        mut notes: Notes,
        span: Option<Arc<dyn TraceSpan>>,
        RunOptions { joining, backfill, outer, package_version, .. }: RunOptions,
    ) -> Arc<Self> {
        let job = services.settings.job(&job_id.name);
        let mut properties = BTreeMap::new();
        // A worker's record is rewritten at every heartbeat, and its owner has the job's properties.
        if joining.is_none() {
            properties = job.properties();
            notes.expected.tasks = notes.expected.tasks.or(job.settings.required_tasks);
        }
        if joining.as_ref().is_none_or(|joining| joining.reason == JoinReason::SameJob) {
            properties.append(&mut deployment(services, job, package_version));
        }
        for (key, value) in services.inherited.placement.properties() {
            properties.extend([services.diagnostics.secrets().property(key, value)]);
        }
        properties.append(&mut notes.properties);
        notes.properties = properties;

        let work = Work::start(notes.clone(), span);
        let read_usage = services.start_measuring.map(|start_measuring| start_measuring());
        let mut record = RunRecord::start(job_id, epoch_ms(work.start_time), job.settings.clone());
        record.partition = partition;
        if joining.is_none() {
            record.parent_id = match outer {
                Some(outer) => Some(outer.whole_id().into()),
                None => services.inherited.run.as_ref().map(|context| context.run_id.as_str().into()),
            };
        }
        record.trace_id = work.span.as_ref().and_then(|span| span.trace_id());
        record.properties = notes.properties;
        record.progress.expected = notes.expected;
        record.progress.usage = read_usage.as_ref().map(|read| read(Duration::ZERO)).unwrap_or_default();
        if backfill {
            Arc::make_mut(&mut record.settings).backfill = true;
        }
        let mut stages = StageTable::default();
        if let Some((name, attempt)) = joining.as_ref().and_then(|joining| joining.context.stage.as_ref()) {
            stages = StageTable::inheriting(name, *attempt, &work);
        }
        let role = match joining {
            Some(joining) => Role::join(services, joining, &mut record),
            None => Role::default(),
        };
        let table = TaskTable::new(services.observer.tasks_wanted(&record), stages);
        let mut publisher = Publisher {
            updates: Updates::new(&record),
            watchdog: None,
            ended_tasks: Vec::new(),
            ended_stages: Vec::new(),
        };
        // Only the owner sees the whole run, so only it can tell that the run is slow.
        if record.worker.is_none() {
            publisher.watchdog = Watchdog::of(&record.settings);
        }
        let mut info = RunInfo { start: Arc::new(record), work, parts: Default::default() };
        // A worker that is killed at once must still fail its inherited stage.
        let stages = table.progress(&info).stages;
        Arc::make_mut(&mut info.start).progress.stages = stages;
        Arc::new(Self {
            services: services.clone(),
            role,
            tasks: Mutex::new(Some(table)),
            publisher: Mutex::new(publisher),
            unstarted: Mutex::default(),
            warnings: Mutex::default(),
            log: info.start.settings.keeps_log().then(|| Mutex::new(LogBuffer::new(info.start.settings.log_limits))),
            read_usage,
            peak_memory: AtomicU64::new(info.start.progress.usage.peak_memory),
            open_runs: Arc::downgrade(open_runs),
            info: Arc::new(info),
        })
    }

    /// Tells the observer of the start, if `register` accepts the run. No other change can come first.
    pub fn announce<E>(&self, register: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let publisher = lock(&self.publisher);
        register()?;
        self.publish(Change::Started);
        drop(publisher);
        self.services.observer.wait_until_stored();
        Ok(())
    }

    pub(super) fn publish(&self, change: Change<'_>) {
        self.services.observer.observe(&self.info, change);
    }

    /// Its id, or for a worker that of the run which it is a part of.
    fn whole_id(&self) -> &str {
        let id = &self.info.start.id;
        parent_of(id).unwrap_or(id)
    }

    pub fn is_implicit(&self) -> bool {
        self.role.join_reason() == Some(JoinReason::Implicit)
    }

    /// The key that the run's first tasks lie beneath.
    pub fn root(&self) -> TaskKey {
        self.role.root()
    }

    /// The context for workers that go beneath `task`, in `stage`.
    pub fn hand_over(&self, task: TaskKey, stage: Option<&StageAttempt>, traceparent: String) -> RunContext {
        let mut context = self.role.hand_over(&self.services, &self.info.start, task, traceparent);
        if let Some(stage) = stage {
            stage.is_handed_over.store(true, Relaxed);
            context.stage = Some((stage.name.to_string(), stage.attempt));
            context.within.push(stage.as_step(&self.info.start.id));
        }
        context
    }

    /// Keeps a warning or an error that was logged.
    pub fn keep_logged(&self, level: &str, message: String) {
        lock(&self.warnings).add(level, message);
    }

    pub(super) fn usage(&self, max_age: Duration) -> Usage {
        let mut usage = self.read_usage.as_ref().map(|read| read(max_age)).unwrap_or_default();
        usage.peak_memory = self.peak_memory.fetch_max(usage.peak_memory, Relaxed).max(usage.peak_memory);
        usage
    }
}

/// The properties that say which release runs where. The job's settings win over the resource, and that over the package.
fn deployment(services: &Services, job: &Job, package_version: Option<&str>) -> Properties {
    let mut properties = Properties::from_iter(package_version.map(|version| (VERSION.into(), version.into())));
    properties.extend(services.resource.clone());
    properties.retain(|key, _| !job.has_property(key));
    properties
}
