//! Which mail a job's alerts call for.
//!
//! Release 0.1.0 shares the record of what has been mailed, so that keeps its form: a run gives one mail at most
//! for each occasion, and the kind of a job's last mail says whether a recovery is owed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::alert::{Alert, BACKFILL, Kind};
use super::facts::JobFacts;
use super::judge::open_alerts;
use super::notice::Topic;
use gobblin_core::model::{Alarm, MailRules, RunRecord, State, ids};
use gobblin_core::support::text::fingerprint;

/// The kind of the mail that follows an alert.
pub const RECOVERY: &str = "recovery";
/// The kind of a mail that reports no trouble.
pub const NOTIFICATION: &str = "notification";
/// The occasion of a mail that had to wait for history, when the run's ending has given another already.
pub const JUDGED_LATER: &str = "judged";

/// One mail, of those that a run can give rise to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MailKey {
    /// The job.
    pub job: Arc<str>,
    /// The run.
    pub run_id: Arc<str>,
    /// What happened.
    pub occasion: String,
    /// The rule behind an alert, or [`RECOVERY`] or [`NOTIFICATION`]. The quiet interval holds within one kind.
    pub kind: String,
}

/// Whether to send a mail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Claim {
    /// Yes, and nobody else will for some minutes.
    #[default]
    Granted,
    /// It has been sent.
    Sent,
    /// Another process is sending it.
    Held,
    /// The job's last mail of this kind is too recent.
    Quiet,
}

/// What became of a mail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendOutcome {
    /// Someone has it.
    Delivered,
    /// Nobody will get it. It is not sent again, and it neither starts a quiet interval nor opens an alert.
    Refused,
    /// Nobody has it yet, and whoever asks next may send it.
    NotSent,
    /// It was not tried, as the job is snoozed.
    Snoozed,
}

/// What history has on one mail.
#[derive(Clone, Debug)]
pub struct MailRecord {
    /// [`MailKey::occasion`].
    pub occasion: String,
    /// [`MailKey::kind`].
    pub kind: String,
    /// `None` if it is being sent, or was left out for being too soon after another.
    pub outcome: Option<SendOutcome>,
    /// When it was delivered.
    pub sent_ms: Option<i64>,
}

fn kind_of(alert: &Alert) -> String {
    if matches!(alert.kind, Kind::Rule(_)) { "rule".to_owned() } else { alert.name() }
}

impl MailKey {
    /// The key of the mail on `topic` that the ending or the alarm of `run` gives.
    pub fn of_run(run: &RunRecord, topic: &Topic) -> Self {
        let occasion = match run.state {
            State::Running if run.alarm == Some(Alarm::TooLong) => "duration",
            State::Running => "stall",
            State::Cancelled => "cancelled",
            State::Failed if run.lost => "lost",
            State::Failed => "failed",
            _ => "committed",
        };
        let kind = match topic {
            Topic::Alert(alerts) => alerts.first().map(kind_of).unwrap_or_default(),
            Topic::Recovery(_) if run.settings.backfill => format!("{BACKFILL}{RECOVERY}"),
            Topic::Recovery(_) => RECOVERY.to_owned(),
            _ => NOTIFICATION.to_owned(),
        };
        Self { job: run.name.clone(), run_id: run.id.clone(), occasion: occasion.to_owned(), kind }
    }

    /// The key of the first mail on `alert`.
    pub fn of_alert(job: &Arc<str>, alert: &Alert) -> Self {
        let occasion = match alert.kind {
            Kind::Failure if alert.is_lost => "lost",
            Kind::Failure => "failed",
            Kind::FewRecords | Kind::VolumeDrop | Kind::Rule(_) => "committed",
            Kind::TooLong => "duration",
            Kind::Stalled => "stall",
            Kind::Overdue => "overdue",
        };
        let run_id = alert.run_id.clone().unwrap_or_else(|| ids::no_run_id(job).into());
        Self { job: job.clone(), run_id, occasion: occasion.to_owned(), kind: kind_of(alert) }
    }
}

