//! Each partition of a job has a row, with its latest run and a run that committed it. Pruning leaves the rows alone.
//!
//! The database works a row out from the partition's runs, which costs a writer no round trip, and gives the same in
//! whatever order and however often they are stored. Readers add what a passed deadline has made of a run.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Nullable, Text};
use gobblin_core::model::{RunRecord, State, ids};

use crate::db::period::{Period, partition_key};
use crate::db::rows::{job_key, state_of};
use crate::db::schema::{jobs, partitions, run_marks};
use crate::db::{Db, Pending, Result, defer, request};

/// Queues the renewal of the row of a job's partition. The job's row must be locked, and the partition's runs written.
pub(crate) fn renew(db: &mut Db, job_key: i64, partition: &str) -> Result<()> {
    let key = partition_key(partition);
    let blank = (
        partitions::job_key.eq(job_key),
        partitions::partition_key.eq(key),
        partitions::partition_name.eq(partition),
        partitions::run_id.eq(""),
        partitions::state.eq(State::Running.as_str()),
        partitions::lost.eq(false),
        partitions::order_key.eq(-i64::MAX),
    );
    defer!(db, diesel::insert_into(partitions::table).values(blank).on_conflict_do_nothing())?;

    let index = db.dialect().by_index("gobblin_otel_runs_of_partition");
    // The expressions keep PostgreSQL from searching all the job's runs by an index of their order or their states.
    let latest = |column: &str, condition: &str| {
        format!(
            "(SELECT r.{column} FROM gobblin_otel_runs r {index} WHERE r.partition_key = {key} AND r.job_key = {job_key} \
             {condition} ORDER BY r.order_key + 0 DESC, r.run_key DESC LIMIT 1)"
        )
    };
    let [id, state, lost, order_key] = ["id", "state", "lost", "order_key"].map(|column| latest(column, ""));
    let this = format!("job_key = {job_key} AND partition_key = {key}");
    // A run that has been pruned stays the latest until a later one comes.
    db.defer_sql(format!(
        "UPDATE gobblin_otel_partitions SET run_id = {id}, state = {state}, lost = {lost}, order_key = {order_key} \
         WHERE {this} AND (order_key <= {order_key} \
         OR EXISTS (SELECT 1 FROM gobblin_otel_runs r WHERE r.id = gobblin_otel_partitions.run_id))"
    ))?;
    // A late worker may take a commit back, so this too is worked out anew.
    let commit = latest("id", "AND COALESCE(r.state, '') = 'COMMITTED'");
    db.defer_sql(format!(
        "UPDATE gobblin_otel_partitions SET committed_run_id = COALESCE({commit}, pruned_commit_id) WHERE {this}"
    ))
}

/// Stores the `job.partitions.cron` of `run` with its job, unless a later run has brought one.
pub(crate) fn store_cron(db: &mut Db, run: &RunRecord) -> Result<()> {
    let Some(cron) = &run.settings.partitions_cron else { return Ok(()) };
    let time_ms = run.start_ms.min(ids::now_ms());
    let is_earlier = jobs::partitions_cron_ms.is_null().or(jobs::partitions_cron_ms.le(time_ms));
    let job = jobs::table.find(job_key(&run.job)).filter(is_earlier);
    defer!(db, diesel::update(job).set((jobs::partitions_cron.eq(cron), jobs::partitions_cron_ms.eq(time_ms))))
}

/// The runs that have committed a partition, among some that may be pruned.
pub(crate) struct OldCommits(Pending<(i64, String, Option<i64>)>);

impl OldCommits {
    pub fn request(db: &mut Db, run_keys: &[i64]) -> Result<Self> {
        let commits = run_marks::table
            .filter(run_marks::run_key.eq_any(run_keys))
            .filter(run_marks::state.eq(State::Committed.as_str()))
            .select((run_marks::run_key, run_marks::id, run_marks::partition_key))
            .order(run_marks::id);
        Ok(Self(request!(db, commits.clone() => (i64, String, Option<i64>))?))
    }

    /// Notes in their partitions' rows those that are removed.
    pub fn remember(self, db: &mut Db, job_key: i64, removed_keys: &[i64]) -> Result<()> {
        for (run_key, id, key) in db.rows(self.0)? {
            if let Some(key) = key.filter(|_| removed_keys.contains(&run_key)) {
                let row = partitions::table.find((job_key, key));
                defer!(db, diesel::update(row).set(partitions::pruned_commit_id.eq(&id)))?;
            }
        }
        Ok(())
    }
}

