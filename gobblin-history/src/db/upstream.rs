//! Reads what `job.after` needs to know of other jobs. It locks none of them, and its round trips do not grow with
//! the runs that it is asked about.

use std::collections::{BTreeMap, BTreeSet};

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::Bool;
use gobblin_alerts::{Inputs, JobAlerts, RunMark, Storage, TimedRun, Upstream, closest_copies};
use gobblin_core::model::{Chain, JobId, State};

use crate::db::alerts::{Commit, JOBS_AT_ONCE, LockedJob, mark_of, name_key, read_job, request_commits};
use crate::db::period::partition_key;
use crate::db::rows::{job_key, parse_json, read_job_id, state_of};
use crate::db::schema::{alert_jobs, partitions, runs, upstreams};
use crate::db::{Db, Pending, Result, request};

/// How far back a retry looks for its job's last commit, and a run for the last commit of a job before it.
const RUNS_LOOKED_BACK: i64 = 20;

/// The links between all jobs' names, once they have been asked for.
pub(crate) struct PendingChain(Pending<(String, String)>);

impl PendingChain {
    pub fn request(db: &mut Db) -> Result<Self> {
        let links = upstreams::table.select((upstreams::job_name, upstreams::upstream_name)).distinct();
        Ok(Self(request!(db, links => (String, String))?))
    }

    pub fn receive(self, db: &mut Db) -> Result<Chain> {
        let mut chain = Chain::default();
        for (job, upstream) in db.rows(self.0)? {
            let read = |json| parse_json::<String>(json, "a name in job.after");
            chain.extend([(read(&job)?, read(&upstream)?)]);
        }
        Ok(chain)
    }
}

/// Every copy of the jobs with these names that has rows, by its name.
pub(crate) fn copies<'a>(db: &mut Db, names: &BTreeSet<&'a str>) -> Result<BTreeMap<&'a str, Vec<JobId>>> {
    let mut requests = Vec::new();
    for name in names {
        let of_name = alert_jobs::table.filter(alert_jobs::name_key.eq(name_key(name)));
        requests.push((*name, request!(db, of_name.select(alert_jobs::labels) => Option<String>)?));
    }
    let mut copies = BTreeMap::new();
    for (name, request) in requests {
        let ids = db.rows(request)?.into_iter().map(|labels| read_job_id(name.to_owned(), labels.as_deref()));
        copies.insert(name, ids.collect::<Result<_>>()?);
    }
    Ok(copies)
}

/// A run whose start is to be judged.
pub(crate) struct Question {
    pub run: TimedRun,
    pub order_key: i64,
    /// The names in its job's `job.after`.
    pub after: Vec<String>,
}

impl Question {
    fn same_copy(&self, name: &str) -> JobId {
        JobId::new(name, self.run.record.job.labels.clone())
    }
}

type RunRow = (String, String, i64, i64);

/// Asks for a job's last runs before the place `order_key` that are no backfills.
fn request_runs_before(db: &mut Db, key: i64, order_key: i64) -> Result<Pending<RunRow>> {
    let earlier = runs::table
        .filter(runs::job_key.eq(key).and(runs::order_key.lt(order_key)).and(sql::<Bool>("backfill IS NULL")))
        .order((runs::order_key.desc(), runs::run_key.desc()))
        .limit(RUNS_LOOKED_BACK)
        .select((runs::id, runs::state, runs::order_key, runs::duration_ms));
    request!(db, earlier.clone() => RunRow)
}

fn receive_runs(db: &mut Db, request: Pending<RunRow>) -> Result<Vec<RunMark>> {
    let mark = |(id, state, order_key, duration_ms): RunRow| mark_of(&id, state_of(&state), order_key, duration_ms);
    Ok(db.rows(request)?.into_iter().map(mark).collect())
}

/// The rows of the jobs that some runs may come after.
struct Candidates<'a> {
    /// These are more recent than what is stored.
    locked: &'a BTreeMap<i64, LockedJob>,
    stored: BTreeMap<i64, JobAlerts>,
}

impl Candidates<'_> {
    fn read(&mut self, db: &mut Db, jobs: impl IntoIterator<Item = JobId>) -> Result<()> {
        let mut wanted = BTreeMap::from_iter(jobs.into_iter().map(|job| (job_key(&job), job)));
        wanted.retain(|key, _| !self.locked.contains_key(key) && !self.stored.contains_key(key));
        let mut requests = Vec::new();
        for keys in Vec::from_iter(wanted.keys().copied()).chunks(JOBS_AT_ONCE) {
            let states = alert_jobs::table.select((alert_jobs::job_key, alert_jobs::state));
            requests.push(request!(db, states.filter(alert_jobs::job_key.eq_any(keys)) => (i64, String))?);
        }
        for request in requests {
            for (key, state) in db.rows(request)? {
                self.stored.insert(key, read_job(&wanted[&key], &state, 0)?);
            }
        }
        Ok(())
    }

    /// The rows of `job`, if it has run.
    fn get(&self, job: &JobId) -> Option<&JobAlerts> {
        let key = job_key(job);
        self.locked.get(&key).map(|locked| &locked.job).or(self.stored.get(&key)).filter(|job| job.has_run())
    }

    fn is_active(&self, job: &JobId) -> bool {
        self.get(job).is_some_and(|job| !job.is_retired())
    }

    /// The copies of `name` that the run of `question` comes after.
    fn upstream(&self, question: &Question, name: &str, copies: &BTreeMap<&str, Vec<JobId>>) -> Vec<Upstream> {
        let record = &question.run.record;
        let same = question.same_copy(name);
        let agrees = |copy: &&JobId| copy.labels.agrees_with(&same.labels) && self.is_active(copy);
        let active = copies.get(name).into_iter().flatten().filter(agrees).collect();
        let mut chosen = closest_copies(&same.labels, active, |copy| *copy);
        if chosen.is_empty() || self.is_active(&same) {
            chosen = vec![&same];
        }
        let unknown = JobAlerts::new(same.clone(), Storage::History, 0);
        chosen.into_iter().map(|copy| self.get(copy).unwrap_or(&unknown).as_upstream_of(record)).collect()
    }
}

