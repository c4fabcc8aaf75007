//! What is stored of one job, and the two steps that all changes of an alert come to: raising and resolving.

use std::collections::BTreeMap;
use std::sync::Arc;

use gobblin_core::model::{AlertRules, JobId, MailRules, State};
use gobblin_core::support::text::{self, fingerprint};
use serde::{Deserialize, Serialize};

use crate::alert::{Alert, Kind, Occurrence, Reason, Resolution, Scope};
use crate::baseline::{Baseline, Needs};
use crate::channel::ChannelState;
use crate::delivery::{Delivery, Status};
use crate::rules::StoredRules;
use crate::run::{CLOCK_TOLERANCE_MS, RunMark};

/// Further occurrences of an alert are only counted.
const MAX_EARLIER: usize = 20;
const MAX_EARLIER_CAUSE_BYTES: usize = 200;
const MAX_RESOLVED_IDS: usize = 20;
/// The most open alerts of one job that are about one partition each.
pub const MAX_PARTITION_ALERTS: usize = 50;
/// A year of hours fits. Further partitions are only counted, and their alert must be resolved by hand.
const MAX_OVERFLOW: usize = 10_000;

/// Where a job's rows lie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    #[default]
    History,
    /// In `work.dir`, as the job has no history.
    Local,
    /// In `work.dir`, until history is in reach and takes them in. They know nothing of earlier runs.
    Provisional,
}

/// A run that is no backfill, has committed, and has kept every rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GoodRun {
    pub start_ms: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Arc<str>>,
}

/// The job's own row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobState {
    pub(crate) rules: StoredRules,
    /// Whom the job's runs mail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mail: Option<MailRules>,
    /// The zone of its last run.
    pub(crate) zone: Option<String>,
    /// The latest run that is no backfill, and the latest such run that has committed.
    pub(crate) last_run: Option<RunMark>,
    pub(crate) last_success: Option<RunMark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_backfill_success: Option<RunMark>,
    /// The latest end of any other regular run that has committed. It counts if a worker fails `last_success`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) other_commit_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_good: Option<GoodRun>,
    /// The partitions that were committed last, each with its run, backfill or not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) partition_commits: Vec<(Arc<str>, RunMark)>,
    /// Whether its latest run that is no backfill had a partition, or any run if all are backfills.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_partitions: bool,
    /// The occurrences of the latest runs that have raised `upstream`. A run is judged again when it ends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) early_runs: Vec<u64>,
    /// The latest start of any run.
    pub(crate) last_start_ms: Option<i64>,
    /// What the baseline's samples hold. `None` if they are to be taken anew from stored runs.
    pub(crate) sampled: Option<Needs>,
    /// No run that started earlier is a part of the baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) baseline_from_ms: Option<i64>,
    /// Whether a rule has come that the last commit was not judged by.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) must_judge_last_commit: bool,
    /// Whether its last commit lacked a name that a rule uses.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) lacks_names: bool,
    /// From an upgrade until its next run: the time from which a schedule of `gobblin check` has held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) awaited_since_ms: Option<i64>,
    /// When someone last resolved an overdue alert by hand. Only later starts are owed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) excused_until_ms: Option<i64>,
    /// No deadline up to this time is owed: it has been missed, or nobody awaited the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deadlines_judged_ms: Option<i64>,
    /// `alert.success.within` counts from no earlier than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stale_excused_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) snoozed_until_ms: Option<i64>,
    /// While the job is retired, the start of its last run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) retired_after_ms: Option<i64>,
    /// Whether its section in the settings of `gobblin check` turns its monitoring off.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_disabled: bool,
    /// The ids of the latest alerts that have resolved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) resolved: Vec<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) channels: BTreeMap<String, ChannelState>,
    /// The number of the last message.
    pub(crate) last_number: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobAlerts {
    pub name: JobId,
    pub storage: Storage,
    pub state: JobState,
    pub baseline: Baseline,
    /// The open alerts, and those that have resolved since the rows were read.
    pub alerts: Vec<Alert>,
    /// In the order of their numbers.
    pub deliveries: Vec<Delivery>,
    /// The deadlines that have been judged since the rows were read, and whether each was met.
    #[serde(skip)]
    pub deadlines: BTreeMap<i64, bool>,
    /// The store's clock, in epoch milliseconds.
    #[serde(skip)]
    pub now_ms: i64,
}

impl JobAlerts {
    /// A job of which nothing is stored.
    pub fn new(name: JobId, storage: Storage, now_ms: i64) -> Self {
        let state = JobState { sampled: Some(Needs::default()), ..JobState::default() };
        Self { name, storage, state, now_ms, ..Self::default() }
    }

    /// The open alerts, the gravest first.
    pub fn open(&self) -> Vec<&Alert> {
        let mut open: Vec<_> = self.alerts.iter().filter(|alert| alert.is_open()).collect();
        open.sort_by_key(|alert| (alert.is_backfill, &alert.kind, &alert.scope));
        open
    }

