//! What the passing of time, the settings of `gobblin check` and people do to a job's alerts.

use std::time::Duration;

use gobblin_core::model::{AlertRules, JobSettings, Subscriber};
use gobblin_core::support::text;

use super::messages::Cause;
use super::rows::{JobAlerts, Storage};
use crate::alert::{Alert, Kind, Occurrence, Reason, Source};
use crate::notice::PagerKey;
use crate::rules;
use crate::run::{CLOCK_TOLERANCE_MS, TimedRun, milliseconds};
use crate::schedule::{DueStart, Expected};

impl JobAlerts {
    /// Takes the job's section in the settings of `gobblin check`.
    pub fn take_section(&mut self, section: &JobSettings) {
        if self.state.is_disabled && !section.disabled {
            self.excuse_commits(self.now_ms);
        }
        self.state.is_disabled = section.disabled;
        if section.disabled {
            self.resolve_all(|_| true, Reason::Withdrawn, None);
            return;
        }
        if !section.has_alerts() {
            return;
        }
        let before = self.rules();
        let since_ms = self.state.awaited_since_ms.take().unwrap_or(self.now_ms).min(self.now_ms);
        let zone = self.state.zone.clone().or(section.zone.clone());
        self.state.rules.take(Source::Check, &section.alert_rules(), zone.as_deref(), since_ms);
        let after = self.rules();
        let has_new_rule = (before.min_records.is_none() && after.min_records.is_some())
            || (before.volume_drop.is_none() && after.volume_drop.is_some())
            || after.when.keys().any(|name| !before.when.contains_key(name));
        self.state.must_judge_last_commit |= has_new_rule && self.state.last_success.is_some();
        self.resolve_withdrawn();
    }

    /// Drops the rules of a job that has never run, as its section has turned out to be for copies with labels.
    pub fn stop_awaiting(&mut self) {
        self.state.rules = Default::default();
        self.resolve_all(|_| true, Reason::Withdrawn, None);
    }

    /// For a reader: takes the rules of `section` that await runs, if nobody has stored their like.
    pub fn preview_schedule(&mut self, section: &JobSettings) {
        let (brought, stored) = (section.alert_rules(), self.rules());
        let rules = AlertRules {
            expected: brought.expected.filter(|_| stored.expected.is_none()),
            deadline: brought.deadline.filter(|_| stored.deadline.is_none()),
            success_within: brought.success_within.filter(|_| stored.success_within.is_none()),
            zone: brought.zone.filter(|_| !stored.await_runs()),
            grace: brought.grace.filter(|_| stored.expected.is_none()),
            ..AlertRules::default()
        };
        if rules.await_runs() && !section.disabled {
            self.take_section(&JobSettings { alerts: Some(rules), ..section.clone() });
        }
    }

    /// For a reader: applies an ending that only the passing of a deadline has brought about. It queues no message.
    pub fn preview_ending(&mut self, run: &TimedRun) {
        let channels = std::mem::take(&mut self.state.channels);
        self.observe(run, &[]);
        self.state.channels = channels;
    }

    /// Opens what only time opens. `running` are all of the job's runs that are stored as in progress.
    pub fn pass_time(&mut self, running: &[TimedRun]) {
        self.rewind(self.now_ms);
        self.state.snoozed_until_ms = self.snoozed_until_ms();
        if self.is_retired() || self.state.is_disabled {
            return;
        }
        for at in 0..self.alerts.len() {
            if self.alerts[at].is_open() && self.alerts[at].kind.is_of_running() {
                let has_ended = |known: &Occurrence| running.iter().all(|run| !known.is_of_run(&run.record.id));
                self.clear(at, has_ended, Reason::Ended, None);
            }
        }
        for run in running {
            // The stored duration is exact but may be old. The clock serves a rule that the run's own process lacks.
            let by_clock_ms = self.now_ms.saturating_sub(run.times.start_ms) - CLOCK_TOLERANCE_MS;
            self.judge_progress(run, (run.times.end_ms - run.times.start_ms).max(by_clock_ms));
        }
        if self.position_of(&Kind::Overdue, false).is_none()
            && let Some(missed) = self.missed_start()
        {
            self.raise(Kind::Overdue, false, missed);
        }
        self.miss_deadlines(self.now_ms);
        self.raise_stale();
    }

    /// Queues all that `channels` and the job's recipients of mail are owed by now, reminders too.
    pub fn review(&mut self, channels: &[Subscriber], section: Option<&JobSettings>) {
        // An alert from before an upgrade may have had a rule that no source has brought since.
        let stored = self.state.rules.clone();
        for alert in
            self.alerts.iter_mut().filter(|alert| alert.is_open() && !alert.is_backfill && alert.rule.is_none())
        {
            alert.rule = stored.rule(&alert.kind);
        }
        let told = self.state.channels.values().flat_map(|channel| &channel.told);
        let released: Vec<_> =
            told.filter(|told| told.keys.contains(&PagerKey::Released)).map(|told| told.alert.kind.clone()).collect();
        let needs_rule = |kind: &Kind| (kind.is_of_commit() || *kind == Kind::Overdue) && released.contains(kind);
        if self.storage == Storage::History {
            self.resolve_all(|alert| alert.rule.is_none() && needs_rule(&alert.kind), Reason::Withdrawn, None);
        }
        self.plan(&self.subscribers(channels, section), Cause { reminds: true, ..Cause::default() });
    }

