//! Gives each job the rows of its alerts. Version 2 worked them out from runs, and stored only who had been told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Nullable, Text};
use gobblin_alerts::released::{self, MailKey, MailOutcome, MailRecord, StoredJob};
use gobblin_core::model::JobId;

use crate::db::alerts::{JobRequests, LockedJob, PlacedRun, placed_runs, read_timed};
use crate::db::rows::{job_key, unsigned};
use crate::db::schema::runs;
use crate::db::{Db, Result, request, run};

const JOBS_AT_ONCE: usize = 100;
const FAILURES_LISTED: usize = 20;
/// A baseline and the commit that it judges. A baseline by weekday takes more, at the job's next run.
const COMMITS_LISTED: usize = 11;
const MAILS_LISTED: usize = 100;

#[derive(QueryableByName)]
struct Job {
    #[diesel(sql_type = BigInt)]
    job_key: i64,
    #[diesel(sql_type = Text)]
    name: String,
}

#[derive(QueryableByName)]
struct Number {
    #[diesel(sql_type = BigInt)]
    n: i64,
}

#[derive(QueryableByName)]
struct Mail {
    #[diesel(sql_type = Text)]
    run_id: String,
    #[diesel(sql_type = Text)]
    occasion: String,
    #[diesel(sql_type = Text)]
    kind: String,
    #[diesel(sql_type = BigInt)]
    claimed_until_ms: i64,
    #[diesel(sql_type = Nullable<BigInt>)]
    sent_ms: Option<i64>,
}

#[derive(QueryableByName)]
struct Controls {
    #[diesel(sql_type = Nullable<BigInt>)]
    snoozed_until_ms: Option<i64>,
    #[diesel(sql_type = Nullable<BigInt>)]
    retired_after_ms: Option<i64>,
}

#[derive(QueryableByName)]
struct Ledger {
    #[diesel(sql_type = Text)]
    channel: String,
    #[diesel(sql_type = Text)]
    ledger: String,
}

#[derive(QueryableByName)]
struct RunId {
    #[diesel(sql_type = Text)]
    id: String,
}

/// The next jobs in `source`, which has the columns `job_key` and `name`, that have no rows yet.
fn next_jobs(db: &mut Db, source: &str) -> Result<Vec<Job>> {
    let sql = format!(
        "SELECT s.job_key, s.name FROM ({source}) AS s \
         WHERE NOT EXISTS (SELECT 1 FROM gobblin_otel_alert_jobs a WHERE a.job_key = s.job_key) LIMIT {JOBS_AT_ONCE}"
    );
    run!(db, diesel::sql_query(&sql) => load::<Job>)
}

fn lock(db: &mut Db, jobs: Vec<Job>) -> Result<BTreeMap<i64, LockedJob>> {
    JobRequests::queue(db, jobs.into_iter().map(|job| (job.job_key, job.name.as_str().into())).collect())?.receive(db)
}

/// Converts the next jobs. Returns whether there may be more.
pub(super) fn convert(db: &mut Db) -> Result<bool> {
    // It is the first of the old tables to go, once all jobs are converted.
    if !db.has("gobblin_otel_ledgers", false)? {
        return Ok(false);
    }
    let named = "SELECT job_key, name FROM gobblin_otel_jobs UNION SELECT job_key, job_name FROM gobblin_otel_ledgers \
                 UNION SELECT job_key, job_name FROM gobblin_otel_job_controls";
    let mut jobs = next_jobs(db, named)?;
    let has_more = !jobs.is_empty();
    if !has_more {
        jobs = awaited_jobs(db)?;
    }
    if jobs.is_empty() {
        return Ok(false);
    }
    let mut jobs = lock(db, jobs)?;
    let stored = read_runs(db, &jobs, "start_ms")?;
    let mut requests = Vec::new();
    for key in jobs.keys() {
        let of_job = format!("WHERE job_key = {key}");
        let mails = format!(
            "SELECT run_id, occasion, kind, claimed_until_ms, sent_ms FROM gobblin_otel_alerts {of_job} \
             ORDER BY COALESCE(sent_ms, {}) DESC LIMIT {MAILS_LISTED}",
            i64::MAX
        );
        let controls = format!("SELECT snoozed_until_ms, retired_after_ms FROM gobblin_otel_job_controls {of_job}");
        let ledgers = format!("SELECT channel, ledger FROM gobblin_otel_ledgers {of_job}");
        requests.push((
            request!(db, diesel::sql_query(&mails) => Mail)?,
            request!(db, diesel::sql_query(&controls) => Controls)?,
            request!(db, diesel::sql_query(&ledgers) => Ledger)?,
        ));
    }
    let unmailed =
        run!(db, diesel::sql_query("SELECT id FROM gobblin_otel_runs WHERE mail_due = TRUE") => load::<RunId>)?;
    let unmailed: Vec<Arc<str>> = unmailed.into_iter().map(|run| run.id.into()).collect();
    for ((locked, mut stored), (mails, controls, ledgers)) in jobs.values_mut().zip(stored).zip(requests) {
        let job = &mut locked.job;
        for mail in db.rows(mails)? {
            if mail.occasion == "watch" {
                stored.awaited_since_ms = Some(mail.claimed_until_ms);
            } else {
                stored.mails.push(mail_record(&job.name, mail));
            }
        }
        if let Some(controls) = db.rows(controls)?.pop() {
            (stored.snoozed_until_ms, stored.retired_after_ms) = (controls.snoozed_until_ms, controls.retired_after_ms);
        }
        stored.unmailed.clone_from(&unmailed);
        stored.convert(job);
        for Ledger { channel, ledger } in db.rows(ledgers)? {
            // Version 2 took a damaged ledger for an empty one.
            if let Ok(rows) = released::ledger(&job.name, &channel, &ledger) {
                job.merge(&rows, &channel);
            }
        }
    }
    jobs.values().try_for_each(|locked| locked.save(db))?;
    Ok(has_more)
}

