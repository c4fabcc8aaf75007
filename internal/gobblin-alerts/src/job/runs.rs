//! What a run that starts, raises an alarm or ends does to its job's alerts.

use gobblin_core::model::{AlertRules, RunRecord, State, Subscriber};
use gobblin_core::support::text;
use jiff::tz::TimeZone;

use super::messages::Cause;
use super::partitions::Evidence;
use super::rows::{GoodRun, JobAlerts, Storage};
use crate::alert::{Alert, Kind, Occurrence, Reason, Rule, Scope, Source};
use crate::baseline::{BASELINE_RUNS, Baseline, Figures};
use crate::condition;
use crate::rules::{self, Verdict};
use crate::run::{RunMark, TimedRun, milliseconds, version_of};
use crate::schedule::zone_or_local;

/// Alerts are kept, listed and sent, so a long error is cut.
const MAX_CAUSE_BYTES: usize = 2000;
/// The commits among which those of each weekday are looked for.
const COMMITS_BY_WEEKDAY: usize = 400;

impl JobAlerts {
    /// Applies `run` as it now stands, and queues what `subscribers` are owed.
    pub fn observe(&mut self, run: &TimedRun, subscribers: &[Subscriber]) {
        self.note_run(run);
        if self.is_retired() {
            return;
        }
        let record = &run.record;
        let usual = self.usual_for(run);
        self.end_overdue(run);
        if record.state == State::Committed && !record.settings.backfill {
            // It may have come after a deadline, and before `gobblin check` has seen that pass.
            let judged_ms = self.state.deadlines_judged_ms;
            self.miss_deadlines(run.times.end_ms.min(self.now_ms));
            if self.state.deadlines_judged_ms != judged_ms {
                self.plan(subscribers, Cause::default());
            }
        }
        self.judge_progress(run, run.record.progress.duration_ms as i64);
        match record.state {
            State::Running => self.take_back_loss(run),
            State::Failed => self.raise_ending(run, Kind::Failure, usual),
            State::Cancelled if self.rules_for(record).cancelled == Some(false) => self.take_back_loss(run),
            State::Cancelled => {
                self.raise_ending(run, Kind::Cancelled, usual);
                self.take_back_loss(run);
            }
            _ => self.apply_commit(run),
        }
        // News may come after the success that makes it good. It is then told, and so is its end.
        let later = self.success_after(run).cloned();
        self.plan(subscribers, Cause { run: Some(record), usual, is_late: later.is_some(), ..Cause::default() });
        if let Some(success) = later {
            self.make_good(run, &success);
            self.plan(subscribers, Cause::default());
        }
    }

    /// The first step of [`Self::observe`]: it takes the run's place and its rules, after which
    /// [`Self::wanted_commits`] knows what they need.
    pub fn note_run(&mut self, run: &TimedRun) {
        let TimedRun { record, times } = run;
        self.rewind(self.now_ms.min(times.start_ms) - 1);
        if self.state.retired_after_ms.take_if(|last_ms| times.start_ms > *last_ms).is_some() {
            self.excuse_commits(times.start_ms);
            // No start was missed while it was retired.
            if let Some(schedule) = &mut self.state.rules.schedule {
                schedule.since_ms = schedule.since_ms.max(times.start_ms);
            }
        }
        let state = &mut self.state;
        state.last_start_ms = state.last_start_ms.max(Some(times.start_ms));
        for success in [&mut state.last_success, &mut state.last_backfill_success] {
            // A worker may fail a run after its commit.
            success.take_if(|success| success.id == record.id && record.state == State::Failed);
        }
        state.partition_commits.retain(|(_, commit)| !(commit.id == record.id && record.state == State::Failed));
        let is_latest = state.last_run.as_ref().is_none_or(|last| {
            // A journal may bring a start again after the ending.
            if last.id == record.id {
                record.state != State::Running || record.progress.sequence > 0
            } else {
                times.start_ms >= last.times.start_ms
            }
        });
        if is_latest && (!record.settings.backfill || state.last_run.is_none()) && record.pid != 0 {
            state.has_partitions = record.partition.is_some();
        }
        if !is_latest || record.settings.backfill {
            return;
        }
        state.awaited_since_ms.take_if(|since_ms| times.start_ms > *since_ms);
        state.last_run = Some(run.mark());
        let settings = &record.settings;
        state.zone.clone_from(&settings.zone);
        // A run with no process of its own stands in for its owner, and has only a worker's settings.
        if !settings.has_alerts() || record.pid == 0 {
            return;
        }
        state.mail.clone_from(&settings.mail);
        state.rules.take(Source::Pipeline, &settings.alert_rules(), settings.zone.as_deref(), times.start_ms);
        self.resolve_withdrawn();
    }

