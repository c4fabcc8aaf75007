//! Decides on each mail with history's help.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use gobblin_alerts::mail::{self, Claim, JUDGED_LATER, MailKey, SendOutcome};
use gobblin_alerts::{Alert, AlertStore, JobFacts, Notice, Topic, open_alerts};
use gobblin_core::model::{Event, JobSettings, MAIL_CHANNEL, MailRules, RunRecord, State, TaskRecord, ids};
use gobblin_core::support::sync::lock;

use super::courier::{Courier, MAX_TASKS, NAME_PREFIX, Sent};
use super::spool::Ticket;
use crate::channels::mail::compose::compose;
use crate::channels::mail::error::MailError;
use crate::channels::mail::smtp;
use crate::dispatch::files;
use crate::dispatch::history::Unavailable;
use crate::dispatch::setup::Setup;
use crate::dispatch::unjudged::{Obstacle, Unjudged, UnjudgedRuns};
use crate::message::Message;

/// A job as of one run, and whether it is owed a recovery.
type Past = (JobFacts, bool);

/// The mail that is due for a run, and its claim, which is granted or held by another.
type Decision = (Message, Ticket, Claim);

/// Sends the mail of runs and jobs.
pub struct Mailer {
    pub(super) courier: Courier,
    unjudged: UnjudgedRuns,
    own_jobs: BTreeMap<String, Arc<JobSettings>>,
    serve_url: Option<String>,
}

impl Mailer {
    /// `store` is the history, if that is on.
    pub fn new(setup: Setup<'_>, store: Option<Box<dyn AlertStore>>) -> io::Result<Self> {
        let settings = setup.settings;
        Ok(Self {
            courier: Courier::new(setup, store)?,
            unjudged: UnjudgedRuns::new(&files::root(settings).join(MAIL_CHANNEL), setup.diagnostics),
            own_jobs: settings.own_jobs.iter().map(|(name, job)| (name.clone(), job.settings.clone())).collect(),
            serve_url: settings.serve_url.clone(),
        })
    }

    /// The destination's name, in messages and in journals.
    pub fn name(&self) -> String {
        self.courier.name()
    }

    /// Whether `destination` is the name of any mail server.
    pub fn is_named(destination: &str) -> bool {
        destination.starts_with(NAME_PREFIX)
    }

    /// Ends the connection to history.
    pub fn close(&self) {
        self.courier.history.close();
    }

    /// Goes as far as the login, and sends nothing.
    pub fn probe(&self, timeout: Duration) -> Result<(), MailError> {
        self.courier.server.open(timeout)?.abort();
        Ok(())
    }

    /// Keeps a refresh token from lapsing, or finds that it has.
    pub fn keep_login_alive(&self) -> Result<(), MailError> {
        self.courier.server.tokens.as_ref().map_or(Ok(()), |tokens| lock(tokens).keep_alive())
    }

    /// Sends a mail that only shows that mail works.
    pub fn test(&self, rules: &MailRules) -> Result<(), MailError> {
        let id = format!("test.{}", ids::unique_number(ids::now_ms()));
        let receipt = smtp::send(&self.courier.server, &compose(&Message::test(self.serve_url.clone()), rules, &id)?)?;
        match receipt.refusal() {
            Some(refusal) => Err(refusal),
            None if receipt.deferred.is_empty() => Ok(()),
            None => Err(MailError::Outage(receipt.deferrals.join("; "))),
        }
    }

    /// Tries each deferred mail once, and returns the subjects of those that reached someone.
    pub fn retry_deferred(&self) -> Vec<String> {
        self.courier.retry_deferred()
    }

    /// A sentence on each mail that is deferred.
    pub fn deferred(&self) -> Vec<String> {
        self.courier.deferred()
    }

    /// Sends the mail that a stored run's ending calls for. It fails if another process is at it.
    pub fn report_stored(&self, run: &Arc<RunRecord>) -> Sent {
        self.report(run, None, false)
    }

    /// Lets the refused mails of a run go again, and sends the one that its ending calls for.
    pub fn resend(&self, run: &Arc<RunRecord>) -> Sent {
        let id = run.id.clone();
        if run.settings.history {
            let forgotten = self.courier.history.ask(move |store| store.forget_refused_mail(&id));
            forgotten.map_err(|cause| MailError::Outage(cause.to_string()))?;
        }
        self.report_stored(run)
    }

