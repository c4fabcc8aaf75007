//! Reads the runs that decide the alerts of jobs. Each step serves many jobs in one round trip.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gobblin_alerts::{BASELINE_RUNS, Figures, JobFacts, RunFacts};
use gobblin_core::model::ids::NUMBERS_PER_MS;
use gobblin_core::model::{JobSettings, RunRecord, State};

use super::controls;
use crate::db::rows::job_key;
use crate::db::{Db, Result};
use crate::query::listing::{self, ListedRun, Part, Selection};
use crate::query::order::Basis;
use crate::query::read::runs_with_keys;

/// Further failures in a row are only counted.
const FAILURES_LISTED: u64 = 20;
/// The commits among which those of one weekday are looked for.
const COMMITS_BY_WEEKDAY: u64 = 400;
/// A failure that outlasts a later success is found if it began no longer than this before that success.
pub(super) const MAX_OVERLAP_MS: i64 = 7 * 86_400_000;

/// A job whose facts are being read.
pub(super) struct Draft {
    pub key: i64,
    pub facts: JobFacts,
    /// The same runs as in `facts`, but for `subject`.
    listed: Vec<ListedRun>,
    records: HashMap<i64, Arc<RunRecord>>,
    has_counted_failures: bool,
    /// The run after which nothing is read, as it is stored and as its process has it.
    subject: Option<(ListedRun, Arc<RunRecord>)>,
}

impl Draft {
    pub fn new(name: &str, now_ms: i64) -> Self {
        let facts = JobFacts { name: name.into(), now_ms, ..JobFacts::default() };
        Self {
            key: job_key(name),
            facts,
            listed: Vec::new(),
            records: HashMap::new(),
            has_counted_failures: false,
            subject: None,
        }
    }

    fn selection(&self) -> Selection<'_> {
        Selection {
            job_key: Some(self.key),
            earlier_than: self.subject.as_ref().map(|(run, _)| run),
            ..Selection::default()
        }
    }

    /// Takes in some of the job's runs.
    pub fn add(&mut self, runs: impl IntoIterator<Item = ListedRun>) {
        let mut listed = std::mem::take(&mut self.listed);
        listed.extend(runs);
        Selection { job_key: None, ..self.selection() }.arrange(&mut listed);
        self.listed = listed;
        self.fill_runs();
    }

    fn fill_runs(&mut self) {
        let subject = self.subject.iter().map(|(stored, run)| {
            let start_ms = stored.position.time_ms;
            let end_ms = start_ms.saturating_add_unsigned(run.progress.duration_ms);
            RunFacts { start_ms, end_ms, has_own_times: stored.position.basis == Basis::Start, ..RunFacts::of(run) }
        });
        let others = self.listed.iter().map(|run| RunFacts {
            id: run.id.as_str().into(),
            state: run.state,
            start_ms: run.position.time_ms,
            end_ms: run.end_ms(),
            has_own_times: run.position.basis == Basis::Start,
            is_backfill: run.is_backfill,
            is_provisional: run.is_provisional,
            figures: Figures { records: run.records, bytes: run.bytes, duration_ms: run.duration_ms },
            record: self.records.get(&run.position.key).cloned(),
        });
        self.facts.runs = subject.chain(others).collect();
    }

    /// The run whose rules are the job's.
    pub fn ruling_run(&self) -> Option<&RunFacts> {
        self.facts.last_regular().or(self.facts.runs.first())
    }

    /// Takes the rules, once the record of [`Self::ruling_run`] is read.
    pub fn take_rules(&mut self, own: Option<&JobSettings>) {
        let record = self.ruling_run().and_then(|run| run.record.clone());
        self.facts.take_rules(record.as_ref().map(|record| &*record.settings), own);
    }

    /// Whether its listed runs, which must be its latest, say which of its alerts are open.
    pub fn can_be_judged(&self) -> bool {
        let rules = &self.facts.rules;
        let has_failed_enough = self.facts.standing_failures(false).len() >= rules.max_failures.unwrap_or(1) as usize;
        self.successes().count() as u64 >= self.successes_needed() || (has_failed_enough && !rules.judge_commits())
    }

    /// Whether its failures in a row may have begun before its listed runs.
    pub fn lacks_first_failure(&self) -> bool {
        !self.has_counted_failures && self.successes().next().is_none()
    }

    /// How many successes its rules need.
    fn successes_needed(&self) -> u64 {
        match self.facts.needs_baseline() {
            true if self.facts.rules.usual_by_weekday => COMMITS_BY_WEEKDAY,
            true => BASELINE_RUNS as u64 + 1,
            false => 1,
        }
    }

    /// Its listed successes that are no backfills, newest first.
    fn successes(&self) -> impl Iterator<Item = &RunFacts> {
        self.facts.runs.iter().filter(|run| run.is_success() && !run.is_backfill)
    }
}

