//! The alerts that have resolved.

use diesel::prelude::*;
use gobblin_alerts::Alert;

use crate::db::alerts::read_alert;
use crate::db::error::HistoryError;
use crate::db::rows::job_key;
use crate::db::run;
use crate::db::schema::job_alerts::{detail, job_key as key, job_name, resolved_ms, table};
use crate::db::store::Store;

impl Store {
    /// The latest alerts to resolve, of one job or of all, each with its job's name.
    pub fn past_alerts(&mut self, job: Option<&str>, limit: u32) -> Result<Vec<(String, Alert)>, HistoryError> {
        self.call(|db| {
            let past = table
                .filter(resolved_ms.is_not_null())
                .order(resolved_ms.desc())
                .limit(limit.into())
                .select((job_name, detail));
            let rows = match job {
                Some(job) => run!(db, past.filter(key.eq(job_key(job))) => load::<(String, String)>)?,
                None => run!(db, past => load::<(String, String)>)?,
            };
            rows.into_iter().map(|(job, json)| Ok((job, read_alert(&json)?))).collect()
        })
    }
}
