//! Takes in what a channel was told from other rows: while history was out of reach, or by an earlier release.
//!
//! The runs behind those messages reach history by their journals, before this, after it, or never. In each case
//! the alert is open until a success, the channel hears of it once, and a pager's key is resolved.

use std::sync::Arc;

use gobblin_core::model::{State, Subscriber};
use gobblin_core::support::text::fingerprint;

use super::messages::recovery_id;
use super::rows::JobAlerts;
use super::sending::MAX_TRANSIT_MS;
use crate::alert::{Alert, Kind, Occurrence, Reason, Resolution};
use crate::channel::{ChannelState, Told};
use crate::delivery::{Class, Delivery, Status};
use crate::notice::{Notice, PagerKey};
use crate::run::{RunMark, RunTimes};

/// What a mark says has become of its message.
const SENT: &str = "sent";
const TRIED: &str = "tried";

impl JobAlerts {
    /// The channels that it has anything on.
    pub fn channels(&self) -> Vec<String> {
        self.state.channels.keys().cloned().collect()
    }

    /// Takes in what `other` has on the channel `name`. A second time changes nothing.
    pub fn merge(&mut self, other: &Self, name: &str) {
        let Some(theirs) = other.state.channels.get(name) else { return };
        let mut ours = self.state.channels.remove(name).unwrap_or_default();
        ours.subscriber = theirs.subscriber.clone().or(ours.subscriber.take());
        self.take_successes(other);
        let unsent: Vec<_> =
            other.deliveries.iter().filter(|row| row.channel == name && row.status != Status::Sent).collect();

        // People who have had an older recovery after the alert must be told of the alert again.
        let is_recovery =
            |row: &Delivery| row.channel == name && row.class == Class::Recovery && row.status == Status::Waiting;
        let is_overtaken = |told: &&Told| {
            let has_recovery = self.deliveries.iter().any(is_recovery) || ours.recovered_ms >= Some(told.told_ms);
            ours.is_read_by_people() && has_recovery && told.alert.is_open() && self.end_of(&told.alert).is_none()
        };
        let overtaken: Vec<_> = theirs.told.iter().filter(is_overtaken).map(|told| told.alert.latest.id).collect();
        let has_gone = |id: u64| {
            let is_unsent = unsent.iter().any(|row| row.id == id && !row.has_reached_someone());
            theirs.known.contains(&id) && !is_unsent && !overtaken.contains(&id)
        };
        self.deliveries.retain(|row| !(row.channel == name && row.holds_up_others() && has_gone(row.id)));
        // An alert that was queued on both sides, and has not gone from there, is seen to its end here.
        let is_ours = |alert: &Alert| ours.known.contains(&alert.latest.id) && !has_gone(alert.latest.id);
        let ends_ours = |row: &Delivery| {
            row.class == Class::Recovery && row.notice.iter().all(|notice| notice.topic.alerts().iter().all(is_ours))
        };
        let new_rows: Vec<_> = unsent.iter().filter(|row| !overtaken.contains(&row.id) && !ends_ours(row)).collect();
        let may_have_arrived = theirs.unanswered_until_ms.is_some() || theirs.claim.is_some();
        let is_needed =
            |told: &&Told| !is_ours(&told.alert) || may_have_arrived || overtaken.contains(&told.alert.latest.id);
        let new_told: Vec<_> = theirs.told.iter().filter(is_needed).collect();
        for row in new_rows {
            self.take_delivery(row, &mut ours);
        }
        for told in new_told {
            self.take_told(told, name, &mut ours, overtaken.contains(&told.alert.latest.id));
        }
        for id in theirs.known.iter().filter(|id| !overtaken.contains(id)) {
            ours.remember(*id);
        }
        for (alert, from_ms) in &theirs.quiet_from_ms {
            ours.quiet_from_ms
                .entry(alert.clone())
                .and_modify(|own_ms| *own_ms = (*own_ms).max(*from_ms))
                .or_insert(*from_ms);
        }
        let unanswered_ms = theirs.unanswered_until_ms.max(theirs.claim.map(|claim| claim.until_ms));
        ours.unanswered_until_ms = ours.unanswered_until_ms.max(unanswered_ms);
        let subscribers = Vec::from_iter(ours.subscriber.clone().filter(|_| !overtaken.is_empty()));
        self.state.channels.insert(name.to_owned(), ours);
        self.catch_up(&subscribers);
    }

