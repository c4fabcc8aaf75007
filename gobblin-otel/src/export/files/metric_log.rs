//! Follows run events, and writes each run's figures at its start, at every interval and at its end.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::{Counts, Event, LogFormat, Progress, RunRecord, StageRecord, State, TaskRecord};
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_journal::delivery::{Destination, Origin, Route, SinkError};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;

use super::log_file;
use super::metric_lines::{self, Reading, Source};
use crate::export::metrics::{Rate, per_second};

pub(crate) struct MetricLogs {
    runs: HashMap<Arc<str>, OpenLog>,
    writer: Writer,
}

struct OpenLog {
    run: Arc<RunRecord>,
    started: Instant,
    last_report: Instant,
    job: CountsAndRate,
    stages: BTreeMap<Arc<str>, CountsAndRate>,
    running: BTreeMap<u64, (Arc<TaskRecord>, CountsAndRate)>,
    ended: Vec<Reading>,
}

/// Counts as they were last heard of, and their rate.
struct CountsAndRate {
    counts: Counts,
    rate: Rate,
}

impl CountsAndRate {
    fn new(started: Instant) -> Self {
        Self { counts: Counts::default(), rate: Rate::start(started, &Counts::default()) }
    }

    fn reading(&self, source: Source, time_ms: i64) -> Reading {
        Reading {
            source,
            time_ms,
            counts: self.counts.clone(),
            rates: self.rate.read(Instant::now(), &self.counts, Duration::MAX),
        }
    }
}

/// Like every OpenTelemetry counter, a log's include the attempts that were replaced.
fn in_every_attempt(last: &Counts, replaced: &Counts) -> Counts {
    let mut counts = last.clone();
    counts.add(replaced);
    counts
}

fn of_stage(stage: &StageRecord) -> Counts {
    in_every_attempt(&stage.counts, &stage.replaced)
}

fn of_job(run: &RunRecord, progress: &Progress) -> Counts {
    let mut counts = in_every_attempt(&progress.counts, &progress.replaced);
    if let (Some(name), Some(_)) = (&run.settings.records_from, progress.all_work) {
        let of_stage = progress.stage(name).map(of_stage).unwrap_or_default();
        counts.records = of_stage.records;
        counts.bytes = of_stage.bytes;
    }
    counts
}

impl OpenLog {
    fn update(&mut self, progress: &Progress) {
        self.job.counts = of_job(&self.run, progress);
        for stage in &progress.stages {
            let started = self.started + Duration::from_millis((stage.start_ms - self.run.start_ms).max(0) as u64);
            self.stages.entry(stage.name.clone()).or_insert_with(|| CountsAndRate::new(started)).counts =
                of_stage(stage);
        }
    }

    fn final_reading(&self, source: Source, start_ms: i64, duration: Duration, counts: Counts) -> Reading {
        let rates = per_second([counts.records, counts.bytes], duration);
        // An ending takes a moment to arrive, and its figures must still be the latest.
        let last_report_ms = self.run.start_ms + (self.last_report - self.started).as_millis() as i64;
        Reading { source, time_ms: (start_ms + duration.as_millis() as i64).max(last_report_ms + 1), counts, rates }
    }
}

impl MetricLogs {
    pub fn route(resource: &opentelemetry_sdk::Resource, diagnostics: &Arc<Diagnostics>) -> Arc<Route> {
        let resource =
            Resource { attributes: ResourceAttributesWithSchema::from(resource).attributes.0, ..Resource::default() };
        let logs = Self { runs: HashMap::new(), writer: Writer { resource, diagnostics: diagnostics.clone() } };
        Route::new("the metric log".into(), logs, |_| 0)
    }

