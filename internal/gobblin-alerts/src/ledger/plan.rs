//! Queues the messages that bring a channel up to date with a job's open alerts.

use std::sync::Arc;

use super::{LEASE_MS, Ledger, MAX_WAITING};
use crate::alert::{Alert, Kind};
use crate::facts::JobFacts;
use crate::judge::open_alerts;
use crate::notice::{Notice, Topic};
use gobblin_core::model::{Progress, RunRecord, State, Workers};
use gobblin_core::settings::{ChannelSettings, ChannelType, Subscription};
use gobblin_core::support::text::{self, fingerprint};

/// A waiting message keeps only so much of its run's properties and warnings.
const TEXTS_KEPT: usize = 50;
const TEXT_BYTES: usize = 300;

/// How much of a job is reviewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The news of its first listed run. The facts end with that run, which may be long past.
    Run,
    /// The alerts that have resolved by now.
    Recoveries,
    /// All that is owed by now, reminders too.
    Everything,
}

/// The id of the first message on this occasion of `alert`.
fn id_of(job: &JobFacts, alert: &Alert) -> u64 {
    let run_id = alert.run_id.as_deref().unwrap_or(&job.name);
    // A run may stall several times, and may be lost before it fails.
    let stall = job.run(run_id).and_then(|run| run.record.as_ref()?.progress.stalled_since_ms);
    let stall = stall.filter(|_| alert.kind == Kind::Stalled);
    fingerprint(&format!("{run_id} {} {} {}", alert.name(), alert.is_lost, stall.unwrap_or_default()))
}

impl Ledger {
    /// Queues what `channel` is owed. Returns false, and does nothing, if too much waits already.
    pub fn plan(&mut self, channel: &ChannelSettings, job: &JobFacts, scope: Scope) -> bool {
        if self.waiting.len() >= MAX_WAITING {
            return false;
        }
        // Only a pager keeps an alert open that has come after its recovery, and it takes a second recovery in silence.
        if channel.service.is_pager() {
            self.reopen_unanswered(job.now_ms);
        } else {
            self.unanswered.clear();
        }
        let subject = job.runs.first().filter(|_| scope == Scope::Run);
        let open = open_alerts(job, subject.map_or(job.now_ms, |run| run.end_ms));
        let mut plan = Plan { ledger: self, channel, job, has_news: false };
        let may_tell = !job.is_snoozed() && job.rules.go_to(&channel.name);
        if may_tell {
            plan.raise(&open, scope);
        }
        // A pager that is told of a recovery wakes nobody.
        if !job.is_snoozed() || channel.service.is_pager() {
            plan.resolve(&open, scope);
        }
        if scope == Scope::Everything && !plan.has_news {
            plan.remind(&open, may_tell);
        }
        if may_tell && scope == Scope::Run {
            plan.notify();
        }
        true
    }
}

struct Plan<'a> {
    ledger: &'a mut Ledger,
    channel: &'a ChannelSettings,
    job: &'a JobFacts,
    /// Whether an alert or a recovery has been queued.
    has_news: bool,
}

