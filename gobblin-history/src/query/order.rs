//! The time at which a run is shown, given its place in the order.
//!
//! That is the time of its place, unless the place is in the future. A server's clock prevents that, but SQLite has none.

use std::collections::HashMap;

use diesel::QueryableByName;
use diesel::sql_types::BigInt;

use crate::db::order::{CLOCK_TOLERANCE_MS, time_of};
use crate::db::{Db, Result, run};

const RUNS_AT_ONCE: usize = 1000;

/// What a run's time rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Its own start.
    Start,
    /// Its own clock disagrees with its place.
    Correction,
    /// The latest time that is known to precede it, or 0 if none is. Its own start is in the future.
    Arrival,
}

/// A run's place in the order, and its time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub key: i64,
    pub order_key: i64,
    pub time_ms: i64,
    pub basis: Basis,
}

impl Position {
    pub fn new(key: i64, order_key: i64, start_ms: i64, now_ms: i64) -> Self {
        let horizon_ms = now_ms + CLOCK_TOLERANCE_MS;
        let placed_ms = time_of(order_key);
        let (time_ms, basis) = if placed_ms <= horizon_ms {
            (placed_ms, if placed_ms == start_ms { Basis::Start } else { Basis::Correction })
        } else if start_ms <= horizon_ms {
            (start_ms, Basis::Correction)
        } else {
            (0, Basis::Arrival)
        };
        Self { key, order_key, time_ms, basis }
    }

    /// Later runs have greater ranks.
    pub fn rank(self) -> (i64, i64) {
        (self.order_key, self.key)
    }
}

/// SQL for the latest time that is not yet the future.
pub(crate) fn horizon_sql(db: &Db) -> String {
    format!("({} + {CLOCK_TOLERANCE_MS})", db.dialect().now())
}

#[derive(QueryableByName)]
struct FutureRun {
    #[diesel(sql_type = BigInt)]
    run_key: i64,
    #[diesel(sql_type = BigInt)]
    earliest_ms: i64,
}

/// Gives each run that is dated in the future the latest time that is known to precede it. Without any, it reads nothing.
pub(super) fn date_future_runs<'a>(db: &mut Db, positions: impl Iterator<Item = &'a mut Position>) -> Result<()> {
    let mut future: Vec<_> = positions.filter(|position| position.basis == Basis::Arrival).collect();
    for positions in future.chunks_mut(RUNS_AT_ONCE) {
        let horizon = horizon_sql(db);
        let bounds = [
            format!(
                "SELECT p.start_ms FROM gobblin_otel_runs p WHERE p.job_key = f.job_key AND p.run_key + 0 < f.run_key \
                 AND p.start_ms <= {horizon} ORDER BY p.start_ms DESC LIMIT 1"
            ),
            // Runs of any job that were stored just before it.
            format!(
                "SELECT MAX(CASE WHEN p.start_ms <= {horizon} THEN p.start_ms END) FROM gobblin_otel_runs p \
                 WHERE p.run_key BETWEEN f.run_key - 8 AND f.run_key - 1"
            ),
        ];
        let sql = format!(
            "SELECT f.run_key, {}({}) AS earliest_ms FROM gobblin_otel_runs f WHERE f.run_key IN ({})",
            db.dialect().greatest(),
            bounds.map(|bound| format!("COALESCE(({bound}), 0)")).join(", "),
            Vec::from_iter(positions.iter().map(|position| position.key.to_string())).join(", ")
        );
        let rows = run!(db, diesel::sql_query(&sql) => load::<FutureRun>)?;
        let times: HashMap<_, _> = rows.into_iter().map(|row| (row.run_key, row.earliest_ms)).collect();
        for position in positions {
            position.time_ms = times.get(&position.key).copied().unwrap_or(0);
        }
    }
    Ok(())
}
