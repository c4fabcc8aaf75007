//! Who may send a job's messages, and what each try comes to.
//!
//! Only the holder of a channel's claim sends, so a job's messages keep their order and go once.

use gobblin_core::model::ChannelKind;

use super::rows::{JobAlerts, Storage};
use crate::alert::{Alert, Reason, Resolution};
use crate::channel::{Claim, Told, is_to_come};
use crate::delivery::{Attempts, Class, Delivery, Heard, MailReceipt, Outcome, Status};
use crate::heard::MAX_TRANSIT_MS;
use crate::notice::Notice;

/// How long a claim stands if its process dies on another host. It outlasts any one request, or talk with a mail server.
const LEASE_MS: i64 = 60_000;
const MAIL_LEASE_MS: i64 = 5 * 60_000;
/// How long a message is tried that the channel keeps failing on. RFC 5321 asks for four or five days.
const GIVE_UP_AFTER_MS: i64 = 5 * 86_400_000;

impl Delivery {
    /// Whether it may be tried at `now_ms`.
    pub fn is_due(&self, now_ms: i64) -> bool {
        self.status == Status::Waiting
            && !self.attempts.repeat_at_ms.is_some_and(|at_ms| is_to_come(at_ms, now_ms, MAX_TRANSIT_MS))
    }
}

impl JobAlerts {
    /// Who has last claimed the right to send to this channel.
    pub fn claim_on(&self, channel: &str) -> Option<Claim> {
        self.state.channels.get(channel)?.claim
    }

    /// The same, unless that claim has run out.
    pub fn standing_claim(&self, channel: &str) -> Option<Claim> {
        self.claim_on(channel).filter(|claim| is_to_come(claim.until_ms, self.now_ms, MAIL_LEASE_MS))
    }

    /// The message with this number, if it still waits.
    pub fn waiting(&self, number: i64) -> Option<&Delivery> {
        self.deliveries.iter().find(|delivery| delivery.number == number && delivery.status == Status::Waiting)
    }

    /// Gives `sender` the right to send `delivery`, if that is still due, and nobody but a `dead` sender has the right.
    pub fn claim(&mut self, delivery: &Delivery, sender: u64, dead: Option<u64>) {
        let is_held = self
            .standing_claim(&delivery.channel)
            .is_some_and(|claim| claim.holder != sender && Some(claim.holder) != dead);
        // Since it was read, it may have gone and become a repeat that is not due.
        let is_same =
            |row: &&mut Delivery| (row.number, row.id) == (delivery.number, delivery.id) && row.is_due(self.now_ms);
        let Some(row) = self.deliveries.iter_mut().find(is_same).filter(|_| !is_held) else { return };
        let channel = self.state.channels.entry(delivery.channel.clone()).or_default();
        channel.rewind_heard(self.now_ms);
        // An earlier holder has died or fallen silent, perhaps after sending it.
        if row.attempts.claimed_ms.replace(self.now_ms).is_some()
            && let Some(heard) = Heard::of(row, None, self.now_ms)
        {
            channel.hear(heard, self.now_ms);
        }
        let is_mail = channel.subscriber.as_ref().is_none_or(|subscriber| subscriber.kind == ChannelKind::Mail);
        channel.claim =
            Some(Claim { holder: sender, until_ms: self.now_ms + if is_mail { MAIL_LEASE_MS } else { LEASE_MS } });
    }

    /// Lets others send to this channel.
    pub fn release(&mut self, channel: &str, sender: u64) {
        if let Some(channel) = self.state.channels.get_mut(channel) {
            channel.claim.take_if(|claim| claim.holder == sender);
        }
    }