/// A partition that has had a run.
#[derive(Clone, Debug)]
pub struct Partition {
    pub name: String,
    pub period: Option<Period>,
    /// Its latest run, which retention may have removed.
    pub run_id: String,
    /// The state of that run.
    pub state: State,
    pub is_lost: bool,
    /// A run that has committed it, whatever has become of later ones.
    pub committed_run_id: Option<String>,
}

type Row = (i64, String, String, String, bool, Option<String>);

#[derive(QueryableByName)]
struct OverdueRun {
    #[diesel(sql_type = BigInt)]
    partition_key: i64,
    #[diesel(sql_type = Text)]
    id: String,
    #[diesel(sql_type = Nullable<Text>)]
    deadline_state: Option<String>,
}

/// Some partitions of a job, once they have been asked for.
pub(crate) struct PendingPartitions {
    overdue: Pending<OverdueRun>,
    rows: Vec<Pending<Row>>,
}

impl PendingPartitions {
    /// Asks for the one with this name.
    pub fn request_one(db: &mut Db, job_key: i64, partition: &str) -> Result<Self> {
        let key = partition_key(partition);
        Self::request(db, job_key, &[key..=key], None)
    }

    /// Asks for those with these keys. A `limit` holds for each range, and prefers those in trouble and then the latest.
    pub fn request(db: &mut Db, job_key: i64, keys: &[RangeInclusive<i64>], limit: Option<i64>) -> Result<Self> {
        let dialect = db.dialect();
        let sql = format!(
            "SELECT partition_key, id, deadline_state FROM gobblin_otel_runs {} WHERE deadline_ms < {} \
             AND job_key + 0 = {job_key} AND partition_key + 0 IS NOT NULL AND COALESCE(state, '') = 'RUNNING'",
            dialect.by_index("gobblin_otel_runs_by_deadline"),
            dialect.now()
        );
        let overdue = request!(db, diesel::sql_query(&sql) => OverdueRun)?;
        let order = match limit {
            Some(_) => "CASE WHEN state = 'COMMITTED' THEN 1 ELSE 0 END, order_key DESC",
            None => "partition_key",
        };
        let mut rows = Vec::new();
        for keys in keys {
            use partitions::dsl as row;
            let wanted = partitions::table
                .filter(row::job_key.eq(job_key).and(row::partition_key.between(*keys.start(), *keys.end())))
                .select((
                    row::partition_key,
                    row::partition_name,
                    row::run_id,
                    row::state,
                    row::lost,
                    row::committed_run_id,
                ))
                .order(diesel::dsl::sql::<BigInt>(order))
                .limit(limit.unwrap_or(i64::MAX));
            rows.push(request!(db, wanted.clone() => Row)?);
        }
        Ok(Self { overdue, rows })
    }

    /// They come in the order of the ranges. Without a limit, each range is in the order of its keys.
    pub fn receive(self, db: &mut Db) -> Result<Vec<Partition>> {
        let mut overdue = HashMap::<_, Vec<_>>::new();
        for run in db.rows(self.overdue)? {
            overdue.entry(run.partition_key).or_default().push(run);
        }
        let mut found = Vec::new();
        for rows in self.rows {
            for (key, name, run_id, state, is_lost, committed_run_id) in db.rows(rows)? {
                let period = Period::from_key(key);
                let mut partition =
                    Partition { name, period, run_id, state: state_of(&state), is_lost, committed_run_id };
                for run in overdue.remove(&key).unwrap_or_default() {
                    partition.end(run);
                }
                found.push(partition);
            }
        }
        Ok(found)
    }
}

impl Partition {
    /// Takes the outcome that silence gives one of its runs.
    fn end(&mut self, run: OverdueRun) {
        let state = run.deadline_state.as_deref().map_or(State::Failed, state_of);
        let is_latest = run.id == self.run_id;
        if is_latest && self.state == State::Running {
            self.state = state;
            self.is_lost = run.deadline_state.is_none();
        }
        if state == State::Committed && (is_latest || self.committed_run_id.is_none()) {
            self.committed_run_id = Some(run.id);
        }
    }
}
