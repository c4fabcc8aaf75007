//! Runs the asynchronous libraries on the calling thread, so that the program's own runtime does not matter.

use std::time::Duration;

use tracing::Dispatch;

use super::error::HttpError;

/// Runs `work` with no subscriber. The libraries' spans and events would otherwise be exported, and so make more.
pub fn untraced<T>(work: impl FnOnce() -> T) -> T {
    tracing::dispatcher::with_default(&Dispatch::none(), work)
}

/// A runtime that is made at its first use, and runs only during a call. Dropping it closes its connections.
#[derive(Default)]
pub struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    /// Runs `work` for `timeout` at most. The caller must not be a task of another runtime.
    pub fn block_on<T>(
        &mut self,
        timeout: Duration,
        work: impl Future<Output = Result<T, HttpError>>,
    ) -> Result<T, HttpError> {
        untraced(|| {
            let runtime = match self.0.take() {
                Some(runtime) => runtime,
                None => new_runtime().map_err(|error| HttpError::Unreachable(error.to_string()))?,
            };
            self.0.insert(runtime).block_on(async {
                // This lets idle connections notice that the server has closed them since the last call.
                tokio::task::yield_now().await;
                tokio::task::yield_now().await;
                tokio::time::timeout(timeout, work).await.unwrap_or(Err(HttpError::Timeout(timeout)))
            })
        })
    }
}

fn new_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // Its only threads are those that look up names.
    tokio::runtime::Builder::new_current_thread().thread_name("gobblin-dns").enable_io().enable_time().build()
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // A plain drop waits for a lookup that hangs, and panics inside the program's runtime.
        if let Some(runtime) = self.0.take() {
            untraced(|| runtime.shutdown_background());
        }
    }
}
