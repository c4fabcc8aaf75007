//! One connection to any of the databases, so that the store's logic is written once.
//!
//! A server may be far away, so statements for it are queued. They are sent together, in their
//! order and in one round trip, when some rows are needed. SQLite runs each statement at once.
//!
//! | Macro | Sends the queue | Gives |
//! |---|---|---|
//! | `defer!(db, statement)` | no | nothing; a failure shows when the queue is sent |
//! | `request!(db, query => Row)` | no | a [`Pending`], for [`Db::rows`] |
//! | `run!(db, query => load::<Row>)` | yes | the rows; likewise `get_result::<Row>`, and `execute` for a count |

use std::time::Duration;

use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use diesel::result::Error as DieselError;
use diesel::sql_types::BigInt;

use crate::db::address::{Address, Place};
use crate::db::clock::ClientClock;
use crate::db::dialect::Dialect;
use crate::db::error::{Error, Result};
use crate::db::pending::Pending;
#[cfg(feature = "_server")]
use crate::db::session::{self, Session};
use crate::db::sqlite;

/// An open database.
pub(crate) struct Db {
    pub backend: Backend,
    /// That of the process whose events or whose question the current call is for.
    pub clock: ClientClock,
    is_in_transaction: bool,
}

#[allow(clippy::large_enum_variant, reason = "a process has one or two")]
pub(crate) enum Backend {
    Sqlite(diesel::SqliteConnection),
    #[cfg(feature = "postgres")]
    Postgres(Session<session::Postgres>),
    #[cfg(feature = "mysql")]
    Mysql(Session<session::Mysql>),
}

/// Compiles `$on_server` for each server's driver, as a Diesel query has another type for each.
macro_rules! dispatch {
    ($backend:expr, $connection:pat => $on_sqlite:expr, $session:ident => $on_server:expr) => {
        match $backend {
            $crate::db::Backend::Sqlite($connection) => $on_sqlite,
            #[cfg(feature = "postgres")]
            $crate::db::Backend::Postgres($session) => $on_server,
            #[cfg(feature = "mysql")]
            $crate::db::Backend::Mysql($session) => $on_server,
        }
    };
}
pub(crate) use dispatch;

/// Runs a Diesel query on whichever database it is: `run!(db, query => load::<Row>)`.
macro_rules! run {
    ($db:expr, $query:expr => $method:ident $(::<$row:ty>)?) => {{
        let result: $crate::db::Result<_> = $crate::db::dispatch!(
            &mut $db.backend,
            connection => diesel::RunQueryDsl::$method$(::<$row>)?($query, connection).map_err(Into::into),
            session => session.$method$(::<$row>)?($query)
        );
        result
    }};
}
pub(crate) use run;

/// Queues a write whose count of rows is not needed.
macro_rules! defer {
    ($db:expr, $statement:expr) => {{
        let result: $crate::db::Result<()> = $crate::db::dispatch!(
            &mut $db.backend,
            connection => diesel::RunQueryDsl::execute($statement, connection).map(|_count| ()).map_err(Into::into),
            session => session.defer($statement)
        );
        result
    }};
}
pub(crate) use defer;

/// Queues a query. With `for update`, its rows stay locked until the transaction ends.
macro_rules! request {
    ($db:expr, $query:expr => $row:ty) => {
        $crate::db::request!(@each $db, $query, $query, $row)
    };
    // A transaction of SQLite's has locked the whole file already.
    ($db:expr, $query:expr => $row:ty, for update) => {
        $crate::db::request!(@each $db, $query, diesel::QueryDsl::for_update($query), $row)
    };
    (@each $db:expr, $for_sqlite:expr, $for_server:expr, $row:ty) => {{
        let result: $crate::db::Result<$crate::db::Pending<$row>> = $crate::db::dispatch!(
            &mut $db.backend,
            connection => diesel::RunQueryDsl::load::<$row>($for_sqlite, connection)
                .map($crate::db::Pending::Ready)
                .map_err(Into::into),
            session => session.request::<$row>($for_server)
        );
        result
    }};
}
pub(crate) use request;

#[derive(diesel::QueryableByName)]
struct Number {
    #[diesel(sql_type = BigInt)]
    n: i64,
}

impl Db {
    /// A reader gets `None` for a SQLite file that no run has made yet.
    pub fn open(address: &Address, writes: bool) -> Result<Option<Self>> {
        let backend = match &address.0 {
            Place::Sqlite(path, is_default) => match sqlite::open(path, *is_default, writes)? {
                Some(connection) => Backend::Sqlite(connection),
                None => return Ok(None),
            },
            #[cfg(feature = "postgres")]
            Place::Postgres(server) => Backend::Postgres(Session::open(server, writes)?),
            #[cfg(feature = "mysql")]
            Place::Mysql(server) => Backend::Mysql(Session::open(server, writes)?),
            Place::Remote(url) => return Err(Error::OnlyOnServer(url.clone())),
            #[allow(unreachable_patterns, reason = "with every driver compiled in")]
            _ => return Err(Error::connect("its driver is not compiled in")),
        };
        Ok(Some(Self { backend, clock: ClientClock::default(), is_in_transaction: false }))
    }

