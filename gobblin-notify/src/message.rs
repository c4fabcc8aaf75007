//! What a message says, apart from its form.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gobblin_alerts::{
    Alert, Figures, Kind, MAX_PARTITION_ALERTS, Notice, PagerKey, Reason, Resolution, Scope, Topic, version_of,
};
use gobblin_core::model::report::{self, StageReport};
use gobblin_core::model::{ChannelKind, Explanation, RunRecord, State, TaskRecord, ids};
use gobblin_core::support::text;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

/// Mail programs show no more of a subject, and some servers refuse a long header.
const NAME_IN_SUBJECT: usize = 200;
/// So much of each cause is shown where a message tells of several partitions.
const BRIEF_CAUSE_BYTES: usize = 200;
const STAGES_SHOWN: usize = 12;
/// With these, the mail on a burst stays under its cap.
const TITLES_SHOWN: usize = 300;
/// Every service takes a link of this length beside its texts.
const MAX_LINK_LEN: usize = 1000;
/// What would end a link early in some chat.
const UNSAFE_IN_LINK: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'|').add(b'`').add(b'\\').add(b'@');
const UNSAFE_IN_PART: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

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

/// One line of the summary.
pub struct Fact {
    pub label: &'static str,
    pub value: String,
    pub usual: Option<String>,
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

/// A line for each stage. Of many, those that did not succeed are shown first.
fn stage_facts(run: &Arc<RunRecord>) -> Vec<Fact> {
    let report = report::without_tasks(run.clone());
    let mut stages: Vec<_> = report.stages().iter().collect();
    if stages.len() > STAGES_SHOWN {
        stages.sort_by_key(|stage| stage.state().is_success());
    }
    let line = |stage: &StageReport| {
        let attempt = if stage.attempt() > 1 { format!(", attempt {}", stage.attempt()) } else { String::new() };
        let name = text::printable(stage.name());
        let records = text::counted(stage.records(), "record");
        let duration = text::duration(stage.duration());
        format!("{}: {}, {records} in {duration}{attempt}", text::clip(&name, NAME_IN_SUBJECT), stage.state())
    };
    let mut lines: Vec<_> = stages.iter().take(STAGES_SHOWN).map(|stage| line(stage)).collect();
    if stages.len() > STAGES_SHOWN {
        lines.push(format!("and {} more", stages.len() - STAGES_SHOWN));
    }
    lines.into_iter().map(|value| Fact { label: "Stage", value, usual: None }).collect()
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

    /// The titles of the messages that it stands for.
    pub fn gathered(&self) -> Vec<String> {
        let Topic::Burst { titles, .. } = &self.notice.topic else { return Vec::new() };
        let more = titles.len().saturating_sub(TITLES_SHOWN);
        let rest = (more > 0).then(|| format!("and {} more, which `gobblin alerts` lists", text::grouped(more as u64)));
        titles.iter().take(TITLES_SHOWN).cloned().chain(rest).collect()
    }

    /// What a mail's summary starts with.
    pub fn first_sentence(&self) -> String {
        match self.notice.topic {
            Topic::Burst { .. } => format!("{}.", self.headline()),
            _ => format!("Job {} {}.", self.notice.job, self.headline()),
        }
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

    fn name(&self) -> String {
        text::clip(&self.notice.job.printable(), NAME_IN_SUBJECT).into_owned()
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

    /// The version of its run.
    pub fn version(&self) -> Option<Arc<str>> {
        let of_alert = self.trouble().and_then(|alert| alert.latest.version.clone());
        of_alert.or_else(|| version_of(self.notice.run.as_ref()?))
    }

    /// The version of the last good run, if that differs.
    pub fn good_version(&self) -> Option<&str> {
        self.trouble()?.latest.good_version.as_deref()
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
                format!("{} What follows tells of {which} last run.", self.trouble()?.latest.cause)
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

    pub fn facts(&self) -> Vec<Fact> {
        let plain = |label, value| Fact { label, value, usual: None };
        let mut facts = Vec::new();
        let labels = &self.notice.job.labels;
        facts.extend((!labels.is_empty()).then(|| plain("Labels", labels.to_string())));
        let of_run = self.notice.run.as_ref().and_then(|run| run.partition.as_deref());
        facts.extend(of_run.or(self.partition()).map(|name| plain("Partition", name.to_owned())));
        let version = match (self.version(), self.good_version()) {
            (Some(version), Some(good)) => Some(format!("{version}, and the last good run had {good}")),
            (None, Some(good)) => Some(format!("unknown, and the last good run had {good}")),
            (version, None) => version.map(|version| version.to_string()),
        };
        facts.extend(version.map(|version| plain("Version", version)));
        let Some(run) = &self.notice.run else { return facts };
        let figure = |label, value, of: fn(Figures) -> u64, show: fn(u64) -> String| Fact {
            label,
            value: show(value),
            usual: self.notice.usual.map(of).map(show),
        };
        let mut records = figure("Records", run.progress.counts.records, |usual| usual.records, text::grouped);
        records.value += &run.progress.sum_note(|counts| counts.records);
        let mut bytes = figure("Bytes", run.progress.counts.bytes, |usual| usual.bytes, text::size);
        bytes.value += &run.progress.sum_note(|counts| counts.bytes);
        let duration = figure("Duration", run.progress.duration_ms, |usual| usual.duration_ms, text::milliseconds);
        facts.extend(stage_facts(run));
        facts.extend([records, bytes, duration]);
        facts.extend([
            plain("Tasks", run.progress.task_outcomes()),
            plain("Started", time(run.start_ms)),
            plain("Host", run.host.clone()),
            plain("Run", run.id.to_string()),
        ]);
        facts.extend(run.trace_id.clone().map(|id| plain("Trace", id)));
        facts
    }

    /// A line for each of [`Self::facts`].
    pub fn figures(&self) -> Vec<String> {
        let line = |Fact { label, value, usual }| {
            let usual = usual.map(|usual| format!(" (usually {usual})")).unwrap_or_default();
            format!("{label}: {}{usual}", text::printable(&value))
        };
        self.facts().into_iter().map(line).collect()
    }

    /// The page of the run or the job under `serve.url`.
    pub fn page_url(&self) -> Option<String> {
        let base = self.serve_url.as_ref()?;
        let is_of_delay = self.trouble().is_some_and(|alert| alert.kind.is_of_delay());
        Some(match self.notice.run.as_ref().map(|run| &run.id).or(self.notice.run_id.as_ref()) {
            _ if matches!(self.notice.topic, Topic::Test | Topic::Burst { .. }) => format!("{base}/"),
            Some(id) if !is_of_delay => format!("{base}/runs/{}", utf8_percent_encode(id, UNSAFE_IN_PART)),
            _ => {
                let encoded = |text| utf8_percent_encode(text, UNSAFE_IN_PART);
                let job = &self.notice.job;
                let labels =
                    job.labels.iter().map(|(key, value)| format!("&label={}%3D{}", encoded(key), encoded(value)));
                format!("{base}/job?name={}{}", encoded(&job.name), String::from_iter(labels))
            }
        })
    }

    pub fn tracking_url(&self) -> Option<String> {
        self.notice.run.as_ref()?.tracking_url()
    }

    pub fn link_label(&self) -> &'static str {
        if self.page_url().is_some_and(|url| url.contains("/runs/")) {
            "Open the run's page"
        } else if matches!(self.notice.topic, Topic::Burst { .. }) {
            "Open the list of jobs"
        } else {
            "Open the job's page"
        }
    }

    /// The one link of a short message.
    pub fn link(&self) -> Option<String> {
        let own = self.tracking_url().filter(|url| text::is_web_address(url));
        let links = self.page_url().into_iter().chain(own);
        links.map(|link| utf8_percent_encode(&link, UNSAFE_IN_LINK).to_string()).find(|link| link.len() <= MAX_LINK_LEN)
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
