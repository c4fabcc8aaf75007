//! What differs between two runs, as `gobblin diff` and the web server share it.

use std::collections::BTreeSet;
use std::sync::Arc;

use gobblin_core::model::report::{self, Report, StageReport};
use gobblin_core::model::{Counts, RunRecord, State, TRACKING_URL};
use gobblin_core::support::text;
use gobblin_history::{ChangedTasks, HistoryError, MIN_SLOWDOWN_US, RunRef, Store, TaskOutcome};
use serde::{Serialize, Serializer};

use super::{display, facts, findings};

pub const NO_GOOD_RUN: &str = "No committed run of this job comes before this one";
pub const PARTIAL: &str = "The history lacks tasks of these runs, so none is called new or gone.";

/// `gobblin exec` gives a stage these properties, which are never the same twice.
const MEASUREMENTS: [&str; 2] = ["cpu.ms", "peak.memory"];

const NOISE_MS: u64 = MIN_SLOWDOWN_US / 1000;

type Show = fn(u64) -> String;

/// What one of the runs has.
pub enum Side {
    Missing,
    /// A stage that the run has not come to.
    NotStarted,
    Text(String),
    Number(u64, Show),
}

impl Side {
    fn text(text: Option<&str>) -> Self {
        text.map_or(Self::Missing, |text| Self::Text(text.into()))
    }

    fn count(count: u64) -> Self {
        Self::Number(count, text::grouped)
    }

    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Missing, Self::Missing) => true,
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Number(a, _), Self::Number(b, _)) => a == b,
            _ => false,
        }
    }

    pub fn shown(&self) -> String {
        match self {
            Self::Missing => "(none)".into(),
            Self::NotStarted => "(not started)".into(),
            Self::Text(text) => text.clone(),
            Self::Number(number, show) => show(*number),
        }
    }
}

impl Serialize for Side {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Missing | Self::NotStarted => serializer.serialize_none(),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Number(number, _) => serializer.serialize_u64(*number),
        }
    }
}

#[derive(Serialize)]
pub struct Difference {
    #[serde(rename = "stage name", skip_serializing_if = "Option::is_none")]
    stage: Option<String>,
    name: String,
    pub before: Side,
    pub after: Side,
    /// What follows its name.
    #[serde(skip)]
    note: &'static str,
    /// Whether it is a measurement that differs no more than it does between any two runs.
    #[serde(skip)]
    is_small: bool,
}

impl Difference {
    fn of(name: &str, [before, after]: [Side; 2]) -> Option<Self> {
        (!before.is_same(&after)).then(|| Self {
            stage: None,
            name: name.into(),
            before,
            after,
            note: "",
            is_small: false,
        })
    }

    /// Marks it as small if it is under a quarter, or under `noise`.
    fn measured(self, noise: u64) -> Self {
        let (&Side::Number(before, _), &Side::Number(after, _)) = (&self.before, &self.after) else { return self };
        Self { is_small: before.abs_diff(after) < noise.max(before / 4), ..self }
    }

    pub fn label(&self) -> String {
        let stage = self.stage.as_ref().map(|stage| format!("{stage}: ")).unwrap_or_default();
        format!("{stage}{}{}", self.name, self.note)
    }

    /// How much a figure has changed.
    pub fn change(&self) -> String {
        match (&self.before, &self.after) {
            (Side::Number(before, _), Side::Number(after, show)) => display::change(*before, *after, *show),
            _ => String::new(),
        }
    }
}

/// How a task went in one of the runs.
#[derive(Serialize)]
pub struct Outcome {
    #[serde(rename = "task number")]
    pub number: u64,
    #[serde(rename = "task state")]
    state: State,
    lost: bool,
    duration: u64,
    records: u64,
    #[serde(rename = "retry count")]
    retries: u32,
}

impl From<TaskOutcome> for Outcome {
    fn from(task: TaskOutcome) -> Self {
        Self {
            number: task.number,
            state: task.state,
            lost: task.is_lost,
            duration: task.duration_us / 1000,
            records: task.records,
            retries: task.attempt.saturating_sub(1),
        }
    }
}

impl Outcome {
    /// Such as `FAILED, 3.2s, 10 records`.
    pub fn shown(&self) -> String {
        let state = if self.state.is_success() { String::new() } else { display::state(self.state, self.lost) + ", " };
        format!("{state}{}, {}", text::milliseconds(self.duration), text::counted(self.records, "record"))
    }
}

#[derive(Serialize)]
pub struct TaskDifference {
    #[serde(rename = "stage name")]
    stage: Option<String>,
    #[serde(rename = "task name")]
    name: String,
    pub before: Option<Outcome>,
    pub after: Option<Outcome>,
}

impl TaskDifference {
    pub fn full_name(&self) -> String {
        facts::full_name(self.stage.as_deref(), &self.name)
    }

