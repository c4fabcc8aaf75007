//! A run's stages: their open entries, and the sums of what has ended in each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use gobblin_core::model::ids::epoch_ms;
use gobblin_core::model::{
    AttemptRecord, Counts, Cursor, MAX_STAGES, Progress, StageRecord, State, TaskKey, TaskRecord, Watermarks,
};
use gobblin_core::totals::{Ending, TaskAccumulator, with_retry_hint};

use super::observer::EndedStage;
use super::stage::{StageAttempt, StageEntry};
use super::unattributed::Unattributed;
use super::work::{Notes, RunInfo, Work};

/// Stages are in each update of their run, so they keep fewer properties than tasks do.
const MAX_PROPERTIES: usize = 100;

/// The current attempt of one stage.
struct Stage {
    current: Arc<StageAttempt>,
    /// What its ended entries have left, without its tasks.
    record: StageRecord,
    tasks: TaskAccumulator,
    watermarks: Watermarks,
    cursor: Option<Cursor>,
    /// The part of its counts that the spans of ended entries have shown.
    shown: Counts,
    /// A worker is within its inherited stage throughout, which counts as an open entry.
    open_entries: usize,
    started: Instant,
    /// When the first of the open entries began, or else when the last one ended.
    changed: Instant,
    /// For how long it was running before `changed`.
    active: Duration,
}

impl Stage {
    fn new(current: Arc<StageAttempt>, started: Instant) -> Self {
        Self {
            record: StageRecord::start(current.name.clone(), current.attempt, current.start_ms),
            current,
            tasks: TaskAccumulator::default(),
            watermarks: Watermarks::default(),
            cursor: None,
            shown: Counts::default(),
            open_entries: 0,
            started,
            changed: started,
            active: Duration::ZERO,
        }
    }

    fn open(&mut self, now: Instant) {
        if self.open_entries == 0 {
            self.changed = now;
        }
        self.open_entries += 1;
    }

    /// The first entry that does not succeed gives the stage its state.
    fn close(&mut self, now: Instant, state: State, error: Option<&String>) {
        self.open_entries -= 1;
        if self.open_entries == 0 {
            self.active += now.saturating_duration_since(self.changed);
            self.changed = now;
        }
        match &mut self.record.own_error {
            None => {
                self.record.own_state = state;
                self.record.own_error = error.cloned();
            }
            Some(first) if state.is_success() && !self.record.is_inherited => *first = with_retry_hint(first, "stage"),
            Some(_) => {}
        }
    }

    /// Its record, without the counts of what is running.
    fn record(&self) -> StageRecord {
        let mut record = self.record.clone();
        let mut last = self.changed;
        let mut active = self.active;
        if self.open_entries > 0 {
            record.own_state = State::Running;
            last = Instant::now();
            active += last.saturating_duration_since(self.changed);
        }
        record.duration_ms = active.as_millis() as u64;
        record.last_ms = record.start_ms + last.saturating_duration_since(self.started).as_millis() as i64;
        record.counts.add(self.tasks.counts());
        record.replaced.add(self.tasks.replaced());
        record.tasks = self.tasks.totals();
        record.task_cause = self.tasks.cause();
        record
    }

    fn keep_properties(&mut self, notes: &Notes) {
        let kept = &mut self.record.properties;
        for (key, value) in &notes.properties {
            if kept.len() < MAX_PROPERTIES || kept.contains_key(key) {
                kept.insert(key.clone(), value.clone());
            }
        }
    }
}

#[derive(Default)]
pub(super) struct StageTable {
    stages: Vec<Stage>,
    indexes: HashMap<Arc<str>, usize>,
    open: BTreeMap<u64, Arc<StageEntry>>,
    entries: u64,
    /// The entries that have ended, and that the observer has not been told of.
    pub unpublished: Vec<EndedStage>,
}

impl StageTable {
    /// The stages of a worker that has been started within this attempt of a stage.
    pub fn inheriting(name: &str, attempt: u32, work: &Work) -> Self {
        let mut table = Self::default();
        if let Some(stage) = table.add(name, attempt, work) {
            stage.record.is_inherited = true;
            stage.open(work.started);
        }
        table
    }

    /// The stage that work joins if it names none.
    pub fn inherited(&self) -> Option<&Arc<StageAttempt>> {
        let first = self.stages.first()?;
        first.record.is_inherited.then_some(&first.current)
    }

    pub fn find(&self, name: &str) -> Option<&Arc<StageAttempt>> {
        Some(&self.stages[*self.indexes.get(name)?].current)
    }

    pub fn is_current(&self, stage: &StageAttempt) -> bool {
        self.stages[stage.index].current.attempt == stage.attempt
    }

    pub fn tasks_of(&mut self, stage: &StageAttempt) -> &mut TaskAccumulator {
        &mut self.stages[stage.index].tasks
    }

    /// The open entries, in the order of their starts.
    pub fn open_entries(&self) -> impl Iterator<Item = &Arc<StageEntry>> {
        self.open.values()
    }

    /// The sums of each stage's tasks.
    pub fn task_sums(&self) -> impl Iterator<Item = &TaskAccumulator> {
        self.stages.iter().map(|stage| &stage.tasks)
    }

    fn add(&mut self, name: &str, attempt: u32, work: &Work) -> Option<&mut Stage> {
        let index = self.stages.len();
        if index == MAX_STAGES {
            return None;
        }
        let start_ms = epoch_ms(work.start_time);
        let current = StageAttempt { index, name: name.into(), attempt, start_ms, is_handed_over: Arc::default() };
        self.indexes.insert(current.name.clone(), index);
        self.stages.push(Stage::new(Arc::new(current), work.started));
        self.stages.last_mut()
    }

