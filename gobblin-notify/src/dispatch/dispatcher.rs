//! Sends one channel what it is owed: it claims a job's next row, sends it, and records what came of that.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gobblin_alerts::{Change, Delivery, History, JobAlerts, News, Outcome, Owed, Status};
use gobblin_core::model::{ChannelKind, JobId, Subscriber, ids};
use gobblin_core::support::backoff::Backoff;

use super::burst;
use super::clock::{Clock, milliseconds};
use super::compose::{Composer, recipients_left};
use super::history::HistoryLink;
use super::review::{Review, outcome_of};
use super::sender::Sender;
use super::setup::Setup;
use super::stores::{Place, Stores};
use crate::channels::channel::{Channel, ChannelError};

/// A rate limit that asks for no wait gets this one.
const MIN_WAIT: Duration = Duration::from_millis(100);
/// After so many errors in a row, they are the server's and not the messages'.
const MAX_FAILURES_IN_A_ROW: u32 = 5;
/// A message that has waited this long untried has lost its own process.
const LEFT_AFTER_MS: i64 = 60_000;
/// For what waits although the channel works, such as a mail to a busy mailbox.
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(120));

/// When the rest of a burst goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bursts {
    /// Once its minute is over.
    Wait,
    /// Now, if it has several of this process's jobs, as the process is ending.
    FlushOwn,
    Flush,
}

/// What to do after a try.
#[derive(PartialEq)]
enum Next {
    Message,
    Job,
    Stop,
}

pub struct Dispatcher {
    pub(super) channel: Box<dyn Channel>,
    pub(super) setup: Setup,
    pub(super) stores: Stores,
    pub(super) clock: Arc<dyn Clock>,
    sender: Sender,
    /// The jobs that this process has met. It also sends what others have left on its host. `None` stands for all.
    pub(super) own_jobs: Option<HashSet<JobId>>,
    pub(super) composer: Composer,
    /// The jobs with a message that a quiet time holds, and its end.
    held: BTreeMap<JobId, (Place, i64)>,
    /// When the next pass is due.
    pub(super) due_ms: Option<i64>,
    /// The channel is not tried before this time.
    pub(super) paused_until_ms: i64,
    /// Whether that is the server's own wish.
    pub(super) is_throttled: bool,
    /// Whether a message is known to wait or to be under way. A shutdown reads it while a send hangs.
    pub(super) has_unsent: Arc<AtomicBool>,
    outages: Backoff,
    retries: Backoff,
    failures_in_a_row: u32,
    review: Review,
}

impl Dispatcher {
    /// It serves all jobs.
    pub fn new(setup: &Setup, channel: Box<dyn Channel>, history: Option<Box<dyn History>>) -> io::Result<Self> {
        let history = history.map(|store| HistoryLink::start(store, setup.history_timeout)).transpose()?;
        Ok(Self {
            composer: Composer::new(channel.kind(), setup.serve_url.clone()),
            channel,
            stores: Stores::new(setup.local.clone(), history),
            clock: setup.local.clock(),
            sender: Sender::new(setup.local.senders_dir()),
            setup: setup.clone(),
            own_jobs: None,
            held: BTreeMap::new(),
            due_ms: Some(0),
            paused_until_ms: 0,
            is_throttled: false,
            has_unsent: Arc::default(),
            outages: Backoff::OUTAGE,
            retries: RETRIES,
            failures_in_a_row: 0,
            review: Review::default(),
        })
    }

    /// The channel's name for people.
    pub fn label(&self) -> String {
        self.channel.label()
    }

    pub fn kind(&self) -> ChannelKind {
        self.channel.kind()
    }

    /// Sends all that is owed, for `gobblin check`. With `resends`, that includes what the channel has refused.
    /// A check that `comes_again` soon lets the rest of a burst gather.
    pub fn review(mut self, resends: bool, comes_again: bool) -> Review {
        self.sender.remove_stale();
        let lapse = self.channel.keep_alive().err();
        if resends {
            self.resend();
        }
        let mut review = self.pass(if comes_again { Bursts::Wait } else { Bursts::Flush });
        review.failure = review.failure.or(lapse.map(|error| error.to_string()));
        self.close();
        review
    }

