//! Each job's totals over all its runs, which pruning leaves alone.
//!
//! A run's row says what it has added. A late worker, or the true outcome of a lost run, then adds only the rest,
//! and no total ever goes down.

use std::collections::BTreeMap;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use gobblin_core::model::{RunRecord, State};
use gobblin_core::support::text::fingerprint;

use crate::db::rows::{Counted, StoredRun, job_key, signed};
use crate::db::schema::totals;
use crate::db::{Db, Result, defer};

pub(crate) const RECORDS: &str = "records";
pub(crate) const BYTES: &str = "bytes";
pub(crate) const STAGED: &str = "staged";
pub(crate) const COUNTER: &str = "counter";

#[derive(Insertable)]
#[diesel(table_name = totals, treat_none_as_default_value = false)]
struct TotalRow<'a> {
    job_key: i64,
    total_key: i64,
    kind: &'a str,
    name: &'a str,
    first_run_key: i64,
    total: i64,
}

/// What `run` adds to each total.
pub(crate) fn amounts(run: &RunRecord) -> Counted {
    let counts = &run.progress.counts;
    let named = counts.named.iter().map(|(name, count)| (&**name, *count));
    labelled(run.state, [counts.records, counts.bytes], !run.progress.stages.is_empty(), named)
}

/// A run's figures by the kind of their total and, after a space, its name.
pub(super) fn labelled<'a>(
    state: State,
    [records, bytes]: [u64; 2],
    has_stages: bool,
    named: impl Iterator<Item = (&'a str, u64)>,
) -> Counted {
    let plain = [(state.as_str(), 1), (RECORDS, records), (BYTES, bytes), (STAGED, u64::from(has_stages))];
    let named = named.map(|(name, count)| (format!("{COUNTER} {name}"), count));
    plain
        .into_iter()
        .map(|(kind, amount)| (kind.to_owned(), amount))
        .chain(named)
        .filter(|(_, amount)| *amount > 0)
        .collect()
}

/// Queues the adding of what an ended run has not added yet, and notes that in `run`.
pub(crate) fn add(db: &mut Db, run: &mut StoredRun) -> Result<()> {
    if run.record.state == State::Running {
        return Ok(());
    }
    add_amounts(db, job_key(&run.record.job), run.key, amounts(&run.record), &mut run.counted)
}

pub(super) fn add_amounts(
    db: &mut Db,
    job_key: i64,
    run_key: i64,
    amounts: Counted,
    counted: &mut Counted,
) -> Result<()> {
    // In one order, so that two runs of a job do not deadlock.
    let mut additions = BTreeMap::new();
    for (label, amount) in amounts {
        let counted = counted.entry(label.clone()).or_default();
        if amount > *counted {
            additions.insert(fingerprint(&label) as i64, (label, signed(amount - *counted)));
            *counted = amount;
        }
    }
    if additions.is_empty() {
        return Ok(());
    }
    let mut rows = Vec::new();
    let mut cases = String::new();
    for (&total_key, (label, amount)) in &additions {
        let (kind, name) = label.split_once(' ').unwrap_or((label, ""));
        rows.push(TotalRow { job_key, total_key, kind, name, first_run_key: run_key, total: 0 });
        let (highest, room) = (i64::MAX, i64::MAX - amount);
        cases += &format!(" WHEN {total_key} THEN CASE WHEN total > {room} THEN {highest} ELSE total + {amount} END");
    }
    defer!(db, diesel::insert_into(totals::table).values(&rows).on_conflict_do_nothing())?;
    let changed = totals::table.filter(totals::job_key.eq(job_key)).filter(totals::total_key.eq_any(additions.keys()));
    defer!(
        db,
        diesel::update(changed.clone()).set(totals::total.eq(sql::<BigInt>(&format!("CASE total_key{cases} END"))))
    )
}
