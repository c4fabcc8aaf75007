//! Adds to the totals the runs whose writers could not: programs of version 1, and users without the right.

use diesel::prelude::*;
use gobblin_core::model::State;

use crate::db::error::HistoryError;
use crate::db::rows::{StoredRun, WholeRun, map_to_json};
use crate::db::runs::request_locked;
use crate::db::schema::{runs, totals};
use crate::db::store::Store;
use crate::db::totals::{SWEPT, add};
use crate::db::{Db, Result, defer, run};

const RUNS_AT_ONCE: usize = 500;
/// On a server, a run with a lower key may still be in its transaction. So many keys are looked at again next time.
const RECENT_KEYS: i64 = 1000;

/// Counts some runs after the key `after`. Returns the last one's key if there may be more.
fn count_next(db: &mut Db, after: i64) -> Result<Option<i64>> {
    // `COALESCE` keeps planners from the index on states.
    let has_ended = diesel::dsl::sql::<diesel::sql_types::Bool>("COALESCE(state, '') <> 'RUNNING'");
    let uncounted = runs::table.filter(runs::run_key.gt(after).and(runs::counted.is_null()).and(has_ended));
    let first = uncounted.select((runs::run_key, runs::id)).order(runs::run_key).limit(RUNS_AT_ONCE as i64);
    let found = run!(db, first.clone() => load::<(i64, String)>)?;
    let Some(&(last_key, _)) = found.last() else { return Ok(None) };
    db.transaction(|db| {
        let request = request_locked(db, &Vec::from_iter(found.iter().map(|(_, id)| id.as_str())))?;
        for mut run in db.rows::<WholeRun>(request)?.into_iter().map(StoredRun::from) {
            add(db, &mut run)?;
            defer!(db, diesel::update(runs::table.find(run.key)).set(runs::counted.eq(map_to_json(&run.counted))))?;
        }
        Ok(())
    })?;
    Ok((found.len() == RUNS_AT_ONCE).then_some(last_key))
}

/// Where this sweep begins, and where the next one can.
fn bounds(db: &mut Db) -> Result<(i64, i64)> {
    let swept = run!(db, totals::table.find(SWEPT).select(totals::total) => load::<i64>)?.pop().unwrap_or(0);
    let last = db.number("COALESCE(MAX(run_key), 0)", "FROM gobblin_otel_runs")?;
    // `+ 0` keeps planners to the index on states.
    let running = format!("FROM gobblin_otel_runs WHERE state = '{}' AND run_key + 0 > {swept}", State::Running);
    let first_running = db.number(&format!("COALESCE(MIN(run_key + 0), {last})"), &running)?;
    Ok((swept, (first_running - 1).min(last - RECENT_KEYS)))
}

impl Store {
    /// Adds every run that has ended to its job's totals, if it is not in them yet.
    pub fn count_remaining_runs(&mut self) -> Result<(), HistoryError> {
        let Some((swept, next)) = self.call(|db| db.if_permitted(bounds))? else { return Ok(()) };
        let mut after = Some(swept);
        while let Some(key) = after {
            let step = self.call(|db| if db.keeps_totals() { count_next(db, key).map(Some) } else { Ok(None) })?;
            let Some(last) = step else { return Ok(()) };
            after = last;
        }
        if next > swept {
            self.call(|db| defer!(db, diesel::update(totals::table.find(SWEPT)).set(totals::total.eq(next))))?;
        }
        Ok(())
    }
}
