//! Reads the rows of jobs' alerts, and writes back what has changed.
//!
//! A transaction locks these after any job or run, and in the order of their keys, so that none can deadlock.

use std::collections::BTreeMap;
use std::sync::Arc;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Text};
use gobblin_alerts::{Alert, Delivery, JobAlerts, JobState, RunMark, RunTimes, Status, Storage, TimedRun};
use gobblin_core::model::{JobId, RunRecord, State};
use serde::{Deserialize, Serialize};

use crate::db::order::{CLOCK_TOLERANCE_MS, time_of};
use crate::db::period::partition_key;
use crate::db::rows::{RunRow, StoredRun, from_json, job_key, labels_column, parse_json, signed, to_ascii_json};
use crate::db::schema::{alert_jobs, deadlines, deliveries, job_alerts, runs, upstreams};
use crate::db::{Db, Pending, Result, defer, request, run};

pub(crate) const JOBS_AT_ONCE: usize = 500;
const DEADLINES_AT_ONCE: usize = 500;
/// The `state` of a row that has only just been made, to be locked.
const BLANK: &str = "{}";

/// The column `state`. It repeats the name, which a database may have had to store with escapes.
#[derive(Deserialize)]
struct StateColumn {
    name: JobId,
    state: JobState,
}

#[derive(Serialize)]
struct StateColumnRef<'a> {
    name: &'a JobId,
    state: &'a JobState,
}

/// Stands for all copies of the job with this name.
pub(crate) fn name_key(name: &str) -> i64 {
    job_key(&name.into())
}

pub(crate) fn status_name(status: Status) -> &'static str {
    match status {
        Status::Waiting => "waiting",
        Status::SetAside => "set_aside",
        Status::Sent => "sent",
    }
}

pub(crate) fn read_job(name: &JobId, state: &str, now_ms: i64) -> Result<JobAlerts> {
    if state == BLANK {
        return Ok(JobAlerts::new(name.clone(), Storage::History, now_ms));
    }
    let StateColumn { name, state } = parse_json(state, format_args!("the alerts of the job `{name}`"))?;
    Ok(JobAlerts { state, ..JobAlerts::new(name, Storage::History, now_ms) })
}

pub(crate) fn read_alert(detail: &str) -> Result<Alert> {
    parse_json(detail, "an alert")
}

pub(crate) fn read_delivery(detail: &str, notice: Option<&str>) -> Result<Delivery> {
    let delivery: Delivery = parse_json(detail, "a channel's message")?;
    let notice = from_json(notice, format_args!("a message of the job `{}`", delivery.job))?;
    Ok(Delivery { notice, ..delivery })
}

/// A run with the times by which alerts go: those of its place in the order, unless that is in the future.
pub(crate) fn timed(record: Arc<RunRecord>, order_key: i64, now_ms: i64) -> TimedRun {
    let is_past = |time_ms: &i64| *time_ms <= now_ms + CLOCK_TOLERANCE_MS;
    let start_ms = [time_of(order_key), record.start_ms].into_iter().find(is_past).unwrap_or(now_ms);
    TimedRun::new(record, start_ms)
}

/// A run's key, its place in the order and its row.
pub(crate) type PlacedRun = (i64, i64, RunRow);

/// Selects runs as [`PlacedRun`].
macro_rules! placed_runs {
    () => {
        runs::table.select((runs::run_key, runs::order_key, $crate::db::rows::RunRow::as_select()))
    };
}
pub(crate) use placed_runs;

pub(crate) fn read_timed((key, order_key, row): PlacedRun, now_ms: i64) -> Result<TimedRun> {
    Ok(timed(Arc::new(StoredRun::read((key, row))?.record), order_key, now_ms))
}

/// A run that has committed a partition.
#[derive(QueryableByName)]
pub(crate) struct Commit {
    #[diesel(sql_type = BigInt)]
    pub job_key: i64,
    #[diesel(sql_type = Text)]
    id: String,
    #[diesel(sql_type = BigInt)]
    order_key: i64,
    #[diesel(sql_type = BigInt)]
    duration_ms: i64,
}

