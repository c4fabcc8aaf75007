//! What a shared run and its workers store of one another. `totals` has the rules by which they add up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attempts::{AttemptRecord, StepAttempt};
use super::cursor::Cursor;
use super::fields::{Properties, is_default};
use super::figures::{Counts, TaskTotals, Watermarks};
use super::logged::Logged;
use super::progress::Progress;
use super::stage::StageRecord;
use super::state::State;
use crate::support::text::fingerprint;

/// A share of a run's work that an engine may give out more than once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardAttempt {
    /// Stands for the share's name.
    pub key: u64,
    /// From 1. Where the engine does not say, the worker that starts later is the later attempt.
    pub attempt: Option<u32>,
}

impl ShardAttempt {
    /// The share called `name`.
    pub fn new(name: &str, attempt: Option<u32>) -> Self {
        Self { key: fingerprint(name), attempt }
    }
}

/// What makes a run a worker of another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Worker {
    /// Its place in the engine, by which a later attempt replaces it.
    pub slot: Option<ShardAttempt>,
    /// A second place, by which it can also be replaced. A step that is retried within an engine's
    /// attempt has one place as that step, and another as a part of the engine's attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub second_slot: Option<ShardAttempt>,
    /// Its place in an engine that may run several attempts at once, of which the last need not be the one that counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speculative_slot: Option<ShardAttempt>,
    /// The attempts of stages and steps that it lies within. A later attempt of any of them replaces it.
    #[serde(skip_serializing_if = "is_default")]
    pub within: Vec<StepAttempt>,
    /// Whether the last of those is its own, so that whatever replaces it replaces the workers that it started.
    #[serde(skip_serializing_if = "is_default")]
    pub is_step: bool,
    /// Stands for its work, whatever the attempt. Its tasks list the replaced workers that had the same.
    #[serde(skip_serializing_if = "is_default")]
    pub work: Option<u64>,
    /// Which attempt at that work it is, from 1, or 0 if the engine does not number them.
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: u32,
    /// The time of the last cursor that the processes above it had recorded when they handed the run over, or 0.
    #[serde(skip_serializing_if = "is_default")]
    pub handed_over_us: u64,
    /// A time in the future of its own clock at which other workers had ended before it began, or 0. History sets it.
    #[serde(skip_serializing_if = "is_default")]
    pub follows_us: u64,
    /// Whether the owner names the same database, and so is sure to store the run there.
    pub same_database: bool,
    /// Whether it is a job of the run's own name, which joined because it was started within the run.
    /// Its program's sinks get its report, as they would if it ran alone.
    #[serde(skip_serializing_if = "is_default")]
    pub is_whole_job: bool,
}

/// The sum of a run's workers, without those that were replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workers {
    /// Whether history could not be asked, so that there may be more.
    pub is_unknown: bool,
    /// Until when history then waits to hear of more, by its own clock.
    #[serde(skip_serializing_if = "is_default")]
    pub awaited_until_ms: Option<i64>,
    /// All of them.
    pub count: u64,
    /// Those that have not ended.
    pub running: u64,
    /// Those that failed, were cancelled or were lost.
    pub unsuccessful: u64,
    /// The id and the error of one of those.
    pub cause: Option<(String, String)>,
    /// The [`Worker::work`] of that one.
    #[serde(skip_serializing_if = "is_default")]
    pub blamed_work: Option<u64>,
    /// Whether another worker has succeeded at that work since.
    #[serde(skip_serializing_if = "is_default")]
    pub is_blamed_work_redone: bool,
    /// Those that have doubtful work, or that move no resume point.
    #[serde(skip_serializing_if = "is_default")]
    pub doubtful: u64,
    /// The latest time at which one has ended, by whatever clock is furthest ahead.
    #[serde(skip_serializing_if = "is_default")]
    pub last_end_us: u64,
    /// The keys of the speculative slots in which several attempts still count.
    #[serde(skip_serializing_if = "is_default")]
    pub contested_slots: BTreeSet<i64>,
    /// The last checkpoint that any has made outside its tasks, even one that was replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint: Option<Cursor>,
    /// The properties of workers that are the whole job.
    #[serde(skip_serializing_if = "is_default")]
    pub properties: Properties,
    pub counts: Counts,
    pub replaced: Counts,
    pub tasks: TaskTotals,
    pub watermarks: Watermarks,
    pub warnings: Vec<Logged>,
    pub warnings_omitted: u64,
    /// Their stages, their cursor, and the attempts that were replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub stages: WorkerStages,
}

/// The stages, the cursor and the replaced attempts of [`Workers`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerStages {
    pub(crate) sums: Vec<StageSum>,
    /// The last cursor of a worker that has succeeded.
    pub(crate) cursor: Option<Cursor>,
    /// The [`Worker::handed_over_us`] of that worker.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) cursor_handed_over_us: u64,
    pub(crate) has_retried_tasks: bool,
    /// The last workers that were replaced.
    pub earlier: Vec<AttemptRecord>,
    /// The same for each stage that those had started.
    pub(crate) earlier_of_stages: BTreeMap<Arc<str>, Vec<AttemptRecord>>,
    /// For each stage that others had started, the replaced workers that failed in it.
    pub(crate) failures_in_stages: BTreeMap<Arc<str>, Vec<AttemptRecord>>,
    /// Whether there were more stages than a run lists.
    pub(crate) has_unlisted: bool,
}

/// The sum of the workers' parts of one stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageSum {
    pub(crate) record: StageRecord,
    pub(crate) parts: u64,
    pub(crate) running: u64,
    pub(crate) failed: u64,
    pub(crate) cancelled: u64,
}

/// The owner's code came to its end without an error, so tasks and workers decide the outcome.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    /// One of the owner's own tasks that did not succeed.
    pub cause: Option<String>,
}

/// The two parts that a shared run's record is the sum of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sharing {
    /// The workers' part.
    pub workers: Workers,
    pub(crate) state: State,
    pub error: Option<String>,
    /// The owner's figures.
    pub progress: Progress,
    pub warnings: Vec<Logged>,
    pub(crate) warnings_omitted: u64,
}
