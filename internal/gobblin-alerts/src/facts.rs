//! All that decides a job's alerts.

use std::sync::Arc;

use super::condition::Condition;
use super::run_facts::{Figures, RunFacts};
use super::schedule;
use gobblin_core::model::{AlertRules, JobSettings, RunRecord, State};

/// How many of a job's latest committed runs say what is usual for it.
pub const BASELINE_RUNS: usize = 10;
/// A run's own clock and the database's may differ by this much unnoticed.
pub(super) const CLOCK_TOLERANCE_MS: i64 = 60_000;

/// A job, as far as its alerts depend on it.
#[derive(Clone, Debug, Default)]
pub struct JobFacts {
    /// Its name.
    pub name: Arc<str>,
    /// Its rules.
    pub rules: AlertRules,
    /// The time zone of its last run.
    pub run_zone: Option<String>,
    /// Newest first: its latest run, those in progress, its latest commits and failures, and maybe others.
    pub runs: Vec<RunFacts>,
    /// The failures since its last success that are too old to be in `runs`.
    pub unlisted_failures: u64,
    /// Whether there may be more of those, which have not been counted.
    pub may_have_more_failures: bool,
    /// If it has never run, when `gobblin check` began to wait for it.
    pub awaited_since_ms: Option<i64>,
    /// Its messages are held until then.
    pub snoozed_until_ms: Option<i64>,
    /// The start of its last run when it was retired. That run and those before it raise nothing.
    pub retired_after_ms: Option<i64>,
    /// Whether its own settings turn its monitoring off.
    pub is_disabled: bool,
    /// Whether earlier runs are unknown, as history is off or out of reach.
    pub is_partial: bool,
    /// The database's clock when these were read.
    pub now_ms: i64,
}

impl JobFacts {
    /// What one run says of its job, without history.
    pub fn of_run(run: &Arc<RunRecord>, now_ms: i64) -> Self {
        let mut facts =
            Self { name: run.name.clone(), runs: vec![RunFacts::of(run)], is_partial: true, now_ms, ..Self::default() };
        facts.take_rules(Some(&run.settings), None);
        facts
    }

    /// Takes the rules of the job's last run, beneath those of its `own` section in this process's settings.
    pub fn take_rules(&mut self, of_run: Option<&JobSettings>, own: Option<&JobSettings>) {
        let mut stored = of_run.map(JobSettings::alert_rules).unwrap_or_default();
        if of_run.is_some_and(|settings| settings.backfill) {
            stored.expected = None;
        }
        self.rules = match own {
            Some(own) => own.alert_rules().over(stored),
            None => stored,
        };
        self.run_zone = of_run.and_then(|settings| settings.zone.clone());
        self.is_disabled = own.is_some_and(|own| own.disabled);
    }

    /// The latest run that is no backfill.
    pub fn last_regular(&self) -> Option<&RunFacts> {
        self.runs.iter().find(|run| !run.is_backfill)
    }

    /// Whether it has no start to count a schedule from: it has never run, or its last run is dated in the future.
    pub fn has_no_sure_start(&self) -> bool {
        self.last_regular().is_none_or(|run| {
            run.record.as_ref().is_some_and(|record| record.start_ms > self.now_ms + CLOCK_TOLERANCE_MS)
        })
    }

    /// The run with this id.
    pub fn run(&self, id: &str) -> Option<&RunFacts> {
        self.runs.iter().find(|run| &*run.id == id)
    }

    /// Whether it has been retired, and has not run since.
    pub fn is_retired(&self) -> bool {
        self.retired_after_ms.is_some() && self.runs.iter().all(|run| self.predates_retirement(run))
    }

    pub(super) fn predates_retirement(&self, run: &RunFacts) -> bool {
        self.retired_after_ms.is_some_and(|last_ms| run.start_ms <= last_ms)
    }

    /// Whether its messages are held.
    pub fn is_snoozed(&self) -> bool {
        self.snoozed_until_ms.is_some_and(|until_ms| self.now_ms < until_ms)
    }

