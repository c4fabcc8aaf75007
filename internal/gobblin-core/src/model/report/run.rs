//! The report of a run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::attempt::EarlierAttempt;
use super::json::serialize_times;
use super::stage::StageReport;
use super::task::TaskReport;
use crate::model::ids::system_time;
use crate::model::{AttemptRecord, Cursor, RunRecord, State, TaskRecord};

/// One run of a job: its outcome, its totals, its stages and its tasks.
///
/// It serializes to the JSON report, whose first keys are those of Gobblin's.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) run: Arc<RunRecord>,
    pub(super) stages: Vec<StageReport>,
    pub(super) tasks: Option<Vec<TaskReport>>,
}

/// The report of `run`, listing `tasks`.
pub fn with_tasks(run: Arc<RunRecord>, tasks: impl IntoIterator<Item = Arc<TaskRecord>>) -> Report {
    let tasks = tasks.into_iter().map(|task| TaskReport::new(&run, task)).collect();
    Report { tasks: Some(tasks), ..without_tasks(run) }
}

/// The report of `run`, without the key `task states`.
pub fn without_tasks(run: Arc<RunRecord>) -> Report {
    let stages = run.progress.stages.iter().map(|stage| StageReport::new(&run, stage)).collect();
    Report { run: run.with_link(), stages, tasks: None }
}

impl Report {
    /// The job's name.
    pub fn job_name(&self) -> &str {
        &self.run.job.name
    }

    /// The labels that tell this copy of the job from others, in the order of their names.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.run.job.labels.iter()
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.run.job.labels.get(key)
    }

    /// The piece of data that the run is for, such as a date.
    pub fn partition(&self) -> Option<&str> {
        self.run.partition.as_deref()
    }

    /// The id of the run that started this one, if another did.
    pub fn parent_job_id(&self) -> Option<&str> {
        self.run.parent_id.as_deref()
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

    /// Whether the job's result was seen. It was not if the job is a plain span that closed with no error and no
    /// return value.
    pub fn is_confirmed(&self) -> bool {
        self.run.evidence.is_confirmed()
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

    /// The records of the job itself and of the last attempt of each stage and task, or with
    /// `job.records.from` those of one stage.
    pub fn records(&self) -> u64 {
        self.run.progress.counts.records
    }

    /// The bytes of the same work as [`Self::records`].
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

    /// The named counters, in the order of their names.
    pub fn counters(&self) -> impl Iterator<Item = (&str, u64)> {
        self.run.progress.counts.named.iter().map(|(name, count)| (&**name, *count))
    }

    /// The properties, in the order of their keys.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.run.properties.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The last cursor of the job and its stages,
    /// with any secret masked. To resume, ask `History`, which gives the exact text.
    pub fn cursor(&self) -> Option<String> {
        self.run.progress.cursor.as_ref().map(Cursor::shown)
    }

    /// As [`Self::cursor`], for the last checkpoint.
    pub fn checkpoint(&self) -> Option<String> {
        self.run.progress.checkpoint.as_ref().map(Cursor::shown)
    }

    /// Whether the run redoes old work.
    pub fn is_backfill(&self) -> bool {
        self.run.settings.backfill
    }

    /// How many more warnings and errors were logged than [`Self::warnings`] gives.
    pub fn omitted_warnings(&self) -> u64 {
        self.run.warnings_omitted
    }

    /// The machine of the run's own process.
    pub fn host(&self) -> &str {
        &self.run.host
    }

    /// The id of that process.
    pub fn process_id(&self) -> u32 {
        self.run.pid
    }

    /// The most resident memory of that process during the run, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.run.progress.usage.peak_memory
    }

    /// The CPU time of that process during the run.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_millis(self.run.progress.usage.cpu_ms)
    }

    /// How many other processes worked for the run. Those that were replaced do not count.
    pub fn worker_count(&self) -> u64 {
        self.run.sharing.as_ref().map_or(0, |sharing| sharing.workers.count)
    }

    /// The last ten workers that later attempts have replaced.
    pub fn replaced_workers(&self) -> Vec<EarlierAttempt> {
        let mut earlier =
            self.run.sharing.as_ref().map(|sharing| sharing.workers.stages.earlier.clone()).unwrap_or_default();
        AttemptRecord::number(&mut earlier);
        EarlierAttempt::list(&earlier)
    }

    /// How many records the pipeline said there would be.
    pub fn expected_records(&self) -> Option<u64> {
        self.run.progress.expected.records
    }

    /// How many bytes the pipeline said there would be.
    pub fn expected_bytes(&self) -> Option<u64> {
        self.run.progress.expected.bytes
    }

    /// How many tasks the pipeline said there would be.
    pub fn expected_tasks(&self) -> Option<u64> {
        self.run.progress.expected.tasks
    }

    /// The stages, in the order of their first starts.
    pub fn stages(&self) -> &[StageReport] {
        &self.stages
    }

    /// The stage of this name.
    pub fn stage(&self, name: &str) -> Option<&StageReport> {
        self.stages.iter().find(|stage| stage.name() == name)
    }

    /// The id of the run's trace in hex, if it was traced.
    pub fn trace_id(&self) -> Option<&str> {
        self.run.trace_id.as_deref()
    }

    /// Where the run's metric log is written, if it has one.
    pub fn metric_log(&self) -> Option<PathBuf> {
        let logs = self.run.settings.logs.as_ref()?;
        logs.metrics.is_some().then(|| logs.metric_log(&self.run.job, &self.run.id))
    }

    /// How many tasks the run had. Retries do not add to it.
    pub fn task_count(&self) -> u64 {
        self.run.progress.tasks.started
    }

    /// How many of them succeeded.
    pub fn succeeded_task_count(&self) -> u64 {
        self.run.progress.tasks.succeeded
    }

    /// How many of them failed.
    pub fn failed_task_count(&self) -> u64 {
        self.run.progress.tasks.failed
    }

    /// How many of them were cancelled.
    pub fn cancelled_task_count(&self) -> u64 {
        self.run.progress.tasks.cancelled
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
        map.serialize_entry("job name", &run.job.name)?;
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
        map.serialize_entry("workers", &self.worker_count())?;
        map.serialize_entry("peak memory", &progress.usage.peak_memory)?;
        map.serialize_entry("cpu time", &progress.usage.cpu_ms)?;
        map.serialize_entry("warnings", &run.warnings)?;
        map.serialize_entry("omitted warnings", &run.warnings_omitted)?;
        map.serialize_entry("properties", &run.properties)?;
        map.serialize_entry("stages", &self.stages)?;
        map.serialize_entry("cursor", &self.cursor())?;
        map.serialize_entry("backfill", &self.is_backfill())?;
        map.serialize_entry("replaced workers", &self.replaced_workers())?;
        map.serialize_entry("confirmed", &self.is_confirmed())?;
        map.serialize_entry("labels", &run.job.labels)?;
        map.serialize_entry("partition", &run.partition)?;
        map.serialize_entry("checkpoint", &self.checkpoint())?;
        map.serialize_entry("parent job id", &run.parent_id)?;
        map.end()
    }
}
