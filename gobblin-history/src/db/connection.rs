//! One connection to any of the databases, so that the store's logic is written once.

use diesel::connection::{AnsiTransactionManager, SimpleConnection};
use diesel::sql_types::BigInt;

#[cfg(feature = "_server")]
use super::server;
use super::sqlite;
use crate::db::address::{Address, Place};
use crate::db::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Postgres,
    #[cfg_attr(not(feature = "mysql"), allow(dead_code))]
    Mysql,
}

impl Dialect {
    /// The database's own clock, in epoch milliseconds, whatever the session's time zone.
    pub fn now(self) -> &'static str {
        match self {
            Self::Sqlite => "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
            Self::Postgres => "CAST(EXTRACT(EPOCH FROM statement_timestamp()) * 1000 AS BIGINT)",
            Self::Mysql => "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(3)) DIV 1000)",
        }
    }
}

/// An open database.
pub(crate) struct Db {
    pub backend: Backend,
    /// The version of the tables.
    pub(super) version: i64,
}

#[allow(clippy::large_enum_variant, reason = "a process has one or two")]
pub(crate) enum Backend {
    Sqlite(diesel::SqliteConnection),
    #[cfg(feature = "postgres")]
    Postgres(server::Link<diesel_async::AsyncPgConnection>),
    #[cfg(feature = "mysql")]
    Mysql(server::Link<diesel_async::AsyncMysqlConnection>),
}

/// Runs a Diesel query on whichever database it is: `run!(db, query => load::<Row>)`.
macro_rules! run {
    ($db:expr, $query:expr => $method:ident $(::<$row:ty>)?) => {{
        let result: $crate::db::Result<_> = match &mut $db.backend {
            $crate::db::Backend::Sqlite(connection) => diesel::RunQueryDsl::$method$(::<$row>)?($query, connection).map_err(Into::into),
            #[cfg(feature = "postgres")]
            $crate::db::Backend::Postgres(link) => link.driver.wait(diesel_async::RunQueryDsl::$method$(::<$row>)?($query, &mut link.connection)),
            #[cfg(feature = "mysql")]
            $crate::db::Backend::Mysql(link) => link.driver.wait(diesel_async::RunQueryDsl::$method$(::<$row>)?($query, &mut link.connection)),
        };
        result
    }};
}
pub(crate) use run;

/// Queues a write whose count of rows is not needed.
macro_rules! defer {
    ($db:expr, $statement:expr) => {
        $crate::db::run!($db, $statement => execute).map(|_| ())
    };
}
pub(crate) use defer;

#[derive(diesel::QueryableByName)]
struct Number {
    #[diesel(sql_type = BigInt)]
    n: i64,
}

impl Db {
    /// A reader gets `None` for a SQLite file that no run has made yet.
    pub fn open(address: &Address, writes: bool) -> Result<Option<Self>> {
        let backend = match &address.0 {
            Place::Sqlite(path, is_default) => sqlite::open(path, *is_default, writes)?.map(Backend::Sqlite),
            #[cfg(feature = "postgres")]
            Place::Postgres(server) => Some(Backend::Postgres(server::open_postgres(server, writes)?)),
            #[cfg(feature = "mysql")]
            Place::Mysql(server) => Some(Backend::Mysql(server::open_mysql(server, writes)?)),
            #[allow(unreachable_patterns, reason = "with every driver compiled in")]
            _ => return Err(Error::connect("its driver is not compiled in")),
        };
        Ok(backend.map(|backend| Self { backend, version: 0 }))
    }

    pub fn close(self) {
        match self.backend {
            // The last connection's close makes every commit safe from a power cut.
            Backend::Sqlite(connection) => drop(connection),
            #[cfg(feature = "postgres")]
            Backend::Postgres(link) => link.close(),
            #[cfg(feature = "mysql")]
            Backend::Mysql(link) => link.close(),
        }
    }

    pub fn dialect(&self) -> Dialect {
        match self.backend {
            Backend::Sqlite(_) => Dialect::Sqlite,
            #[cfg(feature = "postgres")]
            Backend::Postgres(_) => Dialect::Postgres,
            #[cfg(feature = "mysql")]
            Backend::Mysql(_) => Dialect::Mysql,
        }
    }

    /// Runs SQL of our own, which holds no user's text.
    pub fn batch(&mut self, sql: &str) -> Result<()> {
        match &mut self.backend {
            Backend::Sqlite(connection) => Ok(connection.batch_execute(sql)?),
            #[cfg(feature = "postgres")]
            Backend::Postgres(link) => link.batch(sql),
            #[cfg(feature = "mysql")]
            Backend::Mysql(link) => link.batch(sql),
        }
    }

    /// Queues a write of our own SQL, as [`defer!`] does.
    pub fn defer_sql(&mut self, sql: String) -> Result<()> {
        defer!(self, diesel::sql_query(&sql))
    }

    /// The version of the tables. It is 1 until a writer that may alter them has done so.
    pub fn version(&self) -> i64 {
        self.version
    }

    /// The one number that `SELECT <expression> AS n <rest>` gives.
    pub fn number(&mut self, expression: &str, rest: &str) -> Result<i64> {
        Ok(run!(self, diesel::sql_query(format!("SELECT {expression} AS n {rest}")) => get_result::<Number>)?.n)
    }

    pub fn now(&mut self) -> Result<i64> {
        self.number(self.dialect().now(), "")
    }

    /// Whether there is a table, or else a view, of this name of ours.
    pub fn has(&mut self, name: &str, is_view: bool) -> Result<bool> {
        let (sqlite_kind, kind) = if is_view { ("view", "VIEW") } else { ("table", "BASE TABLE") };
        let listed_in = |schema| {
            format!(
                "FROM information_schema.tables WHERE table_schema = {schema} AND table_name = '{name}' AND table_type = '{kind}'"
            )
        };
        let rest = match self.dialect() {
            Dialect::Sqlite => format!("FROM sqlite_master WHERE name = '{name}' AND type = '{sqlite_kind}'"),
            // The catalogue, as the standard view hides tables that the user may not read.
            Dialect::Postgres => {
                format!("FROM pg_class WHERE oid = to_regclass('{name}') AND (relkind = 'v') = {is_view}")
            }
            Dialect::Mysql => listed_in("DATABASE()"),
        };
        Ok(self.number("COUNT(*)", &rest)? > 0)
    }

    /// Runs `work` in a transaction. After an error the connection must be dropped, which rolls back.
    pub fn transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        use diesel::connection::TransactionManager;
        match &mut self.backend {
            // A lock taken at once waits its turn. One taken at the first write would fail.
            Backend::Sqlite(connection) => {
                AnsiTransactionManager::begin_transaction_sql(connection, "BEGIN IMMEDIATE")?
            }
            #[cfg(feature = "postgres")]
            Backend::Postgres(link) => link.batch(&link.begin.clone())?,
            #[cfg(feature = "mysql")]
            Backend::Mysql(link) => link.batch(&link.begin.clone())?,
        }
        let outcome = work(self)?;
        match &mut self.backend {
            Backend::Sqlite(connection) => AnsiTransactionManager::commit_transaction(connection)?,
            #[cfg(feature = "_server")]
            _ => self.batch("COMMIT")?,
        }
        Ok(outcome)
    }
}
