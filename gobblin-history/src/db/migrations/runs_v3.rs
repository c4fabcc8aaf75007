//! Converts runs to version 3. Programs of versions 1 and 2 have both written them, each leaving what it did not know.
//!
//! It edits JSON as it finds it, so that later changes to the model do not change what it does.

use std::collections::HashSet;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool, Nullable, Text};
use gobblin_core::model::{StageRecord, State, version_1};
use serde_json::{Map, Value, json};

use crate::db::order::{CLOCK_TOLERANCE_MS, last_key_at, own_key};
use crate::db::rows::{Counted, list_to_json, state_of, to_json, unsigned};
use crate::db::schema::{runs, workers};
use crate::db::{Db, Dialect, Result, defer, run, totals};

const RUNS_AT_ONCE: usize = 1000;

type Object = Map<String, Value>;

#[derive(QueryableByName)]
struct Key {
    #[diesel(sql_type = BigInt)]
    run_key: i64,
}

#[derive(QueryableByName)]
#[diesel(table_name = runs)]
struct OldRun {
    run_key: i64,
    id: String,
    job_key: i64,
    state: String,
    lost: bool,
    start_ms: i64,
    #[diesel(sql_type = Nullable<BigInt>)]
    order_ms: Option<i64>,
    records: i64,
    bytes: i64,
    counters: Option<String>,
    stages: Option<String>,
    resume_cursor: Option<String>,
    detail: String,
    #[diesel(sql_type = Nullable<Text>)]
    supplement: Option<String>,
    #[diesel(sql_type = Nullable<Text>)]
    counted: Option<String>,
}

fn keys(db: &mut Db, sql: &str) -> Result<Vec<i64>> {
    Ok(run!(db, diesel::sql_query(sql) => load::<Key>)?.into_iter().map(|row| row.run_key).collect())
}

pub(super) fn convert(db: &mut Db, last_key: &mut i64) -> Result<bool> {
    // The old columns are named only once there is a run to convert, as they may be gone already.
    let is_next = format!("order_key IS NULL AND run_key > {}", (*last_key).max(-i64::MAX));
    let next = format!("SELECT run_key FROM gobblin_otel_runs WHERE {is_next} ORDER BY run_key LIMIT {RUNS_AT_ONCE}");
    let next = keys(db, &next)?;
    let (Some(first), Some(last)) = (next.first(), next.last()) else { return Ok(false) };
    let in_batch = format!("run_key BETWEEN {first} AND {last}");

    let sql = format!("SELECT DISTINCT run_key FROM gobblin_otel_tasks WHERE {in_batch} AND attempt > 1");
    let with_retries: HashSet<_> = keys(db, &sql)?.into_iter().collect();
    // Version 2 left the runs up to this one out of the totals for good.
    let swept =
        db.number("COALESCE(MAX(total), 0)", "FROM gobblin_otel_totals WHERE job_key = 0 AND kind = 'swept'")?;
    let sql = format!(
        "SELECT run_key, id, job_key, state, lost, start_ms, order_ms, records, bytes, counters, stages, resume_cursor, detail, \
         supplement, counted FROM gobblin_otel_runs WHERE {in_batch} AND order_key IS NULL"
    );
    let now_ms = db.now()?;
    for mut old in run!(db, diesel::sql_query(&sql) => load::<OldRun>)? {
        let detail = match merged_detail(&mut old) {
            Ok((mut detail, mut counted)) => {
                if old.supplement.is_none() && with_retries.contains(&old.run_key) {
                    detail.insert("has_retried_tasks".into(), true.into());
                }
                if old.counted.is_none() && old.run_key > swept {
                    totals::add_amounts(db, old.job_key, old.run_key, amounts(&old), &mut counted)?;
                }
                detail.insert("counted".into(), json!(counted));
                to_json(&detail)
            }
            // One damaged run must not keep all others from the upgrade. Its text stays, and reading it is an error.
            Err(_) => format!("{} {}", old.detail, old.supplement.as_deref().unwrap_or("null")),
        };
        let order_key = order_key(db, &old, now_ms)?;
        let converted = (runs::detail.eq(&detail), runs::stages.eq(&old.stages), runs::order_key.eq(order_key));
        defer!(db, diesel::update(runs::table.find(old.run_key)).set(converted))?;
    }
    lose_stages_of_workers(db, &in_batch)?;
    register_watermarks(db, &in_batch)?;
    *last_key = *last;
    Ok(next.len() == RUNS_AT_ONCE)
}

/// The place that readers of version 2 gave the run.
fn order_key(db: &mut Db, old: &OldRun, now_ms: i64) -> Result<i64> {
    let horizon_ms = now_ms + CLOCK_TOLERANCE_MS;
    if let Some(order_ms) = old.order_ms.filter(|order_ms| *order_ms <= horizon_ms) {
        return Ok(last_key_at(order_ms));
    }
    let own = Some(own_key(&old.id, old.start_ms)).filter(|_| old.start_ms <= horizon_ms);
    if let (Some(own), None) = (own, old.order_ms) {
        return Ok(own);
    }
    // It is dated in the future, or was put after a run that is. So it follows the runs that were stored before it.
    let OldRun { job_key, run_key, .. } = old;
    let time = format!("CASE WHEN order_ms <= {horizon_ms} THEN order_ms ELSE start_ms END");
    let others =
        format!("FROM gobblin_otel_runs WHERE job_key = {job_key} AND start_ms <= {horizon_ms} AND run_key + 0");
    let before = format!("(SELECT MAX({time}) {others} < {run_key})");
    if let Some(own) = own {
        return Ok(own.max(last_key_at(db.number(&format!("COALESCE({before}, 0)"), "")?)));
    }
    // On SQLite it may as well be this process's clock that is wrong.
    let alone_ms = if db.dialect() == Dialect::Sqlite { old.start_ms } else { now_ms };
    let neighbour = format!("COALESCE({before}, (SELECT MIN({time}) - 1 {others} > {run_key}), {alone_ms})");
    Ok(last_key_at(db.number(&neighbour, "")?))
}

