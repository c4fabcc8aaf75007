//! `job.after`: whether the jobs that a run comes after had committed when it started.
//!
//! The answer rests on the times of stored runs, and not on the order of storing. So it can be asked again, once a
//! journal has brought a commit late.

use gobblin_core::model::{JobId, Labels, RunRecord, State, Subscriber};
use gobblin_core::support::text;

use super::messages::Cause;
use super::partitions::Evidence;
use super::rows::JobAlerts;
use crate::alert::{Kind, Occurrence, Reason};
use crate::run::{CLOCK_TOLERANCE_MS, RunMark, TimedRun};

const MAX_EARLY_RUNS: usize = 50;
const MAX_JOBS_NAMED: usize = 5;

/// What history knows of one job that a run comes after.
#[derive(Clone, Debug, Default)]
pub struct Upstream {
    pub job: JobId,
    pub has_run: bool,
    /// Whether `commits_ms` are those of the run's partition.
    pub is_by_partition: bool,
    /// When some of its runs committed, among them any that decide the matter.
    pub commits_ms: Vec<i64>,
    /// Its last run to start before the one that is judged, if that was looked up.
    pub last_run: Option<RunMark>,
}

/// What a run's start is judged by.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// The job's own runs before it that are no backfills, newest first.
    pub earlier: Vec<RunMark>,
    pub upstream: Vec<Upstream>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    Ready,
    /// A commit came so soon after the start that two clocks may have swapped them.
    Unsure,
    Missing,
}

impl Inputs {
    /// Whether `upstream` is sure to have committed before `run` started.
    pub fn is_ready(&self, upstream: &Upstream, run: &TimedRun) -> bool {
        self.readiness_of(upstream, run) == Readiness::Ready
    }

    /// The time after which `upstream` must have committed.
    fn needed_from_ms(&self, upstream: &Upstream, run: &TimedRun) -> Option<i64> {
        let previous = self.earlier.first().filter(|_| !upstream.is_by_partition)?;
        let is_retry = matches!(previous.state, State::Failed | State::Cancelled);
        let is_good = |last: &RunMark| last.state == State::Committed && last.times.end_ms <= run.times.start_ms;
        if is_retry && upstream.last_run.as_ref().is_some_and(is_good) {
            // The runs that failed have not used up what was there.
            let commit = self.earlier.iter().find(|earlier| earlier.state == State::Committed);
            return commit.map(|commit| commit.times.start_ms);
        }
        Some(previous.times.start_ms)
    }

    fn readiness_of(&self, upstream: &Upstream, run: &TimedRun) -> Readiness {
        let from_ms = self.needed_from_ms(upstream, run);
        match upstream.commits_ms.iter().filter(|commit_ms| Some(**commit_ms) > from_ms).min() {
            Some(commit_ms) if *commit_ms <= run.times.start_ms => Readiness::Ready,
            Some(commit_ms) if *commit_ms <= run.times.start_ms + CLOCK_TOLERANCE_MS => Readiness::Unsure,
            _ => Readiness::Missing,
        }
    }

    fn readiness(&self, run: &TimedRun) -> Readiness {
        self.upstream.iter().map(|upstream| self.readiness_of(upstream, run)).max().unwrap_or(Readiness::Ready)
    }
}

/// Those copies of one job that a job with `labels` comes after: the one with the same labels, or else those that
/// share the most with it.
pub fn closest_copies<T>(labels: &Labels, mut copies: Vec<T>, id_of: impl Fn(&T) -> &JobId) -> Vec<T> {
    copies.retain(|copy| id_of(copy).labels.agrees_with(labels));
    let closeness = |copy: &T| {
        let own = &id_of(copy).labels;
        (own == labels, own.iter().filter(|(key, _)| labels.get(key).is_some()).count())
    };
    let closest = copies.iter().map(closeness).max();
    copies.retain(|copy| Some(closeness(copy)) == closest);
    copies
}

impl JobAlerts {
    /// The names of the jobs that it comes after.
    pub fn after(&self) -> Vec<String> {
        if self.is_retired() || self.state.is_disabled { Vec::new() } else { self.rules().after }
    }

