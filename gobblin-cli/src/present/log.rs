//! A run's log, as `gobblin logs` and the web server share it.

use std::sync::Arc;

use gobblin_core::model::{Explanation, Level, State};
use gobblin_core::support::text;
use gobblin_history::{Failures, HistoryError, Log, LogPosition, RunRef, Store, StoredLine};
use serde::Serialize;

use super::{display, echoes, facts};

/// What is said of a program that has failed with nothing on stderr.
pub const STDOUT_HINT: &str =
    "It wrote nothing to stderr. If it reports on stdout, give `gobblin exec` the flag `--log-stdout`.";
const NO_OUTPUT: &str = "This run has no log, as its program wrote nothing to stderr. To keep stdout too, give `gobblin exec` the flag `--log-stdout`.";
pub const NO_LINES: &str =
    "This run has no log. It logged nothing at job.log.level, or job.log.keep has made room for later runs.";

/// Which lines to show.
#[derive(Default)]
pub struct LogFilter {
    /// A task's name, with or without its stage's.
    pub task: Option<String>,
    pub stage: Option<String>,
    /// This level and the graver ones.
    pub level: Option<Level>,
}

impl LogFilter {
    pub fn takes_all(&self) -> bool {
        self.task.is_none() && self.stage.is_none() && self.level.is_none()
    }

    pub fn takes(&self, StoredLine { line, .. }: &StoredLine) -> bool {
        let stage = line.stage.as_deref();
        let is_of_task = |wanted: &str| {
            line.task.as_ref().is_some_and(|(_, name)| &**name == wanted || facts::full_name(stage, name) == wanted)
        };
        self.task.as_deref().is_none_or(is_of_task)
            && self.stage.as_deref().is_none_or(|wanted| stage == Some(wanted))
            && self.level.is_none_or(|least| line.level >= least)
    }
}

#[derive(Serialize)]
pub struct Line {
    #[serde(rename = "time")]
    pub time_ms: i64,
    pub level: Level,
    #[serde(rename = "stage name")]
    pub stage: Option<Arc<str>>,
    #[serde(rename = "task name")]
    pub task: Option<Arc<str>>,
    #[serde(rename = "task number")]
    pub task_number: Option<u64>,
    pub host: Arc<str>,
    pub message: String,
    /// How many lines of its process were left out just before it.
    #[serde(rename = "omitted before")]
    pub omitted_before: u64,
    /// Its process and its number there, which no other line of the run has.
    #[serde(skip)]
    pub id: (i64, u64),
}

impl From<StoredLine> for Line {
    fn from(StoredLine { line, process, host, omitted_before, .. }: StoredLine) -> Self {
        let (task_number, task) = line.task.unzip();
        Self {
            time_ms: line.time_ms,
            level: line.level,
            stage: line.stage,
            task,
            task_number,
            host,
            message: line.text,
            omitted_before,
            id: (process, line.number),
        }
    }
}

impl Line {
    pub fn time(&self) -> String {
        display::local(self.time_ms, "%Y-%m-%d %H:%M:%S%.3f")
    }

    /// The name of its task, or else of its stage.
    pub fn origin(&self) -> String {
        let stage = self.stage.as_deref();
        self.task.as_ref().map_or(stage.unwrap_or_default().into(), |task| facts::full_name(stage, task))
    }
}

#[derive(Serialize)]
pub struct RunLog {
    #[serde(rename = "job id")]
    run_id: Arc<str>,
    pub lines: Vec<Line>,
    /// How many of the run's lines were not kept, whatever the filter.
    #[serde(rename = "omitted lines")]
    pub omitted: u64,
    /// What to say if no line is shown.
    #[serde(skip)]
    pub reason_for_none: &'static str,
}

impl RunLog {
    /// The lines that `is_wanted` takes, without their echoes.
    pub fn read(
        store: &mut Store,
        run: &RunRef,
        is_wanted: impl Fn(&StoredLine) -> bool,
    ) -> Result<Self, HistoryError> {
        let mut log = store.log(run, &LogPosition::default())?;
        add_unfinished(&mut log);
        let reason_for_none = if !log.lines.is_empty() {
            "No line of the log matches."
        } else if run.record().is_live() {
            "This run has logged nothing so far."
        } else if run.record().error.as_ref().is_some_and(|error| error.contains(STDOUT_HINT)) {
            NO_OUTPUT
        } else {
            NO_LINES
        };
        log.lines.retain(is_wanted);
        Ok(Self {
            run_id: run.record().id.clone(),
            lines: without_echoes(log.lines),
            omitted: log.omitted,
            reason_for_none,
        })
    }

    pub fn has_several_hosts(&self) -> bool {
        self.lines.iter().any(|line| line.host != self.lines[0].host)
    }
}

/// Puts the lines that programs have not ended among the others, by their times.
pub fn add_unfinished(log: &mut Log) {
    for unfinished in std::mem::take(&mut log.unfinished) {
        let is_before =
            |other: &StoredLine| other.process == unfinished.process || other.line.time_ms <= unfinished.line.time_ms;
        let place = log.lines.iter().rposition(is_before).map_or(0, |at| at + 1);
        log.lines.insert(place, unfinished);
    }
}

pub fn without_echoes(lines: Vec<StoredLine>) -> Vec<Line> {
    let is_echo = echoes::find(&lines);
    lines.into_iter().zip(is_echo).filter(|(_, is_echo)| !is_echo).map(|(line, _)| line.into()).collect()
}

/// The last lines of a failed task or of a run that went wrong, unless the run's error has them already.
pub fn excerpt(store: &mut Store, run: &RunRef, failures: &Failures) -> Result<Explanation, HistoryError> {
    let record = run.record();
    let mut explanation = Explanation::new(failures.groups.clone());
    if matches!(record.state, State::Failed | State::Cancelled) || !failures.groups.is_empty() {
        store.add_log_to(run, &mut explanation)?;
    }
    if record.error.as_ref().is_some_and(|error| explanation.log.iter().all(|line| error.contains(line))) {
        explanation.log.clear();
    }
    Ok(explanation)
}

/// What stands in the place of lines that were not kept.
pub fn gap(lines: u64) -> String {
    format!("… {} left out …", text::counted(lines, "line"))
}

/// What is said of all the lines that were not kept.
pub fn shortfall(lines: u64) -> String {
    format!("In all, the log lacks {}; job.log.max.size sets how much is kept.", text::counted(lines, "line"))
}