    /// `channels`, and mail to the recipients in the job's section or else in its runs.
    pub fn subscribers(&self, channels: &[Subscriber], section: Option<&JobSettings>) -> Vec<Subscriber> {
        let mail = section.and_then(|section| section.mail.as_ref()).or(self.state.mail.as_ref());
        mail.map(Subscriber::of_mail).into_iter().chain(channels.iter().cloned()).collect()
    }

    /// The schedule, or why it cannot be read, and the time from which it holds.
    fn schedule(&self) -> Option<(Result<Expected, String>, i64)> {
        let held = self.state.rules.schedule.as_ref().filter(|_| !self.is_retired() && !self.state.is_disabled)?;
        let expected = Expected::new(&held.expected, self.state.rules.zone(), self.rules().grace);
        Some((expected, held.since_ms.max(self.state.excused_until_ms.unwrap_or(i64::MIN))))
    }

    /// The schedule, if it can be read, and the time from which it holds. Resolving an alert undoes no missed start.
    pub fn held_schedule(&self) -> Option<(Expected, i64)> {
        Some((self.schedule()?.0.ok()?, self.state.rules.schedule.as_ref()?.since_ms))
    }

    /// When the next run should start, or should have.
    pub fn next_expected_ms(&self) -> Option<i64> {
        let (expected, from_ms) = self.schedule()?;
        let due = expected.ok()?.next_start(from_ms, self.last_run().map(|run| run.times.start_ms))?;
        Some(due.expected_ms)
    }

    /// Whether the passing of time will open an alert, unless a run comes first.
    pub fn awaits_run(&self) -> bool {
        self.next_expected_ms().or_else(|| self.next_deadline_ms()).or_else(|| self.stale_from_ms()).is_some()
    }

    pub(super) fn missed_start(&self) -> Option<Occurrence> {
        let (expected, from_ms) = self.schedule()?;
        let last_start_ms = self.last_run().map(|run| run.times.start_ms);
        let (due, cause) = match expected {
            Ok(expected) => {
                let due = expected.next_start(from_ms, last_start_ms).filter(|due| due.is_missed(self.now_ms))?;
                (due, expected.cause(due, from_ms, last_start_ms))
            }
            // An earlier release has stored it. Without an alert, nobody would know that the job is unwatched.
            Err(problem) => {
                let cause = format!("Its schedule cannot be followed: {problem} (alert.expected.cron).");
                (DueStart { expected_ms: from_ms, limit_ms: from_ms }, cause)
            }
        };
        Some(self.delay(&Kind::Overdue, due.expected_ms, due.limit_ms, cause))
    }

    /// Resolves the open alerts that have this name and this partition, or any. Returns their full names.
    pub fn resolve_by_hand(&mut self, name: Option<&str>, partition: Option<&str>, note: Option<&str>) -> Vec<String> {
        let rules = self.rules();
        let has_name = |alert: &Alert| alert.is_open() && name.is_none_or(|name| alert.name() == name);
        let is_chosen = |alert: &Alert| {
            has_name(alert) && partition.is_none_or(|name| alert.partition().is_some_and(|own| **own == *name))
        };
        let chosen = Vec::from_iter(self.alerts.iter().filter(|alert| is_chosen(alert)));
        // The new level is accepted, or the next run would open the alert again.
        let levels = chosen.iter().filter(|alert| rules::compares(&rules, &alert.kind) && self.is_current(alert));
        if let Some(from_ms) = levels.map(|alert| alert.first_start_ms).min() {
            self.state.baseline_from_ms = Some(from_ms);
            self.state.sampled = None;
        }
        if chosen.iter().any(|alert| alert.kind == Kind::Overdue) {
            self.state.excused_until_ms = Some(self.now_ms);
        }
        if chosen.iter().any(|alert| alert.kind == Kind::Stale) {
            self.state.stale_excused_ms = Some(self.now_ms);
        }
        let mut names = self.resolve_all(is_chosen, Reason::ByHand, note);
        for at in 0..self.alerts.len() {
            let alert = &self.alerts[at];
            if let Some(partition) = partition.filter(|partition| has_name(alert) && alert.holds(partition)) {
                names.push(format!("{} (partition {})", alert.name(), text::printable(partition)));
                self.remove_from_overflow(at, partition, Reason::ByHand, None, note);
            }
        }
        self.plan(&[], Cause::default());
        names
    }

    /// Whether the baseline is to be taken anew, as after someone has accepted a new level.
    pub fn has_new_level(&self) -> bool {
        self.state.sampled.is_none()
    }

    /// Gives up the job's alerts, and stops waiting for it, until it runs again.
    pub fn retire(&mut self) {
        self.state.retired_after_ms = Some(self.state.last_start_ms.unwrap_or(-1));
        self.resolve_all(|_| true, Reason::Retired, None);
        self.plan(&[], Cause::default());
    }

    /// Holds the job's messages for so long from now, or no longer.
    pub fn snooze(&mut self, length: Option<Duration>) {
        self.state.snoozed_until_ms = length.map(|length| self.now_ms.saturating_add(milliseconds(length)));
    }
}
