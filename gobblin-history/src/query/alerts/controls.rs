//! Snoozes and retirements, and the times by which `gobblin check` waits for jobs.

use std::collections::HashMap;
use std::time::Duration;

use diesel::prelude::*;
use gobblin_alerts::JobFacts;
use gobblin_alerts::mail::MailKey;
use gobblin_core::model::ids;

use super::mail::enter;
use crate::db::error::HistoryError;
use crate::db::order::CLOCK_TOLERANCE_MS;
use crate::db::rows::{job_key, signed};
use crate::db::schema::{alerts, checks, job_controls};
use crate::db::store::Store;
use crate::db::{Db, Result, defer, run};
use crate::query::order::WATCH;

/// `gobblin check` has not run lately if it has been silent for this long, and for three of its own intervals.
const SILENCE_MS: i64 = 15 * 60_000;
/// A longer gap between two checks was an outage, and not their interval.
const MAX_INTERVAL_MS: i64 = 25 * 3_600_000;

/// When `gobblin check` last ran.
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

#[derive(Queryable)]
pub(super) struct Controls {
    pub job_name: String,
    snoozed_until_ms: Option<i64>,
    retired_after_ms: Option<i64>,
}

impl Controls {
    pub fn apply(&self, job: &mut JobFacts) {
        job.snoozed_until_ms = self.snoozed_until_ms;
        job.retired_after_ms = self.retired_after_ms;
    }
}

/// The controls of one job, or of all.
pub(super) fn read(db: &mut Db, key: Option<i64>) -> Result<Vec<Controls>> {
    use job_controls::{job_key, job_name, retired_after_ms, snoozed_until_ms, table};
    let keys = job_key.between(key.unwrap_or(i64::MIN), key.unwrap_or(i64::MAX));
    let wanted = table.filter(keys).select((job_name, snoozed_until_ms, retired_after_ms));
    run!(db, wanted => load::<Controls>)
}

/// Tells each job that has a schedule and has never run since when it has been awaited.
pub(super) fn read_waits(db: &mut Db, jobs: &mut [&mut JobFacts]) -> Result<()> {
    let awaited = jobs.iter_mut().filter(|job| job.rules.expected.is_some() && job.last_regular().is_none());
    let mut awaited: HashMap<_, _> = awaited.map(|job| (ids::no_run_id(&job.name), job)).collect();
    let ids: Vec<_> = awaited.keys().cloned().collect();
    for ids in ids.chunks(2000) {
        let waits = alerts::table.filter(alerts::run_id.eq_any(ids)).filter(alerts::occasion.eq(WATCH));
        let waits = waits.select((alerts::run_id, alerts::claimed_until_ms));
        for (id, since_ms) in run!(db, waits.clone() => load::<(String, i64)>)? {
            if let Some(job) = awaited.get_mut(&id) {
                job.awaited_since_ms = Some(since_ms).filter(|since_ms| *since_ms <= job.now_ms + CLOCK_TOLERANCE_MS);
            }
        }
    }
    Ok(())
}

pub(super) fn last_check(db: &mut Db) -> Result<Option<LastCheck>> {
    let times = checks::table.select((checks::last_ms, checks::previous_ms));
    Ok(run!(db, times => load::<LastCheck>)?.pop())
}

/// Makes the job's row if there is none.
fn enter_job(db: &mut Db, job: &str) -> Result<()> {
    let row = (job_controls::job_key.eq(job_key(job)), job_controls::job_name.eq(job));
    defer!(db, diesel::insert_into(job_controls::table).values(row).on_conflict_do_nothing())
}

impl Store {
    /// Holds a job's messages for so long from now, or no longer. Returns the end, in epoch milliseconds.
    pub fn snooze(&mut self, job: &str, length: Option<Duration>) -> Result<Option<i64>, HistoryError> {
        self.call(|db| {
            enter_job(db, job)?;
            let now_ms = db.now()?;
            let until_ms = length.map(|length| now_ms.saturating_add(signed(length.as_millis() as u64)));
            let row = job_controls::table.find(job_key(job));
            defer!(db, diesel::update(row).set(job_controls::snoozed_until_ms.eq(until_ms)))?;
            Ok(until_ms)
        })
    }

    /// Stops waiting for `job`, and gives up its alerts, until it runs again.
    pub fn retire(&mut self, job: &JobFacts) -> Result<(), HistoryError> {
        let last_start_ms = job.runs.first().map_or(-1, |run| run.start_ms);
        self.call(|db| {
            enter_job(db, &job.name)?;
            let row = job_controls::table.find(job_key(&job.name));
            defer!(db, diesel::update(row).set(job_controls::retired_after_ms.eq(last_start_ms)))
        })
    }

    /// When `gobblin check` last ran.
    pub fn last_check(&mut self) -> Result<Option<LastCheck>, HistoryError> {
        self.call(last_check)
    }

    /// Notes that `gobblin check` has run.
    pub fn note_check(&mut self) -> Result<(), HistoryError> {
        self.call(|db| {
            let now_ms = db.now()?;
            let previous_ms = last_check(db)?.map_or(now_ms, |check| check.last_ms);
            let times = (checks::last_ms.eq(now_ms), checks::previous_ms.eq(previous_ms));
            defer!(db, diesel::insert_into(checks::table).values((checks::id.eq(1), times)).on_conflict_do_nothing())?;
            defer!(db, diesel::update(checks::table).set(times))
        })
    }

    /// Notes the time, for a job that [has no sure start](JobFacts::has_no_sure_start). One that is noted already stays.
    pub fn begin_to_wait(&mut self, job: &JobFacts) -> Result<(), HistoryError> {
        let run_id = match job.last_regular() {
            Some(run) => run.id.clone(),
            None if job.awaited_since_ms.is_none() => ids::no_run_id(&job.name).into(),
            None => return Ok(()),
        };
        let key = MailKey { job: job.name.clone(), run_id, occasion: WATCH.into(), kind: WATCH.into() };
        self.call(|db| {
            let (since_ms, _) = enter(db, &key, job.now_ms)?;
            if since_ms <= job.now_ms + CLOCK_TOLERANCE_MS {
                return Ok(());
            }
            // It was noted under a clock that was ahead.
            let watch = alerts::table.find((&*key.run_id, WATCH));
            defer!(db, diesel::update(watch).set(alerts::claimed_until_ms.eq(job.now_ms)))
        })
    }
}