impl Commit {
    pub fn mark(&self) -> RunMark {
        mark_of(&self.id, State::Committed, self.order_key, self.duration_ms)
    }
}

pub(crate) fn mark_of(id: &str, state: State, order_key: i64, duration_ms: i64) -> RunMark {
    let start_ms = time_of(order_key);
    let times = RunTimes { start_ms, end_ms: start_ms.saturating_add(duration_ms), is_corrected: false };
    RunMark { id: id.into(), state, times }
}

/// Asks for the stored runs of these jobs that have committed `partition`.
pub(crate) fn request_commits(db: &mut Db, job_keys: &[i64], partition: &str) -> Result<Pending<Commit>> {
    let sql = format!(
        "SELECT job_key, id, order_key, duration_ms FROM gobblin_otel_runs {} \
         WHERE partition_key = {} AND job_key IN ({}) AND COALESCE(state, '') = 'COMMITTED'",
        db.dialect().by_index("gobblin_otel_runs_of_partition"),
        partition_key(partition),
        Vec::from_iter(job_keys.iter().map(i64::to_string)).join(",")
    );
    request!(db, diesel::sql_query(&sql) => Commit)
}

/// One job's rows, as they were read and as they are to be written.
pub(crate) struct LockedJob {
    pub key: i64,
    stored: JobAlerts,
    is_new: bool,
    pub job: JobAlerts,
}

/// The queries for the rows of some jobs.
pub(crate) struct JobRequests {
    names: BTreeMap<i64, JobId>,
    states: Vec<Pending<(i64, String, Option<String>)>>,
    alerts: Vec<Pending<(i64, String)>>,
    deliveries: Vec<Pending<(i64, String)>>,
    now: Pending<i64>,
}

impl JobRequests {
    pub fn by_name(db: &mut Db, names: impl IntoIterator<Item = JobId>) -> Result<Self> {
        Self::queue(db, names.into_iter().map(|name| (job_key(&name), name)).collect())
    }

    /// Makes the rows of the jobs with these keys if there are none, and locks them.
    pub fn queue(db: &mut Db, names: BTreeMap<i64, JobId>) -> Result<Self> {
        let (mut states, mut alerts, mut messages) = (Vec::new(), Vec::new(), Vec::new());
        for keys in Vec::from_iter(names.keys().copied()).chunks(JOBS_AT_ONCE) {
            use alert_jobs::{baseline, job_key, job_name, labels, state, table, watched};
            let blank = |key: &i64| {
                (
                    job_key.eq(*key),
                    alert_jobs::name_key.eq(name_key(&names[key].name)),
                    job_name.eq(&*names[key].name),
                    labels.eq(labels_column(&names[key])),
                    watched.eq(false),
                    state.eq(BLANK),
                )
            };
            let rows = Vec::from_iter(keys.iter().map(blank));
            defer!(db, diesel::insert_into(table).values(&rows).on_conflict_do_nothing())?;
            let wanted = table.filter(job_key.eq_any(keys)).order(job_key).select((job_key, state, baseline));
            states.push(request!(db, wanted.clone() => (i64, String, Option<String>), for update)?);
            let open =
                job_alerts::table.filter(job_alerts::job_key.eq_any(keys)).filter(job_alerts::resolved_ms.is_null());
            alerts.push(request!(db, open.clone().select((job_alerts::job_key, job_alerts::detail)) => (i64, String))?);
            let owed = deliveries::table.filter(deliveries::job_key.eq_any(keys));
            messages
                .push(request!(db, owed.clone().select((deliveries::job_key, deliveries::detail)) => (i64, String))?);
        }
        Ok(Self { names, states, alerts, deliveries: messages, now: db.request_now()? })
    }