    /// It is empty unless both runs have the task, and their records differ.
    pub fn change_in_records(&self) -> String {
        match (&self.before, &self.after) {
            (Some(before), Some(after)) if before.records != after.records => {
                display::change(before.records, after.records, text::grouped)
            }
            _ => String::new(),
        }
    }
}

/// The tasks that have changed in one way.
#[derive(Serialize)]
pub struct TaskList {
    pub count: u64,
    /// The first few.
    pub tasks: Vec<TaskDifference>,
}

impl From<ChangedTasks> for TaskList {
    fn from(ChangedTasks { listed, count }: ChangedTasks) -> Self {
        let tasks = listed.into_iter().map(|task| TaskDifference {
            stage: task.stage,
            name: task.name,
            before: task.before.map(Outcome::from),
            after: task.after.map(Outcome::from),
        });
        Self { count, tasks: tasks.collect() }
    }
}

impl TaskList {
    /// Such as `10 of 40`.
    pub fn share(&self) -> String {
        let all = text::grouped(self.count);
        if self.count > self.tasks.len() as u64 { format!("{} of {all}", self.tasks.len()) } else { all }
    }
}

/// What lies under one title.
pub enum Section<'a> {
    Differences(Vec<&'a Difference>),
    Tasks(&'a TaskList),
}

#[derive(Serialize)]
pub struct Diff {
    #[serde(rename = "job id")]
    run_id: Arc<str>,
    #[serde(rename = "other job id")]
    other_id: Arc<str>,
    /// What matters most, in sentences.
    pub summary: Vec<String>,
    figures: Vec<Difference>,
    stages: Vec<Difference>,
    counters: Vec<Difference>,
    properties: Vec<Difference>,
    #[serde(rename = "failed tasks")]
    failed: TaskList,
    #[serde(rename = "smaller tasks")]
    smaller: TaskList,
    #[serde(rename = "slower tasks")]
    slower: TaskList,
    #[serde(rename = "new tasks")]
    new: TaskList,
    #[serde(rename = "gone tasks")]
    gone: TaskList,
    #[serde(rename = "unstarted tasks")]
    unstarted: TaskList,
    #[serde(rename = "partial")]
    pub is_partial: bool,
}

impl Diff {
    /// How `run` differs from `other`, with `limit` tasks of each kind at most.
    pub fn read(store: &mut Store, other: &RunRef, run: &RunRef, limit: usize) -> Result<Self, HistoryError> {
        let tasks = store.task_changes(other, run, limit)?;
        let reports = [other, run].map(|run| report::without_tasks(run.record().clone()));
        let reports = reports.each_ref();
        let counters = names(reports, |run| run.counters().map(|(name, _)| name));
        // Each run has a link of its own.
        let keys = names(reports, |run| run.properties().map(|(key, _)| key).filter(|key| *key != TRACKING_URL));
        Ok(Self {
            run_id: run.record().id.clone(),
            other_id: other.record().id.clone(),
            summary: findings::of(other.record(), run.record(), &tasks),
            figures: figures([other.record(), run.record()]),
            stages: stages(reports),
            counters: counters
                .filter_map(|name| Difference::of(name, reports.map(|run| Side::count(run.counter(name)))))
                .collect(),
            properties: keys
                .filter_map(|key| Difference::of(key, reports.map(|run| Side::text(run.property(key)))))
                .collect(),
            failed: tasks.failed.into(),
            smaller: tasks.smaller.into(),
            slower: tasks.slower.into(),
            new: tasks.new.into(),
            gone: tasks.gone.into(),
            unstarted: tasks.unstarted.into(),
            is_partial: tasks.is_partial,
        })
    }

    /// All that differs under its titles, the gravest first.
    pub fn sections(&self) -> Vec<(&'static str, Section<'_>)> {
        fn notable(differences: &[Difference]) -> Section<'_> {
            Section::Differences(differences.iter().filter(|difference| !difference.is_small).collect())
        }
        let small = self.figures.iter().chain(&self.stages).filter(|difference| difference.is_small);
        let mut sections = vec![
            ("Tasks that did not succeed", Section::Tasks(&self.failed)),
            ("Tasks with fewer records", Section::Tasks(&self.smaller)),
            ("Tasks that are gone", Section::Tasks(&self.gone)),
            ("Stages", notable(&self.stages)),
            ("Properties", notable(&self.properties)),
            ("Counters", notable(&self.counters)),
            ("Much slower tasks", Section::Tasks(&self.slower)),
            ("Figures", notable(&self.figures)),
            ("New tasks", Section::Tasks(&self.new)),
            ("Tasks that have not started", Section::Tasks(&self.unstarted)),
            ("Small changes", Section::Differences(small.collect())),
        ];
        sections.retain(|(_, section)| match section {
            Section::Differences(differences) => !differences.is_empty(),
            Section::Tasks(list) => list.count > 0,
        });
        sections
    }

    pub fn is_empty(&self) -> bool {
        self.sections().is_empty()
    }
}

