//! Drives an asynchronous driver from a plain thread, with a deadline on every call.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use gobblin_core::support::text;
use tokio::runtime::Runtime;

use crate::db::error::{Error, Result};

/// A runtime of one connection's own. It is `None` only while it is dropped.
pub(super) struct Executor(Option<Runtime>);

impl Executor {
    pub fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build();
        Ok(Self(Some(runtime.map_err(Error::connect)?)))
    }

    pub fn wait<T>(&self, deadline: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
        let runtime = self.0.as_ref().ok_or_else(|| Error::connect("the connection is closed"))?;
        let run = || runtime.block_on(async { tokio::time::timeout(deadline, call).await });
        // Drivers panic at some things that servers say. That is no fault of the events, which must wait as in any outage.
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_elapsed)) => Err(Error::Timeout(deadline)),
            Err(payload) => Err(Error::Panic(text::panic_message(&*payload).to_owned())),
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // A plain drop would wait for a name look-up that hangs, and panic inside another runtime.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
