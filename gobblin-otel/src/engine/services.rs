//! What the engine is given at its start, and every run uses.

use std::sync::Arc;
use std::time::Duration;

use gobblin_core::cluster::Placement;
use gobblin_core::cluster::handover::RunContext;
use gobblin_core::model::{Properties, StepAttempt, TaskRecord, Usage, Workers};
use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::fork::Generation;

use super::observer::Observer;
use super::unattributed::Unattributed;
use super::work::TraceSpan;

/// What this process was given by the one that started it.
#[derive(Default)]
pub(crate) struct Inherited {
    pub run: Option<RunContext>,
    /// The span that this process's spans go beneath.
    pub span: Option<Arc<dyn TraceSpan>>,
    pub placement: Placement,
}

/// The history that a run shares with its workers.
pub(crate) trait WorkerSource: Send + Sync {
    /// A number, never 0, that two processes have in common only if they use the same database.
    fn database(&self) -> u64;

    /// The sum of a run's workers and up to `limit` of their tasks, or why they cannot be had.
    /// An owner that is ending gives its `final_retries`, and gets only the workers that count. It gives up after a few seconds.
    fn workers(
        &self,
        run_id: &Arc<str>,
        final_retries: Option<Vec<StepAttempt>>,
        limit: usize,
    ) -> Result<(Workers, Vec<Arc<TaskRecord>>), String>;
}

/// Reads what the process has used since a run started, from figures up to so old. It is called with no lock held.
pub(crate) type UsageReader = Box<dyn Fn(Duration) -> Usage + Send + Sync>;

pub(crate) struct Services {
    pub settings: Settings,
    pub diagnostics: Arc<Diagnostics>,
    pub observer: Box<dyn Observer>,
    pub inherited: Inherited,
    /// The attributes of the resource that each run has as properties.
    pub resource: Properties,
    pub worker_source: Option<Box<dyn WorkerSource>>,
    /// Called at the start of each run, if memory and CPU time are wanted.
    pub start_measuring: Option<fn() -> UsageReader>,
    pub(super) unattributed: Unattributed,
    pub(super) generation: Generation,
}

impl Services {
    /// Services with no inheritance, no history and no measuring.
    pub fn new(settings: Settings, diagnostics: Arc<Diagnostics>, observer: impl Observer + 'static) -> Self {
        Self {
            unattributed: Unattributed::new(diagnostics.clone()),
            settings,
            diagnostics,
            observer: Box::new(observer),
            inherited: Inherited::default(),
            resource: Properties::new(),
            worker_source: None,
            start_measuring: None,
            generation: Generation::default(),
        }
    }
}
