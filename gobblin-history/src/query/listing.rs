//! Lists runs in the order that `order` defines, without reading more rows than it lists.
//!
//! Each kind of run has an index of its own, so a query is a union of parts, which are merged here.

use std::cmp::Ordering;

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Bool, Nullable, Text};
use gobblin_core::model::State;

use super::order::{Basis, Position, RunOrder};
use crate::db::rows::{has_passed, state_of, unsigned};
use crate::db::{Db, Dialect, Result, run};

/// SQLite allows a union 500 parts.
const PARTS_AT_ONCE: usize = 480;
/// A job takes two of those.
const JOBS_AT_ONCE: usize = 200;
/// A server's planner takes long over an `OR` of many more terms.
const RANGES_AT_ONCE: usize = 500;

/// Which runs to list.
#[derive(Clone, Default)]
pub(crate) struct Selection<'a> {
    pub job_key: Option<i64>,
    /// A run that is past its deadline has the state that silence gives it.
    pub state: Option<State>,
    /// Only runs that started at or after this time.
    pub since_ms: Option<i64>,
    /// Only runs that started before this time.
    pub until_ms: Option<i64>,
    pub earlier_than: Option<&'a ListedRun>,
    pub later_than: Option<&'a ListedRun>,
    /// Only runs that meet this condition in SQL, which calls the run `r`.
    pub condition: Option<&'a str>,
    /// Whether that condition is on properties. An index has them beside the starts, but not beside the states.
    pub searches_properties: bool,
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
    /// Whether only silence has given it its outcome.
    pub is_provisional: bool,
}

impl ListedRun {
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

#[derive(QueryableByName)]
struct Row {
    #[diesel(sql_type = BigInt)]
    run_key: i64,
    #[diesel(sql_type = Text)]
    id: String,
    #[diesel(sql_type = BigInt)]
    job_key: i64,
    #[diesel(sql_type = Text)]
    state: String,
    #[diesel(sql_type = Bool)]
    lost: bool,
    #[diesel(sql_type = Nullable<BigInt>)]
    deadline_ms: Option<i64>,
    #[diesel(sql_type = Nullable<Text>)]
    deadline_state: Option<String>,
    #[diesel(sql_type = BigInt)]
    start_ms: i64,
    #[diesel(sql_type = Nullable<BigInt>)]
    order_ms: Option<i64>,
    #[diesel(sql_type = BigInt)]
    duration_ms: i64,
    #[diesel(sql_type = BigInt)]
    records: i64,
    #[diesel(sql_type = BigInt)]
    bytes: i64,
    /// It is the run's key in a backfill.
    #[diesel(sql_type = Nullable<BigInt>)]
    backfill_key: Option<i64>,
}

/// A part of a union that an index gives in order.
struct Part {
    condition: String,
    order_by: String,
}

impl Selection<'_> {
    /// Runs of one millisecond are ordered by what follows `start_ms` in the index that lists them.
    fn breaks_ties_by_id(&self) -> bool {
        self.job_key.is_some() && self.state.is_none()
    }

    fn compare(&self, a: &ListedRun, b: &ListedRun) -> Ordering {
        let by_position = (a.position.time_ms, a.position.rank()).cmp(&(b.position.time_ms, b.position.rank()));
        by_position.then(if self.breaks_ties_by_id() { a.id.cmp(&b.id) } else { a.position.key.cmp(&b.position.key) })
    }

    fn includes(&self, run: &ListedRun) -> bool {
        // A run that is dated in the future may have started a moment ago, so no `since` leaves it out.
        let time_ms = if run.position.basis == Basis::Arrival { run.start_ms } else { run.position.time_ms };
        self.job_key.is_none_or(|key| run.job_key == key)
            && self.state.is_none_or(|state| run.state == state)
            && self.since_ms.is_none_or(|since_ms| time_ms >= since_ms)
            && self.until_ms.is_none_or(|until_ms| time_ms < until_ms)
            && self.earlier_than.is_none_or(|bound| self.compare(run, bound).is_lt())
            && self.later_than.is_none_or(|bound| self.compare(run, bound).is_gt())
    }

