//! The order of runs: by `order_key`, which is set when a run is first stored, and then by `run_key`.
//!
//! The key is the time at which the run is placed, followed by six digits that order the runs of one millisecond.
//! The order of storing would not do, as journals and imports deliver old runs late.

use gobblin_core::model::ids::NUMBERS_PER_MS;

/// Clocks that differ by no more than this are both believed.
pub(crate) const CLOCK_TOLERANCE_MS: i64 = 60_000;
/// Times further from the epoch than this, in the year 2255, do not fit in a key.
const MAX_TIME_MS: i64 = 9_000_000_000_000;

/// The lowest key of this millisecond.
pub(crate) fn first_key_at(time_ms: i64) -> i64 {
    time_ms.clamp(-MAX_TIME_MS, MAX_TIME_MS) * NUMBERS_PER_MS
}

/// The highest key of this millisecond.
pub(crate) fn last_key_at(time_ms: i64) -> i64 {
    first_key_at(time_ms) + NUMBERS_PER_MS - 1
}

pub(crate) fn time_of(order_key: i64) -> i64 {
    order_key.div_euclid(NUMBERS_PER_MS)
}

/// The last six digits of a run's id. An imported run may have none.
pub(crate) fn digits_of(id: &str) -> i64 {
    let digits = id.get(id.len().saturating_sub(6)..).and_then(|digits| digits.parse::<u32>().ok());
    digits.unwrap_or(0).into()
}

/// The key of a run whose own clock is believed.
pub(crate) fn own_key(id: &str, start_ms: i64) -> i64 {
    first_key_at(start_ms) + digits_of(id)
}