/// The jobs that `gobblin check` was waiting for. Only an id has the name, and only if that is a plain one.
fn awaited_jobs(db: &mut Db) -> Result<Vec<Job>> {
    let sql = "SELECT w.job_key, SUBSTR(w.run_id, 5) AS name FROM gobblin_otel_alerts w WHERE w.occasion = 'watch' \
               AND NOT EXISTS (SELECT 1 FROM gobblin_otel_alert_jobs a WHERE a.job_key = w.job_key)";
    let mut jobs = run!(db, diesel::sql_query(sql) => load::<Job>)?;
    jobs.retain(|job| job_key(&job.name.as_str().into()) == job.job_key);
    Ok(jobs)
}

fn mail_record(job: &JobId, Mail { run_id, occasion, kind, claimed_until_ms, sent_ms }: Mail) -> MailRecord {
    let outcome = match (sent_ms, claimed_until_ms) {
        (Some(0), _) => MailOutcome::Refused,
        (Some(time_ms), _) => MailOutcome::Delivered { time_ms },
        (None, -1) => MailOutcome::Snoozed,
        (None, _) => MailOutcome::Unsent,
    };
    MailRecord { key: MailKey { job: job.clone(), run_id: run_id.into(), occasion, kind }, outcome }
}

/// For each job, the runs that decide its alerts. An index must give a job's runs by the column `order`.
fn read_runs(db: &mut Db, jobs: &BTreeMap<i64, LockedJob>, order: &str) -> Result<Vec<StoredJob>> {
    let mut requests = Vec::new();
    for key in jobs.keys() {
        let latest = |condition: &str, limit: usize| {
            format!(
                "SELECT run_key AS n FROM gobblin_otel_runs WHERE job_key = {key} AND {condition} ORDER BY {order} DESC LIMIT {limit}"
            )
        };
        let parts = [
            latest("COALESCE(backfill, FALSE) = FALSE", 1),
            latest("state = 'RUNNING'", FAILURES_LISTED),
            latest("state = 'COMMITTED' AND backfill IS NULL", COMMITS_LISTED),
            latest("state = 'FAILED' AND backfill IS NULL", FAILURES_LISTED),
            latest("state = 'COMMITTED' AND backfill = TRUE", 1),
            latest("state = 'FAILED' AND backfill = TRUE", FAILURES_LISTED),
        ];
        let keys = parts.map(|part| format!("SELECT n FROM ({part}) AS part")).join(" UNION ");
        let failures = format!(
            "SELECT COUNT(*) AS n FROM gobblin_otel_runs WHERE job_key = {key} AND state = 'FAILED' AND backfill IS NULL \
             AND {order} > COALESCE((SELECT {order} FROM gobblin_otel_runs WHERE job_key = {key} AND state = 'COMMITTED' \
             AND backfill IS NULL ORDER BY {order} DESC LIMIT 1), {})",
            -i64::MAX
        );
        requests.push((
            request!(db, diesel::sql_query(&keys) => Number)?,
            request!(db, diesel::sql_query(&failures) => Number)?,
        ));
    }
    let mut listed = Vec::new();
    for (keys, failures) in requests {
        let keys: BTreeSet<_> = db.rows(keys)?.into_iter().map(|key| key.n).collect();
        listed.push((keys, unsigned(db.row(failures)?.n)));
    }
    let mut requests = Vec::new();
    for (keys, failures) in &listed {
        requests.push((request!(db, placed_runs!().filter(runs::run_key.eq_any(keys)) => PlacedRun)?, failures));
    }
    let mut stored = Vec::new();
    for (locked, (request, failures)) in jobs.values().zip(requests) {
        let mut rows = db.rows(request)?;
        rows.sort_by_key(|(key, order_key, _)| (*order_key, *key));
        // One damaged run must not keep all others from the upgrade.
        let runs = rows.into_iter().filter_map(|row| read_timed(row, locked.job.now_ms).ok()).collect();
        let unlisted_failures = failures.saturating_sub(FAILURES_LISTED as u64);
        stored.push(StoredJob { runs, unlisted_failures, ..StoredJob::default() });
    }
    Ok(stored)
}

/// Gives the next jobs whose runs were not stored by a pipeline their rows. Returns whether there may be more.
pub(crate) fn derive_missing(db: &mut Db) -> Result<bool> {
    let jobs = next_jobs(db, "SELECT job_key, name FROM gobblin_otel_jobs WHERE labels IS NULL")?;
    let mut jobs = lock(db, jobs)?;
    // A pipeline may have come first.
    jobs.retain(|_, locked| !locked.job.has_run());
    let stored = read_runs(db, &jobs, "order_key")?;
    for (locked, stored) in jobs.values_mut().zip(stored) {
        stored.convert(&mut locked.job);
        locked.save(db)?;
    }
    Ok(!jobs.is_empty())
}
