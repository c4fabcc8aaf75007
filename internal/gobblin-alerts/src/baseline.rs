//! What is usual for a job: the figures of its latest good runs.

use std::collections::{BTreeMap, BTreeSet};

use gobblin_core::model::{Counts, RunRecord, TaskTotals};
use gobblin_core::support::statistics::median;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::schedule::weekday;

/// How many of a job's latest good runs say what is usual for it.
pub(crate) const BASELINE_RUNS: usize = 10;
/// Fewer good runs than this say little of what is usual.
pub(crate) const MIN_BASELINE_RUNS: usize = 3;

/// The figures of one run, or the usual ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    pub records: u64,
    pub bytes: u64,
    pub duration_ms: u64,
}

impl Figures {
    pub(crate) fn median(samples: &[&Sample]) -> Option<Self> {
        let of = |figure: fn(&Self) -> u64| median(samples.iter().map(|sample| figure(&sample.figures)));
        Some(Self {
            records: of(|run| run.records)?,
            bytes: of(|run| run.bytes)?,
            duration_ms: of(|run| run.duration_ms)?,
        })
    }
}

/// What a job's rules need to know of its good runs, beyond their [`Figures`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Needs {
    /// The names within `usual(…)`.
    pub names: BTreeSet<String>,
    pub stages: bool,
    pub by_weekday: bool,
}

/// One good run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub(crate) start_ms: i64,
    #[serde(flatten)]
    pub(crate) figures: Figures,
    /// The records of each stage.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) stages: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    named: BTreeMap<String, f64>,
}

impl Sample {
    /// A sample with the figures of these names, in which one that the run lacks is 0.
    pub fn new<'a>(run: &RunRecord, start_ms: i64, names: impl IntoIterator<Item = &'a String>) -> Self {
        let counts = &run.progress.counts;
        Self {
            start_ms,
            figures: Figures { records: counts.records, bytes: counts.bytes, duration_ms: run.progress.duration_ms },
            stages: BTreeMap::new(),
            named: names.into_iter().map(|name| (name.clone(), figure(run, name).unwrap_or(0.0))).collect(),
        }
    }

    /// `None` if no rule asked for this figure when the sample was taken.
    pub(crate) fn figure(&self, name: &str) -> Option<f64> {
        match name {
            "records" => Some(self.figures.records as f64),
            "bytes" => Some(self.figures.bytes as f64),
            "duration" => Some(self.figures.duration_ms as f64 / 1000.0),
            _ => self.named.get(name).copied(),
        }
    }
}

/// The latest runs that committed and broke no rule, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline(Vec<Sample>);

impl Baseline {
    /// With a zone, it keeps as many runs for each weekday.
    pub(crate) fn add(&mut self, run: &RunRecord, start_ms: i64, needs: &Needs, weekdays: Option<&TimeZone>) {
        let mut sample = Sample::new(run, start_ms, &needs.names);
        if needs.stages {
            sample.stages =
                run.progress.stages.iter().map(|stage| (stage.name.to_string(), stage.counts.records)).collect();
        }
        self.0.push(sample);
        let alike: Vec<_> = (0..self.0.len()).filter(|at| is_alike(&self.0[*at], start_ms, weekdays)).collect();
        for at in alike.into_iter().rev().skip(BASELINE_RUNS) {
            self.0.remove(at);
        }
    }

    /// The runs that one which started at `start_ms` is compared with.
    pub(crate) fn for_run(&self, start_ms: i64, weekdays: Option<&TimeZone>) -> Vec<&Sample> {
        self.0.iter().rev().filter(|sample| is_alike(sample, start_ms, weekdays)).take(BASELINE_RUNS).collect()
    }
}

fn is_alike(sample: &Sample, start_ms: i64, weekdays: Option<&TimeZone>) -> bool {
    weekdays.is_none_or(|zone| weekday(sample.start_ms, zone) == weekday(start_ms, zone))
}

/// The figure of this name in the run or in one of its stages, unless the run has none.
pub(crate) fn figure(run: &RunRecord, name: &str) -> Option<f64> {
    let progress = &run.progress;
    // Counters and stages may have dots in their own names, so each dot is tried.
    let of_stage = || {
        name.match_indices('.').find_map(|(at, _)| {
            let stage = progress.stage(&name[..at])?;
            figure_among(&stage.counts, stage.tasks, stage.duration_ms, &name[at + 1..])
        })
    };
    figure_among(&progress.counts, progress.tasks, progress.duration_ms, name).or_else(of_stage)
}

fn figure_among(counts: &Counts, tasks: TaskTotals, duration_ms: u64, name: &str) -> Option<f64> {
    let count = match name {
        "records" => counts.records,
        "bytes" => counts.bytes,
        "duration" => return Some(duration_ms as f64 / 1000.0),
        "tasks" => tasks.started,
        "failed_tasks" => tasks.failed,
        _ => *counts.named.get(name)?,
    };
    Some(count as f64)
}