    /// All bounds in time as one range, as SQLite gives only one bound on each side to an index.
    fn range_sql(&self, order: &RunOrder) -> String {
        let time_of = |bound: &ListedRun| bound.position.time_ms;
        let lowest = [self.since_ms, self.later_than.map(time_of)].into_iter().flatten().fold(-i64::MAX, i64::max);
        let highest = [self.until_ms.map(|until_ms| until_ms.saturating_sub(1)), self.earlier_than.map(time_of)];
        format!("BETWEEN {lowest} AND {}", highest.into_iter().flatten().fold(order.horizon_ms(), i64::min))
    }

    /// The runs that are ordered by their own start, and those that are ordered by `order_ms`.
    fn indexed_parts(&self, order: &RunOrder) -> Vec<Part> {
        let range = self.range_sql(order);
        let horizon_ms = order.horizon_ms();
        let tie_column = if self.breaks_ties_by_id() { "id" } else { "run_key" };
        let mut by_start =
            vec![format!("r.start_ms {range}"), format!("COALESCE({}, {horizon_ms} + 1) > {horizon_ms}", "r.order_ms")];
        let mut corrected = vec![format!("r.order_ms IS NOT NULL AND r.order_ms {range}")];
        if let Some(key) = self.job_key {
            by_start.push(format!("r.job_key = {key}"));
            corrected.push(format!("r.job_key = {key}"));
        }
        if let Some(condition) = self.condition {
            by_start.push(format!("({condition})"));
            corrected.push(format!("({condition})"));
        }
        if let Some(state) = self.state {
            let is_in_time = format!("COALESCE(r.deadline_ms, {0}) >= {0}", order.now_ms);
            let column =
                if self.searches_properties && self.job_key.is_none() { "COALESCE(r.state, '')" } else { "r.state" };
            by_start.push(format!("{column} = '{state}' AND {is_in_time}"));
            // `COALESCE` keeps planners from the index on states, which is far larger than that of corrected runs.
            corrected.push(format!("COALESCE(r.state, '') = '{state}' AND {is_in_time}"));
        }
        for (bound, sign) in [(self.earlier_than, '<'), (self.later_than, '>')] {
            let Some(ListedRun { position, .. }) = bound else { continue };
            let time_ms = position.time_ms;
            let tie = match position.basis {
                Basis::Start => format!(
                    "r.{tie_column} {sign} (SELECT {tie_column} FROM gobblin_otel_runs WHERE run_key = {})",
                    position.key
                ),
                _ => format!("0 {sign} {}", position.rank()),
            };
            by_start.push(format!("CASE WHEN r.start_ms = {time_ms} THEN {tie} ELSE TRUE END"));
            corrected.push(format!(
                "CASE WHEN r.order_ms = {time_ms} THEN r.run_key {sign} {} ELSE TRUE END",
                position.rank()
            ));
        }
        let order_by = format!("r.start_ms DESC, r.{tie_column} DESC");
        let mut parts = vec![Part { condition: by_start.join(" AND "), order_by }];
        parts.push(Part { condition: corrected.join(" AND "), order_by: "r.order_ms DESC, r.run_key DESC".into() });
        parts
    }

    /// The runs that are dated in the future, and those past their deadline. They are few, so all are read.
    fn unordered_conditions(&self, order: &RunOrder) -> Vec<String> {
        let mut conditions = Vec::new();
        if order.has_future_runs() {
            let horizon_ms = order.horizon_ms();
            let of_job = self.job_key.map(|key| format!("AND r.job_key = {key}")).unwrap_or_default();
            conditions.push(format!(
                "r.start_ms > {horizon_ms} AND COALESCE({}, {horizon_ms} + 1) > {horizon_ms} {of_job}",
                "r.order_ms"
            ));
        }
        if matches!(self.state, Some(State::Failed | State::Committed)) {
            let of_job = self.job_key.map(|key| format!("AND r.job_key + 0 = {key}")).unwrap_or_default();
            conditions.push(format!("r.deadline_ms < {} {of_job}", order.now_ms));
        }
        if let Some(extra) = self.condition {
            conditions.iter_mut().for_each(|condition| condition.push_str(&format!(" AND ({extra})")));
        }
        conditions
    }