impl Plan<'_> {
    /// Whether the channel is read by people, who want one message for one event, and not one for each alert.
    fn is_chat(&self) -> bool {
        !self.channel.service.is_pager() && self.channel.service != ChannelType::Webhook
    }

    fn queue(&mut self, wanted_as: Subscription, id: u64, topic: Topic, run_id: Option<&str>) {
        // The same news may be due twice, as when a run is lost, resumes and is lost again.
        let is_repeat = self.ledger.queued.contains(&id);
        let id =
            if is_repeat { fingerprint(&format!("{id} {} {}", self.job.now_ms, self.ledger.revision)) } else { id };
        let mut notice = Notice::new(id, topic, self.job, run_id);
        // Reminders are not remembered, as they would soon push all else out.
        if !matches!(notice.topic, Topic::Reminder(_)) {
            self.ledger.remember(id);
        }
        self.ledger.apply(&notice);
        if self.channel.on.contains(&wanted_as) {
            notice.run = notice.run.as_deref().map(shortened);
            self.has_news |= !matches!(notice.topic, Topic::Reminder(_));
            self.ledger.waiting.push(notice);
        }
    }

    /// Queues one message for each alert, or in a chat for each run.
    fn queue_alerts(&mut self, alerts: Vec<Alert>, topic: fn(Vec<Alert>) -> Topic) {
        let is_chat = self.is_chat();
        let is_one_event = |a: &Alert, b: &Alert| is_chat && a.kind.is_of_commit() && b.kind.is_of_commit();
        for group in alerts.chunk_by(is_one_event) {
            let ids: Vec<_> = group.iter().map(|alert| id_of(self.job, alert)).collect();
            self.queue(Subscription::Alert, ids[0], topic(group.to_vec()), group[0].run_id.as_deref());
            for id in ids {
                self.ledger.remember(id);
            }
        }
    }

    fn raise(&mut self, open: &[Alert], scope: Scope) {
        let is_owed = |alert: &&Alert| {
            let is_new = !self.ledger.queued.contains(&id_of(self.job, alert));
            match scope {
                // Only `gobblin check` says that a job has not run.
                Scope::Run => is_new && alert.kind != Kind::Overdue && alert.is_of_run(&self.job.runs[0].id),
                Scope::Recoveries => false,
                Scope::Everything => is_new || self.ledger.open().all(|told| !told.is_same_kind(alert)),
            }
        };
        let owed = open.iter().filter(|alert| alert.is_due).filter(is_owed).cloned().collect();
        self.queue_alerts(owed, Topic::Alert);
    }

    /// Whether the facts reach far enough to show that `alert` is no longer open.
    fn knows_fate_of(&self, alert: &Alert, scope: Scope) -> bool {
        let job = self.job;
        let stored = alert.run_id.as_deref().and_then(|id| job.run(id));
        if let Some(run) = stored.filter(|run| run.state == State::Running) {
            let has_resumed = alert.is_lost && run.end_ms > alert.since_ms;
            // The ending was told before history had it.
            if alert.kind.is_of_commit() || (alert.kind == Kind::Failure && !has_resumed) {
                return job.is_retired() || job.is_disabled;
            }
        }
        let is_listed = stored.is_some();
        let has_later_success = job
            .runs
            .iter()
            .any(|run| run.is_success() && run.is_backfill == alert.is_backfill && run.start_ms >= alert.since_ms);
        match job.runs.first() {
            Some(run) if scope == Scope::Run => {
                let is_alike = run.state != State::Running && run.is_backfill == alert.is_backfill;
                if alert.is_of_run(&run.id) {
                    is_alike && alert.kind.is_of_running()
                } else {
                    // With history out of reach, a rule that seems to hold no more may only lack its baseline.
                    let lacks_history = job.is_partial && run.record.as_ref().is_some_and(|run| run.settings.history);
                    is_alike && !lacks_history && (is_listed || has_later_success)
                }
            }
            // A failure that was sent while history was down may not have been stored yet.
            _ => is_listed || has_later_success || alert.kind != Kind::Failure || job.is_retired() || job.is_disabled,
        }
    }

    fn resolve(&mut self, open: &[Alert], scope: Scope) {
        let has_resolved =
            |told: &&Alert| open.iter().all(|alert| !alert.is_same_kind(told)) && self.knows_fate_of(told, scope);
        let resolved: Vec<_> = self.ledger.open().filter(has_resolved).cloned().collect();
        if !self.is_chat() {
            return resolved.into_iter().for_each(|alert| self.queue_recovery(vec![alert]));
        }
        for is_backfill in [false, true] {
            let alike: Vec<_> = resolved.iter().filter(|alert| alert.is_backfill == is_backfill).cloned().collect();
            // People hear of a recovery only when the job is well again.
            if self.ledger.open().filter(|told| told.is_backfill == is_backfill).count() > alike.len() {
                alike.iter().for_each(|alert| self.ledger.note_resolved(alert));
            } else if !alike.is_empty() {
                self.queue_recovery(alike);
            }
        }
    }

    fn queue_recovery(&mut self, alerts: Vec<Alert>) {
        let job = self.job;
        let mut alike = job.runs.iter().filter(|run| run.is_backfill == alerts[0].is_backfill);
        let needs_success = alerts.iter().any(|alert| alert.kind == Kind::Failure || alert.kind.is_of_commit());
        let run = alike.clone().find(|run| needs_success && run.is_success()).or(alike.next());
        let run_id = run.map(|run| &*run.id);
        let id = fingerprint(&format!("{} resolves {}", run_id.unwrap_or(&job.name), alerts[0].name()));
        let topic =
            if job.is_retired() || job.is_disabled { Topic::Retirement(alerts) } else { Topic::Recovery(alerts) };
        self.queue(Subscription::Recovery, id, topic, run_id);
    }

    fn remind(&mut self, open: &[Alert], may_tell: bool) {
        // Alertmanager forgets its alerts when it restarts, and sees to reminders and silences by itself.
        let every_ms = match self.job.rules.remind_every {
            _ if self.channel.service == ChannelType::Alertmanager => 0,
            Some(every) if may_tell => every.as_millis() as i64,
            _ => return,
        };
        let now_ms = self.job.now_ms;
        let is_due = |alert: &&Alert| {
            let told = self.ledger.open.iter().find(|told| told.alert.is_same_kind(alert));
            // A time from a clock that was ahead must hold nothing back.
            told.is_some_and(|told| now_ms - told.told_ms >= every_ms || told.told_ms > now_ms + LEASE_MS)
        };
        if self.ledger.waiting.is_empty() {
            let due = open.iter().filter(|alert| alert.is_due).filter(is_due).cloned().collect();
            self.queue_alerts(due, Topic::Reminder);
        }
    }

    /// An ending gives a notification if it gives no other message.
    fn notify(&mut self) {
        let run = &self.job.runs[0];
        let is_lost = run.record.as_ref().is_some_and(|record| record.lost);
        let id = fingerprint(&format!("{} ends {} {is_lost}", run.id, run.state));
        let is_wanted = run.state != State::Running && self.channel.on.contains(&Subscription::Notification);
        if !is_wanted || self.ledger.queued.contains(&id) {
            return;
        }
        if !self.has_news {
            self.queue(Subscription::Notification, id, Topic::Notification, Some(&run.id));
        }
        self.ledger.remember(id);
    }
}

/// `run` without what no message shows.
fn shortened(run: &RunRecord) -> Arc<RunRecord> {
    let mut run = RunRecord { span: None, ..run.clone() };
    run.shorten(TEXTS_KEPT, TEXT_BYTES);
    run.error = run.error.map(|error| text::clip(&error, 10 * TEXT_BYTES).into_owned());
    for stage in &mut run.progress.stages {
        stage.properties.clear();
        stage.earlier.clear();
        for error in [&mut stage.own_error, &mut stage.task_cause].into_iter().flatten() {
            *error = text::clip(error, TEXT_BYTES).into_owned();
        }
    }
    if let Some(sharing) = &mut run.sharing {
        sharing.error = None;
        sharing.progress = Progress::default();
        sharing.warnings.clear();
        sharing.workers = Workers { count: sharing.workers.count, ..Workers::default() };
    }
    Arc::new(run)
}
