//! A job's stored rules, each with its source, and what they say of a run that has committed.

use std::collections::BTreeSet;
use std::time::Duration;

use gobblin_core::model::{AlertRules, Expectation, RunRecord};
use gobblin_core::support::statistics::median;
use gobblin_core::support::text;
use serde::{Deserialize, Serialize};

use crate::alert::{Kind, Rule, Source};
use crate::baseline::{Figures, MIN_BASELINE_RUNS, Needs, Sample};
use crate::condition::Condition;

/// A schedule that is back within this time has held throughout: two sources disagree, and take turns.
const MAX_INTERRUPTION_MS: i64 = 86_400_000;

/// The rules that one source has set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct SourceRules {
    rules: AlertRules,
    /// When they last changed.
    since_ms: i64,
}

/// The times at which a job is expected, and since when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeldSchedule {
    pub expected: Expectation,
    /// `alert.expected.zone`.
    pub zone: Option<String>,
    pub since_ms: i64,
    /// The schedule before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    replaced: Option<Box<HeldSchedule>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredRules {
    #[serde(skip_serializing_if = "Option::is_none")]
    pipeline: Option<SourceRules>,
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<SourceRules>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<HeldSchedule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<HeldSchedule>,
    /// Since when `alert.success.within` has had any value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success_awaited_ms: Option<i64>,
    /// The zone of whoever first brought a rule that awaits runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    first_zone: Option<String>,
}

impl HeldSchedule {
    /// What holds once `expected` has come at `time_ms`, in the place of `held`.
    fn after(held: Option<Self>, expected: Option<Expectation>, zone: Option<String>, time_ms: i64) -> Option<Self> {
        let mut new = Self { expected: expected?, zone, since_ms: time_ms, replaced: None };
        let Some(mut held) = held else { return Some(new) };
        let is_same = |other: &Self| other.expected == new.expected && other.zone == new.zone;
        if is_same(&held) {
            return Some(held);
        }
        let is_brief = time_ms - held.since_ms < MAX_INTERRUPTION_MS;
        if let Some(resumed) = held.replaced.take().filter(|replaced| is_brief && is_same(replaced)) {
            new.since_ms = resumed.since_ms;
        }
        new.replaced = Some(Box::new(held));
        Some(new)
    }
}

impl StoredRules {
    /// The rules that hold: those of `gobblin check`, over those of the pipelines.
    pub fn effective(&self) -> AlertRules {
        let of = |source: &Option<SourceRules>| source.as_ref().map(|source| source.rules.clone()).unwrap_or_default();
        of(&self.check).over(of(&self.pipeline))
    }

    pub fn zone(&self) -> Option<&str> {
        let named = [&self.check, &self.pipeline].into_iter().flatten().find_map(|source| source.rules.zone.as_deref());
        named.or(self.first_zone.as_deref())
    }

    /// Takes in what `source` has brought at `time_ms`, from `zone`.
    pub fn take(&mut self, source: Source, brought: &AlertRules, zone: Option<&str>, time_ms: i64) {
        let stored = if source == Source::Check { &mut self.check } else { &mut self.pipeline };
        let before = stored.as_ref().map(|stored| stored.rules.clone()).unwrap_or_default();
        let rules = brought.clone().updating(before.clone());
        if rules == before {
            return;
        }
        *stored = (rules != AlertRules::default()).then_some(SourceRules { rules, since_ms: time_ms });
        self.hold_times(zone, time_ms);
    }

    fn hold_times(&mut self, own_zone: Option<&str>, time_ms: i64) {
        let rules = self.effective();
        if !rules.await_runs() {
            self.first_zone = None;
        } else if self.first_zone.is_none() {
            self.first_zone = own_zone.map(str::to_owned);
        }
        let deadline = rules.deadline.map(Expectation::Cron);
        self.schedule = HeldSchedule::after(self.schedule.take(), rules.expected, rules.zone.clone(), time_ms);
        self.deadline = HeldSchedule::after(self.deadline.take(), deadline, rules.zone, time_ms);
        self.success_awaited_ms = rules.success_within.map(|_| self.success_awaited_ms.unwrap_or(time_ms));
    }

    /// The times from which its rules hold.
    pub fn times_mut(&mut self) -> impl Iterator<Item = &mut i64> {
        let schedules = [&mut self.schedule, &mut self.deadline].into_iter().flatten();
        schedules.map(|held| &mut held.since_ms).chain(&mut self.success_awaited_ms)
    }

    /// The rule behind alerts of this kind, if one holds.
    pub fn rule(&self, kind: &Kind) -> Option<Rule> {
        let sources = [(&self.check, Source::Check), (&self.pipeline, Source::Pipeline)];
        sources
            .into_iter()
            .find_map(|(stored, source)| Some(Rule { setting: setting(&stored.as_ref()?.rules, kind)?, source }))
    }
}

