//! The times by which a run must have committed: `alert.deadline.cron` and `alert.success.within`.

use gobblin_core::model::{Expectation, State};
use gobblin_core::support::text;

use super::rows::{JobAlerts, Storage};
use crate::alert::{Kind, Occurrence, Reason};
use crate::run::{RunTimes, TimedRun, milliseconds};
use crate::schedule::{Schedule, local_time, zone_or_local};

/// If more deadlines than this have passed unjudged, the rest count as one.
const MAX_MISSED_AT_ONCE: usize = 1000;

/// The deadline that a commit at `commit_ms` meets.
fn deadline_met_by(schedule: &Schedule, commit_ms: i64) -> Option<i64> {
    schedule.next_after(commit_ms.saturating_sub(1))
}

impl JobAlerts {
    /// When a run that is no backfill last committed.
    pub fn last_commit_ms(&self) -> Option<i64> {
        self.state.last_success.as_ref().map(|run| run.times.end_ms).max(self.state.other_commit_ms)
    }

    /// Only history knows all of a job's commits.
    fn awaits_commits(&self) -> bool {
        self.storage == Storage::History && !self.is_retired() && !self.state.is_disabled
    }

    /// The job owes no commit from before `time_ms`, as nobody awaited it then.
    pub(super) fn excuse_commits(&mut self, time_ms: i64) {
        self.state.deadlines_judged_ms = self.state.deadlines_judged_ms.max(Some(time_ms));
        self.state.stale_excused_ms = Some(time_ms);
    }

    /// The deadlines, or why they cannot be read, and the time from which they hold.
    fn deadline_schedule(&self) -> Option<(Result<Schedule, String>, i64)> {
        let held = self.state.rules.deadline.as_ref().filter(|_| self.awaits_commits())?;
        let Expectation::Cron(text) = &held.expected else { return None };
        Some((Schedule::parse(text, zone_or_local(self.state.rules.zone())), held.since_ms))
    }

    fn first_unmet_deadline(&self, schedule: &Schedule, holds_from_ms: i64) -> Option<i64> {
        let mut settled_ms = holds_from_ms.max(self.state.deadlines_judged_ms.unwrap_or(i64::MIN));
        if let Some(commit_ms) = self.last_commit_ms() {
            settled_ms = settled_ms.max(deadline_met_by(schedule, commit_ms)?);
        }
        schedule.next_after(settled_ms)
    }

    /// The deadline that the last commit has met.
    pub fn met_deadline_ms(&self) -> Option<i64> {
        deadline_met_by(&self.deadline_schedule()?.0.ok()?, self.last_commit_ms()?)
    }

    /// The next deadline that no run has met yet.
    pub fn next_deadline_ms(&self) -> Option<i64> {
        let (schedule, holds_from_ms) = self.deadline_schedule()?;
        self.first_unmet_deadline(&schedule.ok()?, holds_from_ms)
    }

    /// Raises `deadline` for each one before `until_ms` that no commit has met.
    pub(super) fn miss_deadlines(&mut self, until_ms: i64) {
        let Some((schedule, holds_from_ms)) = self.deadline_schedule() else { return };
        let schedule = match schedule {
            Ok(schedule) => schedule,
            // A later release has stored it. Without an alert, nobody would know that the job is unwatched.
            Err(problem) => {
                if self.position_of(&Kind::Deadline, false).is_none() {
                    let cause = format!("Its deadlines cannot be followed: {problem} (alert.deadline.cron).");
                    self.raise(Kind::Deadline, false, self.delay(&Kind::Deadline, holds_from_ms, holds_from_ms, cause));
                }
                return;
            }
        };
        let first_ms = self.first_unmet_deadline(&schedule, holds_from_ms);
        let unmet = std::iter::successors(first_ms, |due_ms| schedule.next_after(*due_ms));
        let missed = Vec::from_iter(unmet.take_while(|due_ms| *due_ms < until_ms).take(MAX_MISSED_AT_ONCE));
        let (Some(&first_ms), Some(&last_ms)) = (missed.first(), missed.last()) else { return };
        self.deadlines.extend(missed.iter().map(|due_ms| (*due_ms, false)));

        let mut cause = format!("A run had to commit by {} (alert.deadline.cron). ", self.local_time(last_ms));
        cause += &self.describe_last_commit();
        self.state.deadlines_judged_ms = Some(last_ms);
        if missed.len() == MAX_MISSED_AT_ONCE {
            cause += " Further deadlines that have passed are not counted.";
            self.state.deadlines_judged_ms = Some(until_ms - 1);
        }
        let latest = self.delay(&Kind::Deadline, last_ms, last_ms, cause);
        let count = missed.len() as u64;
        if let Some(at) = self.position_of(&Kind::Deadline, false) {
            let alert = &mut self.alerts[at];
            alert.unlisted += count;
            alert.latest = latest;
            alert.rule = self.state.rules.rule(&Kind::Deadline);
            return;
        }
        // Its id comes from the first deadline, so a reader's preview has the one that is stored later.
        let first = self.delay(&Kind::Deadline, first_ms, first_ms, String::new());
        let alert = self.raise(Kind::Deadline, false, first);
        alert.unlisted = count - 1;
        alert.latest = latest;
    }

