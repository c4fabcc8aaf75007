//! Finds every job that may need attention, and reads its facts.
//!
//! A job whose last run has committed, and that has no rules, is passed over. Of any other no more is read than its
//! rules need: its last run, else its latest few, else its commits and failures one by one.

use std::collections::{BTreeMap, HashMap};

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Nullable};
use gobblin_alerts::{JobFacts, PastAlert, RunFacts, condition, past_alerts};
use gobblin_core::model::{JobSettings, ids};
use gobblin_core::settings::Settings;

use super::controls::{self, LastCheck};
use super::facts::{self, Draft, MAX_OVERLAP_MS};
use crate::db::error::HistoryError;
use crate::db::rows::job_key;
use crate::db::runs::RECENT_RUNS;
use crate::db::store::Store;
use crate::db::{Db, Pending, Result, request};
use crate::query::jobs::{JobReader, JobRow, SELECT_JOBS, jobs_with_keys};
use crate::query::listing;

/// The jobs that may need attention, as of one moment.
#[derive(Debug, Default)]
pub struct Survey {
    /// Each job with rules, a snooze or a retirement, and each whose runs have not simply committed. By name.
    pub jobs: Vec<JobFacts>,
    /// When `gobblin check` last ran.
    pub last_check: Option<LastCheck>,
    /// The database's clock.
    pub now_ms: i64,
}

/// How many of a job's runs are searched for its past alerts, and for the names in its rules.
const RUNS_LOOKED_BACK: u64 = 100;
/// The `review` of a job whose last run has committed, and has rules.
const HAS_RULES: i64 = 1;
/// That of a job whose last run has not committed, or overlaps a failure.
const IS_UNSETTLED: i64 = 2;

#[derive(QueryableByName)]
struct Candidate {
    #[diesel(embed)]
    job: JobRow,
    #[diesel(sql_type = BigInt)]
    review: i64,
    /// The start of its last commit, if it is unsettled and has one.
    #[diesel(sql_type = Nullable<BigInt>)]
    commit_ms: Option<i64>,
}

fn request_candidates(db: &mut Db) -> Result<Pending<Candidate>> {
    let has_rules = "r.detail LIKE '%\"alerts\":{%'";
    let reviews = {
        // Each subquery reads little of an index, however many runs the job has. `j.job_key * 0` makes a `BIGINT`.
        format!(
            "{SELECT_JOBS}, j.job_key * 0 + CASE WHEN EXISTS (SELECT 1 FROM gobblin_otel_runs f \
             WHERE f.job_key = j.job_key AND f.state = 'FAILED' AND f.start_ms >= j.last_start_ms - {MAX_OVERLAP_MS} \
             AND f.start_ms + f.duration_ms >= j.last_start_ms) THEN {IS_UNSETTLED} ELSE \
             (SELECT CASE WHEN r.state <> 'COMMITTED' THEN {IS_UNSETTLED} WHEN {has_rules} THEN {HAS_RULES} ELSE 0 END \
             FROM gobblin_otel_runs r WHERE r.job_key = j.job_key AND r.start_ms = j.last_start_ms \
             ORDER BY r.id DESC LIMIT 1) END AS review FROM gobblin_otel_jobs j"
        )
    };
    let sql = format!(
        "SELECT reviews.*, CASE WHEN review = {IS_UNSETTLED} THEN (SELECT c.start_ms FROM gobblin_otel_runs c \
         WHERE c.job_key = reviews.job_key AND c.state = 'COMMITTED' ORDER BY c.start_ms DESC LIMIT 1) END AS commit_ms \
         FROM ({reviews}) AS reviews WHERE review > 0"
    );
    request!(db, diesel::sql_query(&sql) => Candidate)
}

/// A job that is being read.
struct Job {
    draft: Draft,
    /// `None` if it has never run.
    row: Option<JobRow>,
    is_unsettled: bool,
    /// Its next listing need not go back further than this.
    commit_ms: Option<i64>,
    /// Whether it has runs that are not listed yet.
    has_more: bool,
}

