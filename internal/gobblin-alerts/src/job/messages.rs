//! Queues the messages that bring each channel up to date with a job's alerts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gobblin_core::model::{AlertRules, ChannelKind, JobId, RunRecord, State, Subscriber, TaskRecord, ids};
use gobblin_core::support::text::fingerprint;

use super::rows::{JobAlerts, Storage};
use crate::alert::{Alert, Kind, Reason, Scope};
use crate::baseline::Figures;
use crate::channel::{ChannelState, Told};
use crate::delivery::{Attempts, Class, Delivery, Owed, Status, Subject};
use crate::heard::LastWord;
use crate::notice::{Envelope, Notice, PagerKey, Topic, shortened, shortened_task};

/// With no quiet time set, a chat gets this many messages on one open alert in a row, and then a pause.
const MAX_STREAK: u32 = 3;
const STREAK_PAUSE_MS: i64 = 60_000;
/// Once people have been told of so many partitions within the pause, they get the rest as one message after it.
const MAX_PARTITIONS_IN_A_ROW: usize = 10;
/// The most that wait for one job and channel. A file is rewritten whole, so it holds fewer.
const MAX_WAITING: usize = 1000;
const MAX_WAITING_IN_FILE: usize = 100;
const MAX_TASKS_IN_FILE: usize = 20;

/// What has brought about a change.
#[derive(Clone, Copy, Default)]
pub(super) struct Cause<'a> {
    pub run: Option<&'a Arc<RunRecord>>,
    pub usual: Option<Figures>,
    /// Whether a later success has made good whatever that run raises.
    pub is_late: bool,
    pub reminds: bool,
    /// Whether to queue what a snooze or a quiet time holds, too.
    pub ignores_holds: bool,
}

impl JobAlerts {
    /// Queues what `subscribers` are owed by now, but for reminders.
    pub fn catch_up(&mut self, subscribers: &[Subscriber]) {
        self.plan(subscribers, Cause::default());
    }

    /// The messages that `subscribers` will be owed once nothing holds them, unless the alerts change first.
    pub fn unqueued(&self, subscribers: &[Subscriber]) -> Vec<Delivery> {
        let mut copy = Self { deliveries: Vec::new(), ..self.clone() };
        copy.plan(subscribers, Cause { ignores_holds: true, ..Cause::default() });
        copy.deliveries
    }

    /// When the quiet time ends that holds a message to this channel, if one does.
    pub fn held_until_ms(&self, channel: &str) -> Option<i64> {
        let state = self.state.channels.get(channel)?;
        let quiet = quiet_time(state.subscriber.as_ref()?, &self.rules());
        let is_untold = |alert: &Alert| {
            !state.known.contains(&alert.latest.id)
                || state.told.iter().any(|told| told.is_overtaken && told.alert.has_name_of(alert))
        };
        let untold = self.open().into_iter().filter(|alert| alert.is_due && is_untold(alert));
        untold.filter_map(|alert| held_until_ms(state, alert, quiet)).filter(|until_ms| *until_ms > self.now_ms).min()
    }

    /// What each channel has waiting or held.
    pub fn owed(&self) -> Vec<Owed> {
        let mut owed = Vec::new();
        for channel in self.state.channels.keys() {
            let has_waiting =
                self.deliveries.iter().any(|row| row.channel == *channel && row.status == Status::Waiting);
            let waits = has_waiting
                .then_some(0)
                .into_iter()
                .chain(self.held_until_ms(channel).map(|until_ms| until_ms - self.now_ms));
            owed.extend(waits.map(|in_ms| Owed { job: self.name.clone(), channel: channel.clone(), in_ms }));
        }
        owed
    }

    /// As [`Self::catch_up`], for one channel as it was last set up.
    pub fn catch_up_channel(&mut self, name: &str) {
        let subscriber = self.state.channels.get(name).and_then(|channel| channel.subscriber.clone());
        self.catch_up(subscriber.as_slice());
    }

