//! Decides on each mail with history's help, and sends it once to each recipient.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::alerts::rules::{self, Reason};
use gobblin_core::alerts::{AlertStore, Claim, SendOutcome};
use gobblin_core::journal::{self, JournalSettings};
use gobblin_core::model::{Event, MailRules, RunRecord, State, TaskRecord, ids};
use gobblin_core::settings::{MailServer, Settings};
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::lock;

use super::alert::{Alert, Occasion};
use super::history::History;
use super::spool::{Deferred, Locked, Spool, Status};
use crate::channels::mail::compose::compose;
use crate::channels::mail::error::MailError;
use crate::channels::mail::smtp::{self, Outgoing, Receipt};
use crate::message::Message;

/// More would not fit in a mail.
pub(crate) const MOST_TASKS: usize = 1500;
/// How long a deferred mail is tried. RFC 5321 asks for four or five days.
const GIVE_UP_AFTER_MS: i64 = 5 * 86_400_000;
/// The longest that a fresh mail or a shutdown waits for deferred mail.
const LONGEST_RETRYING: Duration = Duration::from_secs(2);

/// The subject of the mail, if it reached anyone now.
type Sent = Result<Option<String>, MailError>;

/// Sends the mail of runs and jobs.
pub struct Mailer {
    server: MailServer,
    history: History,
    pub(super) spool: Spool,
    /// The files of the mail that this process has deferred.
    own_deferred: Mutex<Vec<PathBuf>>,
    journal_root: PathBuf,
    pub(super) diagnostics: Arc<Diagnostics>,
}

