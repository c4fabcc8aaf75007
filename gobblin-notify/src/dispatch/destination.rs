//! Mail as a destination of run events.

use std::sync::Arc;

use gobblin_core::delivery::{Destination, EventFilter, Origin, Route, SinkError};
use gobblin_core::model::{Event, RunRecord};

use crate::channels::mail::smtp::MailError;
use crate::dispatch::mailer::{MOST_TASKS, Mailer};

struct MailDestination {
    mailer: Mailer,
    is_hopeless: bool,
}

/// Only the process that started a run mails for it.
fn mails(run: &RunRecord) -> bool {
    run.settings.mail.is_some() && run.worker.is_none()
}

/// The route to `mailer`.
pub fn route(mailer: Mailer) -> Arc<Route> {
    Route::new(
        mailer.name(),
        MailDestination { mailer, is_hopeless: false },
        |run| if mails(run) { MOST_TASKS } else { 0 },
    )
}

impl Destination for MailDestination {
    fn deliver(&mut self, events: &[Event], _: Origin) -> Result<(), SinkError> {
        let outcome = events.iter().try_for_each(|event| match event {
            Event::End(run, tasks) => self.mailer.report(run, Some(tasks)).map(drop),
            Event::Run(run) => self.mailer.report(run, None).map(drop),
            _ => Ok(()),
        });
        self.is_hopeless = matches!(outcome, Err(MailError::Mismatch(_)));
        outcome.map_err(|error| match error {
            MailError::Refused(_) => SinkError::permanent(error),
            _ => SinkError::retry(error),
        })
    }

    fn close(&mut self) {
        self.mailer.close();
    }

    fn is_worth_waiting_for(&self) -> bool {
        !self.is_hopeless
    }

    fn filter(&self) -> EventFilter {
        Box::new(|event| match event {
            Event::End(run, _) => mails(run),
            Event::Run(run) => mails(run) && run.alarm.is_some(),
            _ => false,
        })
    }
}
