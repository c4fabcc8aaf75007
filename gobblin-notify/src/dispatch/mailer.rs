//! Decides on each mail with history's help, and sends it once.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::alerts::rules::{
    Reason, {self},
};
use gobblin_core::alerts::{AlertKey, AlertStore, Answer, Claim, JobHistory};
use gobblin_core::model::{Alarm, MailRules, RunRecord, State, TaskRecord, ids};
use gobblin_core::settings::MailServer;
use gobblin_core::support::actor::Actor;
use gobblin_core::support::text;

use crate::channels::mail::compose::compose;
use crate::channels::mail::smtp::{
    MailError, {self},
};
use crate::message::Letter;

/// More would not fit in a mail.
pub(crate) const MOST_TASKS: usize = 1500;

/// The subject of the mail that was sent, if one was.
type Sent = Result<Option<String>, MailError>;

/// Sends the mail of runs and jobs.
pub struct Mailer {
    server: MailServer,
    archive: Option<Actor<Box<dyn AlertStore>>>,
    patience: Duration,
}

impl Mailer {
    /// An alert waits for each answer of `archive` as long as `patience`, and then goes without it.
    pub fn new(server: &MailServer, archive: Option<Box<dyn AlertStore>>, patience: Duration) -> io::Result<Self> {
        let archive = archive.map(|archive| Actor::start("mail-history", archive)).transpose()?;
        Ok(Self { server: server.clone(), archive, patience })
    }

