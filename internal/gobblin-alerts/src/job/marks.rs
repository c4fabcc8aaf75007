//! Puts what channels have heard into a few short words, and takes those in again.
//!
//! A full disk mostly still takes empty files, and these words name them. A reporter sends them to its server, as they
//! hold nothing that the server could be made to send. Their parts are joined by `+`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gobblin_core::model::{MAX_LABEL_VALUE_LEN, State, Subscriber, ids};
use gobblin_core::support::text::fingerprint;

use super::rows::JobAlerts;
use crate::alert::{Alert, Kind, Occurrence, Scope};
use crate::channel::{ChannelState, Told};
use crate::delivery::{Class, Delivery, Heard, Status, Subject};
use crate::notice::PagerKey;
use crate::run::{RunMark, RunTimes};

/// The year 2255. No sum or difference of such times overflows.
const MAX_TIME_MS: i64 = 9_000_000_000_000;
const CAUSE: &str =
    "It was raised on a host that had a full disk, or was cut off from its server, so nothing more is known of it.";
/// A file's name has at most 255 bytes.
const PIECE_BYTES: usize = 80;

fn write_subject(subject: &Subject) -> String {
    let key = match subject.key {
        PagerKey::Alert(key) => format!("{key:x}"),
        PagerKey::Released => String::new(),
    };
    let scope = subject.scope.map(|scope| format!(".{scope:x}")).unwrap_or_default();
    format!("{}+{key}{scope}", subject.kind.name(subject.is_backfill))
}

fn read_subject(name: &str, key: &str) -> Option<Subject> {
    let (kind, is_backfill) = Kind::parse(name)?;
    let (key, scope) = key.split_once('.').unwrap_or((key, ""));
    let key = u64::from_str_radix(key, 16).map_or(PagerKey::Released, PagerKey::Alert);
    Some(Subject { kind, is_backfill, scope: u64::from_str_radix(scope, 16).ok(), key })
}

/// The words that spell out a partition, which the others know only by its fingerprint.
fn spell_partition(name: &str) -> impl Iterator<Item = String> {
    name.as_bytes().chunks(PIECE_BYTES).enumerate().map(|(number, piece)| {
        let hex = String::from_iter(piece.iter().map(|byte| format!("{byte:02x}")));
        format!("partition+{:x}+{number}+{hex}", fingerprint(name))
    })
}

/// The partitions that `marks` spell out whole, by their fingerprints.
fn read_partitions(marks: &BTreeSet<&str>) -> BTreeMap<u64, Arc<str>> {
    let mut spelled = BTreeMap::<&str, Vec<u8>>::new();
    for mark in marks {
        let ["partition", key, _, hex] = Vec::from_iter(mark.split('+'))[..] else { continue };
        let bytes = (0..hex.len()).step_by(2).filter_map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
        spelled.entry(key).or_default().extend(bytes);
    }
    let names = spelled.into_values().filter_map(|bytes| String::from_utf8(bytes).ok());
    names.filter(|name| name.len() <= MAX_LABEL_VALUE_LEN).map(|name| (fingerprint(&name), name.into())).collect()
}

fn read_times(start_ms: &str, end_ms: &str) -> Option<RunTimes> {
    let time = |text: &str| text.parse().ok().filter(|time_ms| (0..=MAX_TIME_MS).contains(time_ms));
    Some(RunTimes { start_ms: time(start_ms)?, end_ms: time(end_ms)?, is_corrected: false })
}

impl JobAlerts {
    /// The words that stand for these rows. There are none until a message may have gone.
    pub fn marks(&self) -> BTreeSet<String> {
        let mut marks = BTreeSet::new();
        for (name, channel) in &self.state.channels {
            self.mark_channel(name, channel, &mut marks);
        }
        if marks.is_empty() {
            return marks;
        }
        for is_backfill in [false, true] {
            let Some(RunMark { id, times, .. }) = self.last_success(is_backfill) else { continue };
            marks.insert(format!("success+{is_backfill}+{}+{}+{}", self.run_number(id), times.start_ms, times.end_ms));
        }
        marks
    }

