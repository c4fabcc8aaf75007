//! Drives an asynchronous connection from a plain thread, with a deadline on every call.

use std::time::Duration;

use diesel_async::SimpleAsyncConnection;
use tokio::runtime::Runtime;

use super::Result;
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