fn drafts(jobs: &mut BTreeMap<i64, Job>, is_wanted: impl Fn(&Job) -> bool) -> Vec<&mut Draft> {
    jobs.values_mut().filter(|job| is_wanted(job)).map(|job| &mut job.draft).collect()
}

/// Lists the latest `limit` runs of the jobs that `is_wanted` picks.
fn read_latest(
    db: &mut Db,
    reader: &JobReader,
    jobs: &mut BTreeMap<i64, Job>,
    limit: i64,
    is_wanted: impl Fn(&Job) -> bool,
) -> Result<()> {
    let wanted = jobs.values().filter(|job| is_wanted(job));
    let rows: Vec<_> = wanted.filter_map(|job| Some(job.row.clone()?.since(job.commit_ms))).collect();
    for (key, runs) in reader.latest_runs(db, &rows, limit)? {
        let Some(job) = jobs.get_mut(&key) else { continue };
        job.has_more = job.commit_ms.take().is_some() || runs.len() as i64 == limit;
        job.draft.add(runs);
    }
    Ok(())
}

/// The jobs to read, with their controls and with the runs that few jobs have.
fn gather(db: &mut Db, reader: &JobReader, settings: &Settings) -> Result<BTreeMap<i64, Job>> {
    let order = &reader.order;
    let candidates = request_candidates(db)?;
    let rare = [facts::unfinished_sql(None), "r.backfill IS NOT NULL AND COALESCE(r.state, '') = 'FAILED'".to_owned()];
    let mut rare_runs = listing::load(db, order, &rare)?;
    let mut with_backfills: Vec<_> = rare_runs.iter().filter(|run| run.is_backfill).map(|run| run.job_key).collect();
    with_backfills.sort_unstable();
    with_backfills.dedup();
    let backfills = Vec::from_iter(facts::backfills_sql(&with_backfills));
    rare_runs.extend(listing::load(db, order, &backfills)?);

    let controls = controls::read(db, None)?;
    let with_rules = settings.own_jobs.iter().filter(|(_, job)| job.settings.alerts.is_some()).map(|(name, _)| name);
    let named: HashMap<_, _> = with_rules
        .chain(controls.iter().map(|controls| &controls.job_name))
        .map(|name| (job_key(name), name))
        .collect();

    let new = |name: &str, row: Option<JobRow>, is_unsettled| {
        let mut draft = Draft::new(name, order.now_ms);
        // A database that lacks some of a name's characters has it with escapes.
        draft.key = row.as_ref().map_or(draft.key, |row| row.job_key);
        Job { draft, row, is_unsettled, commit_ms: None, has_more: false }
    };
    let mut jobs = BTreeMap::new();
    for Candidate { job, review, commit_ms } in db.rows(candidates)? {
        jobs.insert(job.job_key, Job { commit_ms, ..new(&job.name, Some(job.clone()), review == IS_UNSETTLED) });
    }
    let unsettled: Vec<_> = rare_runs.iter().map(|run| run.job_key).chain(reader.irregular.keys().copied()).collect();
    let mut missing: Vec<_> = named.keys().chain(&unsettled).copied().filter(|key| !jobs.contains_key(key)).collect();
    missing.sort_unstable();
    missing.dedup();
    for row in jobs_with_keys(db, &missing)? {
        jobs.insert(row.job_key, new(&row.name, Some(row.clone()), false));
    }
    for (key, name) in named {
        jobs.entry(key).or_insert_with(|| new(name, None, false));
    }
    for key in unsettled {
        jobs.entry(key).and_modify(|job| job.is_unsettled = true);
    }
    for controls in &controls {
        jobs.entry(job_key(&controls.job_name)).and_modify(|job| controls.apply(&mut job.draft.facts));
    }
    facts::distribute(&mut drafts(&mut jobs, |_| true), rare_runs);
    Ok(jobs)
}