    /// Sends the mail that the run's ending or alarm calls for. Without `tasks`, history lists them.
    pub(super) fn report(&self, run: &Arc<RunRecord>, tasks: Option<&[Arc<TaskRecord>]>, defers_held: bool) -> Sent {
        let Some(rules) = run.settings.mail.as_ref().filter(|rules| mail::may_mail(rules, run)) else {
            return Ok(None);
        };
        let courier = &self.courier;
        let mut past = None;
        if run.settings.history {
            // A recovery is due only after an alert, and must not arrive before it.
            let is_stored =
                self.unjudged.count_of(&run.name) == 0 || courier.history.once_stored(run, true, |_| Ok(())).is_ok();
            let is_up = is_stored && self.judge_waiting(Some(&run.name)).is_ok();
            if rules.recovery && run.state == State::Committed {
                courier.retry_until(&courier.spool.of_job(&run.name), courier.retry_deadline());
            }
            past = Some(if is_up {
                self.past(run, true)
            } else {
                Err(Unavailable::Down("history is out of reach".into()))
            });
        }
        let outage = past.as_ref().and_then(|past| past.as_ref().err()).cloned();
        let (job, owes_recovery) =
            past.and_then(Result::ok).unwrap_or_else(|| (JobFacts::of_run(run, ids::now_ms()), false));

        let mut mailed = None;
        let mut sent = Ok(None);
        let topics = mail::for_run(rules, run, &job, owes_recovery);
        if let Some((mut message, ticket, claim)) = self.decide(run, &job, topics, None) {
            message.history_error = outage.as_ref().map(ToString::to_string);
            message.tasks = tasks.unwrap_or_default().to_vec();
            if !job.is_partial && (tasks.is_none() || run.lost) {
                self.list_from_history(&mut message);
            }
            courier.history.explain(&mut message, Some(run));
            let key = ticket.key.clone();
            sent = match claim {
                Claim::Granted => courier.send(&mut message, rules, ticket),
                _ if defers_held => courier.defer_held(&mut message, rules, ticket).map(|()| None),
                _ => Err(MailError::Held),
            };
            mailed = Some((key, matches!(sent, Ok(Some(_)))));
        }
        // After an outage of the mail server, the journal brings the run again.
        let is_settled = matches!(sent, Ok(_) | Err(MailError::Refused(_)));
        if let Some(cause) = outage.filter(|_| is_settled && mail::needs_history(rules, run)) {
            self.unjudged.add(run, mailed, &cause);
        }
        sent
    }

    fn past(&self, run: &Arc<RunRecord>, is_fresh: bool) -> Result<Past, Unavailable> {
        let subject = run.clone();
        self.courier.history.once_stored(run, is_fresh, move |store| {
            let may_recover =
                subject.state == State::Committed && subject.settings.mail.as_ref().is_some_and(|rules| rules.recovery);
            let owes_recovery = may_recover && store.owes_recovery_mail(&subject.name, subject.settings.backfill)?;
            Ok((store.facts_until(&subject)?, owes_recovery))
        })
    }

    /// Claims the first of `topics` that may be sent, under another `occasion` than the run's own if one is given.
    fn decide(
        &self,
        run: &Arc<RunRecord>,
        job: &JobFacts,
        topics: Vec<Topic>,
        occasion: Option<&str>,
    ) -> Option<Decision> {
        let repeat_interval = run.settings.mail.as_ref()?.repeat_interval;
        for topic in topics {
            let mut key = MailKey::of_run(run, &topic);
            key.occasion = occasion.map_or(key.occasion, str::to_owned);
            let quiet = if topic.is_trouble() { repeat_interval } else { Duration::ZERO };
            let ticket = Ticket { key, quiet, has_history: run.settings.history };
            if job.is_snoozed() {
                // `gobblin check` finds this mark when the snooze is over.
                if topic.is_trouble() {
                    self.courier.settle(&ticket, SendOutcome::Snoozed);
                }
                return None;
            }
            if self.courier.spool.contains(&ticket) {
                return None;
            }
            match self.courier.claim(&ticket, job.is_partial) {
                Claim::Quiet => {}
                Claim::Sent => return None,
                claim => return Some((self.message(topic, job, Some(&run.id)), ticket, claim)),
            }
        }
        None
    }

    fn message(&self, topic: Topic, job: &JobFacts, run_id: Option<&str>) -> Message {
        // The ticket tells one mail from another.
        Message::new(Notice::new(0, topic, job, run_id), self.serve_url.clone())
    }

    /// Gives the message the stored run, where that knows more than the run's own process did.
    fn list_from_history(&self, message: &mut Message) {
        let Some(run) = &message.notice.run else { return };
        if let Some((stored, tasks)) = self.courier.history.listing(run, MAX_TASKS) {
            message.notice.run = Some(stored);
            message.tasks = tasks;
        }
    }

    /// Judges the runs that have waited for history, and returns the subjects of their mails.
    pub fn judge_unjudged(&self) -> Vec<String> {
        // Whoever uses history reports its outages.
        self.judge_waiting(None).unwrap_or_default()
    }

    fn judge_waiting(&self, job: Option<&str>) -> Result<Vec<String>, Unavailable> {
        let mut subjects = Vec::new();
        self.unjudged.judge(job, |waiting| self.judge_late(waiting).map(|subject| subjects.extend(subject)))?;
        Ok(subjects)
    }

