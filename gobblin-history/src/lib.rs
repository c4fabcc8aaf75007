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
pub use self::db::error::HistoryError;
pub use self::db::store::Store;
pub use self::destination::{route, route_through};
pub use self::query::alerts::controls::LastCheck;
pub use self::query::alerts::survey::Survey;
pub use self::query::api::{History, RunQuery, history};
pub use self::query::jobs::{JobSummary, RunSummary};
pub use self::query::read::{RunFilter, RunPage, RunRef};
pub use self::query::resume::points::ResumePoints;
pub use self::query::tasks::TaskSort;
pub use self::query::timeline::{Bar, Timeline};