/// Whether `run` could call for any mail, and so is worth a question to history.
pub fn may_mail(rules: &MailRules, run: &RunRecord) -> bool {
    match run.state {
        State::Running => rules.alerts,
        State::Cancelled => rules.notifications,
        State::Committed => rules.notifications || needs_history(rules, run),
        _ => rules.notifications || rules.alerts,
    }
}

/// Whether history could change which mail the commit of `run` gives.
pub fn needs_history(rules: &MailRules, run: &RunRecord) -> bool {
    rules.recovery || (rules.alerts && run.settings.alert_rules().judge_commits())
}

/// The mails that would suit the ending or the alarm of `run`, best first. One of them is sent at most.
///
/// `job` ends with that run. `owes_recovery` says that an alert has been mailed, and no recovery since.
pub fn for_run(rules: &MailRules, run: &RunRecord, job: &JobFacts, owes_recovery: bool) -> Vec<Topic> {
    let Some(latest) = job.runs.first() else { return Vec::new() };
    let mut open = open_alerts(job, latest.end_ms);
    open.retain(|alert| alert.kind != Kind::Overdue && alert.is_backfill == run.settings.backfill);
    let is_news = |alert: &&Alert| {
        let is_alarm = match run.alarm {
            Some(Alarm::TooLong) => alert.kind == Kind::TooLong,
            Some(Alarm::Stalled) => alert.kind == Kind::Stalled,
            None => true,
        };
        rules.alerts && alert.is_due && alert.is_of_run(&run.id) && is_alarm
    };
    let raised: Vec<_> = open.iter().filter(is_news).cloned().collect();
    let mut topics: Vec<_> = (0..raised.len()).map(|first| Topic::Alert(raised[first..].to_vec())).collect();
    if rules.recovery && owes_recovery && latest.is_success() && open.is_empty() {
        topics.push(Topic::Recovery(Vec::new()));
    }
    if rules.notifications && run.state != State::Running {
        topics.push(Topic::Notification);
    }
    topics
}

/// The mails that `gobblin check` owes for the `open` alerts of `job`. `records` gives those of one run.
pub fn owed<'a>(job: &JobFacts, open: &[Alert], records: impl Fn(&str) -> &'a [MailRecord]) -> Vec<(MailKey, Topic)> {
    let mut owed = Vec::new();
    let due: Vec<_> = open.iter().filter(|alert| alert.is_due && !job.is_snoozed()).cloned().collect();
    for alerts in due.chunk_by(|a, b| a.kind.is_of_commit() && b.kind.is_of_commit()) {
        let alert = &alerts[0];
        let mut key = MailKey::of_alert(&job.name, alert);
        let records = records(&key.run_id);
        let first = records.iter().find(|record| record.occasion == key.occasion);
        let is_unsent = match (&alert.kind, first.map(|record| record.outcome)) {
            (_, Some(Some(SendOutcome::Snoozed))) => true,
            (Kind::Overdue, outcome) => !matches!(outcome, Some(Some(SendOutcome::Delivered | SendOutcome::Refused))),
            // A process that could not reach history has mailed these without leaving a record.
            (Kind::Failure | Kind::FewRecords, _) | (_, Some(_)) => false,
            // The record of an earlier run's mail may have been pruned.
            (_, None) => job.last_regular().is_some_and(|run| alert.is_of_run(&run.id)),
        };
        if is_unsent {
            owed.push((key, Topic::Alert(alerts.to_vec())));
            continue;
        }
        let Some(every) = job.rules.remind_every else { continue };
        let alike = records.iter().filter(|record| record.kind == key.kind);
        let told_ms = alike.filter_map(|record| record.sent_ms).max().unwrap_or(alert.since_ms);
        if i128::from(job.now_ms - told_ms) >= every.as_millis() as i128 {
            // Checks that run at once arrive at the same occasion, so one of them sends.
            key.occasion = format!("remind.{:016x}", fingerprint(&format!("{} {told_ms}", key.kind)));
            owed.push((key, Topic::Reminder(alerts.to_vec())));
        }
    }
    owed
}
