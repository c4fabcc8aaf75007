//! Connections to each database, and the tables in it.

pub(crate) mod address;
pub(crate) mod alerts;
pub(crate) mod checkpoints;
pub(crate) mod clock;
mod connection;
mod dialect;
pub(crate) mod environments;
mod file;
#[cfg(feature = "_server")]
mod hosts;
mod migrations;
#[cfg(feature = "mysql")]
mod mysql;
pub(crate) mod order;
pub(crate) mod partitions;
mod pending;
pub(crate) mod period;
#[cfg(feature = "postgres")]
mod postgres;
pub(crate) mod rows;
pub(crate) mod runs;
pub(crate) mod schema;
#[cfg(feature = "_server")]
mod session;
mod sqlite;
pub(crate) mod store;
pub(crate) mod summaries;
pub(crate) mod tasks;
pub(crate) mod totals;
pub(crate) mod upstream;
pub(crate) mod workers;

pub(crate) use self::connection::{Backend, Db, defer, dispatch, request, run};
pub(crate) use self::dialect::Dialect;
pub(crate) use self::pending::Pending;
pub(crate) use crate::model::error::{self, Result};