    /// Says what a channel is, if its rows have come without that, and queues the recoveries that it is owed.
    pub fn introduce(&mut self, subscriber: &Subscriber) {
        if let Some(channel) = self.state.channels.get_mut(&subscriber.name) {
            channel.subscriber.get_or_insert_with(|| subscriber.clone());
            self.catch_up(&[]);
        }
    }

    /// Forgets the channel `name`, unless anything has happened to it since `merged` was read.
    pub fn forget_channel(&mut self, merged: &Self, name: &str) {
        if self.state.channels.get(name) == merged.state.channels.get(name) {
            self.state.channels.remove(name);
            self.deliveries.retain(|row| row.channel != name);
        }
    }

    /// With them, the failures before them are known to be over when they reach history.
    fn take_successes(&mut self, other: &Self) {
        let start = |success: &Option<RunMark>| success.as_ref().map(|run| run.times.start_ms);
        let (ours, theirs) = (&mut self.state, &other.state);
        for (own, other) in [
            (&mut ours.last_success, &theirs.last_success),
            (&mut ours.last_backfill_success, &theirs.last_backfill_success),
        ] {
            if start(other) > start(own) {
                own.clone_from(other);
            }
        }
    }

    fn take_delivery(&mut self, row: &Delivery, ours: &mut ChannelState) {
        let Some(notice) = &row.notice else { return };
        let has_mail = notice.envelope.as_ref().is_some_and(|mail| ours.known.contains(&fingerprint(&mail.id)));
        // A notification of the same run has the same id as its recovery.
        let has_recovered = notice.run.as_ref().is_some_and(|run| ours.recovered_ms >= Some(run.last_ms()));
        let is_known = ours.known.contains(&row.id) || (has_mail && (row.class != Class::Recovery || has_recovered));
        let is_queued = self
            .deliveries
            .iter()
            .any(|own| own.channel == row.channel && own.id == row.id && own.status != Status::Sent);
        // What is left of a message that has reached someone is known only here.
        if is_queued || (is_known && !row.has_reached_someone()) {
            return;
        }
        self.enqueue(&row.channel, ours, Notice::clone(notice), row.attempts.clone());
        if let Some(new) = self.deliveries.last_mut() {
            (new.status, new.queued_ms) = (row.status, row.queued_ms.min(self.now_ms));
        }
    }

    fn take_told(&mut self, theirs: &Told, name: &str, ours: &mut ChannelState, is_overtaken: bool) {
        let mut told = theirs.clone();
        told.alert.resolution = told.alert.resolution.take().or_else(|| self.end_of(&theirs.alert));
        if !told.alert.is_open() {
            let has_recovery = |key: &PagerKey| {
                let id = recovery_id(&self.name, &told.alert, *key);
                let is_for_it =
                    |row: &Delivery| row.class == Class::Recovery && (ours.is_read_by_people() || row.id == id);
                // A trigger may have waited, and so reached a pager after the recovery that was sent from here.
                self.deliveries.iter().any(|row| row.channel == name && row.status == Status::Waiting && is_for_it(row))
                    || (!ours.is_pager()
                        && ours.recovered_ms >= Some(told.told_ms)
                        && (ours.is_read_by_people() || ours.known.contains(&id)))
            };
            let keys: Vec<_> = told.keys.iter().copied().filter(|key| !has_recovery(key)).collect();
            if !keys.is_empty() && ours.told.iter().all(|own| own.alert.is_open() || own.keys != keys) {
                ours.told.push(Told { keys, ..told });
            }
            return;
        }
        self.adopt(&told.alert);
        match ours.told_of(&told.alert) {
            Some(own) => {
                own.keys.extend(told.keys.iter().filter(|key| !own.keys.contains(key)).copied().collect::<Vec<_>>())
            }
            None if is_overtaken => {}
            None => ours.told.push(told),
        }
    }

    /// Makes sure that an alert with the name and the latest occurrence of `theirs` is open.
    fn adopt(&mut self, theirs: &Alert) {
        let Some(at) = self.position_of(&theirs.kind, theirs.is_backfill) else {
            // Its earlier occurrences are counted as their runs are stored.
            let rule = self.state.rules.rule(&theirs.kind);
            return self.alerts.push(Alert { unlisted: 0, rule, ..theirs.clone() });
        };
        let own = &mut self.alerts[at];
        own.is_due = true;
        let is_listed = own.occurrences().any(|known| known.run_id == theirs.latest.run_id);
        let may_be_counted =
            own.unlisted > 0 && own.occurrences().all(|known| known.times.start_ms > theirs.latest.times.start_ms);
        if !is_listed && !may_be_counted && theirs.kind != Kind::Overdue {
            self.raise(theirs.kind.clone(), theirs.is_backfill, theirs.latest.clone());
        }
    }