    /// The conditions that find the newest `limit` of the selected runs, and maybe others.
    pub fn newest_sql(&self, order: &RunOrder, limit: u64) -> Vec<String> {
        let mut conditions = self.unordered_conditions(order);
        conditions.extend(limited(self.indexed_parts(order), limit));
        conditions
    }

    /// Puts the selected ones of `runs` in order, newest first.
    pub fn arrange(&self, runs: &mut Vec<ListedRun>) {
        runs.retain(|run| self.includes(run));
        runs.sort_unstable_by(|a, b| self.compare(b, a));
        runs.dedup_by_key(|run| run.position.key);
    }
}

/// Reads the runs that meet any of `conditions`, each of which may end in `ORDER BY` and `LIMIT`.
pub(crate) fn load(db: &mut Db, order: &RunOrder, conditions: &[String]) -> Result<Vec<ListedRun>> {
    let mut runs = Vec::new();
    for conditions in conditions.chunks(PARTS_AT_ONCE) {
        let part = |condition| format!("SELECT * FROM ({} {condition}) AS part", select_sql());
        let parts: Vec<_> = conditions.iter().map(part).collect();
        let rows = run!(db, diesel::sql_query(parts.join(" UNION ALL ")) => load::<Row>)?;
        runs.extend(rows.into_iter().map(|row| row.into_run(order)));
    }
    Ok(runs)
}

/// Reads a range of one index for each of `bounds`, which are a job's key and a time.
/// `range_sql` makes the condition from those two, as SQL.
pub(crate) fn load_ranges(
    db: &mut Db,
    order: &RunOrder,
    bounds: &[(i64, i64)],
    range_sql: impl Fn(&str, &str) -> String,
) -> Result<Vec<ListedRun>> {
    let mut runs = Vec::new();
    for bounds in bounds.chunks(RANGES_AT_ONCE) {
        let condition = if db.dialect() == Dialect::Sqlite {
            // SQLite takes far longer to plan each term of an `OR` than to read its range.
            let rows: Vec<_> = bounds.iter().map(|(key, time_ms)| format!("({key}, {time_ms})")).collect();
            format!(
                "r.run_key IN (SELECT r.run_key FROM (VALUES {}) AS b CROSS JOIN gobblin_otel_runs r WHERE {})",
                rows.join(", "),
                range_sql("b.column1", "b.column2")
            )
        } else {
            // MySQL would not take a range from a join.
            let term = |(key, time_ms): &(i64, i64)| format!("({})", range_sql(&key.to_string(), &time_ms.to_string()));
            Vec::from_iter(bounds.iter().map(term)).join(" OR ")
        };
        runs.extend(load(db, order, &[condition])?);
    }
    Ok(runs)
}

fn select_sql() -> String {
    format!(
        "SELECT r.run_key, r.id, r.job_key, r.state, r.lost, r.deadline_ms, r.deadline_state, r.start_ms, {} AS order_ms, \
         r.duration_ms, r.records, r.bytes, CASE WHEN {} THEN r.run_key END AS backfill_key FROM gobblin_otel_runs r WHERE",
        "r.order_ms",
        backfill_sql("r", true)
    )
}

