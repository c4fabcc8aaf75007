//! A run as users read it, in Rust and as JSON.
//!
//! `gobblin-otel` re-exports the types, so what only our crates need is a free function.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::model::ids::system_time;
use crate::model::{RunRecord, State, TaskRecord};

/// One run of a job: its outcome, its totals and its tasks.
///
/// It serializes to the JSON report, whose first keys are those of Gobblin's.
#[derive(Clone, Debug)]
pub struct Report {
    run: Arc<RunRecord>,
    tasks: Option<Vec<TaskReport>>,
}

/// The report of `run`, listing `tasks`.
pub fn with_tasks(run: Arc<RunRecord>, tasks: impl IntoIterator<Item = Arc<TaskRecord>>) -> Report {
    let tasks = tasks.into_iter().map(|task| task_of(&run, task)).collect();
    Report { run, tasks: Some(tasks) }
}

/// The report of `run`, without the key `task states`.
pub fn without_tasks(run: Arc<RunRecord>) -> Report {
    Report { run, tasks: None }
}

/// `task` in the light of how its run ended.
fn task_of(run: &RunRecord, task: Arc<TaskRecord>) -> TaskReport {
    let state = match (task.state, run.state) {
        (State::Successful, State::Committed) => State::Committed,
        (state, _) => state,
    };
    TaskReport { id: task.id(), state, task }
}

impl Report {
    /// The job's name.
    pub fn job_name(&self) -> &str {
        &self.run.name
    }

    /// The run's id, `job_<name>_<number>`.
    pub fn job_id(&self) -> &str {
        &self.run.id
    }

    /// Where the run stands.
    pub fn state(&self) -> State {
        self.run.state
    }

    /// Whether the run failed by the death of its process. Its figures are then the last known.
    pub fn is_lost(&self) -> bool {
        self.run.lost
    }

    /// Why the run failed or was cancelled.
    pub fn error(&self) -> Option<&str> {
        self.run.error.as_deref()
    }

    /// When the run started.
    pub fn start_time(&self) -> SystemTime {
        system_time(self.run.start_ms)
    }

    /// When the run ended, unless it is still running.
    pub fn end_time(&self) -> Option<SystemTime> {
        (self.run.state != State::Running).then(|| system_time(self.run.last_ms()))
    }

    /// How long the run took, or has taken so far, by the monotonic clock.
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.run.progress.duration_ms)
    }

    /// The records of the job itself and of each task's last attempt.
    pub fn records(&self) -> u64 {
        self.run.progress.counts.records
    }

    /// The bytes of the job itself and of each task's last attempt.
    pub fn bytes(&self) -> u64 {
        self.run.progress.counts.bytes
    }

    /// The total of a named counter, which is 0 if it was never used.
    pub fn counter(&self, name: &str) -> u64 {
        self.run.progress.counts.named.get(name).copied().unwrap_or(0)
    }

    /// A field of the job's span, or a key of its settings files that is not ours.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.run.properties.get(key).map(String::as_str)
    }

    /// The least low watermark of the job itself and its successful tasks.
    pub fn low_watermark(&self) -> Option<i64> {
        self.run.progress.watermarks.low
    }

    /// The greatest high watermark of the job itself and its successful tasks.
    pub fn high_watermark(&self) -> Option<i64> {
        self.run.progress.watermarks.high
    }

    /// Up to 20 distinct warnings and errors that were logged, each with how often it came. They are
    /// the first ones, except that warnings give way to errors, and the last five errors are always there.
    pub fn warnings(&self) -> impl Iterator<Item = (&str, u64)> {
        self.run.warnings.iter().map(|logged| (logged.message.as_str(), logged.count))
    }

    /// The id of the run's trace in hex, if it was traced.
    pub fn trace_id(&self) -> Option<&str> {
        self.run.trace_id.as_deref()
    }

    /// Where the run's metric log is written, if it has one.
    pub fn metric_log(&self) -> Option<PathBuf> {
        let logs = self.run.settings.logs.as_ref()?;
        logs.metrics.is_some().then(|| logs.metric_log(&self.run.name, &self.run.id))
    }

    /// How many tasks the run had. Retries do not add to it.
    pub fn task_count(&self) -> u64 {
        self.run.progress.tasks.started
    }

    /// Each task's last attempt. A very large run lists fewer than [`Self::task_count`], and
    /// leaves out successful tasks first.
    pub fn tasks(&self) -> &[TaskReport] {
        self.tasks.as_deref().unwrap_or_default()
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let run = &self.run;
        let progress = &run.progress;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("job name", &run.name)?;
        map.serialize_entry("job id", &run.id)?;
        map.serialize_entry("job state", &run.state)?;
        serialize_times(&mut map, run.state, run.start_ms, progress.duration_ms)?;
        map.serialize_entry("tasks", &progress.tasks.started)?;
        map.serialize_entry("completed tasks", &(progress.tasks.succeeded + progress.tasks.failed))?;
        if let Some(tasks) = &self.tasks {
            map.serialize_entry("task states", tasks)?;
        }
        map.serialize_entry("records", &progress.counts.records)?;
        map.serialize_entry("bytes", &progress.counts.bytes)?;
        map.serialize_entry("exception", self.error().unwrap_or_default())?;
        map.serialize_entry("trace id", self.trace_id().unwrap_or_default())?;
        map.serialize_entry("lost", &run.lost)?;
        map.serialize_entry("failed tasks", &progress.tasks.failed)?;
        map.serialize_entry("cancelled tasks", &progress.tasks.cancelled)?;
        if let Some(tasks) = &self.tasks {
            map.serialize_entry("omitted tasks", &progress.tasks.started.saturating_sub(tasks.len() as u64))?;
        }
        map.serialize_entry("counters", &progress.counts.named)?;
        map.serialize_entry("low watermark", &progress.watermarks.low.unwrap_or(-1))?;
        map.serialize_entry("high watermark", &progress.watermarks.high.unwrap_or(-1))?;
        map.serialize_entry("expected", &progress.expected)?;
        map.serialize_entry("host", &run.host)?;
        map.serialize_entry("process id", &run.pid)?;
        map.serialize_entry("workers", &run.sharing.as_ref().map_or(0, |sharing| sharing.workers.count))?;
        map.serialize_entry("peak memory", &progress.usage.peak_memory)?;
        map.serialize_entry("cpu time", &progress.usage.cpu_ms)?;
        map.serialize_entry("warnings", &run.warnings)?;
        map.serialize_entry("omitted warnings", &run.warnings_omitted)?;
        map.serialize_entry("properties", &run.properties)?;
        map.end()
    }
}

