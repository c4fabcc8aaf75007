//! History as dispatchers, commands and a run's owner use it.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use diesel::prelude::*;
use gobblin_alerts::{
    AlertStore, Change, Delivery, History, JobAlerts, Listing, News, Status, StoreResult, WorkerListing,
};
use gobblin_core::model::{Explanation, JobId, RunRecord, State, StepAttempt, TaskRecord};

use super::survey;
use crate::db::alerts::{JobRequests, read_delivery, status_name};
use crate::db::error::HistoryError;
use crate::db::rows::{ordinal_of, signed};
use crate::db::schema::{deliveries, runs, tasks};
use crate::db::store::Store;
use crate::db::tasks::{TaskRow, whole_tasks};
use crate::db::{Db, Result, request, run};
use crate::ingest::ending;
use crate::query::logs;
use crate::query::read::{RunRef, current_run};
use crate::query::tasks::{records_of, unsuccessful};

/// The messages that were sent within this time are read, to count bursts by.
const SENT_LOOKED_BACK_MS: i64 = 3_600_000;

/// Up to `limit` tasks in the order of their numbers, of which the successful ones give way.
fn listed_tasks(db: &mut Db, run: &RunRef, limit: usize) -> Result<Vec<Arc<TaskRecord>>> {
    let mut listed = unsuccessful(db, run, limit as u64)?;
    // `COALESCE` keeps planners from the index on states, after which they would have to sort all the run's tasks.
    let is_successful = diesel::dsl::sql::<diesel::sql_types::Bool>("COALESCE(state, '') = 'SUCCESSFUL'");
    let is_good = tasks::run_key.eq(run.key).and(is_successful);
    let most = signed((limit - listed.len()) as u64);
    let rows = run!(db, whole_tasks!().filter(is_good).order(tasks::number).limit(most) => load::<TaskRow>)?;
    listed.extend(records_of(db, run, rows)?);
    listed.sort_by_key(|task| task.number);
    Ok(listed)
}

fn in_order(rows: Vec<(String, Option<String>)>) -> Result<Vec<Delivery>> {
    let mut rows: Vec<_> =
        rows.iter().map(|(detail, notice)| read_delivery(detail, notice.as_deref())).collect::<Result<_>>()?;
    rows.sort_by(|a, b| (&a.job, a.number).cmp(&(&b.job, b.number)));
    Ok(rows)
}

/// A pipeline asks once at least, and mostly nothing waits. So the messages that were sent are read only if any does.
fn deliveries_of(db: &mut Db, channel: &str) -> Result<(Vec<Delivery>, i64)> {
    let of_channel =
        deliveries::table.filter(deliveries::channel.eq(channel)).select((deliveries::detail, deliveries::notice));
    let unsent = [Status::Waiting, Status::SetAside].map(status_name);
    let unsent = request!(db, of_channel.filter(deliveries::status.eq_any(unsent)) => (String, Option<String>))?;
    let now_ms = db.now()?;
    let mut rows = db.rows(unsent)?;
    if !rows.is_empty() {
        let is_recent = deliveries::queued_ms.gt(now_ms - SENT_LOOKED_BACK_MS);
        let sent = of_channel.filter(deliveries::status.eq(status_name(Status::Sent)).and(is_recent));
        rows.extend(run!(db, sent => load::<(String, Option<String>)>)?);
    }
    Ok((in_order(rows)?, now_ms))
}

