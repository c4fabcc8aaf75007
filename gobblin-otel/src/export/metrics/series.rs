//! Sums by job name and task name, bounded in number and exact in total.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::{HashMap, HashMapExt};
use gobblin_core::model::Counts;
use opentelemetry::KeyValue;

use super::rate::Rate;
use super::{JOB_NAME, TASK_NAME};
use crate::engine::Tally;

/// The most job names, and the most task names of a job, that get a series of their own.
pub(super) const MOST_NAMES: usize = 200;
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
        if self.named.len() < MOST_NAMES {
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
    pub fn job(&mut self, name: &Arc<str>, first: Stage) -> &mut JobSeries {
        self.entry(name, |name, overflows| JobSeries {
            own: Series::new(&[], KeyValue::new(JOB_NAME, name), overflows),
            tasks: Bounded::default(),
            last_success: None,
            workers: 0,
            stage: first,
        })
    }
}

/// All work done under one name.
pub(super) struct Series {
    pub attributes: Vec<KeyValue>,
    done: Counts,
    /// The tallies of running work, by address.
    running: HashMap<usize, Arc<Tally>>,
    rate: Option<Rate>,
}

impl Series {
    fn new(parent: &[KeyValue], name: KeyValue, overflows: bool) -> Self {
        let overflow = KeyValue::new("otel.metric.overflow", true);
        let overflow = (overflows && !parent.contains(&overflow)).then_some(overflow);
        let attributes = parent.iter().cloned().chain([name]).chain(overflow).collect();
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

    fn enter(&mut self, tally: &Arc<Tally>) {
        self.running.insert(Arc::as_ptr(tally) as usize, tally.clone());
    }

    /// `close` runs under the series' lock, so that no reader ever sees more than the final counts.
    fn leave(&mut self, tally: &Arc<Tally>, close: impl FnOnce() -> Counts) -> Counts {
        self.running.remove(&(Arc::as_ptr(tally) as usize));
        let counts = close();
        self.done.add(&counts);
        counts
    }
}

/// A backend only sees an increase from a point that it has, so a new job is first exported as 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    New,
    CollectedAsZero,
    Counting,
}

pub(super) struct JobSeries {
    /// What the job counts outside its tasks. Its rate covers the tasks too.
    pub own: Series,
    pub tasks: Bounded<Series>,
    pub last_success: Option<SystemTime>,
    /// How much of what is running is other processes' runs.
    pub workers: usize,
    pub stage: Stage,
}

impl JobSeries {
    pub fn total(&self) -> Counts {
        let mut total = self.own.total();
        self.tasks.iter().for_each(|task| total.add(&task.total()));
        total
    }

    pub fn start(&mut self, tally: &Arc<Tally>) {
        if self.own.running.is_empty() {
            self.own.rate = Some(Rate::start(Instant::now(), &self.total()));
            self.tasks.iter_mut().for_each(|task| task.rate = None);
        }
        self.own.enter(tally);
    }

    pub fn end(&mut self, tally: &Arc<Tally>, close: impl FnOnce() -> Counts) -> Counts {
        let counts = self.own.leave(tally, close);
        let total = self.total();
        if let Some(rate) = self.own.rate.as_mut().filter(|_| self.own.running.is_empty()) {
            rate.end(Instant::now(), &total);
        }
        counts
    }

    fn task(&mut self, name: &Arc<str>) -> &mut Series {
        self.tasks
            .entry(name, |name, overflows| Series::new(&self.own.attributes, KeyValue::new(TASK_NAME, name), overflows))
    }

    pub fn start_task(&mut self, name: &Arc<str>, tally: &Arc<Tally>, now: Instant, hold: Duration) {
        let task = self.task(name);
        // Tasks that follow one another under one name are one stretch of work.
        if !task.rate.as_mut().is_some_and(|rate| rate.resume(now, hold)) {
            task.rate = Some(Rate::start(now, &task.done));
        }
        task.enter(tally);
    }

    pub fn end_task(&mut self, name: &Arc<str>, tally: &Arc<Tally>, close: impl FnOnce() -> Counts) -> Counts {
        let task = self.task(name);
        let counts = task.leave(tally, close);
        if let Some(rate) = task.rate.as_mut().filter(|_| task.running.is_empty()) {
            rate.end(Instant::now(), &task.done);
        }
        counts
    }

    pub fn sample(&mut self, now: Instant) {
        if self.own.running.is_empty() {
            return;
        }
        let mut of_job = self.own.total();
        for task in self.tasks.iter_mut() {
            let total = task.total();
            of_job.add(&total);
            task.rate.iter_mut().for_each(|rate| rate.sample(now, &total));
        }
        self.own.rate.iter_mut().for_each(|rate| rate.sample(now, &of_job));
    }
}
