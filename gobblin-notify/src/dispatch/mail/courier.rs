//! Takes a mail that has been decided on to its recipients, now or later, and records that.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_alerts::AlertStore;
use gobblin_alerts::mail::{Claim, SendOutcome};
use gobblin_core::model::{Event, MailRules, ids};
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::lock;
use gobblin_journal::files::JournalSettings;

use super::spool::{Deferred, Locked, Spool, Status, Ticket};
use crate::channels::mail::compose::compose;
use crate::channels::mail::connect::Server;
use crate::channels::mail::error::MailError;
use crate::channels::mail::smtp::{self, Outgoing, Receipt};
use crate::dispatch::history::History;
use crate::dispatch::setup::Setup;
use crate::message::Message;

pub(super) const NAME_PREFIX: &str = "the mail server ";
/// More would not fit in a mail.
pub(super) const MAX_TASKS: usize = 1500;
/// How long a deferred mail is tried. RFC 5321 asks for four or five days.
const GIVE_UP_AFTER_MS: i64 = 5 * 86_400_000;
/// The longest that a fresh mail or a shutdown waits for deferred mail.
const MAX_RETRY_TIME: Duration = Duration::from_secs(2);

/// The subject of the mail, if it reached anyone now.
pub(super) type Sent = Result<Option<String>, MailError>;

pub(super) struct Courier {
    pub server: Server,
    pub history: History,
    pub spool: Spool,
    /// The files of the mail that this process has deferred.
    own_deferred: Mutex<Vec<PathBuf>>,
    pub journal_root: PathBuf,
    pub diagnostics: Arc<Diagnostics>,
}

impl Courier {
    pub fn new(setup: Setup<'_>, store: Option<Box<dyn AlertStore>>) -> io::Result<Self> {
        Ok(Self {
            server: Server::new(setup.settings, setup.environment)?,
            history: History::new(store, setup.history_timeout)?,
            spool: Spool { dir: setup.settings.work_dir.join("deferred-mail") },
            own_deferred: Mutex::default(),
            journal_root: JournalSettings::of(setup.settings).root,
            diagnostics: setup.diagnostics.clone(),
        })
    }

    pub fn name(&self) -> String {
        format!("{NAME_PREFIX}{}:{}", self.server.settings.host, self.server.settings.port)
    }

    /// A second copy of an alert does less harm than none, so no answer counts as a yes.
    pub fn claim(&self, ticket: &Ticket, has_just_failed: bool) -> Claim {
        if !ticket.has_history {
            return Claim::Granted;
        }
        let Ticket { key, quiet, .. } = ticket.clone();
        self.history.ask_again(has_just_failed, move |store| store.claim_mail(&key, quiet)).unwrap_or(Claim::Granted)
    }

    pub fn settle(&self, ticket: &Ticket, outcome: SendOutcome) {
        if ticket.has_history {
            let key = ticket.key.clone();
            // At worst the mail goes again, with the same `Message-ID`.
            let _ = self.history.ask(move |store| store.settle_mail(&key, outcome));
        }
    }

    /// Keeps a mail that another process has claimed. That one may have died, and to wait for it would hold up
    /// other jobs' mail.
    pub fn defer_held(&self, message: &mut Message, rules: &MailRules, ticket: Ticket) -> Result<(), MailError> {
        let mail = compose_sorted(message, rules, &ticket)?;
        let status =
            Status { waiting: mail.to.clone(), reason: MailError::Held.to_string(), has_reached_someone: false };
        self.defer(message, ticket, mail, status).map(drop).map_err(|_| MailError::Held)
    }

    /// Sends a mail that has been claimed, and defers it for the recipients who cannot have it now.
    pub fn send(&self, message: &mut Message, rules: &MailRules, ticket: Ticket) -> Sent {
        let mail =
            compose_sorted(message, rules, &ticket).inspect_err(|_| self.settle(&ticket, SendOutcome::Refused))?;
        let sent = smtp::send(&self.server, &mail);
        let outcome = outcome_of(&sent);
        let mut receipt = sent.inspect_err(|_| self.settle(&ticket, outcome))?;
        // The spool comes first: once history has the mail as sent, nothing else would retry it.
        let mut stored = Ok(());
        if !receipt.deferred.is_empty() {
            stored = self.defer(message, ticket.clone(), mail, status_of(&receipt, false)).map(|path| {
                lock(&self.own_deferred).push(path);
            });
        }
        self.settle(&ticket, outcome);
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

    fn defer(&self, message: &Message, ticket: Ticket, mail: Outgoing, status: Status) -> io::Result<PathBuf> {
        self.spool.add(&Deferred {
            ticket,
            server: self.name(),
            subject: message.subject(),
            since_ms: ids::now_ms(),
            run: message.notice.run.clone(),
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
    pub fn own_deferred(&self) -> Vec<PathBuf> {
        let mut paths = lock(&self.own_deferred).clone();
        paths.retain(|path| path.exists());
        lock(&self.own_deferred).clone_from(&paths);
        paths
    }

    pub fn retry_deadline(&self) -> Instant {
        Instant::now() + self.history.timeout.min(MAX_RETRY_TIME)
    }

    pub fn retry_until(&self, paths: &[PathBuf], deadline: Instant) {
        for path in paths {
            if Instant::now() >= deadline || self.retry(path).is_err() {
                break;
            }
        }
    }

    /// Tries the deferred mail in `path`. It fails only if the server cannot be used.
    pub fn retry(&self, path: &Path) -> Sent {
        // A file that cannot be read stays, and `check` reports it.
        let Ok(Some(mut locked)) = Locked::open(path) else { return Ok(None) };
        let Deferred { ticket, status, .. } = &locked.deferred;
        let is_expired = ids::now_ms() - locked.deferred.since_ms > GIVE_UP_AFTER_MS;
        if locked.deferred.server != self.name() {
            if is_expired {
                self.give_up(&locked, &status.reason);
            }
            return Ok(None);
        }
        if !status.has_reached_someone {
            match self.claim(ticket, false) {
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
            self.settle(ticket, if sent.is_ok() { outcome_of(&sent) } else { SendOutcome::NotSent });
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
            self.note_spool_error(gobblin_journal::files::put_aside(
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

fn compose_sorted(message: &mut Message, rules: &MailRules, ticket: &Ticket) -> Result<Outgoing, MailError> {
    message.sort_tasks(MAX_TASKS);
    compose(message, rules, &ticket.id())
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
