//! The record of what has been mailed, so that each mail goes once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use diesel::prelude::*;
use gobblin_alerts::BACKFILL;
use gobblin_alerts::mail::{Claim, MailKey, MailRecord, NOTIFICATION, RECOVERY, SendOutcome};
use gobblin_core::model::RunRecord;

use crate::db::error::HistoryError;
use crate::db::order::CLOCK_TOLERANCE_MS;
use crate::db::rows::{StoredRun, WholeRun};
use crate::db::rows::{job_key, signed};
use crate::db::runs::lock_job;
use crate::db::runs::whole_runs;
use crate::db::schema::{alerts, runs};
use crate::db::store::Store;
use crate::db::{Db, Result, defer, run};

/// How long a claim stands if its process dies. It outlasts any one talk with a mail server.
const LEASE_MS: i64 = 5 * 60_000;
/// The `sent_ms` of a mail that nobody got. It counts as dealt with, and as too old to
/// start a quiet interval.
const REFUSED_MS: i64 = 0;
/// The `claimed_until_ms` of an unsent mail that says why it is unsent. Neither is a claim.
const SNOOZED_MS: i64 = -1;
const NOT_SENT_MS: i64 = -2;

pub(super) fn owes_recovery(db: &mut Db, job: &str, is_backfill: bool) -> Result<bool> {
    let sent = alerts::table
        .filter(alerts::job_key.eq(job_key(job)))
        .filter(alerts::sent_ms.gt(REFUSED_MS))
        .filter(alerts::kind.ne(NOTIFICATION))
        .filter(alerts::kind.like(format!("{BACKFILL}%")).eq(is_backfill));
    let last_kind = run!(db, sent.order(alerts::sent_ms.desc()).select(alerts::kind).limit(1) => load::<String>)?.pop();
    Ok(last_kind.is_some_and(|kind| !kind.ends_with(RECOVERY)))
}

pub(super) fn records(db: &mut Db, run_ids: &[Arc<str>]) -> Result<HashMap<String, Vec<MailRecord>>> {
    let mut records = HashMap::<_, Vec<_>>::new();
    for ids in run_ids.chunks(2000) {
        let of_runs = alerts::table.filter(alerts::run_id.eq_any(ids.iter().map(|id| &**id)));
        let columns = (alerts::run_id, alerts::occasion, alerts::kind, alerts::claimed_until_ms, alerts::sent_ms);
        let rows = run!(db, of_runs.clone().select(columns) => load::<(String, String, String, i64, Option<i64>)>)?;
        for (run_id, occasion, kind, claimed_until_ms, sent_ms) in rows {
            let outcome = match (sent_ms, claimed_until_ms) {
                (Some(REFUSED_MS), _) => Some(SendOutcome::Refused),
                (Some(_), _) => Some(SendOutcome::Delivered),
                (None, SNOOZED_MS) => Some(SendOutcome::Snoozed),
                (None, NOT_SENT_MS) => Some(SendOutcome::NotSent),
                (None, _) => None,
            };
            let sent_ms = sent_ms.filter(|sent_ms| *sent_ms != REFUSED_MS);
            records.entry(run_id).or_default().push(MailRecord { occasion, kind, outcome, sent_ms });
        }
    }
    Ok(records)
}

/// Makes the alert's row if there is none, and returns its lease and when it was sent.
pub(super) fn enter(db: &mut Db, alert: &MailKey, claimed_until_ms: i64) -> Result<(i64, Option<i64>)> {
    let row = (
        alerts::run_id.eq(&*alert.run_id),
        alerts::occasion.eq(&*alert.occasion),
        alerts::kind.eq(&*alert.kind),
        alerts::job_key.eq(job_key(&alert.job)),
        alerts::claimed_until_ms.eq(claimed_until_ms),
    );
    run!(db, diesel::insert_into(alerts::table).values(row).on_conflict_do_nothing() => execute)?;
    let this = alerts::table.find((&*alert.run_id, &*alert.occasion));
    run!(db, diesel::update(this).set(alerts::kind.eq(alerts::kind)) => execute)?;
    run!(db, this.select((alerts::claimed_until_ms, alerts::sent_ms)) => get_result::<(i64, Option<i64>)>)
}

