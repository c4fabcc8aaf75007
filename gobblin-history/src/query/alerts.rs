//! What mail needs of history: a job's past, and a record of what was sent, so that it goes once.

use std::sync::Arc;
use std::time::Duration;

use diesel::prelude::*;
use gobblin_core::alerts::{
    AlertKey, AlertStore, BACKFILL, Claim, Figures, JobHistory, Listing, NOTIFICATION, RECOVERY, SendOutcome,
    StoreResult, USUAL_RUNS, WorkerListing,
};
use gobblin_core::model::{RunRecord, State, StepAttempt, TaskRecord};

use crate::db::error::HistoryError;
use crate::db::rows::{job_key, ordinal_of, signed, unsigned};
use crate::db::runs::lock_job;
use crate::db::schema::{alerts, runs, tasks};
use crate::db::store::Store;
use crate::db::tasks::{WholeTask, whole_tasks};
use crate::db::{Db, Result, defer, run};
use crate::ingest::retries;
use crate::ingest::summaries::CLOCK_TOLERANCE_MS;
use crate::query::listing::{self, ListedRun, Selection};
use crate::query::order::{RunOrder, WATCH};
use crate::query::read::{RunRef, current_run, runs_with_keys};
use crate::query::tasks::{records_of, unsuccessful};

/// How long a claim stands if its process dies. It outlasts any one talk with a mail server.
const LEASE_MS: i64 = 5 * 60_000;
/// The `sent_ms` of a mail that nobody got. Every release takes it as dealt with, and as too old to
/// start a quiet interval.
const REFUSED_MS: i64 = 0;

/// Up to `limit` tasks in the order of their numbers, of which the successful ones give way.
fn listed_tasks(db: &mut Db, run: &RunRef, limit: usize) -> Result<Vec<Arc<TaskRecord>>> {
    let mut listed = unsuccessful(db, run, limit as u64)?;
    // `COALESCE` keeps planners from the index on states, after which they would have to sort all the run's tasks.
    let is_successful = diesel::dsl::sql::<diesel::sql_types::Bool>("COALESCE(state, '') = 'SUCCESSFUL'");
    let is_good = tasks::run_key.eq(run.key).and(is_successful);
    let version = db.version();
    let most = signed((limit - listed.len()) as u64);
    let rows = run!(db, whole_tasks!(version).filter(is_good).order(tasks::number).limit(most) => load::<WholeTask>)?;
    listed.extend(records_of(db, run, rows)?);
    listed.sort_by_key(|task| task.number);
    Ok(listed)
}

fn past(db: &mut Db, run: &RunRecord) -> Result<JobHistory> {
    let key = job_key(&run.name);
    let order = RunOrder::read(db, Some(key))?;
    let this_run = listing::locate(db, &order, &run.id, run.start_ms)?;
    // Backfills and other runs say nothing of each other.
    let is_backfill = run.settings.backfill;
    let alike = listing::backfill_sql(db, "r", is_backfill);
    let earlier = Selection {
        job_key: Some(key),
        earlier_than: Some(&this_run),
        condition: Some(&alike),
        ..Selection::default()
    };
    let committed = Selection { state: Some(State::Committed), ..earlier.clone() };
    let good = listing::newest(db, &order, &committed, unsigned(USUAL_RUNS))?;
    let failed_since_success = Selection { state: Some(State::Failed), later_than: good.first(), ..earlier };
    let failures = listing::count(db, &order, &failed_since_success)?;
    let sent = alerts::table
        .filter(alerts::job_key.eq(key))
        .filter(alerts::sent_ms.gt(REFUSED_MS))
        .filter(alerts::kind.ne(NOTIFICATION))
        .filter(alerts::kind.like(format!("{BACKFILL}%")).eq(is_backfill));
    let last_kind = run!(db, sent.order(alerts::sent_ms.desc()).select(alerts::kind).limit(1) => load::<String>)?.pop();
    let figures = |run: &ListedRun| Figures { records: run.records, bytes: run.bytes, duration_ms: run.duration_ms };
    Ok(JobHistory {
        failures,
        good: if is_backfill { Vec::new() } else { good.iter().map(figures).collect() },
        has_open_alert: last_kind.is_some_and(|kind| !kind.ends_with(RECOVERY)),
    })
}

/// Makes the alert's row if there is none, and returns its lease and when it was sent.
fn enter(db: &mut Db, alert: &AlertKey, claimed_until_ms: i64) -> Result<(i64, Option<i64>)> {
    let row = (
        alerts::run_id.eq(&*alert.run_id),
        alerts::occasion.eq(alert.occasion),
        alerts::kind.eq(alert.kind),
        alerts::job_key.eq(job_key(&alert.job)),
        alerts::claimed_until_ms.eq(claimed_until_ms),
    );
    run!(db, diesel::insert_into(alerts::table).values(row).on_conflict_do_nothing() => execute)?;
    let this = alerts::table.find((&*alert.run_id, alert.occasion));
    run!(db, diesel::update(this).set(alerts::kind.eq(alerts::kind)) => execute)?;
    run!(db, this.select((alerts::claimed_until_ms, alerts::sent_ms)) => get_result::<(i64, Option<i64>)>)
}

fn claim(db: &mut Db, alert: &AlertKey, quiet: Duration) -> Result<Claim> {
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
        .filter(alerts::kind.eq(alert.kind))
        .filter(is_recent.or(is_being_sent));
    if !quiet.is_zero() && run!(db, alike.count() => get_result::<i64>)? > 0 {
        return Ok(Claim::Quiet);
    }
    let lease = (alerts::kind.eq(alert.kind), alerts::claimed_until_ms.eq(now_ms + LEASE_MS));
    run!(db, diesel::update(alerts::table.find((&*alert.run_id, alert.occasion))).set(lease) => execute)?;
    Ok(Claim::Granted)
}

