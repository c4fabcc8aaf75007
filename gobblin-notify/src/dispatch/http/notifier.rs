//! Decides what one channel is owed, and sends it in order.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_alerts::{AlertStore, JobFacts, Ledger, Notice, Scope, Topic, open_alerts};
use gobblin_core::model::{JobSettings, RunRecord, State, TaskRecord, ids};
use gobblin_core::settings::{ChannelSettings, ChannelType, Subscription};
use gobblin_core::support::diagnostics::{Diagnostics, Loss};

use super::ledgers::{Ledgers, OpenLedger};
use super::local::LocalLedgers;
use super::sender::Sender;
use crate::channels::http::{Channel, ChannelError, MAX_TASKS};
use crate::dispatch::files;
use crate::dispatch::history::{History, Unavailable};
use crate::dispatch::setup::Setup;
use crate::dispatch::unjudged::{Obstacle, UnjudgedRuns};
use crate::message::Message;

/// How long another process gets to finish sending a job's messages.
const CLAIM_WAIT: Duration = Duration::from_secs(2);
/// A rate limit that asks for no wait gets this one.
const MIN_WAIT: Duration = Duration::from_millis(100);

/// What has happened to a channel's messages, for `gobblin check` to print.
#[derive(Debug, Default)]
pub struct Review {
    /// The title of each message that was sent.
    pub sent: Vec<String>,
    /// Why others were not.
    pub failure: Option<ChannelError>,
}

/// A run that has just come from a journal, with its tasks if it has ended.
type News<'a> = (&'a Arc<RunRecord>, &'a [Arc<TaskRecord>]);

/// Sends the messages of one HTTP channel.
pub struct Notifier {
    pub(super) settings: ChannelSettings,
    channel: Channel,
    ledgers: Ledgers,
    unjudged: UnjudgedRuns,
    sender: Sender,
    own_jobs: BTreeMap<String, Arc<JobSettings>>,
    serve_url: Option<String>,
    longest_throttle: Duration,
    /// Nothing is sent before this time, for this reason.
    pause: Option<(Instant, ChannelError)>,
    /// The titles of the messages that have been sent, if anyone asks for them.
    sent: Option<Vec<String>>,
    diagnostics: Arc<Diagnostics>,
}

impl Notifier {
    /// `store` is the history, if that is on.
    pub fn new(setup: Setup<'_>, settings: &ChannelSettings, store: Option<Box<dyn AlertStore>>) -> io::Result<Self> {
        let dir = files::root(setup.settings).join(&settings.name);
        let history = History::new(store, setup.history_timeout)?;
        Ok(Self {
            settings: settings.clone(),
            channel: Channel::new(settings, setup.environment)?,
            ledgers: Ledgers { channel: settings.name.as_str().into(), history, local: LocalLedgers::new(&dir) },
            unjudged: UnjudgedRuns::new(&dir, setup.diagnostics),
            sender: Sender::new(&dir),
            own_jobs: setup.settings.own_jobs.iter().map(|(name, job)| (name.clone(), job.settings.clone())).collect(),
            serve_url: setup.settings.serve_url.clone(),
            longest_throttle: setup.longest_throttle,
            pause: None,
            sent: None,
            diagnostics: setup.diagnostics.clone(),
        })
    }

    /// The destination's name, in messages and in journals.
    pub fn name(&self) -> String {
        format!("the channel `{}`", self.settings.name)
    }

    /// Ends the connection to history.
    pub fn close(&self) {
        self.ledgers.history.close();
    }

    /// Connects, and sends nothing.
    pub fn probe(&self) -> Result<(), ChannelError> {
        self.channel.probe()
    }

    /// Sends a message that only shows that the channel works, and takes it back from a pager.
    pub fn test(&mut self) -> Result<(), ChannelError> {
        let mut message = Message::test(self.serve_url.clone());
        self.channel.send(&message)?;
        if self.settings.service == ChannelType::PagerDuty {
            message.notice.topic = Topic::Recovery(Vec::new());
            self.channel.send(&message)?;
        }
        Ok(())
    }