    pub(super) fn occurrence(&self, run: &TimedRun, kind: &Kind, since_ms: i64, cause: String) -> Occurrence {
        let record = &run.record;
        let is_lost = record.lost && *kind == Kind::Failure;
        let stall = record.progress.stalled_since_ms.filter(|_| *kind == Kind::Stalled).unwrap_or(0);
        let version = version_of(record);
        let good_version = self.state.last_good.as_ref().and_then(|good| good.version.clone());
        Occurrence {
            id: Occurrence::id_of(&record.id, &kind.name(record.settings.backfill), is_lost, stall as i64),
            run_id: Some(record.id.clone()),
            times: run.times,
            since_ms,
            cause,
            is_lost,
            partition: record.partition.clone(),
            good_version: good_version.filter(|good| Some(good) != version.as_ref()),
            version,
            upstream: None,
        }
    }

    /// Resolves the alerts whose rules no source has any longer.
    pub(super) fn resolve_withdrawn(&mut self) {
        let stored = self.state.rules.clone();
        let is_withdrawn = |alert: &Alert| match alert.kind {
            Kind::Cancelled => stored.effective().cancelled == Some(false),
            _ => alert.rule.is_some() && !alert.is_backfill && stored.rule(&alert.kind).is_none(),
        };
        self.resolve_all(is_withdrawn, Reason::Withdrawn, None);
    }

    /// A backfill is often given other limits than the job's regular runs.
    fn rules_for(&self, run: &RunRecord) -> AlertRules {
        if run.settings.backfill { run.settings.alert_rules() } else { self.rules() }
    }

    pub(super) fn last_success(&self, is_backfill: bool) -> Option<&RunMark> {
        if is_backfill { self.state.last_backfill_success.as_ref() } else { self.state.last_success.as_ref() }
    }

    /// The success that has made `run` good before it was known.
    pub(super) fn success_after(&self, run: &TimedRun) -> Option<&RunMark> {
        let success = match &run.record.partition {
            Some(partition) => self.commit_of(partition),
            None => self.last_success(run.record.settings.backfill),
        };
        success.filter(|success| success.times.start_ms > run.times.end_for(success.times))
    }

    fn weekdays(&self, rules: &AlertRules) -> Option<TimeZone> {
        let zone = rules.zone.as_deref().or(self.state.rules.zone()).or(self.state.zone.as_deref());
        rules.usual_by_weekday.then(|| zone_or_local(zone))
    }

    fn usual_for(&self, run: &TimedRun) -> Option<Figures> {
        let baseline = self.baseline.for_run(run.times.start_ms, self.weekdays(&self.rules()).as_ref());
        Figures::median(&baseline).filter(|_| !run.record.settings.backfill && self.storage != Storage::Provisional)
    }

    fn end_overdue(&mut self, run: &TimedRun) {
        let Some(at) = self.position_of(&Kind::Overdue, false).filter(|_| !run.record.settings.backfill) else {
            return;
        };
        let missed = &self.alerts[at].latest;
        let is_new = !missed.is_of_run(&run.record.id) && self.last_run().is_some_and(|last| last.id == run.record.id);
        // A start from a journal may be older than the one that was missed.
        if is_new && (run.times.start_ms >= missed.times.start_ms || self.missed_start().is_none()) {
            self.resolve_at(at, Reason::Started, Some(&run.record.id), None);
        }
    }