    pub fn receive(self, db: &mut Db) -> Result<BTreeMap<i64, LockedJob>> {
        let now_ms = db.row(self.now)?;
        let mut jobs = BTreeMap::new();
        for request in self.states {
            for (key, state, baseline) in db.rows(request)? {
                let name = self.names[&key].clone();
                let baseline = from_json(baseline.as_deref(), format_args!("the baseline of the job `{name}`"))?;
                let job = JobAlerts { name: name.clone(), baseline, ..read_job(&name, &state, now_ms)? };
                jobs.insert(key, (job, state == BLANK));
            }
        }
        for request in self.alerts {
            for (key, detail) in db.rows(request)? {
                let Some((job, _)) = jobs.get_mut(&key) else { continue };
                job.alerts.push(read_alert(&detail)?);
            }
        }
        for request in self.deliveries {
            for (key, detail) in db.rows(request)? {
                let Some((job, _)) = jobs.get_mut(&key) else { continue };
                job.deliveries.push(read_delivery(&detail, None)?);
            }
        }
        let lock = |(key, (mut job, is_new)): (i64, (JobAlerts, bool))| {
            job.deliveries.sort_by_key(|delivery| delivery.number);
            (key, LockedJob { key, stored: job.clone(), is_new, job })
        };
        Ok(jobs.into_iter().map(lock).collect())
    }
}

impl LockedJob {
    /// Gives the job its latest commits before the place `before`, if its rules have come to need them.
    pub fn supply_commits(&mut self, db: &mut Db, before: i64) -> Result<()> {
        let Some(count) = self.job.wanted_commits() else { return Ok(()) };
        let rows = run!(
            db,
            placed_runs!()
                .filter(runs::job_key.eq(self.key).and(runs::state.eq(State::Committed.as_str())))
                .filter(diesel::dsl::sql::<diesel::sql_types::Bool>("backfill IS NULL"))
                .filter(runs::order_key.lt(before))
                .order((runs::order_key.desc(), runs::run_key.desc()))
                .limit(signed(count as u64)) => load::<PlacedRun>
        )?;
        let commits: Vec<_> = rows.into_iter().map(|row| read_timed(row, self.job.now_ms)).collect::<Result<_>>()?;
        self.job.take_commits(&commits);
        Ok(())
    }

    /// Gives the job the latest commit of the partition of `run`, if that is old news.
    pub fn supply_commit_of_partition(&mut self, db: &mut Db, run: &TimedRun) -> Result<()> {
        let Some(partition) = self.job.wanted_partition(run) else { return Ok(()) };
        let commits = request_commits(db, &[self.key], partition)?;
        if let Some(latest) = db.rows(commits)?.into_iter().max_by_key(|commit| commit.order_key) {
            self.job.take_commit_of(partition, latest.mark());
        }
        Ok(())
    }

    /// Queues the writing of what has changed.
    pub fn save(&self, db: &mut Db) -> Result<()> {
        let (job, stored) = (&self.job, &self.stored);
        if job == stored && !self.is_new {
            return Ok(());
        }
        let row = alert_jobs::table.find(self.key);
        let state = to_ascii_json(&StateColumnRef { name: &job.name, state: &job.state });
        defer!(db, diesel::update(row).set((alert_jobs::state.eq(&state), alert_jobs::watched.eq(job.is_watched()))))?;
        if job.baseline != stored.baseline {
            defer!(db, diesel::update(row).set(alert_jobs::baseline.eq(to_ascii_json(&job.baseline))))?;
        }
        for alert in job.alerts.iter().filter(|alert| !stored.alerts.contains(alert)) {
            self.save_alert(db, alert)?;
        }
        self.save_upstreams(db)?;
        self.save_deadlines(db)?;
        self.save_deliveries(db)
    }

    fn save_upstreams(&self, db: &mut Db) -> Result<()> {
        let after = self.job.after();
        if after == self.stored.after() {
            return Ok(());
        }
        defer!(db, diesel::delete(upstreams::table.filter(upstreams::job_key.eq(self.key))))?;
        for name in after {
            let row = (
                upstreams::job_key.eq(self.key),
                upstreams::upstream_key.eq(name_key(&name)),
                upstreams::job_name.eq(to_ascii_json(&self.job.name.name)),
                upstreams::upstream_name.eq(to_ascii_json(&name)),
            );
            defer!(db, diesel::insert_into(upstreams::table).values(row))?;
        }
        Ok(())
    }

