//! Starts and ends a run's tasks and stages.

use std::sync::Arc;

use gobblin_core::model::TaskKey;
use gobblin_core::support::sync::{lock, try_lock};
use gobblin_core::totals::Ending;

use super::start::{Publisher, Run};
use crate::engine::observer::Change;
use crate::engine::stage::{StageAttempt, StageEntry};
use crate::engine::task::Task;
use crate::engine::task_table::TaskTable;
use crate::engine::work::Work;

/// Ended tasks wait for the next tick, unless there are this many. A batch spares each task the
/// locks of every observer.
const TASKS_PER_BATCH: usize = 256;

/// Why a task has not started.
pub(crate) enum NoTask {
    RunEnded,
    StageReplaced,
}

/// Why a stage has not started.
pub(crate) enum NoStage {
    RunEnded,
    /// The run has as many stages as it may.
    NoRoom,
    /// The whole process works within the stage of this name.
    Nested(Arc<str>),
}

impl Run {
    /// Starts a task. With no `stage`, a worker's task is in the stage that the worker has inherited.
    pub fn start_task(
        &self,
        name: Arc<str>,
        key: TaskKey,
        parent: Option<&Task>,
        stage: Option<&Arc<StageAttempt>>,
        attempt: u32,
        work: Work,
    ) -> Result<Arc<Task>, NoTask> {
        let attempt = attempt.saturating_add(self.role.earlier_attempts());
        loop {
            let mut guard = lock(&self.tasks);
            let table = guard.as_mut().ok_or(NoTask::RunEnded)?;
            let stage = stage.or(table.stages.inherited()).cloned();
            if stage.as_ref().is_some_and(|stage| !table.stages.is_current(stage)) {
                return Err(NoTask::StageReplaced);
            }
            let Some(earlier) = table.overtaken_by(key, stage.as_deref(), attempt) else {
                return Ok(table.start(name, key, parent, stage, attempt, work));
            };
            drop(guard);
            self.end_task(&earlier, replaced_by(attempt));
        }
    }

    /// Ends a task. Only the first call counts.
    pub fn end_task(&self, task: &Task, ending: Ending) {
        let mut guard = lock(&self.tasks);
        let Some(table) = guard.as_mut() else { return };
        let Some(record) = table.end(&self.info, task, ending, &self.services.unattributed) else { return };
        // A failure is often followed by a crash, so it does not wait for a batch.
        let is_batch_due = table.unpublished.len() >= TASKS_PER_BATCH || !record.state.is_success();
        drop(guard);
        self.keep_last_lines(task, &record);
        self.services.observer.after_task(&self.info, task, &record);
        if is_batch_due {
            self.try_publish_ended();
        }
    }

    /// Enters a stage, after ending and replacing any lower attempt of it. If it cannot, it gives `work` back.
    pub fn start_stage(
        &self,
        name: &str,
        key: TaskKey,
        attempt: u32,
        work: Work,
    ) -> Result<Arc<StageEntry>, (NoStage, Box<Work>)> {
        let attempt = attempt.saturating_add(self.role.earlier_attempts_of_stages());
        loop {
            let mut guard = lock(&self.tasks);
            let Some(table) = guard.as_mut() else { return Err((NoStage::RunEnded, Box::new(work))) };
            if let Some(inherited) = table.stages.inherited()
                && &*inherited.name != name
            {
                return Err((NoStage::Nested(inherited.name.clone()), Box::new(work)));
            }
            let found = table.stages.find(name);
            let current = found.map(|stage| stage.attempt);
            if let Some(earlier) = found.filter(|stage| stage.attempt < attempt).cloned() {
                let (tasks, entries) = running_in(table, &earlier);
                if !tasks.is_empty() || !entries.is_empty() {
                    drop(guard);
                    tasks.iter().for_each(|task| self.end_task(task, replaced_by(attempt)));
                    entries.iter().for_each(|entry| self.end_stage(entry, replaced_by(attempt)));
                    continue;
                }
                table.replace_stage(&self.info, &earlier, attempt, &work);
            }
            let entry = table.stages.enter(name, attempt, key, work);
            drop(guard);
            if let Some(current) = current.filter(|current| *current > attempt) {
                let warning = format_args!(
                    "attempt {attempt} of stage `{name}` comes after attempt {current}, and counts as a part of that"
                );
                self.services.diagnostics.warn_once("stage attempt", warning);
            }
            return entry.map_err(|work| (NoStage::NoRoom, work));
        }
    }

    /// Ends an entry of a stage. Only the first call counts.
    pub fn end_stage(&self, entry: &StageEntry, ending: Ending) {
        let mut guard = lock(&self.tasks);
        let Some(table) = guard.as_mut() else { return };
        let Some(figures) = table.stages.end(&self.info, entry, ending, &self.services.unattributed) else { return };
        let is_batch_due = table.stages.unpublished.len() >= TASKS_PER_BATCH;
        drop(guard);
        self.services.observer.after_stage(&self.info, entry, &figures);
        if is_batch_due {
            self.try_publish_ended();
        }
    }

    /// An open entry of the only stage that is running, if there is just one.
    pub fn only_running_stage(&self) -> Option<Arc<StageEntry>> {
        let guard = lock(&self.tasks);
        let mut entries = guard.as_ref()?.stages.open_entries();
        let first = entries.next()?;
        entries.all(|entry| Arc::ptr_eq(&entry.stage, &first.stage)).then(|| first.clone())
    }

    /// If another thread is publishing, what has ended is left to a later call or to the next tick.
    fn try_publish_ended(&self) {
        if let Some(mut publisher) = try_lock(&self.publisher) {
            if let Some(table) = lock(&self.tasks).as_mut() {
                publisher.take_ended(table);
            }
            self.publish_ended(&mut publisher);
        }
        self.services.observer.wait_for_room();
    }

    pub(super) fn publish_ended(&self, publisher: &mut Publisher) {
        if !publisher.ended_tasks.is_empty() {
            self.publish(Change::TasksEnded(&publisher.ended_tasks));
            publisher.ended_tasks.clear();
        }
        if !publisher.ended_stages.is_empty() {
            self.publish(Change::StagesEnded(&publisher.ended_stages));
            publisher.ended_stages.clear();
        }
    }
}

fn replaced_by(attempt: u32) -> Ending {
    Ending::Cancelled(format!("replaced by attempt {attempt}"))
}

/// The running tasks and the open entries of a stage.
fn running_in(table: &TaskTable, stage: &Arc<StageAttempt>) -> (Vec<Arc<Task>>, Vec<Arc<StageEntry>>) {
    let mut tasks = table.running();
    tasks.retain(|task| task.stage.as_ref().is_some_and(|other| Arc::ptr_eq(other, stage)));
    let entries = table.stages.open_entries().filter(|entry| Arc::ptr_eq(&entry.stage, stage));
    (tasks, entries.cloned().collect())
}