    /// The rules that hold.
    pub fn rules(&self) -> AlertRules {
        self.state.rules.effective()
    }

    /// The latest run that is no backfill.
    pub fn last_run(&self) -> Option<&RunMark> {
        self.state.last_run.as_ref()
    }

    pub fn has_run(&self) -> bool {
        self.state.last_start_ms.is_some()
    }

    pub fn is_retired(&self) -> bool {
        self.state.retired_after_ms.is_some()
    }

    /// The end of its snooze, unless that is over.
    pub fn snoozed_until_ms(&self) -> Option<i64> {
        self.state.snoozed_until_ms.filter(|until_ms| self.now_ms < *until_ms)
    }

    /// Whether something will not happen unless `gobblin check` runs.
    pub fn needs_check(&self) -> bool {
        (self.rules().need_check() || self.snoozed_until_ms().is_some())
            && !self.state.is_disabled
            && !self.is_retired()
    }

    pub fn may_have_unknown_names(&self) -> bool {
        self.state.lacks_names
    }

    /// Whether lists and `gobblin check` must read it. Any other job has committed its last run, and owes nothing.
    pub fn is_watched(&self) -> bool {
        self.rules().need_check()
            // The cause of a later job's delay is looked for through it.
            || !self.after().is_empty()
            || self.may_have_unknown_names()
            || self.is_retired()
            || self.snoozed_until_ms().is_some()
            || self.last_run().is_some_and(|run| run.state != State::Committed)
            || self.alerts.iter().any(Alert::is_open)
            || self.deliveries.iter().any(|delivery| delivery.status != Status::Sent)
            || self.state.channels.values().any(|channel| !channel.told.is_empty())
    }

    /// The place of the open alert of this kind on the whole job.
    pub(super) fn position_of(&self, kind: &Kind, is_backfill: bool) -> Option<usize> {
        self.position_in(kind, is_backfill, &Scope::Job)
    }

    /// The place of the open alert with the name and the scope of `other`.
    pub(super) fn position_like(&self, other: &Alert) -> Option<usize> {
        self.position_in(&other.kind, other.is_backfill, &other.scope)
    }

    fn position_in(&self, kind: &Kind, is_backfill: bool, scope: &Scope) -> Option<usize> {
        let is_wanted = |alert: &Alert| (&alert.kind, alert.is_backfill, &alert.scope) == (kind, is_backfill, scope);
        self.alerts.iter().position(|alert| alert.is_open() && is_wanted(alert))
    }

    /// The scope of the alert that a run of `partition` raises.
    fn scope_for(&self, kind: &Kind, is_backfill: bool, partition: Option<&Arc<str>>) -> Scope {
        let Some(partition) = partition.filter(|_| kind.is_by_partition()) else { return Scope::Job };
        let open = self.open();
        let is_its =
            |alert: &&&Alert| alert.kind == *kind && alert.is_backfill == is_backfill && alert.holds(partition);
        if let Some(alert) = open.iter().find(is_its) {
            return alert.scope.clone();
        }
        let taken = open.iter().filter(|alert| matches!(alert.scope, Scope::Partition(_))).count();
        if taken < MAX_PARTITION_ALERTS { Scope::Partition(partition.clone()) } else { Scope::MorePartitions }
    }

    /// Adds `occurrence` to its open alert of this kind, in the place of any of the same run, or opens one with it.
    pub(super) fn raise(&mut self, kind: Kind, is_backfill: bool, occurrence: Occurrence) -> &mut Alert {
        let rule = self.state.rules.rule(&kind);
        let scope = self.scope_for(&kind, is_backfill, occurrence.partition.as_ref());
        let at = match self.position_in(&kind, is_backfill, &scope) {
            Some(at) => {
                add_occurrence(&mut self.alerts[at], occurrence);
                at
            }
            None => {
                let mut alert = Alert { scope, ..Alert::new(kind, is_backfill, occurrence.clone()) };
                if alert.scope == Scope::MorePartitions {
                    add_to_overflow(&mut alert, occurrence);
                }
                // A run that is lost, goes on and is lost again opens a second alert.
                while self.state.resolved.contains(&alert.id) {
                    alert.id = fingerprint(&format!("after {}", alert.id));
                }
                self.alerts.push(alert);
                self.alerts.len() - 1
            }
        };
        self.alerts[at].rule = rule;
        &mut self.alerts[at]
    }

    /// Takes the occurrences that are over out of the open alert at `at`, and resolves it if none is left.
    pub(super) fn clear(
        &mut self,
        at: usize,
        is_over: impl Fn(&Occurrence) -> bool,
        reason: Reason,
        run_id: Option<&Arc<str>>,
    ) {
        let alert = &mut self.alerts[at];
        if alert.occurrences().all(&is_over) {
            return self.resolve_at(at, reason, run_id, None);
        }
        // Those that are only counted are older than any that is listed.
        if alert.earlier.first().is_some_and(&is_over) && reason == Reason::Succeeded {
            alert.unlisted = 0;
        }
        alert.earlier.retain(|occurrence| !is_over(occurrence));
        if is_over(&alert.latest)
            && let Some(previous) = alert.earlier.pop()
        {
            alert.latest = previous;
        }
    }

