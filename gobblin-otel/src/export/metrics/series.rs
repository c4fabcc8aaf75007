//! Sums by the names of jobs, stages and tasks, bounded in number and exact in total.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::{HashMap, HashMapExt};
use gobblin_core::model::{Counts, JobId, JobSettings};
use opentelemetry::KeyValue;

use super::names::{JOB_NAME, STAGE_NAME, TASK_NAME, job_attributes};
use super::rate::Rate;
use crate::engine::Tally;

/// The most jobs, and the most stage names and task names of a job, that get a series of their own.
pub(super) const MAX_NAMES: usize = 200;
const OVERFLOW_NAME: &str = "_other";

/// Series by name, and one for all names that came after those.
pub(super) struct Bounded<T> {
    named: HashMap<Arc<str>, T>,
    overflow: Option<T>,
}

impl<T> Default for Bounded<T> {
    fn default() -> Self {
        Self { named: HashMap::new(), overflow: None }
    }
}

impl<T> Bounded<T> {
    /// The series for `name`. `new` gets the name to show, and whether it is the overflow.
    fn entry(&mut self, name: &Arc<str>, new: impl FnOnce(Arc<str>, bool) -> T) -> &mut T {
        if self.named.len() < MAX_NAMES {
            return self.named.entry(name.clone()).or_insert_with(|| new(name.clone(), false));
        }
        match self.named.get_mut(name) {
            Some(series) => series,
            None => self.overflow.get_or_insert_with(|| new(OVERFLOW_NAME.into(), true)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.named.values().chain(&self.overflow)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.named.values_mut().chain(&mut self.overflow)
    }
}

impl Bounded<JobSeries> {
    pub fn job(&mut self, job: &JobId, settings: &JobSettings, first: Phase) -> &mut JobSeries {
        self.entry(&job.identity(), |_, overflows| JobSeries {
            own: Series::new(attributes_of_job(job, overflows)),
            tasks: Bounded::default(),
            stages: Bounded::default(),
            stage_entries: Series::new(Vec::new()),
            records_from: settings.records_from.as_deref().map(Into::into),
            last_success: None,
            workers: 0,
            phase: first,
        })
    }
}

impl Bounded<Vec<KeyValue>> {
    pub fn job_attributes(&mut self, job: &JobId) -> &Vec<KeyValue> {
        self.entry(&job.identity(), |_, overflows| attributes_of_job(job, overflows))
    }
}

fn attributes_of_job(job: &JobId, overflows: bool) -> Vec<KeyValue> {
    if overflows {
        attributes(&[], KeyValue::new(JOB_NAME, OVERFLOW_NAME), true)
    } else {
        job_attributes(job).collect()
    }
}

/// The attributes of the series called `name` beneath the one that has `parent`.
fn attributes(parent: &[KeyValue], name: KeyValue, overflows: bool) -> Vec<KeyValue> {
    let mut attributes = parent.to_vec();
    attributes.push(name);
    let overflow = KeyValue::new("otel.metric.overflow", true);
    if overflows && !parent.contains(&overflow) {
        attributes.push(overflow);
    }
    attributes
}

/// Tells running work apart: the address of its run, and for a task its number. Stages count down from the top.
pub(super) type WorkId = (usize, u64);

/// All work done under one name.
pub(super) struct Series {
    pub attributes: Vec<KeyValue>,
    done: Counts,
    running: HashMap<WorkId, Arc<Tally>>,
    rate: Option<Rate>,
}

impl Series {
    fn new(attributes: Vec<KeyValue>) -> Self {
        Self { attributes, done: Counts::default(), running: HashMap::new(), rate: None }
    }

    pub fn total(&self) -> Counts {
        let mut total = self.done.clone();
        self.running.values().for_each(|tally| total.add(&tally.read()));
        total
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn rates(&self, total: &Counts, hold: Duration) -> [f64; 2] {
        self.rate.as_ref().map_or([0.0; 2], |rate| rate.read(Instant::now(), total, hold))
    }

    /// Tasks that follow one another under one name are one stretch of work, with one rate.
    fn resume_rate(&mut self, started: Instant, hold: Duration) {
        let has_resumed = self.rate.as_mut().is_some_and(|rate| rate.resume(started, hold));
        if !has_resumed {
            self.rate = Some(Rate::start(started, &self.done));
        }
    }

    /// Follows a running task, unless that is done already.
    pub fn enter_task(&mut self, id: WorkId, tally: &Arc<Tally>, started: Instant, hold: Duration) {
        if !self.running.contains_key(&id) {
            self.resume_rate(started, hold);
            self.running.insert(id, tally.clone());
        }
    }

    /// Adds an ended task, which may have been too short to be seen running.
    pub fn leave_task(&mut self, id: WorkId, counts: &Counts, time: Range<Instant>, hold: Duration) {
        if self.running.remove(&id).is_none() {
            self.resume_rate(time.start, hold);
        }
        self.done.add(counts);
        if self.running.is_empty()
            && let Some(rate) = &mut self.rate
        {
            rate.end(time.end, &self.done);
        }
    }
}

/// A backend only sees an increase from a point that it has, so a new job is first exported as 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    New,
    CollectedAsZero,
    Counting,
}

pub(super) struct JobSeries {
    /// What the job counts outside its tasks. Its rate covers the tasks too.
    pub own: Series,
    pub tasks: Bounded<Series>,
    /// Each stage's own counts and its tasks'.
    pub stages: Bounded<Series>,
    /// What stages count outside their tasks. It is only a part of the job's total.
    pub stage_entries: Series,
    /// The stage whose records and bytes are the job's.
    pub records_from: Option<Arc<str>>,
    pub last_success: Option<SystemTime>,
    /// How much of what is running is other processes' runs.
    pub workers: usize,
    pub phase: Phase,
}

impl JobSeries {
    pub fn total(&self) -> Counts {
        let mut total = self.own.total();
        self.tasks.iter().for_each(|task| total.add(&task.total()));
        self.complete(total)
    }

    /// The job's total, given the sum of its own counts and its tasks'.
    fn complete(&self, mut total: Counts) -> Counts {
        total.add(&self.stage_entries.total());
        if let Some(name) = &self.records_from {
            let of_stage = self.stages.named.get(name).map(Series::total).unwrap_or_default();
            total.records = of_stage.records;
            total.bytes = of_stage.bytes;
        }
        total
    }

    pub fn start(&mut self, id: WorkId, tally: &Arc<Tally>, started: Instant) {
        if self.own.running.is_empty() {
            self.own.rate = Some(Rate::start(started, &self.total()));
            self.tasks.iter_mut().chain(self.stages.iter_mut()).for_each(|series| series.rate = None);
        }
        self.own.running.insert(id, tally.clone());
    }

    pub fn end(&mut self, id: WorkId, own_counts: &Counts, ended: Instant) {
        self.own.running.remove(&id);
        self.own.done.add(own_counts);
        if !self.own.running.is_empty() {
            return;
        }
        let total = self.total();
        if let Some(rate) = &mut self.own.rate {
            rate.end(ended, &total);
        }
    }

    pub fn task(&mut self, stage: Option<&Arc<str>>, name: &Arc<str>) -> &mut Series {
        let of_job = &self.own.attributes;
        // No name holds a NUL, so the two cannot be confused.
        let staged_key: Option<Arc<str>> = stage.map(|stage| format!("{stage}\0{name}").into());
        self.tasks.entry(staged_key.as_ref().unwrap_or(name), |shown, overflows| {
            if let (Some(stage), false) = (stage, overflows) {
                let of_stage = attributes(of_job, KeyValue::new(STAGE_NAME, stage.clone()), false);
                return Series::new(attributes(&of_stage, KeyValue::new(TASK_NAME, name.clone()), false));
            }
            Series::new(attributes(of_job, KeyValue::new(TASK_NAME, shown), overflows))
        })
    }

    pub fn stage(&mut self, name: &Arc<str>) -> &mut Series {
        let of_job = &self.own.attributes;
        self.stages
            .entry(name, |name, overflows| Series::new(attributes(of_job, KeyValue::new(STAGE_NAME, name), overflows)))
    }

    pub fn sample(&mut self, now: Instant) {
        if self.own.running.is_empty() {
            return;
        }
        let mut of_job = self.own.total();
        for task in self.tasks.iter_mut() {
            let total = task.total();
            of_job.add(&total);
            if let Some(rate) = &mut task.rate {
                rate.sample(now, &total);
            }
        }
        for stage in self.stages.iter_mut() {
            let total = stage.total();
            if let Some(rate) = &mut stage.rate {
                rate.sample(now, &total);
            }
        }
        let of_job = self.complete(of_job);
        if let Some(rate) = &mut self.own.rate {
            rate.sample(now, &of_job);
        }
    }
}
