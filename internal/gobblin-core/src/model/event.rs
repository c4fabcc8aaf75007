//! The events that carry runs to destinations.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::fields::map_weight;
use super::log::LogBatch;
use super::progress::Progress;
use super::run::RunRecord;
use super::span::EncodedSpan;
use super::task::TaskRecord;

/// News of a run. Applying an event twice changes nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A run started, or its properties or warnings changed.
    Run(Arc<RunRecord>),
    /// The figures of the run with this id changed.
    Progress(Arc<str>, Arc<Progress>),
    /// A task ended, or has run long enough to be seen.
    Task(Arc<TaskRecord>),
    /// Lines were logged.
    Log(Arc<LogBatch>),
    /// A run ended. It lists as many tasks as some destination asked for.
    End(Arc<RunRecord>, Arc<[Arc<TaskRecord>]>),
}

/// The name and the stage of the task that a checkpoint is of, or `None` for the job.
pub type CheckpointOwner = Option<(Arc<str>, Option<Arc<str>>)>;

impl Event {
    /// The id of the run that it tells of.
    pub fn run_id(&self) -> &Arc<str> {
        match self {
            Self::Run(run) | Self::End(run, _) => &run.id,
            Self::Progress(run, _) => run,
            Self::Task(task) => &task.run,
            Self::Log(batch) => &batch.run,
        }
    }

    /// The whole run, if the event carries it.
    pub fn record(&self) -> Option<&Arc<RunRecord>> {
        match self {
            Self::Run(run) | Self::End(run, _) => Some(run),
            _ => None,
        }
    }

    /// The checkpoint that it carries, of its task or else of its job.
    pub fn checkpoint(&self) -> Option<(CheckpointOwner, &Cursor)> {
        match self {
            Self::Run(run) | Self::End(run, _) => Some((None, run.progress.checkpoint.as_ref()?)),
            Self::Progress(_, progress) => Some((None, progress.checkpoint.as_ref()?)),
            Self::Task(task) => {
                let checkpoint = task.checkpoint.as_ref()?;
                Some((Some((task.name.clone(), task.stage.clone())), checkpoint))
            }
            Self::Log(_) => None,
        }
    }

    /// The span that is due to a collector with this event.
    pub fn ended_span(&self) -> Option<&EncodedSpan> {
        match self {
            Self::End(run, _) => run.span.as_ref(),
            Self::Task(task) => task.span.as_ref(),
            Self::Run(_) | Self::Progress(..) | Self::Log(_) => None,
        }
    }

    /// Its place among its run's events. Lines of a log have numbers of their own, and no place here.
    pub fn sequence(&self) -> u64 {
        match self {
            Self::Run(run) | Self::End(run, _) => run.progress.sequence,
            Self::Progress(_, progress) => progress.sequence,
            Self::Task(task) => task.sequence,
            Self::Log(_) => 0,
        }
    }

    /// A start, an alarm or an ending, without the tasks: what is kept when there is no room for detail.
    pub fn without_detail(&self) -> Option<Self> {
        match self {
            Self::Run(run) if run.progress.sequence == 0 || run.alarm.is_some() => Some(self.clone()),
            Self::End(run, _) => Some(Self::End(run.clone(), Arc::new([]))),
            _ => None,
        }
    }

    /// Roughly the bytes that it holds in memory.
    pub fn weight(&self) -> usize {
        let of_run = |run: &RunRecord| {
            let texts = run.warnings.iter().map(|logged| &logged.message).chain(&run.error);
            let maps = map_weight(&run.properties, run.progress.counts.named.len());
            size_of::<RunRecord>()
                + maps
                + run.explanation.as_ref().map_or(0, |explanation| explanation.weight())
                + run.progress.detail_weight()
                + EncodedSpan::weight(run.span.as_ref())
                + texts.map(String::len).sum::<usize>()
        };
        match self {
            Self::Run(run) => of_run(run),
            Self::Progress(_, progress) => {
                size_of::<Progress>() + progress.counts.named.len() * 40 + progress.detail_weight()
            }
            Self::Task(task) => task.weight(),
            Self::Log(batch) => batch.weight(),
            Self::End(run, tasks) => of_run(run) + tasks.iter().map(|task| task.weight()).sum::<usize>(),
        }
    }
}