    /// When the job becomes stale, unless a run commits first.
    pub(super) fn stale_from_ms(&self) -> Option<i64> {
        let awaited_ms = self.state.rules.success_awaited_ms.filter(|_| self.awaits_commits())?;
        let from_ms = self.last_commit_ms().unwrap_or(awaited_ms).max(self.state.stale_excused_ms.unwrap_or(i64::MIN));
        Some(from_ms.saturating_add(milliseconds(self.rules().success_within?)))
    }

    pub(super) fn raise_stale(&mut self) {
        let Some(since_ms) = self.stale_from_ms().filter(|since_ms| *since_ms < self.now_ms) else { return };
        if let (None, Some(limit)) = (self.position_of(&Kind::Stale, false), self.rules().success_within) {
            let (limit, last) = (text::exact_duration(limit), self.describe_last_commit());
            let cause = format!("No run has committed for {limit} (alert.success.within). {last}");
            self.raise(Kind::Stale, false, self.delay(&Kind::Stale, since_ms, since_ms, cause));
        }
    }

    /// Applies the commit of a run that is no backfill, once [`Self::last_commit_ms`] counts it.
    pub(super) fn meet_deadlines(&mut self, run: &TimedRun) {
        let commit_ms = run.times.end_ms;
        let mut meets_ms = commit_ms;
        if let Some((Ok(schedule), holds_from_ms)) = self.deadline_schedule()
            && let Some(due_ms) = deadline_met_by(&schedule, commit_ms).filter(|due_ms| *due_ms > holds_from_ms)
        {
            self.deadlines.insert(due_ms, true);
            meets_ms = due_ms;
        }
        // A commit from a journal may be too old to end either alert.
        let is_fresh = self.stale_from_ms().is_some_and(|from_ms| from_ms >= self.now_ms);
        for kind in [Kind::Deadline, Kind::Stale] {
            let Some(at) = self.position_of(&kind, false) else { continue };
            let alert = &self.alerts[at];
            let missed_ms = alert.latest.since_ms;
            let is_over = if kind == Kind::Stale { is_fresh } else { meets_ms >= missed_ms };
            if is_over {
                let was_in_time = commit_ms <= missed_ms && alert.count() == 1;
                let reason = if was_in_time { Reason::InTime } else { Reason::Succeeded };
                self.resolve_at(at, reason, Some(&run.record.id), None);
            }
        }
    }

    /// The occurrence of something that was expected at `expected_ms`, and has been missing since `since_ms`.
    pub(super) fn delay(&self, kind: &Kind, expected_ms: i64, since_ms: i64, mut cause: String) -> Occurrence {
        let last = self.last_run();
        if last.is_some_and(|run| run.state == State::Running) {
            cause.push_str(" Its last run is still running.");
        }
        let subject = last.map_or_else(|| self.name.identity(), |run| run.id.clone());
        Occurrence {
            id: Occurrence::id_of(&subject, &kind.name(false), false, expected_ms),
            run_id: last.map(|run| run.id.clone()),
            times: RunTimes::at(expected_ms),
            since_ms,
            cause,
            ..Occurrence::default()
        }
    }

    fn describe_last_commit(&self) -> String {
        match self.last_commit_ms() {
            Some(commit_ms) => format!("The last to commit before that ended at {}.", self.local_time(commit_ms)),
            None => "None had ever committed.".to_owned(),
        }
    }

    pub(super) fn local_time(&self, time_ms: i64) -> String {
        local_time(time_ms, &zone_or_local(self.state.rules.zone().or(self.state.zone.as_deref())))
    }
}
