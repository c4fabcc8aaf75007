//! History as channels and a run's owner use it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use diesel::prelude::*;
use gobblin_alerts::mail::{Claim, MailKey, MailRecord, SendOutcome};
use gobblin_alerts::{AlertStore, JobFacts, Ledger, LedgerChange, Listing, StoreResult, WorkerListing};
use gobblin_core::model::{Explanation, JobSettings, RunRecord, State, StepAttempt, TaskRecord};

use super::{facts, ledgers, mail};
use crate::db::rows::{ordinal_of, signed};
use crate::db::schema::{runs, tasks};
use crate::db::store::Store;
use crate::db::tasks::{TaskRow, whole_tasks};
use crate::db::{Db, Result, run};
use crate::ingest::ending;
use crate::query::logs;
use crate::query::read::{RunRef, current_run};
use crate::query::tasks::{records_of, unsuccessful};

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

impl AlertStore for Store {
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

    fn workers(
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

    fn facts_until(&mut self, run: &Arc<RunRecord>) -> StoreResult<JobFacts> {
        Ok(self.call(|db| facts::until(db, run))?)
    }

    fn facts(&mut self, job: &str, own: Option<&JobSettings>) -> StoreResult<JobFacts> {
        Ok(self.call(|db| facts::current(db, job, own))?)
    }

    fn owes_recovery_mail(&mut self, job: &str, is_backfill: bool) -> StoreResult<bool> {
        Ok(self.call(|db| mail::owes_recovery(db, job, is_backfill))?)
    }

    fn mail_records(&mut self, run_ids: &[Arc<str>]) -> StoreResult<HashMap<String, Vec<MailRecord>>> {
        Ok(self.call(|db| mail::records(db, run_ids))?)
    }

    fn claim_mail(&mut self, key: &MailKey, quiet: Duration) -> StoreResult<Claim> {
        Ok(self.call(|db| db.transaction(|db| mail::claim(db, key, quiet)))?)
    }

    fn settle_mail(&mut self, key: &MailKey, outcome: SendOutcome) -> StoreResult<()> {
        Ok(self.call(|db| db.transaction(|db| mail::settle(db, key, outcome)))?)
    }

    fn forget_refused_mail(&mut self, run_id: &str) -> StoreResult<()> {
        Ok(self.call(|db| mail::forget_refused(db, run_id))?)
    }

    fn ledger(&mut self, channel: &str, job: &str) -> StoreResult<Ledger> {
        Ok(self.call(|db| ledgers::read(db, channel, job))?)
    }

    fn change_ledger(&mut self, channel: &str, job: &str, change: &LedgerChange) -> StoreResult<Ledger> {
        Ok(self.call(|db| ledgers::change(db, channel, job, change))?)
    }

    fn busy_ledgers(&mut self) -> StoreResult<Vec<(String, String, Ledger)>> {
        Ok(self.call(ledgers::busy)?)
    }

    fn close(&mut self) {
        self.close();
    }
}
