//! Fetches pages at once on tokio, and retries one that is slow. The timeout drops a future, which
//! cancels that attempt.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let _monitor = gobblin_otel::init()?;
    fetch_all().await
}

#[gobblin_otel::job("pages")]
async fn fetch_all() -> anyhow::Result<()> {
    let pages: JoinSet<_> = (0..4).map(fetch_with_retries).collect();
    pages.join_all().await.into_iter().collect()
}

async fn fetch_with_retries(page: u64) -> anyhow::Result<()> {
    for attempt in 1..=3 {
        match timeout(Duration::from_millis(200), fetch(page, attempt)).await {
            Ok(outcome) => return outcome,
            Err(_) => tracing::warn!(page, "timed out"),
        }
    }
    anyhow::bail!("page {page} never came")
}

#[gobblin_otel::task(format_args!("page-{page}"), attempt = attempt)]
async fn fetch(page: u64, attempt: u32) -> anyhow::Result<()> {
    // Stands for a request. The first one for page 2 hangs.
    sleep(Duration::from_millis(if (page, attempt) == (2, 1) { 60_000 } else { 10 })).await;
    gobblin_otel::counter().add_records(50);
    tracing::info!("fetched");
    Ok(())
}
