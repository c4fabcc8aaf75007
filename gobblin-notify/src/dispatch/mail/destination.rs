//! Mail as a destination of run events.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::{Event, RunRecord};
use gobblin_core::support::diagnostics::Loss;
use gobblin_journal::delivery::{Destination, EventFilter, Origin, Route, SinkError};

use super::courier::{MAX_TASKS, describe};
use super::mailer::Mailer;
use crate::channels::mail::error::MailError;
use crate::dispatch::retries::{FIRST_DELAY, RetryTimer};

/// The route of a pipeline, which also tries deferred mail again.
pub fn route(mailer: Mailer) -> Arc<Route> {
    new_route(mailer, Some(Retries { pass: Vec::new(), timer: RetryTimer::starting_in(Duration::ZERO) }))
}

/// The route for a caller that only replays journals, and sees to deferred mail itself.
pub fn replay_route(mailer: Mailer) -> Arc<Route> {
    new_route(mailer, None)
}

fn new_route(mailer: Mailer, retries: Option<Retries>) -> Arc<Route> {
    let name = mailer.name();
    let destination = MailDestination { mailer, retries, needs_other_settings: false };
    Route::new(name, destination, |run| if mails(run) { MAX_TASKS } else { 0 })
}

/// Only the process that started a run mails for it.
fn mails(run: &RunRecord) -> bool {
    run.settings.mail.is_some() && run.worker.is_none()
}

struct MailDestination {
    mailer: Mailer,
    retries: Option<Retries>,
    /// Whether the last failure was one that no wait will mend.
    needs_other_settings: bool,
}

/// The schedule for deferred mail, and for runs that wait for history.
struct Retries {
    /// The files that this pass has yet to try, the oldest last.
    pass: Vec<PathBuf>,
    timer: RetryTimer,
}

impl Destination for MailDestination {
    fn deliver(&mut self, events: &[Event], _: Origin) -> Result<(), SinkError> {
        let deferred_before = self.mailer.courier.own_deferred().len();
        let outcome = events.iter().try_for_each(|event| match event {
            Event::End(run, tasks) => self.mailer.report(run, Some(tasks), true).map(drop),
            Event::Run(run) => self.mailer.report(run, None, true).map(drop),
            _ => Ok(()),
        });
        if let Some(retries) = &mut self.retries
            && deferred_before == 0
            && let Some(deferred) = self.mailer.courier.own_deferred().first()
        {
            self.mailer.courier.diagnostics.warn_once("deferred mail", describe(deferred).unwrap_or_default());
            retries.timer = RetryTimer::starting_in(FIRST_DELAY);
        }
        self.needs_other_settings = matches!(outcome, Err(MailError::Mismatch(_)));
        outcome.map_err(|error| match error {
            MailError::Refused(_) => SinkError::permanent(error),
            _ => SinkError::retry(error),
        })
    }

    /// Tries one deferred mail at most, so that a fresh one waits little.
    fn tick(&mut self) -> Result<(), SinkError> {
        let Some(retries) = &mut self.retries else { return Ok(()) };
        if retries.pass.is_empty() && retries.timer.take_turn() {
            self.mailer.judge_unjudged();
            retries.pass = self.mailer.courier.spool.list();
            retries.pass.reverse();
        }
        if let Some(path) = retries.pass.pop()
            && self.mailer.courier.retry(&path).is_err()
        {
            retries.pass.clear();
        }
        Ok(())
    }

    fn close(&mut self) {
        if self.retries.take().is_some() {
            self.mailer.judge_unjudged();
            let deadline = self.mailer.courier.retry_deadline();
            self.mailer.courier.retry_until(&self.mailer.courier.spool.list(), deadline);
            // There may be no later run on this machine, so this process's own mail gets more tries.
            while !self.mailer.courier.own_deferred().is_empty() && Instant::now() + FIRST_DELAY < deadline {
                std::thread::sleep(FIRST_DELAY);
                self.mailer.courier.retry_until(&self.mailer.courier.own_deferred(), deadline);
            }
            self.mailer.courier.diagnostics.lose(Loss::DeferredMail, self.mailer.courier.own_deferred().len() as u64);
        }
        self.mailer.close();
    }

    fn is_worth_waiting_for(&self) -> bool {
        !self.needs_other_settings
    }

    fn filter(&self) -> EventFilter {
        Box::new(|event| match event {
            Event::End(run, _) => mails(run),
            Event::Run(run) => mails(run) && run.alarm.is_some(),
            _ => false,
        })
    }
}
