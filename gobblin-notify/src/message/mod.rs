//! What a message says, apart from its form.

mod facts;
mod links;
mod titles;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gobblin_alerts::{Alert, Kind, MAX_PARTITION_ALERTS, Notice, PagerKey, Resolution, Scope, Topic, version_of};
use gobblin_core::model::{ChannelKind, Explanation, State, TaskRecord, ids};
use gobblin_core::support::text;

/// Mail programs show no more of a subject, and some servers refuse a long header.
const NAME_IN_SUBJECT: usize = 200;
/// So much of each cause is shown where a message tells of several partitions.
const BRIEF_CAUSE_BYTES: usize = 200;
/// With these, the mail on a burst stays under its cap.
const TITLES_SHOWN: usize = 300;

/// An alert, a recovery or a notification, with all that it may tell.
pub struct Message {
    pub notice: Notice,
    /// Failures first.
    pub tasks: Vec<Arc<TaskRecord>>,
    pub explanation: Explanation,
    /// Why earlier runs could not be considered, if that is known.
    pub history_error: Option<String>,
    /// Whether it is the last before a burst's messages are gathered into one.
    pub ends_series: bool,
    /// The recipients of a mail who have yet to get it, if others have.
    pub recipients_left: Option<Vec<String>>,
    /// Those for whom an earlier mail of the job still waits.
    pub recipients_behind: Vec<String>,
    serve_url: Option<String>,
}

/// The job of `notice` and what happened, on one line.
pub fn title_of(notice: &Notice) -> String {
    Message::new(notice.clone(), None).title()
}

/// A time such as `2026-03-01T02:30:00.000Z`.
pub(crate) fn rfc_3339(epoch_ms: i64) -> String {
    // `humantime` fails past the year 9999.
    let time = ids::system_time(epoch_ms).min(SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799));
    humantime::format_rfc3339_millis(time).to_string()
}

fn time(epoch_ms: i64) -> String {
    let whole = rfc_3339(epoch_ms).replace('T', " ");
    format!("{} UTC", whole.split('.').next().unwrap_or_default())
}

impl Message {
    pub fn new(notice: Notice, serve_url: Option<String>) -> Self {
        Self {
            tasks: notice.tasks.clone(),
            notice,
            explanation: Explanation::default(),
            history_error: None,
            ends_series: false,
            recipients_left: None,
            recipients_behind: Vec::new(),
            serve_url,
        }
    }

    /// A message that only shows that its channel works.
    pub fn test(serve_url: Option<String>) -> Self {
        let time_ms = ids::now_ms();
        let id = text::fingerprint(&ids::unique_number(time_ms));
        let key = PagerKey::Alert(id);
        Self::new(
            Notice { id, job: "gobblin".into(), topic: Topic::Test, key, time_ms, ..Notice::default() },
            serve_url,
        )
    }

    /// The most tasks that a message to such a channel lists.
    pub fn max_tasks(kind: ChannelKind) -> usize {
        match kind {
            // More would not fit in a mail.
            ChannelKind::Mail => 1500,
            ChannelKind::Webhook => 20,
            ChannelKind::Chat | ChannelKind::Pager | ChannelKind::Alertmanager => 0,
        }
    }

    /// How the last of the alerts has ended, if it tells of a recovery.
    pub fn resolution(&self) -> Option<&Resolution> {
        self.notice.topic.alerts().first()?.resolution.as_ref()
    }

    /// The titles of the messages that it stands for.
    pub fn gathered(&self) -> Vec<String> {
        let Topic::Burst { titles, .. } = &self.notice.topic else { return Vec::new() };
        let more = titles.len().saturating_sub(TITLES_SHOWN);
        let rest = (more > 0).then(|| format!("and {} more, which `gobblin alerts` lists", text::grouped(more as u64)));
        titles.iter().take(TITLES_SHOWN).cloned().chain(rest).collect()
    }

