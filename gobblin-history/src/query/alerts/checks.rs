//! When `gobblin check` has run.

use diesel::prelude::*;

use crate::db::error::HistoryError;
use crate::db::schema::checks;
use crate::db::store::Store;
use crate::db::{Db, Pending, Result, defer, request};

/// `gobblin check` has not run lately if it has been silent for this long, and for three of its own intervals.
const SILENCE_MS: i64 = 15 * 60_000;
/// A longer gap between two checks was an outage, and not their interval.
const MAX_INTERVAL_MS: i64 = 25 * 3_600_000;

#[derive(Clone, Copy, Debug, Queryable)]
pub struct LastCheck {
    /// In epoch milliseconds.
    pub last_ms: i64,
    previous_ms: i64,
}

impl LastCheck {
    /// Whether it seems to be running still.
    pub fn is_recent(&self, now_ms: i64) -> bool {
        let interval_ms = Some(self.last_ms - self.previous_ms).filter(|gap_ms| *gap_ms <= MAX_INTERVAL_MS);
        now_ms - self.last_ms <= SILENCE_MS.max(3 * interval_ms.unwrap_or(0))
    }
}

pub(super) fn request_last(db: &mut Db) -> Result<Pending<LastCheck>> {
    request!(db, checks::table.select((checks::last_ms, checks::previous_ms)) => LastCheck)
}

impl Store {
    /// Notes that `gobblin check` has run.
    pub fn note_check(&mut self) -> Result<(), HistoryError> {
        self.call(|db| {
            let last = request_last(db)?;
            let now_ms = db.now()?;
            let previous_ms = db.rows(last)?.pop().map_or(now_ms, |check| check.last_ms);
            let times = (checks::last_ms.eq(now_ms), checks::previous_ms.eq(previous_ms));
            defer!(db, diesel::insert_into(checks::table).values((checks::id.eq(1), times)).on_conflict_do_nothing())?;
            defer!(db, diesel::update(checks::table).set(times))
        })
    }
}
