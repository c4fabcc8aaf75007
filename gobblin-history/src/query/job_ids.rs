//! Finds the jobs that a filter picks. Names are compared here, as databases differ on letter case and encodings.

use std::collections::BTreeMap;

use diesel::prelude::*;
use gobblin_core::model::{JobFilter, JobId};

use crate::db::error::HistoryError;
use crate::db::rows::{job_key, read_job_id};
use crate::db::schema::jobs;
use crate::db::store::Store;
use crate::db::{Db, Pending, Result, request};

/// The key, the name and the labels of each job, once they have been asked for.
pub(crate) struct PendingJobIds(pub(super) Pending<(i64, String, Option<String>)>);

impl PendingJobIds {
    pub fn request(db: &mut Db) -> Result<Self> {
        let all = jobs::table.select((jobs::job_key, jobs::name, jobs::labels));
        Ok(Self(request!(db, all => (i64, String, Option<String>))?))
    }

    /// Those that `filter` picks, by their keys.
    pub fn receive(self, db: &mut Db, filter: &JobFilter) -> Result<BTreeMap<i64, JobId>> {
        let wanted_name = match filter {
            JobFilter::All => None,
            JobFilter::One(job) => Some(&*job.name),
            JobFilter::Matching { name, .. } => name.as_deref(),
        };
        let mut found = BTreeMap::new();
        for (key, name, labels) in db.rows(self.0)? {
            let mut job = read_job_id(name, labels.as_deref())?;
            // A database may have had to store the name with escapes, but the key is that of the true one.
            if let Some(name) = wanted_name.filter(|name| !name.is_ascii()) {
                let named = JobId::new(name, job.labels.clone());
                if job_key(&named) == key {
                    job = named;
                }
            }
            if filter.matches(&job) {
                found.insert(key, job);
            }
        }
        Ok(found)
    }
}

pub(crate) fn job_ids(db: &mut Db, filter: &JobFilter) -> Result<BTreeMap<i64, JobId>> {
    PendingJobIds::request(db)?.receive(db, filter)
}

/// The keys of the jobs that `filter` picks, unless it picks all. Only a search takes a round trip.
pub(crate) fn job_keys(db: &mut Db, filter: &JobFilter) -> Result<Option<Vec<i64>>> {
    Ok(match filter {
        JobFilter::All => None,
        JobFilter::One(job) => Some(vec![job_key(job)]),
        JobFilter::Matching { .. } => Some(job_ids(db, filter)?.into_keys().collect()),
    })
}

/// The condition in SQL that `column` has one of [`job_keys`].
pub(crate) fn keys_sql(column: &str, keys: Option<&[i64]>) -> String {
    match keys {
        None => "TRUE".to_owned(),
        Some([]) => "FALSE".to_owned(),
        Some(keys) => format!("{column} IN ({})", Vec::from_iter(keys.iter().map(i64::to_string)).join(",")),
    }
}

impl Store {
    /// The jobs that have run and that `filter` picks, in order.
    pub fn job_ids(&mut self, filter: &JobFilter) -> Result<Vec<JobId>, HistoryError> {
        let mut jobs = Vec::from_iter(self.call(|db| job_ids(db, filter))?.into_values());
        jobs.sort_unstable();
        Ok(jobs)
    }
}
