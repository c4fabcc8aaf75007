//! The alerts that have resolved.

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::Bool;
use gobblin_alerts::Alert;
use gobblin_core::model::{JobFilter, JobId};

use crate::db::alerts::read_alert;
use crate::db::error::HistoryError;
use crate::db::rows::read_job_id;
use crate::db::schema::alert_jobs;
use crate::db::schema::job_alerts::{detail, job_name, labels, resolved_ms, table};
use crate::db::store::Store;
use crate::db::{Db, Result, request, run};
use crate::query::job_ids::{PendingJobIds, job_keys, keys_sql};

impl Store {
    /// The latest alerts of `jobs` to resolve, each with its job.
    pub fn past_alerts(&mut self, jobs: &JobFilter, limit: u32) -> Result<Vec<(JobId, Alert)>, HistoryError> {
        self.call(|db| {
            let is_wanted = keys_sql("job_key", keys_of(db, jobs)?.as_deref());
            let past = table
                .filter(resolved_ms.is_not_null().and(sql::<Bool>(&is_wanted)))
                .order(resolved_ms.desc())
                .limit(limit.into())
                .select((job_name, labels, detail));
            let mut alerts = Vec::new();
            for (name, of_job, json) in run!(db, past => load::<(String, Option<String>, String)>)? {
                alerts.push((read_job_id(name, of_job.as_deref())?, read_alert(&json)?));
            }
            Ok(alerts)
        })
    }
}

/// As `job_keys`, but with the jobs that have had an alert and never a run.
fn keys_of(db: &mut Db, filter: &JobFilter) -> Result<Option<Vec<i64>>> {
    if !matches!(filter, JobFilter::Matching { .. }) {
        return job_keys(db, filter);
    }
    let all = alert_jobs::table.select((alert_jobs::job_key, alert_jobs::job_name, alert_jobs::labels));
    let jobs = PendingJobIds(request!(db, all => (i64, String, Option<String>))?);
    Ok(Some(jobs.receive(db, filter)?.into_keys().collect()))
}
