//! Fetches pages at once on tokio, and retries one that is slow. Handles see what plain spans
//! cannot: the timeout drops a future, which cancels that attempt.

use std::time::Duration;

use gobblin_otel::Job;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let _monitor = gobblin_otel::init()?;
    gobblin_otel::job("pages")
        .run_async(|job| async move {
            let pages: JoinSet<_> = (0..4).map(|page| fetch_with_retries(job.clone(), page)).collect();
            pages.join_all().await.into_iter().collect()
        })
        .await
}

async fn fetch_with_retries(job: Job, page: u64) -> anyhow::Result<()> {
    for attempt in 1..=3 {
        let fetch = job.task(format!("page-{page}")).attempt(attempt).run_async(|task| async move {
            // Stands for a request. The first one for page 2 hangs.
            sleep(Duration::from_millis(if (page, attempt) == (2, 1) { 60_000 } else { 10 })).await;
            task.counter().add_records(50);
            tracing::info!("fetched");
            Ok(())
        });
        match timeout(Duration::from_millis(200), fetch).await {
            Ok(outcome) => return outcome,
            Err(_) => tracing::warn!(page, "timed out"),
        }
    }
    anyhow::bail!("page {page} never came")
}