    /// For a server: waits until a message is due or history has queued one, and sends all that is owed.
    pub fn next_review(&mut self) -> Review {
        let mut lapse = None;
        while !self.is_due() {
            let due_ms = self.due_ms.map_or(i64::MAX, |due_ms| due_ms.max(self.paused_until_ms));
            let mut wait = Duration::from_millis(due_ms.saturating_sub(self.clock.now_ms()).clamp(1, 1000) as u64);
            while let Some(News::Stored { owed, .. }) =
                self.stores.history.as_mut().and_then(|history| history.news(wait))
            {
                wait = Duration::ZERO;
                self.expect(Place::History, &owed);
                // That is a round of the check.
                if owed.is_empty() {
                    self.sender.remove_stale();
                    lapse = self.channel.keep_alive().err();
                    self.wake_at(0);
                }
            }
        }
        let mut review = self.pass(Bursts::Wait);
        review.failure = review.failure.or(lapse.map(|error| error.to_string()));
        review
    }

    /// Takes over a recovery that a server cannot send, if it is for this channel.
    pub(super) fn adopt_recovery(&mut self, subscriber: &Subscriber, row: &Delivery) {
        if row.channel != self.channel.name() {
            return;
        }
        let mut is_new = false;
        let job = self.stores.local.change_job(&row.job, |job| {
            let before = job.deliveries.len();
            job.adopt_recovery(subscriber, row);
            is_new = job.deliveries.len() > before;
        });
        if is_new {
            self.expect(Place::Local, &job.owed());
        }
    }

    /// Sends what one job is owed.
    pub fn send_for(mut self, job: &JobId) -> Review {
        self.own_jobs = Some([job.clone()].into());
        let review = self.pass(Bursts::Flush);
        self.close();
        review
    }

    fn resend(&mut self) {
        for place in self.places() {
            let Ok((mut refused, _)) = self.stores.deliveries(place, self.channel.name()) else { continue };
            refused.retain(|row| row.status == Status::SetAside);
            for rows in refused.chunk_by(|a, b| a.job == b.job).map(<[_]>::to_vec) {
                // The pass that follows reports an outage.
                let _ = self.stores.change(place, vec![rows[0].job.clone()], Arc::new(move |job| job.resend(&rows)));
            }
        }
    }

    /// Ends the connection to history.
    pub(super) fn close(&mut self) {
        // A claim may have been granted too late to be used. The file that stays shows others that it is void.
        if self.stores.history.as_ref().is_none_or(|history| history.outage.is_none()) {
            self.sender.withdraw();
        }
        if let Some(history) = &self.stores.history {
            history.close();
        }
    }

    /// Plans a pass for what a job owes this channel.
    pub(super) fn expect(&mut self, place: Place, owed: &[Owed]) {
        for Owed { job, in_ms, .. } in Vec::from_iter(owed.iter().filter(|owed| owed.channel == self.channel.name())) {
            let due_ms = self.clock.now_ms().saturating_add(*in_ms);
            if *in_ms > 0 {
                self.held.insert(job.clone(), (place, due_ms));
            } else {
                self.has_unsent.store(true, Relaxed);
            }
            if let Some(own_jobs) = &mut self.own_jobs {
                own_jobs.insert(job.clone());
            }
            self.wake_at(due_ms);
        }
    }

    pub(super) fn wake_at(&mut self, time_ms: i64) {
        self.due_ms = Some(self.due_ms.map_or(time_ms, |due_ms| due_ms.min(time_ms)));
    }

    pub(super) fn is_due(&self) -> bool {
        self.due_ms.is_some_and(|due_ms| due_ms.max(self.paused_until_ms) <= self.clock.now_ms())
    }

    fn places(&self) -> Vec<Place> {
        [Place::Local].into_iter().chain(self.stores.history.as_ref().map(|_| Place::History)).collect()
    }

