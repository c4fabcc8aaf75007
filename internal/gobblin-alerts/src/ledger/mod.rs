//! What one channel has been told of one job, and what it has yet to take.
//!
//! Any process may add to a ledger and send from it. It is changed under a lock, and only the holder of its claim
//! sends, so a job's messages keep their order and go once.

mod plan;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::plan::Scope;
use super::alert::Alert;
use super::notice::{Notice, Topic};

/// More wait in their journals. It keeps a ledger small enough for any server's packets.
const MAX_WAITING: usize = 20;
const MAX_REFUSALS: usize = 10;
/// A journal that comes later than this many messages repeats its own.
const MAX_REMEMBERED: usize = 200;
/// How long a claim stands if its process dies. It outlasts any one request.
const LEASE_MS: i64 = 60_000;

/// An alert that the channel has been told of, or will be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Opened {
    alert: Alert,
    /// When its last message was queued.
    told_ms: i64,
}

/// An alert whose request got no answer, and may yet arrive, even after its recovery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Unanswered {
    alert: Alert,
    /// By then it has arrived, or never will.
    until_ms: i64,
}

/// A message that the channel refused for good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// What.
    pub notice: Notice,
    /// Why.
    pub reason: String,
}

/// The messages of one job for one channel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    open: Vec<Opened>,
    /// The ids of the latest messages that were queued.
    queued: Vec<u64>,
    waiting: Vec<Notice>,
    refused: Vec<Refusal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unanswered: Vec<Unanswered>,
    /// Why the last try failed.
    failure: Option<String>,
    /// Who may send, and until when.
    claim: Option<(u64, i64)>,
    /// It counts the changes to `open`.
    revision: u64,
}

/// Whether a lease has yet to end. One from a clock that was ahead must hold nothing back.
fn is_to_come(until_ms: i64, now_ms: i64) -> bool {
    (now_ms..=now_ms + 2 * LEASE_MS).contains(&until_ms)
}

impl Ledger {
    /// The messages to send, oldest first.
    pub fn waiting(&self) -> &[Notice] {
        &self.waiting
    }

    /// The messages that are set aside.
    pub fn refused(&self) -> &[Refusal] {
        &self.refused
    }

