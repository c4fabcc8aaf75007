//! Which message a channel has heard last on each subject.
//!
//! A claim keeps the messages of one set of rows in order. But history and each host that is cut off from it send side
//! by side, and a request with no answer may arrive late or never. So each message is noted with the span of time in
//! which it arrived. Such notes can be joined in any order, and say when the last word is in doubt.

use std::collections::BTreeSet;

use crate::channel::ChannelState;
use crate::delivery::{Class, Delivery, Heard, MailReceipt, Status, Subject};

/// By then a request that got no answer has arrived, or never will.
pub(crate) const MAX_TRANSIT_MS: i64 = 60_000;
/// A pager has a subject for each alert that it has ever had.
const MAX_HEARD: usize = 20;
/// The alerts of partitions are counted apart, as many may be open at once.
const MAX_HEARD_OF_PARTITIONS: usize = 100;

/// What a channel's last message on a subject says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LastWord {
    Nothing,
    Trouble,
    Recovery,
    InDoubt,
}

fn latest_arrival_ms(heard: &Heard) -> i64 {
    heard.ended_ms.saturating_add(if heard.began_ms.is_none() { MAX_TRANSIT_MS } else { 0 })
}

fn rewind(heard: &mut Heard, now_ms: i64) {
    heard.began_ms = heard.began_ms.min(Some(now_ms));
    heard.ended_ms = heard.ended_ms.min(now_ms);
}

impl ChannelState {
    /// Whether a message on one takes the place of a message on the other.
    pub fn is_same_subject(&self, a: &Subject, b: &Subject) -> bool {
        match &self.subscriber {
            // People hear of a recovery only once the whole job, or the whole partition, is well.
            Some(_) if self.is_read_by_people() => {
                a.scope == b.scope && (a.scope.is_some() || a.is_backfill == b.is_backfill)
            }
            Some(_) if !self.is_pager() => (&a.kind, a.is_backfill, a.scope) == (&b.kind, b.is_backfill, b.scope),
            _ => a == b,
        }
    }

    pub fn is_about(&self, row: &Delivery, subject: &Subject) -> bool {
        row.subject.as_ref().is_some_and(|own| self.is_same_subject(own, subject))
    }

    /// Adds `new` to `all`, and keeps only the messages that may be the last on their subjects.
    fn add(&self, all: &mut Vec<Heard>, new: Heard) {
        let outdates = |later: &Heard, earlier: &Heard| {
            let says_as_much = (later.is_trouble, later.began_ms) == (earlier.is_trouble, earlier.began_ms)
                && later.ended_ms >= earlier.ended_ms;
            self.is_same_subject(&later.subject, &earlier.subject)
                && (says_as_much || later.began_ms >= Some(latest_arrival_ms(earlier)))
        };
        all.retain(|old| !outdates(&new, old));
        if !all.iter().any(|old| outdates(old, &new)) {
            all.push(new);
        }
    }

    /// Moves back the times that a wrong clock has put in the future, as they would outdate all that follows.
    pub fn rewind_heard(&mut self, now_ms: i64) {
        self.heard.iter_mut().for_each(|heard| rewind(heard, now_ms));
    }

    pub fn hear(&mut self, mut new: Heard, now_ms: i64) {
        self.rewind_heard(now_ms);
        rewind(&mut new, now_ms);
        let mut all = std::mem::take(&mut self.heard);
        self.add(&mut all, new);
        all.sort_by_key(|heard| heard.ended_ms);
        let is_open_partition = |heard: &Heard| heard.is_trouble && heard.subject.scope.is_some();
        for (is_of_partition, limit) in [(false, MAX_HEARD), (true, MAX_HEARD_OF_PARTITIONS)] {
            let is_alike = |heard: &Heard| is_open_partition(heard) == is_of_partition;
            let excess = all.iter().filter(|heard| is_alike(heard)).count().saturating_sub(limit);
            all.extract_if(.., |heard| is_alike(heard)).take(excess).for_each(drop);
        }
        self.heard = all;
    }

    /// The last word on `subject` once those of `rows` that are for the channel `name` have gone.
    pub fn last_word(&self, subject: &Subject, name: &str, rows: &[Delivery]) -> LastWord {
        let rows = Vec::from_iter(rows.iter().filter(|row| row.channel == name && self.is_about(row, subject)));
        let mut all = Vec::new();
        for heard in self.heard.iter().filter(|heard| self.is_same_subject(&heard.subject, subject)) {
            self.add(&mut all, heard.clone());
        }
        // What the channel has refused counts as said, or it would be queued again and again.
        for row in rows.iter().filter(|row| row.status == Status::SetAside) {
            Heard::of(row, Some(row.queued_ms), row.queued_ms).into_iter().for_each(|heard| self.add(&mut all, heard));
        }
        if let Some(row) = rows.iter().rfind(|row| row.status == Status::Waiting) {
            let began_ms = row.attempts.claimed_ms.or(row.attempts.repeat_at_ms).unwrap_or(i64::MAX);
            Heard::of(row, Some(began_ms), i64::MAX).into_iter().for_each(|heard| self.add(&mut all, heard));
        }
        let Some(sure) = all.iter().find(|heard| heard.began_ms.is_some()) else {
            return if all.is_empty() { LastWord::Nothing } else { LastWord::InDoubt };
        };
        match (all.iter().all(|heard| heard.is_trouble == sure.is_trouble), sure.is_trouble) {
            (true, true) => LastWord::Trouble,
            (true, false) => LastWord::Recovery,
            (false, _) => LastWord::InDoubt,
        }
    }

    /// The recipients of a mail for whom an alert still waits, if all others have had both that and its recovery.
    pub fn recipients_without_recovery(&self, subject: &Subject, name: &str, rows: &[Delivery]) -> Option<MailReceipt> {
        let is_partly_sent = |row: &&Delivery| {
            let is_alert = row.channel == name && row.class == Class::Alert && row.status == Status::Waiting;
            is_alert && row.attempts.mail.is_some() && row.has_reached_someone() && self.is_about(row, subject)
        };
        let receipts = rows.iter().filter(is_partly_sent).filter_map(|row| row.attempts.mail.as_ref());
        let deferred: BTreeSet<_> = receipts.flat_map(|receipt| receipt.deferred.clone()).collect();
        if deferred.is_empty() {
            return None;
        }
        let others = Vec::from_iter(rows.iter().filter(|row| !is_partly_sent(row)).cloned());
        let receipt =
            MailReceipt { has_reached_someone: true, deferred: Vec::from_iter(deferred), ..MailReceipt::default() };
        (self.last_word(subject, name, &others) == LastWord::Recovery).then_some(receipt)
    }

    /// Until when a message that says the opposite of `sent` may yet arrive after it.
    pub fn contradicted_until_ms(&self, sent: &Delivery) -> Option<i64> {
        let is_opposite =
            |heard: &&Heard| heard.is_trouble == (sent.class == Class::Recovery) && self.is_about(sent, &heard.subject);
        self.heard.iter().filter(is_opposite).map(latest_arrival_ms).max()
    }
}
