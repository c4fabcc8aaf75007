//! The record of a run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::failures::Explanation;
use super::fields::Properties;
use super::job::JobId;
use super::job_settings::{CommitPolicy, JobSettings};
use super::logged::Logged;
use super::progress::Progress;
use super::span::EncodedSpan;
use super::state::State;
use super::workers::{Finished, Sharing, Worker};
use crate::support::text;

/// The setting, and the property that holds it.
pub const TRACKING_URL: &str = "job.tracking.url";
pub const VERSION: &str = "service.version";
const ENVIRONMENT: &str = "deployment.environment.name";
/// The attributes of the resource that are properties of each run.
pub const RESOURCE_PROPERTIES: [&str; 3] = [VERSION, ENVIRONMENT, "vcs.ref.head.revision"];

/// What is wrong with a running job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Alarm {
    /// It has passed `alert.max.duration`.
    TooLong,
    /// Nothing has moved for `alert.stall.after`.
    Stalled,
}

/// What is known of the way in which a job's own code ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// Its result was seen.
    #[default]
    Confirmed,
    /// A plain span closed with no error and no return value.
    SpanClosed,
    /// The same for the span of a future, which looks no different if the future was dropped.
    FutureClosed,
    /// Its result was seen, but some of what its program reported could not be read.
    LinesUnread,
}

impl Evidence {
    /// Whether the result was seen.
    pub fn is_confirmed(self) -> bool {
        matches!(self, Self::Confirmed | Self::LinesUnread)
    }

    /// Whether it is enough to take the work as done, and resume after it.
    pub fn allows_resuming(self) -> bool {
        matches!(self, Self::Confirmed | Self::SpanClosed)
    }
}

/// A run at one moment. It is stored and reported through other types, so it may change freely.
#[derive(Clone, Debug, PartialEq)]
pub struct RunRecord {
    /// `job_<name>_<number>`.
    pub id: Arc<str>,
    pub job: JobId,
    /// The piece of data that it is for, most often a date.
    pub partition: Option<Arc<str>>,
    /// The id of the run that started it.
    pub parent_id: Option<Arc<str>>,
    /// Where it stands.
    pub state: State,
    /// The start, in epoch milliseconds.
    pub start_ms: i64,
    /// Why it failed or was cancelled.
    pub error: Option<String>,
    /// Whether it failed by the death of its process. The true outcome replaces this one.
    pub lost: bool,
    pub evidence: Evidence,
    /// The machine.
    pub host: String,
    /// The process.
    pub pid: u32,
    /// In hex, if the run was traced.
    pub trace_id: Option<String>,
    /// Its figures.
    pub progress: Progress,
    /// Span fields and foreign settings.
    pub properties: Properties,
    /// Some of the distinct warnings and errors. See [`Logged::add_to`].
    pub warnings: Vec<Logged>,
    /// How many more were logged, with other texts.
    pub warnings_omitted: u64,
    /// The job's settings, so that whoever delivers the run treats it as its owner would.
    pub settings: Arc<JobSettings>,
    /// Set in the one event that raises it.
    pub alarm: Option<Alarm>,
    /// Set if this is one process's part of another's run.
    pub worker: Option<Worker>,
    /// Set on the ending of a run that workers may have joined, if they can change its outcome.
    pub finished: Option<Finished>,
    /// Set if the record covers workers.
    pub sharing: Option<Box<Sharing>>,
    /// Set in the journal if a collector is to get its span. Until the end, that has only its ids and start.
    pub span: Option<EncodedSpan>,
    /// Set in the ending of a run that did not commit, for its alerts. It knows nothing of workers.
    pub explanation: Option<Box<Explanation>>,
}

impl RunRecord {
    /// A run that has just started in this process.
    pub fn start(job: impl Into<JobId>, start_ms: i64, settings: Arc<JobSettings>) -> Self {
        let job = job.into();
        Self {
            id: crate::model::ids::run_id(&job, start_ms).into(),
            job,
            partition: None,
            parent_id: None,
            state: State::Running,
            start_ms,
            error: None,
            lost: false,
            evidence: Evidence::Confirmed,
            host: crate::model::ids::host(),
            pid: std::process::id(),
            trace_id: None,
            progress: Progress::default(),
            properties: Properties::new(),
            warnings: Vec::new(),
            warnings_omitted: 0,
            settings,
            alarm: None,
            worker: None,
            finished: None,
            sharing: None,
            span: None,
            explanation: None,
        }
    }

    /// Whether the sinks of its process get its report. A worker's part is reported by the owner.
    pub fn goes_to_sinks(&self) -> bool {
        self.worker.as_ref().is_none_or(|worker| worker.is_whole_job)
    }

