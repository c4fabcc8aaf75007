//! Counts the copies of each job, without reading them.

use std::collections::HashMap;
use std::sync::Arc;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Nullable, Text};
use gobblin_core::model::JobId;

use crate::db::error::HistoryError;
use crate::db::rows::{read_job_id, signed, unsigned};
use crate::db::schema::jobs;
use crate::db::store::Store;
use crate::db::{Db, Dialect, Result, request};

/// Jobs that have run, by their names.
#[derive(Debug, Default)]
pub struct JobNames {
    /// How many jobs there are. Each copy is one.
    pub total: u64,
    /// How many jobs have each name that more than one has.
    pub copies: HashMap<Arc<str>, u64>,
    /// One job of each of the first names, in order.
    pub first: Vec<JobId>,
}

impl JobNames {
    /// Those of `jobs`, which are in order.
    pub fn of(jobs: &[JobId]) -> Self {
        let mut names = Self { total: jobs.len() as u64, ..Self::default() };
        for copies in jobs.chunk_by(|a, b| a.name == b.name) {
            names.first.push(copies[0].clone());
            if copies.len() > 1 {
                names.copies.insert(copies[0].name.clone(), copies.len() as u64);
            }
        }
        names
    }
}

#[derive(QueryableByName)]
struct NameRow {
    #[diesel(sql_type = Text)]
    name: String,
    #[diesel(sql_type = Nullable<Text>)]
    labels: Option<String>,
    #[diesel(sql_type = BigInt)]
    copies: i64,
}

fn job_names(db: &mut Db, limit: u64) -> Result<JobNames> {
    // Names are compared and ordered by their bytes, as in Rust.
    let name = match db.dialect() {
        Dialect::Sqlite => "name",
        Dialect::Postgres => "name COLLATE \"C\"",
        Dialect::Mysql => "CAST(name AS BINARY)",
    };
    let of_names = |choice: &str| {
        format!(
            "SELECT j.name, j.labels, n.copies FROM (SELECT MIN(job_key) AS job_key, COUNT(*) AS copies \
             FROM gobblin_otel_jobs GROUP BY {name} {choice}) n JOIN gobblin_otel_jobs j ON j.job_key = n.job_key"
        )
    };
    let first_sql = of_names(&format!("ORDER BY {name} LIMIT {}", signed(limit)));
    let shared_sql = of_names("HAVING COUNT(*) > 1");
    let total = request!(db, jobs::table.count() => i64)?;
    let first = request!(db, diesel::sql_query(&first_sql) => NameRow)?;
    let shared = request!(db, diesel::sql_query(&shared_sql) => NameRow)?;

    let mut names = JobNames { total: unsigned(db.row(total)?), ..JobNames::default() };
    for row in db.rows(first)? {
        names.first.push(read_job_id(row.name, row.labels.as_deref())?);
    }
    names.first.sort_unstable();
    names.copies.extend(db.rows(shared)?.into_iter().map(|row| (row.name.into(), unsigned(row.copies))));
    Ok(names)
}

impl Store {
    /// All jobs, with one of each of the first `limit` names. It takes one round trip.
    pub fn job_names(&mut self, limit: u64) -> Result<JobNames, HistoryError> {
        self.call(|db| job_names(db, limit))
    }
}