fn serialize_times<M: SerializeMap>(
    map: &mut M,
    state: State,
    start_ms: i64,
    duration_ms: u64,
) -> Result<(), M::Error> {
    let end_ms = if state == State::Running { 0 } else { start_ms.saturating_add_unsigned(duration_ms) };
    map.serialize_entry("start time", &start_ms)?;
    map.serialize_entry("end time", &end_ms)?;
    map.serialize_entry("duration", &duration_ms)
}

/// The last attempt of one task.
#[derive(Clone, Debug)]
pub struct TaskReport {
    id: String,
    state: State,
    task: Arc<TaskRecord>,
}

impl TaskReport {
    /// The task's id, `task_<job name>_<number>_<n>`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The task's name.
    pub fn name(&self) -> &str {
        &self.task.name
    }

    /// Where the task stands.
    pub fn state(&self) -> State {
        self.state
    }

    /// Why the task failed or was cancelled.
    pub fn error(&self) -> Option<&str> {
        self.task.error.as_deref()
    }

    /// Which attempt this was, from 1.
    pub fn attempt(&self) -> u32 {
        self.task.attempt
    }

    /// When the attempt started.
    pub fn start_time(&self) -> SystemTime {
        system_time(self.task.start_ms)
    }

    /// How long the attempt took, or has taken so far, by the monotonic clock.
    pub fn duration(&self) -> Duration {
        Duration::from_micros(self.task.duration_us)
    }

    /// The attempt's records.
    pub fn records(&self) -> u64 {
        self.task.counts.records
    }

    /// The attempt's bytes.
    pub fn bytes(&self) -> u64 {
        self.task.counts.bytes
    }

    /// The total of a named counter, which is 0 if it was never used.
    pub fn counter(&self, name: &str) -> u64 {
        self.task.counts.named.get(name).copied().unwrap_or(0)
    }

    /// A field of the task's span.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.task.properties.get(key).map(String::as_str)
    }

    /// The least `gobblin.low_watermark` that the attempt gave.
    pub fn low_watermark(&self) -> Option<i64> {
        self.task.watermarks.low
    }

    /// The greatest `gobblin.high_watermark` that the attempt gave.
    pub fn high_watermark(&self) -> Option<i64> {
        self.task.watermarks.high
    }
}

impl Serialize for TaskReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let task = &self.task;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("task id", &self.id)?;
        map.serialize_entry("task state", &self.state)?;
        serialize_times(&mut map, self.state, task.start_ms, task.duration_us / 1000)?;
        map.serialize_entry("high watermark", &task.watermarks.high.unwrap_or(-1))?;
        map.serialize_entry("exception", self.error().unwrap_or_default())?;
        map.serialize_entry("task name", &task.name)?;
        map.serialize_entry("records", &task.counts.records)?;
        map.serialize_entry("bytes", &task.counts.bytes)?;
        map.serialize_entry("retry count", &task.attempt.saturating_sub(1))?;
        map.serialize_entry("low watermark", &task.watermarks.low.unwrap_or(-1))?;
        map.serialize_entry("counters", &task.counts.named)?;
        map.serialize_entry("properties", &task.properties)?;
        map.end()
    }
}
