//! Gathers the copies of a job, so that hundreds in trouble take no more room than one.

use std::collections::{BTreeMap, HashMap};

use gobblin_core::support::text;

use super::attention::{Concern, JobStatus, Reason};

/// The jobs of each name, at the place of its first.
pub fn by_name<'a>(jobs: impl IntoIterator<Item = &'a JobStatus>) -> Vec<Vec<&'a JobStatus>> {
    let mut places = HashMap::new();
    let mut groups: Vec<Vec<_>> = Vec::new();
    for job in jobs {
        let place = *places.entry(&job.name().name).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(job);
    }
    groups
}

/// The copies that need attention for one reason.
pub struct SharedReason<'a> {
    pub copies: u64,
    /// The copy that has had it longest, and its concern.
    pub job: &'a JobStatus,
    pub concern: &'a Concern,
}

/// Why these copies need attention, the gravest reason first.
pub fn reasons<'a>(copies: &[&'a JobStatus]) -> Vec<SharedReason<'a>> {
    let mut reasons = BTreeMap::<Reason, SharedReason<'a>>::new();
    for &job in copies {
        for (at, concern) in job.concerns.iter().enumerate() {
            let shared = reasons.entry(concern.reason).or_insert(SharedReason { copies: 0, job, concern });
            shared.copies += u64::from(job.concerns[..at].iter().all(|other| other.reason != concern.reason));
            if concern.since_ms < shared.concern.since_ms {
                (shared.job, shared.concern) = (job, concern);
            }
        }
    }
    reasons.into_values().collect()
}

/// Such as `1 copy` or `1,200 copies`.
pub fn counted(count: u64) -> String {
    format!("{} {}", text::grouped(count), if count == 1 { "copy" } else { "copies" })
}
