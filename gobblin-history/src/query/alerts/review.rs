//! The part of `gobblin check` that stores what the settings and the passing of time do to alerts.
//!
//! It first works on rows that it has read with no lock. Only the jobs that this changes are locked and done again.

use std::collections::{BTreeMap, BTreeSet};

use gobblin_alerts::{JobAlerts, TimedRun};
use gobblin_core::model::{JobId, JobSettings, Subscriber};
use gobblin_core::settings::Settings;

use super::sections::SectionJobs;
use super::survey::{self, Rows};
use crate::db::alerts::{JOBS_AT_ONCE, JobRequests};
use crate::db::error::HistoryError;
use crate::db::store::Store;
use crate::db::{Db, Result};

struct Review<'a> {
    settings: &'a Settings,
    channels: Vec<Subscriber>,
    /// See [`SectionJobs::replaced`].
    replaced: BTreeSet<JobId>,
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

    fn finish(&self, job: &mut JobAlerts, running: &[TimedRun]) {
        job.pass_time(running);
        job.review(&self.channels, self.section(job));
    }

    /// The keys and names of the jobs whose rows must change.
    fn changing_jobs(&mut self, db: &mut Db) -> Result<Vec<(i64, JobId)>> {
        let has_rules = |settings: &JobSettings| settings.alerts.is_some() || settings.disabled;
        let SectionJobs { covered, replaced } = SectionJobs::read(db, self.settings, has_rules)?;
        self.replaced = replaced;
        let Rows { jobs, unfinished, now_ms, .. } = survey::read(db, None, &covered)?;
        let mut changing = Vec::new();
        for (key, (_, stored)) in jobs {
            let mut job = stored.clone();
            self.take_section(&mut job);
            self.finish(&mut job, &survey::running(unfinished.get(&key), now_ms));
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
            self.finish(&mut locked.job, &running);
            locked.save(db)?;
        }
        Ok(())
    }
}

impl Store {
    /// Stores the rules in the jobs' sections of `settings`, opens what is overdue, and queues what its channels are owed.
    pub fn review_alerts(&mut self, settings: &Settings) -> Result<(), HistoryError> {
        let mut review = Review { settings, channels: settings.subscribers(), replaced: BTreeSet::new() };
        for jobs in self.call(|db| review.changing_jobs(db))?.chunks(JOBS_AT_ONCE) {
            self.call(|db| db.transaction(|db| review.change(db, jobs.iter().cloned().collect())))?;
        }
        Ok(())
    }
}
