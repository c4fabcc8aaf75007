//! The history of runs, in SQLite, PostgreSQL, MySQL or MariaDB.
//!
//! This crate is internal. Pipelines turn on the feature `history` of `gobblin-otel`.

mod address;
mod api;
mod archive;
mod db;
mod destination;
mod error;
mod import;
mod lost;
mod migrations;
mod overview;
mod prune;
mod read;
mod rows;
mod schema;
mod store;
mod task_pages;
mod workers;
mod write;

pub use self::address::{Address, check_url};
pub use self::api::{History, RunQuery, history};
pub use self::destination::route;
pub use self::error::HistoryError;
pub use self::import::Imported;
pub use self::overview::{Glance, JobSummary, Mark, Trend};
pub use self::prune::{Pruned, Pruning};
pub use self::read::{RunFilter, TaskOrder};
pub use self::store::Store;
pub use self::task_pages::{Bar, TaskSort, Timeline};
