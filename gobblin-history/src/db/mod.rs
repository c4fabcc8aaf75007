//! Connections to each database, and the tables in it.

pub(crate) mod address;
mod connection;
pub(crate) mod error;
pub(crate) mod migrations;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
pub(crate) mod rows;
pub(crate) mod runs;
pub(crate) mod schema;
#[cfg(feature = "_server")]
mod server;
mod sqlite;
pub(crate) mod store;

#[allow(unused_imports)]
pub(crate) use self::connection::{Backend, Db, Dialect, defer, run};
pub(crate) use self::error::Result;