    /// Opens or ends the alerts of a run in progress, which has lasted `elapsed_ms`.
    pub(super) fn judge_progress(&mut self, run: &TimedRun, elapsed_ms: i64) {
        let record = &run.record;
        let is_running = record.state == State::Running;
        let rules = self.rules_for(record);
        let too_long = rules.max_duration.filter(|limit| is_running && elapsed_ms > milliseconds(*limit));
        if let Some(limit) = too_long {
            let cause = format!("It was still running after {} (alert.max.duration).", text::exact_duration(limit));
            self.raise_running(run, Kind::TooLong, milliseconds(limit), cause, &rules);
        } else if !is_running {
            self.end_running(record, Kind::TooLong, Reason::Ended);
        }
        // Only the run's own process sees whether it moves, and it goes by its own limit.
        let own = record.settings.alert_rules();
        match (record.progress.stalled_since_ms.filter(|_| is_running), own.stall_after) {
            (Some(moved_ms), Some(limit)) => {
                let cause = format!("It had made no progress for {} (alert.stall.after).", text::exact_duration(limit));
                self.raise_running(
                    run,
                    Kind::Stalled,
                    milliseconds(limit).saturating_add_unsigned(moved_ms),
                    cause,
                    &own,
                );
            }
            _ => self.end_running(record, Kind::Stalled, if is_running { Reason::Moved } else { Reason::Ended }),
        }
    }

    fn raise_running(&mut self, run: &TimedRun, kind: Kind, after_ms: i64, cause: String, rules: &AlertRules) {
        let is_backfill = run.record.settings.backfill;
        let new = self.occurrence(run, &kind, run.times.start_ms.saturating_add(after_ms), cause);
        let is_known = match self.position_of(&kind, is_backfill) {
            Some(at) => self.alerts[at].occurrences().any(|known| known.id == new.id),
            // Someone has resolved it by hand.
            None => self.state.resolved.contains(&Alert::new(kind.clone(), is_backfill, new.clone()).id),
        };
        if is_known {
            return;
        }
        let usual = self.usual_for(run);
        let own_rule = rules::setting(rules, &kind).map(|setting| Rule { setting, source: Source::Pipeline });
        let alert = self.raise(kind, is_backfill, new);
        alert.usual = usual;
        if is_backfill {
            alert.rule = own_rule;
        }
    }

    fn end_running(&mut self, run: &RunRecord, kind: Kind, reason: Reason) {
        if let Some(at) = self.position_of(&kind, run.settings.backfill) {
            self.clear(at, |occurrence| occurrence.is_of_run(&run.id), reason, Some(&run.id));
        }
    }

    /// A run that was taken for lost has been heard from.
    fn take_back_loss(&mut self, run: &TimedRun) {
        let record = &run.record;
        let Some(alert) = self.alert_of(&Kind::Failure, record.settings.backfill, record) else { return };
        let is_loss = |known: &Occurrence| known.is_lost && known.is_of_run(&record.id);
        let loss_id = alert.occurrences().find(|known| is_loss(known)).map(|loss| loss.id);
        let is_failure = |kind: &Kind| *kind == Kind::Failure;
        self.clear_by(Evidence::of(&run.mark(), record), is_failure, is_loss, Reason::Resumed, &record.id);
        // If it is lost again, that is news.
        for channel in self.state.channels.values_mut() {
            channel.known.retain(|known| Some(*known) != loss_id);
        }
    }

