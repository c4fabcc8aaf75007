//! Reads what release 0.1 stored of alerts, as rows that [`JobAlerts::merge`] takes in.
//!
//! That release worked open alerts out from runs. It kept a ledger for each job and channel, and for mail a record
//! of each mail and a file for each that was deferred.

use std::sync::Arc;

use gobblin_core::model::{JobId, MAIL_CHANNEL, RunRecord, State, version_1};
use gobblin_core::support::text::fingerprint;
use serde::Deserialize;

use crate::alert::{Alert, Kind, Occurrence, Reason, Resolution};
use crate::baseline::Figures;
use crate::channel::{ChannelState, Told};
use crate::delivery::{Attempts, Class, Delivery, Heard, MailReceipt, Status, Subject};
use crate::job::{JobAlerts, Storage};
use crate::notice::{ComposedMail, Envelope, Notice, PagerKey, Topic, shortened};
use crate::run::{RunTimes, TimedRun};

#[derive(Deserialize)]
struct OldAlert {
    kind: Kind,
    is_backfill: bool,
    run_id: Option<Arc<str>>,
    since_ms: i64,
    cause: String,
    failures: u64,
    is_lost: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OldTopic {
    Alert(Vec<OldAlert>),
    Reminder(Vec<OldAlert>),
    Recovery(Vec<OldAlert>),
    Retirement(Vec<OldAlert>),
    Notification,
}

#[derive(Deserialize)]
struct OldNotice {
    id: u64,
    topic: OldTopic,
    run: Option<Arc<RunRecord>>,
    usual: Option<Figures>,
    lacks_history: bool,
    time_ms: i64,
}

#[derive(Deserialize)]
struct Opened {
    alert: OldAlert,
    #[serde(alias = "until_ms")]
    told_ms: i64,
}

#[derive(Deserialize)]
struct Refusal {
    notice: OldNotice,
    reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ledger {
    open: Vec<Opened>,
    queued: Vec<u64>,
    waiting: Vec<OldNotice>,
    refused: Vec<Refusal>,
    unanswered: Vec<Opened>,
    failure: Option<String>,
}

#[derive(Deserialize)]
struct LedgerFile {
    job: JobId,
    has_history: bool,
    ledger: Ledger,
}

impl OldAlert {
    fn convert(self, job: &JobId, resolution: Option<Resolution>) -> Alert {
        let Self { kind, is_backfill, run_id, since_ms, cause, failures, is_lost } = self;
        let id = Occurrence::id_of(run_id.as_deref().unwrap_or(&job.name), &kind.name(is_backfill), is_lost, 0);
        let first =
            Occurrence { id, run_id, times: RunTimes::at(since_ms), since_ms, cause, is_lost, ..Occurrence::default() };
        Alert { unlisted: failures.saturating_sub(1), resolution, ..Alert::new(kind, is_backfill, first) }
    }
}

impl OldNotice {
    fn convert(self, job: &JobId) -> Notice {
        let Self { id, topic, run, usual, lacks_history, time_ms } = self;
        let run_id = run.as_ref().map(|run| run.id.clone());
        let convert = |alerts: Vec<OldAlert>, reason: Option<Reason>| {
            let resolution = reason.map(|reason| Resolution { time_ms, reason, run_id: run_id.clone(), note: None });
            alerts.into_iter().map(|alert| alert.convert(job, resolution.clone())).collect()
        };
        let reason = match run.as_ref().map(|run| run.state) {
            Some(State::Committed) => Reason::Succeeded,
            Some(State::Running) => Reason::Started,
            Some(_) => Reason::Ended,
            None => Reason::Withdrawn,
        };
        let topic = match topic {
            OldTopic::Alert(alerts) => Topic::Alert(convert(alerts, None)),
            OldTopic::Reminder(alerts) => Topic::Reminder(convert(alerts, None)),
            OldTopic::Recovery(alerts) => Topic::Recovery(convert(alerts, Some(reason))),
            OldTopic::Retirement(alerts) => Topic::Recovery(convert(alerts, Some(Reason::Retired))),
            OldTopic::Notification => Topic::Notification,
        };
        Notice { id, job: job.clone(), topic, run_id, run, usual, lacks_history, time_ms, ..Notice::default() }
    }
}

fn rows(job: JobId, has_history: bool) -> JobAlerts {
    JobAlerts::new(job, if has_history { Storage::Provisional } else { Storage::Local }, 0)
}

fn push(job: &mut JobAlerts, channel: &str, notice: Notice, status: Status, attempts: Attempts) {
    job.deliveries.push(Delivery {
        job: job.name.clone(),
        number: job.deliveries.len() as i64,
        channel: channel.to_owned(),
        id: notice.id,
        class: Class::of(&notice.topic),
        subject: Subject::of_notice(&notice),
        status,
        queued_ms: notice.time_ms,
        host: String::new(),
        audience: 0,
        attempts,
        notice: Some(Arc::new(notice)),
    });
}

fn convert_ledger(mut job: JobAlerts, channel: &str, ledger: Ledger) -> JobAlerts {
    let name = job.name.clone();
    let mut state = ChannelState { known: ledger.queued, ..ChannelState::default() };
    for Opened { alert, told_ms } in ledger.open {
        state.told.push(Told::new(&alert.convert(&name, None), PagerKey::Released, told_ms));
    }
    // Each of these may have reached a pager after its recovery.
    for Opened { alert, told_ms } in ledger.unanswered {
        let resolution = Resolution { time_ms: told_ms, reason: Reason::Ended, run_id: None, note: None };
        let alert = alert.convert(&name, Some(resolution));
        if state.told_of(&alert).is_none() && ledger.waiting.is_empty() {
            state.told.push(Told { is_refused: true, ..Told::new(&alert, PagerKey::Released, told_ms) });
        }
    }
    for Refusal { notice, reason } in ledger.refused {
        let attempts = Attempts { count: 1, failure: Some(reason), ..Attempts::default() };
        push(&mut job, channel, notice.convert(&name), Status::SetAside, attempts);
    }
    for notice in ledger.waiting {
        let attempts = Attempts { failure: ledger.failure.clone(), ..Attempts::default() };
        push(&mut job, channel, notice.convert(&name), Status::Waiting, attempts);
    }
    job.state.channels.insert(channel.to_owned(), state);
    job
}

/// A ledger from history.
pub fn ledger(job: &JobId, channel: &str, json: &str) -> serde_json::Result<JobAlerts> {
    Ok(convert_ledger(rows(job.clone(), true), channel, version_1::from_slice(json.as_bytes())?))
}

/// A ledger from `work.dir`.
pub fn ledger_file(channel: &str, json: &[u8]) -> serde_json::Result<JobAlerts> {
    let LedgerFile { job, has_history, ledger } = version_1::from_slice(json)?;
    Ok(convert_ledger(rows(job, has_history), channel, ledger))
}

/// Which mail it was.
#[derive(Clone, Deserialize)]
pub struct MailKey {
    pub job: JobId,
    pub run_id: Arc<str>,
    pub occasion: String,
    /// The name of an alert, `rule` for any `alert.when`, or `recovery` or `notification`.
    pub kind: String,
}

impl MailKey {
    fn mail_id(&self) -> String {
        format!("{}.{}", self.run_id, self.occasion)
    }