    /// How `alert` has ended, if what is stored here shows that it has.
    fn end_of(&self, alert: &Alert) -> Option<Resolution> {
        let latest = &alert.latest;
        let is_open = self.position_of(&alert.kind, alert.is_backfill).is_some();
        let success = self.last_success(alert.is_backfill);
        let last_run = self.last_run();
        let (reason, evidence) = match &alert.kind {
            _ if self.state.retired_after_ms >= Some(latest.times.start_ms) => (Reason::Retired, None),
            kind if kind.is_of_ending() => {
                let makes_good =
                    |run: &&RunMark| latest.is_of_run(&run.id) || run.times.start_ms >= latest.times.end_for(run.times);
                match success.filter(makes_good) {
                    Some(success) => (Reason::Succeeded, Some(success)),
                    None if !is_open && self.state.resolved.contains(&alert.id) => (Reason::Ended, None),
                    None => return None,
                }
            }
            _ if is_open => return None,
            kind if kind.is_of_commit() => {
                let has_passed =
                    |run: &&RunMark| !latest.is_of_run(&run.id) && run.times.start_ms >= latest.times.start_ms;
                (Reason::Passed, Some(success.filter(has_passed)?))
            }
            Kind::Overdue => (Reason::Started, Some(last_run.filter(|run| !latest.is_of_run(&run.id))?)),
            _ => {
                (Reason::Ended, Some(last_run.filter(|run| latest.is_of_run(&run.id) && run.state != State::Running)?))
            }
        };
        Some(Resolution { time_ms: self.now_ms, reason, run_id: evidence.map(|run| run.id.clone()), note: None })
    }

    /// A word for each open alert that has gone out or may have, to name an empty file by where a full disk takes no other.
    pub fn marks(&self) -> Vec<String> {
        let mut marks = Vec::new();
        for (name, channel) in &self.state.channels {
            let waits = |id: u64| {
                self.deliveries.iter().any(|row| row.channel == *name && row.id == id && row.status == Status::Waiting)
            };
            // The process may die, or give up, before it hears the answer to a request that arrives.
            let has_tried = channel.claim.is_some() || channel.unanswered_until_ms.is_some();
            for told in channel.told.iter().filter(|told| told.alert.is_open()) {
                let Occurrence { id, times, .. } = told.alert.latest;
                let Some(PagerKey::Alert(key)) = told.keys.first() else { continue };
                let fate = match (waits(id), has_tried) {
                    (false, _) => SENT,
                    (true, true) => TRIED,
                    (true, false) => continue,
                };
                marks.push(format!("{name}+{}+{key:x}+{id:x}+{}+{fate}", told.alert.name(), times.end_ms));
            }
        }
        marks
    }

    /// Takes in one of [`Self::marks`].
    pub fn merge_mark(&mut self, mark: &str) -> Option<()> {
        let [channel, name, key, id, time_ms, fate] = Vec::from_iter(mark.split('+')).try_into().ok()?;
        let (kind, is_backfill) = Kind::parse(name)?;
        let (key, mut id) = (u64::from_str_radix(key, 16).ok()?, u64::from_str_radix(id, 16).ok()?);
        let mut unanswered_until_ms = None;
        if fate == TRIED {
            if self.state.channels.get(channel).is_some_and(|ours| ours.known.contains(&id)) {
                return Some(());
            }
            // Under another id it calls for a recovery, and the run's own message is still owed.
            id = fingerprint(&format!("{id} {TRIED}"));
            unanswered_until_ms = Some(self.now_ms + MAX_TRANSIT_MS);
        }
        let since_ms = time_ms.parse().ok()?;
        let cause = "It was raised while the disk was full, so nothing more is known of it.".to_owned();
        let first =
            Occurrence { id, run_id: None::<Arc<str>>, times: RunTimes::at(since_ms), since_ms, cause, is_lost: false };
        let told =
            Told::new(&Alert { id: key, ..Alert::new(kind, is_backfill, first) }, PagerKey::Alert(key), since_ms);
        let mut other = Self::new(self.name.clone(), self.storage, self.now_ms);
        other.state.channels.insert(
            channel.into(),
            ChannelState { told: vec![told], known: vec![id], unanswered_until_ms, ..ChannelState::default() },
        );
        self.merge(&other, channel);
        Some(())
    }
}
