//! A run's part among processes: the owner that hands it over, or a worker that has joined it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use gobblin_core::cluster::Slots;
use gobblin_core::cluster::handover::{RunContext, rules_of};
use gobblin_core::model::{CommitPolicy, Cursor, JobSettings, RunRecord, StepAttempt, TaskKey, Worker, Workers, ids};
use gobblin_core::support::sync::lock;

use super::services::{Services, WorkerSource};
use super::subject::RunSubject;

/// The run to join, and as what.
pub(crate) struct Joining {
    pub context: RunContext,
    pub slots: Slots,
    pub reason: JoinReason,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JoinReason {
    /// The program asked for it, through a handle.
    Asked,
    /// The process has no job of its own, so the worker stands for the whole process.
    Implicit,
    /// `gobblin exec` has already started a run of the same job around this program.
    SameJob,
}

impl Joining {
    /// Joins in the place that the environment gives this process.
    pub fn new(services: &Services, mut context: RunContext, reason: JoinReason) -> Self {
        let placement = &services.inherited.placement;
        if let Some((name, first_attempt)) = placement.stage_of_task(&context) {
            let name = services.diagnostics.secrets().name(name);
            match &context.stage {
                Some((outer, _)) if *outer == name => {}
                Some((outer, _)) => services.diagnostics.warn_once(
                    "nested stage",
                    format_args!("stages do not nest, so this task of `{name}` counts in the stage `{outer}`"),
                ),
                None => {
                    context.task = context.task.stage(&name);
                    context.stage = Some((name.into_owned(), 1));
                    context.within.push(first_attempt);
                }
            }
        }
        Self { slots: placement.slots(&context), context, reason }
    }

    /// The attempts that the worker lies within, with its own if it is a step.
    fn within(&self) -> Vec<StepAttempt> {
        self.context.within.iter().copied().chain(self.slots.own_step).collect()
    }

    /// Joins the run of the same job that `gobblin exec` has started around this program, if there
    /// is one, and if this job would lose nothing by that. Either way, a run with no partition takes that of `exec`.
    pub(super) fn same_job(services: &Services, subject: &mut RunSubject, backfill: bool) -> Option<Self> {
        let context = services.inherited.run.as_ref()?;
        // A wrapper never joins by name: a job that submits its own next run passes its environment on.
        if context.job != subject.job || context.rules == 0 || services.inherited.placement.wraps_job() {
            return None;
        }
        subject.partition = subject.partition.take().or(context.partition.clone());
        let job = &subject.job;
        let settings = &services.settings.job(&job.name).settings;
        let has_own_rules = settings.has_alerts() || settings.commit_policy != CommitPolicy::Full;
        let reason = if context.database == 0 || context.database != database_of(services, settings) {
            "the two share no history"
        } else if has_own_rules && context.rules != rules_of(settings) {
            "their alert settings or commit policies differ"
        } else if subject.partition != context.partition {
            "their partitions differ"
        } else if (backfill || settings.backfill) && !context.backfill {
            "only the program's is a backfill"
        } else if settings.records_from.is_some() && context.rules != rules_of(settings) {
            "only the program has this job.records.from"
        } else {
            return Some(Self::new(services, context.clone(), JoinReason::SameJob));
        };
        if settings.history || settings.has_alerts() {
            services.diagnostics.warn_once(
                "same job",
                format_args!(
                    "`{job}` gets a second run beside that of `gobblin exec`, as {reason}; give both the same settings"
                ),
            );
        }
        None
    }
}

/// Stands for the history that a job with these settings is stored in, or is 0 if there is none.
fn database_of(services: &Services, settings: &JobSettings) -> u64 {
    match &services.worker_source {
        Some(source) if settings.history => source.database(),
        _ => 0,
    }
}

#[derive(Default)]
pub(super) struct Role {
    joined: Option<Joining>,
    is_handed_over: AtomicBool,
    /// The workers' sum, and when it was last asked for. Only the ticker uses it.
    watched: Mutex<Option<(Instant, Workers)>>,
}

impl Role {
    /// Makes `record` that of a worker.
    pub fn join(services: &Services, joining: Joining, record: &mut RunRecord) -> Self {
        let RunContext { run_id, database: theirs, .. } = &joining.context;
        let ours = database_of(services, &record.settings);
        if ours == 0 || *theirs == 0 {
            let reason = if ours == 0 {
                "this process keeps no history; turn on the Cargo feature `history`, with the job's job.history.store.url"
            } else {
                "the job keeps no history; turn that on, with one job.history.store.url for the job and its workers"
            };
            let warning = format_args!("this worker's tasks will not be part of {run_id}, as {reason}");
            services.diagnostics.warn_once("not shared", warning);
            Arc::make_mut(&mut record.settings).history = false;
        }
        let Slots { first, speculative, own_step, earlier_attempts, .. } = &joining.slots;
        if first.is_none() && speculative.is_none() && own_step.is_none() && *earlier_attempts > 0 {
            services.diagnostics.warn_once(
                "unnamed attempt",
                "GOBBLIN_ATTEMPT replaces no earlier attempt here; name the work with GOBBLIN_WORKER in each attempt",
            );
        }
        if record.settings.backfill && !joining.context.backfill {
            let warning =
                format_args!("job.backfill is ignored in this worker, as {run_id} is no backfill; set it for the job");
            services.diagnostics.warn_once("worker's backfill", warning);
        }
        if record.settings.backfill != joining.context.backfill {
            Arc::make_mut(&mut record.settings).backfill = joining.context.backfill;
        }
        record.id = ids::worker_id(run_id).into();
        record.progress.retries.extend(joining.slots.own_step.filter(|step| step.attempt > 1));
        record.worker = Some(Worker {
            slot: joining.slots.first.clone(),
            second_slot: joining.slots.second.clone(),
            speculative_slot: joining.slots.speculative.clone(),
            within: joining.within(),
            is_step: joining.slots.own_step.is_some(),
            work: Some(joining.slots.work),
            attempt: joining.slots.attempt(),
            handed_over_us: joining.context.last_cursor_us,
            follows_us: 0,
            same_database: ours == *theirs,
            is_whole_job: joining.reason == JoinReason::SameJob,
        });
        Self { joined: Some(joining), ..Self::default() }
    }