impl Mailer {
    /// An alert waits for each answer of `store` as long as `timeout`, and then goes without it.
    pub fn new(
        settings: &Settings,
        store: Option<Box<dyn AlertStore>>,
        timeout: Duration,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Self> {
        Ok(Self {
            server: settings.mail_server.clone(),
            history: History::new(store, timeout)?,
            spool: Spool { dir: settings.work_dir.join("deferred-mail") },
            own_deferred: Mutex::default(),
            journal_root: JournalSettings::of(settings).root,
            diagnostics: diagnostics.clone(),
        })
    }

    /// The destination's name, in messages and in journals.
    pub fn name(&self) -> String {
        format!("the mail server {}:{}", self.server.host, self.server.port)
    }

    /// Ends the connection to history.
    pub fn close(&self) {
        self.history.close();
    }

    /// Sends the mail that a stored run's ending calls for. It fails if another process is at it.
    pub fn report_stored(&self, run: &Arc<RunRecord>) -> Sent {
        match self.decide(run, None) {
            Some((mut message, alert, Claim::Granted)) => self.send(&mut message, alert),
            Some(_) => Err(MailError::Held),
            None => Ok(None),
        }
    }

    /// Sends the mail that the run's ending or alarm calls for. Without `tasks`, history lists them.
    pub(super) fn report(&self, run: &Arc<RunRecord>, tasks: Option<&[Arc<TaskRecord>]>) -> Result<(), MailError> {
        let Some((mut message, alert, claim)) = self.decide(run, tasks) else { return Ok(()) };
        if claim == Claim::Granted {
            self.send(&mut message, alert)?;
            return Ok(());
        }
        // The process that holds the claim may have died. To wait for it here would hold up other jobs' mail.
        let mail = compose_sorted(&mut message, &alert)?;
        let status =
            Status { waiting: mail.to.clone(), reason: MailError::Held.to_string(), has_reached_someone: false };
        self.defer(&message, alert, mail, status).map_err(|_| MailError::Held)?;
        Ok(())
    }

    /// The mail that is due for `run`, and its claim, which is granted or held by another.
    fn decide(&self, run: &Arc<RunRecord>, tasks: Option<&[Arc<TaskRecord>]>) -> Option<(Message, Alert, Claim)> {
        let rules = run.settings.mail.as_ref()?;
        if !rules::may_mail(rules, run.state) {
            return None;
        }
        if rules.recovery && run.state == State::Committed {
            // A recovery is due only after an alert, and must not arrive before it.
            self.retry_until(&self.spool.of_job(&run.name), self.retry_deadline());
        }
        let past = if run.settings.history { Some(self.history.past(run)) } else { None };
        let known = past.as_ref().and_then(|past| past.as_ref().ok());
        let occasion = Occasion::of(run);
        let reasons = match occasion {
            Occasion::TooLong => vec![Reason::TooLong],
            Occasion::Stalled => vec![Reason::Stalled],
            _ => rules::for_ending(rules, run, known),
        };
        let mut message = Message {
            run: Some(run.clone()),
            tasks: tasks.unwrap_or_default().to_vec(),
            usual: known.and_then(rules::usual),
            history_error: past.clone().and_then(Result::err),
            ..Message::new(*reasons.first()?, rules, &run.name)
        };
        if known.is_some() && (tasks.is_none() || run.lost) {
            self.list_from_history(&mut message, run);
        }
        for reason in reasons {
            message.reason = reason;
            let alert = Alert::new(&message, run.id.clone(), occasion, run.settings.history);
            if self.spool.contains(&alert) {
                return None;
            }
            match self.history.claim(&alert, message.history_error.is_some()) {
                Claim::Quiet => {}
                Claim::Sent => return None,
                claim => return Some((message, alert, claim)),
            }
        }
        None
    }

    /// Gives the message the stored run, where that knows more than the run's own process did.
    fn list_from_history(&self, message: &mut Message, run: &RunRecord) {
        if let Some((stored, tasks)) = self.history.listing(run, MOST_TASKS) {
            message.run = Some(stored);
            message.tasks = tasks;
        }
    }

    /// Alerts that no run of `job` has started since `since_ms`, once for each `last` run.
    pub fn overdue(&self, job: &Arc<str>, rules: &MailRules, since_ms: i64, last: Option<&Arc<RunRecord>>) -> Sent {
        let mut message = Message { run: last.cloned(), ..Message::new(Reason::Overdue(since_ms), rules, job) };
        let run_id = last.map_or_else(|| ids::no_run_id(job).into(), |run| run.id.clone());
        let alert = Alert::new(&message, run_id, Occasion::Overdue, true);
        if self.spool.contains(&alert) || self.history.claim(&alert, false) != Claim::Granted {
            return Ok(None);
        }
        if let Some(run) = last {
            self.list_from_history(&mut message, run);
        }
        self.send(&mut message, alert)
    }

    /// Sends a mail that only shows that mail works.
    pub fn test(&self, rules: &MailRules) -> Result<(), MailError> {
        let message = Message::new(Reason::Test, rules, &"gobblin".into());
        let mail = compose(&message, &format!("test.{}", ids::unique_number(ids::now_ms())))?;
        let receipt = smtp::send(&self.server, &mail)?;
        match receipt.refusal() {
            Some(refusal) => Err(refusal),
            None if receipt.deferred.is_empty() => Ok(()),
            None => Err(MailError::Outage(receipt.deferrals.join("; "))),
        }
    }

    /// Sends a mail that has been claimed, and defers it for the recipients who cannot have it now.
    fn send(&self, message: &mut Message, alert: Alert) -> Sent {
        let mail =
            compose_sorted(message, &alert).inspect_err(|_| self.history.settle(&alert, SendOutcome::Refused))?;
        let sent = smtp::send(&self.server, &mail);
        let outcome = outcome_of(&sent);
        let mut receipt = sent.inspect_err(|_| self.history.settle(&alert, outcome))?;
        // The spool comes first: once history has the mail as sent, nothing else would retry it.
        let mut stored = Ok(());
        if !receipt.deferred.is_empty() {
            stored = self.defer(message, alert.clone(), mail, status_of(&receipt, false)).map(|path| {
                lock(&self.own_deferred).push(path);
            });
        }
        self.history.settle(&alert, outcome);
        if let Err(error) = stored {
            let reason =
                format!("{}; it cannot be kept in {}: {error}", receipt.deferrals.join("; "), self.spool.dir.display());
            if !receipt.has_reached_someone {
                return Err(MailError::Outage(reason));
            }
            // To try the whole mail again would repeat it to those who have it.
            receipt.refusals.push(reason);
        }
        match receipt.refusal() {
            Some(refusal) => Err(refusal),
            None => Ok(receipt.has_reached_someone.then(|| message.subject())),
        }
    }

    fn defer(&self, message: &Message, alert: Alert, mail: Outgoing, status: Status) -> io::Result<PathBuf> {
        self.spool.add(&Deferred {
            alert,
            server: self.name(),
            subject: message.subject(),
            since_ms: ids::now_ms(),
            run: message.run.clone(),
            mail,
            status: Status { reason: self.diagnostics.line(&status.reason), ..status },
        })
    }

    /// Tries each deferred mail once, and returns the subjects of those that reached someone.
    pub fn retry_deferred(&self) -> Vec<String> {
        let mut subjects = Vec::new();
        for path in self.spool.list() {
            match self.retry(&path) {
                Ok(subject) => subjects.extend(subject),
                Err(_) => break,
            }
        }
        subjects
    }

    /// A sentence on each mail that is deferred.
    pub fn deferred(&self) -> Vec<String> {
        self.spool.list().iter().filter_map(|path| describe(path)).collect()
    }

    /// The files of the mail that this process has deferred, and that still waits.
    pub(super) fn own_deferred(&self) -> Vec<PathBuf> {
        let mut paths = lock(&self.own_deferred).clone();
        paths.retain(|path| path.exists());
        lock(&self.own_deferred).clone_from(&paths);
        paths
    }

    pub(super) fn retry_deadline(&self) -> Instant {
        Instant::now() + self.history.timeout.min(LONGEST_RETRYING)
    }

    pub(super) fn retry_until(&self, paths: &[PathBuf], deadline: Instant) {
        for path in paths {
            if Instant::now() >= deadline || self.retry(path).is_err() {
                break;
            }
        }
    }

    /// Tries the deferred mail in `path`. It fails only if the server cannot be used.
    pub(super) fn retry(&self, path: &Path) -> Sent {
        // A file that cannot be read stays, and `check` reports it.
        let Ok(Some(mut locked)) = Locked::open(path) else { return Ok(None) };
        let Deferred { alert, status, .. } = &locked.deferred;
        let is_expired = ids::now_ms() - locked.deferred.since_ms > GIVE_UP_AFTER_MS;
        if locked.deferred.server != self.name() {
            if is_expired {
                self.give_up(&locked, &status.reason);
            }
            return Ok(None);
        }
        if !status.has_reached_someone {
            match self.history.claim(alert, false) {
                Claim::Granted => {}
                Claim::Held => return Ok(None),
                Claim::Sent | Claim::Quiet => {
                    self.note_spool_error(locked.remove());
                    return Ok(None);
                }
            }
        }
        let sent = smtp::send(&self.server, &Outgoing { to: status.waiting.clone(), ..locked.deferred.mail.clone() });
        if !status.has_reached_someone {
            // A server that refuses the login may take the mail once that is mended, and the mail is kept till then.
            self.history.settle(alert, if sent.is_ok() { outcome_of(&sent) } else { SendOutcome::NotSent });
        }
        let receipt = sent.inspect_err(|error| {
            if is_expired {
                self.give_up(&locked, &error.to_string());
            }
        })?;
        if let Some(refusal) = receipt.refusal() {
            self.set_aside(&locked.deferred, refusal.to_string());
        }
        let mut next = status_of(&receipt, status.has_reached_someone);
        next.reason = self.diagnostics.line(&next.reason);
        if next.waiting.is_empty() {
            self.note_spool_error(locked.remove());
        } else if is_expired {
            self.give_up(&locked, &next.reason);
        } else if next.waiting.len() < status.waiting.len() {
            self.note_spool_error(locked.update(&next));
        }
        Ok(receipt.has_reached_someone.then_some(locked.deferred.subject))
    }

    fn give_up(&self, locked: &Locked, reason: &str) {
        self.set_aside(&locked.deferred, format!("it was deferred for five days: {reason}"));
        self.note_spool_error(locked.remove());
    }

    fn set_aside(&self, deferred: &Deferred, reason: String) {
        let Deferred { server, subject, run, .. } = deferred;
        self.diagnostics.lose(Loss::Rejected, 1);
        self.diagnostics.warn(format_args!("{server} refused \"{subject}\", which is set aside: {reason}"));
        if let Some(run) = run {
            let event = Event::End(run.clone(), Arc::new([]));
            self.note_spool_error(journal::put_aside(
                &self.journal_root,
                server.clone(),
                reason,
                event,
                &self.diagnostics,
            ));
        }
    }

    fn note_spool_error(&self, result: io::Result<()>) {
        if let Err(error) = result {
            let dir = self.spool.dir.display();
            self.diagnostics.warn_once("spool", format_args!("deferred mail in {dir} may be sent twice: {error}"));
        }
    }
}

/// What waits in `path` and why, unless another process is at it.
pub(super) fn describe(path: &Path) -> Option<String> {
    match Locked::open(path) {
        Ok(locked) => {
            let Deferred { subject, server, status, .. } = locked?.deferred;
            Some(format!(
                "\"{subject}\" has yet to reach {} through {server} ({}); it is kept in the journal of deferred mail, \
                 {}, for the next run or check",
                status.waiting.join(", "),
                status.reason,
                path.display()
            ))
        }
        Err(error) => Some(format!("the deferred mail {} cannot be read: {error}; remove the file", path.display())),
    }
}

fn compose_sorted(message: &mut Message, alert: &Alert) -> Result<Outgoing, MailError> {
    message.tasks.sort_by_key(|task| (task.state != State::Failed, task.state.is_success()));
    message.tasks.truncate(MOST_TASKS);
    compose(message, &alert.id())
}

fn outcome_of(sent: &Result<Receipt, MailError>) -> SendOutcome {
    match sent {
        Ok(receipt) if receipt.has_reached_someone => SendOutcome::Delivered,
        Ok(receipt) if receipt.deferred.is_empty() => SendOutcome::Refused,
        Err(MailError::Refused(_)) => SendOutcome::Refused,
        _ => SendOutcome::NotSent,
    }
}

fn status_of(receipt: &Receipt, had_reached_someone: bool) -> Status {
    Status {
        waiting: receipt.deferred.clone(),
        reason: receipt.deferrals.join("; "),
        has_reached_someone: had_reached_someone || receipt.has_reached_someone,
    }
}
