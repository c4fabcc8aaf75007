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
pub use self::db::address::{Address, check_url};
pub use self::db::error::HistoryError;
pub use self::db::store::Store;
pub use self::destination::{route, route_through};
pub use self::query::api::{History, RunQuery, history};
pub use self::query::overview::{JobSummary, RunSummary, Trend, TrendPoint};
pub use self::query::read::{RunFilter, TaskOrder};
pub use self::query::task_pages::{Bar, TaskSort, Timeline};
