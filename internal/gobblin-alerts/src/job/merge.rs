//! Takes in what a channel was told from other rows: while history was out of reach, or by an earlier release.
//!
//! The runs behind those messages reach history by their journals, before this, after it, or never, and both sides may
//! have sent at the same time. So a merge assumes no order, and has three steps:
//!
//! 1. It joins what both sides know: successes, open alerts, and what the channel has heard.
//! 2. It joins the messages that wait, but for those that would only say the same again.
//! 3. Where the channel's last word may then be false, it queues the true one.

use gobblin_core::model::{State, Subscriber};
use gobblin_core::support::text::fingerprint;

use super::partitions::Evidence;
use super::rows::{JobAlerts, add_to_overflow};
use crate::alert::{Alert, Kind, Occurrence, Reason, Resolution, Scope};
use crate::channel::{ChannelState, Told};
use crate::delivery::{Attempts, Class, Delivery, Heard, Status, Subject};
use crate::heard::LastWord;
use crate::notice::{Notice, PagerKey};
use crate::run::RunMark;

/// Whether `row` is a recovery that would pass for the end of an alert that is open.
fn is_outdated(row: &Delivery, channel: &ChannelState) -> bool {
    let is_about = |told: &Told| told.keys.iter().any(|key| channel.is_about(row, &Subject::of(&told.alert, *key)));
    row.class == Class::Recovery && channel.told.iter().any(|told| told.alert.is_open() && is_about(told))
}

impl JobAlerts {
    /// The channels that it has anything on.
    pub fn channels(&self) -> Vec<String> {
        self.state.channels.keys().cloned().collect()
    }

    /// Takes in what `other` has on the channel `name`. A second time does no harm, however late.
    pub fn merge(&mut self, other: &Self, name: &str) {
        let Some(theirs) = other.state.channels.get(name) else { return };
        self.take_success(other.last_success(false), false);
        self.take_success(other.last_success(true), true);
        self.take_partition_commits(other);
        let mut ours = self.state.channels.remove(name).unwrap_or_default();
        ours.subscriber = theirs.subscriber.clone().or(ours.subscriber.take());
        for heard in other.all_heard(name, self.now_ms) {
            ours.hear(heard, self.now_ms);
        }

        let unsent =
            Vec::from_iter(other.deliveries.iter().filter(|row| row.channel == name && row.status != Status::Sent));
        let has_gone =
            |id: u64| theirs.known.contains(&id) && unsent.iter().all(|row| row.id != id || row.has_reached_someone());
        let can_go = |row: &Delivery| row.channel == name && row.holds_up_others() && row.attempts.claimed_ms.is_none();
        for row in std::mem::take(&mut self.deliveries) {
            if !(can_go(&row) && self.says_nothing_new(&row, has_gone(row.id), &ours)) {
                self.deliveries.push(row);
            }
        }
        for row in &unsent {
            self.take_delivery(row, &mut ours);
        }

        for told in &theirs.told {
            self.take_told(told.clone(), name, &mut ours);
        }
        self.deliveries.retain(|row| !(can_go(row) && has_gone(row.id) && is_outdated(row, &ours)));
        for id in theirs.known.iter().chain(unsent.iter().map(|row| &row.id)) {
            ours.remember(*id);
        }
        for (alert, from_ms) in &theirs.quiet_from_ms {
            let own_ms = ours.quiet_from_ms.entry(alert.clone()).or_insert(*from_ms);
            *own_ms = (*own_ms).max(*from_ms);
        }
        self.state.channels.insert(name.to_owned(), ours);
        self.correct(name);
    }

    /// Says what a channel is, if its rows have come without that, and queues what it is owed.
    pub fn introduce(&mut self, subscriber: &Subscriber) {
        if let Some(channel) =
            self.state.channels.get_mut(&subscriber.name).filter(|channel| channel.subscriber.is_none())
        {
            channel.subscriber = Some(subscriber.clone());
            self.correct(&subscriber.name);
        }
    }

    /// Forgets the channel `name`, unless anything has happened to it since `merged` was read.
    pub fn forget_channel(&mut self, merged: &Self, name: &str) {
        if self.state.channels.get(name) == merged.state.channels.get(name) {
            self.state.channels.remove(name);
            self.deliveries.retain(|row| row.channel != name);
        }
    }

