//! A channel as a destination of run events.
//!
//! History applies an ending to its job's alerts, and says so. Here an ending is only awaited. It is applied to rows
//! in `work.dir` if its job has no history, or if history has failed or stays silent.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gobblin_alerts::{Delivery, News, Status};
use gobblin_core::model::{ChannelKind, Event, RunRecord, State, TaskRecord};
use gobblin_core::support::backoff::Backoff;
use gobblin_core::support::diagnostics::Loss;
use gobblin_core::support::text;
use gobblin_journal::delivery::{Destination, EventFilter, Origin, Route, SinkError, UnsentCheck};

use super::clock::milliseconds;
use super::dispatcher::{Bursts, Dispatcher};
use super::review::Review;
use super::stores::Place;
use crate::message::{Message, title_of};

/// History may be this many endings ahead of a channel before it has to be asked.
const MAX_STORED_KEYS: usize = 50_000;
const MAX_OWN_JOBS: usize = 10_000;
/// How long a process that ends waits for a busy mailbox, or for another process that is sending.
const MAX_BRIEF_WAIT: Duration = Duration::from_secs(2);
/// How many of the messages that it leaves behind a process names.
const MAX_NAMED: usize = 5;

/// What a route's process is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It sends its own jobs' messages.
    Pipeline,
    /// It only replays journals. It sends afterwards, so that a slow channel holds up no replay.
    Check,
}

/// The route to the channel of `dispatcher`.
pub fn route(dispatcher: Dispatcher, role: Role) -> Arc<Route> {
    let label = dispatcher.label();
    let tasks_wanted: fn(&RunRecord) -> usize = match dispatcher.kind() {
        ChannelKind::Mail => |run| {
            if run.worker.is_none() && run.settings.mail.is_some() { Message::max_tasks(ChannelKind::Mail) } else { 0 }
        },
        ChannelKind::Webhook => |run| if run.worker.is_none() { Message::max_tasks(ChannelKind::Webhook) } else { 0 },
        _ => |_| 0,
    };
    Route::new(label, ChannelDestination::new(dispatcher, role), tasks_wanted)
}

/// An ending or an alarm that history has yet to report.
struct Awaited {
    key: u64,
    run: Arc<RunRecord>,
    tasks: Arc<[Arc<TaskRecord>]>,
}

pub(super) struct ChannelDestination {
    dispatcher: Dispatcher,
    role: Role,
    is_prepared: bool,
    awaited: VecDeque<Awaited>,
    /// The keys that history has reported before their events came here.
    stored: HashSet<u64>,
    /// Since when nothing has been heard of the awaited events.
    silent_since: Instant,
    /// The messages that have been reported as left behind.
    reported: HashSet<u64>,
}

impl ChannelDestination {
    pub fn new(mut dispatcher: Dispatcher, role: Role) -> Self {
        (dispatcher.own_jobs, dispatcher.due_ms) = (Some(HashSet::new()), None);
        Self {
            dispatcher,
            role,
            is_prepared: false,
            awaited: VecDeque::new(),
            stored: HashSet::new(),
            silent_since: Instant::now(),
            reported: HashSet::new(),
        }
    }

    /// This touches the disk, and so is left to the destination's own thread.
    fn prepare(&mut self) {
        if !std::mem::replace(&mut self.is_prepared, true) {
            self.dispatcher.stores.local.prepare();
        }
    }

    fn meet(&mut self, run: &RunRecord) {
        let dispatcher = &mut self.dispatcher;
        let own_jobs = dispatcher.own_jobs.get_or_insert_default();
        if own_jobs.len() >= MAX_OWN_JOBS {
            own_jobs.clear();
        }
        // The first job is the occasion to send what earlier processes have left.
        let is_first = own_jobs.is_empty();
        let has_local_rows =
            own_jobs.insert(run.job.clone()) && run.settings.history && dispatcher.stores.local.hand_over(&run.job);
        if is_first || has_local_rows {
            dispatcher.wake_at(0);
        }
    }

    fn take(&mut self, event: &Event, origin: Origin) -> Result<(), SinkError> {
        let Some(run) = event.record() else { return Ok(()) };
        if run.worker.is_some() {
            // It may end its run, or fail one that has ended. Only history can tell.
            if origin == Origin::Live && run.settings.history && self.dispatcher.stores.history.is_some() {
                self.await_history(Awaited { key: News::key(run), run: run.clone(), tasks: Arc::new([]) }, false);
            }
            return Ok(());
        }
        self.meet(run);
        let tasks = match event {
            Event::End(_, tasks) => tasks.clone(),
            _ if run.alarm.is_some() => Arc::new([]),
            _ => return Ok(()),
        };
        self.dispatcher.composer.keep_ending(run, &tasks);
        let awaited = Awaited { key: News::key(run), run: run.clone(), tasks };
        let is_urgent = run.state != State::Committed;
        if !run.settings.history || self.dispatcher.stores.history.is_none() {
            self.apply_locally(&awaited);
        } else if origin == Origin::Live {
            self.await_history(awaited, is_urgent);
        } else {
            self.take_replayed(awaited, is_urgent);
        }
        let is_unsaved = !self.dispatcher.stores.local.is_saved(&run.job);
        if self.role == Role::Pipeline || is_unsaved {
            self.send_if_due();
        }
        // With no room for its row, only the journal can keep a message that has not gone.
        let local = &self.dispatcher.stores.local;
        let is_waiting = |row: &Delivery| {
            row.job == run.job && row.status == Status::Waiting && row.channel == self.dispatcher.channel.name()
        };
        if is_unsaved
            && !local.is_saved(&run.job)
            && local.jobs().iter().flat_map(|job| &job.deliveries).any(is_waiting)
        {
            return Err(SinkError::retry("a message has not gone, and cannot be kept in work.dir"));
        }
        Ok(())
    }

