//! The two places in which a channel's rows may lie, and the way from one to the other.

use gobblin_alerts::{AlertStore, Change, Delivery, JobAlerts, Storage};
use gobblin_core::model::{JobId, JobSettings};
use gobblin_core::support::text;

use super::history::HistoryLink;
use super::local::LocalStore;
use super::sender::Sender;
use crate::channels::channel::Channel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Local,
    History,
}

pub(super) struct Stores {
    pub local: LocalStore,
    pub history: Option<HistoryLink>,
    /// What came of messages just as history failed. Without it, they would go again.
    unrecorded: Vec<(Vec<JobId>, Change)>,
    /// Whether the last [`Self::catch_up`] has left rows here, as a server cannot send their messages.
    pub has_kept_rows: bool,
}

impl Stores {
    pub fn new(local: LocalStore, history: Option<HistoryLink>) -> Self {
        Self { local, history, unrecorded: Vec::new(), has_kept_rows: false }
    }

    /// Why history cannot be used, as far as is known.
    pub fn outage(&self) -> Option<&str> {
        self.history.as_ref().map_or(Some("history is off"), |history| history.outage.as_deref())
    }

    pub fn change(&mut self, place: Place, jobs: Vec<JobId>, change: Change) -> Result<Vec<JobAlerts>, String> {
        match (place, &mut self.history) {
            (Place::History, Some(history)) => history.ask(move |store| store.change(&jobs, &change)),
            _ => self.local.change(&jobs, &change).map_err(|error| text::with_causes(&*error)),
        }
    }

    /// As [`Self::change`], for one that bears being made twice, and is tried again by [`Self::catch_up`].
    pub fn record(&mut self, place: Place, jobs: Vec<JobId>, change: Change) -> Result<Vec<JobAlerts>, String> {
        self.change(place, jobs.clone(), change.clone()).inspect_err(|_| self.unrecorded.push((jobs, change)))
    }

    pub fn deliveries(&mut self, place: Place, channel: &str) -> Result<(Vec<Delivery>, i64), String> {
        let name = channel.to_owned();
        match (place, &mut self.history) {
            (Place::History, Some(history)) => history.ask(move |store| store.deliveries(&name)),
            _ => self.local.deliveries(channel).map_err(|error| text::with_causes(&*error)),
        }
    }

    /// Tells history what `channel` has been sent without it. Returns the jobs that this concerns.
    pub fn catch_up(&mut self, channel: &dyn Channel, sender: &Sender) -> Result<Vec<JobId>, String> {
        let (subscriber, channel) = (channel.subscriber(&JobSettings::default()), channel.name());
        while let Some((jobs, change)) = self.unrecorded.last().cloned() {
            self.change(Place::History, jobs, change)?;
            self.unrecorded.pop();
        }
        let mut merged = Vec::new();
        self.has_kept_rows = false;
        for job in self.local.jobs() {
            let is_being_sent = job
                .standing_claim(channel)
                .is_some_and(|claim| claim.holder != sender.id && !sender.has_died(claim.holder));
            if job.storage != Storage::Provisional || is_being_sent || job.channels().iter().all(|name| name != channel)
            {
                continue;
            }
            let Some(history) = &mut self.history else { break };
            let (name, rows, subscriber) = (channel.to_owned(), job.clone(), subscriber.clone());
            if !history.ask(move |store| store.take_in(&rows, &name, subscriber.as_ref()))? {
                self.has_kept_rows = true;
                merged.push(job.name);
                continue;
            }
            self.local.change_job(&job.name, |local| local.forget_channel(&job, channel));
            merged.push(job.name);
        }
        Ok(merged)
    }
}