    /// Gives the waiting messages on a run its first tasks, for a store that has no others.
    pub fn attach_tasks(&mut self, run_id: &str, tasks: &[Arc<TaskRecord>]) {
        let mut listed: Vec<_> = tasks.iter().collect();
        listed.sort_by_key(|task| (task.state != State::Failed, task.state.is_success()));
        listed.truncate(MAX_TASKS_IN_FILE);
        for notice in self.deliveries.iter_mut().filter_map(|delivery| delivery.notice.as_mut()) {
            let has_ended = notice.run.as_ref().is_some_and(|run| &*run.id == run_id && run.state != State::Running);
            if has_ended && notice.tasks.is_empty() {
                Arc::make_mut(notice).tasks = listed.iter().map(|task| shortened_task(task)).collect();
            }
        }
    }

    /// New alerts go to `subscribers`. A recovery goes to whoever was told of the alert.
    pub(super) fn plan(&mut self, subscribers: &[Subscriber], cause: Cause<'_>) {
        if subscribers.is_empty() && self.state.channels.is_empty() {
            return;
        }
        let rules = self.rules();
        let mut channels = std::mem::take(&mut self.state.channels);
        for subscriber in subscribers {
            channels.entry(subscriber.name.clone()).or_default().subscriber = Some(subscriber.clone());
        }
        let is_snoozed = self.snoozed_until_ms().is_some() && !cause.ignores_holds;
        for (name, channel) in &mut channels {
            let Some(subscriber) = channel.subscriber.clone() else { continue };
            let is_addressed = subscribers.iter().any(|subscriber| subscriber.name == *name) && rules.go_to(name);
            let may_tell = is_addressed && !is_snoozed && !self.state.is_disabled;
            let mut plan = Plan { job: self, channel, subscriber: &subscriber, rules: &rules, cause, has_news: false };
            if may_tell {
                plan.raise();
            }
            // A pager that is told of a recovery wakes nobody.
            if !is_snoozed || subscriber.kind.is_pager() {
                plan.recover();
            }
            if cause.reminds && is_addressed && !plan.has_news {
                plan.remind(may_tell);
            }
            if may_tell {
                plan.notify();
            }
        }
        channels.retain(|name, channel| {
            !channel.is_blank() || self.deliveries.iter().any(|delivery| delivery.channel == *name)
        });
        self.state.channels = channels;
    }

    /// Adds a message behind the others. If too many wait, the oldest that nothing depends on is dropped.
    pub(super) fn enqueue(
        &mut self,
        name: &str,
        channel: &mut ChannelState,
        mut notice: Notice,
        mut attempts: Attempts,
    ) {
        let limit = if self.storage == Storage::History { MAX_WAITING } else { MAX_WAITING_IN_FILE };
        let is_unsent = |delivery: &Delivery| delivery.channel == name && delivery.status != Status::Sent;
        if self.deliveries.iter().filter(|delivery| is_unsent(delivery)).count() >= limit {
            // A recovery to a machine closes what is open there, so any other message gives way first.
            let can_go = |delivery: &Delivery| channel.is_read_by_people() || delivery.class != Class::Recovery;
            let oldest = self.deliveries.iter().position(|delivery| is_unsent(delivery) && can_go(delivery));
            if let Some(at) = oldest.or_else(|| self.deliveries.iter().rposition(is_unsent)) {
                self.deliveries.remove(at);
                channel.dropped += 1;
            }
        }
        let subject = Subject::of_notice(&notice);
        if let Some(subject) = &subject {
            // The repeat of an earlier message would come after this one.
            let is_repeat = |row: &Delivery| row.attempts.repeat_at_ms.is_some() && row.attempts.claimed_ms.is_none();
            self.deliveries.retain(|row| !(row.channel == name && is_repeat(row) && channel.is_about(row, subject)));
            if matches!(notice.topic, Topic::Recovery(_)) && attempts.mail.is_none() {
                attempts.mail = channel.recipients_without_recovery(subject, name, &self.deliveries);
            }
        }
        notice.dropped = channel.dropped;
        self.state.last_number += 1;
        self.deliveries.push(Delivery {
            job: self.name.clone(),
            number: self.state.last_number,
            channel: name.to_owned(),
            id: notice.id,
            class: Class::of(&notice.topic),
            subject,
            status: Status::Waiting,
            queued_ms: self.now_ms,
            host: notice.run.as_ref().map(|run| run.host.clone()).unwrap_or_default(),
            audience: notice.envelope.as_ref().map_or(0, |mail| fingerprint(&format!("{} {}", mail.from, mail.to))),
            attempts,
            notice: Some(Arc::new(notice)),
        });
    }
}

