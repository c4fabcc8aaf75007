//! The part of `gobblin check` that stores what the settings and the passing of time do to alerts.
//!
//! It first works on rows that it has read with no lock. Only the jobs that this changes are locked and done again.

use std::collections::{BTreeMap, BTreeSet};

use diesel::prelude::*;
use gobblin_alerts::{Holdup, Inputs, JobAlerts, Kind, TimedRun, holdups};
use gobblin_core::model::{JobId, JobSettings, Subscriber};
use gobblin_core::settings::Settings;

use super::sections::SectionJobs;
use super::survey::{self, Rows};
use crate::db::alerts::{JOBS_AT_ONCE, JobRequests, PlacedRun, placed_runs, read_timed};
use crate::db::error::HistoryError;
use crate::db::schema::runs;
use crate::db::store::Store;
use crate::db::upstream::{self, Question};
use crate::db::{Db, Result, run};

/// So many of the latest `upstream` alerts are judged again, in case a commit has been reported late.
const MAX_RECONSIDERED: usize = 200;

struct Review<'a> {
    settings: &'a Settings,
    channels: Vec<Subscriber>,
    /// See [`SectionJobs::replaced`].
    replaced: BTreeSet<JobId>,
    holdups: BTreeMap<JobId, Holdup>,
    /// The last runs to raise each job's open `upstream` alerts, and what is now known of their inputs.
    early_runs: BTreeMap<JobId, Vec<(TimedRun, Inputs)>>,
}

impl Review<'_> {
    fn section(&self, job: &JobAlerts) -> Option<&JobSettings> {
        self.settings.section(&job.name)
    }

    fn take_section(&self, job: &mut JobAlerts) {
        if self.replaced.contains(&job.name) && !job.has_run() {
            job.stop_awaiting();
        } else if let Some(section) = self.section(job) {
            job.take_section(section);
        }
    }

    fn pass_time(&self, job: &mut JobAlerts, running: &[TimedRun]) {
        job.pass_time(running);
        for (run, inputs) in self.early_runs.get(&job.name).into_iter().flatten() {
            job.reconsider_inputs(run, inputs);
        }
    }

    fn finish(&self, job: &mut JobAlerts) {
        if let Some(holdup) = self.holdups.get(&job.name) {
            job.take_holdup(holdup);
        }
        job.review(&self.channels, self.section(job));
    }

    fn read_early_runs(&mut self, db: &mut Db, jobs: &[&JobAlerts], now_ms: i64) -> Result<()> {
        let mut raised = Vec::new();
        for job in jobs {
            let alerts = job.alerts.iter().filter(|alert| alert.kind == Kind::Upstream);
            raised
                .extend(alerts.filter_map(|alert| Some((alert.latest.since_ms, alert.latest.run_id.as_deref()?, job))));
        }
        raised.sort_by_key(|(since_ms, ..)| std::cmp::Reverse(*since_ms));
        let raised = BTreeMap::from_iter(raised.into_iter().take(MAX_RECONSIDERED).map(|(_, id, job)| (id, job)));
        if raised.is_empty() {
            return Ok(());
        }
        let ids = Vec::from_iter(raised.keys().copied());
        let mut questions = Vec::new();
        for row in run!(db, placed_runs!().filter(runs::id.eq_any(&ids)) => load::<PlacedRun>)? {
            let order_key = row.1;
            let run = read_timed(row, now_ms)?;
            let Some(job) = raised.get(&*run.record.id) else { continue };
            questions.push(Question { run, order_key, after: job.after() });
        }
        let inputs = upstream::inputs(db, &questions, &BTreeMap::new())?;
        for (Question { run, .. }, inputs) in questions.into_iter().zip(inputs) {
            self.early_runs.entry(run.record.job.clone()).or_default().push((run, inputs));
        }
        Ok(())
    }

    /// The keys and names of the jobs whose rows must change.
    fn changing_jobs(&mut self, db: &mut Db) -> Result<Vec<(i64, JobId)>> {
        let has_rules = |settings: &JobSettings| settings.alerts.is_some() || settings.disabled;
        let SectionJobs { covered, replaced } = SectionJobs::read(db, self.settings, has_rules)?;
        self.replaced = replaced;
        let Rows { jobs, unfinished, now_ms, .. } = survey::read(db, None, &covered)?;
        self.read_early_runs(db, &Vec::from_iter(jobs.values().map(|(_, job)| job)), now_ms)?;
        let mut reviewed = Vec::new();
        for (key, (_, stored)) in &jobs {
            let mut job = stored.clone();
            self.take_section(&mut job);
            self.pass_time(&mut job, &survey::running(unfinished.get(key), now_ms));
            reviewed.push(job);
        }
        self.holdups = holdups(&Vec::from_iter(&reviewed));
        let mut changing = Vec::new();
        for ((key, (_, stored)), mut job) in jobs.into_iter().zip(reviewed) {
            self.finish(&mut job);
            if job != stored {
                changing.push((key, job.name));
            }
        }
        Ok(changing)
    }

    fn change(&self, db: &mut Db, jobs: BTreeMap<i64, JobId>) -> Result<()> {
        let requests = JobRequests::queue(db, jobs)?;
        let unfinished = survey::request_unfinished(db)?;
        let jobs = requests.receive(db)?;
        let unfinished = survey::by_job(db.rows(unfinished)?)?;
        for (key, mut locked) in jobs {
            self.take_section(&mut locked.job);
            locked.supply_commits(db, i64::MAX)?;
            let running = survey::running(unfinished.get(&key), locked.job.now_ms);
            self.pass_time(&mut locked.job, &running);
            self.finish(&mut locked.job);
            locked.save(db)?;
        }
        Ok(())
    }
}

impl Store {
    /// Stores the rules in the jobs' sections of `settings`, opens what is overdue, and queues what its channels are owed.
    pub fn review_alerts(&mut self, settings: &Settings) -> Result<(), HistoryError> {
        let mut review = Review {
            settings,
            channels: settings.subscribers(),
            replaced: BTreeSet::new(),
            holdups: BTreeMap::new(),
            early_runs: BTreeMap::new(),
        };
        for jobs in self.call(|db| review.changing_jobs(db))?.chunks(JOBS_AT_ONCE) {
            self.call(|db| db.transaction(|db| review.change(db, jobs.iter().cloned().collect())))?;
        }
        Ok(())
    }
}