    pub(super) fn resolve_at(&mut self, at: usize, reason: Reason, run_id: Option<&Arc<str>>, note: Option<&str>) {
        let alert = &mut self.alerts[at];
        let time_ms = self.now_ms.max(alert.opened_ms);
        alert.resolution = Some(Resolution { time_ms, reason, run_id: run_id.cloned(), note: note.map(str::to_owned) });
        *alert = alert.summary();
        for channel in self.state.channels.values_mut() {
            if let Some(told) = channel.told_of(alert) {
                told.alert.resolution.clone_from(&alert.resolution);
            }
        }
        self.state.resolved.push(alert.id);
        self.state.resolved.drain(..self.state.resolved.len().saturating_sub(MAX_RESOLVED_IDS));
    }

    /// Resolves each open alert that `is_wanted`, and returns their full names.
    pub(super) fn resolve_all(
        &mut self,
        is_wanted: impl Fn(&Alert) -> bool,
        reason: Reason,
        note: Option<&str>,
    ) -> Vec<String> {
        let mut names = Vec::new();
        for at in 0..self.alerts.len() {
            if self.alerts[at].is_open() && is_wanted(&self.alerts[at]) {
                self.resolve_at(at, reason, None, note);
                names.push(self.alerts[at].full_name());
            }
        }
        names
    }

    /// Moves the times that a wrong clock has put in the future back to `time_ms`.
    pub(super) fn rewind(&mut self, time_ms: i64) {
        let horizon_ms = self.now_ms + CLOCK_TOLERANCE_MS;
        let state = &mut self.state;
        for run in
            [&mut state.last_run, &mut state.last_success, &mut state.last_backfill_success].into_iter().flatten()
        {
            run.times.rewind(horizon_ms, time_ms);
        }
        for (_, run) in &mut state.partition_commits {
            run.times.rewind(horizon_ms, time_ms);
        }
        let mut times = Vec::from_iter(state.last_good.as_mut().map(|run| &mut run.start_ms));
        for alert in self.alerts.iter_mut().filter(|alert| alert.is_open()) {
            for occurrence in alert.earlier.iter_mut().chain([&mut alert.latest]) {
                occurrence.times.rewind(horizon_ms, time_ms);
                times.push(&mut occurrence.since_ms);
            }
            times.extend([&mut alert.opened_ms, &mut alert.first_start_ms]);
            times.extend(alert.overflow.partitions.values_mut().flat_map(|(start_ms, end_ms)| [start_ms, end_ms]));
        }
        for channel in state.channels.values_mut() {
            times.extend(channel.told.iter_mut().map(|told| &mut told.told_ms));
            times.extend(channel.quiet_from_ms.values_mut());
        }
        times.extend(state.rules.times_mut());
        let others = [
            &mut state.last_start_ms,
            &mut state.retired_after_ms,
            &mut state.excused_until_ms,
            &mut state.deadlines_judged_ms,
            &mut state.stale_excused_ms,
            &mut state.other_commit_ms,
            &mut state.baseline_from_ms,
        ];
        times.extend(others.into_iter().flatten());
        for time in times.into_iter().filter(|time| **time > horizon_ms) {
            *time = time_ms;
        }
    }
}

pub(super) fn add_to_overflow(alert: &mut Alert, new: Occurrence) {
    let overflow = &mut alert.overflow;
    let has_room = |name: &Arc<str>| overflow.partitions.len() < MAX_OVERFLOW || overflow.partitions.contains_key(name);
    match new.partition.clone().filter(has_room) {
        Some(name) => {
            let times = overflow.partitions.entry(name).or_insert((i64::MIN, i64::MIN));
            *times = (*times).max((new.times.start_ms, new.times.end_ms));
        }
        None => overflow.unnamed += 1,
    }
    alert.unlisted = alert.overflow.len() - 1;
    alert.latest = new;
}

fn add_occurrence(alert: &mut Alert, new: Occurrence) {
    if alert.scope == Scope::MorePartitions {
        return add_to_overflow(alert, new);
    }
    if let Some(same) = alert.earlier.iter_mut().find(|earlier| earlier.id == new.id) {
        same.times = new.times;
        return;
    }
    alert.earlier.retain(|earlier| earlier.run_id != new.run_id);
    let mut previous = std::mem::replace(&mut alert.latest, new);
    if previous.run_id != alert.latest.run_id {
        previous.cause = text::clip(&previous.cause, MAX_EARLIER_CAUSE_BYTES).into_owned();
        alert.earlier.push(previous);
    }
    if alert.earlier.len() > MAX_EARLIER {
        alert.earlier.remove(0);
        alert.unlisted += 1;
    }
}
