//! A run's part among processes: the owner that hands it over, or a worker that has joined it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::alerts::WorkerListing;
use gobblin_core::cluster::handover::RunContext;
use gobblin_core::model::{RunRecord, ShardAttempt, Worker, Workers, ids};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;

use super::{Engine, Run};

/// How long the end of a run waits to learn of its workers.
const PATIENCE: Duration = Duration::from_secs(2);

/// The run to join, and as what.
pub(crate) struct Joining {
    pub context: RunContext,
    /// In the place of the engine's.
    pub slot: Option<ShardAttempt>,
    /// Whether it stands for the whole process, which has no job of its own.
    pub is_implicit: bool,
}

#[derive(Default)]
pub(super) struct Role {
    pub joined: Option<Joining>,
    /// The attempts that the engine made before this process.
    pub earlier_attempts: u32,
    is_handed_over: AtomicBool,
    /// The workers' sum when it was last looked at.
    watched: Mutex<Option<(Instant, Workers)>>,
}

impl Role {
    /// Makes `record` that of a worker.
    pub fn join(engine: &Engine, joining: Joining, record: &mut RunRecord) -> Self {
        let RunContext { run_id, database, slot: handing_slot, .. } = &joining.context;
        // A child in its parent's pod is no second attempt of its siblings.
        let of_engine =
            engine.inherited.placement.slot.clone().filter(|slot| slot.attempt.is_some() || slot.key != *handing_slot);
        let slot = joining.slot.clone().or(of_engine.map(with_command_line));
        let ours = if record.settings.history { engine.outputs.database } else { 0 };
        let obstacle = match (ours, database) {
            (0, _) => Some(
                "this process keeps no history; turn on the Cargo feature `history`, with the job's job.history.store.url",
            ),
            (_, 0) => Some(
                "the job keeps no history; turn that on, with one job.history.store.url for the job and its workers",
            ),
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            engine.diagnostics.warn_once(
                "not shared",
                format_args!("this worker's tasks will not be part of {run_id}, as {obstacle}"),
            );
            Arc::make_mut(&mut record.settings).history = false;
        }
        let earlier_attempts =
            slot.as_ref().and_then(|slot| slot.attempt).map_or(0, |attempt| attempt.saturating_sub(1));
        record.id = ids::worker_id(run_id).into();
        record.worker = Some(Worker { slot, same_database: ours == *database, ..Worker::default() });
        Self { joined: Some(joining), earlier_attempts, ..Self::default() }
    }
}

/// With no attempt to go by, only the same command in the same slot can be a repeat.
fn with_command_line(slot: ShardAttempt) -> ShardAttempt {
    match slot.attempt {
        Some(_) => slot,
        None => ShardAttempt::new(&format!("{} {:?}", slot.key, std::env::args_os().collect::<Vec<_>>()), None),
    }
}

impl Run {
    pub fn is_worker(&self) -> bool {
        self.role.joined.is_some()
    }

    pub(super) fn is_implicit(&self) -> bool {
        self.role.joined.as_ref().is_some_and(|joining| joining.is_implicit)
    }

    /// The context for workers. A worker passes on the run that it has joined.
    pub fn hand_over(&self, traceparent: String) -> RunContext {
        let slot = self.engine.inherited.placement.slot.as_ref().map_or(0, |slot| slot.key);
        if let Some(joining) = &self.role.joined {
            return RunContext { slot, traceparent, ..joining.context.clone() };
        }
        self.role.is_handed_over.store(self.settings.history, Relaxed);
        let database = if self.settings.history { self.engine.outputs.database } else { 0 };
        RunContext { run_id: self.id.to_string(), job: self.name.to_string(), database, slot, traceparent }
    }

    /// Asks history for the workers and up to `limit` of their tasks, if there can be any.
    pub(super) fn ask_for_workers(&self, limit: usize) -> Option<Result<WorkerListing, String>> {
        let roster = self.engine.outputs.roster.as_ref().filter(|_| self.role.is_handed_over.load(Relaxed))?;
        let id = self.id.clone();
        let answer = roster.ask(PATIENCE, move |roster| roster.read(&id, limit));
        Some(answer.unwrap_or_else(|| Err(format!("no answer in {}", text::duration(PATIENCE)))))
    }

    /// The workers' sum, kept fresh enough to tell whether the run has stalled.
    pub(super) fn watch_workers(&self) -> Option<Workers> {
        let every = self.settings.mail.as_ref()?.stall_after? / 4;
        let mut watched = lock(&self.role.watched);
        if watched.as_ref().is_none_or(|(asked, _)| asked.elapsed() >= every) {
            let fresh = self.ask_for_workers(0)?.ok().map(|(workers, _)| workers);
            let known = fresh.or(watched.take().map(|(_, workers)| workers));
            *watched = Some((Instant::now(), known.unwrap_or_default()));
        }
        watched.as_ref().map(|(_, workers)| workers.clone())
    }
}
