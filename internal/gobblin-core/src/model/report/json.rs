//! What the JSON of runs, stages and tasks has in common.

use serde::ser::SerializeMap;

use crate::model::State;

pub(super) fn serialize_times<M: SerializeMap>(
    map: &mut M,
    state: State,
    start_ms: i64,
    duration_ms: u64,
) -> Result<(), M::Error> {
    let end_ms = if state == State::Running { 0 } else { start_ms.saturating_add_unsigned(duration_ms) };
    map.serialize_entry("start time", &start_ms)?;
    map.serialize_entry("end time", &end_ms)?;
    map.serialize_entry("duration", &duration_ms)
}