    fn raise_ending(&mut self, run: &TimedRun, kind: Kind, usual: Option<Figures>) {
        let record = &run.record;
        let is_backfill = record.settings.backfill;
        let open = self.alert_of(&kind, is_backfill, record);
        if open.is_some() && self.success_after(run).is_some() {
            return;
        }
        let was_due = open.is_some_and(|alert| alert.is_due);
        // A backfill may never run again, and without earlier runs an alert too many does less harm than one too few.
        let is_counted = kind == Kind::Failure && !is_backfill && self.storage == Storage::History;
        let max_failures = if is_counted { self.rules().max_failures.unwrap_or(1) } else { 1 };
        let cause = text::clip(record.error.as_deref().unwrap_or_default(), MAX_CAUSE_BYTES).into_owned();
        let new = self.occurrence(run, &kind, run.times.end_ms, cause);
        let alert = self.raise(kind, is_backfill, new);
        alert.usual = usual;
        let (id, own_count) = (alert.id, alert.count());
        // A job that fails each day for a new date has no partition that fails twice.
        let count = if record.partition.is_some() { own_count.max(self.failures_in_a_row()) } else { own_count };
        if let Some(alert) = self.alerts.iter_mut().find(|alert| alert.is_open() && alert.id == id) {
            alert.is_due = was_due || count >= max_failures.into();
        }
    }

    fn apply_commit(&mut self, run: &TimedRun) {
        let TimedRun { record, times } = run;
        let is_backfill = record.settings.backfill;
        let is_repeat = self.last_success(is_backfill).is_some_and(|last| last.id == record.id);
        let last = if is_backfill { &mut self.state.last_backfill_success } else { &mut self.state.last_success };
        let is_latest = last.as_ref().is_none_or(|last| times.start_ms >= last.times.start_ms);
        let other = if is_latest { last.replace(run.mark()) } else { Some(run.mark()) };
        if !is_backfill {
            let other_ms = other.filter(|_| !is_repeat).map(|other| other.times.end_ms);
            self.state.other_commit_ms = self.state.other_commit_ms.max(other_ms);
            self.meet_deadlines(run);
        }
        if let Some(partition) = &record.partition {
            self.take_commit_of(partition, run.mark());
        }
        let is_over = |known: &Occurrence| known.is_of_run(&record.id) || times.start_ms >= known.times.end_for(*times);
        self.clear_by(Evidence::of(&run.mark(), record), Kind::is_of_ending, is_over, Reason::Succeeded, &record.id);
        if is_backfill {
            self.judge_backfill(run);
        } else if self.judge_commit(run) && !is_repeat {
            self.add_sample(run);
            if self.state.last_good.as_ref().is_none_or(|good| times.start_ms >= good.start_ms) {
                self.state.last_good = Some(GoodRun { start_ms: times.start_ms, version: version_of(record) });
            }
        }
    }

    /// What the job's rules say of a run that has committed, and the usual figures that they have gone by.
    fn verdicts(&self, run: &TimedRun) -> (Vec<(Kind, Verdict)>, Option<Figures>) {
        let rules = self.rules();
        // Sunday's partition is compared with Sundays, on whatever day it is run again.
        let is_its = |alert: &&Alert| {
            let is_own = matches!(&alert.scope, Scope::Partition(name) if Some(name) == run.record.partition.as_ref());
            is_own && alert.is_open() && !alert.is_backfill
        };
        let start_ms = self.alerts.iter().find(is_its).map_or(run.times.start_ms, |alert| alert.first_start_ms);
        let mut baseline = self.baseline.for_run(start_ms, self.weekdays(&rules).as_ref());
        if self.storage == Storage::Provisional {
            baseline.clear();
        }
        (rules::judge(&rules, &run.record, &baseline), Figures::median(&baseline))
    }

    /// Returns whether the run has kept every rule.
    fn judge_commit(&mut self, run: &TimedRun) -> bool {
        let (verdicts, usual) = self.verdicts(run);
        self.state.lacks_names = !condition::unknown_names(&self.rules(), &[&run.record]).is_empty();
        let has_too_few = verdicts.iter().any(|(kind, verdict)| *kind == Kind::FewRecords && *verdict != Verdict::Kept);
        let is_good = verdicts.iter().all(|(_, verdict)| *verdict == Verdict::Kept);
        for (kind, verdict) in verdicts {
            // One alert on too little data is enough.
            let is_second =
                kind == Kind::VolumeDrop && has_too_few && self.alert_of(&kind, false, &run.record).is_none();
            if !is_second || verdict == Verdict::Kept {
                self.apply_verdict(run, kind, verdict, usual);
            }
        }
        is_good
    }