    /// Keeps `limit` of its tasks, the failed ones first.
    pub fn sort_tasks(&mut self, limit: usize) {
        self.tasks.sort_by_key(|task| (task.state != State::Failed, task.state.is_success()));
        self.tasks.truncate(limit);
    }

    /// The first of the alerts that are open, if it tells of any.
    fn trouble(&self) -> Option<&Alert> {
        self.notice.topic.alerts().first().filter(|_| self.notice.topic.is_trouble())
    }

    /// Whether its alerts are about more than one partition.
    fn is_of_several(&self) -> bool {
        let scopes = self.notice.topic.alerts().iter().map(|alert| &alert.scope).filter(|scope| !scope.is_job());
        BTreeSet::from_iter(scopes).len() > 1
    }

    /// The one partition that it is about.
    pub fn partition(&self) -> Option<&str> {
        match &self.notice.topic {
            Topic::Notification => self.notice.run.as_ref()?.partition.as_deref(),
            _ if self.is_of_several() => None,
            topic => topic.alerts().iter().find_map(Alert::partition).map(|name| &**name),
        }
    }

    /// The version of its run.
    pub fn version(&self) -> Option<Arc<str>> {
        let of_alert = self.trouble().and_then(|alert| alert.latest.version.clone());
        of_alert.or_else(|| version_of(self.notice.run.as_ref()?))
    }

    /// The version of the last good run, if that differs.
    pub fn good_version(&self) -> Option<&str> {
        self.trouble()?.latest.good_version.as_deref()
    }

    /// Whether it is shown in red.
    pub fn is_bad_news(&self) -> bool {
        self.notice.topic.is_trouble() || self.notice.run.as_ref().is_some_and(|run| run.state == State::Failed)
    }

    /// Why: the run's error, or each rule that it broke.
    pub fn cause(&self) -> Option<String> {
        let Notice { topic, run, .. } = &self.notice;
        let cause = match (self.trouble().map(|alert| &alert.kind), topic) {
            (Some(kind), _) if kind.is_of_delay() && run.is_some() => {
                let which = if *kind == Kind::Overdue { "that" } else { "its" };
                format!("{} The figures are those of {which} last run.", self.trouble()?.latest.cause)
            }
            (Some(_), _) => Vec::from_iter(topic.alerts().iter().map(|alert| self.cause_of(alert))).join("\n"),
            (None, Topic::Test) => "This is a test, sent by `gobblin doctor`.".into(),
            (None, Topic::Recovery(alerts)) => {
                let line = |alert: &Alert| {
                    let of = match &alert.scope {
                        Scope::Job => String::new(),
                        Scope::Partition(name) => format!(" of {name}"),
                        Scope::MorePartitions => " of further partitions".to_owned(),
                    };
                    Some(format!("The alert `{}`{of} is over. {}", alert.name(), alert.resolution.as_ref()?.describe()))
                };
                let error = run.as_ref().and_then(|run| run.error.clone());
                alerts.iter().filter_map(line).chain(error).collect::<Vec<_>>().join("\n")
            }
            (None, _) => run.as_ref()?.error.clone()?,
        };
        Some(cause).filter(|cause| !cause.trim().is_empty())
    }

    fn cause_of(&self, alert: &Alert) -> String {
        let cause = &alert.latest.cause;
        match &alert.latest.partition {
            Some(name) if self.is_of_several() || alert.scope == Scope::MorePartitions => {
                format!("{name}: {}", text::clip(cause.lines().next().unwrap_or_default(), BRIEF_CAUSE_BYTES))
            }
            _ => cause.clone(),
        }
    }

    /// Whether it tells of a run that has failed or is stuck, which its failures and its log may explain.
    pub fn needs_explanation(&self) -> bool {
        match self.trouble() {
            Some(alert) => alert.kind.is_of_ending() || alert.kind.is_of_running(),
            None => self.notice.topic == Topic::Notification && self.is_bad_news(),
        }
    }

