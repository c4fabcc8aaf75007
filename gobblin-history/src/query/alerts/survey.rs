//! Reads the rows of every job that may need attention, with no lock.
//!
//! A job whose last run has committed, and that has no schedule and owes nothing, is passed over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_alerts::{JobAlerts, Status, Storage, TimedRun, holdups};
use gobblin_core::model::{Chain, JobFilter, JobId, JobSettings, State, ids};
use gobblin_core::settings::Settings;

use super::chain::chain_of;
use super::checks::{self, LastCheck};
use super::sections::SectionJobs;
use crate::db::alerts::{
    JOBS_AT_ONCE, PlacedRun, placed_runs, read_alert, read_delivery, read_job, status_name, timed,
};
use crate::db::error::HistoryError;
use crate::db::rows::{StoredRun, job_key, read_job_id};
use crate::db::schema::{alert_jobs, deliveries, job_alerts, runs};
use crate::db::store::Store;
use crate::db::upstream::PendingChain;
use crate::db::{Db, Pending, Result, request};
use crate::query::read::as_of;

/// The jobs that may need attention, as of one moment.
#[derive(Debug, Default)]
pub struct Survey {
    /// Each has what only the passing of time opens, whether or not `gobblin check` has stored that yet.
    pub jobs: Vec<SurveyedJob>,
    /// The links between all jobs' names. They are read only with one job.
    pub links: Chain,
    pub last_check: Option<LastCheck>,
    /// The database's clock.
    pub now_ms: i64,
}

#[derive(Debug)]
pub struct SurveyedJob {
    pub(crate) key: i64,
    pub alerts: JobAlerts,
    pub is_running: bool,
}

/// A job's key, its name as the database has it, its labels and its state.
type StateRow = (i64, String, Option<String>, String);

pub(super) struct Rows {
    /// Each with its name as the database has it. They lack their baselines and the messages that were sent.
    pub jobs: BTreeMap<i64, (JobId, JobAlerts)>,
    /// The runs that are in progress or await workers, by their jobs' keys, each with its place in the order.
    pub unfinished: BTreeMap<i64, Vec<(i64, StoredRun)>>,
    pub last_check: Option<LastCheck>,
    pub now_ms: i64,
}

pub(super) fn request_unfinished(db: &mut Db) -> Result<Pending<PlacedRun>> {
    request!(db, placed_runs!().filter(runs::deadline_ms.gt(0)) => PlacedRun)
}

pub(super) fn by_job(rows: Vec<PlacedRun>) -> Result<BTreeMap<i64, Vec<(i64, StoredRun)>>> {
    let mut unfinished = BTreeMap::<_, Vec<_>>::new();
    for (key, order_key, row) in rows {
        unfinished.entry(row.job_key()).or_default().push((order_key, StoredRun::read((key, row))?));
    }
    unfinished.values_mut().for_each(|runs| runs.sort_by_key(|(order_key, _)| *order_key));
    Ok(unfinished)
}

/// Those of a job's unfinished runs that are stored as running.
pub(super) fn running(unfinished: Option<&Vec<(i64, StoredRun)>>, now_ms: i64) -> Vec<TimedRun> {
    let running = unfinished.into_iter().flatten().filter(|(_, run)| run.record.state == State::Running);
    running.map(|(order_key, run)| timed(Arc::new(run.record.clone()), *order_key, now_ms)).collect()
}