    fn is_of(&self, alert: &Alert) -> bool {
        self.kind == alert.name() || (self.kind == "rule" && matches!(alert.kind, Kind::Rule(_)))
    }

    /// The alert that the mail tells of, as far as its key says.
    fn alert(&self, run: Option<&RunRecord>, time_ms: i64) -> Option<Alert> {
        let (kind, is_backfill) = Kind::parse(&self.kind)?;
        let has_run = *self.run_id != gobblin_core::model::ids::no_run_id(&self.job);
        let old = OldAlert {
            is_backfill,
            run_id: has_run.then(|| self.run_id.clone()),
            since_ms: run.filter(|_| kind != Kind::Overdue).map_or(time_ms, RunRecord::last_ms),
            cause: run.and_then(|run| run.error.clone()).unwrap_or_default(),
            failures: 1,
            is_lost: self.occasion == "lost",
            kind,
        };
        Some(old.convert(&self.job, None))
    }
}

#[derive(Deserialize)]
struct Ticket {
    key: MailKey,
    has_history: bool,
}

#[derive(Deserialize)]
struct OldMail {
    from: String,
    to: Vec<String>,
    content: String,
}

#[derive(Deserialize)]
struct MailStatus {
    waiting: Vec<String>,
    reason: String,
    has_reached_someone: bool,
}

#[derive(Deserialize)]
struct DeferredMail {
    ticket: Ticket,
    subject: String,
    since_ms: i64,
    run: Option<Arc<RunRecord>>,
    mail: OldMail,
    status: MailStatus,
}

fn with_mail(key: &MailKey, has_history: bool, alert: Option<&Alert>, time_ms: i64) -> JobAlerts {
    let mut job = rows(key.job.clone(), has_history);
    let state = ChannelState {
        told: Vec::from_iter(alert.map(|alert| Told::new(alert, PagerKey::Released, time_ms))),
        known: [fingerprint(&key.mail_id())].into_iter().chain(alert.map(|alert| alert.latest.id)).collect(),
        ..ChannelState::default()
    };
    job.state.channels.insert(MAIL_CHANNEL.to_owned(), state);
    job
}

/// A file of `deferred-mail`. Its first line is the mail, and its last whole line says who is still waiting.
pub fn deferred_mail(bytes: &[u8]) -> serde_json::Result<JobAlerts> {
    let mut lines = bytes.split(|&byte| byte == b'\n');
    let DeferredMail { ticket, subject, since_ms, run, mail, status } =
        version_1::from_slice(lines.next().unwrap_or_default())?;
    let status = lines.rev().find_map(|line| serde_json::from_slice(line).ok()).unwrap_or(status);
    let key = &ticket.key;
    let alert = key.alert(run.as_deref(), since_ms);
    let mut job = with_mail(key, ticket.has_history, alert.as_ref(), since_ms);
    let composed = Some(ComposedMail { subject, content: mail.content });
    let notice = Notice {
        id: alert.as_ref().map_or(fingerprint(&key.mail_id()), |alert| alert.latest.id),
        job: key.job.clone(),
        topic: alert.map_or(Topic::Notification, |alert| Topic::Alert(vec![alert])),
        run: run.as_deref().map(shortened),
        time_ms: since_ms,
        envelope: Some(Envelope { from: mail.from, to: mail.to.join(", "), id: key.mail_id(), composed }),
        ..Notice::default()
    };
    let receipt = MailReceipt {
        has_reached_someone: status.has_reached_someone,
        deferred: status.waiting,
        deferrals: vec![status.reason.clone()],
        ..MailReceipt::default()
    };
    let attempts = Attempts { count: 1, failure: Some(status.reason), mail: Some(receipt), ..Attempts::default() };
    push(&mut job, MAIL_CHANNEL, notice, Status::Waiting, attempts);
    Ok(job)
}

#[derive(Deserialize)]
struct Unjudged {
    run: Arc<RunRecord>,
    since_ms: i64,
    mail: Option<(MailKey, bool)>,
}

/// A file of a run that waited for history. Its journal brings the run, so only a mail that it gave is news.
pub fn unjudged_run(json: &[u8]) -> serde_json::Result<Option<JobAlerts>> {
    let Unjudged { run, since_ms, mail } = version_1::from_slice(json)?;
    let Some((key, true)) = mail else { return Ok(None) };
    Ok(Some(with_mail(&key, true, key.alert(Some(&run), since_ms).as_ref(), since_ms)))
}

/// What history had on one mail.
pub struct MailRecord {
    pub key: MailKey,
    pub outcome: MailOutcome,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MailOutcome {
    Delivered {
        time_ms: i64,
    },
    Refused,
    Snoozed,
    /// It waits in a journal or a file, or fell in a quiet time.
    Unsent,
}

/// All that history had of a job, but for its ledgers.
#[derive(Default)]
pub struct StoredJob {
    /// In the order of their starts: its latest run, its running ones, and its latest failures and commits.
    pub runs: Vec<TimedRun>,
    /// How many failures since its last success are not among them.
    pub unlisted_failures: u64,
    /// The runs that were lost or failed by a worker, and that nobody has mailed of.
    pub unmailed: Vec<Arc<str>>,
    pub mails: Vec<MailRecord>,
    pub snoozed_until_ms: Option<i64>,
    pub retired_after_ms: Option<i64>,
    /// When `gobblin check` began to wait for its first run.
    pub awaited_since_ms: Option<i64>,
}

impl StoredJob {
    /// Opens the alerts that its runs leave open, in the rows of a job of which nothing is stored.
    pub fn convert(self, job: &mut JobAlerts) {
        let is_regular_commit = |run: &&TimedRun| run.record.state == State::Committed && !run.record.settings.backfill;
        let last = self.runs.iter().rfind(|run| !run.record.settings.backfill).map(|run| run.record.id.clone());
        for run in self.runs.iter().filter(|run| self.retired_after_ms < Some(run.times.start_ms)) {
            // Only the last run's rules held, and a cancellation raised nothing.
            let mut record = RunRecord::clone(&run.record);
            if record.state != State::Running && Some(&record.id) != last.as_ref() {
                record.settings = Arc::new(gobblin_core::model::JobSettings {
                    backfill: record.settings.backfill,
                    ..Default::default()
                });
            }
            let run = TimedRun { record: Arc::new(record), times: run.times };
            if run.record.state == State::Cancelled { job.note_run(&run) } else { job.observe(&run, &[]) }
        }
        if !job.has_run() {
            self.runs.iter().for_each(|run| job.note_run(run));
            job.state.retired_after_ms = self.retired_after_ms;
        }
        job.state.snoozed_until_ms = self.snoozed_until_ms;
        job.state.awaited_since_ms = job.last_run().map(|run| run.times.start_ms).or(self.awaited_since_ms);
        job.alerts.retain(|alert| alert.is_open() && !alert.kind.is_of_commit());
        job.state.resolved.clear();
        let max_failures = job.rules().max_failures.unwrap_or(1);
        for alert in job.alerts.iter_mut().filter(|alert| alert.kind == Kind::Failure && !alert.is_backfill) {
            alert.unlisted += self.unlisted_failures;
            alert.is_due = alert.count() >= max_failures.into();
        }
        (job.state.sampled, job.state.must_judge_last_commit) = (None, true);
        job.take_commits(&Vec::from_iter(self.runs.iter().rev().filter(is_regular_commit).cloned()));
        if job.rules().usual_by_weekday {
            job.state.sampled = None;
        }
        self.convert_mail(job);
    }

