//! Lists runs in their order, without reading more rows than it lists.
//!
//! A query is a union of parts, each of which an index gives in order. They are merged here.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Text};
use gobblin_core::model::State;

use super::job_ids::keys_sql;
use super::order::{Basis, Position, date_future_runs};
use crate::db::order::{first_key_at, own_key};
use crate::db::period::keys_within;
use crate::db::rows::{has_passed, is_plain_id, state_of, unsigned};
use crate::db::summaries::RunFigures;
use crate::db::{Db, Dialect, Pending, Result, request};

/// SQLite allows a union 500 parts.
const PARTS_AT_ONCE: usize = 480;
/// Past this many, reading all runs in their order is cheaper than merging the newest of each job.
const MAX_RUNS_MERGED: u64 = 12_000;

const COLUMNS: &str = "r.run_key, r.id, r.job_key, r.order_key, r.state, r.lost, r.backfill, r.deadline_ms, r.start_ms, \
    r.duration_ms, r.records, r.bytes, r.deadline_state";
const STATES: [State; 4] = [State::Running, State::Committed, State::Failed, State::Cancelled];

/// Which runs to list.
#[derive(Clone, Default)]
pub(crate) struct Selection<'a> {
    pub job_key: Option<i64>,
    /// A run that is past its deadline has the state that silence gives it.
    pub state: Option<State>,
    /// Only runs that are no backfills.
    pub is_regular: bool,
    /// Only runs that are placed at or after this time.
    pub since_ms: Option<i64>,
    /// Only runs that are placed before this time.
    pub until_ms: Option<i64>,
    pub earlier_than: Option<&'a ListedRun>,
    pub later_than: Option<&'a ListedRun>,
    /// Only runs that meet this condition in SQL, which calls the run `r`.
    pub condition: Option<&'a str>,
    /// Whether that condition is on properties. An index has them beside the order, but not beside the states.
    pub searches_properties: bool,
    /// Only runs that are in each of these. The first is searched.
    pub subsets: Vec<Subset>,
}

/// Runs that have an index of their own.
#[derive(Clone)]
pub(crate) struct Subset {
    index: &'static str,
    column: &'static str,
    /// What the column is compared with. A run passes one of these at most.
    comparisons: Vec<String>,
}

impl Subset {
    /// The runs of a partition, and of those within it.
    pub fn of_partition(partition: &str) -> Self {
        let comparison = |keys: RangeInclusive<i64>| match keys.into_inner() {
            (first, last) if first == last => format!("= {first}"),
            (first, last) => format!("BETWEEN {first} AND {last}"),
        };
        let comparisons = keys_within(partition).into_iter().map(comparison).collect();
        Self { index: "gobblin_otel_runs_of_partition", column: "r.partition_key", comparisons }
    }

    /// The runs that the run `id` has started.
    pub fn of_parent(id: &str) -> Self {
        // No other id is stored in that column, and none is empty.
        let id = if is_plain_id(id) { id } else { "" };
        Self { index: "gobblin_otel_runs_of_parent", column: "r.parent_id", comparisons: vec![format!("= '{id}'")] }
    }

    fn conditions(&self) -> impl Iterator<Item = String> {
        self.comparisons.iter().map(|comparison| format!("{} {comparison}", self.column))
    }
}

/// The condition that the run called `alias` is a backfill, or that it is none.
pub(crate) fn backfill_sql(alias: &str, is_backfill: bool) -> String {
    let column = format!("COALESCE({alias}.backfill, FALSE)");
    if is_backfill { column } else { format!("NOT {column}") }
}

/// The figures of a run that lists need.
#[derive(Clone, Debug)]
pub(crate) struct ListedRun {
    pub id: String,
    pub job_key: i64,
    pub position: Position,
    pub state: State,
    pub start_ms: i64,
    pub duration_ms: u64,
    pub records: u64,
    pub bytes: u64,
    pub is_backfill: bool,
    pub is_lost: bool,
}

