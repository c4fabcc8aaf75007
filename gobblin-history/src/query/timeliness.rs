//! How jobs have kept their times within a span: missed starts, deadlines, and recoveries from failures.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool, Nullable};
use gobblin_alerts::Kind;
use gobblin_alerts::schedule::MissedStarts;

use super::alerts::survey::Survey;
use super::job_ids::keys_sql;
use crate::db::order::{first_key_at, time_of};
use crate::db::rows::unsigned;
use crate::db::schema::{deadlines, job_alerts};
use crate::db::{Db, Result, request, run};

const JOBS_AT_ONCE: usize = 1000;

/// The deadlines that have passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deadlines {
    pub met: u64,
    pub missed: u64,
}

#[derive(QueryableByName)]
struct Start {
    #[diesel(sql_type = BigInt)]
    job_key: i64,
    #[diesel(sql_type = BigInt)]
    order_key: i64,
}

/// What a job's runs outside the span say of the starts within it.
#[derive(QueryableByName)]
struct Neighbours {
    #[diesel(sql_type = BigInt)]
    job_key: i64,
    #[diesel(sql_type = Nullable<BigInt>)]
    pruned_start_ms: Option<i64>,
    #[diesel(sql_type = Nullable<BigInt>)]
    key_before: Option<i64>,
    #[diesel(sql_type = Nullable<BigInt>)]
    key_after: Option<i64>,
}

#[derive(Default)]
struct Starts {
    times_ms: Vec<i64>,
    /// History no longer knows which runs there were before this one.
    pruned_ms: Option<i64>,
}

/// The starts of these jobs' regular runs within `span`, and of the nearest on each side of it.
fn starts(db: &mut Db, keys: &[i64], span: &Range<i64>) -> Result<HashMap<i64, Starts>> {
    let runs = format!(
        "FROM gobblin_otel_runs r {} WHERE r.backfill IS NULL",
        db.dialect().by_index("gobblin_otel_runs_of_job")
    );
    let (first, end) = (first_key_at(span.start), first_key_at(span.end));
    let mut requests = Vec::new();
    for keys in keys.chunks(JOBS_AT_ONCE) {
        let within = format!(
            "SELECT r.job_key, r.order_key {runs} AND {} AND r.order_key >= {first} AND r.order_key < {end}",
            keys_sql("r.job_key", Some(keys))
        );
        let nearest = format!("SELECT r.order_key {runs} AND r.job_key = j.job_key");
        let outside = format!(
            "SELECT j.job_key, j.pruned_start_ms, \
             ({nearest} AND r.order_key < {first} ORDER BY r.order_key DESC LIMIT 1) AS key_before, \
             ({nearest} AND r.order_key >= {end} ORDER BY r.order_key LIMIT 1) AS key_after \
             FROM gobblin_otel_jobs j WHERE {}",
            keys_sql("j.job_key", Some(keys))
        );
        requests.push((
            request!(db, diesel::sql_query(&within) => Start)?,
            request!(db, diesel::sql_query(&outside) => Neighbours)?,
        ));
    }
    let mut starts = HashMap::<_, Starts>::new();
    for (within, outside) in requests {
        for start in db.rows(within)? {
            starts.entry(start.job_key).or_default().times_ms.push(time_of(start.order_key));
        }
        for job in db.rows(outside)? {
            let of_job = starts.entry(job.job_key).or_default();
            of_job.times_ms.extend([job.key_before, job.key_after].into_iter().flatten().map(time_of));
            of_job.times_ms.extend(job.pruned_start_ms);
            of_job.times_ms.sort_unstable();
            of_job.pruned_ms = job.pruned_start_ms;
        }
    }
    Ok(starts)
}

/// The count of each job that has a schedule, by its key.
pub(super) fn missed_starts(db: &mut Db, survey: &Survey, span: &Range<i64>) -> Result<HashMap<i64, u64>> {
    let schedules = Vec::from_iter(survey.jobs.iter().filter_map(|job| Some((job.key, job.alerts.held_schedule()?))));
    let mut starts = starts(db, &Vec::from_iter(schedules.iter().map(|(key, _)| *key)), span)?;
    let mut counter = MissedStarts::new(span.start, span.end, survey.now_ms);
    let mut counts = HashMap::new();
    for (key, (expected, holds_from_ms)) in schedules {
        let Starts { times_ms, pruned_ms } = starts.remove(&key).unwrap_or_default();
        let from_ms = holds_from_ms.max(pruned_ms.unwrap_or(i64::MIN));
        counts.extend(counter.count(&expected, from_ms, &times_ms).map(|count| (key, count)));
    }
    Ok(counts)
}

/// Those of the jobs with these keys, or of all. `survey` adds the misses that no `gobblin check` has stored yet.
pub(super) fn deadlines(
    db: &mut Db,
    keys: Option<&[i64]>,
    survey: &Survey,
    span: &Range<i64>,
) -> Result<HashMap<i64, Deadlines>> {
    let passed = span.start..span.end.min(survey.now_ms);
    let stored = run!(db, deadlines::table
        .filter(deadlines::due_ms.ge(passed.start).and(deadlines::due_ms.lt(passed.end)))
        .filter(sql::<Bool>(&keys_sql("job_key", keys)))
        .select((deadlines::job_key, deadlines::due_ms, deadlines::met)) => load::<(i64, i64, bool)>)?;
    let mut judged = BTreeMap::from_iter(stored.into_iter().map(|(key, due_ms, is_met)| ((key, due_ms), is_met)));
    for job in &survey.jobs {
        for (&due_ms, &is_met) in job.alerts.deadlines.iter().filter(|(due_ms, _)| passed.contains(due_ms)) {
            *judged.entry((job.key, due_ms)).or_default() |= is_met;
        }
    }
    let mut counts = HashMap::<_, Deadlines>::new();
    for ((key, _), is_met) in judged {
        let Deadlines { met, missed } = counts.entry(key).or_default();
        *(if is_met { met } else { missed }) += 1;
    }
    Ok(counts)
}

/// The milliseconds for which each failure stood that a commit has made good within `span`, by its job's key.
pub(super) fn recoveries(db: &mut Db, keys: Option<&[i64]>, span: &Range<i64>) -> Result<HashMap<i64, Vec<u64>>> {
    // A quote within a user's text is escaped, so only the resolution itself can match.
    let condition = format!("{} AND detail LIKE '%\"reason\":\"succeeded\"%'", keys_sql("job_key", keys));
    let rows = run!(db, job_alerts::table
        .filter(job_alerts::resolved_ms.ge(span.start).and(job_alerts::resolved_ms.lt(span.end)))
        .filter(job_alerts::name.eq(Kind::Failure.name(false)).and(sql::<Bool>(&condition)))
        .select((job_alerts::job_key, job_alerts::opened_ms, job_alerts::resolved_ms.assume_not_null()))
        => load::<(i64, i64, i64)>)?;
    let mut times = HashMap::<_, Vec<_>>::new();
    for (key, opened_ms, resolved_ms) in rows {
        times.entry(key).or_default().push(unsigned(resolved_ms.saturating_sub(opened_ms)));
    }
    Ok(times)
}
