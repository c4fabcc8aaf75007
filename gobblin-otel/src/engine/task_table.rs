//! A run's tasks: those that are running, and the sums of those that have ended.
//!
//! This is what every start and end of a task locks, so all that is done here is quick.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use gobblin_core::model::{
    CommitPolicy, FailureGroup, FailureGroups, MAX_GROUPED, Progress, State, TaskKey, TaskList, TaskRecord,
};
use gobblin_core::totals::{Ending, Start, TaskAccumulator};

use super::branch::Branch;
use super::observer::{EndedTask, FailedSpan};
use super::stage::{StageAttempt, StageEntry};
use super::stage_table::StageTable;
use super::task::Task;
use super::unattributed::Unattributed;
use super::work::{Notes, RunInfo, Work};

pub(super) struct TaskTable {
    /// The last number given to one of the run's events. Events are published in this order.
    sequence: u64,
    running: BTreeMap<(TaskKey, u64), Arc<Task>>,
    next_number: u64,
    /// The parents of unsuccessful tasks, by the numbers of those tasks, until an attempt replaces them.
    parents_of_failures: BTreeMap<u64, Arc<Branch>>,
    /// Whether a task has not succeeded that may have had a stage or a worker beneath it.
    has_abandoned_work: bool,
    /// The sums of the tasks that are in no stage.
    sums: TaskAccumulator,
    pub stages: StageTable,
    /// The tasks that the run's ending will list.
    pub listed: TaskList,
    /// The tasks that have ended, and that the observer has not been told of.
    pub unpublished: Vec<EndedTask>,
}

/// The tasks at one moment.
pub(super) struct Snapshot {
    /// The figures of what has ended.
    pub progress: Progress,
    pub running: Vec<Arc<Task>>,
    pub open_stages: Vec<Arc<StageEntry>>,
    /// The first of the numbers that are kept for an event of each running task, and one of the run.
    pub first_sequence: u64,
}

impl TaskTable {
    /// A table that lists up to `tasks_wanted` tasks.
    pub fn new(tasks_wanted: usize, stages: StageTable) -> Self {
        Self {
            sequence: 0,
            running: BTreeMap::new(),
            next_number: 0,
            parents_of_failures: BTreeMap::new(),
            has_abandoned_work: false,
            sums: TaskAccumulator::default(),
            stages,
            listed: TaskList::new(tasks_wanted),
            unpublished: Vec::new(),
        }
    }

    pub fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    /// An earlier attempt that this one replaces although it has not ended. A span can stay open,
    /// held by some child, after its attempt was given up.
    pub fn overtaken_by(&mut self, key: TaskKey, stage: Option<&StageAttempt>, attempt: u32) -> Option<Arc<Task>> {
        if attempt <= 1 || self.sums_of(stage).replaceable(key, attempt).is_some() {
            return None;
        }
        let mut same_task = self.running.range((key, 0)..=(key, u64::MAX));
        let (_, earlier) = same_task.rfind(|(_, earlier)| earlier.attempt < attempt)?;
        Some(earlier.clone())
    }

    fn sums_of(&mut self, stage: Option<&StageAttempt>) -> &mut TaskAccumulator {
        match stage {
            Some(stage) => self.stages.tasks_of(stage),
            None => &mut self.sums,
        }
    }

    pub fn start(
        &mut self,
        name: Arc<str>,
        key: TaskKey,
        parent: Option<&Task>,
        stage: Option<Arc<StageAttempt>>,
        attempt: u32,
        work: Work,
    ) -> Arc<Task> {
        let mut next_number = self.next_number;
        let Start { number, earlier } = self.sums_of(stage.as_deref()).start(key, attempt, &mut next_number);
        self.next_number = next_number;
        if let Some(parent_of_replaced) = self.parents_of_failures.remove(&number) {
            parent_of_replaced.remove_unfinished();
        }
        let parent = parent.map(|parent| parent.branch().clone());
        if let Some(parent) = &parent {
            parent.add_unfinished();
        }
        let task = Arc::new(Task {
            name,
            key,
            number,
            attempt,
            stage,
            earlier,
            work,
            last_lines: Mutex::default(),
            parent,
            branch: OnceLock::new(),
            final_state: OnceLock::new(),
            has_detached_work: AtomicBool::new(false),
        });
        self.running.insert((key, number), task.clone());
        task
    }