    /// Ends the connection in good order. The last close of a SQLite file makes every commit safe from a power cut.
    pub fn close(self) {
        dispatch!(self.backend, _ => {}, session => session.close())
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

    /// The most bytes that one statement may have.
    pub fn statement_limit(&self) -> usize {
        dispatch!(&self.backend, _ => usize::MAX, session => session.statement_limit())
    }

    /// From now on, stores each character outside ASCII as an escape, for a database that has refused one.
    pub(super) fn escape_text(&mut self) {
        dispatch!(&mut self.backend, _ => {}, session => session.escape_text())
    }

    /// The condition that `column` passes `test` for `text`, whether that was stored with escapes or without.
    pub fn matching(&self, test: fn(Dialect, &str, &str) -> String, column: &str, text: &str) -> String {
        let mut forms = dispatch!(&self.backend, _ => vec![text.to_owned()], session => session.stored_forms(text));
        forms.dedup();
        let conditions = Vec::from_iter(forms.iter().map(|form| test(self.dialect(), column, form)));
        format!("({})", conditions.join(" OR "))
    }

    /// Sets how long a server may take over each round trip. `None` is the usual time.
    #[cfg_attr(not(feature = "_server"), allow(unused_variables))]
    pub(super) fn set_deadline(&mut self, deadline: Option<Duration>) {
        dispatch!(&mut self.backend, _ => {}, session => session.set_deadline(deadline))
    }

    /// Sends what is queued. After a statement that fails, no later one of its transaction takes effect.
    pub fn flush(&mut self) -> Result<()> {
        dispatch!(&mut self.backend, _ => Ok(()), session => session.flush())
    }

    /// The rows of a requested query. It sends the queue, unless they have come already.
    pub fn rows<T>(&mut self, pending: Pending<T>) -> Result<Vec<T>> {
        match pending {
            Pending::Ready(rows) => Ok(rows),
            Pending::Queued(decode) => {
                if let Some(rows) = decode() {
                    return rows;
                }
                self.flush()?;
                decode().unwrap_or(Err(Error::NoReply))
            }
        }
    }

    /// The row of a requested query that always has one.
    pub fn row<T>(&mut self, pending: Pending<T>) -> Result<T> {
        Ok(self.rows(pending)?.pop().ok_or(DieselError::NotFound)?)
    }

    /// Queues one statement of our own, which holds no user's text.
    pub fn defer_sql(&mut self, sql: impl AsRef<str>) -> Result<()> {
        let sql = sql.as_ref();
        dispatch!(
            &mut self.backend,
            connection => Ok(connection.batch_execute(sql)?),
            session => session.defer(diesel::sql_query(sql))
        )
    }

    /// Runs one statement of our own, which holds no user's text.
    pub fn batch(&mut self, sql: &str) -> Result<()> {
        self.defer_sql(sql)?;
        self.flush()
    }

    /// The one number that `SELECT <expression> AS n <rest>` gives.
    pub fn number(&mut self, expression: &str, rest: &str) -> Result<i64> {
        Ok(run!(self, diesel::sql_query(format!("SELECT {expression} AS n {rest}")) => get_result::<Number>)?.n)
    }

    /// Queues a reading of the database's clock, in epoch milliseconds.
    pub fn request_now(&mut self) -> Result<Pending<i64>> {
        let now = self.dialect().now();
        request!(self, diesel::select(diesel::dsl::sql::<BigInt>(now)) => i64)
    }

    /// The database's clock, in epoch milliseconds.
    pub fn now(&mut self) -> Result<i64> {
        let now = self.request_now()?;
        self.row(now)
    }

    /// Whether there is a table, or else a view, of this name of ours.
    pub fn has(&mut self, name: &str, is_view: bool) -> Result<bool> {
        let rest = match self.dialect() {
            Dialect::Sqlite => {
                let kind = if is_view { "view" } else { "table" };
                format!("FROM sqlite_master WHERE name = '{name}' AND type = '{kind}'")
            }
            // This asks the catalogue, as the standard view hides tables that the user may not read.
            Dialect::Postgres => {
                format!("FROM pg_class WHERE oid = to_regclass('{name}') AND (relkind = 'v') = {is_view}")
            }
            Dialect::Mysql => {
                let kind = if is_view { "VIEW" } else { "BASE TABLE" };
                format!(
                    "FROM information_schema.tables \
                     WHERE table_schema = DATABASE() AND table_name = '{name}' AND table_type = '{kind}'"
                )
            }
        };
        Ok(self.number("COUNT(*)", &rest)? > 0)
    }

    /// Runs `work` in a transaction, whose start and end travel with other statements. After an
    /// error, the connection must be dropped or rolled back.
    pub fn transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        dispatch!(
            &mut self.backend,
            // A lock taken at once waits its turn. One taken at the first write would fail.
            connection => AnsiTransactionManager::begin_transaction_sql(connection, "BEGIN IMMEDIATE")?,
            session => session.begin()?
        );
        self.is_in_transaction = true;
        let outcome = work(self)?;
        dispatch!(
            &mut self.backend,
            connection => AnsiTransactionManager::commit_transaction(connection)?,
            session => session.commit()?
        );
        self.is_in_transaction = false;
        Ok(outcome)
    }

    /// Makes the connection usable again after a statement has failed.
    pub(super) fn roll_back(&mut self) -> Result<()> {
        dispatch!(&mut self.backend, _ => {}, session => session.clear());
        if !std::mem::take(&mut self.is_in_transaction) {
            return Ok(());
        }
        dispatch!(
            &mut self.backend,
            connection => Ok(AnsiTransactionManager::rollback_transaction(connection)?),
            session => session.execute(diesel::sql_query("ROLLBACK")).map(|_count| ())
        )
    }
}