    fn apply(&mut self, event: &Event) {
        let Some(log) = self.runs.get_mut(event.run_id()) else {
            if let Event::Run(run) = event {
                let age = Duration::from_millis((gobblin_core::model::ids::now_ms() - run.start_ms).max(0) as u64);
                let started = Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
                let job = CountsAndRate::new(started);
                self.writer.write(run, &[job.reading(Source::Job, run.start_ms)]);
                let log = OpenLog {
                    run: run.clone(),
                    started,
                    last_report: started,
                    job,
                    stages: BTreeMap::new(),
                    running: BTreeMap::new(),
                    ended: Vec::new(),
                };
                self.runs.insert(run.id.clone(), log);
            }
            return;
        };
        match event {
            Event::Run(run) => log.update(&run.progress),
            Event::Progress(_, progress) => log.update(progress),
            Event::Log(_) => {}
            Event::Task(task) if task.state == State::Running => {
                let started = log.started + Duration::from_millis((task.start_ms - log.run.start_ms).max(0) as u64);
                let (_, figures) =
                    log.running.entry(task.number).or_insert_with(|| (task.clone(), CountsAndRate::new(started)));
                figures.counts = task.counts.clone();
            }
            Event::Task(task) => {
                log.running.remove(&task.number);
                log.ended.push(log.final_reading(
                    Source::Task(task.clone()),
                    task.start_ms,
                    Duration::from_micros(task.duration_us),
                    task.counts.clone(),
                ));
            }
            Event::End(run, _) => {
                self.writer.write(run, &log.ended);
                let last_of_stage = |stage: &StageRecord| {
                    let duration = Duration::from_millis(stage.duration_ms.max(1));
                    let start_ms = stage.last_ms.saturating_sub_unsigned(stage.duration_ms);
                    log.final_reading(Source::Stage(stage.name.clone()), start_ms, duration, of_stage(stage))
                };
                self.writer.write(run, &run.progress.stages.iter().map(last_of_stage).collect::<Vec<_>>());
                let duration = Duration::from_millis(run.progress.duration_ms.max(1));
                self.writer
                    .write(run, &[log.final_reading(Source::Job, run.start_ms, duration, of_job(run, &run.progress))]);
                self.runs.remove(&run.id);
            }
        }
    }
}

impl Destination for MetricLogs {
    fn deliver(&mut self, events: &[Event], _: Origin) -> Result<(), SinkError> {
        events.iter().for_each(|event| self.apply(event));
        for log in self.runs.values_mut() {
            self.writer.write(&log.run, &std::mem::take(&mut log.ended));
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<(), SinkError> {
        let now = Instant::now();
        for log in self.runs.values_mut() {
            for CountsAndRate { counts, rate } in log
                .running
                .values_mut()
                .map(|(_, figures)| figures)
                .chain(log.stages.values_mut())
                .chain([&mut log.job])
            {
                rate.sample(now, counts);
            }
            if now - log.last_report >= log.run.settings.report_interval {
                log.last_report = now;
                let time_ms = log.run.start_ms + (now - log.started).as_millis() as i64;
                let tasks: Vec<_> = log
                    .running
                    .values()
                    .map(|(task, figures)| figures.reading(Source::Task(task.clone()), time_ms))
                    .collect();
                self.writer.write(&log.run, &tasks);
                let stages: Vec<_> = log
                    .stages
                    .iter()
                    .map(|(name, figures)| figures.reading(Source::Stage(name.clone()), time_ms))
                    .collect();
                self.writer.write(&log.run, &stages);
                self.writer.write(&log.run, &[log.job.reading(Source::Job, time_ms)]);
            }
        }
        Ok(())
    }

    fn batch_limit(&self) -> usize {
        usize::MAX
    }
}

struct Writer {
    resource: Resource,
    diagnostics: Arc<Diagnostics>,
}

impl Writer {
    /// The readings are all of the run, all of stages or all of tasks.
    fn write(&self, run: &RunRecord, readings: &[Reading]) {
        let (Some(logs), Some(first)) = (&run.settings.logs, readings.first()) else { return };
        let max_size = if !matches!(first.source, Source::Task(_)) && run.own_state() != State::Running {
            u64::MAX
        } else {
            logs.max_size
        };
        let message = |readings: &[Reading]| metric_lines::otlp(&self.resource, run, readings);
        let is_written = log_file::append(&logs.metric_log(&run.job, &run.id), max_size, &self.diagnostics, |lines| {
            match logs.metrics {
                Some(LogFormat::Text) => metric_lines::text(run, readings, lines),
                _ => readings.chunks(256).try_for_each(|readings| log_file::json_lines(readings, &message, lines)),
            }
        });
        if !is_written {
            self.diagnostics.lose(Loss::MetricLogPoints, readings.iter().map(Reading::points).sum());
        }
    }
}