    /// The destination's name, in messages and in journals.
    pub fn name(&self) -> String {
        format!("the mail server {}:{}", self.server.host, self.server.port)
    }

    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut dyn AlertStore) -> Answer<T> + Send + 'static,
    ) -> Result<T, String> {
        let archive = self.archive.as_ref().ok_or("history is off")?;
        let answer =
            archive.ask(self.patience, |archive| question(&mut **archive)).ok_or("history did not answer in time")?;
        answer.map_err(|error| text::with_causes(&*error))
    }

    /// Ends the connection to history.
    pub fn close(&self) {
        if let Some(archive) = &self.archive {
            archive.ask(Duration::from_millis(100), |archive| archive.close());
        }
    }

    /// Gives the letter the stored run, where that knows more than the run's own process did.
    fn list_from_history(&self, letter: &mut Letter, run: &RunRecord) {
        let id = run.id.clone();
        if let Ok(Some((stored, tasks))) = self.ask(move |archive| archive.listing(&id, MOST_TASKS))
            && stored.state == run.state
        {
            (letter.run, letter.tasks) = (Some(stored), tasks);
        }
    }

    /// The runs before `run`, once history has heard all that the process of `run` had to say.
    fn past(&self, run: &Arc<RunRecord>) -> Result<JobHistory, String> {
        let (run, deadline) = (run.clone(), Instant::now() + self.patience);
        self.ask(move |archive| {
            let mut pause = Duration::from_millis(1);
            while run.state != State::Running && !archive.has_ending(&run.id)? {
                if Instant::now() >= deadline {
                    return Err("history is behind".into());
                }
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(100));
            }
            archive.past(&run)
        })
    }

    /// Sends the mail that the run's ending or alarm calls for. Without `tasks`, history lists them.
    pub fn report(&self, run: &Arc<RunRecord>, tasks: Option<&[Arc<TaskRecord>]>) -> Sent {
        let Some(rules) = &run.settings.mail else { return Ok(None) };
        if !rules::may_mail(rules, run.state) {
            return Ok(None);
        }
        let past = run.settings.history.then(|| self.past(run));
        let known = past.as_ref().and_then(|past| past.as_ref().ok());
        let (occasion, reasons) = match (run.state, run.alarm) {
            (State::Running, Some(Alarm::TooLong)) => ("duration", vec![Reason::TooLong]),
            (State::Running, _) => ("stall", vec![Reason::Stalled]),
            (State::Cancelled, _) => ("cancelled", rules::for_ending(rules, run, known)),
            (State::Failed, _) => (if run.lost { "lost" } else { "failed" }, rules::for_ending(rules, run, known)),
            _ => ("committed", rules::for_ending(rules, run, known)),
        };
        let Some(&best) = reasons.first() else { return Ok(None) };
        let mut letter = Letter {
            run: Some(run.clone()),
            tasks: tasks.unwrap_or_default().to_vec(),
            usual: known.and_then(rules::usual),
            blind: past.clone().and_then(Result::err),
            ..Letter::new(best, rules, &run.name)
        };
        if known.is_some() && (tasks.is_none() || run.lost) {
            self.list_from_history(&mut letter, run);
        }
        for reason in reasons {
            letter.reason = reason;
            let ticket = AlertKey { job: run.name.clone(), run_id: run.id.clone(), occasion, kind: reason.kind() };
            match if run.settings.history { self.claim(&letter, &ticket) } else { Claim::Granted } {
                Claim::Quiet => {}
                Claim::Sent => break,
                Claim::Held => return Err(MailError::Held),
                Claim::Granted => return self.post(&mut letter, &ticket, run.settings.history),
            }
        }
        Ok(None)
    }

    /// Alerts that no run of `job` has started since `since_ms`, once for each `last` run.
    pub fn overdue(&self, job: &Arc<str>, rules: &MailRules, since_ms: i64, last: Option<&Arc<RunRecord>>) -> Sent {
        let mut letter = Letter { run: last.cloned(), ..Letter::new(Reason::Overdue(since_ms), rules, job) };
        let run_id = last.map_or_else(|| ids::no_run_id(job).into(), |run| run.id.clone());
        let ticket = AlertKey { job: job.clone(), run_id, occasion: "overdue", kind: letter.reason.kind() };
        if self.claim(&letter, &ticket) != Claim::Granted {
            return Ok(None);
        }
        last.into_iter().for_each(|run| self.list_from_history(&mut letter, run));
        self.post(&mut letter, &ticket, true)
    }

    /// Sends a mail that only shows that mail works.
    pub fn test(&self, rules: &MailRules) -> Result<(), MailError> {
        let letter = Letter::new(Reason::Test, rules, &"gobblin".into());
        smtp::send(&self.server, &compose(&letter, &format!("test.{}", ids::unique_number(ids::now_ms())))?)
    }

    /// A second copy of an alert does less harm than none, so silence is a yes.
    fn claim(&self, letter: &Letter, ticket: &AlertKey) -> Claim {
        let (ticket, quiet) =
            (ticket.clone(), if letter.reason.is_alert() { letter.rules.repeat_interval } else { Duration::ZERO });
        // History that has just failed to answer gets only a moment more.
        let patience = if letter.blind.is_some() { self.patience / 8 } else { self.patience };
        let claim = self
            .archive
            .as_ref()
            .and_then(|archive| archive.ask(patience, move |archive| archive.claim(&ticket, quiet).ok())?);
        claim.unwrap_or(Claim::Granted)
    }

    fn post(&self, letter: &mut Letter, ticket: &AlertKey, has_history: bool) -> Sent {
        letter.tasks.sort_by_key(|task| (task.state != State::Failed, task.state.is_success()));
        letter.tasks.truncate(MOST_TASKS);
        let outcome = compose(letter, &format!("{}.{}", ticket.run_id, ticket.occasion))
            .and_then(|message| smtp::send(&self.server, &message));
        if has_history {
            let (ticket, is_dealt_with) = (ticket.clone(), matches!(outcome, Ok(()) | Err(MailError::Refused(_))));
            // At worst the mail goes again, with the same `Message-ID`.
            let _ = self.ask(move |archive| archive.settle(&ticket, is_dealt_with));
        }
        outcome.map(|()| Some(letter.subject()))
    }
}
