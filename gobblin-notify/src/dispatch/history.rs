//! Asks history what alerts need to know, and never waits long for it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_alerts::{AlertStore, Listing, StoreResult};
use gobblin_core::model::RunRecord;
use gobblin_core::support::actor::Actor;
use gobblin_core::support::backoff::Backoff;
use gobblin_core::support::text;

use crate::message::Message;

/// Why history gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Unavailable {
    /// It works, but has not stored the run yet.
    #[error("history is behind")]
    Behind,
    #[error("{0}")]
    Down(String),
}

pub(super) struct History {
    store: Option<Actor<Box<dyn AlertStore>>>,
    /// How long each answer is waited for.
    pub timeout: Duration,
}

impl History {
    pub fn new(store: Option<Box<dyn AlertStore>>, timeout: Duration) -> io::Result<Self> {
        let store = store.map(|store| Actor::start("alert-history", store)).transpose()?;
        Ok(Self { store, timeout })
    }

    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut dyn AlertStore) -> StoreResult<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        self.ask_within(self.timeout, question)
    }

    /// History that `has_just_failed` gets only a moment.
    pub fn ask_again<T: Send + 'static>(
        &self,
        has_just_failed: bool,
        question: impl FnOnce(&mut dyn AlertStore) -> StoreResult<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        self.ask_within(if has_just_failed { self.timeout / 8 } else { self.timeout }, question)
    }

    fn ask_within<T: Send + 'static>(
        &self,
        timeout: Duration,
        question: impl FnOnce(&mut dyn AlertStore) -> StoreResult<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let down = |cause: &str| Unavailable::Down(cause.to_owned());
        let store = self.store.as_ref().ok_or_else(|| down("history is off"))?;
        let answer = store.ask(timeout, |store| question(&mut **store));
        answer.ok_or_else(|| down("history did not answer in time"))?.map_err(|error| down(&text::with_causes(&*error)))
    }

    pub fn close(&self) {
        if let Some(store) = &self.store {
            store.ask(Duration::from_millis(100), |store| store.close());
        }
    }

    /// The stored run with up to `limit` tasks, if it is in the same state as `run`.
    pub fn listing(&self, run: &RunRecord, limit: usize) -> Option<Listing> {
        let id = run.id.clone();
        let listing = self.ask(move |store| store.listing(&id, limit)).ok()?;
        listing.filter(|(stored, _)| stored.state == run.state)
    }

    /// Gives `message` the causes of its run's failed tasks, and the last lines of a log.
    /// `ending` is that run as its own process has ended it, if that is at hand.
    pub fn explain(&self, message: &mut Message, ending: Option<&RunRecord>) {
        let Some(run) = message.notice.run.clone().filter(|_| message.needs_explanation()) else { return };
        let own = ending.filter(|ending| ending.id == run.id).unwrap_or(&run).explanation.as_deref().cloned();
        let mut stored = None;
        if (own.is_none() || run.has_workers()) && run.settings.history && !message.notice.lacks_history {
            // The alert matters more than its detail.
            stored = self.ask(move |store| store.explanation(&run.id)).ok();
        }
        message.explanation = stored.or(own).unwrap_or_default();
    }

    /// Answers `question` once history has stored all that the process of `run` had sent by then.
    /// A run that `is_fresh` is waited for, and any other is looked for once.
    pub fn once_stored<T: Send + 'static>(
        &self,
        run: &Arc<RunRecord>,
        is_fresh: bool,
        question: impl FnOnce(&mut dyn AlertStore) -> StoreResult<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let run = run.clone();
        let deadline = Instant::now() + if is_fresh { self.timeout } else { Duration::ZERO };
        let answer = self.ask(move |store| {
            let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(100));
            while !store.has_stored(&run)? {
                if Instant::now() >= deadline {
                    return Ok(None);
                }
                std::thread::sleep(backoff.next_delay());
            }
            question(store).map(Some)
        });
        answer?.ok_or(Unavailable::Behind)
    }

    /// The job of `run` as of that run.
    #[cfg(feature = "http")]
    pub fn facts_until(&self, run: &Arc<RunRecord>) -> Result<gobblin_alerts::JobFacts, Unavailable> {
        let subject = run.clone();
        self.once_stored(run, false, move |store| store.facts_until(&subject))
    }
}