fn quiet_time(subscriber: &Subscriber, rules: &AlertRules) -> Option<Duration> {
    let of_mail = subscriber.mail.as_ref().map(|mail| mail.repeat_interval).filter(|interval| !interval.is_zero());
    of_mail.or(rules.repeat_interval)
}

fn held_until_ms(channel: &ChannelState, alert: &Alert, quiet: Option<Duration>) -> Option<i64> {
    if let Some(quiet) = quiet {
        return Some(channel.quiet_from_ms.get(&alert.name())?.saturating_add_unsigned(quiet.as_millis() as u64));
    }
    let is_new = channel.told.iter().all(|told| !(told.alert.is_open() && told.alert.has_name_of(alert)));
    if is_new && !alert.scope.is_job() && channel.is_read_by_people() {
        let mut times =
            Vec::from_iter(channel.told.iter().filter(|told| !told.alert.scope.is_job()).map(|told| told.told_ms));
        times.sort_unstable();
        return times.iter().nth_back(MAX_PARTITIONS_IN_A_ROW - 1).map(|told_ms| told_ms + STREAK_PAUSE_MS);
    }
    // Only repeats are held by default, so the chat's last message is true even if nobody comes to send them.
    let is_chat = channel.subscriber.as_ref()?.kind == ChannelKind::Chat;
    let told = channel.told.iter().find(|told| told.alert.is_open() && told.alert.has_name_of(alert))?;
    (is_chat && told.streak >= MAX_STREAK && !told.is_overtaken).then_some(told.told_ms + STREAK_PAUSE_MS)
}

/// The id of the message that resolves `alert` under `key`.
fn recovery_id(job: &JobId, alert: &Alert, key: PagerKey) -> u64 {
    match key {
        PagerKey::Alert(id) => fingerprint(&format!("{id} resolves")),
        PagerKey::Released => fingerprint(&format!("{job} {} resolves", alert.name())),
    }
}

/// The word for a run's ending or alarm in a `Message-ID`.
fn mail_occasion(topic: &Topic, run: Option<&RunRecord>) -> &'static str {
    let trouble = topic.alerts().first().filter(|_| topic.is_trouble());
    match (trouble.map(|alert| &alert.kind), run.map(|run| run.state)) {
        (Some(Kind::Overdue), _) => "overdue",
        (Some(Kind::Deadline), _) => "deadline",
        (Some(Kind::Stale), _) => "stale",
        (Some(Kind::Upstream), _) => "upstream",
        (Some(Kind::TooLong), _) => "duration",
        (Some(Kind::Stalled), _) => "stall",
        (Some(Kind::Failure), _) if trouble.is_some_and(|alert| alert.latest.is_lost) => "lost",
        (None, Some(State::Failed)) if run.is_some_and(|run| run.lost) => "lost",
        (Some(Kind::Failure), _) | (None, Some(State::Failed)) => "failed",
        (Some(Kind::Cancelled), _) | (None, Some(State::Cancelled)) => "cancelled",
        _ => "committed",
    }
}

struct Plan<'a> {
    job: &'a mut JobAlerts,
    channel: &'a mut ChannelState,
    subscriber: &'a Subscriber,
    rules: &'a AlertRules,
    cause: Cause<'a>,
    /// Whether an alert or a recovery has been queued.
    has_news: bool,
}