    fn convert_mail(&self, job: &mut JobAlerts) {
        let mut delivered = Vec::new();
        for MailRecord { key, outcome } in &self.mails {
            if let MailOutcome::Delivered { time_ms } = *outcome {
                delivered.push((time_ms, key));
            }
        }
        delivered.sort_by_key(|(time_ms, _)| *time_ms);
        let mut state = ChannelState::default();
        for (time_ms, key) in &delivered {
            state.remember(fingerprint(&key.mail_id()));
            let of_open = job.open().into_iter().filter(|alert| key.is_of(alert)).map(Alert::name);
            state
                .quiet_from_ms
                .extend(of_open.chain(key.alert(None, 0).map(|alert| alert.name())).map(|name| (name, *time_ms)));
        }
        for alert in job.open().into_iter().filter(|alert| alert.is_due && self.was_mailed(job, alert)) {
            let told_ms = state.quiet_from_ms.get(&alert.name()).copied().unwrap_or(alert.latest.since_ms);
            state.told.push(Told::new(alert, PagerKey::Released, told_ms));
        }
        let mut missed = None;
        for is_backfill in [false, true] {
            let is_alike =
                |key: &MailKey| key.kind != "notification" && key.kind.starts_with("backfill_") == is_backfill;
            let Some((time_ms, key)) = delivered.iter().rfind(|(_, key)| is_alike(key)) else { continue };
            let alert = key.alert(None, *time_ms).or_else(|| {
                let rule = MailKey { kind: "rule.when".into(), ..MailKey::clone(key) };
                rule.alert(None, *time_ms).filter(|_| key.kind == "rule")
            });
            let Some(mut alert) = alert else { continue };
            if alert.kind == Kind::Overdue && alert.latest.run_id == job.last_run().map(|run| run.id.clone()) {
                alert.latest.cause = "No run has started when one was expected.".into();
                missed = Some(with_mail(key, true, Some(&alert), *time_ms));
            } else if state.told.iter().all(|told| told.alert.is_backfill != is_backfill) {
                // The last mail was an alert, so the next success calls for a recovery, unless that has come already.
                let has_succeeded = job.state.last_success.as_ref().is_some_and(|run| run.times.start_ms > *time_ms);
                if !has_succeeded {
                    alert.resolution =
                        Some(Resolution { time_ms: *time_ms, reason: Reason::Ended, run_id: None, note: None });
                    state.told.push(Told::new(&alert, PagerKey::Released, *time_ms));
                }
            }
        }
        let recovery = delivered.iter().rfind(|(_, key)| key.kind == "recovery");
        if let Some(&(time_ms, _)) = recovery.filter(|_| state.told.is_empty()) {
            let subject = Subject { scope: None, kind: Kind::Failure, is_backfill: false, key: PagerKey::Released };
            state.heard.push(Heard { subject, is_trouble: false, began_ms: Some(time_ms), ended_ms: time_ms });
        }
        if !state.is_blank() {
            job.state.channels.insert(MAIL_CHANNEL.to_owned(), state);
        }
        job.pass_time(&Vec::from_iter(self.runs.iter().filter(|run| run.record.state == State::Running).cloned()));
        if let Some(missed) = missed {
            job.merge(&missed, MAIL_CHANNEL);
        }
    }

    /// Whether the mail on `alert` has gone, or is some journal's to send.
    fn was_mailed(&self, job: &JobAlerts, alert: &Alert) -> bool {
        let is_its = |run_id: &Arc<str>| alert.latest.is_of_run(run_id);
        let is_trouble = |key: &MailKey| key.is_of(alert) || (alert.kind.is_of_commit() && key.occasion == "committed");
        match self.mails.iter().find(|mail| is_its(&mail.key.run_id) && is_trouble(&mail.key)).map(|mail| mail.outcome)
        {
            _ if self.unmailed.iter().any(is_its) => false,
            Some(outcome) => outcome != MailOutcome::Snoozed,
            // A process that could not reach history has mailed these without leaving a record.
            None => matches!(alert.kind, Kind::Failure | Kind::FewRecords) && job.state.mail.is_some(),
        }
    }
}