    /// Sends what the ending or the alarm of `run` calls for. Returns whether any alert of its job is then open.
    pub(super) fn report(&mut self, run: &Arc<RunRecord>, tasks: &[Arc<TaskRecord>]) -> Result<bool, ChannelError> {
        let has_history = run.settings.history;
        let mut stored = Ok(());
        if has_history {
            stored = self.ledgers.history.once_stored(run, true, |_| Ok(()));
            stored = stored.and_then(|()| self.judge_waiting(Some(&run.name)));
        }
        let mut open = self.ledgers.open(&run.name, has_history, stored.is_err());
        let mut facts = JobFacts::of_run(run, ids::now_ms());
        let may_be_news = run.state == State::Failed
            || run.settings.alerts.is_some()
            || self.settings.on.contains(&Subscription::Notification)
            || !open.ledger.is_idle();
        if has_history && may_be_news {
            stored = stored.and_then(|()| self.ledgers.history.facts_until(run)).map(|known| facts = known);
        }
        let outcome = self.plan_and_send(&mut open, facts, Scope::Run, Some((run, tasks)));
        if let Some(cause) = stored.err().or(open.outage) {
            self.unjudged.add(run, None, &cause);
        }
        outcome.map(|()| open.ledger.open().next().is_some())
    }

    /// Judges the runs of one job, or of all, that have waited for history. Fails if that is down.
    pub(super) fn judge_waiting(&mut self, job: Option<&str>) -> Result<(), Unavailable> {
        self.unjudged.clone().judge(job, |waiting| {
            let run = &waiting.run;
            let facts = self.ledgers.history.facts_until(run)?;
            let mut open = self.ledgers.open(&run.name, true, false);
            self.plan_and_send(&mut open, facts, Scope::Run, None).map_err(|_| Obstacle::Channel)?;
            if let Some(cause) = open.outage {
                return Err(cause.into());
            }
            // Later runs of the job follow in this pass, and must have their own turn first.
            if job.is_none() && open.ledger.open().next().is_some() && self.unjudged.count_of(&run.name) <= 1 {
                self.review_job(&run.name, Scope::Recoveries).map_err(|_| Obstacle::Channel)?;
            }
            Ok(())
        })
    }

    /// Resolves what runs later than `last` have made good. Those may have been reported before it.
    pub(super) fn catch_up(&mut self, last: &Arc<RunRecord>) -> Result<(), ChannelError> {
        if last.settings.history {
            return self.review_job(&last.name, Scope::Recoveries);
        }
        let mut open = self.ledgers.open(&last.name, false, false);
        self.plan_and_send(&mut open, JobFacts::of_run(last, ids::now_ms()), Scope::Run, None)
    }

    fn review_job(&mut self, job: &Arc<str>, scope: Scope) -> Result<(), ChannelError> {
        let describe = |cause: Unavailable| ChannelError::History(cause.to_string());
        // The ledger is read first, so that the facts are at least as new as what it holds.
        let mut open = self.ledgers.open(job, true, false);
        if let Some(cause) = open.outage.clone() {
            return Err(describe(cause));
        }
        let name = job.clone();
        let own = self.own_jobs.get(&**job).cloned();
        let facts = self.ledgers.history.ask(move |store| store.facts(&name, own.as_deref())).map_err(describe)?;
        self.plan_and_send(&mut open, facts, scope, None)
    }