impl Plan<'_> {
    fn queue(&mut self, id: u64, topic: Topic, key: PagerKey, run_id: Option<Arc<str>>) {
        let run = self.cause.run.filter(|run| run_id.as_ref() == Some(&run.id));
        let of_alert = topic.alerts().first().filter(|_| topic.is_trouble()).and_then(|alert| alert.usual);
        let envelope = self.subscriber.mail.as_ref().map(|mail| {
            let subject = run_id.as_deref().map_or_else(|| ids::no_run_id(&self.job.name), str::to_owned);
            let mut mail_id = format!("{subject}.{}", mail_occasion(&topic, run.map(|run| &**run)));
            // Mail programs hide a second mail with the same id.
            if matches!(topic, Topic::Reminder(_)) || self.channel.known.contains(&fingerprint(&mail_id)) {
                mail_id = format!("{mail_id}.{id:016x}");
            } else {
                self.channel.remember(fingerprint(&mail_id));
            }
            Envelope { from: mail.from.clone(), to: mail.to.clone(), id: mail_id, composed: None }
        });
        let other_partitions = self.job.other_open_partitions(topic.alerts());
        let is_of_part = other_partitions > 0 || topic.alerts().iter().any(|alert| !alert.scope.is_job());
        let notice = Notice {
            other_partitions,
            is_partial: is_of_part && matches!(topic, Topic::Recovery(_)) && !self.job.open().is_empty(),
            id,
            job: self.job.name.clone(),
            key,
            run_id,
            run: run.map(|run| shortened(run)),
            usual: of_alert.or(run.and(self.cause.usual)),
            lacks_history: self.job.storage == Storage::Provisional,
            time_ms: self.job.now_ms,
            envelope,
            topic,
            ..Notice::default()
        };
        self.job.enqueue(&self.subscriber.name, self.channel, notice, Attempts::default());
    }

    /// People want one message for the rules that one run has broken, or for many partitions. Machines want one for each.
    fn queue_trouble(&mut self, alerts: &[Alert], topic: fn(Vec<Alert>) -> Topic, id_of: impl Fn(&Alert) -> u64) {
        let is_for_people = self.subscriber.kind.is_read_by_people();
        let is_one_event = |a: &Alert, b: &Alert| {
            let are_rules = a.kind.is_of_commit() && b.kind.is_of_commit();
            let are_alike = are_rules || a.name() == b.name();
            let are_partitions = matches!((&a.scope, &b.scope), (Scope::Partition(_), Scope::Partition(_)));
            is_for_people && ((are_rules && a.latest.run_id == b.latest.run_id) || (are_alike && are_partitions))
        };
        for group in alerts.chunk_by(is_one_event) {
            let first = &group[0];
            let key = self.channel.told_of(first).and_then(|told| told.keys.first().copied()).unwrap_or_default();
            self.queue(id_of(first), topic(group.to_vec()), key, first.latest.run_id.clone());
        }
    }

    fn due_alerts(&self) -> Vec<Alert> {
        self.job.open().into_iter().filter(|alert| alert.is_due).map(Alert::summary).collect()
    }

    fn raise(&mut self) {
        if !self.subscriber.alerts && self.subscriber.kind == ChannelKind::Mail {
            return;
        }
        let quiet = quiet_time(self.subscriber, self.rules);
        let now_ms = self.job.now_ms;
        let mut owed = self.due_alerts();
        owed.retain(|alert| {
            let is_held = held_until_ms(self.channel, alert, quiet).is_some_and(|until_ms| now_ms < until_ms);
            self.is_news(alert) && (!is_held || self.cause.ignores_holds)
        });
        let mut told_again = Vec::new();
        for alert in &owed {
            if !self.subscriber.kind.is_read_by_people() {
                self.recover_each(|earlier| earlier.has_name_of(alert));
            }
            let is_known = self.channel.known.contains(&alert.latest.id);
            if is_known && self.channel.told_of(alert).is_some() {
                told_again.push(alert.id);
            }
            self.note_told(alert);
            if quiet.is_some() {
                self.channel.quiet_from_ms.insert(alert.name(), now_ms);
            }
        }
        if self.subscriber.alerts && !owed.is_empty() {
            // A receiver may drop a message whose id it has had.
            let id_of = |alert: &Alert| {
                let id = alert.latest.id;
                if told_again.contains(&alert.id) { fingerprint(&format!("{id} again at {now_ms}")) } else { id }
            };
            self.queue_trouble(&owed, Topic::Alert, id_of);
            self.has_news = true;
        }
    }

    fn is_news(&mut self, alert: &Alert) -> bool {
        let is_known = self.channel.known.contains(&alert.latest.id);
        let is_late = self.cause.is_late && self.cause.run.is_some_and(|run| alert.latest.is_of_run(&run.id));
        let Some(told) = self.channel.told_of(alert) else { return !(is_known && is_late) };
        if told.is_overtaken {
            return true;
        }
        // A pager has its incident. Only a further failure is worth opening that again, if someone has closed it there.
        let takes_repeats = !self.subscriber.kind.is_pager() || alert.kind.is_of_ending();
        // A job is overdue once, whichever start was found missing first.
        takes_repeats && alert.kind != Kind::Overdue && !is_known && told.alert.latest.id != alert.latest.id
    }

    fn note_told(&mut self, alert: &Alert) {
        let now_ms = self.job.now_ms;
        self.channel.remember(alert.latest.id);
        match self.channel.told_of(alert) {
            Some(told) => {
                told.streak = if now_ms - told.told_ms < STREAK_PAUSE_MS { told.streak + 1 } else { 1 };
                (told.alert, told.told_ms) = (alert.clone(), now_ms);
                (told.is_refused, told.is_overtaken) = (false, false);
            }
            None => {
                self.channel.told.retain(|told| !told.alert.has_name_of(alert));
                self.channel.told.push(Told::new(alert, PagerKey::Alert(alert.id), now_ms));
            }
        }
    }

    fn recover(&mut self) {
        if !self.subscriber.kind.is_read_by_people() {
            return self.recover_each(|_| true);
        }
        // A partition's alerts end together, whether or not a backfill has raised them.
        let part_of = |alert: &Alert| (alert.is_backfill && alert.scope.is_job(), alert.scope.clone());
        let mut endings = BTreeMap::new();
        for told in &self.channel.told {
            let Some(resolution) = &told.alert.resolution else { continue };
            let latest = endings.entry(part_of(&told.alert)).or_insert((resolution.time_ms, resolution.reason));
            if resolution.time_ms >= latest.0 {
                *latest = (resolution.time_ms, resolution.reason);
            }
        }
        endings.retain(|(is_backfill, scope), (_, reason)| self.is_well(*is_backfill, scope, *reason));
        for is_backfill in [false, true] {
            let is_over = |told: &mut Told| {
                let part = part_of(&told.alert);
                part.0 == is_backfill && endings.contains_key(&part)
            };
            let mut resolved: Vec<_> =
                self.channel.told.extract_if(.., is_over).filter(|told| !told.is_refused).collect();
            resolved.sort_by_key(|told| told.alert.resolution.as_ref().map(|resolution| resolution.time_ms));
            let Some(last) = resolved.last() else { continue };
            let id = recovery_id(&self.job.name, &last.alert, PagerKey::Alert(last.alert.id));
            self.queue_recovery(id, resolved.into_iter().rev().map(|told| told.alert).collect(), PagerKey::default());
        }
    }

    /// Whether people may hear of the recovery of a part of the job, its last alert having resolved for `reason`.
    fn is_well(&self, is_backfill: bool, scope: &Scope, reason: Reason) -> bool {
        let is_mail = self.subscriber.kind == ChannelKind::Mail;
        let last_run = self.job.last_run();
        let is_in_part = |alert: &Alert| match (scope, &alert.scope) {
            (Scope::Job, Scope::Job) => alert.is_backfill == is_backfill,
            // An old gap must not keep back for ever that the job is on time again.
            (Scope::Job, _) => !is_backfill && last_run.is_some_and(|run| alert.latest.is_of_run(&run.id)),
            _ => alert.scope == *scope,
        };
        let has_trouble = self.job.open().iter().any(|alert| is_in_part(alert) && (alert.is_due || is_mail));
        // A mail says that the job has succeeded again, and so waits for that.
        let has_committed = match (scope, self.cause.run) {
            (Scope::Partition(name), run) => {
                run.is_some_and(|run| run.state == State::Committed && run.partition.as_ref() == Some(name))
            }
            (_, Some(run)) if run.settings.backfill == is_backfill => run.state == State::Committed,
            _ => !is_backfill && last_run.is_some_and(|run| run.state == State::Committed),
        };
        let awaits_commit =
            matches!(reason, Reason::Started | Reason::Moved | Reason::Ended | Reason::Resumed) && !has_committed;
        !(has_trouble || (is_mail && self.subscriber.recoveries && awaits_commit))
    }

    fn recover_each(&mut self, is_wanted: impl Fn(&Alert) -> bool) {
        let resolved: Vec<_> =
            self.channel.told.extract_if(.., |told| !told.alert.is_open() && is_wanted(&told.alert)).collect();
        for mut told in resolved {
            if !self.subscriber.kind.is_pager() {
                told.keys.truncate(1);
            }
            for key in told.keys {
                self.queue_recovery(recovery_id(&self.job.name, &told.alert, key), vec![told.alert.clone()], key);
            }
        }
    }

    fn queue_recovery(&mut self, id: u64, alerts: Vec<Alert>, key: PagerKey) {
        let subject = Subject::of(&alerts[0], key);
        // A message on several partitions is noted only for the first, so the last word on another may be an older one.
        let is_sure = alerts.iter().all(|alert| alert.scope.is_job())
            || !self.subscriber.kind.is_read_by_people()
            || self.channel.known.contains(&id);
        let last_word = self.channel.last_word(&subject, &self.subscriber.name, &self.job.deliveries);
        if !self.subscriber.recoveries || (is_sure && self.subscriber.alerts && last_word == LastWord::Recovery) {
            return;
        }
        let evidence = alerts[0].resolution.as_ref().and_then(|resolution| resolution.run_id.clone());
        let committed = self.cause.run.filter(|run| run.state == State::Committed && !self.cause.is_late);
        let run_id = if self.subscriber.kind.is_read_by_people() {
            committed.map(|run| run.id.clone()).or(evidence)
        } else {
            evidence
        };
        self.channel.remember(id);
        self.queue(id, Topic::Recovery(alerts), key, run_id);
        self.has_news = true;
    }

    fn remind(&mut self, may_tell: bool) {
        // Alertmanager forgets its alerts when it restarts, and sees to reminders and silences by itself.
        let every_ms = match self.rules.remind_every {
            _ if self.subscriber.kind == ChannelKind::Alertmanager => 0,
            Some(every) if may_tell && self.subscriber.alerts => every.as_millis() as i64,
            _ => return,
        };
        let is_waiting = |delivery: &Delivery| delivery.channel == self.subscriber.name && delivery.holds_up_others();
        if self.job.deliveries.iter().any(is_waiting) {
            return;
        }
        let now_ms = self.job.now_ms;
        let mut due = self.due_alerts();
        due.retain(|alert| {
            let told = self.channel.told_of(alert).filter(|told| now_ms - told.told_ms >= every_ms);
            told.map(|told| told.told_ms = now_ms).is_some()
        });
        self.queue_trouble(&due, Topic::Reminder, |alert| fingerprint(&format!("{} reminds {now_ms}", alert.id)));
    }

    /// An ending gives a notification if it gives no other message.
    fn notify(&mut self) {
        let Some(run) = self.cause.run.filter(|run| run.state != State::Running && self.subscriber.notifications)
        else {
            return;
        };
        let id = fingerprint(&format!("{} ends {} {}", run.id, run.state, run.lost));
        if !self.has_news && !self.channel.known.contains(&id) {
            self.queue(id, Topic::Notification, PagerKey::default(), Some(run.id.clone()));
        }
        self.channel.remember(id);
    }
}
