//! Made-up jobs for tests. Their clock counts minutes from midnight on Monday 5 January 2026, in UTC.

use std::sync::Arc;

use gobblin_core::model::{RunRecord, State};

pub const DAY: i64 = 1440;

pub fn at(minute: i64) -> i64 {
    1_767_571_200_000 + minute * 60_000
}

/// A run from one minute to another, with 100 records. Its id is `r` and its first minute.
pub fn run(state: State, from: i64, to: i64) -> RunRecord {
    let mut run = RunRecord::start("orders", at(from), Arc::default());
    run.id = format!("r{from}").into();
    run.state = state;
    run.progress.duration_ms = (to - from) as u64 * 60_000;
    run.progress.counts.records = 100;
    run
}

pub fn ok(minute: i64) -> RunRecord {
    run(State::Committed, minute, minute + 1)
}

pub fn failed(minute: i64) -> RunRecord {
    run(State::Failed, minute, minute + 1)
}

pub fn moved(minute: i64, records: u64) -> RunRecord {
    let mut run = ok(minute);
    run.progress.counts.records = records;
    run
}

/// `run`, for this partition.
pub fn of(partition: &str, run: RunRecord) -> RunRecord {
    RunRecord { partition: Some(partition.into()), ..run }
}

pub fn backfill(mut run: RunRecord) -> RunRecord {
    Arc::make_mut(&mut run.settings).backfill = true;
    run
}
