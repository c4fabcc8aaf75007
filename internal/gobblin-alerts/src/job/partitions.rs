//! Which alerts a run of a partition raises and ends.
//!
//! Each partition has alerts of its own, up to a limit. The rest share one alert of each name, which lists them, so
//! that it too resolves by evidence.

use std::collections::BTreeSet;
use std::sync::Arc;

use gobblin_core::model::{RunRecord, State};

use super::rows::{JobAlerts, MAX_PARTITION_ALERTS, Storage};
use crate::alert::{Alert, Kind, Occurrence, Reason, Scope};
use crate::run::{RunMark, RunTimes, TimedRun};

/// History can look up any other, and every list reads these rows.
const COMMITS_KEPT_IN_HISTORY: usize = 2;

/// The run that some evidence is about.
#[derive(Clone, Copy)]
pub(super) struct Evidence<'a> {
    pub run: &'a RunMark,
    pub partition: Option<&'a Arc<str>>,
    /// The alerts of the whole job that it bears on: those of backfills or the others, if any.
    pub is_backfill: Option<bool>,
}

impl<'a> Evidence<'a> {
    pub fn of(run: &'a RunMark, record: &'a RunRecord) -> Self {
        Self { run, partition: record.partition.as_ref(), is_backfill: Some(record.settings.backfill) }
    }
}

impl JobAlerts {
    /// The open alert of this kind that `run` stands in, or would if it raised that again.
    pub(super) fn alert_of(&self, kind: &Kind, is_backfill: bool, run: &RunRecord) -> Option<&Alert> {
        let is_its = |alert: &Alert| match &run.partition {
            Some(partition) if kind.is_by_partition() => alert.holds(partition),
            _ => alert.scope.is_job(),
        };
        let alike = |alert: &&Alert| alert.is_open() && alert.kind == *kind && alert.is_backfill == is_backfill;
        self.alerts.iter().filter(alike).find(|alert| is_its(alert))
    }

    /// Takes what is over out of the wanted alerts that `evidence` bears on. `by` is the run that has ended it.
    pub(super) fn clear_by(
        &mut self,
        evidence: Evidence<'_>,
        is_wanted: impl Fn(&Kind) -> bool,
        is_over: impl Fn(&Occurrence) -> bool,
        reason: Reason,
        by: &Arc<str>,
    ) {
        for at in 0..self.alerts.len() {
            let alert = &self.alerts[at];
            let is_about_it = match &alert.scope {
                Scope::Job => evidence.is_backfill == Some(alert.is_backfill),
                _ => evidence.partition.is_some_and(|partition| alert.holds(partition)),
            };
            if !(alert.is_open() && is_about_it && is_wanted(&alert.kind)) {
                continue;
            }
            match evidence.partition.filter(|_| alert.scope == Scope::MorePartitions) {
                Some(partition) if is_over(&listed_occurrence(alert, partition, evidence.run)) => {
                    self.remove_from_overflow(at, partition, reason, Some(by), None);
                }
                Some(_) => {}
                None => self.clear(at, &is_over, reason, Some(by)),
            }
        }
    }

    /// Resolves the alert at `at` if that was its last partition.
    pub(super) fn remove_from_overflow(
        &mut self,
        at: usize,
        partition: &str,
        reason: Reason,
        by: Option<&Arc<str>>,
        note: Option<&str>,
    ) {
        let alert = &mut self.alerts[at];
        alert.overflow.partitions.remove(partition);
        match alert.overflow.len().checked_sub(1) {
            Some(others) => alert.unlisted = others,
            None => self.resolve_at(at, reason, by, note),
        }
    }

    /// The latest run to commit `partition`, if it is among those that are remembered.
    pub(super) fn commit_of(&self, partition: &str) -> Option<&RunMark> {
        self.state.partition_commits.iter().find(|(name, _)| **name == *partition).map(|(_, run)| run)
    }

    /// The partition whose latest commit [`Self::take_commit_of`] needs, as `run` is old news and may be made good.
    pub fn wanted_partition<'a>(&self, run: &'a TimedRun) -> Option<&'a Arc<str>> {
        let may_raise = match run.record.state {
            State::Running => false,
            State::Committed => self.rules().judge_commits(),
            _ => true,
        };
        let is_old_news = self.state.last_start_ms > Some(run.times.end_ms);
        run.record.partition.as_ref().filter(|_| may_raise && is_old_news)
    }

    /// Remembers that `run` has committed `partition`, unless a later run has.
    pub fn take_commit_of(&mut self, partition: &Arc<str>, run: RunMark) {
        if self.commit_of(partition).is_some_and(|known| known.times.start_ms > run.times.start_ms) {
            return;
        }
        let kept = if self.storage == Storage::History { COMMITS_KEPT_IN_HISTORY } else { MAX_PARTITION_ALERTS };
        let commits = &mut self.state.partition_commits;
        commits.retain(|(name, _)| name != partition);
        commits.push((partition.clone(), run));
        commits.drain(..commits.len().saturating_sub(kept));
    }

    /// The failures since the last success, whatever their partitions.
    pub(super) fn failures_in_a_row(&self) -> u64 {
        let success_ms = self.state.last_success.as_ref().map(|run| run.times.start_ms);
        let is_since = |alert: &&Alert| {
            alert.kind == Kind::Failure && !alert.is_backfill && Some(alert.latest.times.start_ms) > success_ms
        };
        self.open().into_iter().filter(is_since).map(Alert::count).sum()
    }

    /// Whether `alert` tells how the job is now. One of a partition does not once a later run has been good.
    pub(crate) fn is_current(&self, alert: &Alert) -> bool {
        let good_ms = self.state.last_good.as_ref().map(|run| run.start_ms);
        alert.scope.is_job() || Some(alert.latest.times.start_ms) >= good_ms
    }

    /// How many partitions have an open alert, but for those of `except`.
    pub(super) fn other_open_partitions(&self, except: &[Alert]) -> u64 {
        let mut names = BTreeSet::new();
        let mut unnamed = 0;
        for alert in self.open().into_iter().filter(|alert| except.iter().all(|told| told.scope != alert.scope)) {
            if let Scope::Partition(name) = &alert.scope {
                names.insert(name);
            }
            names.extend(alert.overflow.partitions.keys());
            unnamed += alert.overflow.unnamed;
        }
        names.len() as u64 + unnamed
    }
}

/// What an overflow knows of the last run to raise it for `partition`. Only its start tells whether that was `run`.
fn listed_occurrence(alert: &Alert, partition: &str, run: &RunMark) -> Occurrence {
    let (start_ms, end_ms) = alert.overflow.partitions.get(partition).copied().unwrap_or_default();
    let is_same_run = start_ms == run.times.start_ms;
    Occurrence {
        run_id: is_same_run.then(|| run.id.clone()),
        times: RunTimes { start_ms, end_ms, is_corrected: false },
        // A failed run that is heard from again was only lost.
        is_lost: is_same_run,
        ..Occurrence::default()
    }
}