/// The names that either side has, in order.
fn names<'a, T, I: IntoIterator<Item = &'a str>>(
    sides: [T; 2],
    of_side: impl Fn(T) -> I,
) -> impl Iterator<Item = &'a str> {
    BTreeSet::from_iter(sides.into_iter().flat_map(of_side)).into_iter()
}

fn figures(runs: [&Arc<RunRecord>; 2]) -> Vec<Difference> {
    let of = |name, side: fn(&RunRecord) -> Side| Difference::of(name, runs.map(|run| side(run)));
    let is_visible = |difference: &Difference| difference.before.shown() != difference.after.shown();
    let timed = |difference: Difference| difference.measured(NOISE_MS);
    let summed = |figure: fn(&Counts) -> u64| {
        let is_sum = runs.iter().any(|run| !run.progress.summed_stages(figure).is_empty());
        move |difference| Difference { note: if is_sum { ", the sum of the stages" } else { "" }, ..difference }
    };
    let differences = [
        of("job name", |run| Side::Text(run.job.to_string())),
        of("partition", |run| {
            run.partition.as_ref().map_or(Side::Missing, |partition| Side::Text(partition.to_string()))
        }),
        of("job state", |run| Side::Text(display::state_of(run))),
        of("exception", |run| {
            run.error.as_deref().map_or(Side::Missing, |error| Side::Text(display::headline(Some(error))))
        }),
        of("host", |run| Side::Text(run.host.clone())),
        of("duration", |run| Side::Number(run.progress.duration_ms, text::milliseconds)).map(timed),
        of("records", |run| Side::count(run.progress.counts.records)).map(summed(|counts| counts.records)),
        of("bytes", |run| Side::Number(run.progress.counts.bytes, text::size)).map(summed(|counts| counts.bytes)),
        of("tasks", |run| Side::count(run.progress.tasks.started)),
        of("failed tasks", |run| Side::count(run.progress.tasks.failed)),
        of("cancelled tasks", |run| Side::count(run.progress.tasks.cancelled)),
        of("workers", |run| Side::count(run.sharing.as_ref().map_or(0, |sharing| sharing.workers.count))),
        of("warnings", |run| {
            Side::count(run.warnings.iter().map(|logged| logged.count).sum::<u64>() + run.warnings_omitted)
        }),
        of("peak memory", |run| Side::Number(run.progress.usage.peak_memory, text::size))
            .filter(is_visible)
            .map(|difference| difference.measured(0)),
        of("cpu time", |run| Side::Number(run.progress.usage.cpu_ms, text::milliseconds)).map(timed),
    ];
    differences.into_iter().flatten().collect()
}

fn stages(reports: [&Report; 2]) -> Vec<Difference> {
    let [before, after] = reports;
    let gone = before.stages().iter().filter(|stage| after.stage(stage.name()).is_none());
    let mut differences = Vec::new();
    for name in after.stages().iter().chain(gone).map(StageReport::name) {
        let sides = reports.map(|run| run.stage(name));
        let of = |key, side: &dyn Fn(&StageReport) -> Side| {
            let of_run = |run: &Report| match run.stage(name) {
                Some(stage) => side(stage),
                None if run.state() == State::Committed => Side::Missing,
                None => Side::NotStarted,
            };
            Difference::of(key, reports.map(of_run))
        };
        // A stage that succeeded is the same whether or not its run went on to commit.
        let state = |stage: &StageReport| if stage.state().is_success() { State::Successful } else { stage.state() };
        let mut of_stage = vec![of("state", &|stage| Side::Text(state(stage).to_string()))];
        if let [Some(before), Some(after)] = sides {
            of_stage.extend([
                of("duration", &|stage| Side::Number(stage.duration().as_millis() as u64, text::milliseconds))
                    .map(|difference| difference.measured(NOISE_MS)),
                of("records", &|stage| Side::count(stage.records())),
                of("bytes", &|stage| Side::Number(stage.bytes(), text::size)),
                of("tasks", &|stage| Side::count(stage.task_count())),
                of("attempt", &|stage| Side::count(stage.attempt().into())),
            ]);
            for counter in names([before, after], |stage| stage.counters().map(|(name, _)| name)) {
                of_stage.push(of(counter, &|stage| Side::count(stage.counter(counter))));
            }
            let keys = names([before, after], |stage| stage.properties().map(|(key, _)| key));
            for key in keys.filter(|key| !MEASUREMENTS.contains(key)) {
                of_stage.push(of(key, &|stage| Side::text(stage.property(key))));
            }
        }
        differences.extend(
            of_stage.into_iter().flatten().map(|difference| Difference { stage: Some(name.into()), ..difference }),
        );
    }
    differences
}