    /// Makes way for a later attempt of `earlier`, in which nothing may be running. Its tasks are numbered from `first_task`.
    pub fn replace(&mut self, run: &RunInfo, earlier: &StageAttempt, attempt: u32, first_task: u64, work: &Work) {
        let current = StageAttempt {
            index: earlier.index,
            name: earlier.name.clone(),
            attempt,
            start_ms: epoch_ms(work.start_time),
            is_handed_over: earlier.is_handed_over.clone(),
        };
        let stage = &mut self.stages[earlier.index];
        let before = std::mem::replace(stage, Stage::new(Arc::new(current), work.started));
        let mut ended = before.record();
        if ended.is_inherited {
            // Only the entries have ended, as the worker is within this stage for good.
            ended.own_state = before.record.own_state;
            stage.open(work.started);
        }
        let (_, error) = ended.outcome(run.start.settings.commit_policy);
        stage.record.earlier = ended.earlier;
        AttemptRecord::new(ended.attempt, error.as_deref(), ended.start_ms, ended.duration_ms, &run.start.host)
            .add_to(&mut stage.record.earlier);
        stage.record.first_task = first_task;
        stage.record.is_inherited = ended.is_inherited;
        stage.record.replaced = before.record.replaced;
        stage.record.replaced.add(&before.record.counts);
        stage.tasks = before.tasks;
        stage.tasks.replace_all();
    }

    /// Enters the current attempt of a stage, or a new stage. With no room for that, it gives `work` back.
    pub fn enter(&mut self, name: &str, attempt: u32, key: TaskKey, work: Work) -> Result<Arc<StageEntry>, Box<Work>> {
        let stage = match self.indexes.get(name) {
            Some(&index) => Some(&mut self.stages[index]),
            None => self.add(name, attempt, &work),
        };
        let Some(stage) = stage else { return Err(Box::new(work)) };
        stage.open(work.started);
        let stage = stage.current.clone();
        self.entries += 1;
        let entry = Arc::new(StageEntry { stage, key, number: self.entries, work });
        self.open.insert(entry.number, entry.clone());
        Ok(entry)
    }

    /// Ends `entry` and returns the figures of its span, unless it has ended before.
    pub fn end(
        &mut self,
        run: &RunInfo,
        entry: &StageEntry,
        ending: Ending,
        unattributed: &Unattributed,
    ) -> Option<Arc<TaskRecord>> {
        self.open.remove(&entry.number)?;
        let own_counts = unattributed.close(&entry.work.tally);
        let mut notes = entry.work.take_notes();
        let (state, error) = notes.take_ending(ending).into_outcome();
        let now =
            notes.duration.and_then(|duration| entry.work.started.checked_add(duration)).unwrap_or_else(Instant::now);
        let stage = &mut self.stages[entry.stage.index];
        stage.close(now, state, error.as_ref());
        stage.record.counts.add(&own_counts);
        stage.keep_properties(&notes);
        if state.is_success() {
            run.parts.review(&mut notes);
            stage.watermarks.widen(notes.watermarks);
            Cursor::keep_later(&mut stage.cursor, notes.cursor.as_ref());
        }

        let mut counts = stage.record.counts.clone();
        counts.add(stage.tasks.counts());
        counts.subtract(&stage.shown);
        stage.shown.add(&counts);
        let of_tasks = if state.is_success() { stage.tasks.failure(run.start.settings.commit_policy) } else { None };
        let figures = Arc::new(TaskRecord {
            run: run.start.id.clone(),
            number: entry.number,
            foreign_id: None,
            sequence: 0,
            name: entry.stage.name.clone(),
            stage: None,
            attempt: entry.stage.attempt,
            state: if of_tasks.is_some() { State::Failed } else { state },
            start_ms: epoch_ms(entry.work.start_time),
            duration_us: now.saturating_duration_since(entry.work.started).as_micros() as u64,
            counts,
            watermarks: notes.watermarks,
            cursor: notes.cursor,
            checkpoint: None,
            earlier: Vec::new(),
            error: error.or(of_tasks),
            properties: notes.properties,
            span: None,
        });
        self.unpublished.push(EndedStage { figures: figures.clone(), own_counts, started: entry.work.started });
        Some(figures)
    }

    /// Ends a worker's part of its inherited stage as the worker itself has ended.
    pub fn end_inherited(&mut self, ending: &Ending) {
        if self.inherited().is_some() {
            let (state, error) = ending.clone().into_outcome();
            self.stages[0].close(Instant::now(), state, error.as_ref());
        }
    }

    /// Adds the stages, and the figures of what has ended in them, to those of their run.
    pub fn add_to(&self, run: &RunInfo, progress: &mut Progress) {
        for stage in &self.stages {
            stage.tasks.add_to(progress);
            progress.counts.add(&stage.record.counts);
            progress.replaced.add(&stage.record.replaced);
            progress.watermarks.widen(stage.watermarks);
            Cursor::keep_later(&mut progress.cursor, stage.cursor.as_ref());
            progress.stages.push(stage.record());
            if !stage.record.earlier.is_empty() && stage.current.is_handed_over.load(Relaxed) {
                progress.retries.push(stage.current.as_step(&run.start.id));
            }
        }
    }
}
