//! What has happened, in one line: a message's subject, title and headline.

use std::collections::BTreeSet;

use gobblin_alerts::{Alert, Kind, Reason, Scope, Topic};
use gobblin_core::model::State;
use gobblin_core::support::text;

use super::{Message, NAME_IN_SUBJECT};

impl Message {
    /// What a mail's summary starts with.
    pub fn first_sentence(&self) -> String {
        match self.notice.topic {
            Topic::Burst { .. } => format!("{}.", self.headline()),
            _ => format!("Job {} {}.", self.notice.job, self.headline()),
        }
    }

    /// Whether it tells of a recovery that a commit has followed or brought about.
    fn has_succeeded(&self) -> bool {
        let has_committed = self.notice.run.as_ref().is_some_and(|run| run.state == State::Committed);
        self.resolution().is_some_and(|resolution| match resolution.reason {
            Reason::Succeeded | Reason::Passed => true,
            Reason::InTime => false,
            Reason::Started | Reason::Moved | Reason::Ended | Reason::Resumed => has_committed,
            Reason::ByHand | Reason::Retired | Reason::Withdrawn => false,
        })
    }

    fn name(&self) -> String {
        text::clip(&self.notice.job.printable(), NAME_IN_SUBJECT).into_owned()
    }

    /// As in `partition 2026-12-01` or `3 partitions`.
    fn describe_partitions(&self) -> Option<String> {
        let alerts = self.notice.topic.alerts();
        if self.is_of_several() {
            let own = BTreeSet::from_iter(alerts.iter().filter_map(Alert::partition)).len() as u64;
            let more = alerts.iter().filter(|alert| alert.scope == Scope::MorePartitions).map(Alert::count).max();
            return Some(text::counted(own + more.unwrap_or(0), "partition"));
        }
        match self.partition() {
            Some(name) => Some(format!("partition {}", text::printable(name))),
            None if self.notice.topic.is_trouble() => alerts.iter().find_map(Alert::describe_scope),
            None => alerts.iter().any(|alert| !alert.scope.is_job()).then(|| "more partitions".to_owned()),
        }
    }

    /// Where Gobblin has a subject, this starts the same, so that mail filters go on working.
    pub fn subject(&self) -> String {
        if let Some(mail) = self.notice.envelope.as_ref().and_then(|envelope| envelope.composed.as_ref()) {
            return mail.subject.clone();
        }
        match self.describe_partitions() {
            Some(partitions) => format!("{} ({})", self.subject_of_job(), partitions.replace("=?", r"=\?")),
            None => self.subject_of_job(),
        }
    }

    fn subject_of_job(&self) -> String {
        // A mail program would decode what follows `=?`.
        let name = self.notice.job.printable().replace("=?", r"=\?");
        let name = text::clip(&name, NAME_IN_SUBJECT);
        if let Some(alert) = self.trouble() {
            let what = match &alert.kind {
                Kind::Failure if self.is_of_several() || alert.scope == Scope::MorePartitions => "has failed".into(),
                Kind::Failure => {
                    format!("has failed {} consecutively in the past", plain_count(alert.count(), "time"))
                }
                Kind::Cancelled => "has been cancelled".into(),
                Kind::FewRecords => "has completed with too few records".into(),
                Kind::VolumeDrop => "has completed with far fewer records than usual".into(),
                Kind::Rule(rule) => format!("has broken the rule {rule}"),
                Kind::TooLong | Kind::Stalled | Kind::Overdue | Kind::Deadline | Kind::Stale | Kind::Upstream => {
                    self.event()
                }
            };
            return format!("Gobblin alert: job {name} {what}");
        }
        match (&self.notice.topic, &self.notice.run) {
            (Topic::Notification, Some(run)) if run.state == State::Cancelled => {
                format!("Gobblin notification: job {} has been cancelled", run.id)
            }
            (Topic::Notification, Some(run)) => {
                format!("Gobblin notification: job {} has completed with state {}", run.id, run.state)
            }
            (Topic::Notification | Topic::Test, _) => "Gobblin notification: test mail".into(),
            (Topic::Burst { is_trouble: true, .. }, _) => format!("Gobblin alert: {}", self.event()),
            (Topic::Burst { .. }, _) => format!("Gobblin recovery: {}", self.event()),
            _ => format!("Gobblin recovery: job {name} {}", self.event()),
        }
    }

