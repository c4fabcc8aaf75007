//! The jobs that one job comes after, and those that come after it.

use std::collections::BTreeSet;

use gobblin_alerts::{JobAlerts, closest_copies};
use gobblin_core::model::{Chain, JobId};

use crate::db::error::HistoryError;
use crate::db::store::Store;
use crate::db::upstream::{PendingChain, copies};
use crate::db::{Db, Result};

/// One name in a chain.
#[derive(Debug)]
pub struct Link {
    pub name: String,
    /// Those of its copies whose labels agree with the job's. A job that has never run may have none.
    pub copies: Vec<JobId>,
}

/// Each list starts with the nearest jobs, and has those that are equally far together.
#[derive(Debug, Default)]
pub struct JobChain {
    pub upstream: Vec<Vec<Link>>,
    pub downstream: Vec<Vec<Link>>,
    /// A sentence on each circle that the job is a part of.
    pub circles: Vec<String>,
}

/// For a job that is in no chain, this takes no round trip.
pub(super) fn chain_of(db: &mut Db, job: &JobAlerts, links: &Chain) -> Result<JobChain> {
    let JobId { name, labels } = &job.name;
    let mut chain = links.clone();
    chain.set(name, &job.after());
    let (upstream, downstream) = (chain.upstream_of(name), chain.downstream_of(name));
    let copies = copies(db, &upstream.iter().chain(&downstream).flatten().copied().collect())?;
    let links = |names: &BTreeSet<&str>, is_upstream: bool| {
        let link = |name: &&str| {
            let mut copies =
                Vec::from_iter(copies[*name].iter().filter(|copy| copy.labels.agrees_with(labels)).cloned());
            copies.sort();
            if is_upstream {
                copies = closest_copies(labels, copies, |copy| copy);
            }
            Link { name: (*name).to_owned(), copies }
        };
        Vec::from_iter(names.iter().map(link).filter(|link| is_upstream || !link.copies.is_empty()))
    };
    Ok(JobChain {
        upstream: upstream.iter().map(|names| links(names, true)).collect(),
        downstream: downstream.iter().map(|names| links(names, false)).take_while(|level| !level.is_empty()).collect(),
        circles: chain.describe_circles(Some(name)),
    })
}

impl Store {
    /// The part of `links` that `job` is in, with the copies that go with it.
    pub fn chain(&mut self, job: &JobAlerts, links: &Chain) -> Result<JobChain, HistoryError> {
        self.call(|db| chain_of(db, job, links))
    }

    /// A sentence on each circle in the stored `job.after` of all jobs, or on each that the name `only` is a part of.
    pub fn circles(&mut self, only: Option<&str>) -> Result<Vec<String>, HistoryError> {
        self.call(|db| Ok(PendingChain::request(db)?.receive(db)?.describe_circles(only)))
    }
}
