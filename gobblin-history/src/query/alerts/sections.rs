//! Which jobs the sections of the settings are for.

use std::collections::BTreeSet;

use gobblin_core::model::{JobFilter, JobId, JobSettings};
use gobblin_core::settings::Settings;

use crate::db::{Db, Result};
use crate::query::job_ids::job_ids;

#[derive(Default)]
pub(super) struct SectionJobs {
    /// The jobs that have run and have a section, and those that a section names and that have yet to run.
    pub covered: Vec<JobId>,
    /// The jobs that a section names, and that have turned out to run as copies with more labels.
    pub replaced: BTreeSet<JobId>,
}

impl SectionJobs {
    /// Looks only at the sections that meet `test`. Without any, it takes no round trip.
    pub fn read(db: &mut Db, settings: &Settings, test: impl Fn(&JobSettings) -> bool) -> Result<Self> {
        if !settings.own_jobs.values().any(|job| test(&job.settings)) {
            return Ok(Self::default());
        }
        let stored = job_ids(db, &JobFilter::All)?.into_values().collect();
        Ok(Self::among(stored, settings, test))
    }

    pub fn among(mut stored: BTreeSet<JobId>, settings: &Settings, test: impl Fn(&JobSettings) -> bool) -> Self {
        stored.retain(|job| settings.section(job).is_some_and(&test));
        let mut jobs = Self::default();
        for named in settings.named_jobs().filter(|job| test(&settings.job(&job.name).settings)) {
            if stored.contains(&named) {
                continue;
            }
            let mut copies = stored.range(JobId::from(&*named.name)..).take_while(|job| job.name == named.name);
            if copies.any(|copy| copy.labels.includes(&named.labels)) {
                jobs.replaced.insert(named);
            } else {
                jobs.covered.push(named);
            }
        }
        jobs.covered.extend(stored);
        jobs
    }
}