    /// History may have stored it in another process, and then brings no news of it.
    fn take_replayed(&mut self, awaited: Awaited, is_urgent: bool) {
        self.dispatcher.wake_at(0);
        // An earlier release stored runs without queueing their messages.
        let is_released = awaited.run.settings.channels.is_none();
        if !is_urgent && !is_released {
            return;
        }
        self.hear(Duration::ZERO);
        let has_news = self.stored.contains(&awaited.key);
        if has_news || !self.has_stored(&awaited.run) {
            self.await_history(awaited, is_urgent);
        } else if is_released {
            self.apply_locally(&awaited);
        }
    }

    fn has_stored(&mut self, run: &Arc<RunRecord>) -> bool {
        let run = run.clone();
        let history = self.dispatcher.stores.history.as_mut();
        history.is_some_and(|history| history.ask(move |store| store.has_stored(&run)) == Ok(true))
    }

    /// Only trouble is waited for here, so no good run holds up a failure behind it.
    fn await_history(&mut self, awaited: Awaited, is_urgent: bool) {
        self.hear(Duration::ZERO);
        if self.stored.remove(&awaited.key) {
            return;
        }
        if self.awaited.is_empty() {
            self.silent_since = Instant::now();
        }
        let (key, job) = (awaited.key, awaited.run.job.clone());
        self.awaited.push_back(awaited);
        if is_urgent {
            self.wait_for_news(|awaited| awaited.key == key);
            if self.awaited.iter().any(|awaited| awaited.key == key) {
                self.give_up_on(|awaited| awaited.run.job == job);
            }
        }
    }

    /// Takes in all the news there is, and waits so long for the first.
    fn hear(&mut self, mut wait: Duration) {
        while let Some(news) = self.dispatcher.stores.history.as_mut().and_then(|history| history.news(wait)) {
            wait = Duration::ZERO;
            if let News::Recovery(subscriber, row) = &news {
                self.dispatcher.adopt_recovery(subscriber, row);
            }
            let News::Stored { keys, owed } = news else { continue };
            self.silent_since = Instant::now();
            if self.stored.len() > MAX_STORED_KEYS {
                self.stored.clear();
            }
            self.stored.extend(keys);
            self.awaited.retain(|awaited| !self.stored.remove(&awaited.key));
            self.dispatcher.expect(Place::History, &owed);
        }
    }

    /// Waits until history has reported the wanted events, has failed, or has had its time.
    fn wait_for_news(&mut self, is_wanted: impl Fn(&Awaited) -> bool) {
        let deadline = Instant::now() + self.dispatcher.setup.history_timeout;
        while self.awaited.iter().any(&is_wanted)
            && self.dispatcher.stores.outage().is_none()
            && Instant::now() < deadline
        {
            self.hear(deadline.saturating_duration_since(Instant::now()));
        }
    }

    /// Goes on without history for the wanted events.
    fn give_up_on(&mut self, is_wanted: impl Fn(&Awaited) -> bool) {
        let (mut wanted, others): (Vec<_>, Vec<_>) = std::mem::take(&mut self.awaited).into_iter().partition(is_wanted);
        wanted.retain(|awaited| awaited.run.worker.is_none());
        self.awaited = others.into();
        let Some(last) = wanted.last() else { return };
        self.dispatcher.stores.history.iter_mut().for_each(|history| history.note_silence());
        // News is dropped while a channel is too slow to take it.
        if self.has_stored(&last.run) {
            return self.dispatcher.wake_at(0);
        }
        self.dispatcher.stores.history.iter_mut().for_each(|history| history.note_silence());
        for awaited in &wanted {
            self.apply_locally(awaited);
        }
    }

    fn apply_locally(&mut self, Awaited { run, tasks, .. }: &Awaited) {
        let Some(subscriber) = self.dispatcher.channel.subscriber(&run.settings) else { return };
        let job = self.dispatcher.stores.local.observe(run, tasks, &subscriber);
        self.dispatcher.expect(Place::Local, &job.owed());
    }

    fn send_if_due(&mut self) {
        if self.dispatcher.is_due() {
            self.dispatcher.pass(Bursts::Wait);
        }
    }

