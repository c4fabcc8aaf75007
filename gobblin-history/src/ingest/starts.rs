//! Stores the starts of runs in few round trips, as no stored run has to be read first.

use std::sync::Arc;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Nullable};
use gobblin_alerts::Owed;
use gobblin_core::model::{RunRecord, State};

use crate::db::schema::runs;
use crate::db::{Db, Result, defer, request};
use crate::ingest::alerts;
use crate::ingest::fold::silence_limit_ms;
use crate::ingest::write::insert_runs;

/// Inserts running runs. Returns what channels are then owed, or `None` if a worker's stub was there first.
pub(super) fn insert(db: &mut Db, records: &[RunRecord]) -> Result<Option<Vec<Owed>>> {
    let (requests, owed) = db.transaction(|db| {
        insert_runs(db, records)?;
        let mut requests = Vec::new();
        for record in records {
            let this = runs::table.filter(runs::id.eq(&*record.id));
            let is_new = runs::state.eq(State::Running.as_str()).and(runs::deadline_ms.is_null());
            let deadline = format!("{} + {}", db.dialect().now(), silence_limit_ms(record));
            defer!(
                db,
                diesel::update(this.filter(is_new)).set(runs::deadline_ms.eq(sql::<Nullable<BigInt>>(&deadline)))
            )?;
            requests.push(request!(db, this.select(runs::pid) => i64)?);
        }
        Ok((requests, alerts::apply(db, &Vec::from_iter(records.iter().cloned().map(Arc::new)))?))
    })?;
    for (record, request) in records.iter().zip(requests) {
        if db.rows(request)? != [i64::from(record.pid)] {
            return Ok(None);
        }
    }
    Ok(Some(owed))
}