    /// A line for each cause of the failed tasks. One task needs none, as the run's error names it.
    pub fn failures(&self) -> Vec<String> {
        let groups = &self.explanation.groups;
        let grouped: u64 = groups.iter().map(|group| group.count).sum();
        let Some(run) = self.notice.run.as_ref().filter(|_| grouped > 1) else { return Vec::new() };
        let mut lines = Vec::new();
        for group in groups {
            let errors = group.error_lines(usize::MAX).join("; ");
            let line = format!("{}: {errors} ({})", text::counted(group.count, "task"), group.names());
            lines.push(text::printable(&line).into_owned());
        }
        let others = (run.progress.tasks.failed + run.progress.tasks.cancelled).saturating_sub(grouped);
        if others > 0 {
            lines.push(format!("and {} more", text::grouped(others)));
        }
        lines
    }

    /// A heading and the last lines of the log, unless the cause has all of them.
    pub fn log(&self) -> Option<(String, Vec<String>)> {
        let Explanation { log, log_task, .. } = &self.explanation;
        let cause = self.cause().unwrap_or_default();
        if log.iter().all(|line| cause.contains(line.trim())) {
            return None;
        }
        let heading = match log_task {
            Some(task) => format!("The last lines of {}", text::clip(&text::printable(task), NAME_IN_SUBJECT)),
            None => "The last lines of the log".into(),
        };
        Some((heading, log.iter().map(|line| text::printable(line).into_owned()).collect()))
    }

    /// What a reader should know of how the message came about.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if let (Topic::Reminder(_), Some(alert)) = (&self.notice.topic, self.trouble()) {
            remarks.push(format!("This alert has been open since {}.", time(alert.opened_ms)));
        }
        if self.trouble().is_some_and(|alert| alert.scope == Scope::MorePartitions) {
            remarks.push(format!(
                "A job has up to {MAX_PARTITION_ALERTS} alerts of single partitions, and this one stands for the rest."
            ));
        }
        if self.notice.other_partitions > 0 {
            let count = text::counted(self.notice.other_partitions, "other partition");
            remarks.push(format!("Alerts are open for {count}, which `gobblin alerts` lists."));
        }
        if self.notice.dropped > 0 {
            let count = text::counted(self.notice.dropped, "earlier message");
            remarks.push(format!("{count} of this job had to be dropped, as too many were waiting."));
        }
        if self.ends_series {
            remarks.push("Ten jobs have sent such a message within a minute. Any more follow as one.".into());
        }
        if self.notice.lacks_history {
            let cause = self.history_error.as_deref().unwrap_or("history was out of reach");
            remarks.push(format!("Earlier runs were not considered: {cause}"));
        }
        remarks
    }

    /// The lines that end a mail's summary.
    pub fn footnotes(&self) -> Vec<String> {
        let mut notes = self.remarks();
        notes.push(format!("This email was sent from host: {}", ids::host()));
        notes
    }
}

#[cfg(feature = "http")]
impl Message {
    /// The name of its first alert, by which a pager tells it from the job's others.
    pub fn kind(&self) -> String {
        self.notice.topic.alerts().first().map_or("test".into(), Alert::name)
    }

    pub fn resolves(&self) -> bool {
        matches!(self.notice.topic, Topic::Recovery(_))
    }

    /// The cause, the failures, the log and the figures, as far as it has them. They hold no control character but newlines.
    pub fn paragraphs(&self) -> Vec<String> {
        let cause = self.cause().unwrap_or_default();
        let cause: Vec<_> = cause.lines().filter(|line| !line.trim().is_empty()).map(text::printable).collect();
        let rest = [self.figures(), self.remarks()].concat();
        let log = self.log().map(|(heading, lines)| format!("{heading}:\n{}", lines.join("\n"))).unwrap_or_default();
        let paragraphs =
            [cause.join("\n"), self.gathered().join("\n"), self.failures().join("\n"), log, rest.join("\n")];
        paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty()).collect()
    }
}