    /// What its own rows say of it, to a run that comes after it.
    pub fn as_upstream_of(&self, run: &RunRecord) -> Upstream {
        let is_by_partition = run.partition.is_some() && (self.state.has_partitions || !self.has_run());
        let commits_ms = Vec::from_iter(self.last_commit_ms().filter(|_| !is_by_partition));
        Upstream { job: self.name.clone(), has_run: self.has_run(), is_by_partition, commits_ms, last_run: None }
    }

    /// Raises `upstream` if `run` has started too early. If it has not, its commit ends what earlier runs have raised.
    pub fn judge_inputs(&mut self, run: &TimedRun, inputs: &Inputs, subscribers: &[Subscriber]) {
        let record = &run.record;
        let new = self.occurrence(run, &Kind::Upstream, run.times.start_ms, String::new());
        let was_early = self.state.early_runs.contains(&new.id);
        match inputs.readiness(run) {
            Readiness::Missing if !was_early => self.raise_upstream(run, inputs, new),
            Readiness::Missing => return,
            Readiness::Unsure if was_early => return,
            Readiness::Unsure | Readiness::Ready => self.clear_upstream(run, inputs),
        }
        self.plan(subscribers, Cause { run: Some(record), ..Cause::default() });
    }

    /// Takes back what `run` has raised, if `inputs` now show that it has started in time.
    pub fn reconsider_inputs(&mut self, run: &TimedRun, inputs: &Inputs) {
        if inputs.readiness(run) == Readiness::Ready {
            self.clear_upstream(run, inputs);
        }
    }

    fn raise_upstream(&mut self, run: &TimedRun, inputs: &Inputs, new: Occurrence) {
        let early_runs = &mut self.state.early_runs;
        early_runs.push(new.id);
        early_runs.drain(..early_runs.len().saturating_sub(MAX_EARLY_RUNS));
        // A journal has brought it, and a later run has put the data right.
        if self.success_after(run).is_some() && self.alert_of(&Kind::Upstream, false, &run.record).is_none() {
            return;
        }
        let is_missing = |upstream: &&Upstream| inputs.readiness_of(upstream, run) == Readiness::Missing;
        let missing = Vec::from_iter(inputs.upstream.iter().filter(is_missing));
        let named = missing.iter().take(MAX_JOBS_NAMED);
        let mut sentences = Vec::from_iter(named.map(|upstream| self.describe_missing(upstream, run, inputs)));
        if let Some(more) = missing.len().checked_sub(MAX_JOBS_NAMED).filter(|more| *more > 0) {
            sentences.push(format!("The same goes for {}.", text::counted(more as u64, "more job")));
        }
        let upstream = missing.first().map(|upstream| upstream.job.clone());
        self.raise(Kind::Upstream, false, Occurrence { cause: sentences.join(" "), upstream, ..new });
    }

    fn describe_missing(&self, upstream: &Upstream, run: &TimedRun, inputs: &Inputs) -> String {
        let what = match (&run.record.partition, inputs.needed_from_ms(upstream, run)) {
            _ if !upstream.has_run => "had never run".to_owned(),
            (Some(partition), _) if upstream.is_by_partition => format!("had not committed the partition {partition}"),
            (_, Some(from_ms)) => format!("had not committed since this job's run of {}", self.local_time(from_ms)),
            (_, None) => "had never committed".to_owned(),
        };
        format!("It started although {} {what} (job.after).", upstream.job)
    }

    fn clear_upstream(&mut self, run: &TimedRun, inputs: &Inputs) {
        let mark = run.mark();
        let evidence = Evidence::of(&mark, &run.record);
        let is_upstream = |kind: &Kind| *kind == Kind::Upstream;
        if mark.state == State::Committed {
            let is_earlier = |known: &Occurrence| known.times.start_ms < mark.times.start_ms;
            self.clear_by(evidence, is_upstream, is_earlier, Reason::Passed, &mark.id);
        }
        // A link that has since been taken out, or has become part of a circle, is no evidence.
        let is_judged = |missed: &JobId| inputs.upstream.iter().any(|upstream| upstream.job.name == missed.name);
        let is_mistaken =
            |known: &Occurrence| known.is_of_run(&mark.id) && known.upstream.as_ref().is_none_or(is_judged);
        self.clear_by(evidence, is_upstream, is_mistaken, Reason::InTime, &mark.id);
    }
}