/// Gives each of `runs` to the draft of its job.
pub(super) fn distribute(drafts: &mut [&mut Draft], runs: Vec<ListedRun>) {
    let mut of_jobs = HashMap::<_, Vec<_>>::new();
    for run in runs {
        of_jobs.entry(run.job_key).or_default().push(run);
    }
    for draft in drafts {
        if let Some(runs) = of_jobs.remove(&draft.key) {
            draft.add(runs);
        }
    }
}

/// The backfills of these jobs.
pub(super) fn backfills_sql(job_keys: &[i64]) -> Option<Part> {
    let keys: Vec<_> = job_keys.iter().map(i64::to_string).collect();
    (!keys.is_empty()).then(|| format!("r.backfill IS NOT NULL AND r.job_key + 0 IN ({})", keys.join(", ")).into())
}

/// Reads each job's latest run, commits and failures, however far back they lie, and the runs that meet `others`.
pub(super) fn read_by_state(db: &mut Db, drafts: &mut [&mut Draft], others: &[Part]) -> Result<()> {
    let mut conditions = others.to_vec();
    let mut failures_in_full = Vec::new();
    for draft in drafts.iter() {
        let regular = Selection { is_regular: true, ..draft.selection() };
        // Messages show the usual figures, whatever the rules need.
        let commits = draft.successes_needed().max(BASELINE_RUNS as u64 + 1);
        for (state, limit) in [(None, 1), (Some(State::Committed), commits), (Some(State::Failed), FAILURES_LISTED)] {
            conditions.extend(Selection { state, ..regular.clone() }.newest_parts(db.dialect(), limit));
        }
    }
    let runs = listing::load(db, &conditions)?;
    distribute(drafts, runs);
    for draft in drafts {
        draft.has_counted_failures = true;
        let failures = draft.listed.iter().filter(|run| run.state == State::Failed && !run.is_backfill);
        if failures.count() as u64 >= FAILURES_LISTED {
            draft.facts.unlisted_failures = count_unlisted_failures(db, draft)?;
            failures_in_full.push(&mut **draft);
        }
    }
    read_overlaps(db, &mut failures_in_full)
}

fn count_unlisted_failures(db: &mut Db, draft: &Draft) -> Result<u64> {
    if draft.subject.as_ref().is_some_and(|(_, run)| run.state == State::Committed) {
        return Ok(0);
    }
    let since_success = || draft.listed.iter().take_while(|run| !run.is_regular_success() || run.is_provisional);
    let listed = since_success().filter(|run| run.state == State::Failed && !run.is_backfill).count() as u64;
    if listed < FAILURES_LISTED {
        return Ok(0);
    }
    let all = Selection {
        state: Some(State::Failed),
        later_than: draft.listed.get(since_success().count()),
        since_ms: draft.facts.retired_after_ms.map(|last_ms| last_ms + 1),
        is_regular: true,
        ..draft.selection()
    };
    Ok(listing::count(db, &all)?.saturating_sub(listed))
}