/// Reads the few jobs in `only`, or else the watched jobs, those with unfinished runs, and those that are `named`.
pub(super) fn read(db: &mut Db, only: Option<&[JobId]>, named: &[JobId]) -> Result<Rows> {
    let states =
        alert_jobs::table.select((alert_jobs::job_key, alert_jobs::job_name, alert_jobs::labels, alert_jobs::state));
    let open =
        job_alerts::table.filter(job_alerts::resolved_ms.is_null()).select((job_alerts::job_key, job_alerts::detail));
    let owed = deliveries::table.select((deliveries::job_key, deliveries::detail, deliveries::notice));
    let unsent = deliveries::status.eq_any([Status::Waiting, Status::SetAside].map(status_name));
    let only_keys = Vec::from_iter(only.into_iter().flatten().map(job_key));
    let (first, open, owed, unfinished) = match only.map(|_| &only_keys) {
        Some(keys) => (
            request!(db, states.filter(alert_jobs::job_key.eq_any(keys)) => StateRow)?,
            request!(db, open.filter(job_alerts::job_key.eq_any(keys)) => (i64, String))?,
            request!(db, owed.filter(deliveries::job_key.eq_any(keys)) => (i64, String, Option<String>))?,
            // `+ 0` keeps planners to the small index of deadlines.
            request!(db, placed_runs!().filter(runs::deadline_ms.gt(0)).filter((runs::job_key + 0).eq_any(keys)) => PlacedRun)?,
        ),
        None => (
            request!(db, states.filter(alert_jobs::watched.eq(true)) => StateRow)?,
            request!(db, open => (i64, String))?,
            request!(db, owed.filter(unsent.clone()) => (i64, String, Option<String>))?,
            request_unfinished(db)?,
        ),
    };
    let last_check = checks::request_last(db)?;
    let now_ms = db.now()?;
    let unfinished = by_job(db.rows(unfinished)?)?;
    let mut jobs = BTreeMap::new();
    let add = |jobs: &mut BTreeMap<_, _>, rows: Vec<StateRow>| -> Result<()> {
        for (key, name, labels, state) in rows {
            let name = read_job_id(name, labels.as_deref())?;
            let job = read_job(&name, &state, now_ms)?;
            jobs.insert(key, (name, job));
        }
        Ok(())
    };
    add(&mut jobs, db.rows(first)?)?;

    let mut missing: BTreeMap<i64, &JobId> = named.iter().map(|name| (job_key(name), name)).collect();
    missing.extend(unfinished.iter().filter_map(|(key, runs)| Some((*key, &runs.first()?.1.record.job))));
    missing.extend(only_keys.iter().copied().zip(only.into_iter().flatten()));
    missing.retain(|key, _| !jobs.contains_key(key));
    let mut requests = Vec::new();
    for keys in Vec::from_iter(missing.keys().copied().filter(|key| !only_keys.contains(key))).chunks(JOBS_AT_ONCE) {
        requests.push(request!(db, states.filter(alert_jobs::job_key.eq_any(keys)) => StateRow)?);
    }
    for request in requests {
        add(&mut jobs, db.rows(request)?)?;
    }
    for (key, name) in missing {
        jobs.entry(key).or_insert_with(|| (name.clone(), JobAlerts::new(name.clone(), Storage::History, now_ms)));
    }
    for (key, detail) in db.rows(open)? {
        let Some((_, job)) = jobs.get_mut(&key) else { continue };
        job.alerts.push(read_alert(&detail)?);
    }
    for (key, detail, notice) in db.rows(owed)? {
        let Some((_, job)) = jobs.get_mut(&key) else { continue };
        job.deliveries.push(read_delivery(&detail, notice.as_deref())?);
    }
    jobs.values_mut().for_each(|(_, job)| job.deliveries.sort_by_key(|delivery| delivery.number));
    Ok(Rows { jobs, unfinished, last_check: db.rows(last_check)?.pop(), now_ms })
}

fn has_schedule(section: &JobSettings) -> bool {
    section.alerts.as_ref().is_some_and(|rules| rules.await_runs())
}

fn preview_schedule(job: &mut JobAlerts, settings: &Settings) {
    if let Some(section) = settings.section(&job.name) {
        job.preview_schedule(section);
    }
}

/// Applies to each job what has happened since its rows were written, and stores nothing.
fn preview(db: &mut Db, settings: &Settings, rows: Rows) -> Result<Vec<SurveyedJob>> {
    let Rows { jobs, mut unfinished, now_ms, .. } = rows;
    let mut surveyed = Vec::new();
    for (key, (shown_name, mut job)) in jobs {
        preview_schedule(&mut job, settings);
        let mut running = Vec::new();
        for (order_key, stored) in unfinished.remove(&key).unwrap_or_default() {
            let stored_state = stored.record.state;
            let run = timed(as_of(db, now_ms, stored)?.record, order_key, now_ms);
            if run.record.state == State::Running {
                running.push(run);
            } else if run.record.state != stored_state {
                job.preview_ending(&run);
            }
        }
        job.pass_time(&running);
        job.name = shown_name;
        surveyed.push(SurveyedJob { key, alerts: job, is_running: !running.is_empty() });
    }
    Ok(surveyed)
}

/// The `wanted` jobs, whether or not they need attention.
fn among(db: &mut Db, settings: &Settings, wanted: &[JobId]) -> Result<Vec<SurveyedJob>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let mut rows = if wanted.len() <= JOBS_AT_ONCE { read(db, Some(wanted), &[])? } else { read(db, None, wanted)? };
    let keys = BTreeSet::from_iter(wanted.iter().map(job_key));
    rows.jobs.retain(|key, _| keys.contains(key));
    preview(db, settings, rows)
}