impl ListedRun {
    /// The run as a reader sees it at `now_ms`.
    pub fn new(row: RunFigures, now_ms: i64) -> Self {
        let stored_state = state_of(&row.state);
        let is_overdue = has_passed(row.deadline_ms, now_ms);
        let state =
            if is_overdue { row.deadline_state.as_deref().map_or(State::Failed, state_of) } else { stored_state };
        Self {
            id: row.id,
            job_key: row.job_key,
            position: Position::new(row.run_key, row.order_key, row.start_ms, now_ms),
            state,
            start_ms: row.start_ms,
            duration_ms: unsigned(row.duration_ms),
            records: unsigned(row.records),
            bytes: unsigned(row.bytes),
            is_backfill: row.backfill == Some(true),
            is_lost: row.lost || (is_overdue && stored_state == State::Running && row.deadline_state.is_none()),
        }
    }

    /// Whether it shows that its job is doing its regular work.
    pub fn is_regular_success(&self) -> bool {
        self.state == State::Committed && !self.is_backfill
    }

    /// When it ended, as far as that is known.
    pub fn end_ms(&self) -> i64 {
        match self.position.basis {
            Basis::Arrival => self.position.time_ms,
            _ => self.position.time_ms.saturating_add_unsigned(self.duration_ms),
        }
    }
}

/// A part of a union.
#[derive(Clone)]
pub(crate) struct Part {
    index: Option<&'static str>,
    condition: String,
    /// What follows the condition.
    tail: String,
}

/// All the runs that meet a condition.
impl From<String> for Part {
    fn from(condition: String) -> Self {
        Self { index: None, condition, tail: String::new() }
    }
}

impl Part {
    fn select(&self, dialect: Dialect, columns: &str) -> String {
        let hint = self.index.map(|index| dialect.by_index(index)).unwrap_or_default();
        format!("SELECT {columns} FROM gobblin_otel_runs r {hint} WHERE {} {}", self.condition, self.tail)
    }
}