    /// Tries each message that is due.
    pub(super) fn pass(&mut self, bursts: Bursts) -> Review {
        (self.due_ms, self.failures_in_a_row) = (None, 0);
        self.release_held();
        let outcome = self.send_from_both(bursts);
        let mut review = std::mem::take(&mut self.review);
        // In a pipeline, the destination that stores runs reports it.
        if let (Err(cause), None) = (&outcome, &self.own_jobs) {
            review.failure.get_or_insert_with(|| cause.clone());
        }
        if outcome.is_ok() {
            self.has_unsent.store(!review.left.is_empty(), Relaxed);
        }
        if outcome.is_err() || !review.left.is_empty() {
            let delay = if review.is_contended { MIN_WAIT } else { self.retries.next_delay() };
            self.wake_at(self.clock.now_ms() + milliseconds(delay));
        } else {
            self.retries.reset();
        }
        if let Some(due_ms) = self.held.values().map(|(_, due_ms)| *due_ms).min() {
            self.wake_at(due_ms);
        }
        review
    }

    /// The error is an outage of history.
    fn send_from_both(&mut self, bursts: Bursts) -> Result<(), String> {
        // An alert does not wait for a history that has just failed.
        let local_goes_first = self.stores.outage().is_some();
        let mut goes_on = !local_goes_first || self.send_from(Place::Local, bursts)?;
        if self.stores.history.is_none() {
            return Ok(());
        }
        let merged = self.stores.catch_up(&*self.channel, &self.sender);
        if let (Some(own_jobs), Ok(jobs)) = (&mut self.own_jobs, &merged) {
            own_jobs.extend(jobs.iter().cloned());
        }
        if !local_goes_first {
            goes_on = self.send_from(Place::Local, bursts)?;
        }
        merged?;
        if self.stores.has_kept_rows {
            // They may have gone by now.
            self.stores.catch_up(&*self.channel, &self.sender)?;
        }
        if goes_on {
            self.send_from(Place::History, bursts)?;
        }
        Ok(())
    }

    fn release_held(&mut self) {
        let now_ms = self.clock.now_ms();
        let (due, held) = std::mem::take(&mut self.held).into_iter().partition(|(_, (_, due_ms))| *due_ms <= now_ms);
        self.held = held;
        for (job, (place, _)) in due {
            let name = self.channel.name().to_owned();
            // After a failure, the job's next run or `gobblin check` does this.
            let changed = self.stores.change(place, vec![job], Arc::new(move |job| job.catch_up_channel(&name)));
            let still_held = changed.iter().flatten().flat_map(JobAlerts::owed).filter(|owed| owed.in_ms > 0);
            self.expect(place, &Vec::from_iter(still_held));
        }
    }

    fn is_ours(&self, row: &Delivery, host: &str, now_ms: i64) -> bool {
        let is_left = row.attempts != Default::default() || now_ms - row.queued_ms >= LEFT_AFTER_MS;
        self.own_jobs.as_ref().is_none_or(|jobs| jobs.contains(&row.job) || (is_left && row.host == host))
    }