/// The stored runs that decide whether the jobs before one run were ready.
#[derive(Default)]
struct PendingCommits {
    of_partition: Vec<Pending<Commit>>,
    pruned: Vec<Pending<i64>>,
    /// By the place of the job among the inputs.
    latest: Vec<(usize, Pending<RunRow>)>,
}

impl PendingCommits {
    fn request(db: &mut Db, question: &Question, inputs: &Inputs) -> Result<Self> {
        let mut pending = Self::default();
        let mut by_partition = Vec::new();
        for (at, upstream) in inputs.upstream.iter().enumerate().filter(|(_, upstream)| upstream.has_run) {
            let key = job_key(&upstream.job);
            if upstream.is_by_partition {
                by_partition.push(key);
            } else if !inputs.is_ready(upstream, &question.run) {
                pending.latest.push((at, request_runs_before(db, key, question.order_key)?));
            }
        }
        let Some(partition) = &question.run.record.partition else { return Ok(pending) };
        for keys in by_partition.chunks(JOBS_AT_ONCE) {
            pending.of_partition.push(request_commits(db, keys, partition)?);
            let pruned = partitions::table
                .filter(partitions::job_key.eq_any(keys).and(partitions::partition_key.eq(partition_key(partition))))
                .filter(partitions::pruned_commit_id.is_not_null())
                .select(partitions::job_key);
            pending.pruned.push(request!(db, pruned.clone() => i64)?);
        }
        Ok(pending)
    }

    fn receive(self, db: &mut Db, inputs: &mut Inputs) -> Result<()> {
        let mut commits = BTreeMap::<i64, Vec<i64>>::new();
        for request in self.of_partition {
            for commit in db.rows(request)? {
                commits.entry(commit.job_key).or_default().push(commit.mark().times.end_ms);
            }
        }
        for request in self.pruned {
            // Retention has removed that run, so it is long ago.
            db.rows(request)?.into_iter().for_each(|key| commits.entry(key).or_default().push(0));
        }
        for upstream in &mut inputs.upstream {
            upstream.commits_ms.extend(commits.remove(&job_key(&upstream.job)).unwrap_or_default());
        }
        for (at, request) in self.latest {
            let runs = receive_runs(db, request)?;
            let commits = runs.iter().filter(|run| run.state == State::Committed);
            inputs.upstream[at].commits_ms.extend(commits.map(|run| run.times.end_ms));
            inputs.upstream[at].last_run = runs.into_iter().next();
        }
        Ok(())
    }
}

/// The inputs of each question's run. A link that is part of a circle is left out.
pub(crate) fn inputs(db: &mut Db, questions: &[Question], locked: &BTreeMap<i64, LockedJob>) -> Result<Vec<Inputs>> {
    if questions.is_empty() {
        return Ok(Vec::new());
    }
    let mut earlier = Vec::new();
    for question in questions {
        earlier.push(request_runs_before(db, job_key(&question.run.record.job), question.order_key)?);
    }
    let links = || questions.iter().flat_map(|question| question.after.iter().map(move |name| (question, name)));
    let mut candidates = Candidates { locked, stored: BTreeMap::new() };
    candidates.read(db, links().map(|(question, name)| question.same_copy(name)))?;
    // Mostly the copy with the same labels is there, and the others need not be read.
    let unmatched = Vec::from_iter(links().filter(|(question, name)| !candidates.is_active(&question.same_copy(name))));
    let copies = copies(db, &unmatched.iter().map(|(_, name)| name.as_str()).collect())?;
    let agreeing = unmatched.iter().flat_map(|(question, name)| {
        copies[name.as_str()].iter().filter(|copy| copy.labels.agrees_with(&question.run.record.job.labels))
    });
    candidates.read(db, agreeing.cloned())?;

    let mut pending = Vec::new();
    for (question, earlier) in questions.iter().zip(earlier) {
        let of_names = question.after.iter().flat_map(|name| candidates.upstream(question, name, &copies));
        let mut inputs = Inputs { earlier: receive_runs(db, earlier)?, upstream: of_names.collect() };
        // Only a partition says what a backfill needs.
        inputs.upstream.retain(|upstream| upstream.is_by_partition || !question.run.record.settings.backfill);
        pending.push((PendingCommits::request(db, question, &inputs)?, inputs));
    }
    let mut all = Vec::new();
    for (commits, mut inputs) in pending {
        commits.receive(db, &mut inputs)?;
        all.push(inputs);
    }
    leave_out_circles(db, questions, &mut all)?;
    Ok(all)
}

fn leave_out_circles(db: &mut Db, questions: &[Question], all: &mut [Inputs]) -> Result<()> {
    let is_ready = |(question, inputs): (&Question, &Inputs)| {
        inputs.upstream.iter().all(|upstream| inputs.is_ready(upstream, &question.run))
    };
    if questions.iter().zip(all.iter()).all(is_ready) {
        return Ok(());
    }
    let mut chain = PendingChain::request(db)?.receive(db)?;
    for (question, inputs) in questions.iter().zip(all) {
        let name = &*question.run.record.job.name;
        chain.set(name, &question.after);
        let in_circles = Vec::from_iter(question.after.iter().filter(|other| chain.circle(name, other).is_some()));
        inputs.upstream.retain(|upstream| in_circles.iter().all(|other| **other != *upstream.job.name));
    }
    Ok(())
}
