//! Drives an asynchronous connection from a plain thread, with a deadline on every call.

use std::time::Duration;

use diesel_async::SimpleAsyncConnection;
use tokio::runtime::Runtime;

use super::Result;
use crate::db::address::Server;
use crate::db::error::Error;

pub(super) const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
pub(super) const CALL_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) struct Driver(Option<Runtime>);

impl Driver {
    pub fn wait<T, E: Into<Error>>(&self, call: impl Future<Output = std::result::Result<T, E>>) -> Result<T> {
        self.wait_for(CALL_DEADLINE, call)
    }

    fn wait_for<T, E: Into<Error>>(
        &self,
        deadline: Duration,
        call: impl Future<Output = std::result::Result<T, E>>,
    ) -> Result<T> {
        let runtime = self.0.as_ref().ok_or_else(|| Error::connect("the connection is closed"))?;
        runtime
            .block_on(async { tokio::time::timeout(deadline, call).await })
            .map_err(|_| Error::Timeout(deadline))?
            .map_err(Into::into)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A plain drop would wait for a name look-up that hangs, and panic inside another runtime.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub(crate) struct Link<C> {
    pub connection: C,
    pub driver: Driver,
    /// The SQL that starts a transaction.
    pub(super) begin: String,
}

impl<C: SimpleAsyncConnection> Link<C> {
    pub(super) fn open(connect: impl Future<Output = Result<C>>) -> Result<Self> {
        let driver = Driver(Some(
            tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build().map_err(Error::connect)?,
        ));
        Ok(Self { connection: driver.wait_for(CONNECT_DEADLINE, connect)?, driver, begin: "BEGIN".into() })
    }

    pub(super) fn batch(&mut self, sql: &str) -> Result<()> {
        self.driver.wait(self.connection.batch_execute(sql))
    }

    /// Says goodbye, as a server counts and logs connections that just vanish.
    pub fn close(self) {
        let Self { connection, driver, .. } = self;
        let _ = driver.wait(async {
            drop(connection);
            for _ in 0..4 {
                tokio::task::yield_now().await;
            }
            Result::Ok(())
        });
    }
}

#[cfg(feature = "postgres")]
pub(super) fn open_postgres(server: &Server, writes: bool) -> Result<Link<diesel_async::AsyncPgConnection>> {
    let mut link = Link::open(async {
        diesel_async::AsyncPgConnection::try_from(super::postgres::connect(server).await?).await.map_err(Error::connect)
    })?;
    // Set for each transaction, as a pooler would pass a session's settings on to other clients.
    link.begin = match writes {
        // A writer that is paused midway must not hold a run's lock for ever.
        true => format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {}",
            CALL_DEADLINE.as_millis()
        ),
        false => "BEGIN READ ONLY".into(),
    };
    Ok(link)
}

#[cfg(feature = "mysql")]
pub(super) fn open_mysql(server: &Server, writes: bool) -> Result<Link<diesel_async::AsyncMysqlConnection>> {
    let mut link = Link::open(async {
        diesel_async::AsyncMysqlConnection::try_from(super::mysql::connect(server).await?).await.map_err(Error::connect)
    })?;
    // The default level locks gaps, on which writers of different runs would deadlock.
    link.batch(&format!(
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, {}",
        if writes { "READ WRITE" } else { "READ ONLY" }
    ))?;
    // Whatever the server's own mode, text is never cut in silence, and `||` joins it.
    link.batch("SET SESSION sql_mode = 'STRICT_ALL_TABLES,PIPES_AS_CONCAT', autocommit = 1")?;
    Ok(link)
}