/// Gives the delays of `jobs` their causes, which lie among them or in `upstream`.
fn explain_delays(jobs: &mut [SurveyedJob], upstream: &[SurveyedJob]) {
    let holdups = holdups(&Vec::from_iter(jobs.iter().chain(upstream).map(|job| &job.alerts)));
    for job in jobs {
        if let Some(holdup) = holdups.get(&job.alerts.name) {
            job.alerts.take_holdup(holdup);
        }
    }
}

pub(crate) fn survey(db: &mut Db, settings: &Settings, filter: &JobFilter) -> Result<Survey> {
    let only = filter.only();
    let mut sections = SectionJobs::default();
    if only.is_none() {
        sections = SectionJobs::read(db, settings, has_schedule)?;
    }
    let links = only.map(|_| PendingChain::request(db)).transpose()?;
    let mut rows = read(db, only.map(std::slice::from_ref), &sections.covered)?;
    let links = links.map(|links| links.receive(db)).transpose()?.unwrap_or_default();
    let (last_check, now_ms) = (rows.last_check, rows.now_ms);
    if let Some(only) = only
        && rows.jobs.values().all(|(_, job)| !job.has_run())
    {
        sections = SectionJobs::read(db, settings, has_schedule)?;
        // A pattern holds for jobs that have run, and makes nobody wait for any name that it matches.
        if !sections.covered.contains(only) && rows.jobs.values().all(|(_, job)| !job.is_watched()) {
            let jobs = rows
                .jobs
                .into_iter()
                .map(|(key, (_, alerts))| SurveyedJob { key, alerts, is_running: false })
                .collect();
            return Ok(Survey { jobs, links, last_check, now_ms });
        }
    }
    // A job that the filter leaves out may have held up one that it picks.
    let has_links = rows.jobs.values().any(|(_, job)| filter.matches(&job.name) && !job.after().is_empty());
    rows.jobs.retain(|_, (_, job)| {
        (has_links || filter.matches(&job.name)) && (job.has_run() || !sections.replaced.contains(&job.name))
    });
    let picked = rows.jobs.iter().filter(|(_, (_, job))| filter.matches(&job.name));
    let picked = BTreeSet::from_iter(picked.map(|(key, _)| *key));
    let mut jobs = preview(db, settings, rows)?;
    let mut upstream = Vec::new();
    if let Some(delayed) = jobs.first().filter(|job| only.is_some() && job.alerts.has_unexplained_delay()) {
        let chain = chain_of(db, &delayed.alerts, &links)?;
        let wanted = Vec::from_iter(chain.upstream.into_iter().flatten().flat_map(|link| link.copies));
        upstream = among(db, settings, &wanted)?;
    }
    explain_delays(&mut jobs, &upstream);
    jobs.retain(|job| picked.contains(&job.key));
    Ok(Survey { jobs, links, last_check, now_ms })
}

/// With no tables yet, there are only the jobs of the settings.
fn without_history(settings: &Settings, filter: &JobFilter) -> Survey {
    let now_ms = ids::now_ms();
    let mut jobs = Vec::new();
    for job in SectionJobs::among(Default::default(), settings, has_schedule).covered {
        if filter.matches(&job) {
            let mut alerts = JobAlerts::new(job, Storage::History, now_ms);
            preview_schedule(&mut alerts, settings);
            jobs.push(SurveyedJob { key: job_key(&alerts.name), alerts, is_running: false });
        }
    }
    Survey { jobs, links: Chain::default(), last_check: None, now_ms }
}

impl Store {
    /// These jobs, whether or not they need attention.
    pub fn survey_among(&mut self, settings: &Settings, jobs: &[JobId]) -> Result<Vec<SurveyedJob>, HistoryError> {
        self.call(|db| among(db, settings, jobs))
    }

    /// The one job that `filter` names, or else all that it picks and that may need attention. `settings` adds the
    /// schedules that nobody has stored yet.
    pub fn survey(&mut self, settings: &Settings, filter: &JobFilter) -> Result<Survey, HistoryError> {
        let survey = self.call(|db| survey(db, settings, filter).map(Some))?;
        Ok(survey.unwrap_or_else(|| without_history(settings, filter)))
    }
}
