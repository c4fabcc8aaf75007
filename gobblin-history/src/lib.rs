//! The history of runs, in SQLite, PostgreSQL, MySQL or MariaDB.
//!
//! This crate is internal. Pipelines turn on the feature `history` of `gobblin-otel`.

mod admin;
mod db;
mod destination;
mod ingest;
mod query;

pub use self::admin::import::Imported;
pub use self::admin::prune::{Pruned, Pruning};
pub use self::db::address::{Address, check_url, inspect_database};
pub use self::db::environments::MixedEnvironments;
pub use self::db::error::HistoryError;
pub use self::db::partitions::Partition;
pub use self::db::period::{Granularity, Period};
pub use self::db::store::Store;
pub use self::destination::route_through;
pub use self::query::alerts::checks::LastCheck;
pub use self::query::alerts::survey::{Survey, SurveyedJob};
pub use self::query::api::{History, RunQuery, history};
pub use self::query::failures::Failures;
pub use self::query::job_names::JobNames;
pub use self::query::job_runs::{JobRunPage, JobView, PageStart};
pub use self::query::jobs::{JobSummary, RunSummary};
pub use self::query::logs::{Log, LogPosition, StoredLine};
pub use self::query::read::{RunFilter, RunPage, RunRef};
pub use self::query::resume::points::ResumePoints;
pub use self::query::stats::{JobStats, Spread, TaskTrouble, TroubledTasks};
pub use self::query::task_changes::{ChangedTasks, MIN_SLOWDOWN_US, TaskChange, TaskChanges};
pub use self::query::task_scan::TaskOutcome;
pub use self::query::task_search::{FoundTasks, TaskQuery, TaskSort, TaskState};
pub use self::query::task_trends::{MAX_TASKS_IN_GRID, TaskGrid, TaskTrend};
pub use self::query::timeline::{Bar, Timeline};
pub use self::query::timeliness::Deadlines;
pub use self::query::totals::JobTotals;