/// Dates a job's earlier mail before `now_ms`, whichever clock is wrong, as the last mail says if an alert is open.
fn move_future_mail_back(db: &mut Db, job_key: i64, now_ms: i64) -> Result<()> {
    let future = alerts::job_key.eq(job_key).and(alerts::sent_ms.gt(now_ms + CLOCK_TOLERANCE_MS));
    defer!(db, diesel::update(alerts::table.filter(future)).set(alerts::sent_ms.eq(now_ms - 1)))
}

impl AlertStore for Store {
    fn has_ending(&mut self, run_id: &str) -> StoreResult<bool> {
        let ended = runs::table.filter(runs::id.eq(run_id)).filter(runs::state.ne(State::Running.as_str()));
        Ok(self.call(|db| run!(db, ended.count() => get_result::<i64>))? > 0)
    }

    fn listing(&mut self, run_id: &str, limit: usize) -> StoreResult<Option<Listing>> {
        Ok(self.call(|db| {
            let Some(run) = current_run(db, run_id)? else { return Ok(None) };
            let tasks = listed_tasks(db, &run, limit)?;
            Ok(Some((run.record, tasks)))
        })?)
    }

    fn past(&mut self, run: &RunRecord) -> StoreResult<JobHistory> {
        Ok(self.call(|db| past(db, run))?)
    }

    fn workers(&mut self, run_id: &str, retries: &[StepAttempt], limit: usize) -> StoreResult<WorkerListing> {
        if !retries.is_empty() {
            self.call(|db| db.transaction(|db| retries::apply_to_run(db, run_id, retries)))?;
        }
        // Most runs under `exec` have none, and one round trip tells.
        if self.run(run_id)?.is_none_or(|run| run.sharing.is_none()) {
            return Ok(Default::default());
        }
        let Some((run, mut tasks)) = self.listing(run_id, limit)? else { return Ok(Default::default()) };
        tasks.retain(|task| ordinal_of(signed(task.number)) > 0);
        Ok((run.sharing.as_ref().map(|sharing| sharing.workers.clone()).unwrap_or_default(), tasks))
    }

    fn claim(&mut self, alert: &AlertKey, quiet: Duration) -> StoreResult<Claim> {
        Ok(self.call(|db| db.transaction(|db| claim(db, alert, quiet)))?)
    }

    fn settle(&mut self, alert: &AlertKey, outcome: SendOutcome) -> StoreResult<()> {
        Ok(self.call(|db| {
            db.transaction(|db| {
                let (_, sent_before_ms) = enter(db, alert, 0)?;
                let sent_ms = match outcome {
                    SendOutcome::Delivered => {
                        let now_ms = db.now()?;
                        move_future_mail_back(db, job_key(&alert.job), now_ms)?;
                        Some(now_ms)
                    }
                    SendOutcome::Refused => sent_before_ms.or(Some(REFUSED_MS)),
                    SendOutcome::NotSent => sent_before_ms,
                };
                let settled = (alerts::claimed_until_ms.eq(0), alerts::sent_ms.eq(sent_ms));
                run!(db, diesel::update(alerts::table.find((&*alert.run_id, alert.occasion))).set(settled) => execute)
                    .map(drop)
            })
        })?)
    }

    fn close(&mut self) {
        self.close();
    }
}

impl Store {
    /// The database's clock, in epoch milliseconds.
    pub fn now_ms(&mut self) -> Result<i64, HistoryError> {
        self.call(Db::now)
    }

    /// The runs with an outcome that their own process has not mailed.
    pub fn mail_due(&mut self) -> Result<Vec<Arc<RunRecord>>, HistoryError> {
        let mut due = self.call(|db| {
            let keys = run!(db, runs::table.filter(runs::mail_due.eq(true)).select(runs::run_key) => load::<i64>)?;
            // At the earliest time nothing is overdue, so each run is as it is stored.
            runs_with_keys(db, i64::MIN, &keys)
        })?;
        // With `ORDER BY`, SQLite would go through every run in the order of their starts.
        due.sort_by_key(|run| run.record.start_ms);
        Ok(due.into_iter().map(|run| run.record).collect())
    }

    /// Notes that the run's mail is dealt with.
    pub fn mail_done(&mut self, id: &str) -> Result<(), HistoryError> {
        self.call(|db| {
            run!(db, diesel::update(runs::table.filter(runs::id.eq(id))).set(runs::mail_due.eq(false)) => execute)
                .map(drop)
        })
    }

    /// When this was first asked of `job` and its `last_run`. It stands in for the start of a run that there has not
    /// been, or that is dated in the future.
    pub fn expected_since(&mut self, job: &str, last_run: Option<&RunRecord>) -> Result<i64, HistoryError> {
        let run_id = match last_run {
            Some(run) => run.id.clone(),
            None => gobblin_core::model::ids::no_run_id(job).into(),
        };
        let alert = AlertKey { job: job.into(), run_id, occasion: WATCH, kind: WATCH };
        self.call(|db| {
            let now_ms = db.now()?;
            let (since_ms, _) = enter(db, &alert, now_ms)?;
            if since_ms <= now_ms + CLOCK_TOLERANCE_MS {
                return Ok(since_ms);
            }
            // It was first asked under a clock that was ahead.
            let watch = alerts::table.find((&*alert.run_id, WATCH));
            run!(db, diesel::update(watch).set(alerts::claimed_until_ms.eq(now_ms)) => execute)?;
            Ok(now_ms)
        })
    }
}