    fn judge_late(&self, Unjudged { run, mail: earlier_mail, .. }: &Unjudged) -> Result<Option<String>, Obstacle> {
        let Some(rules) = &run.settings.mail else { return Ok(None) };
        let (job, owes_recovery) = self.past(run, false)?;
        let mut topics = mail::for_run(rules, run, &job, owes_recovery);
        if let Some((key, was_delivered)) = earlier_mail.clone() {
            if was_delivered {
                self.courier.history.ask(move |store| store.settle_mail(&key, SendOutcome::Delivered))?;
            }
            let told = open_alerts(&JobFacts::of_run(run, job.now_ms), run.last_ms());
            let is_news = |alert: &Alert| told.iter().all(|told| !told.is_same_kind(alert));
            topics.retain(|topic| *topic != Topic::Notification && topic.alerts().first().is_none_or(is_news));
        }
        let occasion = earlier_mail.as_ref().map(|_| JUDGED_LATER);
        let Some((mut message, ticket, claim)) = self.decide(run, &job, topics, occasion) else { return Ok(None) };
        if claim != Claim::Granted {
            return Err(Obstacle::Channel);
        }
        self.list_from_history(&mut message);
        self.send_or_set_aside(&mut message, rules, ticket).map_err(|_| Obstacle::Channel)
    }

    /// Sends a mail that no journal stands behind. One that is refused is set aside with its run.
    fn send_or_set_aside(&self, message: &mut Message, rules: &MailRules, ticket: Ticket) -> Sent {
        self.courier.history.explain(message, None);
        match (self.courier.send(message, rules, ticket), &message.notice.run) {
            (Err(MailError::Refused(reason)), Some(run)) => {
                let event = Event::End(run.clone(), Arc::new([]));
                let Courier { journal_root, diagnostics, .. } = &self.courier;
                gobblin_journal::files::put_aside(journal_root, self.name(), reason.clone(), event, diagnostics)
                    .map_err(|error| MailError::Refused(format!("{reason}; it cannot be set aside: {error}")))?;
                Ok(None)
            }
            (sent, _) => sent,
        }
    }

    /// The rules by which `job` is mailed of: those of its section in the settings, or else of its last run.
    fn rules_of<'a>(&'a self, job: &'a JobFacts) -> Option<&'a MailRules> {
        let of_run = || job.last_regular().or(job.runs.first())?.record.as_ref().map(|run| &run.settings);
        let settings = self.own_jobs.get(&*job.name).or_else(of_run)?;
        settings.mail.as_ref().filter(|rules| rules.alerts && job.rules.go_to(MAIL_CHANNEL))
    }

    /// Sends what is owed for the open alerts of the `surveyed` jobs: that a job has not run, what was held or could
    /// not be judged, and reminders. It stops at an outage, which is then the last outcome.
    pub fn review(&self, surveyed: &[JobFacts]) -> Vec<Sent> {
        let mailed = surveyed.iter().filter_map(|job| Some((job, self.rules_of(job)?, open_alerts(job, job.now_ms))));
        let mailed: Vec<_> = mailed.filter(|(_, _, open)| !open.is_empty()).collect();
        let keys =
            mailed.iter().flat_map(|(job, _, open)| open.iter().map(|alert| MailKey::of_alert(&job.name, alert)));
        let run_ids: Vec<_> = keys.map(|key| key.run_id).collect();
        if run_ids.is_empty() {
            return Vec::new();
        }
        let records = match self.courier.history.ask(move |store| store.mail_records(&run_ids)) {
            Ok(records) => records,
            Err(cause) => return vec![Err(MailError::Outage(cause.to_string()))],
        };
        let mut outcomes = Vec::new();
        for (job, rules, open) in mailed {
            for (key, topic) in mail::owed(job, &open, |run_id| records.get(run_id).map_or(&[], Vec::as_slice)) {
                let outcome = self.send_owed(job, rules, key, topic);
                let is_outage = !matches!(outcome, Ok(_) | Err(MailError::Refused(_)));
                outcomes.push(outcome);
                if is_outage {
                    return outcomes;
                }
            }
        }
        outcomes
    }

    fn send_owed(&self, surveyed: &JobFacts, rules: &MailRules, key: MailKey, mut topic: Topic) -> Sent {
        let quiet = if matches!(topic, Topic::Alert(_)) { rules.repeat_interval } else { Duration::ZERO };
        let ticket = Ticket { key, quiet, has_history: true };
        if self.courier.spool.contains(&ticket) || self.courier.claim(&ticket, false) != Claim::Granted {
            return Ok(None);
        }
        // A survey does not read enough to say what is usual, or to count a long series of failures.
        let name = surveyed.name.clone();
        let own = self.own_jobs.get(&*name).cloned();
        let whole = self.courier.history.ask(move |store| store.facts(&name, own.as_deref())).ok();
        if let (Topic::Alert(alerts) | Topic::Reminder(alerts), Some(whole)) = (&mut topic, &whole) {
            let counted = open_alerts(whole, whole.now_ms);
            for alert in alerts {
                let same = counted.iter().find(|same| same.is_same_kind(alert) && same.run_id == alert.run_id);
                alert.failures = same.map_or(alert.failures, |same| same.failures);
            }
        }
        let run_id = topic.alerts().first().and_then(|alert| alert.run_id.clone());
        let mut message = self.message(topic, surveyed, run_id.as_deref());
        message.notice.usual = whole.zip(run_id).and_then(|(whole, run_id)| whole.usual_before(&run_id));
        self.list_from_history(&mut message);
        self.send_or_set_aside(&mut message, rules, ticket)
    }
}
