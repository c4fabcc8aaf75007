//! Which runs a query is for.

use gobblin_core::model::{JobFilter, State};

/// Which runs to list, newest first.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// Only these jobs'.
    pub jobs: JobFilter,
    /// Only those in this state.
    pub state: Option<State>,
    /// Only those that started at or after this time, in epoch milliseconds.
    pub since_ms: Option<i64>,
    /// Only those that started before this time, in epoch milliseconds.
    pub until_ms: Option<i64>,
    /// Only those that have each of these properties. The key `host` also stands for the run's own.
    pub properties: Vec<(String, String)>,
    /// Only those of this partition. A date also stands for its hours, and a month for its dates and their hours.
    pub partition: Option<String>,
    /// Only those that the run with this id has started.
    pub parent_id: Option<String>,
    /// Only those that are listed after the run with this start and id.
    pub after: Option<(i64, String)>,
    /// How many at most.
    pub limit: u32,
}