    /// The name of the zone of its schedule and its weekdays. `None` stands for this process's.
    pub fn zone(&self) -> Option<&str> {
        self.rules.zone.as_deref().or(self.run_zone.as_deref())
    }

    /// The commit that the rules on figures judge.
    pub(super) fn last_commit(&self) -> Option<&RunFacts> {
        self.runs.iter().find(|run| run.is_regular_commit())
    }

    /// The good runs that `run` is compared with.
    pub(super) fn baseline(&self, run: &RunFacts) -> Vec<&RunFacts> {
        let earlier = self.runs.iter().skip_while(|listed| listed.id != run.id).skip(1);
        let good = earlier.filter(|earlier| earlier.is_regular_commit() && !run.is_backfill);
        if !self.rules.usual_by_weekday {
            return good.take(BASELINE_RUNS).collect();
        }
        let zone = schedule::zone_or_local(self.zone());
        let weekday = schedule::weekday(run.start_ms, &zone);
        good.filter(|earlier| schedule::weekday(earlier.start_ms, &zone) == weekday).take(BASELINE_RUNS).collect()
    }

    /// The usual figures, before the run with this id.
    pub fn usual_before(&self, run_id: &str) -> Option<Figures> {
        Figures::median(&self.baseline(self.run(run_id)?))
    }

    pub(super) fn conditions(&self) -> impl Iterator<Item = (&String, Condition)> {
        // A rule that a later release has stored may be beyond this one.
        self.rules.when.iter().filter_map(|(name, text)| Some((name, Condition::parse(text).ok()?)))
    }

    /// Whether its rules compare a commit with earlier ones.
    pub fn needs_baseline(&self) -> bool {
        self.rules.volume_drop.is_some() || self.conditions().any(|(_, condition)| condition.needs_baseline())
    }

    /// The ids of the earlier runs whose whole records its rules need, and lack.
    pub fn wanted_baseline(&self) -> Vec<Arc<str>> {
        let is_needed = self.conditions().any(|(_, condition)| condition.needs_whole_baseline());
        lacking(self.last_commit().filter(|_| is_needed).map(|commit| self.baseline(commit)).unwrap_or_default())
    }

    /// The same, of all the runs that its alerts depend on.
    pub fn records_to_judge(&self) -> Vec<Arc<str>> {
        let mut wanted: Vec<_> = self.runs.iter().filter(|run| run.state == State::Running).collect();
        wanted.extend(self.standing_failures(false).first());
        wanted.extend(self.standing_failures(true).first());
        wanted.extend(self.last_commit().filter(|_| self.rules.judge_commits()));
        [lacking(wanted), self.wanted_baseline()].concat()
    }

    /// The same, with the runs that a recovery may tell of.
    pub fn wanted_records(&self) -> Vec<Arc<str>> {
        let mut wanted = Vec::new();
        for is_backfill in [false, true] {
            let mut alike = self.runs.iter().filter(|run| run.is_backfill == is_backfill);
            wanted.extend(alike.clone().next());
            wanted.extend(alike.find(|run| run.is_success()));
        }
        [lacking(wanted), self.records_to_judge()].concat()
    }

    /// The failures, newest first, that no run has made good by starting after their end and committing.
    pub fn standing_failures(&self, is_backfill: bool) -> Vec<&RunFacts> {
        let mut standing = Vec::new();
        let mut success: Option<&RunFacts> = None;
        for run in self.runs.iter().filter(|run| run.is_backfill == is_backfill && !self.predates_retirement(run)) {
            let overlaps =
                |success: &RunFacts| success.has_own_times && run.has_own_times && success.start_ms < run.end_ms;
            if run.state == State::Failed && success.is_none_or(overlaps) {
                standing.push(run);
            } else if run.is_success() {
                success = success.or(Some(run));
            }
        }
        standing
    }
}

fn lacking(runs: Vec<&RunFacts>) -> Vec<Arc<str>> {
    runs.into_iter().filter(|run| run.record.is_none()).map(|run| run.id.clone()).collect()
}
