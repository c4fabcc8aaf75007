//! Asks history, and never waits long for it.

use std::io;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use gobblin_alerts::{History, News, StoreResult};
use gobblin_core::support::actor::Actor;
use gobblin_core::support::text;

use crate::message::Message;

const NO_ANSWER: &str = "history did not answer in time";

pub(super) struct HistoryLink {
    store: Actor<Box<dyn History>>,
    news: Receiver<News>,
    pub timeout: Duration,
    /// Why it last failed, unless it has worked since.
    pub outage: Option<String>,
}

impl HistoryLink {
    pub fn start(mut store: Box<dyn History>, timeout: Duration) -> io::Result<Self> {
        let news = store.subscribe();
        Ok(Self { store: Actor::start("alert-history", store)?, news, timeout, outage: None })
    }

    /// History that has just failed gets only a moment. A question that is answered too late still takes effect.
    pub fn ask<T: Send + 'static>(
        &mut self,
        question: impl FnOnce(&mut dyn History) -> StoreResult<T> + Send + 'static,
    ) -> Result<T, String> {
        let timeout = if self.outage.is_some() { self.timeout / 8 } else { self.timeout };
        let answer = match self.store.ask(timeout, |store| question(&mut **store)) {
            Some(answer) => answer.map_err(|error| text::with_causes(&*error)),
            None => Err(self.outage.clone().unwrap_or_else(|| NO_ANSWER.to_owned())),
        };
        self.outage = answer.as_ref().err().cloned();
        answer
    }

    /// The next news, if it comes within `wait`.
    pub fn news(&mut self, wait: Duration) -> Option<News> {
        let news = self.news.recv_timeout(wait).ok()?;
        self.outage = match &news {
            News::Stored { .. } | News::Recovery(..) => None,
            News::Failed(cause) => Some(cause.clone()),
        };
        Some(news)
    }

    /// Notes that news was waited for in vain.
    pub fn note_silence(&mut self) {
        self.outage.get_or_insert_with(|| NO_ANSWER.to_owned());
    }

    pub fn close(&self) {
        self.store.ask(Duration::from_millis(100), |store| store.close());
    }

    /// Gives `message` its run as it is stored, with up to `limit` tasks, unless that has gone on to another state.
    pub fn list(&mut self, message: &mut Message, limit: usize) {
        let Some(id) = message.notice.run_id.clone() else { return };
        // The alert matters more than its detail.
        let Ok(Some((stored, tasks))) = self.ask(move |store| store.listing(&id, limit)) else { return };
        if message.notice.run.as_ref().is_none_or(|run| run.state == stored.state) {
            message.notice.run = Some(stored);
            message.tasks = tasks;
        }
    }

    /// Gives `message` the stored causes of its run's failed tasks, and the last lines of a log.
    pub fn explain(&mut self, message: &mut Message) {
        let Some(id) = message.notice.run.as_ref().map(|run| run.id.clone()) else { return };
        if let Ok(explanation) = self.ask(move |store| store.explanation(&id)) {
            message.explanation = explanation;
        }
    }
}
