//! Job and task metrics, as OpenTelemetry instruments that read the pipeline's counters.

mod instruments;
mod rate;
mod series;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use gobblin_core::model::{Counts, State};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, Meter};

pub(crate) use self::instruments::*;
#[cfg(any(feature = "files", feature = "progress"))]
pub(crate) use self::rate::Rate;
#[cfg(any(feature = "files", feature = "progress"))]
pub(crate) use self::rate::per_second;
use self::series::{Bounded, JobSeries, Stage};
use crate::engine::Tally;

pub(crate) const JOB_NAME: &str = "gobblin.job.name";
pub(crate) const TASK_NAME: &str = "gobblin.task.name";
pub(crate) const COUNTER_NAME: &str = "gobblin.counter.name";

/// The most series of one instrument: every task name of every job name, and their overflows.
#[cfg(any(feature = "otlp", feature = "prometheus"))]
pub(crate) const MOST_SERIES: usize = (series::MOST_NAMES + 1).pow(2);

/// Asks for an export, because a new job is waiting to be seen at 0.
pub(crate) type Announce = Box<dyn Fn() + Send + Sync>;

pub(crate) struct Metrics {
    jobs: Mutex<Bounded<JobSeries>>,
    /// How long an ended job's or task's mean rate is shown.
    hold: Duration,
    announce: Option<Announce>,
    duration: Histogram<f64>,
}

impl Metrics {
    /// Registers one callback for each instrument, as callbacks cannot be removed.
    pub fn register(
        meter: &Meter,
        interval: Duration,
        announce: Option<Announce>,
        diagnostics: &Arc<Diagnostics>,
    ) -> Arc<Self> {
        // The tenth more lets the next collection see the mean even when it comes a little late.
        let hold = interval + interval / 10;
        let metrics = Arc::new(Self { jobs: Mutex::default(), hold, announce, duration: instruments::duration(meter) });
        instruments::register(meter, &metrics, diagnostics);
        metrics
    }

    fn with_job<T>(&self, name: &Arc<str>, update: impl FnOnce(&mut JobSeries) -> T) -> T {
        update(lock(&self.jobs).job(name, if self.announce.is_some() { Stage::New } else { Stage::Counting }))
    }

    pub fn start_job(&self, name: &Arc<str>, tally: &Arc<Tally>, is_worker: bool) {
        let stage = self.with_job(name, |job| {
            job.start(tally);
            job.workers += usize::from(is_worker);
            job.stage
        });
        if let Some(announce) = self.announce.as_ref().filter(|_| stage == Stage::New) {
            announce();
        }
    }

    pub fn end_job(
        &self,
        name: &Arc<str>,
        tally: &Arc<Tally>,
        is_worker: bool,
        close: impl FnOnce() -> Counts,
    ) -> Counts {
        self.with_job(name, |job| {
            job.workers -= usize::from(is_worker);
            job.end(tally, close)
        })
    }

    pub fn note_outcome(&self, name: &Arc<str>, state: State, duration: Duration) {
        let mut attributes = self.with_job(name, |job| {
            job.last_success = state.is_success().then(SystemTime::now).or(job.last_success);
            job.own.attributes.clone()
        });
        attributes.push(KeyValue::new("gobblin.state", state.as_str()));
        self.duration.record(duration.as_secs_f64(), &attributes);
    }

    pub fn start_task(&self, job: &Arc<str>, name: &Arc<str>, tally: &Arc<Tally>, started: Instant) {
        self.with_job(job, |job| job.start_task(name, tally, started, self.hold));
    }

    pub fn end_task(
        &self,
        job: &Arc<str>,
        name: &Arc<str>,
        tally: &Arc<Tally>,
        close: impl FnOnce() -> Counts,
    ) -> Counts {
        self.with_job(job, |job| job.end_task(name, tally, close))
    }

    /// Feeds the rates.
    pub fn sample(&self) {
        let mut jobs = lock(&self.jobs);
        let now = Instant::now();
        jobs.iter_mut().for_each(|job| job.sample(now));
    }

    #[cfg(feature = "otlp")]
    pub fn has_new_job(&self) -> bool {
        lock(&self.jobs).iter().any(|job| job.stage == Stage::New)
    }

    /// Lets the jobs that the last collection showed as 0 count, or every job.
    #[cfg(feature = "otlp")]
    pub fn start_counting(&self, every_job: bool) {
        for job in lock(&self.jobs).iter_mut().filter(|job| every_job || job.stage == Stage::CollectedAsZero) {
            job.stage = Stage::Counting;
        }
    }
}
