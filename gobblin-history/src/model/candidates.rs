//! Keeps the last of the resume points that runs offer.

use std::collections::BTreeMap;
use std::sync::Arc;

use gobblin_core::model::{CheckpointOwner, Cursor, RunRecord};

/// A run's place among its job's runs. The fields are in the order in which they decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunRank {
    /// False for a waiting run that is dated in the future, which must not hide later ones.
    pub is_plausible: bool,
    pub start_ms: i64,
    pub tie: i64,
}

/// What a job or a task has left in one run.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub task_start_ms: i64,
    pub high_watermark: Option<i64>,
    pub cursor: Option<Cursor>,
}

impl Offer {
    pub fn of_job(run: &RunRecord) -> Self {
        Self { task_start_ms: 0, high_watermark: run.progress.watermarks.high, cursor: run.progress.cursor.clone() }
    }
}

/// The last watermark and the last cursor of a job or a task, each with its run. They may be of different runs.
#[derive(Debug, Default)]
pub(crate) struct Last {
    /// With the start of its task.
    watermark: Option<(RunRank, i64, i64)>,
    cursor: Option<(RunRank, Cursor)>,
}

impl Last {
    pub fn consider(&mut self, run: RunRank, offer: Offer) {
        if let Some(watermark) = offer.high_watermark {
            self.watermark = self.watermark.max(Some((run, offer.task_start_ms, watermark)));
        }
        let Some(cursor) = offer.cursor else { return };
        let is_later = match &self.cursor {
            Some((kept_run, kept)) if *kept_run == run => !cursor.is_before(kept),
            Some((kept_run, _)) => *kept_run < run,
            None => true,
        };
        if is_later {
            self.cursor = Some((run, cursor));
        }
    }

    pub fn watermark(&self) -> Option<(RunRank, i64)> {
        self.watermark.map(|(run, _, watermark)| (run, watermark))
    }

    pub fn cursor(&self) -> Option<(RunRank, Cursor)> {
        self.cursor.clone()
    }
}

/// A task's resume points in each stage that has it, and outside any.
pub(crate) type ByStage = BTreeMap<Option<Arc<str>>, Last>;

#[derive(Debug, Default)]
pub(crate) struct Candidates {
    /// The partition of the run that asks.
    pub partition: Option<String>,
    pub job: Last,
    pub tasks: BTreeMap<Arc<str>, ByStage>,
}

impl Candidates {
    pub fn task(&mut self, stage: Option<Arc<str>>, name: Arc<str>) -> &mut Last {
        self.tasks.entry(name).or_default().entry(stage).or_default()
    }

    /// A checkpoint is a cursor that needs no commit.
    pub fn consider_checkpoint(&mut self, run: RunRank, owner: CheckpointOwner, checkpoint: Cursor) {
        if !checkpoint.holds_for(self.partition.as_deref()) {
            return;
        }
        let last = match owner {
            Some((name, stage)) => self.task(stage, name),
            None => &mut self.job,
        };
        last.consider(run, Offer { task_start_ms: 0, high_watermark: None, cursor: Some(checkpoint) });
    }
}
