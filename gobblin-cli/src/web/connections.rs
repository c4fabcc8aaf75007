//! Accepts connections. `axum::serve` would let a client keep one for ever without a word.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

/// Further clients wait in the system's queue.
const MAX_CONNECTIONS: usize = 4096;
/// How long a request's head may take. It is also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that a connection buffers, and so the longest head.
const BUFFER_BYTES: usize = 64 << 10;
/// The pause after a failure to accept, as when no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves for as long as the process lives.
pub async fn serve(listener: TcpListener, router: Router) -> anyhow::Result<std::convert::Infallible> {
    raise_file_limit();
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(BUFFER_BYTES);
    loop {
        let permit = permits.clone().acquire_owned().await?;
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Without it, replies are only slower.
        let _ = stream.set_nodelay(true);
        let connection = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            // A client that leaves or falls silent is no trouble of the server's.
            let _ = connection.await;
            drop(permit);
        });
    }
}

/// The usual limit of 1,024 open files is less than a thousand pipelines need.
#[cfg(unix)]
fn raise_file_limit() {
    use rustix::process::{Resource, getrlimit, setrlimit};

    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(2 * MAX_CONNECTIONS as u64);
    if limit.current.is_some_and(|current| current < wanted) {
        limit.current = Some(wanted);
        // Clients then wait a little longer.
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

#[cfg(not(unix))]
fn raise_file_limit() {}