    /// Sends all that is owed: for the runs that were just found `lost`, for the `surveyed` jobs, and for any job
    /// whose ledger is busy. With `resends`, that includes what the channel has refused.
    pub fn review(&mut self, surveyed: &[JobFacts], lost: &[Arc<RunRecord>], resends: bool) -> Review {
        self.sent = Some(Vec::new());
        self.sender.remove_stale();
        let mut failure = None;
        let mut note = |notifier: &mut Self, outcome: Result<(), ChannelError>| {
            // Another process that is sending reports its own failures.
            let Some(error) = outcome.err().filter(|error| !matches!(error, ChannelError::Held)) else { return };
            // The other messages are still queued, but a channel that is down is not tried for each.
            notifier.pause = Some((Instant::now() + Duration::from_secs(86_400), error.clone()));
            failure.get_or_insert(error);
        };
        // `gobblin check` reports an outage of history by itself.
        let _ = self.judge_waiting(None);
        for run in lost {
            let outcome = self.report(run, &[]).map(drop);
            note(self, outcome);
        }
        for (job, has_history) in self.jobs_to_review(surveyed, resends) {
            if resends || !has_history {
                let mut open = self.ledgers.open(&job, has_history, false);
                if resends && !open.ledger.refused().is_empty() {
                    self.ledgers.change(&mut open, |ledger, _| ledger.resend());
                }
                let outcome = self.send_waiting(&mut open, None);
                note(self, outcome);
            }
            if has_history {
                let outcome = self.review_job(&job, Scope::Everything);
                let is_history_down = matches!(outcome, Err(ChannelError::History(_)));
                note(self, outcome);
                if is_history_down {
                    break;
                }
            }
        }
        self.pause = None;
        Review { sent: self.sent.take().unwrap_or_default(), failure }
    }

    /// The jobs that may be owed a message, the longest owed first, and whether each has history.
    fn jobs_to_review(&mut self, surveyed: &[JobFacts], resends: bool) -> Vec<(Arc<str>, bool)> {
        let stored = self.ledgers.history.ask(|store| store.busy_ledgers()).unwrap_or_default();
        let stored = stored.into_iter().filter(|(channel, ..)| *channel == self.settings.name);
        let mut ledgers: BTreeMap<_, _> = stored.map(|(_, job, ledger)| (job, (ledger, true))).collect();
        for local in self.ledgers.local.all() {
            ledgers.entry(local.job).or_insert((Ledger::default(), local.has_history)).0.absorb(&local.ledger);
        }
        let has_unsent = |ledger: &Ledger| !ledger.waiting().is_empty() || (resends && !ledger.refused().is_empty());
        let since_ms = |ledger: &Ledger| ledger.waiting().first().map_or(i64::MAX, |notice| notice.time_ms);
        let mut jobs = Vec::new();
        for job in surveyed {
            let (ledger, _) = ledgers.remove(&*job.name).unwrap_or_default();
            let mut planned = ledger.clone();
            planned.plan(&self.settings, job, Scope::Everything);
            // A survey may not reach back as far as the run that raised an alert.
            let has_resolved = |told| open_alerts(job, job.now_ms).iter().all(|alert| !alert.is_same_kind(told));
            if planned != ledger || has_unsent(&ledger) || ledger.open().any(has_resolved) {
                jobs.push((since_ms(&ledger), job.name.clone(), true));
            }
        }
        for (job, (ledger, has_history)) in ledgers {
            if has_unsent(&ledger) || (has_history && ledger.may_have_open()) {
                jobs.push((since_ms(&ledger), job.into(), has_history));
            }
        }
        jobs.sort();
        jobs.into_iter().map(|(_, job, has_history)| (job, has_history)).collect()
    }

    fn plan_and_send(
        &mut self,
        open: &mut OpenLedger,
        facts: JobFacts,
        scope: Scope,
        news: Option<News<'_>>,
    ) -> Result<(), ChannelError> {
        let mut planned = open.ledger.clone();
        if !planned.plan(&self.settings, &facts, scope) {
            self.send_waiting(open, news)?;
        } else if planned == open.ledger {
            return self.send_waiting(open, news);
        }
        let settings = self.settings.clone();
        let revision = open.ledger.revision();
        let plan = move |ledger: &mut Ledger, _| {
            // Facts of the present are stale once another process has told of a newer run.
            if scope == Scope::Run || ledger.revision() == revision {
                ledger.plan(&settings, &facts, scope);
            }
        };
        if scope == Scope::Run {
            self.ledgers.change(open, plan);
        } else {
            // Without the stored ledger, a review would repeat all that is open.
            self.ledgers.change_in_place(open, plan).map_err(|cause| ChannelError::History(cause.to_string()))?;
        }
        self.send_waiting(open, news)
    }