    /// A backfill opens no alert of a rule, but it must keep the rule to end one of its partition.
    fn judge_backfill(&mut self, run: &TimedRun) {
        if run.record.partition.is_none() {
            return;
        }
        let (verdicts, usual) = self.verdicts(run);
        for (kind, verdict) in verdicts {
            if self.alert_of(&kind, false, &run.record).is_some() {
                self.apply_verdict(run, kind, verdict, usual);
            }
        }
    }

    fn apply_verdict(&mut self, run: &TimedRun, kind: Kind, verdict: Verdict, usual: Option<Figures>) {
        if let Verdict::Broken(cause) = verdict {
            let new = self.occurrence(run, &kind, run.times.end_ms, cause);
            self.raise(kind, false, new).usual = usual;
            return;
        }
        let is_over = |known: &Occurrence| run.times.start_ms >= known.times.start_ms;
        let mark = run.mark();
        self.clear_by(Evidence::of(&mark, &run.record), |other| *other == kind, is_over, Reason::Passed, &mark.id);
    }

    fn add_sample(&mut self, run: &TimedRun) {
        let rules = self.rules();
        self.baseline.add(&run.record, run.times.start_ms, &rules::needs(&rules), self.weekdays(&rules).as_ref());
    }

    /// Ends what `run` has raised, as the later `success` is stored already.
    fn make_good(&mut self, run: &TimedRun, success: &RunMark) {
        let mark = run.mark();
        let evidence = Evidence::of(&mark, &run.record);
        let is_its = |occurrence: &Occurrence| occurrence.is_of_run(&mark.id);
        self.clear_by(evidence, Kind::is_of_ending, is_its, Reason::Succeeded, &success.id);
        self.clear_by(evidence, Kind::is_of_commit, is_its, Reason::Passed, &success.id);
    }

    /// While an alert that compares with the baseline is open, that stays as it is.
    fn is_baseline_frozen(&self, rules: &AlertRules) -> bool {
        self.alerts.iter().any(|alert| alert.is_open() && self.is_current(alert) && rules::compares(rules, &alert.kind))
    }

    /// How many of the job's latest commits [`Self::take_commits`] needs, if its rules have changed.
    pub fn wanted_commits(&self) -> Option<usize> {
        let rules = self.rules();
        let is_outdated =
            self.state.sampled.as_ref() != Some(&rules::needs(&rules)) && !self.is_baseline_frozen(&rules);
        let count = if rules.usual_by_weekday { COMMITS_BY_WEEKDAY } else { 3 * BASELINE_RUNS };
        (is_outdated || self.state.must_judge_last_commit).then_some(count)
    }

    /// Takes the baseline from `commits`, which are no backfills and come newest first, and judges the last of them
    /// by any rule that came after it.
    pub fn take_commits(&mut self, commits: &[TimedRun]) {
        let rules = self.rules();
        let must_judge = std::mem::take(&mut self.state.must_judge_last_commit) && !self.is_retired();
        let last = commits.first().filter(|_| must_judge);
        let needs = rules::needs(&rules);
        let is_taken_anew = self.state.sampled.is_none() || !self.is_baseline_frozen(&rules);
        if is_taken_anew {
            let broken = self
                .alerts
                .iter()
                .filter(|alert| alert.is_open() && alert.kind.is_of_commit() && self.is_current(alert));
            let good_until_ms = broken.map(|alert| alert.first_start_ms).min().unwrap_or(i64::MAX);
            let good = self.state.baseline_from_ms.unwrap_or(i64::MIN)..good_until_ms;
            self.baseline = Baseline::default();
            self.state.sampled = Some(needs);
            for run in
                commits[usize::from(last.is_some())..].iter().rev().filter(|run| good.contains(&run.times.start_ms))
            {
                self.add_sample(run);
            }
        }
        if let Some(last) = last
            && self.judge_commit(last)
            && is_taken_anew
        {
            self.add_sample(last);
        }
    }
}