    /// Notes what a try at sending `tried` has come to. `tried` is the row as it was claimed, with its notice.
    pub fn settle(&mut self, tried: &Delivery, outcome: &Outcome) {
        let now_ms = self.now_ms;
        let channel = self.state.channels.entry(tried.channel.clone()).or_default();
        let began_ms = Some(tried.attempts.claimed_ms.unwrap_or(now_ms));
        let heard = match outcome {
            Outcome::Sent => Heard::of(tried, began_ms, now_ms),
            Outcome::Mailed(receipt) if receipt.has_reached_someone => Heard::of(tried, began_ms, now_ms),
            Outcome::Unanswered(_) => Heard::of(tried, None, now_ms),
            Outcome::Mailed(_) | Outcome::Refused(_) | Outcome::Unreachable(_) | Outcome::Failed(_) => None,
        };
        let may_have_arrived = heard.is_some();
        if let Some(heard) = heard {
            channel.hear(heard, now_ms);
        }
        let is_same = |row: &Delivery| {
            (row.number, row.id, row.status) == (tried.number, tried.id, Status::Waiting)
                && row.attempts.claimed_ms == tried.attempts.claimed_ms
        };
        let Some(at) = self.deliveries.iter().position(is_same) else {
            // Its claim ran out and others have gone on, so this copy may have come after later messages.
            if may_have_arrived {
                self.follow_up(tried);
            }
            return;
        };
        let row = &mut self.deliveries[at];
        row.attempts.claimed_ms = None;
        row.attempts.count += 1;
        let is_expired = now_ms - row.queued_ms > GIVE_UP_AFTER_MS;
        match outcome {
            Outcome::Sent => self.note_sent(at),
            Outcome::Refused(reason) => self.set_aside(at, tried, reason.clone()),
            Outcome::Failed(reason) if is_expired => {
                self.set_aside(at, tried, format!("it has failed for five days: {reason}"))
            }
            Outcome::Failed(reason) | Outcome::Unreachable(reason) | Outcome::Unanswered(reason) => {
                row.attempts.failure = Some(reason.clone());
            }
            Outcome::Mailed(receipt) => self.note_mailed(at, tried, receipt, is_expired),
        }
    }

    fn note_sent(&mut self, at: usize) {
        let mut row = self.deliveries.remove(at);
        let channel = self.state.channels.entry(row.channel.clone()).or_default();
        if self.deliveries.iter().all(|other| other.channel != row.channel || other.status != Status::Waiting) {
            channel.dropped = 0;
        }
        let follows = |later: &Delivery| {
            let is_alike = row.subject.as_ref().is_some_and(|subject| channel.is_about(later, subject));
            later.channel == row.channel && later.status == Status::Waiting && is_alike
        };
        let may_be_repeated = row.attempts.repeat_at_ms.is_none() && !self.deliveries[at..].iter().any(follows);
        if let Some(until_ms) = channel.contradicted_until_ms(&row).filter(|_| may_be_repeated) {
            row.attempts = Attempts { repeat_at_ms: Some(until_ms), ..Attempts::default() };
            self.deliveries.insert(at, row);
        } else if channel.is_read_by_people() && matches!(row.class, Class::Alert | Class::Recovery) {
            self.deliveries
                .retain(|old| !(old.status == Status::Sent && old.channel == row.channel && old.class == row.class));
            let at = self.deliveries.partition_point(|other| other.number < row.number);
            self.deliveries
                .insert(at, Delivery { status: Status::Sent, attempts: Attempts::default(), notice: None, ..row });
        }
    }

    fn note_mailed(&mut self, at: usize, tried: &Delivery, receipt: &MailReceipt, is_expired: bool) {
        let attempts = &mut self.deliveries[at].attempts;
        let all = attempts.mail.get_or_insert_default();
        all.has_reached_someone |= receipt.has_reached_someone;
        all.refused.extend_from_slice(&receipt.refused);
        all.refusals.extend_from_slice(&receipt.refusals);
        all.deferred.clone_from(&receipt.deferred);
        all.deferrals.clone_from(&receipt.deferrals);
        if is_expired && !all.deferred.is_empty() {
            all.refused.append(&mut all.deferred);
            all.refusals.push(format!("it was deferred for five days: {}", all.deferrals.join("; ")));
        }
        if !all.deferred.is_empty() {
            attempts.failure = Some(all.deferrals.join("; "));
        } else if let Some(refusal) = all.refusal() {
            self.set_aside(at, tried, refusal);
        } else {
            self.note_sent(at);
        }
    }

