//! The figures of a run that change as it goes.

use serde::{Deserialize, Serialize};

use super::attempts::StepAttempt;
use super::cursor::Cursor;
use super::fields::is_default;
use super::figures::{Counts, Expected, TaskTotals, Usage, Watermarks};
use super::stage::StageRecord;
use super::task::TaskRecord;
use crate::support::text;

/// The figures of a run that change as it goes. All are absolute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Orders the run's events: a lower one never overwrites a higher.
    pub sequence: u64,
    /// Time since the start, by the monotonic clock.
    pub duration_ms: u64,
    /// The run's own counts and those of each stage's and task's last attempt. Under
    /// `job.records.from`, the records and bytes are one stage's.
    pub counts: Counts,
    /// The counts of attempts that later ones replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub replaced: Counts,
    /// Tasks by outcome.
    pub tasks: TaskTotals,
    /// The run's own watermarks and those of its successful tasks.
    #[serde(skip_serializing_if = "is_default")]
    pub watermarks: Watermarks,
    /// The size of the whole.
    #[serde(skip_serializing_if = "is_default")]
    pub expected: Expected,
    /// Memory and CPU time.
    pub usage: Usage,
    /// The records and bytes of all work, if `counts` has those of one stage.
    #[serde(skip_serializing_if = "is_default")]
    pub all_work: Option<[u64; 2]>,
    /// The stages, in the order of their starts.
    #[serde(skip_serializing_if = "is_default")]
    pub stages: Vec<StageRecord>,
    /// The last cursor that the job or a stage recorded outside any task.
    #[serde(skip_serializing_if = "is_default")]
    pub cursor: Option<Cursor>,
    /// The same for checkpoints, which hold whatever becomes of the work.
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint: Option<Cursor>,
    /// Whether some work may be undone although no task or stage has failed. See [`Self::has_unfinished_work`].
    #[serde(skip_serializing_if = "is_default")]
    pub has_doubtful_work: bool,
    /// Whether any task may have earlier attempts. It spares readers the search for them.
    #[serde(skip_serializing_if = "is_default")]
    pub has_retried_tasks: bool,
    /// This process's attempts that replace the workers within earlier ones.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: Vec<StepAttempt>,
    /// While the run is stalled, the duration at which it last moved.
    #[serde(skip_serializing_if = "is_default")]
    pub stalled_since_ms: Option<u64>,
}

impl Progress {
    /// The stage of this name.
    pub fn stage(&self, name: &str) -> Option<&StageRecord> {
        self.stages.iter().find(|stage| &*stage.name == name)
    }

    /// The counts of all work, whatever `job.records.from` says.
    pub fn all_counts(&self) -> Counts {
        let [records, bytes] = self.all_work.unwrap_or([self.counts.records, self.counts.bytes]);
        Counts { records, bytes, named: self.counts.named.clone() }
    }

    /// The stages that add to this figure of the run, if they are several. They may have counted the same rows.
    pub fn summed_stages(&self, figure: fn(&Counts) -> u64) -> Vec<&StageRecord> {
        let counting = Vec::from_iter(self.stages.iter().filter(|stage| figure(&stage.counts) > 0));
        if counting.len() > 1 && self.all_work.is_none() { counting } else { Vec::new() }
    }

    /// Whether its records are the sum of several stages'.
    pub fn has_summed_records(&self) -> bool {
        !self.summed_stages(|counts| counts.records).is_empty()
    }

    /// What follows this figure of the run in a text: `, the sum of 2 stages`, or nothing.
    pub fn sum_note(&self, figure: fn(&Counts) -> u64) -> String {
        match self.summed_stages(figure).len() {
            0 => String::new(),
            count => format!(", the sum of {count} stages"),
        }
    }

    /// Makes the records and bytes those of `stage`, which has none until it starts, or else those of all work.
    pub fn take_records_from(&mut self, stage: Option<&str>) {
        if let Some([records, bytes]) = self.all_work.take() {
            self.counts.records = records;
            self.counts.bytes = bytes;
        }
        let Some(name) = stage else { return };
        let [records, bytes] = self.stage(name).map_or([0, 0], |stage| [stage.counts.records, stage.counts.bytes]);
        self.all_work = Some([self.counts.records, self.counts.bytes]);
        self.counts.records = records;
        self.counts.bytes = bytes;
    }

    /// Whether `task`, of the same process, belongs to an attempt of its stage that has been replaced.
    pub fn has_replaced(&self, task: &TaskRecord) -> bool {
        let stage = task.stage.as_ref().and_then(|name| self.stage(name));
        stage.is_some_and(|stage| task.number < stage.first_task)
    }

    /// Whether some work is not known to be done, so that the job's own watermark or cursor could lie beyond it.
    pub fn has_unfinished_work(&self) -> bool {
        self.has_doubtful_work
            || self.tasks.succeeded < self.tasks.started
            || self.stages.iter().any(|stage| !stage.own_state.is_success())
    }

    /// Fails the tasks and stages that were still running when their process died.
    pub fn fail_the_running(&mut self) {
        self.tasks.fail_the_running();
        self.stages.iter_mut().for_each(StageRecord::lose);
    }

    /// Roughly the bytes that its stages and its cursors hold in memory.
    pub fn detail_weight(&self) -> usize {
        let cursors = Cursor::weight(self.cursor.as_ref()) + Cursor::weight(self.checkpoint.as_ref());
        self.stages.iter().map(StageRecord::weight).sum::<usize>() + cursors
    }

    /// The tasks in words, such as `7 succeeded, 1 failed`.
    pub fn task_outcomes(&self) -> String {
        let tasks = self.tasks;
        let waiting = self.expected.tasks.unwrap_or(0).saturating_sub(tasks.started);
        let outcomes = [
            (tasks.succeeded, "succeeded"),
            (tasks.failed, "failed"),
            (tasks.cancelled, "cancelled"),
            (tasks.running(), "running"),
            (waiting, "not started"),
        ];
        let outcomes: Vec<_> = outcomes
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| format!("{} {word}", text::grouped(*count)))
            .collect();
        if outcomes.is_empty() { "none".into() } else { outcomes.join(", ") }
    }

    /// The mean rate of `count` over the run so far.
    pub fn per_second(&self, count: u64) -> u64 {
        self.rate(count) as u64
    }

    /// [`Self::per_second`], with its fraction.
    pub fn rate(&self, count: u64) -> f64 {
        count as f64 * 1000.0 / self.duration_ms.max(1) as f64
    }

    /// The share of the work that is done, from 0 to 1, if the pipeline has said how much there is.
    pub fn fraction(&self) -> Option<f64> {
        let Self { counts, tasks, expected, .. } = self;
        let shares = [
            (counts.bytes, expected.bytes),
            (counts.records, expected.records),
            (tasks.started - tasks.running(), expected.tasks),
        ];
        for (done, whole) in shares {
            if let Some(whole @ 1..) = whole {
                return Some((done as f64 / whole as f64).min(1.0));
            }
        }
        None
    }
}