/// Reads the failures that began before each job's last success, and had not ended when that began.
pub(super) fn read_overlaps(db: &mut Db, drafts: &mut [&mut Draft]) -> Result<()> {
    let bound_of = |draft: &Draft| Some((draft.key, draft.successes().next()?.start_ms.max(0)));
    let bounds: Vec<_> = drafts.iter().filter_map(|draft| bound_of(draft)).collect();
    let runs = listing::load_ranges(db, &bounds, |key, start_ms| {
        format!(
            "r.job_key = {key} AND r.state = 'FAILED' \
             AND r.backfill IS NULL \
             AND r.order_key >= ({start_ms} - {MAX_OVERLAP_MS}) * {NUMBERS_PER_MS} AND r.start_ms + 0 BETWEEN {start_ms} - {MAX_OVERLAP_MS} AND {start_ms} \
             AND r.start_ms + r.duration_ms >= {start_ms}"
        )
    })?;
    distribute(drafts, runs);
    Ok(())
}

/// Reads the whole records of the runs that `wanted` names.
pub(super) fn read_records(
    db: &mut Db,
    drafts: &mut [&mut Draft],
    wanted: impl Fn(&Draft) -> Vec<Arc<str>>,
) -> Result<()> {
    let mut owners = HashMap::new();
    for (index, draft) in drafts.iter().enumerate() {
        let ids = wanted(draft);
        let runs = draft.listed.iter().filter(|run| ids.iter().any(|id| **id == run.id));
        owners.extend(runs.map(|run| (run.position.key, index)));
    }
    let mut keys: Vec<_> = owners.keys().copied().collect();
    keys.sort_unstable();
    let mut changed = HashSet::new();
    for run in runs_with_keys(db, &keys)? {
        drafts[owners[&run.key]].records.insert(run.key, run.record);
        changed.insert(owners[&run.key]);
    }
    for index in changed {
        drafts[index].fill_runs();
    }
    Ok(())
}

/// Reads one job's runs and controls.
fn read_job(db: &mut Db, draft: &mut Draft) -> Result<()> {
    controls::read(db, Some(draft.key))?.iter().for_each(|controls| controls.apply(&mut draft.facts));
    let mut others = vec![listing::unfinished(Some(draft.key))];
    others.extend(backfills_sql(&[draft.key]));
    read_by_state(db, &mut [draft], &others)
}

/// The job of `run`, without any later run.
pub(super) fn until(db: &mut Db, run: &Arc<RunRecord>) -> Result<JobFacts> {
    let mut draft = Draft::new(&run.name, db.now()?);
    draft.subject = Some((listing::locate(db, &run.id, run.start_ms)?, run.clone()));
    draft.facts.take_rules(Some(&run.settings), None);
    draft.fill_runs();
    read_job(db, &mut draft)?;
    read_records(db, &mut [&mut draft], |draft| draft.facts.wanted_baseline())?;
    Ok(draft.facts)
}

/// A job as it is now.
pub(super) fn current(db: &mut Db, name: &str, own: Option<&JobSettings>) -> Result<JobFacts> {
    let mut draft = Draft::new(name, db.now()?);
    read_job(db, &mut draft)?;
    read_records(db, &mut [&mut draft], |draft| draft.facts.wanted_records())?;
    draft.take_rules(own);
    if draft.successes_needed() == COMMITS_BY_WEEKDAY {
        read_by_state(db, &mut [&mut draft], &[])?;
    }
    read_records(db, &mut [&mut draft], |draft| draft.facts.wanted_records())?;
    controls::read_waits(db, &mut [&mut draft.facts])?;
    Ok(draft.facts)
}

/// A job's latest `limit` runs, all whole.
pub(super) fn recent(db: &mut Db, name: &str, limit: u64) -> Result<JobFacts> {
    let mut draft = Draft::new(name, db.now()?);
    let runs = listing::newest(db, &draft.selection(), limit)?;
    draft.add(runs);
    read_records(db, &mut [&mut draft], |draft| draft.facts.runs.iter().map(|run| run.id.clone()).collect())?;
    Ok(draft.facts)
}