pub(crate) fn setting(rules: &AlertRules, kind: &Kind) -> Option<String> {
    let of_duration = |key: &str, limit: Duration| format!("{key} = {}", text::exact_duration(limit));
    Some(match kind {
        Kind::Failure | Kind::Cancelled => return None,
        Kind::Stalled => of_duration("alert.stall.after", rules.stall_after?),
        Kind::TooLong => of_duration("alert.max.duration", rules.max_duration?),
        Kind::Overdue => match rules.expected.as_ref()? {
            Expectation::Every(every) => of_duration("alert.expected.every", *every),
            Expectation::Cron(text) => format!("alert.expected.cron = {text}"),
        },
        Kind::Deadline => format!("alert.deadline.cron = {}", rules.deadline.as_ref()?),
        Kind::Stale => of_duration("alert.success.within", rules.success_within?),
        Kind::Upstream if rules.after.is_empty() => return None,
        Kind::Upstream => format!("job.after = {}", rules.after.join(", ")),
        Kind::FewRecords => format!("alert.min.records = {}", rules.min_records?),
        Kind::VolumeDrop => format!("alert.volume.drop = {}", rules.volume_drop?),
        Kind::Rule(name) => format!("alert.when.{name} = {}", rules.when.get(name)?),
    })
}

fn conditions(rules: &AlertRules) -> impl Iterator<Item = (&String, Condition)> {
    // A rule that a later release has stored may be beyond this one.
    rules.when.iter().filter_map(|(name, text)| Some((name, Condition::parse(text).ok()?)))
}

pub(crate) fn needs(rules: &AlertRules) -> Needs {
    let names: BTreeSet<_> = conditions(rules).flat_map(|(_, condition)| condition.usual_names()).collect();
    Needs { names, stages: rules.volume_drop.is_some(), by_weekday: rules.usual_by_weekday }
}

/// Whether the rule behind `kind` compares a run with earlier ones.
pub(crate) fn compares(rules: &AlertRules, kind: &Kind) -> bool {
    match kind {
        Kind::VolumeDrop => true,
        Kind::Rule(name) => {
            conditions(rules).any(|(rule, condition)| rule == name && !condition.usual_names().is_empty())
        }
        _ => false,
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Kept,
    /// With the cause in words.
    Broken(String),
}

/// What each rule says of a run that has committed. A rule that lacks its baseline says nothing.
pub(crate) fn judge(rules: &AlertRules, run: &RunRecord, baseline: &[&Sample]) -> Vec<(Kind, Verdict)> {
    let verdict = |cause: Option<String>| cause.map_or(Verdict::Kept, Verdict::Broken);
    let records = run.progress.counts.records;
    let mut verdicts = Vec::new();
    if let Some(least) = rules.min_records {
        let moved = text::counted(records, "record") + &run.progress.sum_note(|counts| counts.records);
        let cause = format!("It moved {moved}, and should move at least {} (alert.min.records).", text::grouped(least));
        verdicts.push((Kind::FewRecords, verdict((records < least).then_some(cause))));
    }
    if let Some(drop) = rules.volume_drop.filter(|_| baseline.len() >= MIN_BASELINE_RUNS) {
        verdicts.push((Kind::VolumeDrop, verdict(drop_in_volume(drop, run, baseline))));
    }
    for (name, condition) in conditions(rules).filter(|(_, condition)| condition.can_be_judged(baseline)) {
        let cause =
            condition.judge(run, baseline).map(|figures| format!("It broke the rule {figures} (alert.when.{name})."));
        verdicts.push((Kind::Rule(name.clone()), verdict(cause)));
    }
    verdicts
}

fn drop_in_volume(drop: f64, run: &RunRecord, baseline: &[&Sample]) -> Option<String> {
    let describe = |subject: &str, records: u64, usual: u64| {
        let has_dropped = (records as f64) < usual as f64 * (1.0 - drop);
        has_dropped.then(|| {
            let (moved, usual) = (text::counted(records, "record"), text::grouped(usual));
            format!("{subject} moved {moved}, against the usual {usual} (alert.volume.drop is {drop}).")
        })
    };
    let whole = if run.progress.has_summed_records() { "Its stages together" } else { "It" };
    let of_whole = describe(whole, run.progress.counts.records, Figures::median(baseline)?.records);
    let stages: BTreeSet<_> = baseline.iter().flat_map(|sample| sample.stages.keys()).collect();
    of_whole.or_else(|| {
        stages.into_iter().find_map(|name| {
            let usual = median(baseline.iter().map(|sample| sample.stages.get(name).copied().unwrap_or(0)))?;
            let records = run.progress.stage(name).map_or(0, |stage| stage.counts.records);
            describe(&format!("Its stage {name}"), records, usual)
        })
    })
}