    /// Returns whether the channel is worth another try.
    fn send_from(&mut self, place: Place, bursts: Bursts) -> Result<bool, String> {
        let (rows, now_ms) = self.stores.deliveries(place, self.channel.name())?;
        let is_for_people = self.channel.kind().is_read_by_people();
        let jobs_before = if is_for_people { burst::jobs_before(&rows) } else { Default::default() };
        let place_in_burst = |row: &Delivery| jobs_before.get(&(row.job.clone(), row.number)).copied().unwrap_or(0);
        let host = ids::host();
        let waiting: Vec<_> = rows.into_iter().filter(|row| row.status == Status::Waiting).collect();
        let mut queues: Vec<_> = waiting.chunk_by(|a, b| a.job == b.job).collect();
        queues.retain(|queue| queue.iter().any(|row| self.is_ours(row, &host, now_ms)));
        // A message that always fails comes last, and so holds up no other job's.
        queues.sort_by_key(|queue| (queue[0].attempts.count, queue[0].queued_ms));

        let mut goes_on = true;
        let mut gathered = BTreeMap::<_, Vec<Delivery>>::new();
        for queue in queues {
            let mut behind = Vec::new();
            let mut next = if goes_on { Next::Message } else { Next::Stop };
            for (at, row) in queue.iter().enumerate() {
                if let Some(at_ms) = row.attempts.repeat_at_ms.filter(|_| !row.is_due(now_ms)) {
                    self.wake_at(self.clock.now_ms() + at_ms - now_ms);
                } else if next != Next::Message {
                    self.review.left.push(row.clone());
                } else if place_in_burst(row) >= burst::MAX_JOBS {
                    for row in queue[at..].iter().filter(|row| row.is_due(now_ms)) {
                        gathered.entry((row.audience, recipients_left(row))).or_default().push(row.clone());
                    }
                    break;
                } else {
                    let ends_series = place_in_burst(row) == burst::MAX_JOBS - 1;
                    next = self.send(place, std::slice::from_ref(row), &mut behind, ends_series)?;
                }
            }
            goes_on = next != Next::Stop;
        }
        // What a busy mailbox has deferred goes first, so that no recovery overtakes its alert.
        let mut behind = Vec::new();
        for rows in gathered.into_values().rev() {
            let first_ms = rows.iter().map(|row| row.queued_ms).min().unwrap_or(now_ms);
            let wait_ms = first_ms + burst::WINDOW_MS - now_ms;
            let has_several_jobs = rows.iter().any(|row| row.job != rows[0].job);
            let is_flushed = bursts == Bursts::Flush || (bursts == Bursts::FlushOwn && has_several_jobs);
            if !is_flushed && (1..=2 * burst::WINDOW_MS).contains(&wait_ms) {
                self.wake_at(self.clock.now_ms() + wait_ms);
                self.review.in_burst.extend(rows);
            } else if goes_on {
                goes_on = self.send(place, &rows, &mut behind, false)? != Next::Stop;
            } else {
                self.review.left.extend(rows);
            }
        }
        Ok(goes_on)
    }

    /// Sends `rows` as one message. `behind` are the recipients for whom an earlier mail of the job still waits.
    fn send(
        &mut self,
        place: Place,
        rows: &[Delivery],
        behind: &mut Vec<String>,
        ends_series: bool,
    ) -> Result<Next, String> {
        let mut waited = Duration::ZERO;
        loop {
            self.has_unsent.store(true, Relaxed);
            let (claimed, is_contended) = self.claim(place, rows)?;
            if claimed.is_empty() {
                return Ok(if is_contended { Next::Job } else { Next::Message });
            }
            let mut message = self.composer.message(&mut self.stores, place, &claimed);
            message.recipients_behind.clone_from(behind);
            message.ends_series = ends_series;
            let sent = self.channel.send(&message);
            let outcome = outcome_of(&sent, &self.setup.diagnostics);
            self.review.note(&*self.channel, &message, &outcome, &self.setup.diagnostics, self.own_jobs.is_some());
            // A message that has gone is not unsent, however long history takes to record that.
            let has_gone = sent.as_ref().is_ok_and(|receipt| receipt.iter().all(|receipt| receipt.deferred.is_empty()));
            self.has_unsent.store(!has_gone || !self.review.left.is_empty(), Relaxed);
            let recorded = self.record(place, &claimed, &outcome);
            let error = match sent {
                Ok(receipt) => {
                    self.failures_in_a_row = 0;
                    self.outages.reset();
                    behind.extend(receipt.into_iter().flat_map(|receipt| receipt.deferred));
                    return recorded.map(|()| Next::Message);
                }
                Err(error) => error,
            };
            recorded?;
            match error {
                ChannelError::Refused(_) => return Ok(Next::Message),
                ChannelError::Throttled(_, wait) if waited + wait.max(MIN_WAIT) <= self.setup.patience => {
                    self.review
                        .left
                        .retain(|left| claimed.iter().all(|row| (&row.job, row.number) != (&left.job, left.number)));
                    waited += wait.max(MIN_WAIT);
                    self.clock.sleep(wait.max(MIN_WAIT));
                }
                error => return Ok(self.note_failure(&error)),
            }
        }
    }

