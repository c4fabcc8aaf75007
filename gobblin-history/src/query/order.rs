//! The order of runs, which one wrong clock must not upset.
//!
//! A run's `start_ms` is by the clock of its own host, and nearly every run is ordered by it. There are two others:
//!
//! - A run whose writer saw that its clock disagreed with the database has `order_ms`, and is ordered by that.
//! - A run that is dated in the future comes right after the runs that were stored before it.
//!
//! The order of storing, `run_key`, does not serve for all runs, as journals and imports deliver old runs late.

use std::collections::HashMap;

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Nullable};

use crate::db::{Db, Dialect, Result, run};
use crate::ingest::summaries::CLOCK_TOLERANCE_MS;

/// The occasion and the kind of a row in the alerts' table that says since when a job's next run is awaited.
pub(crate) const WATCH: &str = "watch";

/// What a run's place in the order rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Its own start.
    Start,
    /// The time that its writer corrected its start to.
    Correction,
    /// The latest time that is known to precede it, or 0 if none is. Its own start is in the future.
    Arrival,
}

/// A run's place in the order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub key: i64,
    pub time_ms: i64,
    pub basis: Basis,
}

impl Position {
    /// Orders runs that have the same time. A run that borrowed its time from another comes after that one.
    pub fn rank(self) -> i64 {
        if self.basis == Basis::Start { 0 } else { self.key }
    }
}

/// SQL for the latest time that is not yet the future.
pub(crate) fn horizon_sql(db: &Db) -> String {
    format!("({} + {CLOCK_TOLERANCE_MS})", db.dialect().now())
}

/// The database's time, beside a run that is dated in the future if there is one.
#[derive(QueryableByName)]
struct ClockRow {
    #[diesel(sql_type = BigInt)]
    now_ms: i64,
    #[diesel(sql_type = Nullable<BigInt>)]
    run_key: Option<i64>,
    #[diesel(sql_type = Nullable<BigInt>)]
    job_key: Option<i64>,
    #[diesel(sql_type = BigInt)]
    earliest_ms: i64,
}

/// All that is needed to place a run, as of one moment.
pub(crate) struct RunOrder {
    pub now_ms: i64,
    /// The times that stand in for the starts of runs that are dated in the future, by their keys.
    future_runs: HashMap<i64, i64>,
}

impl RunOrder {
    /// Reads the order of one job's runs, or of all runs, in one round trip.
    pub fn read(db: &mut Db, job_key: Option<i64>) -> Result<Self> {
        let sql = future_runs_sql(db, job_key);
        let mut rows = run!(db, diesel::sql_query(&sql) => load::<ClockRow>)?;
        Ok(Self::from_rows(&mut rows))
    }

    fn from_rows(rows: &mut [ClockRow]) -> Self {
        rows.sort_unstable_by_key(|row| row.run_key);
        let mut order = Self { now_ms: 0, future_runs: HashMap::new() };
        let mut latest_of_job = HashMap::new();
        for row in rows {
            order.now_ms = row.now_ms;
            if let Some(run_key) = row.run_key {
                // A job's future runs keep the order in which they were stored.
                let latest_ms = latest_of_job.entry(row.job_key).or_insert(0);
                *latest_ms = row.earliest_ms.max(*latest_ms);
                order.future_runs.insert(run_key, *latest_ms);
            }
        }
        order
    }

    /// The latest time that is not yet the future.
    pub fn horizon_ms(&self) -> i64 {
        self.now_ms + CLOCK_TOLERANCE_MS
    }

    pub fn has_future_runs(&self) -> bool {
        !self.future_runs.is_empty()
    }

    pub fn position(&self, key: i64, start_ms: i64, order_ms: Option<i64>) -> Position {
        // A writer that found a future run in its way has copied that run's start, which is no better for that.
        if let Some(time_ms) = order_ms
            && time_ms <= self.horizon_ms()
        {
            return Position { key, time_ms, basis: Basis::Correction };
        }
        if start_ms <= self.horizon_ms() {
            return Position { key, time_ms: start_ms, basis: Basis::Start };
        }
        // A run that is not in the map has been stored since the map was read.
        let time_ms = self.future_runs.get(&key).copied().unwrap_or(self.now_ms);
        Position { key, time_ms, basis: Basis::Arrival }
    }
}

/// Selects each run that is dated in the future, with the latest time that is known to precede it.
fn future_runs_sql(db: &Db, job_key: Option<i64>) -> String {
    let horizon = horizon_sql(db);
    let is_uncorrected = |alias: &str| format!("COALESCE({alias}.order_ms, {horizon} + 1) > {horizon}");
    let is_dated = format!("p.start_ms <= {horizon} AND {}", is_uncorrected("p"));
    let earlier_of_job = "FROM gobblin_otel_runs p WHERE p.job_key = f.job_key AND p.run_key < f.run_key";
    let bounds = vec![
        format!("SELECT p.start_ms {earlier_of_job} AND {is_dated} ORDER BY p.start_ms DESC LIMIT 1"),
        // Runs of any job that were stored just before it.
        format!(
            "SELECT MAX(CASE WHEN {is_dated} THEN p.start_ms END) FROM gobblin_otel_runs p \
             WHERE p.run_key BETWEEN f.run_key - 8 AND f.run_key - 1"
        ),
        // The time at which `gobblin check` first saw it.
        format!(
            "SELECT a.claimed_until_ms FROM gobblin_otel_alerts a \
             WHERE a.run_id = f.id AND a.occasion = '{WATCH}' AND a.claimed_until_ms <= {horizon}"
        ),
        format!("SELECT p.order_ms {earlier_of_job} AND p.order_ms <= {horizon} ORDER BY p.order_ms DESC LIMIT 1"),
    ];
    let bounds: Vec<_> = bounds.iter().map(|bound| format!("COALESCE(({bound}), 0)")).collect();
    let greatest = if db.dialect() == Dialect::Sqlite { "MAX" } else { "GREATEST" };
    let of_job = job_key.map(|key| format!("AND f.job_key = {key}")).unwrap_or_default();
    format!(
        "SELECT {now} AS now_ms, f.run_key, f.job_key, \
         CASE WHEN f.run_key IS NULL THEN 0 ELSE {greatest}({bounds}) END AS earliest_ms \
         FROM (SELECT 1 AS one) AS one_row LEFT JOIN gobblin_otel_runs f ON f.start_ms > {horizon} AND {is_future} {of_job}",
        now = db.dialect().now(),
        bounds = bounds.join(", "),
        is_future = is_uncorrected("f"),
    )
}
