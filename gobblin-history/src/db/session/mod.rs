//! Runs Diesel's queries on a server, many in one round trip.
//!
//! Diesel's own connections prepare each statement by name and wait for each reply. That takes two
//! round trips a statement, and fails behind a pooler. Here Diesel only renders a query and decodes
//! its rows, and the drivers carry them.

mod escape;
mod executor;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod protocol;
mod queue;
mod table;

#[cfg(feature = "mysql")]
pub(crate) use self::mysql::Mysql;
#[cfg(feature = "postgres")]
pub(crate) use self::postgres::Postgres;
pub(crate) use self::queue::Session;
