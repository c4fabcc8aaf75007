//! The history of runs: in SQLite, PostgreSQL, MySQL or MariaDB, or at a `gobblin serve`.
//!
//! This crate is internal. Pipelines turn on the feature `history` or `history-http` of `gobblin-otel`.

// What only the queries of a database use of the shared types.
#![cfg_attr(not(feature = "sql"), allow(dead_code))]

#[cfg(not(any(feature = "sql", feature = "http")))]
compile_error!("turn on the feature `sql` or `http`");

#[cfg(feature = "sql")]
mod admin;
mod api;
mod connection;
#[cfg(feature = "sql")]
mod database;
#[cfg(feature = "sql")]
mod db;
mod destination;
#[cfg(feature = "sql")]
mod ingest;
mod model;
#[cfg(feature = "sql")]
mod query;
#[cfg(feature = "server")]
mod receiver;
#[cfg(feature = "http")]
mod remote;

pub use self::api::{History, RunQuery, history};
pub use self::connection::{Connection, LocalAlerts, check_url, inspect_database};
pub use self::destination::route_through;
pub use self::model::error::{HistoryError, HistoryErrorKind};
pub use self::model::filter::RunFilter;
pub use self::model::points::ResumePoints;
#[cfg(feature = "http")]
pub use self::remote::server::try_server;
#[cfg(feature = "sql")]
pub use self::{
    admin::import::Imported,
    admin::prune::{Pruned, Pruning},
    db::address::Address,
    db::environments::MixedEnvironments,
    db::partitions::Partition,
    db::period::{Granularity, Period},
    db::store::Store,
    query::alerts::chain::{JobChain, Link},
    query::alerts::checks::LastCheck,
    query::alerts::survey::{Survey, SurveyedJob},
    query::calendar::Calendar,
    query::failures::Failures,
    query::job_names::JobNames,
    query::job_runs::{Children, JobRunPage, JobView, PageStart},
    query::jobs::{JobSummary, RunSummary},
    query::logs::{Log, LogPosition, StoredLine},
    query::partitions::{PartitionEntry, PartitionQuery, Partitions, Years},
    query::read::{RunPage, RunRef},
    query::replaced::Replaced,
    query::stats::{JobStats, Spread, TaskTrouble, TroubledTasks},
    query::task_changes::{ChangedTasks, MIN_SLOWDOWN_US, TaskChange, TaskChanges},
    query::task_scan::TaskOutcome,
    query::task_search::{FoundTasks, TaskQuery, TaskSort, TaskState},
    query::task_trends::{MAX_TASKS_IN_GRID, TaskGrid, TaskTrend},
    query::timeline::{Bar, Timeline},
    query::timeliness::Deadlines,
    query::totals::JobTotals,
};
#[cfg(feature = "server")]
pub use self::{
    receiver::answers::Receiver,
    receiver::parse::{Body, Refusal},
    receiver::silence::SilenceWatch,
    remote::protocol::{Endpoint, MAX_BODY_BYTES},
};