fn survey(db: &mut Db, settings: &Settings) -> Result<Survey> {
    let reader = JobReader::new(db)?;
    let order = &reader.order;
    let jobs = &mut gather(db, &reader, settings)?;
    read_latest(db, &reader, jobs, 1, |job| !job.is_unsettled)?;
    read_latest(db, &reader, jobs, RECENT_RUNS, |job| job.is_unsettled)?;
    // Backfills may have pushed every other run out of the latest few.
    facts::read_by_state(
        db,
        order,
        &mut drafts(jobs, |job| job.has_more && job.draft.facts.last_regular().is_none()),
        &[],
    )?;

    let ruling_run = |draft: &Draft| Vec::from_iter(draft.ruling_run().map(|run| run.id.clone()));
    facts::read_records(db, &mut drafts(jobs, |_| true), ruling_run)?;
    for draft in drafts(jobs, |_| true) {
        draft.take_rules(settings.own_jobs.get(&*draft.facts.name).map(|job| &*job.settings));
    }

    let lacks_runs = |job: &Job| job.has_more && !job.draft.can_be_judged();
    read_latest(db, &reader, jobs, RECENT_RUNS, |job| {
        lacks_runs(job) && job.draft.facts.runs.len() < RECENT_RUNS as usize
    })?;
    facts::read_by_state(db, order, &mut drafts(jobs, lacks_runs), &[])?;
    for job in jobs.values_mut().filter(|job| job.has_more) {
        job.draft.facts.may_have_more_failures = job.draft.lacks_first_failure();
    }
    facts::read_overlaps(db, order, &mut drafts(jobs, |job| job.is_unsettled && job.has_more))?;
    facts::read_records(db, &mut drafts(jobs, |_| true), |draft| draft.facts.records_to_judge())?;

    let mut jobs: Vec<_> = std::mem::take(jobs).into_values().map(|job| job.draft.facts).collect();
    controls::read_waits(db, &mut jobs.iter_mut().collect::<Vec<_>>())?;
    jobs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(Survey { jobs, last_check: controls::last_check(db)?, now_ms: order.now_ms })
}

fn never_run(name: &str, own: Option<&JobSettings>) -> JobFacts {
    let mut facts = JobFacts { name: name.into(), now_ms: ids::now_ms(), ..JobFacts::default() };
    facts.take_rules(None, own);
    facts
}

/// With no tables yet, there are only the jobs of the settings.
fn without_history(settings: &Settings) -> Survey {
    let jobs = settings.own_jobs.iter().map(|(name, job)| never_run(name, Some(&job.settings))).collect();
    Survey { jobs, last_check: None, now_ms: ids::now_ms() }
}

impl Store {
    /// The jobs that may need attention. Their sections in `settings` win over the rules of their last runs.
    pub fn survey(&mut self, settings: &Settings) -> Result<Survey, HistoryError> {
        Ok(self.call(|db| survey(db, settings).map(Some))?.unwrap_or_else(|| without_history(settings)))
    }

    /// One job as it is now, likewise.
    pub fn job_facts(&mut self, job: &str, settings: &Settings) -> Result<JobFacts, HistoryError> {
        let own = settings.own_jobs.get(job).map(|job| &*job.settings);
        Ok(self.call(|db| facts::current(db, job, own).map(Some))?.unwrap_or_else(|| never_run(job, own)))
    }

    /// The resolved alerts among a job's latest runs, the latest first.
    pub fn past_alerts(&mut self, job: &str) -> Result<Vec<PastAlert>, HistoryError> {
        Ok(past_alerts(&self.call(|db| facts::recent(db, job, RUNS_LOOKED_BACK))?))
    }

    /// A sentence on each name in the rules of `job` that none of its latest runs has had.
    pub fn unknown_names(&mut self, job: &JobFacts) -> Result<Vec<String>, HistoryError> {
        // The runs at hand usually have them all.
        let at_hand: Vec<_> = job.runs.iter().filter_map(|run| run.record.as_deref()).collect();
        if condition::unknown_names(&job.rules, &at_hand).is_empty() {
            return Ok(Vec::new());
        }
        let recent = self.call(|db| facts::recent(db, &job.name, RUNS_LOOKED_BACK))?;
        // A run that has failed may just not have come as far as a stage.
        if !recent.runs.iter().any(RunFacts::is_success) {
            return Ok(Vec::new());
        }
        let runs: Vec<_> = recent.runs.iter().filter_map(|run| run.record.as_deref()).collect();
        Ok(condition::unknown_names(&job.rules, &runs))
    }
}
