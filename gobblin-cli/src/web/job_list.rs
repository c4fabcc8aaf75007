//! Picks one page of jobs, those in trouble first.
//!
//! Most jobs have committed their last run. Those are only counted, and no more of them are read than the page needs.

use std::collections::HashSet;

use gobblin_core::model::{JobId, State};
use gobblin_history::{HistoryError, Store};

use crate::present::attention::{Attention, AttentionFilter, JobStatus};
use crate::present::search::Search;

/// Which jobs to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    All,
    State(State),
    Attention(AttentionFilter),
}

impl Filter {
    fn takes(self, job: &JobStatus) -> bool {
        match self {
            Self::All => true,
            Self::State(State::Running) => job.is_running(),
            // A job that has only had backfills counts as committed.
            Self::State(state) => job.state().or(job.is_stored().then_some(State::Committed)) == Some(state),
            Self::Attention(filter) => filter.takes(job),
        }
    }

    fn takes_plain_jobs(self) -> bool {
        matches!(self, Self::All | Self::State(State::Committed))
    }
}

/// The jobs that match a search.
pub struct JobList<'a> {
    /// Those that need attention, have ended badly, are running or are awaited, in that order.
    notable: Vec<&'a JobStatus>,
    /// The names that are not among the plain ones: the notable, and the retired.
    set_apart: HashSet<&'a JobId>,
    /// How many have simply committed.
    plain: u64,
    /// All their names, if a search has read those.
    found: Option<Vec<JobId>>,
    pub has_any_job: bool,
}

impl<'a> JobList<'a> {
    pub fn new(store: &mut Store, attention: &'a Attention, search: Option<Search>) -> Result<Self, HistoryError> {
        let mut notable = attention.troubled();
        let others = || attention.jobs.values().filter(|job| job.concerns.is_empty() && !job.alerts.is_retired());
        let has_ended_badly = |job: &JobStatus| matches!(job.state(), Some(State::Failed | State::Cancelled));
        notable.extend(others().filter(|job| has_ended_badly(job) && job.is_stored()));
        notable.extend(others().filter(|job| job.is_running() && !has_ended_badly(job)));
        notable.extend(others().filter(|job| job.is_awaited()));
        let retired = attention.jobs.values().filter(|job| job.alerts.is_retired());
        let apart: Vec<_> = notable.iter().copied().chain(retired).collect();
        let set_apart: HashSet<_> = apart.iter().map(|job| job.name()).collect();

        // Databases differ on the case of letters, so a search reads every name.
        let (all, mut names) = store.first_job_ids(if search.is_none() { 0 } else { u64::MAX })?;
        let has_any_job = all > 0 || !notable.is_empty();
        let Some(search) = search else {
            let stored_apart = apart.iter().filter(|job| job.is_stored()).count();
            return Ok(Self {
                notable,
                set_apart,
                plain: all.saturating_sub(stored_apart as u64),
                found: None,
                has_any_job,
            });
        };
        notable.retain(|job| search.finds(&job.name().to_string()));
        names.retain(|name| search.finds(&name.to_string()) && !set_apart.contains(name));
        Ok(Self { notable, set_apart, plain: names.len() as u64, found: Some(names), has_any_job })
    }

    pub fn count(&self, filter: Filter) -> u64 {
        let notable = self.notable.iter().filter(|job| filter.takes(job)).count() as u64;
        notable + if filter.takes_plain_jobs() { self.plain } else { 0 }
    }

    /// The names on page `number`, which counts from 1.
    pub fn page(&self, store: &mut Store, filter: Filter, number: u64, size: u64) -> Result<Vec<JobId>, HistoryError> {
        let end = number * size;
        let mut names: Vec<_> =
            self.notable.iter().filter(|job| filter.takes(job)).map(|job| job.name().clone()).collect();
        if filter.takes_plain_jobs() && (names.len() as u64) < end {
            let by_name = match &self.found {
                Some(found) => found.clone(),
                None => store.first_job_ids(end + self.set_apart.len() as u64)?.1,
            };
            names.extend(by_name.into_iter().filter(|name| !self.set_apart.contains(name)));
        }
        Ok(names.into_iter().take(end as usize).skip((end - size) as usize).collect())
    }
}