impl Selection<'_> {
    /// The lowest and the highest `order_key`. SQLite gives an index only one bound on each side.
    fn range(&self) -> (i64, i64) {
        let key_of = |bound: &ListedRun| bound.position.order_key;
        let lowest = [self.since_ms.map(first_key_at), self.later_than.map(key_of)];
        let highest = [self.until_ms.map(|until_ms| first_key_at(until_ms) - 1), self.earlier_than.map(key_of)];
        (lowest.into_iter().flatten().fold(-i64::MAX, i64::max), highest.into_iter().flatten().fold(i64::MAX, i64::min))
    }

    fn includes(&self, run: &ListedRun) -> bool {
        let (lowest, highest) = self.range();
        self.job_key.is_none_or(|key| run.job_key == key)
            && self.state.is_none_or(|state| run.state == state)
            && !(self.is_regular && run.is_backfill)
            && (lowest..=highest).contains(&run.position.order_key)
            && self.earlier_than.is_none_or(|bound| run.position.rank() < bound.position.rank())
            && self.later_than.is_none_or(|bound| run.position.rank() > bound.position.rank())
    }

    /// All that it asks but the job and the state. `order_key` stands for that column.
    fn common_sql(&self, order_key: &str) -> String {
        let (lowest, highest) = self.range();
        let mut terms = vec![format!("{order_key} BETWEEN {lowest} AND {highest}")];
        for (bound, sign) in [(self.earlier_than, '<'), (self.later_than, '>')] {
            let Some(ListedRun { position: Position { order_key, key, .. }, .. }) = bound else { continue };
            terms.push(format!("CASE WHEN r.order_key = {order_key} THEN r.run_key {sign} {key} ELSE TRUE END"));
        }
        if self.is_regular {
            terms.push(backfill_sql("r", false));
        }
        // The form keeps planners from searching by it.
        let test = |subset: &Subset| Vec::from_iter(subset.conditions()).join(" OR ");
        terms.extend(self.subsets.iter().map(|subset| format!("COALESCE({}, FALSE)", test(subset))));
        terms.extend(self.condition.map(|condition| format!("({condition})")));
        terms.join(" AND ")
    }

    /// The parts that an index gives in order, each cut off after `limit` runs. No run is in two.
    fn ordered_parts(&self, dialect: Dialect, limit: Option<u64>) -> Vec<Part> {
        let mut common = self.common_sql("r.order_key");
        if self.state.is_some() {
            common += &format!(" AND (r.deadline_ms IS NULL OR r.deadline_ms + 0 >= {})", dialect.now());
        }
        let part = |index, condition: String, first_column: &str| Part {
            index: Some(index),
            condition: format!("{condition} AND {common}"),
            tail: match limit {
                Some(limit) => format!("ORDER BY {first_column} r.order_key DESC, r.run_key DESC LIMIT {limit}"),
                None => String::new(),
            },
        };
        if let Some(subset) = self.subsets.first() {
            let of_job = self.job_key.map(|key| format!(" AND r.job_key = {key}")).unwrap_or_default();
            let of_state = self.state.map(|state| format!(" AND r.state = '{state}'")).unwrap_or_default();
            let of_subset = |condition| part(subset.index, format!("{condition}{of_job}{of_state}"), "");
            return subset.conditions().map(of_subset).collect();
        }
        let Some(key) = self.job_key else {
            return vec![match self.state {
                None => part("gobblin_otel_runs_in_order", "TRUE".into(), ""),
                Some(state) if self.searches_properties => {
                    part("gobblin_otel_runs_in_order", format!("r.state = '{state}'"), "")
                }
                Some(state) => part("gobblin_otel_runs_of_state", format!("r.state = '{state}'"), ""),
            }];
        };
        if self.state.is_none() && !self.is_regular {
            return vec![part("gobblin_otel_runs_of_job", format!("r.job_key = {key}"), "")];
        }
        let kinds = if self.is_regular { &["IS NULL"][..] } else { &["IS NULL", "= TRUE"] };
        let mut parts = Vec::new();
        for state in self.state.as_ref().map_or(&STATES[..], std::slice::from_ref) {
            for kind in kinds {
                let condition = format!("r.job_key = {key} AND r.state = '{state}' AND r.backfill {kind}");
                // PostgreSQL follows the index past an `IS NULL` only if the order names that column.
                parts.push(part("gobblin_otel_runs_of_job_state", condition, "r.backfill DESC,"));
            }
        }
        parts
    }

    /// The runs that have got its state by passing their deadline. They are few, so all are read.
    fn overdue_part(&self, dialect: Dialect) -> Option<Part> {
        let state = self.state?;
        // `+ 0` keeps PostgreSQL to the small index of deadlines.
        let of_job = self.job_key.map(|key| format!("AND r.job_key + 0 = {key}")).unwrap_or_default();
        let condition = format!(
            "r.deadline_ms < {} AND COALESCE(r.deadline_state, 'FAILED') = '{state}' {of_job} AND {}",
            dialect.now(),
            self.common_sql("r.order_key + 0")
        );
        Some(Part { index: Some("gobblin_otel_runs_by_deadline"), ..condition.into() })
    }

    /// The parts that have the newest `limit` of the selected runs, and maybe others.
    pub fn newest_parts(&self, dialect: Dialect, limit: u64) -> Vec<Part> {
        let mut parts = self.ordered_parts(dialect, Some(limit.min(i64::MAX as u64)));
        parts.extend(self.overdue_part(dialect));
        parts
    }

    /// Puts the selected ones of `runs` in order, newest first.
    pub fn arrange(&self, runs: &mut Vec<ListedRun>) {
        runs.retain(|run| self.includes(run));
        runs.sort_unstable_by_key(|run| Reverse(run.position.rank()));
        runs.dedup_by_key(|run| run.position.key);
    }
}

