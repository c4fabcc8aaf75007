//! Finds every job that may need attention, and reads its facts.
//!
//! A job whose last run has committed, and that has no rules, is passed over. Of any other no more is read than its
//! rules need: its last run, else its latest few, else its commits and failures one by one.

use std::collections::{BTreeMap, HashMap};

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Bool};
use gobblin_alerts::{JobFacts, PastAlert, RunFacts, condition, past_alerts};
use gobblin_core::model::{JobSettings, ids};
use gobblin_core::settings::Settings;

use super::controls::{self, LastCheck};
use super::facts::{self, Draft, MAX_OVERLAP_MS};
use crate::db::error::HistoryError;
use crate::db::rows::job_key;
use crate::db::store::Store;
use crate::db::summaries::RECENT_RUNS;
use crate::db::{Db, Pending, Result, request};
use crate::query::jobs::read_jobs;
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

#[derive(QueryableByName)]
struct Candidate {
    #[diesel(sql_type = BigInt)]
    job_key: i64,
    /// Whether its last run has not committed, or overlaps a failure.
    #[diesel(sql_type = Bool)]
    is_unsettled: bool,
}

fn request_candidates(db: &mut Db) -> Result<Pending<Candidate>> {
    let is_unsettled = format!(
        "(r.state <> 'COMMITTED' OR r.backfill IS NOT NULL OR EXISTS (SELECT 1 FROM gobblin_otel_runs f WHERE f.job_key = j.job_key \
         AND f.state = 'FAILED' AND f.backfill IS NULL AND f.order_key >= r.order_key - {} \
         AND f.start_ms + f.duration_ms >= r.start_ms))",
        MAX_OVERLAP_MS * ids::NUMBERS_PER_MS
    );
    let sql = format!(
        "SELECT j.job_key, {is_unsettled} AS is_unsettled FROM gobblin_otel_jobs j CROSS JOIN gobblin_otel_runs r \
         WHERE r.run_key = j.last_run_key AND (r.detail LIKE '%\"alerts\":{{%' OR {is_unsettled})"
    );
    request!(db, diesel::sql_query(&sql) => Candidate)
}

/// A job that is being read.
struct Job {
    draft: Draft,
    is_unsettled: bool,
    /// Whether it has runs that are not listed yet.
    has_more: bool,
}

fn drafts(jobs: &mut BTreeMap<i64, Job>, is_wanted: impl Fn(&Job) -> bool) -> Vec<&mut Draft> {
    jobs.values_mut().filter(|job| is_wanted(job)).map(|job| &mut job.draft).collect()
}

/// The jobs to read, with their controls and with the runs that few jobs have.
fn gather(db: &mut Db, now_ms: i64, settings: &Settings) -> Result<BTreeMap<i64, Job>> {
    let candidates = request_candidates(db)?;
    let failed_backfills = "r.backfill IS NOT NULL AND COALESCE(r.state, '') = 'FAILED'".to_owned();
    let mut rare_runs = listing::load(db, &[listing::unfinished(None), failed_backfills.into()])?;
    let mut with_backfills: Vec<_> = rare_runs.iter().filter(|run| run.is_backfill).map(|run| run.job_key).collect();
    with_backfills.sort_unstable();
    with_backfills.dedup();
    let backfills = Vec::from_iter(facts::backfills_sql(&with_backfills));
    rare_runs.extend(listing::load(db, &backfills)?);

    let controls = controls::read(db, None)?;
    let with_rules = settings.own_jobs.iter().filter(|(_, job)| job.settings.alerts.is_some()).map(|(name, _)| name);
    let named: HashMap<_, _> = with_rules
        .chain(controls.iter().map(|controls| &controls.job_name))
        .map(|name| (job_key(name), name))
        .collect();

    let mut is_unsettled: HashMap<_, _> = named.keys().map(|key| (*key, false)).collect();
    is_unsettled.extend(db.rows(candidates)?.into_iter().map(|job| (job.job_key, job.is_unsettled)));
    is_unsettled.extend(rare_runs.iter().map(|run| (run.job_key, true)));
    let mut jobs = BTreeMap::new();
    for job in read_jobs(db, Some(&Vec::from_iter(is_unsettled.keys().copied())))? {
        let mut draft = Draft::new(&job.name, now_ms);
        // A database that lacks some of a name's characters has it with escapes.
        draft.key = job.key;
        let has_more = job.recent.len() == RECENT_RUNS;
        draft.add(job.recent);
        jobs.insert(job.key, Job { draft, is_unsettled: is_unsettled[&job.key], has_more });
    }
    for (key, name) in named {
        jobs.entry(key).or_insert_with(|| Job {
            draft: Draft::new(name, now_ms),
            is_unsettled: false,
            has_more: false,
        });
    }
    for controls in &controls {
        jobs.entry(job_key(&controls.job_name)).and_modify(|job| controls.apply(&mut job.draft.facts));
    }
    facts::distribute(&mut drafts(&mut jobs, |_| true), rare_runs);
    Ok(jobs)
}

fn survey(db: &mut Db, settings: &Settings) -> Result<Survey> {
    let now_ms = db.now()?;
    let jobs = &mut gather(db, now_ms, settings)?;
    // Backfills may have pushed every other run out of the latest few.
    facts::read_by_state(db, &mut drafts(jobs, |job| job.has_more && job.draft.facts.last_regular().is_none()), &[])?;

    let ruling_run = |draft: &Draft| Vec::from_iter(draft.ruling_run().map(|run| run.id.clone()));
    facts::read_records(db, &mut drafts(jobs, |_| true), ruling_run)?;
    for draft in drafts(jobs, |_| true) {
        draft.take_rules(settings.own_jobs.get(&*draft.facts.name).map(|job| &*job.settings));
    }

    let lacks_runs = |job: &Job| job.has_more && !job.draft.can_be_judged();
    facts::read_by_state(db, &mut drafts(jobs, lacks_runs), &[])?;
    for job in jobs.values_mut().filter(|job| job.has_more) {
        job.draft.facts.may_have_more_failures = job.draft.lacks_first_failure();
    }
    facts::read_overlaps(db, &mut drafts(jobs, |job| job.is_unsettled && job.has_more))?;
    facts::read_records(db, &mut drafts(jobs, |_| true), |draft| draft.facts.records_to_judge())?;

    let mut jobs: Vec<_> = std::mem::take(jobs).into_values().map(|job| job.draft.facts).collect();
    controls::read_waits(db, &mut jobs.iter_mut().collect::<Vec<_>>())?;
    jobs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(Survey { jobs, last_check: controls::last_check(db)?, now_ms })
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