    /// Whether its cursors and watermarks, and those of its tasks, are places to resume at once it has committed.
    pub fn moves_resume_points(&self) -> bool {
        !self.settings.backfill && self.evidence.allows_resuming()
    }

    /// Whether it has committed, or may by a deadline, although some of its tasks have not succeeded.
    pub fn commits_despite_tasks(&self) -> bool {
        let may_commit = self.awaits_workers() && self.settings.commit_policy != CommitPolicy::Full;
        (self.state == State::Committed || may_commit) && self.progress.tasks.succeeded < self.progress.tasks.started
    }

    /// Whether any other process has joined it.
    pub fn has_workers(&self) -> bool {
        self.sharing.as_ref().is_some_and(|sharing| sharing.workers.count > 0)
    }

    /// The state of its own process's part, whatever its workers do.
    pub fn own_state(&self) -> State {
        self.sharing.as_ref().map_or(self.state, |sharing| sharing.state)
    }

    /// Whether its owner has ended, and it is running only because workers have yet to decide its outcome.
    pub fn awaits_workers(&self) -> bool {
        self.state == State::Running && self.own_state() != State::Running
    }

    /// Whether it or any of its workers is still running.
    pub fn is_live(&self) -> bool {
        self.state == State::Running || self.sharing.as_ref().is_some_and(|sharing| sharing.workers.running > 0)
    }

    /// The end, or the last sign of life, in epoch milliseconds.
    pub fn last_ms(&self) -> i64 {
        self.start_ms.saturating_add_unsigned(self.progress.duration_ms)
    }

    /// Works out the figures that depend on the outcome and on all the stages.
    pub fn settle_figures(&mut self) {
        self.apply_records_from();
        // A lenient policy commits a run in which some work has failed, and the next run must not skip that.
        if self.state == State::Committed && self.progress.has_unfinished_work() {
            self.progress.watermarks.high = None;
            self.progress.cursor = None;
        }
    }

    /// A run that lacks the stage keeps the sum of all work, unless it has stages and may just not have come so far.
    fn apply_records_from(&mut self) {
        let mut stage = self.settings.records_from.as_deref();
        let has_ended_without_stages = self.state != State::Running && self.progress.stages.is_empty();
        let is_missing = stage.is_some_and(|name| self.progress.stage(name).is_none());
        if self.worker.is_some() || (is_missing && (self.state == State::Committed || has_ended_without_stages)) {
            stage = None;
        }
        self.progress.take_records_from(stage);
    }

    /// Ends the run as lost. `evidence` says how that is known.
    pub fn lose(&mut self, evidence: &str) {
        let memory = match self.progress.usage.peak_memory {
            0 => String::new(),
            peak => format!("; its memory had peaked at {}", text::size(peak)),
        };
        self.error = Some(format!("lost: process {} on {} {evidence}{memory}", self.pid, self.host));
        self.state = State::Failed;
        self.lost = true;
        self.progress.fail_the_running();
        self.apply_records_from();
    }

    /// Keeps only so many properties, and so many bytes of each and of each warning.
    pub fn shorten(&mut self, properties: usize, bytes: usize) {
        let kept = [TRACKING_URL, VERSION, ENVIRONMENT].map(|key| self.properties.remove_entry(key));
        let omitted = self.properties.len().saturating_sub(properties);
        self.properties = std::mem::take(&mut self.properties).into_iter().take(properties).collect();
        if omitted > 0 {
            self.properties.insert("omitted properties".into(), omitted.to_string());
        }
        for text in self.properties.values_mut().chain(self.warnings.iter_mut().map(|logged| &mut logged.message)) {
            *text = text::clip(text, bytes).into_owned();
        }
        self.properties.extend(kept.into_iter().flatten());
    }

    /// `service.version`.
    pub fn version(&self) -> Option<&str> {
        self.properties.get(VERSION).map(String::as_str)
    }

    /// `deployment.environment.name`.
    pub fn environment(&self) -> Option<&str> {
        self.properties.get(ENVIRONMENT).map(String::as_str)
    }

    /// The outcome in one sentence.
    pub fn summary(&self) -> String {
        let Progress { counts, tasks, duration_ms, .. } = &self.progress;
        let mut state = self.state.to_string();
        if self.awaits_workers() {
            state = format!("has ended as {} but for any workers,", self.own_state());
        }
        format!(
            "{} {state} after {} with {}, {} and {}{}",
            self.id,
            text::milliseconds(*duration_ms),
            text::counted(tasks.started, "task"),
            text::counted(counts.records, "record"),
            text::counted(counts.bytes, "byte"),
            self.error.as_ref().map(|error| format!(": {}", text::clip(error, 500))).unwrap_or_default(),
        )
    }
}
