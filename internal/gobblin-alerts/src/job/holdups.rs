//! Finds the cause of a job's delay among the open alerts of the jobs that it comes after.

use std::collections::{BTreeMap, BTreeSet};

use gobblin_core::model::JobId;

use super::rows::JobAlerts;
use super::upstream::closest_copies;
use crate::alert::{Alert, Kind};

/// A cause names the job before, and the first of this many in the chain that is in trouble too.
const MAX_DEPTH: usize = 20;

/// The job that has held another up, and a sentence that says so.
#[derive(Clone, Debug)]
pub struct Holdup {
    job: JobId,
    sentence: String,
}

/// The jobs that are in trouble or come after others, by their names and then by the names of their labels. Among the copies whose labels have the
/// same names as a job's own, only one can agree with it, and that is looked up.
struct Troubled<'a>(BTreeMap<&'a str, BTreeMap<Vec<&'a str>, BTreeMap<&'a JobId, &'a JobAlerts>>>);

fn label_names(job: &JobId) -> Vec<&str> {
    job.labels.iter().map(|(name, _)| name).collect()
}

impl<'a> Troubled<'a> {
    fn among(jobs: &[&'a JobAlerts]) -> Self {
        let mut troubled = Self(BTreeMap::new());
        for &job in jobs.iter().filter(|job| job.trouble().is_some() || !job.after().is_empty()) {
            let of_name = troubled.0.entry(&job.name.name).or_default();
            of_name.entry(label_names(&job.name)).or_default().insert(&job.name, job);
        }
        troubled
    }

    /// The first in trouble that `job` comes after, also through jobs that have no alert but have not committed since.
    fn before(&self, job: &JobAlerts) -> Option<&'a JobAlerts> {
        self.search(job, &mut BTreeSet::new(), MAX_DEPTH)
    }

    fn search(&self, job: &JobAlerts, seen: &mut BTreeSet<&'a JobId>, depth: usize) -> Option<&'a JobAlerts> {
        let mut upstream = Vec::new();
        for name in job.after().iter().filter(|name| **name != *job.name.name) {
            upstream.extend(self.copies(name, &job.name));
        }
        if let Some(troubled) = upstream.iter().copied().find(|other| other.trouble().is_some()) {
            return Some(troubled);
        }
        for between in upstream {
            if depth == 0 || !seen.insert(&between.name) {
                continue;
            }
            let Some(troubled) = self.search(between, seen, depth - 1) else { continue };
            if between.last_commit_ms() < troubled.trouble().map(|alert| alert.latest.since_ms) {
                return Some(troubled);
            }
        }
        None
    }

    /// The copies of `name` that `job` comes after.
    fn copies(&self, name: &str, job: &JobId) -> Vec<&'a JobAlerts> {
        let mut copies = Vec::new();
        for (names, alike) in self.0.get(name).into_iter().flatten() {
            if *names == label_names(job) {
                copies.extend(alike.get(&JobId::new(name, job.labels.clone())).copied());
            } else {
                copies.extend(alike.values().copied());
            }
        }
        closest_copies(&job.labels, copies, |copy| &copy.name)
    }
}

/// What has held up each of `jobs` that has a delay with no cause yet, as far as the others show.
pub fn holdups(jobs: &[&JobAlerts]) -> BTreeMap<JobId, Holdup> {
    let delayed = Vec::from_iter(jobs.iter().filter(|job| job.has_unexplained_delay()));
    if delayed.is_empty() {
        return BTreeMap::new();
    }
    let troubled = Troubled::among(jobs);
    let mut holdups = BTreeMap::new();
    for job in delayed {
        let earlier = std::iter::successors(troubled.before(job), |earlier| troubled.before(earlier));
        let chain = Vec::from_iter(earlier.take(MAX_DEPTH).take_while(|earlier| earlier.name != job.name));
        let Some(nearest) = chain.first() else { continue };
        let mut sentence = format!("It comes after {}.", describe(nearest));
        if let Some(first) = chain.last().filter(|first| first.name != nearest.name) {
            sentence += &format!(" The trouble began with {}.", describe(first));
        }
        holdups.insert(job.name.clone(), Holdup { job: nearest.name.clone(), sentence });
    }
    holdups
}

fn describe(job: &JobAlerts) -> String {
    let Some(alert) = job.trouble() else { return job.name.to_string() };
    let what = match &alert.kind {
        Kind::Failure if alert.latest.is_lost => "was lost",
        Kind::Failure => "had failed",
        Kind::Cancelled => "was cancelled",
        Kind::Upstream => "had started before its input was ready",
        Kind::Stalled => "had stalled",
        Kind::TooLong => "was running for too long",
        Kind::Overdue => "had not started",
        Kind::Deadline => "had missed its deadline",
        Kind::Stale => "had not succeeded for too long",
        Kind::FewRecords | Kind::VolumeDrop | Kind::Rule(_) => "had broken a rule",
    };
    let partition = alert.latest.partition.as_ref().map(|name| format!(" (partition {name})"));
    format!("{}, which {what}{}", job.name, partition.unwrap_or_default())
}

impl JobAlerts {
    /// The gravest alert that may hold up later jobs, and of several partitions the latest. An old gap holds up none.
    fn trouble(&self) -> Option<&Alert> {
        let open = self.open().into_iter().filter(|alert| !alert.is_backfill && self.is_current(alert));
        open.min_by_key(|alert| (&alert.kind, std::cmp::Reverse(alert.latest.since_ms)))
    }

    /// Whether it is late, and a job that it comes after may be why.
    pub fn has_unexplained_delay(&self) -> bool {
        self.alerts.iter().any(is_unexplained) && !self.after().is_empty()
    }

    /// Adds `holdup` to the causes of its delays. It stays there once the other job has recovered.
    pub fn take_holdup(&mut self, holdup: &Holdup) {
        for alert in self.alerts.iter_mut().filter(|alert| is_unexplained(alert)) {
            alert.latest.cause = format!("{} {}", holdup.sentence, alert.latest.cause);
            alert.latest.upstream = Some(holdup.job.clone());
        }
    }
}

fn is_unexplained(alert: &Alert) -> bool {
    alert.is_open() && alert.kind.is_of_delay() && alert.latest.upstream.is_none()
}
