//! Gives a new run its place in the order, which one wrong clock must not upset.

use diesel::prelude::*;
use gobblin_core::model::RunRecord;
use gobblin_core::model::ids::NUMBERS_PER_MS;

use crate::db::order::{CLOCK_TOLERANCE_MS, digits_of, first_key_at, last_key_at, own_key, time_of};
use crate::db::rows::job_key;
use crate::db::schema::{checkpoints, runs};
use crate::db::summaries::{self, RECENT_RUNS};
use crate::db::{Db, Dialect, Result, defer, run};

/// A run counts as just started if it is no older than this when it is stored.
const JUST_STARTED_MS: i64 = 60_000;
/// Two readings of a right clock may be out of order by this much.
const JITTER_MS: i64 = 1000;
/// Runs that are less far ahead than this are left in place, as time soon catches up with them.
const MIN_LEAP_MS: i64 = 86_400_000;

/// SQLite reads this process's clock, which is that of the run unless that is reported.
fn has_other_clock(db: &Db) -> bool {
    db.dialect() != Dialect::Sqlite || !db.clock.is_own()
}

fn has_just_started(run: &RunRecord, own_now_ms: i64) -> bool {
    (-JITTER_MS..=JUST_STARTED_MS).contains(&own_now_ms.saturating_sub(run.start_ms))
}

/// SQL for the `order_key` of `run`, which has `index` among its job's new runs.
pub(super) fn order_key_sql(db: &Db, run: &RunRecord, index: usize) -> String {
    let (dialect, own_now_ms) = (db.dialect(), db.clock.now_ms());
    let (now, greatest) = (dialect.now(), dialect.greatest());
    let own = own_key(&run.id, run.start_ms);
    let last =
        format!("COALESCE((SELECT last_order_key FROM gobblin_otel_jobs WHERE job_key = {}), 0)", job_key(&run.job));
    let after_last = format!("{last} + {}", index + 1);
    let mut cases = String::new();

    let age_ms = own_now_ms.saturating_sub(run.start_ms);
    let is_new = has_just_started(run, own_now_ms);
    if age_ms >= -JITTER_MS && has_other_clock(db) {
        // A run from a journal may have been dated by another clock. It is this one's if it is young for the skew.
        let tolerance_ms = if is_new { CLOCK_TOLERANCE_MS } else { age_ms.saturating_mul(2) };
        let mut corrected = format!("({now} - ({age_ms})) * {NUMBERS_PER_MS} + {}", digits_of(&run.id));
        if is_new {
            // The correction is only as exact as the network is quick.
            corrected = format!("{greatest}({corrected}, {after_last})");
        }
        cases += &format!("WHEN ABS({now} - {own_now_ms}) > {tolerance_ms} THEN {corrected} ");
    }
    if is_new {
        // It is its job's latest run, although a stored one is dated after this moment.
        cases += &format!("WHEN {last} > {} THEN {after_last} ", last_key_at(own_now_ms.max(run.start_ms)));
    }
    format!(
        "CASE {cases}WHEN {} > {now} + {CLOCK_TOLERANCE_MS} THEN {greatest}({now} * {NUMBERS_PER_MS}, {after_last}) ELSE {own} END",
        run.start_ms
    )
}

/// Moves a job's few runs from a clock that was far ahead to just before `run`, if that fits in with the runs before them.
///
/// SQLite has no clock but each process's own, so it takes such runs at their word. All later ones would follow them.
pub(super) fn bring_back_future_runs(db: &mut Db, run: &RunRecord, own_now_ms: i64) -> Result<()> {
    if has_other_clock(db) || !has_just_started(run, own_now_ms) {
        return Ok(());
    }
    let key = job_key(&run.job);
    let start_key = first_key_at(run.start_ms);
    let of_job = runs::table.filter(runs::job_key.eq(key)).select((runs::run_key, runs::order_key));
    let latest = of_job.order((runs::order_key.desc(), runs::run_key.desc())).limit(RECENT_RUNS as i64 + 1);
    let latest = run!(db, latest => load::<(i64, i64)>)?;
    let (ahead, behind) = latest.split_at(latest.partition_point(|(_, order_key)| *order_key >= start_key));
    let (Some((_, first_ahead)), Some((_, last_behind))) = (ahead.last(), behind.first()) else { return Ok(()) };
    // Were it this clock that is behind, the runs on either side would be about as far away.
    let pause_ms = time_of(start_key) - time_of(*last_behind);
    if time_of(*first_ahead) - time_of(start_key) < MIN_LEAP_MS.max(10 * pause_ms) {
        return Ok(());
    }
    for ((run_key, _), distance) in ahead.iter().zip(1..) {
        defer!(db, diesel::update(runs::table.find(run_key)).set(runs::order_key.eq(start_key - distance)))?;
        let of_run = checkpoints::table.filter(checkpoints::job_key.eq(key).and(checkpoints::run_key.eq(run_key)));
        defer!(db, diesel::update(of_run).set(checkpoints::order_key.eq(start_key - distance)))?;
    }
    summaries::renew(db, key)
}