    /// The job and what happened, on one line.
    pub fn title(&self) -> String {
        match self.notice.topic {
            Topic::Test => "A test from gobblin".into(),
            Topic::Burst { .. } => self.headline(),
            Topic::Reminder(_) => format!("Reminder: {} {}", self.name(), self.headline()),
            _ => format!("{} {}", self.name(), self.headline()),
        }
    }

    /// What happened, in a few words that follow the job's name.
    pub fn headline(&self) -> String {
        let is_of_backfill = self.notice.run.as_ref().is_some_and(|run| run.settings.backfill)
            || self.notice.topic.alerts().first().is_some_and(|alert| alert.is_backfill);
        let marks =
            Vec::from_iter(is_of_backfill.then(|| "backfill".to_owned()).into_iter().chain(self.describe_partitions()));
        if marks.is_empty() { self.event() } else { format!("({}) {}", marks.join(", "), self.event()) }
    }

    fn event(&self) -> String {
        if let Some(alert) = self.trouble() {
            let is_one_series = !self.is_of_several() && alert.scope != Scope::MorePartitions;
            return trouble_in_words(alert, if is_one_series { alert.count() } else { 1 });
        }
        let run = self.notice.run.as_ref();
        let is_of_input = self.notice.topic.alerts().iter().all(|alert| alert.kind == Kind::Upstream);
        let words = match (&self.notice.topic, run.map_or(State::Running, |run| run.state)) {
            (Topic::Test, _) => "can send mail",
            (Topic::Burst { titles, .. }, _) => {
                return format!(
                    "{} more messages, as many jobs have changed at once",
                    text::grouped(titles.len() as u64)
                );
            }
            (Topic::Notification, State::Failed) if run.is_some_and(|run| run.lost) => "was lost",
            (Topic::Notification, State::Failed) => "failed",
            (Topic::Notification, State::Cancelled) => "was cancelled",
            (Topic::Notification, _) => "committed",
            _ if self.has_succeeded() && self.notice.is_partial => "has committed, but other alerts are still open",
            _ if self.has_succeeded() && is_of_input => "has committed, with its input ready",
            _ if self.has_succeeded() => "has succeeded again",
            (_, state) => match (self.resolution().map(|resolution| resolution.reason), state) {
                (Some(Reason::ByHand), _) => "has had its alert resolved by hand",
                (Some(Reason::InTime), _) if self.notice.topic.alerts()[0].kind == Kind::Upstream => {
                    "had its input after all"
                }
                (Some(Reason::InTime), _) => "was on time after all",
                (Some(Reason::Retired), _) => "is no longer watched",
                (Some(Reason::Withdrawn), _) => "has had the rule of its alert withdrawn",
                (_, State::Cancelled) => "was cancelled, which ends its alert",
                (_, State::Failed) => "has ended, with a failure that is not alerted of",
                (Some(Reason::Ended), _) => "has ended",
                _ => "is running again",
            },
        };
        words.into()
    }
}

/// As Gobblin's subjects count, with no commas.
fn plain_count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// What has happened `count` times in a row.
fn trouble_in_words(alert: &Alert, count: u64) -> String {
    let failed = if alert.latest.is_lost { "was lost" } else { "failed" };
    match &alert.kind {
        Kind::Failure if count > 1 => format!("{failed}: {count} failures in a row"),
        Kind::Failure => failed.into(),
        Kind::Cancelled if count > 1 => format!("was cancelled: {count} times in a row"),
        Kind::Cancelled => "was cancelled".into(),
        Kind::FewRecords | Kind::VolumeDrop => "committed, but with too little data".into(),
        Kind::Rule(rule) => format!("committed, but broke the rule {rule}"),
        Kind::TooLong => "is running for too long".into(),
        Kind::Stalled => "has stalled".into(),
        Kind::Overdue => "has not run".into(),
        Kind::Deadline if count > 1 => format!("has missed {count} deadlines in a row"),
        Kind::Deadline => "has missed its deadline".into(),
        Kind::Upstream => "has started before its input was ready".into(),
        Kind::Stale => "has not succeeded for too long".into(),
    }
}