    fn note_failure(&mut self, error: &ChannelError) -> Next {
        let label = self.label();
        if self.own_jobs.is_some() {
            self.setup
                .diagnostics
                .warn_once(&label, format_args!("{label} is failing, and will be tried again: {error}"));
        }
        self.review.failure.get_or_insert_with(|| error.to_string());
        self.failures_in_a_row += 1;
        if matches!(error, ChannelError::Failed(_)) && self.failures_in_a_row < MAX_FAILURES_IN_A_ROW {
            return Next::Job;
        }
        self.is_throttled = matches!(error, ChannelError::Throttled(..));
        self.review.is_hopeless = self.is_throttled || matches!(error, ChannelError::Mismatch(_));
        let pause = if let ChannelError::Throttled(_, wait) = error { *wait } else { self.outages.next_delay() };
        self.paused_until_ms = self.clock.now_ms() + milliseconds(pause);
        Next::Stop
    }

    /// Returns those of `rows` that this process may send, as they now are, and whether another holds any.
    fn claim(&mut self, place: Place, rows: &[Delivery]) -> Result<(Vec<Delivery>, bool), String> {
        self.sender.announce();
        let (sender, wanted) = (self.sender.identity(), Arc::new(rows.to_vec()));
        let claim: Change = Arc::new(move |job| {
            for row in wanted.iter().filter(|row| row.job == job.name).collect::<Vec<_>>() {
                let dead =
                    job.claim_on(&row.channel).map(|claim| claim.holder).filter(|holder| sender.has_died(*holder));
                job.claim(row, sender.id, dead);
            }
        });
        let jobs: BTreeMap<_, _> =
            self.stores.change(place, jobs_of(rows), claim)?.into_iter().map(|job| (job.name.clone(), job)).collect();
        let mut claimed = Vec::new();
        let mut is_contended = false;
        for row in rows {
            let Some(job) = jobs.get(&row.job) else { continue };
            let is_same = |current: &&Delivery| current.id == row.id && current.is_due(job.now_ms);
            let Some(current) = job.waiting(row.number).filter(is_same) else { continue };
            if job.claim_on(&row.channel).is_some_and(|claim| claim.holder == self.sender.id) {
                claimed.push(Delivery { attempts: current.attempts.clone(), ..row.clone() });
            } else {
                is_contended = true;
                self.review.left.push(row.clone());
            }
        }
        self.review.is_contended |= is_contended;
        Ok((claimed, is_contended))
    }

    fn record(&mut self, place: Place, rows: &[Delivery], outcome: &Outcome) -> Result<(), String> {
        let (me, tried, result) = (self.sender.id, rows.to_vec(), outcome.clone());
        let settle: Change = Arc::new(move |job| {
            for row in tried.iter().filter(|row| row.job == job.name).collect::<Vec<_>>() {
                job.settle(row, &result);
                job.release(&row.channel, me);
            }
        });
        for job in self.stores.record(place, jobs_of(rows), settle)? {
            // A message that went out of its turn calls for another.
            if job.deliveries.last().is_some_and(|row| {
                row.status == Status::Waiting && row.attempts.count == 0 && row.queued_ms == job.now_ms
            }) {
                self.wake_at(0);
            }
            for row in rows.iter().filter(|row| row.job == job.name) {
                match job.waiting(row.number).map(|current| &current.attempts) {
                    Some(attempts) if attempts.failure.is_none() => self.wake_at(0),
                    Some(attempts) => self.review.left.push(Delivery { attempts: attempts.clone(), ..row.clone() }),
                    None => {}
                }
            }
        }
        Ok(())
    }
}

fn jobs_of(rows: &[Delivery]) -> Vec<JobId> {
    let mut jobs: Vec<_> = rows.iter().map(|row| row.job.clone()).collect();
    jobs.dedup();
    jobs
}
