//! Which mail an ending calls for. Nothing here reads a clock or a database.

use serde::{Deserialize, Serialize};

use crate::alerts::{Figures, JobHistory, NOTIFICATION, RECOVERY};
use crate::model::{MailRules, RunRecord, State};

/// Fewer good runs than this say little of what is usual.
const FEWEST_TO_COMPARE: usize = 3;

/// Why a mail is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// With the number of failures in a row.
    Failure(u64),
    /// A run committed with fewer records than `alert.min.records`.
    FewRecords,
    /// A run committed with far fewer records than is usual.
    VolumeDrop,
    /// A run has passed `alert.max.duration`.
    TooLong,
    /// Nothing has moved for `alert.stall.after`.
    Stalled,
    /// With the time since which a run is awaited, in epoch milliseconds.
    Overdue(i64),
    /// A run committed after an alert.
    Recovery,
    /// A run ended, and nothing else is to be said.
    Notification,
    /// Someone is trying the settings.
    Test,
}

impl Reason {
    /// The quiet interval holds between alerts of one kind.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Failure(_) => "failure",
            Self::FewRecords => "few_records",
            Self::VolumeDrop => "volume",
            Self::TooLong => "duration",
            Self::Stalled => "stall",
            Self::Overdue(_) => "overdue",
            Self::Recovery => RECOVERY,
            Self::Notification | Self::Test => NOTIFICATION,
        }
    }

    /// The same for a mail about a backfill. Each starts with [`BACKFILL`](super::BACKFILL).
    pub fn kind_of_backfill(self) -> &'static str {
        match self {
            Self::TooLong => "backfill_duration",
            Self::Stalled => "backfill_stall",
            Self::Recovery => "backfill_recovery",
            Self::Notification | Self::Test => NOTIFICATION,
            _ => "backfill_failure",
        }
    }

    /// Whether it tells of trouble.
    pub fn is_alert(self) -> bool {
        !matches!(self, Self::Recovery | Self::Notification | Self::Test)
    }
}

/// The median of each figure of the latest good runs.
pub fn usual(past: &JobHistory) -> Option<Figures> {
    let median = |figure: fn(&Figures) -> u64| {
        let mut values: Vec<_> = past.good.iter().map(figure).collect();
        values.sort_unstable();
        Some(values.get(values.len().checked_sub(1)? / 2)?.midpoint(*values.get(values.len() / 2)?))
    };
    Some(Figures {
        records: median(|run| run.records)?,
        bytes: median(|run| run.bytes)?,
        duration_ms: median(|run| run.duration_ms)?,
    })
}

/// Whether a run in `state` could call for any mail, and so is worth a question to history.
pub fn may_mail(rules: &MailRules, state: State) -> bool {
    rules.notifications
        || match state {
            State::Cancelled => false,
            State::Committed => rules.recovery || rules.min_records.is_some() || rules.volume_drop.is_some(),
            _ => rules.alerts,
        }
}

/// The mails that would suit the ending of `run`, best first. One of them is sent at most.
/// Without `past`, a failure is taken to be worth an alert.
pub fn for_ending(rules: &MailRules, run: &RunRecord, past: Option<&JobHistory>) -> Vec<Reason> {
    let records = run.progress.counts.records;
    let failures = past.map_or(1, |past| past.failures + 1);
    let usual = past.filter(|past| past.good.len() >= FEWEST_TO_COMPARE).and_then(usual);
    let has_dropped = rules
        .volume_drop
        .zip(usual)
        .is_some_and(|(drop, usual)| (records as f64) < usual.records as f64 * (1.0 - drop));
    let alert = match run.state {
        _ if !rules.alerts => None,
        // A backfill may never run again, and its size says nothing.
        State::Failed if run.settings.backfill => Some(Reason::Failure(failures)),
        _ if run.settings.backfill => None,
        State::Failed if past.is_none() || failures >= u64::from(rules.max_failures) => Some(Reason::Failure(failures)),
        State::Committed if rules.min_records.is_some_and(|least| records < least) => Some(Reason::FewRecords),
        State::Committed if has_dropped => Some(Reason::VolumeDrop),
        _ => None,
    };
    // A worker that has not ended may yet fail the run.
    let is_final =
        run.sharing.as_ref().is_none_or(|sharing| sharing.workers.running == 0 && !sharing.workers.is_unknown);
    let has_recovered =
        run.state == State::Committed && is_final && alert.is_none() && past.is_some_and(|past| past.has_open_alert);
    let mut reasons = Vec::from_iter(alert);
    if rules.recovery && has_recovered {
        reasons.push(Reason::Recovery);
    }
    if rules.notifications {
        reasons.push(Reason::Notification);
    }
    reasons
}

/// Whether a job that last started at `since_ms` should have started again by `now_ms`.
pub fn is_overdue(rules: &MailRules, since_ms: i64, now_ms: i64) -> bool {
    rules.alerts && rules.expected_every.is_some_and(|every| i128::from(now_ms - since_ms) > every.as_millis() as i128)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reasons(rules: &MailRules, state: State, records: u64, past: Option<&JobHistory>) -> Vec<Reason> {
        let mut run = RunRecord::start("orders", 0, Default::default());
        run.state = state;
        run.progress.counts.records = records;
        for_ending(rules, &run, past)
    }

    #[test]
    fn failures_alert_from_the_limit_on_and_always_without_history() {
        let rules = MailRules { alerts: true, max_failures: 3, ..MailRules::default() };
        let after = |failures| JobHistory { failures, ..JobHistory::default() };
        assert_eq!(reasons(&rules, State::Failed, 0, Some(&after(1))), []);
        assert_eq!(reasons(&rules, State::Failed, 0, Some(&after(2))), [Reason::Failure(3)]);
        assert_eq!(reasons(&rules, State::Failed, 0, None), [Reason::Failure(1)]);
        assert_eq!(reasons(&MailRules { alerts: false, ..rules }, State::Failed, 0, None), []);
    }

    #[test]
    fn only_a_success_that_breaks_no_rule_is_a_recovery() {
        let rules = MailRules {
            alerts: true,
            recovery: true,
            notifications: true,
            volume_drop: Some(0.5),
            ..Default::default()
        };
        let good = vec![Figures { records: 100, ..Figures::default() }; FEWEST_TO_COMPARE];
        let past = JobHistory { failures: 1, good, has_open_alert: true };
        assert_eq!(reasons(&rules, State::Committed, 49, Some(&past)), [Reason::VolumeDrop, Reason::Notification]);
        assert_eq!(reasons(&rules, State::Committed, 50, Some(&past)), [Reason::Recovery, Reason::Notification]);
    }
}
