//! Asks history what mail needs to know, and never waits long for it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::alerts::{AlertStore, Claim, JobHistory, Listing, SendOutcome, StoreResult};
use gobblin_core::model::{RunRecord, State};
use gobblin_core::support::actor::Actor;
use gobblin_core::support::text;

use super::alert::Alert;

pub(super) struct History {
    store: Option<Actor<Box<dyn AlertStore>>>,
    /// How long each answer is waited for.
    pub timeout: Duration,
}

impl History {
    pub fn new(store: Option<Box<dyn AlertStore>>, timeout: Duration) -> io::Result<Self> {
        let store = store.map(|store| Actor::start("mail-history", store)).transpose()?;
        Ok(Self { store, timeout })
    }

    fn ask<T: Send + 'static>(
        &self,
        timeout: Duration,
        question: impl FnOnce(&mut dyn AlertStore) -> StoreResult<T> + Send + 'static,
    ) -> Result<T, String> {
        let store = self.store.as_ref().ok_or("history is off")?;
        let answer = store.ask(timeout, |store| question(&mut **store)).ok_or("history did not answer in time")?;
        answer.map_err(|error| text::with_causes(&*error))
    }

    pub fn close(&self) {
        if let Some(store) = &self.store {
            store.ask(Duration::from_millis(100), |store| store.close());
        }
    }

    /// The stored run with up to `limit` tasks, if it is in the same state as `run`.
    pub fn listing(&self, run: &RunRecord, limit: usize) -> Option<Listing> {
        let id = run.id.clone();
        let listing = self.ask(self.timeout, move |store| store.listing(&id, limit)).ok()?;
        listing.filter(|(stored, _)| stored.state == run.state)
    }

    /// The runs before `run`, once history has stored all that the process of `run` has sent.
    pub fn past(&self, run: &Arc<RunRecord>) -> Result<JobHistory, String> {
        let run = run.clone();
        let deadline = Instant::now() + self.timeout;
        self.ask(self.timeout, move |store| {
            let mut pause = Duration::from_millis(1);
            while run.state != State::Running && !store.has_ending(&run.id)? {
                if Instant::now() >= deadline {
                    return Err("history is behind".into());
                }
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(100));
            }
            store.past(&run)
        })
    }

    /// A second copy of an alert does less harm than none, so no answer counts as a yes.
    /// History that `has_just_failed` gets only a moment.
    pub fn claim(&self, alert: &Alert, has_just_failed: bool) -> Claim {
        if !alert.has_history {
            return Claim::Granted;
        }
        let timeout = if has_just_failed { self.timeout / 8 } else { self.timeout };
        let alert = alert.clone();
        self.ask(timeout, move |store| store.claim(&alert.key(), alert.quiet)).unwrap_or(Claim::Granted)
    }

    pub fn settle(&self, alert: &Alert, outcome: SendOutcome) {
        if alert.has_history {
            let key = alert.key();
            // At worst the mail goes again, with the same `Message-ID`.
            let _ = self.ask(self.timeout, move |store| store.settle(&key, outcome));
        }
    }
}
