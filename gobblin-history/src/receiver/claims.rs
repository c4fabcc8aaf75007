//! Keeps each run, and each worker, to the reporter that started it.
//!
//! A record is stored with a digest of its reporter's key, in the same write. Later events are taken only with that key.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use diesel::prelude::*;
use gobblin_core::model::ids;
use serde::Deserialize;

use super::parse::Refusal;
use crate::db::rows::parse_json;
use crate::db::schema::{runs, workers};
use crate::db::{Db, Result, request};
use crate::remote::protocol::MAX_KEYS;

const IDS_AT_ONCE: usize = 1000;
const DIGEST_BYTES: usize = 16;

/// The digests of a request's keys. There is one at least.
pub(super) struct Reporter(Vec<String>);

/// As much of a run's column `detail`, or a worker's `record`, as tells its reporter.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    settings: StoredSettings,
}

#[derive(Default, Deserialize)]
struct StoredSettings {
    reporter: Option<String>,
}

/// The reporter of each stored run or worker, by its id. It is `None` for one that was stored directly.
#[derive(Default)]
pub(super) struct Claims(HashMap<String, Option<String>>);

impl Reporter {
    pub fn new(keys: &[String]) -> Result<Self, Refusal> {
        if !(1..=MAX_KEYS).contains(&keys.len()) {
            return Err(Refusal::invalid(format!("a request needs from 1 to {MAX_KEYS} keys")));
        }
        let digest_of = |key: &String| {
            let digest = digest(&SHA256, key.as_bytes());
            digest.as_ref()[..DIGEST_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
        };
        Ok(Self(keys.iter().map(digest_of).collect()))
    }

    /// The digest to store the run or the worker `id` with, unless that is another's.
    pub fn claim<'a>(&'a self, id: &str, claims: &Claims) -> Option<&'a String> {
        match claims.0.get(id) {
            None => self.0.first(),
            Some(stored) => self.0.iter().find(|own| Some(*own) == stored.as_ref()),
        }
    }
}

impl Claims {
    /// Reads them in one round trip.
    pub fn read(db: &mut Db, ids: &[&str]) -> Result<Self> {
        let (of_workers, of_runs): (Vec<&str>, Vec<&str>) = ids.iter().partition(|id| ids::parent_of(id).is_some());
        let mut requests = Vec::new();
        for ids in of_runs.chunks(IDS_AT_ONCE) {
            // A worker's stub for a run has no process, and is left for its owner to claim.
            let stored = runs::table.filter(runs::id.eq_any(ids).and(runs::pid.ne(0)));
            requests.push(request!(db, stored.select((runs::id, runs::detail)) => (String, String))?);
        }
        for ids in of_workers.chunks(IDS_AT_ONCE) {
            let stored = workers::table.filter(workers::id.eq_any(ids));
            requests.push(request!(db, stored.select((workers::id, workers::record)) => (String, String))?);
        }
        let mut claims = HashMap::new();
        for request in requests {
            for (id, json) in db.rows(request)? {
                let stored: Stored = parse_json(&json, format_args!("the run {id}"))?;
                claims.insert(id, stored.settings.reporter);
            }
        }
        Ok(Self(claims))
    }
}