    /// Why the first waiting message did not go, if it has been tried.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref().filter(|_| !self.waiting.is_empty())
    }

    /// The alerts that the channel takes to be open.
    pub fn open(&self) -> impl Iterator<Item = &Alert> {
        self.open.iter().map(|opened| &opened.alert)
    }

    /// Whether the channel may have an alert open.
    pub fn may_have_open(&self) -> bool {
        !self.open.is_empty() || !self.unanswered.is_empty()
    }

    /// Whether nothing is open, waiting or set aside.
    pub fn is_idle(&self) -> bool {
        !self.may_have_open() && self.waiting.is_empty() && self.refused.is_empty()
    }

    /// It differs once another process has opened or resolved an alert.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Gives `sender` the right to send the first waiting message, unless another has it who is not `dead`.
    pub fn claim(&mut self, sender: u64, dead: Option<u64>, now_ms: i64) {
        if let Some((holder, until_ms)) = self.claim.filter(|(holder, _)| *holder != sender) {
            if Some(holder) != dead && is_to_come(until_ms, now_ms) {
                return;
            }
            if let Some(notice) = self.waiting.first().cloned() {
                self.note_unanswered(&notice, now_ms);
            }
        }
        self.claim = if self.waiting.is_empty() { None } else { Some((sender, now_ms + LEASE_MS)) };
    }

    /// Who has last claimed the right to send.
    pub fn claimant(&self) -> Option<u64> {
        self.claim.map(|(holder, _)| holder)
    }

    /// The message that `sender` may send now.
    pub fn claimed_by(&self, sender: u64) -> Option<&Notice> {
        self.waiting.first().filter(|_| self.claim.is_some_and(|(holder, _)| holder == sender))
    }

    /// Notes that the channel took `notice` from `sender`, or refused it for good.
    pub fn settle(&mut self, sender: u64, notice: &Notice, refusal: Option<&str>) {
        self.claim.take_if(|(holder, _)| *holder == sender);
        self.failure = None;
        match self.waiting.iter().position(|waiting| waiting.id == notice.id) {
            Some(at) => drop(self.waiting.remove(at)),
            // Its claim ran out, so it may have come after later messages. The next review puts that right.
            None => {
                self.remember(notice.id);
                self.apply(notice);
            }
        }
        if let Some(reason) = refusal.filter(|_| !matches!(notice.topic, Topic::Reminder(_))) {
            self.refused.push(Refusal { notice: notice.clone(), reason: reason.to_owned() });
            self.refused.drain(..self.refused.len().saturating_sub(MAX_REFUSALS));
        }
    }

    /// Notes that `sender` could not reach the channel, and lets others try.
    pub fn release(&mut self, sender: u64, failure: &str) {
        self.failure = Some(failure.to_owned());
        self.claim.take_if(|(holder, _)| *holder == sender);
    }

    /// As [`Self::release`], after a try at sending `notice`, which may have arrived all the same.
    pub fn release_after_try(&mut self, sender: u64, notice: &Notice, failure: &str) {
        self.release(sender, failure);
        if notice.topic.is_trouble() && self.waiting.iter().all(|waiting| waiting.id != notice.id) {
            // It may have come after its own recovery, which the next review then sends again.
            self.apply(notice);
        }
    }

    /// Notes that a request with `notice` may still be on its way.
    pub fn note_unanswered(&mut self, notice: &Notice, now_ms: i64) {
        for alert in notice.topic.alerts() {
            self.add_unanswered(Unanswered { alert: alert.clone(), until_ms: now_ms + LEASE_MS });
        }
    }

    fn add_unanswered(&mut self, new: Unanswered) {
        match self.unanswered.iter_mut().find(|known| known.alert.is_same_kind(&new.alert)) {
            Some(known) => known.until_ms = known.until_ms.max(new.until_ms),
            None => self.unanswered.push(new),
        }
    }

    /// Takes the unanswered alerts that have arrived by now, if they ever will, to be open.
    fn reopen_unanswered(&mut self, now_ms: i64) {
        let arrived = Vec::from_iter(self.unanswered.extract_if(.., |request| !is_to_come(request.until_ms, now_ms)));
        for Unanswered { alert, .. } in arrived {
            // A recovery that still waits comes late enough.
            let waiting = self.waiting.iter().flat_map(|notice| notice.topic.alerts());
            if self.open().chain(waiting).all(|known| !known.is_same_kind(&alert)) {
                self.note_open(&alert, now_ms);
            }
        }
    }

    /// Queues the refused messages again.
    pub fn resend(&mut self) {
        for Refusal { notice, .. } in std::mem::take(&mut self.refused) {
            self.apply(&notice);
            self.waiting.push(notice);
        }
    }

    /// Gives up the refused and the failing messages that fell due before `time_ms`. Returns how many they were.
    pub fn discard(&mut self, time_ms: i64) -> usize {
        let before = self.refused.len() + self.waiting.len();
        self.refused.retain(|refusal| refusal.notice.time_ms >= time_ms);
        self.waiting.retain(|notice| notice.time_ms >= time_ms || self.failure.is_none());
        before - self.refused.len() - self.waiting.len()
    }

    /// Takes in a ledger that a process kept by itself while this one was out of reach.
    pub fn absorb(&mut self, other: &Self) {
        let has_sent = |id: u64| other.queued.contains(&id) && other.waiting.iter().all(|notice| notice.id != id);
        self.waiting.retain(|notice| !has_sent(notice.id));
        self.waiting.extend(other.waiting.iter().filter(|notice| !self.queued.contains(&notice.id)).cloned());
        self.refused.extend(other.refused.iter().filter(|new| !self.queued.contains(&new.notice.id)).cloned());
        // Its process may be sending at this moment, and later messages must not overtake that one.
        match (self.claim, other.claim, other.waiting.first()) {
            (Some(_), Some((_, until_ms)), Some(notice)) => self.note_unanswered(notice, until_ms - LEASE_MS),
            _ => self.claim = self.claim.or(other.claim),
        }
        for request in &other.unanswered {
            self.add_unanswered(request.clone());
        }
        for id in &other.queued {
            self.remember(*id);
        }
        for Opened { alert, told_ms } in &other.open {
            self.note_open(alert, *told_ms);
        }
    }

    fn remember(&mut self, id: u64) {
        if !self.queued.contains(&id) {
            self.queued.push(id);
            self.queued.drain(..self.queued.len().saturating_sub(MAX_REMEMBERED));
        }
    }

    /// Makes `open` what the channel will take to be open once it has `notice`.
    fn apply(&mut self, notice: &Notice) {
        for alert in notice.topic.alerts() {
            if notice.topic.is_trouble() {
                self.note_open(alert, notice.time_ms);
            } else {
                self.note_resolved(alert);
            }
        }
    }

    fn note_open(&mut self, alert: &Alert, told_ms: i64) {
        self.revision += 1;
        let Some(opened) = self.open.iter_mut().find(|opened| opened.alert.is_same_kind(alert)) else {
            return self.open.push(Opened { alert: alert.clone(), told_ms });
        };
        opened.told_ms = told_ms;
        // An old failure from a journal must not let an old success resolve a newer one.
        if alert.since_ms >= opened.alert.since_ms {
            opened.alert = alert.clone();
        }
    }

    fn note_resolved(&mut self, alert: &Alert) {
        self.revision += 1;
        self.open.retain(|opened| !opened.alert.is_same_kind(alert));
    }
}