impl Row {
    fn into_run(self, order: &RunOrder) -> ListedRun {
        let stored_state = state_of(&self.state);
        let is_overdue = has_passed(self.deadline_ms, order.now_ms);
        let state =
            if is_overdue { self.deadline_state.as_deref().map_or(State::Failed, state_of) } else { stored_state };
        ListedRun {
            id: self.id,
            job_key: self.job_key,
            position: order.position(self.run_key, self.start_ms, self.order_ms),
            state,
            is_provisional: is_overdue && stored_state == State::Running,
            start_ms: self.start_ms,
            duration_ms: unsigned(self.duration_ms),
            records: unsigned(self.records),
            bytes: unsigned(self.bytes),
            is_backfill: self.backfill_key.is_some(),
            is_lost: self.lost || (is_overdue && stored_state == State::Running && self.deadline_state.is_none()),
        }
    }
}

/// The run with this id, as a bound for a list. If it is not stored, `start_ms` places it.
pub(crate) fn locate(db: &mut Db, order: &RunOrder, id: &str, start_ms: i64) -> Result<ListedRun> {
    let placeholder = if db.dialect() == Dialect::Postgres { "$1" } else { "?" };
    let sql = format!("{} r.id = {placeholder}", select_sql());
    if let Some(row) = run!(db, diesel::sql_query(&sql).bind::<Text, _>(id) => load::<Row>)?.pop() {
        return Ok(row.into_run(order));
    }
    Ok(ListedRun {
        id: id.into(),
        job_key: 0,
        position: Position { key: 0, time_ms: start_ms, basis: Basis::Start },
        state: State::Running,
        start_ms,
        duration_ms: 0,
        records: 0,
        bytes: 0,
        is_backfill: false,
        is_lost: false,
        is_provisional: false,
    })
}

fn limited(parts: Vec<Part>, limit: u64) -> impl Iterator<Item = String> {
    parts.into_iter().map(move |Part { condition, order_by }| format!("{condition} ORDER BY {order_by} LIMIT {limit}"))
}

/// The newest `limit` of the selected runs, newest first.
pub(crate) fn newest(db: &mut Db, order: &RunOrder, selection: &Selection<'_>, limit: u64) -> Result<Vec<ListedRun>> {
    let conditions = selection.newest_sql(order, limit);
    let mut runs = load(db, order, &conditions)?;
    selection.arrange(&mut runs);
    runs.truncate(limit.try_into().unwrap_or(usize::MAX));
    Ok(runs)
}

/// For each of `job_keys`, the newest `limit` of its runs that `of_any_job` selects, newest first.
pub(crate) fn newest_of_jobs(
    db: &mut Db,
    order: &RunOrder,
    job_keys: &[i64],
    of_any_job: &Selection<'_>,
    limit: u64,
) -> Result<Vec<Vec<ListedRun>>> {
    let mut lists = Vec::new();
    for job_keys in job_keys.chunks(JOBS_AT_ONCE) {
        let selections: Vec<_> =
            job_keys.iter().map(|&key| Selection { job_key: Some(key), ..of_any_job.clone() }).collect();
        let mut conditions = of_any_job.unordered_conditions(order);
        for selection in &selections {
            conditions.extend(limited(selection.indexed_parts(order), limit));
        }
        let loaded = load(db, order, &conditions)?;
        for selection in &selections {
            let mut runs: Vec<_> = loaded.iter().filter(|run| selection.includes(run)).cloned().collect();
            selection.arrange(&mut runs);
            runs.truncate(limit as usize);
            lists.push(runs);
        }
    }
    Ok(lists)
}

/// How many runs are selected. The selection must name a state, or a run could be counted twice.
pub(crate) fn count(db: &mut Db, order: &RunOrder, selection: &Selection<'_>) -> Result<u64> {
    let conditions = selection.unordered_conditions(order);
    let mut unordered = load(db, order, &conditions)?;
    selection.arrange(&mut unordered);
    let count_of = |part: &Part| format!("(SELECT COUNT(*) FROM gobblin_otel_runs r WHERE {})", part.condition);
    let counts: Vec<_> = selection.indexed_parts(order).iter().map(count_of).collect();
    Ok(unordered.len() as u64 + unsigned(db.number(&counts.join(" + "), "")?))
}