    /// Makes the channel's last word true. An alert that is over has its entry, and so gets its recovery. One that is
    /// open is told again, unless it is sure to be the last word.
    pub(super) fn correct(&mut self, name: &str) {
        let Some(channel) = self.state.channels.get_mut(name) else { return };
        let (mut open, mut over): (Vec<_>, Vec<_>) =
            std::mem::take(&mut channel.told).into_iter().partition(|told| told.alert.is_open());
        for told in &mut open {
            let last_word = |key: &PagerKey| channel.last_word(&Subject::of(&told.alert, *key), name, &self.deliveries);
            // A trigger that was dropped as a duplicate has opened nothing under its key.
            if told.keys.iter().any(|key| last_word(key) != LastWord::Nothing) {
                told.keys.retain(|key| last_word(key) != LastWord::Nothing);
            }
            // An earlier release has kept no record of what it has said.
            let is_released = |key: &PagerKey| *key == PagerKey::Released && last_word(key) == LastWord::Nothing;
            let stands = told.keys.iter().any(|key| last_word(key) == LastWord::Trouble || is_released(key));
            told.is_overtaken = !stands && !told.is_refused && channel.takes_alerts();
            // The recovery of an earlier alert must not pass for the end of this one.
            for earlier in over.iter_mut().filter(|earlier| earlier.alert.has_name_of(&told.alert)) {
                let subject = |key: &PagerKey| Subject::of(&told.alert, *key);
                earlier
                    .keys
                    .retain(|key| told.keys.iter().all(|own| !channel.is_same_subject(&subject(key), &subject(own))));
            }
        }
        over.retain(|told| !told.keys.is_empty());
        channel.told = [over, open].concat();
        self.catch_up_channel(name);
    }

    /// What the channel has heard from these rows, and what it may have by `now_ms`.
    fn all_heard(&self, name: &str, now_ms: i64) -> Vec<Heard> {
        let Some(channel) = self.state.channels.get(name) else { return Vec::new() };
        let mut all = channel.heard.clone();
        let claimed = self.deliveries.iter().filter(|row| row.channel == name && row.attempts.claimed_ms.is_some());
        all.extend(claimed.filter_map(|row| Heard::of(row, None, now_ms)));
        // Of an earlier release, only this is known.
        for told in channel.told.iter().filter(|told| told.keys.contains(&PagerKey::Released)) {
            let subject = Subject::of(&told.alert, PagerKey::Released);
            if channel.last_word(&subject, name, &self.deliveries) == LastWord::Nothing {
                all.push(Heard { subject, is_trouble: true, began_ms: Some(told.told_ms), ended_ms: told.told_ms });
            }
        }
        all
    }

    /// It ends the failures before it, whether they are stored already or come later.
    pub(super) fn take_success(&mut self, success: Option<&RunMark>, is_backfill: bool) {
        let own = if is_backfill { &mut self.state.last_backfill_success } else { &mut self.state.last_success };
        let own_start_ms = own.as_ref().map(|own| own.times.start_ms);
        let Some(success) = success.filter(|success| Some(success.times.start_ms) > own_start_ms) else { return };
        *own = Some(success.clone());
        // A worker may have failed that run since.
        let is_over = |known: &Occurrence| {
            !known.is_of_run(&success.id) && success.times.start_ms >= known.times.end_for(success.times)
        };
        for at in 0..self.alerts.len() {
            let alert = &self.alerts[at];
            if alert.is_open() && alert.kind.is_of_ending() && alert.is_backfill == is_backfill && alert.scope.is_job()
            {
                self.clear(at, is_over, Reason::Succeeded, Some(&success.id));
            }
        }
    }

    /// As [`Self::take_success`], for each partition that `other` knows to be committed.
    pub(super) fn take_partition_commits(&mut self, other: &Self) {
        for (partition, run) in &other.state.partition_commits {
            let is_over =
                |known: &Occurrence| !known.is_of_run(&run.id) && run.times.start_ms >= known.times.end_for(run.times);
            let evidence = Evidence { run, partition: Some(partition), is_backfill: None };
            self.clear_by(evidence, Kind::is_of_ending, is_over, Reason::Succeeded, &run.id);
            self.take_commit_of(partition, run.clone());
        }
    }

    /// Whether `row` would tell the channel nothing behind the rows that are here. A recovery that has gone once is
    /// news again after an alert, so it is judged by the last word.
    fn says_nothing_new(&self, row: &Delivery, is_duplicate: bool, channel: &ChannelState) -> bool {
        match &row.subject {
            Some(subject) if row.class == Class::Recovery && channel.takes_alerts() => {
                channel.last_word(subject, &row.channel, &self.deliveries) == LastWord::Recovery
            }
            _ => is_duplicate,
        }
    }

    fn take_delivery(&mut self, row: &Delivery, ours: &mut ChannelState) {
        let Some(notice) = &row.notice else { return };
        let has_mail = notice.envelope.as_ref().is_some_and(|mail| ours.known.contains(&fingerprint(&mail.id)));
        let is_known = ours.known.contains(&row.id) || has_mail;
        let is_queued = |own: &Delivery| own.channel == row.channel && own.id == row.id && own.status != Status::Sent;
        let is_needless = if row.has_reached_someone() {
            // What is left of it is known only there.
            self.deliveries.iter().any(is_queued)
        } else {
            self.says_nothing_new(row, is_known, ours) || is_outdated(row, ours)
        };
        if is_needless {
            return;
        }
        self.enqueue(&row.channel, ours, Notice::clone(notice), Attempts { claimed_ms: None, ..row.attempts.clone() });
        if let Some(new) = self.deliveries.last_mut() {
            (new.status, new.queued_ms) = (row.status, row.queued_ms.min(self.now_ms));
        }
    }

