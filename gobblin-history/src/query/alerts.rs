//! What mail needs of history: a job's past, and a record of what was sent, so that it goes once.

use std::sync::Arc;
use std::time::Duration;

use diesel::prelude::*;
use gobblin_core::alerts::{
    AlertKey, AlertStore, Answer, Claim, Figures, JobHistory, Listing, NOTIFICATION, RECOVERY, USUAL_RUNS,
    WorkerListing,
};
use gobblin_core::model::{RunRecord, State, TaskRecord};

use crate::db::error::HistoryError;
use crate::db::rows::{RunRow, StoredRun, TaskRow, job_key, ordinal_of, signed, unsigned};
use crate::db::runs::{lock_job, whole_runs};
use crate::db::schema::{alerts, runs, tasks};
use crate::db::store::Store;
use crate::db::{Db, Result, run};
use crate::query::read::{TaskOrder, current_run, list_tasks, records_of};

/// How long a claim stands if its process dies. It outlasts any one talk with a mail server.
const LEASE_MS: i64 = 5 * 60_000;
/// The occasion and the kind of the row that says since when a job without runs is expected.
const WATCH: &str = "watch";

/// Up to `limit` tasks in the order of their numbers, of which the successful ones give way.
fn telling_tasks(db: &mut Db, run: &StoredRun, limit: usize) -> Result<Vec<Arc<TaskRecord>>> {
    let mut listed = list_tasks(db, run, TaskOrder::Trouble, limit as u64)?;
    let good = tasks::table.filter(tasks::run_key.eq(run.key)).filter(tasks::state.eq(State::Successful.as_str()));
    let rows = run!(db, good.order(tasks::number).limit(signed((limit - listed.len()) as u64)) => load::<TaskRow>)?;
    listed.extend(records_of(db, run, rows)?);
    listed.sort_by_key(|task| task.number);
    Ok(listed)
}

fn past(db: &mut Db, run: &RunRecord) -> Result<JobHistory> {
    let (key, now_ms) = (job_key(&run.name), db.now()?);
    let earlier =
        runs::table.filter(runs::job_key.eq(key)).filter(runs::start_ms.le(run.start_ms)).filter(runs::id.ne(&*run.id));
    let committed =
        earlier.filter(runs::state.eq(State::Committed.as_str())).order(runs::start_ms.desc()).limit(USUAL_RUNS);
    let columns = (runs::start_ms, runs::records, runs::bytes, runs::duration_ms);
    let good = run!(db, committed.select(columns) => load::<(i64, i64, i64, i64)>)?;
    let since_success = earlier.filter(runs::start_ms.ge(good.first().map_or(i64::MIN, |(start_ms, ..)| *start_ms)));
    let failed = since_success.filter(runs::state.eq(State::Failed.as_str()).or(runs::deadline_ms.lt(now_ms)));
    let failures = run!(db, failed.count() => get_result::<i64>)?;
    let sent = alerts::table
        .filter(alerts::job_key.eq(key))
        .filter(alerts::sent_ms.is_not_null())
        .filter(alerts::kind.ne(NOTIFICATION));
    let last_kind = run!(db, sent.order(alerts::sent_ms.desc()).select(alerts::kind).limit(1) => load::<String>)?.pop();
    let figures = |(_, records, bytes, duration_ms)| Figures {
        records: unsigned(records),
        bytes: unsigned(bytes),
        duration_ms: unsigned(duration_ms),
    };
    Ok(JobHistory {
        failures: unsigned(failures),
        good: good.into_iter().map(figures).collect(),
        has_open_alert: last_kind.is_some_and(|kind| kind != RECOVERY),
    })
}

/// Makes the ticket's row if there is none, and returns its lease and when it was sent.
fn enter(db: &mut Db, ticket: &AlertKey, claimed_until_ms: i64) -> Result<(i64, Option<i64>)> {
    let row = (
        alerts::run_id.eq(&*ticket.run_id),
        alerts::occasion.eq(ticket.occasion),
        alerts::kind.eq(ticket.kind),
        alerts::job_key.eq(job_key(&ticket.job)),
        alerts::claimed_until_ms.eq(claimed_until_ms),
    );
    run!(db, diesel::insert_into(alerts::table).values(row).on_conflict_do_nothing() => execute)?;
    let this = alerts::table.find((&*ticket.run_id, ticket.occasion));
    run!(db, diesel::update(this).set(alerts::kind.eq(alerts::kind)) => execute)?;
    run!(db, this.select((alerts::claimed_until_ms, alerts::sent_ms)) => get_result::<(i64, Option<i64>)>)
}