    /// Ends `task` and returns its record, unless it has ended before.
    pub fn end(
        &mut self,
        run: &RunInfo,
        task: &Task,
        ending: Ending,
        unattributed: &Unattributed,
    ) -> Option<Arc<TaskRecord>> {
        // The number is not enough to tell, as it may have passed to a later attempt.
        if task.work.tally.is_closed() {
            return None;
        }
        self.running.remove(&(task.key, task.number));
        let counts = unattributed.close(&task.work.tally);
        let mut notes = task.work.take_notes();
        let (state, error) = notes.take_ending(ending).into_outcome();
        let _ = task.final_state.set(state);
        let watermark_beneath = task.branch.get().and_then(|branch| branch.end(state));
        let has_detached_work =
            task.has_detached_work.load(Relaxed) || task.branch.get().is_some_and(|branch| branch.has_detached_work());
        if let Some(parent) = task.parent.as_ref().filter(|_| has_detached_work) {
            parent.note_detached_work();
        }
        if state.is_success() {
            run.parts.review(&mut notes);
            self.pass_on_success(run, task, &mut notes, watermark_beneath);
        } else {
            self.has_abandoned_work |= has_detached_work;
            self.parents_of_failures.extend(task.parent.clone().map(|parent| (task.number, parent)));
        }
        notes.error = error;
        let record = task.record(run, self.next_sequence(), state, counts, notes);
        self.sums_of(task.stage.as_deref()).end(task.key, &record, &run.start.host);
        self.listed.insert(&record);
        let failed_span = match &task.work.span {
            Some(span) if !state.is_success() => {
                Some(Box::new(FailedSpan { span: span.clone(), start_time: task.work.start_time }))
            }
            _ => None,
        };
        self.unpublished.push(EndedTask { record: record.clone(), started: task.work.started, failed_span });
        Some(record)
    }

    /// Passes a task's success and its watermark up. It loses its resume points if they could lie beyond failed work.
    fn pass_on_success(&mut self, run: &RunInfo, task: &Task, notes: &mut Notes, watermark_beneath: Option<i64>) {
        // A worker's owner may have another policy.
        let may_commit_failures = run.start.settings.commit_policy != CommitPolicy::Full || run.start.worker.is_some();
        if may_commit_failures && task.branch.get().is_some_and(|branch| branch.has_unfinished()) {
            notes.watermarks.high = None;
            notes.cursor = None;
        } else if let Some(parent) = &task.parent {
            parent.remove_unfinished();
        }
        if let Some(watermark) = notes.watermarks.high.max(watermark_beneath)
            && let Some(watermark) = Branch::pass_up(task.parent.as_deref(), watermark)
        {
            self.sums_of(task.stage.as_deref()).raise_watermark(watermark);
        }
    }

    /// The running tasks, in no useful order.
    pub fn running(&self) -> Vec<Arc<Task>> {
        self.running.values().cloned().collect()
    }

    /// Makes way for a later attempt of `earlier`, in which nothing may be running.
    pub fn replace_stage(&mut self, run: &RunInfo, earlier: &StageAttempt, attempt: u32, work: &Work) {
        self.stages.replace(run, earlier, attempt, self.next_number, work);
        self.listed.remove_all(|task| task.stage.as_ref() == Some(&earlier.name));
    }

    /// The figures of what has ended.
    pub fn progress(&self, run: &RunInfo) -> Progress {
        let mut progress = Progress { has_doubtful_work: self.has_abandoned_work, ..Progress::default() };
        self.sums.add_to(&mut progress);
        self.stages.add_to(run, &mut progress);
        progress
    }

    /// A task that did not succeed, with its error.
    pub fn cause(&self) -> Option<String> {
        let unsuccessful = self.stages.task_sums().chain([&self.sums]).filter(|sums| sums.cause().is_some());
        // A failure explains more than the cancellations that followed from it.
        unsuccessful.min_by_key(|sums| sums.totals().failed == 0)?.cause()
    }

    /// The tasks that did not succeed, by their causes.
    pub fn failure_groups(&self) -> Vec<FailureGroup> {
        let all_sums = self.stages.task_sums().chain([&self.sums]);
        let mut tasks: Vec<_> = all_sums.flat_map(TaskAccumulator::failed_tasks).collect();
        tasks.sort_unstable_by_key(|task| (task.state != State::Failed, task.number));
        let mut groups = FailureGroups::default();
        tasks.into_iter().take(MAX_GROUPED).for_each(|task| groups.add(task));
        groups.into_sorted()
    }

    pub fn snapshot(&mut self, run: &RunInfo) -> Snapshot {
        let first_sequence = self.sequence + 1;
        self.sequence += self.running.len() as u64 + 1;
        let open_stages = self.stages.open_entries().cloned().collect();
        Snapshot { progress: self.progress(run), running: self.running(), open_stages, first_sequence }
    }
}