    /// [`Self::marks`], as if there were only this channel.
    pub fn marks_of(&self, channel: &str) -> Vec<String> {
        let mut rows = self.clone();
        rows.state.channels.retain(|name, _| name == channel);
        rows.marks().into_iter().collect()
    }

    /// The channel as it was last set up.
    pub fn subscriber_of(&self, channel: &str) -> Option<&Subscriber> {
        self.state.channels.get(channel)?.subscriber.as_ref()
    }

    /// Takes in a reporter's marks on its channel `name`, which is `subscriber` here.
    pub fn merge_reported_marks(&mut self, marks: &[String], name: &str, subscriber: &Subscriber) {
        let mut other = Self::new(self.name.clone(), self.storage, self.now_ms);
        other.read_marks(marks.iter().map(String::as_str).collect());
        let Some(channel) = other.state.channels.remove(name) else { return };
        other.state.channels =
            [(subscriber.name.clone(), ChannelState { subscriber: Some(subscriber.clone()), ..channel })].into();
        self.merge(&other, &subscriber.name);
    }

    /// Queues a recovery that a server has left to this host, unless the channel has had it, or has newer trouble.
    pub fn adopt_recovery(&mut self, subscriber: &Subscriber, row: &Delivery) {
        let mut other =
            Self { deliveries: vec![row.clone()], ..Self::new(self.name.clone(), self.storage, self.now_ms) };
        let channel = ChannelState { subscriber: Some(subscriber.clone()), ..ChannelState::default() };
        other.state.channels.insert(row.channel.clone(), channel);
        self.merge(&other, &row.channel);
    }

    fn mark_channel(&self, name: &str, channel: &ChannelState, marks: &mut BTreeSet<String>) {
        let unsent =
            Vec::from_iter(self.deliveries.iter().filter(|row| row.channel == name && row.status != Status::Sent));
        // The process may die before it hears the answer to a request that arrives. Nobody knows when that will be.
        let claimed = unsent.iter().filter(|row| row.attempts.claimed_ms.is_some());
        let heard =
            Vec::from_iter(channel.heard.iter().cloned().chain(claimed.filter_map(|row| Heard::of(row, None, 0))));
        for Heard { subject, is_trouble, began_ms, ended_ms } in &heard {
            let began_ms = began_ms.unwrap_or(0);
            marks.insert(format!("heard+{name}+{}+{is_trouble}+{began_ms}+{ended_ms}", write_subject(subject)));
        }

        // A recovery is owed for each alert that has an entry, and for each whose recovery has not gone.
        let mut owed = Vec::new();
        for told in &channel.told {
            owed.extend(told.keys.iter().map(|key| (&told.alert, *key)));
        }
        for notice in unsent.iter().filter(|row| row.class == Class::Recovery).filter_map(|row| row.notice.as_ref()) {
            owed.extend(notice.topic.alerts().iter().map(|alert| (alert, notice.key)));
        }
        for (alert, key) in owed {
            let subject = Subject::of(alert, key);
            let is_its = |heard: &&Heard| heard.is_trouble && channel.is_same_subject(&heard.subject, &subject);
            let Some(trouble) = heard.iter().find(is_its) else { continue };
            if let Scope::Partition(name) = &alert.scope {
                marks.extend(spell_partition(name));
                if let Some(RunMark { id, times, .. }) = self.commit_of(name) {
                    let (key, run) = (fingerprint(name), self.run_number(id));
                    marks.insert(format!("commit+{key:x}+{run}+{}+{}", times.start_ms, times.end_ms));
                }
            }
            // A recovery to people has no key, but what they have heard does.
            let key = if trouble.subject.kind == alert.kind { trouble.subject.key } else { PagerKey::Alert(alert.id) };
            let Occurrence { id, run_id, times, is_lost, .. } = &alert.latest;
            let has_gone = unsent.iter().all(|row| row.id != *id) && channel.known.contains(id);
            marks.insert(format!(
                "told+{name}+{}+{id:x}+{has_gone}+{}+{}+{}+{is_lost}",
                write_subject(&Subject::of(alert, key)),
                self.run_number(run_id.as_deref().unwrap_or_default()),
                times.start_ms,
                times.end_ms
            ));
        }
    }