/// Runs that have been asked for, with the time at which they are read.
pub(crate) struct PendingList {
    rows: Vec<Pending<RunFigures>>,
    now: Pending<i64>,
}

impl PendingList {
    pub fn request(db: &mut Db, parts: &[Part]) -> Result<Self> {
        let dialect = db.dialect();
        let mut rows = Vec::new();
        for parts in parts.chunks(PARTS_AT_ONCE) {
            let parts = parts.iter().map(|part| format!("SELECT * FROM ({}) AS part", part.select(dialect, COLUMNS)));
            let sql = Vec::from_iter(parts).join(" UNION ALL ");
            rows.push(request!(db, diesel::sql_query(&sql) => RunFigures)?);
        }
        Ok(Self { rows, now: db.request_now()? })
    }

    fn receive(self, db: &mut Db) -> Result<Vec<ListedRun>> {
        let now_ms = db.row(self.now)?;
        let mut runs = Vec::new();
        for rows in self.rows {
            runs.extend(db.rows(rows)?.into_iter().map(|row| ListedRun::new(row, now_ms)));
        }
        date_future_runs(db, runs.iter_mut().map(|run| &mut run.position))?;
        Ok(runs)
    }

    /// The newest `limit` of the runs that `selection` picks, newest first.
    pub fn receive_newest(self, db: &mut Db, selection: &Selection<'_>, limit: u64) -> Result<Vec<ListedRun>> {
        let mut runs = self.receive(db)?;
        selection.arrange(&mut runs);
        runs.truncate(limit.try_into().unwrap_or(usize::MAX));
        Ok(runs)
    }
}

/// Reads the runs of `parts`, in one round trip.
pub(crate) fn load(db: &mut Db, parts: &[Part]) -> Result<Vec<ListedRun>> {
    PendingList::request(db, parts)?.receive(db)
}

/// The runs that are in progress or await workers. `+ 0` keeps planners to the small index of deadlines.
pub(crate) fn unfinished(job_key: Option<i64>) -> Part {
    let of_job = job_key.map(|key| format!("AND r.job_key + 0 = {key}")).unwrap_or_default();
    Part { index: Some("gobblin_otel_runs_by_deadline"), ..format!("r.deadline_ms > 0 {of_job}").into() }
}

/// The run with this id, as a bound for a list. If it is not stored, `start_ms` places it.
pub(crate) fn locate(db: &mut Db, id: &str, start_ms: i64) -> Result<ListedRun> {
    let placeholder = if db.dialect() == Dialect::Postgres { "$1" } else { "?" };
    let sql = format!("SELECT {COLUMNS} FROM gobblin_otel_runs r WHERE r.id = {placeholder}");
    let request = request!(db, diesel::sql_query(&sql).bind::<Text, _>(id) => RunFigures)?;
    let list = PendingList { rows: vec![request], now: db.request_now()? };
    if let Some(run) = list.receive(db)?.pop() {
        return Ok(run);
    }
    Ok(ListedRun {
        id: id.into(),
        job_key: 0,
        position: Position { key: 0, order_key: own_key(id, start_ms), time_ms: start_ms, basis: Basis::Start },
        state: State::Running,
        start_ms,
        duration_ms: 0,
        records: 0,
        bytes: 0,
        is_backfill: false,
        is_lost: false,
    })
}

/// The newest `limit` of the selected runs, newest first.
pub(crate) fn newest(db: &mut Db, selection: &Selection<'_>, limit: u64) -> Result<Vec<ListedRun>> {
    PendingList::request(db, &selection.newest_parts(db.dialect(), limit))?.receive_newest(db, selection, limit)
}