    pub fn join_reason(&self) -> Option<JoinReason> {
        self.joined.as_ref().map(|joining| joining.reason)
    }

    /// The attempts that were made before this process.
    pub fn earlier_attempts(&self) -> u32 {
        self.joined.as_ref().map_or(0, |joining| joining.slots.earlier_attempts)
    }

    /// The same for its stages. An inherited stage's attempts go on from the one that started the process.
    pub fn earlier_attempts_of_stages(&self) -> u32 {
        match self.joined.as_ref().and_then(|joining| joining.context.stage.as_ref()) {
            Some((_, attempt)) => attempt.saturating_sub(1),
            None => self.earlier_attempts(),
        }
    }

    /// The task of another process that this run's own tasks lie beneath, or else the job.
    pub fn root(&self) -> TaskKey {
        self.joined.as_ref().map_or_else(TaskKey::default, |joining| joining.context.task)
    }

    /// The context for workers that go beneath `task`. A worker passes on the run that it has joined.
    pub fn hand_over(&self, services: &Services, run: &RunRecord, task: TaskKey, traceparent: String) -> RunContext {
        let placement = &services.inherited.placement;
        let slot = placement.fingerprint();
        if let Some(joining) = &self.joined {
            let step = joining.slots.step.clone();
            let last_cursor_us = joining.context.last_cursor_us.max(Cursor::last_time_us());
            return RunContext {
                slot,
                traceparent,
                task,
                step,
                within: joining.within(),
                last_cursor_us,
                ..joining.context.clone()
            };
        }
        self.is_handed_over.store(run.settings.history, Relaxed);
        RunContext {
            run_id: run.id.to_string(),
            job: run.job.clone(),
            partition: run.partition.clone(),
            database: database_of(services, &run.settings),
            slot,
            traceparent,
            task,
            step: None,
            rules: if placement.wraps_job() { rules_of(&run.settings) } else { 0 },
            backfill: run.settings.backfill,
            stage: None,
            within: Vec::new(),
            last_cursor_us: Cursor::last_time_us(),
        }
    }

    /// Where to ask for the run's workers, if it can have any.
    pub fn worker_source<'a>(&self, services: &'a Services) -> Option<&'a dyn WorkerSource> {
        if !self.is_handed_over.load(Relaxed) {
            return None;
        }
        services.worker_source.as_deref()
    }

    /// The workers' sum, kept fresh enough to tell whether the run has stalled, if that is watched for.
    pub fn watched_workers(&self, services: &Services, run: &RunRecord) -> Option<Workers> {
        let interval = run.settings.alerts.as_ref()?.stall_after? / 4;
        let source = self.worker_source(services)?;
        let mut watched = lock(&self.watched);
        let known = match &*watched {
            Some((asked, workers)) if asked.elapsed() < interval => return Some(workers.clone()),
            Some((_, workers)) => workers.clone(),
            None => Workers::default(),
        };
        let workers = source.workers(&run.id, None, 0).map_or(known, |(workers, _)| workers);
        *watched = Some((Instant::now(), workers.clone()));
        Some(workers)
    }
}