    fn save_deadlines(&self, db: &mut Db) -> Result<()> {
        use deadlines::{due_ms, job_key, met, table};
        let of_job = table.filter(job_key.eq(self.key));
        if self.stored.rules().deadline.is_some() && self.job.next_deadline_ms() != self.stored.next_deadline_ms() {
            // A deadline to come may no longer be one, or a worker may have failed the run that had met it.
            let is_void = due_ms.gt(self.job.now_ms).and(due_ms.ne(self.job.met_deadline_ms().unwrap_or(0)));
            defer!(db, diesel::delete(of_job.filter(is_void)))?;
        }
        for judged in Vec::from_iter(&self.job.deadlines).chunks(DEADLINES_AT_ONCE) {
            let times = Vec::from_iter(judged.iter().map(|(time_ms, _)| **time_ms));
            let row =
                |(time_ms, is_met): &(&i64, &bool)| (job_key.eq(self.key), due_ms.eq(**time_ms), met.eq(**is_met));
            let rows = Vec::from_iter(judged.iter().map(row));
            defer!(db, diesel::delete(of_job.filter(due_ms.eq_any(&times))))?;
            defer!(db, diesel::insert_into(table).values(&rows))?;
        }
        Ok(())
    }

    fn save_alert(&self, db: &mut Db, alert: &Alert) -> Result<()> {
        let row = (
            job_alerts::job_key.eq(self.key),
            job_alerts::id.eq(alert.id as i64),
            job_alerts::job_name.eq(&*self.job.name.name),
            job_alerts::labels.eq(labels_column(&self.job.name)),
            job_alerts::name.eq(alert.name()),
            job_alerts::partition_name.eq(alert.partition().map(|name| &**name)),
            job_alerts::run_id.eq(alert.opened_by.as_deref()),
            job_alerts::opened_ms.eq(alert.opened_ms),
            job_alerts::resolved_ms.eq(alert.resolution.as_ref().map(|resolution| resolution.time_ms)),
            job_alerts::detail.eq(to_ascii_json(alert)),
        );
        defer!(db, diesel::delete(job_alerts::table.find((self.key, alert.id as i64))))?;
        defer!(db, diesel::insert_into(job_alerts::table).values(row))
    }

    fn save_deliveries(&self, db: &mut Db) -> Result<()> {
        let mut stored: BTreeMap<_, _> = self.stored.deliveries.iter().map(|row| (row.number, row)).collect();
        for delivery in &self.job.deliveries {
            let before = stored.remove(&delivery.number);
            if before == Some(delivery) {
                continue;
            }
            let changing = (
                deliveries::status.eq(status_name(delivery.status)),
                deliveries::detail.eq(to_ascii_json(&Delivery { notice: None, ..delivery.clone() })),
            );
            let this = deliveries::table.find((self.key, delivery.number));
            if before.is_none() {
                let fixed = (
                    deliveries::job_key.eq(self.key),
                    deliveries::number.eq(delivery.number),
                    deliveries::channel.eq(&delivery.channel),
                    deliveries::queued_ms.eq(delivery.queued_ms),
                    deliveries::notice.eq(delivery.notice.as_ref().map(to_ascii_json)),
                );
                defer!(db, diesel::insert_into(deliveries::table).values((fixed, changing)))?;
            } else if delivery.status == Status::Sent {
                defer!(db, diesel::update(this).set((changing, deliveries::notice.eq(None::<String>))))?;
            } else {
                defer!(db, diesel::update(this).set(changing))?;
            }
        }
        for number in stored.into_keys() {
            defer!(db, diesel::delete(deliveries::table.find((self.key, number))))?;
        }
        Ok(())
    }
}