    /// Gives `ours` an entry for an alert that was told elsewhere, and opens that here unless it is over.
    pub(super) fn take_told(&mut self, mut told: Told, name: &str, ours: &mut ChannelState) {
        let alert = &mut told.alert;
        alert.resolution = alert.resolution.take().or_else(|| self.end_of(alert));
        let has_stood_here = self.state.resolved.contains(&alert.id) || ours.known.contains(&alert.latest.id);
        if alert.is_open() && has_stood_here && self.position_like(alert).is_none() {
            alert.resolution =
                Some(Resolution { time_ms: self.now_ms, reason: Reason::Ended, run_id: None, note: None });
        }
        if alert.is_open() {
            self.adopt(alert);
        }
        // A pager needs no recovery for a key that it has never had.
        let is_unused = |key: &PagerKey| {
            ours.is_pager()
                && ours.takes_alerts()
                && ours.last_word(&Subject::of(&told.alert, *key), name, &self.deliveries) == LastWord::Nothing
        };
        told.keys.retain(|key| !is_unused(key));
        let is_alike =
            |own: &&mut Told| own.alert.has_name_of(&told.alert) && own.alert.is_open() == told.alert.is_open();
        match ours.told.iter_mut().find(is_alike) {
            Some(own) => {
                told.keys.retain(|key| !own.keys.contains(key));
                own.keys.append(&mut told.keys);
                own.is_refused &= told.is_refused;
            }
            None if told.keys.is_empty() => {}
            None => ours.told.push(told),
        }
    }

    /// Makes sure that an alert with the name and the latest occurrence of `theirs` is open.
    fn adopt(&mut self, theirs: &Alert) {
        let Some(at) = self.position_like(theirs) else {
            // Its earlier occurrences are counted as their runs are stored.
            let rule = self.state.rules.rule(&theirs.kind);
            let mut alert = Alert { unlisted: 0, rule, ..theirs.clone() };
            if alert.scope == Scope::MorePartitions {
                add_to_overflow(&mut alert, theirs.latest.clone());
            }
            return self.alerts.push(alert);
        };
        let own = &mut self.alerts[at];
        own.is_due = true;
        // What a run has said of its own ending takes the place of its loss.
        let is_listed = own
            .occurrences()
            .any(|known| known.run_id == theirs.latest.run_id && (!known.is_lost || theirs.latest.is_lost));
        let may_be_counted =
            own.unlisted > 0 && own.occurrences().all(|known| known.times.start_ms > theirs.latest.times.start_ms);
        if !is_listed && !may_be_counted && !theirs.kind.is_of_delay() && theirs.scope != Scope::MorePartitions {
            self.raise(theirs.kind.clone(), theirs.is_backfill, theirs.latest.clone());
        }
    }

    /// How `alert` has ended, if what is stored here shows that it has.
    fn end_of(&self, alert: &Alert) -> Option<Resolution> {
        let latest = &alert.latest;
        let is_open = self.position_like(alert).is_some();
        let success = match &alert.scope {
            Scope::Job => self.last_success(alert.is_backfill),
            Scope::Partition(name) => self.commit_of(name),
            Scope::MorePartitions => None,
        };
        let last_run = self.last_run();
        let (reason, evidence) = match &alert.kind {
            _ if self.state.retired_after_ms >= Some(latest.times.start_ms) => (Reason::Retired, None),
            kind if kind.is_of_ending() => {
                let makes_good =
                    |run: &&RunMark| latest.is_of_run(&run.id) || run.times.start_ms >= latest.times.end_for(run.times);
                (Reason::Succeeded, Some(success.filter(makes_good)?))
            }
            _ if is_open => return None,
            kind if kind.is_of_commit() => {
                let has_passed =
                    |run: &&RunMark| !latest.is_of_run(&run.id) && run.times.start_ms >= latest.times.start_ms;
                (Reason::Passed, Some(success.filter(has_passed)?))
            }
            Kind::Deadline | Kind::Stale => {
                (Reason::Succeeded, Some(success.filter(|run| run.times.end_ms >= latest.since_ms)?))
            }
            Kind::Upstream => (Reason::Passed, Some(success.filter(|run| run.times.start_ms > latest.times.start_ms)?)),
            Kind::Overdue => (Reason::Started, Some(last_run.filter(|run| !latest.is_of_run(&run.id))?)),
            _ => {
                (Reason::Ended, Some(last_run.filter(|run| latest.is_of_run(&run.id) && run.state != State::Running)?))
            }
        };
        Some(Resolution { time_ms: self.now_ms, reason, run_id: evidence.map(|run| run.id.clone()), note: None })
    }
}