fn parse<T: serde::de::DeserializeOwned + Default>(json: Option<&str>) -> serde_json::Result<T> {
    json.map_or_else(|| Ok(T::default()), serde_json::from_str)
}

/// Puts `supplement` back into `detail`. It held what version 1 would have dropped from there.
fn merged_detail(old: &mut OldRun) -> serde_json::Result<(Object, Counted)> {
    let mut detail: Object = serde_json::from_str(&old.detail)?;
    let mut supplement: Object = parse(old.supplement.as_deref())?;
    if let Some(Value::Object(settings)) = detail.get_mut("settings") {
        for key in ["backfill", "records_from", "alerts", "zone"] {
            settings.extend(supplement.remove_entry(key));
        }
        version_1::upgrade_settings(settings);
    }
    let of_sharing = supplement.remove("sharing");
    if let Some(sharing) = detail.get_mut("sharing").filter(|sharing| sharing.is_object()) {
        // Without one, the first worker was of version 1, and all the run's stages are its owner's.
        let mut own: Object = serde_json::from_value(match of_sharing {
            Some(of_sharing) => of_sharing,
            None => json!({
                "stages": parse::<Vec<Value>>(old.stages.as_deref())?,
                "cursor": parse::<Value>(old.resume_cursor.as_deref())?,
            }),
        })?;
        if let (Some(stages), Some(Value::Object(workers))) = (own.remove("workers"), sharing.get_mut("workers")) {
            workers.insert("stages".into(), stages);
        }
        for key in ["retries", "has_retried_tasks"] {
            own.extend(supplement.get(key).map(|value| (key.to_owned(), value.clone())));
        }
        if old.lost
            && let Some(stages) = own.get_mut("stages")
        {
            *stages = json!(lost_stages(serde_json::from_value(stages.take())?));
        }
        if let Some(Value::Object(progress)) = sharing.get_mut("progress") {
            progress.extend(own);
        }
    } else if old.lost {
        old.stages = list_to_json(&lost_stages(parse(old.stages.as_deref())?));
    }
    detail.extend(supplement);
    Ok((detail, parse(old.counted.as_deref())?))
}

/// Version 1 found that a process was lost without knowing of its stages.
fn lost_stages(mut stages: Vec<StageRecord>) -> Vec<StageRecord> {
    stages.iter_mut().for_each(StageRecord::lose);
    stages
}

fn lose_stages_of_workers(db: &mut Db, in_batch: &str) -> Result<()> {
    let is_wanted = format!("{in_batch} AND lost AND stages IS NOT NULL");
    let lost = workers::table.filter(diesel::dsl::sql::<Bool>(&is_wanted));
    let lost = lost.select((workers::run_key, workers::ordinal, workers::stages));
    for (run_key, ordinal, stages) in run!(db, lost => load::<(i64, i64, Option<String>)>)? {
        // Damaged text stays as it is.
        let Ok(stages) = parse(stages.as_deref()) else { continue };
        let stages = list_to_json(&lost_stages(stages));
        defer!(db, diesel::update(workers::table.find((run_key, ordinal))).set(workers::stages.eq(&stages)))?;
    }
    Ok(())
}

/// Version 1 kept no totals.
fn amounts(old: &OldRun) -> Counted {
    let state = state_of(&old.state);
    if state == State::Running {
        return Counted::new();
    }
    // Damaged counters stay in their column, where reading them is an error.
    let named: Counted = parse(old.counters.as_deref()).unwrap_or_default();
    let named = named.iter().map(|(name, count)| (name.as_str(), *count));
    totals::labelled(state, [unsigned(old.records), unsigned(old.bytes)], old.stages.is_some(), named)
}

/// Version 1 did not register the keys under which its tasks left watermarks. Each is the key of the task's name.
fn register_watermarks(db: &mut Db, in_batch: &str) -> Result<()> {
    db.defer_sql(format!(
        "INSERT INTO gobblin_otel_resume_keys (job_key, name_key, kind, watermark_key) \
         SELECT DISTINCT r.job_key, t.watermark_key, 'watermark', t.watermark_key \
         FROM gobblin_otel_tasks t JOIN gobblin_otel_runs r ON r.run_key = t.run_key \
         LEFT JOIN gobblin_otel_resume_keys k ON k.job_key = r.job_key AND k.name_key = t.watermark_key \
             AND k.kind = 'watermark' AND k.watermark_key = t.watermark_key \
         WHERE t.{in_batch} AND t.watermark_key + 0 IS NOT NULL AND t.high_watermark IS NOT NULL AND t.stage IS NULL \
             AND k.job_key IS NULL"
    ))
}
