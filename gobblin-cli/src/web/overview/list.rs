//! Picks one page of jobs, those in trouble first. The copies of a job share a row.
//!
//! Most jobs have committed their last run. Those are only counted, and no more of them are read than the page needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gobblin_core::model::{JobFilter, JobId, State};
use gobblin_history::{HistoryError, JobNames, Store};

use crate::present::attention::{Attention, AttentionFilter, JobStatus};
use crate::present::copies;
use crate::present::search::Search;

/// Which jobs to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    All,
    State(State),
    Attention(AttentionFilter),
    Snoozed,
    Retired,
}

impl Filter {
    pub fn takes(self, job: &JobStatus) -> bool {
        match self {
            Self::All => true,
            Self::Retired => job.alerts.is_retired(),
            _ if job.alerts.is_retired() => false,
            Self::State(State::Running) => job.is_running(),
            // A job that has only had backfills counts as committed.
            Self::State(state) => job.state().or(job.is_stored().then_some(State::Committed)) == Some(state),
            Self::Attention(filter) => filter.takes(job),
            Self::Snoozed => job.snoozed_until_ms().is_some(),
        }
    }

    fn takes_plain_jobs(self) -> bool {
        matches!(self, Self::All | Self::State(State::Committed))
    }
}

pub enum Row<'a> {
    Job(JobId),
    Copies(Copies<'a>),
}

/// The copies of a job that a filter takes.
pub struct Copies<'a> {
    pub name: Arc<str>,
    pub notable: Vec<&'a JobStatus>,
    /// How many more have simply committed.
    pub plain: u64,
}

/// The jobs that have a name, some labels, and the text of a search.
pub struct JobList<'a> {
    /// Those that need attention, have ended badly, are running, awaited, snoozed or retired, in that order.
    notable: Vec<&'a JobStatus>,
    /// Whether a list of all has the retired ones.
    lists_retired: bool,
    /// How many others there are. They have simply committed.
    plain: u64,
    /// How many of those have each name that several jobs have.
    plain_copies: HashMap<Arc<str>, u64>,
    /// The first of those by name, with one for all that share a row.
    first_plain: Vec<JobId>,
    gathers_copies: bool,
}

fn notable_jobs(attention: &Attention) -> Vec<&JobStatus> {
    let rank = |job: &JobStatus| match job.state() {
        _ if job.alerts.is_retired() => Some(4),
        Some(State::Failed | State::Cancelled) if job.is_stored() => Some(0),
        _ if job.is_running() => Some(1),
        _ if job.is_awaited() => Some(2),
        _ => job.snoozed_until_ms().map(|_| 3),
    };
    let mut others =
        Vec::from_iter(attention.jobs.values().filter(|job| job.concerns.is_empty() && rank(job).is_some()));
    others.sort_by_key(|job| rank(job));
    [attention.troubled(), others].concat()
}

impl<'a> JobList<'a> {
    /// `attention` is that of the jobs of `scope`. No page may end beyond the row `last_row`.
    pub fn read(
        store: &mut Store,
        attention: &'a Attention,
        scope: &JobFilter,
        search: Option<&Search>,
        last_row: u64,
    ) -> Result<Self, HistoryError> {
        let is_found = |job: &JobId| search.is_none_or(|search| search.finds(&job.to_string()));
        let mut notable = notable_jobs(attention);
        notable.retain(|job| is_found(job.name()));
        let apart: HashSet<_> = notable.iter().map(|job| job.name()).collect();
        let gathers_copies = !matches!(scope, JobFilter::Matching { name: Some(_), .. });

        let names = if *scope == JobFilter::All && search.is_none() {
            store.job_names(last_row.saturating_add(notable.len() as u64))?
        } else {
            // Databases differ on the case of letters, so a search reads every name.
            let mut jobs = store.job_ids(scope)?;
            jobs.retain(is_found);
            if gathers_copies {
                JobNames::of(&jobs)
            } else {
                JobNames { total: jobs.len() as u64, first: jobs, ..JobNames::default() }
            }
        };
        let JobNames { total: mut plain, copies: mut plain_copies, first: mut first_plain } = names;
        for job in notable.iter().filter(|job| job.is_stored()) {
            plain = plain.saturating_sub(1);
            if let Some(count) = plain_copies.get_mut(&job.name().name) {
                *count = count.saturating_sub(1);
            }
        }
        first_plain.retain(|job| plain_copies.get(&job.name).map_or(!apart.contains(job), |count| *count > 0));
        Ok(Self { notable, lists_retired: search.is_some(), plain, plain_copies, first_plain, gathers_copies })
    }

    fn notable(&self, filter: Filter) -> impl Iterator<Item = &'a JobStatus> {
        let lists_retired = self.lists_retired || filter == Filter::Retired;
        self.notable.iter().copied().filter(move |job| filter.takes(job) && (lists_retired || !job.alerts.is_retired()))
    }

    /// How many jobs the filter takes. Each copy is one.
    pub fn count(&self, filter: Filter) -> u64 {
        self.notable(filter).count() as u64 + if filter.takes_plain_jobs() { self.plain } else { 0 }
    }

    /// How many rows those jobs take, and the first of them.
    pub fn rows(&self, filter: Filter) -> (u64, Vec<Row<'a>>) {
        let mut plain_copies = if filter.takes_plain_jobs() { self.plain_copies.clone() } else { HashMap::new() };
        let singles = self.plain.saturating_sub(plain_copies.values().sum());
        let groups = if self.gathers_copies {
            copies::by_name(self.notable(filter))
        } else {
            self.notable(filter).map(|job| vec![job]).collect()
        };
        let mut rows = Vec::new();
        for notable in groups {
            let first = notable[0].name();
            let plain = plain_copies.remove(&first.name).unwrap_or(0);
            let is_alone = notable.len() == 1 && plain == 0;
            rows.push(if is_alone {
                Row::Job(first.clone())
            } else {
                Row::Copies(Copies { name: first.name.clone(), notable, plain })
            });
        }
        let mut total = rows.len() as u64;
        if filter.takes_plain_jobs() {
            total += singles + plain_copies.values().filter(|count| **count > 0).count() as u64;
            for job in &self.first_plain {
                if let Some(&plain) = plain_copies.get(&job.name) {
                    rows.push(Row::Copies(Copies { name: job.name.clone(), notable: Vec::new(), plain }));
                } else if !self.plain_copies.contains_key(&job.name) {
                    rows.push(Row::Job(job.clone()));
                }
            }
        }
        (total, rows)
    }
}