pub(super) fn claim(db: &mut Db, alert: &MailKey, quiet: Duration) -> Result<Claim> {
    let key = job_key(&alert.job);
    let now_ms = db.now()?;
    // The job's lock keeps two runs that fail at once from both finding it quiet.
    lock_job(db, key)?;
    // SQLite's times are by each writer's own clock, and what one that was ahead wrote must hold nothing back.
    let horizon_ms = now_ms + CLOCK_TOLERANCE_MS;
    let leased = now_ms + 1..=horizon_ms + LEASE_MS;
    match enter(db, alert, 0)? {
        (_, Some(_)) => return Ok(Claim::Sent),
        (claimed_until_ms, _) if leased.contains(&claimed_until_ms) => return Ok(Claim::Held),
        _ => {}
    }
    let is_recent = alerts::sent_ms.between(now_ms - signed(quiet.as_millis() as u64) + 1, horizon_ms);
    let is_being_sent = alerts::sent_ms.is_null().and(alerts::claimed_until_ms.between(leased.start(), leased.end()));
    let alike = alerts::table
        .filter(alerts::job_key.eq(key))
        .filter(alerts::kind.eq(&*alert.kind))
        .filter(is_recent.or(is_being_sent));
    if !quiet.is_zero() && run!(db, alike.count() => get_result::<i64>)? > 0 {
        return Ok(Claim::Quiet);
    }
    let lease = (alerts::kind.eq(&*alert.kind), alerts::claimed_until_ms.eq(now_ms + LEASE_MS));
    run!(db, diesel::update(alerts::table.find((&*alert.run_id, &*alert.occasion))).set(lease) => execute)?;
    Ok(Claim::Granted)
}

/// Dates a job's earlier mail before `now_ms`, whichever clock is wrong, as the last mail says if an alert is open.
fn move_future_mail_back(db: &mut Db, job_key: i64, now_ms: i64) -> Result<()> {
    let future = alerts::job_key.eq(job_key).and(alerts::sent_ms.gt(now_ms + CLOCK_TOLERANCE_MS));
    defer!(db, diesel::update(alerts::table.filter(future)).set(alerts::sent_ms.eq(now_ms - 1)))
}

pub(super) fn settle(db: &mut Db, alert: &MailKey, outcome: SendOutcome) -> Result<()> {
    let (_, sent_before_ms) = enter(db, alert, 0)?;
    let (claimed_until_ms, sent_ms) = match outcome {
        SendOutcome::Delivered => {
            let now_ms = db.now()?;
            move_future_mail_back(db, job_key(&alert.job), now_ms)?;
            (0, Some(now_ms))
        }
        SendOutcome::Refused => (0, sent_before_ms.or(Some(REFUSED_MS))),
        SendOutcome::NotSent => (NOT_SENT_MS, sent_before_ms),
        SendOutcome::Snoozed => (SNOOZED_MS, sent_before_ms),
    };
    let settled = (alerts::claimed_until_ms.eq(claimed_until_ms), alerts::sent_ms.eq(sent_ms));
    defer!(db, diesel::update(alerts::table.find((&*alert.run_id, &*alert.occasion))).set(settled))
}

pub(super) fn forget_refused(db: &mut Db, run_id: &str) -> Result<()> {
    let refused = alerts::table.filter(alerts::run_id.eq(run_id)).filter(alerts::sent_ms.eq(REFUSED_MS));
    defer!(db, diesel::update(refused).set((alerts::sent_ms.eq(None::<i64>), alerts::claimed_until_ms.eq(NOT_SENT_MS))))
}

impl Store {
    /// The database's clock, in epoch milliseconds.
    pub fn now_ms(&mut self) -> Result<i64, HistoryError> {
        self.call(Db::now)
    }

    /// The runs with an outcome that their own process has not mailed.
    pub fn mail_due(&mut self) -> Result<Vec<Arc<RunRecord>>, HistoryError> {
        let mut due = self.call(|db| {
            let rows = run!(db, whole_runs!().filter(runs::mail_due.eq(true)) => load::<WholeRun>)?;
            rows.into_iter().map(StoredRun::read).collect::<Result<Vec<_>>>()
        })?;
        // With `ORDER BY`, SQLite would go through every run in the order of their starts.
        due.sort_by_key(|run| run.record.start_ms);
        Ok(due.into_iter().map(|run| Arc::new(run.record)).collect())
    }

    /// Notes that the run's mail is dealt with.
    pub fn mail_done(&mut self, id: &str) -> Result<(), HistoryError> {
        self.call(|db| {
            run!(db, diesel::update(runs::table.filter(runs::id.eq(id))).set(runs::mail_due.eq(false)) => execute)
                .map(drop)
        })
    }
}