    /// Sends the ledger's messages, each under a claim.
    fn send_waiting(&mut self, open: &mut OpenLedger, news: Option<News<'_>>) -> Result<(), ChannelError> {
        if open.ledger.waiting().is_empty() {
            return Ok(());
        }
        let _presence = self.sender.announce();
        let me = self.sender.id;
        let was_stored = open.outage.is_none();
        let mut last_progress = Instant::now();
        while !open.ledger.waiting().is_empty() {
            if let Err(error) = self.wait_out_pause(last_progress) {
                let failure = self.diagnostics.line(&error);
                if open.ledger.failure().is_none() {
                    self.ledgers.change(open, move |ledger, _| ledger.release(me, &failure));
                }
                return Err(error);
            }
            let dead = open.ledger.claimant().filter(|holder| self.sender.has_died(*holder));
            self.ledgers.change(open, move |ledger, now_ms| ledger.claim(me, dead, now_ms));
            if let Some(cause) = open.outage.as_ref().filter(|_| was_stored) {
                return Err(ChannelError::History(cause.to_string()));
            }
            let Some(notice) = open.ledger.claimed_by(me).cloned() else {
                if last_progress.elapsed() > CLAIM_WAIT && !open.ledger.waiting().is_empty() {
                    return Err(ChannelError::Held);
                }
                std::thread::sleep(MIN_WAIT);
                continue;
            };
            let refusal = match self.send(&notice, news) {
                Ok(()) => None,
                Err(ChannelError::Refused(reason)) => Some(self.diagnostics.line(reason)),
                Err(error) => {
                    let failure = self.diagnostics.line(&error);
                    let may_arrive = matches!(error, ChannelError::Unanswered(_));
                    self.ledgers.change(open, move |ledger, now_ms| {
                        ledger.release_after_try(me, &notice, &failure);
                        if may_arrive {
                            ledger.note_unanswered(&notice, now_ms);
                        }
                    });
                    let ChannelError::Throttled(_, wait) = &error else { return Err(error) };
                    self.pause = Some((Instant::now() + MIN_WAIT.max(*wait), error));
                    continue;
                }
            };
            self.ledgers.change(open, move |ledger, _| ledger.settle(me, &notice, refusal.as_deref()));
            last_progress = Instant::now();
        }
        Ok(())
    }

    fn wait_out_pause(&mut self, last_progress: Instant) -> Result<(), ChannelError> {
        let Some((until, cause)) = &self.pause else { return Ok(()) };
        if *until > last_progress + self.longest_throttle && *until > Instant::now() {
            return Err(cause.clone());
        }
        std::thread::sleep(until.saturating_duration_since(Instant::now()));
        self.pause = None;
        Ok(())
    }

    fn send(&mut self, notice: &Notice, news: Option<News<'_>>) -> Result<(), ChannelError> {
        let mut message = Message::new(notice.clone(), self.serve_url.clone());
        if let Some(run) = notice.run.as_ref().filter(|_| self.settings.service == ChannelType::Webhook) {
            message.tasks = match news {
                Some((reported, tasks)) if reported.id == run.id && !tasks.is_empty() => tasks.to_vec(),
                _ if notice.lacks_history || !run.settings.history => Vec::new(),
                _ => self.ledgers.history.listing(run, MAX_TASKS).map(|(_, tasks)| tasks).unwrap_or_default(),
            };
            message.sort_tasks(MAX_TASKS);
        }
        self.ledgers.history.explain(&mut message, news.map(|(run, _)| &**run));
        let outcome = self.channel.send(&message);
        let is_routine =
            matches!(notice.topic, Topic::Reminder(_)) && self.settings.service == ChannelType::Alertmanager;
        match (&outcome, &mut self.sent) {
            (Ok(()), Some(sent)) if !is_routine => sent.push(message.title()),
            (Err(ChannelError::Refused(reason)), _) => {
                let name = self.name();
                self.diagnostics.lose(Loss::Rejected, 1);
                self.diagnostics.warn_once(
                    &format!("refusal by {name}"),
                    format_args!(
                        "{name} refused \"{}\", which is set aside for `gobblin check --resend`: {reason}",
                        message.title()
                    ),
                );
            }
            _ => {}
        }
        outcome
    }
}