    /// There may be no later run on this machine, so the process's own messages get more tries.
    fn send_the_rest(&mut self, began_ms: i64) -> Review {
        let clock = self.dispatcher.clock.clone();
        let patience = self.dispatcher.setup.patience;
        let throttled_ms =
            if self.dispatcher.is_throttled { self.dispatcher.paused_until_ms - clock.now_ms() } else { 0 };
        if (1..=milliseconds(patience)).contains(&throttled_ms) {
            clock.sleep(Duration::from_millis(throttled_ms as u64));
        }
        loop {
            let mut review = self.dispatcher.pass(Bursts::FlushOwn);
            let is_own = |row: &Delivery| self.dispatcher.own_jobs.as_ref().is_some_and(|jobs| jobs.contains(&row.job));
            review.left.retain(is_own);
            let limit = if review.failure.is_some() { patience } else { patience.min(MAX_BRIEF_WAIT) };
            let pause = Backoff::MAX_DELAY_AT_SHUTDOWN / if review.is_contended { 5 } else { 1 };
            if review.left.is_empty()
                || review.is_hopeless
                || clock.now_ms() + milliseconds(pause) - began_ms >= milliseconds(limit)
            {
                return review;
            }
            clock.sleep(pause);
        }
    }

    fn report_left(&mut self, review: &Review) {
        let (label, diagnostics) = (self.dispatcher.label(), &self.dispatcher.setup.diagnostics);
        let left: Vec<_> = review.left.iter().filter(|row| self.reported.insert(row.id)).collect();
        let cause = left.iter().find_map(|row| row.attempts.failure.as_ref()).or(review.failure.as_ref());
        // With no cause, another process is sending them, and reports its own failures.
        if let Some(cause) = cause.filter(|_| !left.is_empty()) {
            let is_mail = self.dispatcher.kind() == ChannelKind::Mail;
            diagnostics.lose(if is_mail { Loss::DeferredMail } else { Loss::DeferredMessages }, left.len() as u64);
            let count = text::counted(left.len() as u64, "message");
            diagnostics
                .warn(format_args!("{label} did not take {count} (kept for the next run or `gobblin check`): {cause}"));
            // A container's disk may not outlast the process, but its log does.
            for row in left.iter().rev().take(MAX_NAMED).rev() {
                let title = row.notice.as_deref().map(title_of).unwrap_or_default();
                let whom = row.attempts.mail.as_ref().map_or(label.clone(), |receipt| receipt.deferred.join(", "));
                diagnostics.warn(format_args!("\"{title}\" has yet to reach {whom}"));
            }
        }
        if review.in_burst.iter().any(|row| self.reported.insert(row.id)) {
            diagnostics.warn(format_args!(
                "many jobs have sent {label} a message within a minute, so the next run or `gobblin check` sends the rest as one"
            ));
        }
    }
}

impl Destination for ChannelDestination {
    fn deliver(&mut self, events: &[Event], origin: Origin) -> Result<(), SinkError> {
        self.prepare();
        events.iter().try_for_each(|event| self.take(event, origin))
    }

    fn tick(&mut self) -> Result<(), SinkError> {
        self.prepare();
        self.hear(Duration::ZERO);
        let is_silent = self.silent_since.elapsed() >= self.dispatcher.setup.history_timeout;
        if is_silent || self.dispatcher.stores.outage().is_some() {
            self.give_up_on(|_| true);
        }
        self.send_if_due();
        Ok(())
    }

    fn close(&mut self) {
        let began_ms = self.dispatcher.clock.now_ms();
        self.prepare();
        self.hear(Duration::ZERO);
        self.wait_for_news(|_| true);
        self.give_up_on(|_| true);
        if self.role == Role::Pipeline && self.dispatcher.due_ms.is_some() {
            let review = self.send_the_rest(began_ms);
            self.report_left(&review);
            // The shutdown is left to report only messages that history did not let the pass read.
            let is_unread = review.left.is_empty() && self.dispatcher.stores.outage().is_some();
            if !is_unread {
                self.dispatcher.has_unsent.store(false, Relaxed);
            }
        }
        self.dispatcher.close();
    }

    fn unsent_check(&self) -> UnsentCheck {
        let has_unsent = self.dispatcher.has_unsent.clone();
        Box::new(move || has_unsent.load(Relaxed))
    }

    fn filter(&self) -> EventFilter {
        let name = self.dispatcher.channel.name().to_owned();
        let is_mail = self.dispatcher.kind() == ChannelKind::Mail;
        Box::new(move |event| {
            let is_ours = |run: &RunRecord| {
                let settings = &run.settings;
                if is_mail {
                    settings.mail.is_some()
                } else {
                    settings.alerts.as_ref().is_none_or(|rules| rules.go_to(&name))
                }
            };
            match event {
                Event::End(run, _) => is_ours(run),
                Event::Run(run) => {
                    (run.alarm.is_some() || run.progress.sequence == 0) && run.worker.is_none() && is_ours(run)
                }
                _ => false,
            }
        })
    }
}