/// As [`newest`], among the runs of the jobs with these keys, or of all.
pub(crate) fn newest_among(
    db: &mut Db,
    job_keys: Option<&[i64]>,
    of_any_job: &Selection<'_>,
    limit: u64,
) -> Result<Vec<ListedRun>> {
    match job_keys {
        None => newest(db, of_any_job, limit),
        Some(&[key]) => newest(db, &Selection { job_key: Some(key), ..of_any_job.clone() }, limit),
        // Each job's own index finds its runs however old they are.
        Some(keys) if (keys.len() as u64).saturating_mul(limit) <= MAX_RUNS_MERGED => {
            let mut runs = newest_of_jobs(db, keys, of_any_job, limit)?.concat();
            of_any_job.arrange(&mut runs);
            runs.truncate(limit as usize);
            Ok(runs)
        }
        Some(keys) => {
            let condition =
                format!("{} AND ({})", keys_sql("r.job_key + 0", Some(keys)), of_any_job.condition.unwrap_or("TRUE"));
            newest(db, &Selection { condition: Some(&condition), ..of_any_job.clone() }, limit)
        }
    }
}

/// For each of `job_keys`, the newest `limit` of its runs that `of_any_job` selects, newest first.
pub(crate) fn newest_of_jobs(
    db: &mut Db,
    job_keys: &[i64],
    of_any_job: &Selection<'_>,
    limit: u64,
) -> Result<Vec<Vec<ListedRun>>> {
    if job_keys.is_empty() {
        return Ok(Vec::new());
    }
    let mut parts = Vec::from_iter(of_any_job.overdue_part(db.dialect()));
    for &key in job_keys {
        parts.extend(Selection { job_key: Some(key), ..of_any_job.clone() }.ordered_parts(db.dialect(), Some(limit)));
    }
    let mut of_jobs = HashMap::<_, Vec<_>>::new();
    for run in load(db, &parts)? {
        of_jobs.entry(run.job_key).or_default().push(run);
    }
    let newest = |key| {
        let mut runs = of_jobs.remove(key).unwrap_or_default();
        of_any_job.arrange(&mut runs);
        runs.truncate(limit as usize);
        runs
    };
    Ok(job_keys.iter().map(newest).collect())
}

#[derive(QueryableByName)]
pub(crate) struct RunVersion {
    #[diesel(sql_type = Text)]
    pub id: String,
    #[diesel(sql_type = Text)]
    pub version: String,
}

/// Asks for the versions of those runs of `parts` that have one.
pub(crate) fn request_versions(db: &mut Db, parts: &[Part]) -> Result<Pending<RunVersion>> {
    let select = |part: &Part| {
        format!("SELECT * FROM ({}) AS part WHERE version IS NOT NULL", part.select(db.dialect(), "r.id, r.version"))
    };
    let sql = Vec::from_iter(parts.iter().map(select)).join(" UNION ALL ");
    request!(db, diesel::sql_query(&sql) => RunVersion)
}

#[derive(QueryableByName)]
pub(crate) struct Count {
    #[diesel(sql_type = BigInt)]
    pub runs: i64,
}

/// Asks how many runs are selected.
pub(crate) fn request_count(db: &mut Db, selection: &Selection<'_>) -> Result<Pending<Count>> {
    let dialect = db.dialect();
    let parts = selection.ordered_parts(dialect, None).into_iter().chain(selection.overdue_part(dialect));
    let mut sum = Vec::from_iter(parts.map(|part| format!("({})", part.select(dialect, "COUNT(*)")))).join(" + ");
    if let Selection { job_key: Some(key), state: None, is_regular: false, condition: None, .. } = selection
        && selection.subsets.is_empty()
        && selection.range() == (-i64::MAX, i64::MAX)
    {
        sum = format!("COALESCE((SELECT run_count FROM gobblin_otel_jobs WHERE job_key = {key}), {sum})");
    }
    request!(db, diesel::sql_query(format!("SELECT {sum} AS runs")) => Count)
}