fn claim(db: &mut Db, ticket: &AlertKey, quiet: Duration) -> Result<Claim> {
    let (key, now_ms) = (job_key(&ticket.job), db.now()?);
    // The job's lock keeps two runs that fail at once from both finding it quiet.
    lock_job(db, key)?;
    match enter(db, ticket, 0)? {
        (_, Some(_)) => return Ok(Claim::Sent),
        (claimed_until_ms, _) if claimed_until_ms > now_ms => return Ok(Claim::Held),
        _ => {}
    }
    let is_recent = alerts::sent_ms.gt(now_ms - signed(quiet.as_millis() as u64));
    let is_being_sent = alerts::sent_ms.is_null().and(alerts::claimed_until_ms.gt(now_ms));
    let alike = alerts::table
        .filter(alerts::job_key.eq(key))
        .filter(alerts::kind.eq(ticket.kind))
        .filter(is_recent.or(is_being_sent));
    if !quiet.is_zero() && run!(db, alike.count() => get_result::<i64>)? > 0 {
        return Ok(Claim::Quiet);
    }
    let lease = (alerts::kind.eq(ticket.kind), alerts::claimed_until_ms.eq(now_ms + LEASE_MS));
    run!(db, diesel::update(alerts::table.find((&*ticket.run_id, ticket.occasion))).set(lease) => execute)?;
    Ok(Claim::Granted)
}

impl AlertStore for Store {
    fn has_ending(&mut self, run_id: &str) -> Answer<bool> {
        let ended = runs::table.filter(runs::id.eq(run_id)).filter(runs::state.ne(State::Running.as_str()));
        Ok(self.call(|db| run!(db, ended.count() => get_result::<i64>))? > 0)
    }

    fn listing(&mut self, run_id: &str, limit: usize) -> Answer<Option<Listing>> {
        Ok(self.call(|db| {
            let Some(run) = current_run(db, run_id)? else { return Ok(None) };
            let tasks = telling_tasks(db, &run, limit)?;
            Ok(Some((Arc::new(run.record), tasks)))
        })?)
    }

    fn past(&mut self, run: &RunRecord) -> Answer<JobHistory> {
        Ok(self.call(|db| past(db, run))?)
    }

    fn workers(&mut self, run_id: &str, limit: usize) -> Answer<WorkerListing> {
        let Some((run, mut tasks)) = self.listing(run_id, limit)? else { return Ok(Default::default()) };
        tasks.retain(|task| ordinal_of(signed(task.number)) > 0);
        Ok((run.sharing.as_ref().map(|sharing| sharing.workers.clone()).unwrap_or_default(), tasks))
    }

    fn claim(&mut self, ticket: &AlertKey, quiet: Duration) -> Answer<Claim> {
        Ok(self.call(|db| db.transaction(|db| claim(db, ticket, quiet)))?)
    }

    fn settle(&mut self, ticket: &AlertKey, is_sent: bool) -> Answer<()> {
        Ok(self.call(|db| {
            db.transaction(|db| {
                let sent_ms = enter(db, ticket, 0)?.1.or(is_sent.then_some(db.now()?));
                let settled = (alerts::claimed_until_ms.eq(0), alerts::sent_ms.eq(sent_ms));
                run!(db, diesel::update(alerts::table.find((&*ticket.run_id, ticket.occasion))).set(settled) => execute)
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
    pub fn now_ms(&mut self) -> std::result::Result<i64, HistoryError> {
        self.call(Db::now)
    }

    /// The runs with an outcome that their own process has not mailed.
    pub fn mail_due(&mut self) -> std::result::Result<Vec<Arc<RunRecord>>, HistoryError> {
        let due = self.call(
            |db| run!(db, whole_runs!().filter(runs::mail_due.eq(true)).order(runs::start_ms) => load::<(i64, RunRow)>),
        )?;
        Ok(due.into_iter().map(|row| Arc::new(StoredRun::from(row).record)).collect())
    }

    /// Notes that the run's mail is dealt with.
    pub fn mail_done(&mut self, id: &str) -> std::result::Result<(), HistoryError> {
        self.call(|db| {
            run!(db, diesel::update(runs::table.filter(runs::id.eq(id))).set(runs::mail_due.eq(false)) => execute)
                .map(drop)
        })
    }

    /// When this was first asked of `job`, which has no run to measure from.
    pub fn expected_since(&mut self, job: &str) -> std::result::Result<i64, HistoryError> {
        let ticket = AlertKey {
            job: job.into(),
            run_id: gobblin_core::model::ids::no_run_id(job).into(),
            occasion: WATCH,
            kind: WATCH,
        };
        self.call(|db| {
            let now_ms = db.now()?;
            Ok(enter(db, &ticket, now_ms)?.0)
        })
    }
}