    /// The part of a run's id that its job's name does not give.
    fn run_number<'a>(&self, run_id: &'a str) -> &'a str {
        run_id.strip_prefix(&ids::no_run_id(&self.name)).unwrap_or_default()
    }

    fn run_id(&self, number: &str) -> Option<Arc<str>> {
        (!number.is_empty()).then(|| format!("{}{number}", ids::no_run_id(&self.name)).into())
    }

    /// Takes in some [`Self::marks`]. It skips any other word.
    pub fn merge_marks<'a>(&mut self, marks: impl IntoIterator<Item = &'a str>) {
        let mut other = Self::new(self.name.clone(), self.storage, self.now_ms);
        other.read_marks(marks.into_iter().collect());
        self.take_partition_commits(&other);
        for is_backfill in [false, true] {
            self.take_success(other.last_success(is_backfill), is_backfill);
        }
        for name in other.channels() {
            self.merge(&other, &name);
        }
    }

    fn read_marks(&mut self, marks: BTreeSet<&str>) {
        let partitions = read_partitions(&marks);
        for mark in marks {
            self.read_mark(mark, &partitions);
        }
    }

    fn read_mark(&mut self, mark: &str, partitions: &BTreeMap<u64, Arc<str>>) -> Option<()> {
        match Vec::from_iter(mark.split('+'))[..] {
            ["success", is_backfill, run, start_ms, end_ms] => {
                let success =
                    RunMark { id: self.run_id(run)?, state: State::Committed, times: read_times(start_ms, end_ms)? };
                self.take_success(Some(&success), is_backfill.parse().ok()?);
            }
            ["commit", key, run, start_ms, end_ms] => {
                let commit =
                    RunMark { id: self.run_id(run)?, state: State::Committed, times: read_times(start_ms, end_ms)? };
                self.take_commit_of(partitions.get(&u64::from_str_radix(key, 16).ok()?)?, commit);
            }
            ["heard", channel, name, key, is_trouble, began_ms, ended_ms] => {
                let time = |text: &str| text.parse().ok().filter(|time_ms| *time_ms > 0);
                let heard = Heard {
                    subject: read_subject(name, key)?,
                    is_trouble: is_trouble.parse().ok()?,
                    began_ms: time(began_ms),
                    ended_ms: time(ended_ms).unwrap_or(self.now_ms),
                };
                self.state.channels.entry(channel.into()).or_default().heard.push(heard);
            }
            ["told", channel, name, key, id, has_gone, run, start_ms, end_ms, is_lost] => {
                let Subject { kind, is_backfill, scope, key } = read_subject(name, key)?;
                let partition = scope.and_then(|scope| partitions.get(&scope)).cloned();
                let (id, has_gone) = (u64::from_str_radix(id, 16).ok()?, has_gone.parse::<bool>().ok()?);
                // Under another id it calls for a recovery, and the run's own message is still owed.
                let id = if has_gone { id } else { fingerprint(&format!("{id} has not gone")) };
                let (times, is_lost) = (read_times(start_ms, end_ms)?, is_lost.parse().ok()?);
                let latest = Occurrence {
                    id,
                    run_id: self.run_id(run),
                    times,
                    since_ms: times.end_ms,
                    cause: CAUSE.into(),
                    is_lost,
                    partition: partition.clone(),
                    ..Occurrence::default()
                };
                let mut alert = Alert::new(kind, is_backfill, latest);
                if scope.is_some() {
                    alert.scope = partition.map_or(Scope::MorePartitions, Scope::Partition);
                }
                if let PagerKey::Alert(id) = key {
                    alert.id = id;
                }
                let channel = self.state.channels.entry(channel.into()).or_default();
                channel.told.push(Told::new(&alert, key, times.end_ms));
                channel.remember(id);
            }
            _ => return None,
        }
        Some(())
    }
}