    fn set_aside(&mut self, at: usize, tried: &Delivery, reason: String) {
        let row = &mut self.deliveries[at];
        // The next reminder says the same.
        if row.class == Class::Reminder {
            self.deliveries.remove(at);
            return;
        }
        row.status = Status::SetAside;
        row.attempts.failure = Some(reason);
        if row.class != Class::Alert || row.has_reached_someone() {
            return;
        }
        // A message that nobody got starts no quiet time, and calls for no recovery to people.
        let channel = self.state.channels.entry(tried.channel.clone()).or_default();
        for alert in tried.notice.iter().flat_map(|notice| notice.topic.alerts()) {
            channel.quiet_from_ms.remove(&alert.name());
            if let Some(told) = channel.told_of(alert).filter(|told| told.alert.count() == 1) {
                told.is_refused = true;
            }
        }
    }

    /// Queues what must follow `delivery`, which reaches its channel out of its turn.
    fn follow_up(&mut self, delivery: &Delivery) {
        let mut channel = self.state.channels.remove(&delivery.channel).unwrap_or_default();
        if let Some(notice) = delivery.notice.as_ref().filter(|notice| notice.topic.is_trouble()) {
            for alert in notice.topic.alerts() {
                let is_for_people = channel.is_read_by_people();
                let covers = |told: &&mut Told| {
                    told.alert.has_name_of(alert) && (is_for_people || told.keys.contains(&notice.key))
                };
                if let Some(told) = channel.told.iter_mut().find(covers) {
                    told.is_refused = false;
                    continue;
                }
                // Provisional rows forget a channel once history has it, so there the alert may still be open.
                let resolution = (self.storage != Storage::Provisional).then(|| {
                    let run_id = self.state.last_success.as_ref().map(|run| run.id.clone());
                    let reason = if run_id.is_some() { Reason::Succeeded } else { Reason::Ended };
                    Resolution { time_ms: self.now_ms, reason, run_id, note: None }
                });
                let told = Told::new(&Alert { resolution, ..alert.clone() }, notice.key, self.now_ms);
                self.take_told(told, &delivery.channel, &mut channel);
            }
        }
        self.state.channels.insert(delivery.channel.clone(), channel);
        self.correct(&delivery.channel);
    }

    /// Queues again the messages that are set aside among `refused`, which have their notices.
    pub fn resend(&mut self, refused: &[Delivery]) {
        let mut resent = Vec::new();
        for old in refused {
            let is_same =
                |row: &Delivery| old.job == self.name && row.number == old.number && row.status == Status::SetAside;
            let (Some(at), Some(notice)) = (self.deliveries.iter().position(is_same), &old.notice) else { continue };
            let row = self.deliveries.remove(at);
            let mut channel = self.state.channels.remove(&row.channel).unwrap_or_default();
            // Only a pager can tell which alert a recovery is for.
            let is_outdated = row.class == Class::Recovery
                && !channel.is_pager()
                && channel
                    .told
                    .iter()
                    .any(|told| channel.is_read_by_people() || told.alert.has_name_of(&notice.topic.alerts()[0]));
            if !is_outdated {
                let mail = row.attempts.mail.filter(|receipt| receipt.has_reached_someone).map(|receipt| MailReceipt {
                    has_reached_someone: true,
                    deferred: receipt.refused,
                    ..MailReceipt::default()
                });
                self.enqueue(
                    &row.channel,
                    &mut channel,
                    Notice::clone(notice),
                    Attempts { mail, ..Attempts::default() },
                );
                resent.push(old);
            }
            self.state.channels.insert(row.channel, channel);
        }
        for old in resent.into_iter().filter(|old| !old.has_reached_someone()) {
            self.follow_up(old);
        }
    }

    /// Gives up the refused and the failing messages that fell due before `time_ms`. Returns how many they were.
    pub fn discard(&mut self, time_ms: i64) -> usize {
        let is_failing = |row: &&Delivery| row.status == Status::Waiting && row.attempts.failure.is_some();
        let failing: Vec<_> = self.deliveries.iter().filter(is_failing).map(|row| row.channel.clone()).collect();
        let is_stuck = |row: &Delivery| {
            row.status == Status::SetAside || (row.status == Status::Waiting && failing.contains(&row.channel))
        };
        self.deliveries.extract_if(.., |row| row.queued_ms < time_ms && is_stuck(row)).count()
    }
}