impl Store {
    /// The sum of the run's workers, with up to `limit` of their tasks. An owner that is ending gives its
    /// `final_retries`: the workers that those replace are left out, and so are speculative attempts that have lost.
    pub fn workers(
        &mut self,
        run_id: &str,
        final_retries: Option<&[StepAttempt]>,
        limit: usize,
    ) -> StoreResult<WorkerListing> {
        // Most runs under `exec` have none, and one round trip tells.
        let Some(sharing) = self.run(run_id)?.and_then(|run| run.sharing.clone()) else {
            return Ok(Default::default());
        };
        if let Some(retries) = final_retries
            && !(retries.is_empty() && sharing.workers.contested_slots.is_empty())
        {
            self.call(|db| db.transaction(|db| ending::prepare(db, run_id, retries)))?;
        }
        let Some((run, mut tasks)) = self.listing(run_id, limit)? else { return Ok(Default::default()) };
        tasks.retain(|task| ordinal_of(signed(task.number)) > 0);
        Ok((run.sharing.as_ref().map(|sharing| sharing.workers.clone()).unwrap_or_default(), tasks))
    }

    /// The messages that wait or are set aside, for any channel.
    pub fn unsent_messages(&mut self) -> Result<Vec<Delivery>, HistoryError> {
        let unsent = [Status::Waiting, Status::SetAside].map(status_name);
        let rows = deliveries::table.select((deliveries::detail, deliveries::notice));
        self.call(|db| {
            in_order(run!(db, rows.filter(deliveries::status.eq_any(unsent)) => load::<(String, Option<String>)>)?)
        })
    }

    /// Changes a job's alerts under its lock, once they have all that the passing of time has opened.
    pub fn change_alerts_now(
        &mut self,
        job: &JobId,
        mut change: impl FnMut(&mut JobAlerts),
    ) -> Result<JobAlerts, HistoryError> {
        self.call(|db| {
            db.transaction(|db| {
                let requests = JobRequests::by_name(db, [job.clone()])?;
                let unfinished = survey::request_unfinished(db)?;
                let Some((key, mut locked)) = requests.receive(db)?.pop_first() else {
                    return Ok(JobAlerts::default());
                };
                let unfinished = survey::by_job(db.rows(unfinished)?)?;
                locked.job.pass_time(&survey::running(unfinished.get(&key), locked.job.now_ms));
                change(&mut locked.job);
                locked.save(db)?;
                Ok(locked.job)
            })
        })
    }
}

impl AlertStore for Store {
    fn change(&mut self, jobs: &[JobId], change: &Change) -> StoreResult<Vec<JobAlerts>> {
        let change_all = |db: &mut Db| {
            let mut changed = Vec::new();
            for mut locked in JobRequests::by_name(db, jobs.iter().cloned())?.receive(db)?.into_values() {
                change(&mut locked.job);
                locked.save(db)?;
                changed.push(locked.job);
            }
            Ok(changed)
        };
        Ok(self.call(|db| db.transaction(change_all))?)
    }

    fn deliveries(&mut self, channel: &str) -> StoreResult<(Vec<Delivery>, i64)> {
        Ok(self.call(|db| deliveries_of(db, channel))?)
    }
}

impl History for Store {
    fn subscribe(&mut self) -> Receiver<News> {
        self.subscribers.add()
    }

    fn has_stored(&mut self, run: &RunRecord) -> StoreResult<bool> {
        let sequence = if run.state == State::Running { signed(run.progress.sequence) } else { i64::MAX };
        let is_as_far = runs::state.ne(State::Running.as_str()).or(runs::last_sequence.ge(sequence));
        let stored = runs::table.filter(runs::id.eq(&*run.id)).filter(is_as_far);
        Ok(self.call(|db| run!(db, stored.count() => get_result::<i64>))? > 0)
    }

    fn listing(&mut self, run_id: &str, limit: usize) -> StoreResult<Option<Listing>> {
        Ok(self.call(|db| {
            let Some(run) = current_run(db, run_id)? else { return Ok(None) };
            let tasks = listed_tasks(db, &run, limit)?;
            Ok(Some((run.record, tasks)))
        })?)
    }

    fn explanation(&mut self, run_id: &str) -> StoreResult<Explanation> {
        Ok(self.call(|db| match current_run(db, run_id)? {
            Some(run) => logs::explanation(db, &run),
            None => Ok(Explanation::default()),
        })?)
    }

    fn close(&mut self) {
        self.close();
    }
}
