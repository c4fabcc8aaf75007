//! Job, stage and task metrics, as OpenTelemetry instruments that read the pipeline's counters.

mod instruments;
mod names;
mod rate;
mod series;
mod store;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, Meter};

pub(crate) use self::names::*;
#[cfg(any(feature = "files", feature = "progress"))]
pub(crate) use self::rate::{Rate, per_second};
use self::series::{Bounded, Phase};
use self::store::{SeriesStore, Update};
use crate::engine::{Change, EndedRun, Observer, RunInfo};

/// The most series of one instrument: every task name of every job name, and their overflows.
#[cfg(any(feature = "otlp", feature = "prometheus"))]
pub(crate) const MAX_SERIES: usize = (series::MAX_NAMES + 1).pow(2);

/// Asks for an export, because a new job is waiting to be seen at 0.
pub(crate) type Announce = Box<dyn Fn() + Send + Sync>;

pub(crate) struct Metrics {
    store: Arc<SeriesStore>,
    /// The attributes of each job name, for the one instrument that is not read from the store.
    attributes: Mutex<Bounded<Vec<KeyValue>>>,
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
        let first_phase = if announce.is_some() { Phase::New } else { Phase::Counting };
        let stage_duration = instruments::duration(meter, "stage", "How long stages took, by their final state");
        let store = Arc::new(SeriesStore::new(hold, first_phase, stage_duration));
        instruments::register(meter, &store, diagnostics);
        Arc::new(Self {
            store,
            attributes: Mutex::default(),
            announce,
            duration: instruments::duration(meter, "job", "How long runs took, by their final state"),
        })
    }

    fn start_run(&self, run: &Arc<RunInfo>) {
        // Under this lock, the store meets job names in the same order, and so keeps the same ones.
        let mut attributes = lock(&self.attributes);
        attributes.job_attributes(&run.start.job);
        self.store.push(run, Update::RunStarted);
        drop(attributes);
        if let Some(announce) = &self.announce {
            announce();
        }
    }

    fn end_run(&self, run: &Arc<RunInfo>, ended: &EndedRun) {
        let state = ended.record.state;
        let own_counts = ended.own_counts.clone();
        let lacks_stage = run.start.worker.is_none() && ended.record.progress.all_work.is_none();
        let is_success = state.is_success();
        self.store.push(run, Update::RunEnded { own_counts, duration: ended.duration, is_success, lacks_stage });
        if run.start.worker.is_none() {
            let mut attributes = lock(&self.attributes).job_attributes(&run.start.job).clone();
            attributes.push(KeyValue::new("gobblin.state", state.as_str()));
            self.duration.record(ended.duration.as_secs_f64(), &attributes);
        }
    }

    #[cfg(feature = "otlp")]
    pub fn has_new_job(&self) -> bool {
        self.store.read().iter().any(|job| job.phase == Phase::New)
    }

    /// Lets the jobs that the last collection showed as 0 count, or every job.
    #[cfg(feature = "otlp")]
    pub fn start_counting(&self, every_job: bool) {
        for job in self.store.read().iter_mut().filter(|job| every_job || job.phase == Phase::CollectedAsZero) {
            job.phase = Phase::Counting;
        }
    }
}

impl Observer for Metrics {
    fn observe(&self, run: &Arc<RunInfo>, change: Change<'_>) {
        let settings = &run.start.settings;
        if settings.disabled || !settings.metrics {
            return;
        }
        match change {
            Change::Started => self.start_run(run),
            Change::Sampled(sample) => {
                if !sample.open_stages.is_empty() {
                    self.store.push(run, Update::StagesRunning(sample.open_stages.clone()));
                }
                if !sample.running.is_empty() {
                    self.store.push(run, Update::TasksRunning(sample.running.clone()));
                }
            }
            Change::StagesEnded(stages) => self.store.push(run, Update::StagesEnded(stages.to_vec())),
            Change::TasksEnded(tasks) => self.store.push(run, Update::TasksEnded(tasks.to_vec())),
            Change::Ended(ended) => self.end_run(run, ended),
            Change::Updated(_) | Change::Logged(_) => {}
        }
    }

    /// Feeds the rates.
    fn tick(&self) {
        let mut jobs = self.store.read();
        let now = Instant::now();
        jobs.iter_mut().for_each(|job| job.sample(now));
    }
}
