//! Programs whose plain spans do not show what happened. `shape=NAME` runs one in the place of the usual job.

use std::fmt;
use std::future::pending;
use std::io::sink;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::timeout;
use tracing::level_filters::LevelFilter;
use tracing::{Instrument, info, instrument};
use tracing_subscriber::prelude::*;

const DEADLINE: Duration = Duration::from_millis(50);

pub fn run(shape: &str, builder: gobblin_otel::Builder) -> Result<()> {
    // As under `#[tokio::main]`, the runtime outlives the monitor.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let history = builder.history()?;
    if let Some(filter) = shape.strip_prefix("filter:") {
        let (layer, monitor) = builder.build()?;
        tracing_subscriber::registry().with(layer).with(tracing_subscriber::EnvFilter::new(filter)).init();
        monitor.install_hooks()?;
        return in_a_pool();
    }
    if shape == "traced_fields" {
        let (layer, _monitor) = builder.build()?;
        let log = tracing_subscriber::fmt::layer().with_writer(sink);
        let warnings = tracing_subscriber::fmt::layer().with_writer(sink).with_filter(LevelFilter::WARN);
        tracing_subscriber::registry().with(log).with(layer).with(warnings).init();
        with_traced_fields();
        return Ok(());
    }
    if shape == "marked_main" {
        return marked_main(builder);
    }
    let _monitor = builder.init()?;
    runtime.block_on(async {
        match shape {
            "traced_fields_under_init" => {
                with_traced_fields();
                Ok(())
            }
            "no_err" => without_err(),
            "no_err_then_unwrap" => without_err().map_err(|error| panic!("{error}")),
            "deadline" => timeout(DEADLINE, pages()).await?,
            "stopped" => timeout(DEADLINE, pages()).await.unwrap_or(Ok(())),
            "stopped_after_a_task" => timeout(DEADLINE, unpublished()).await.unwrap_or(Ok(())),
            "background" => with_background_task().await,
            "explained" => {
                let other = gobblin_otel::job("other").run(|_| bail!("it failed"));
                advance(1)?;
                other
            }
            "long_after" => {
                advance(1)?;
                // The test lets it go on once the run has been reported.
                std::io::stdin().read_line(&mut String::new())?;
                bail!("it failed")
            }
            "resuming" => (0..3).try_for_each(|_| advance(history.job_high_watermark("orders")?.unwrap_or(0) + 1)),
            other => bail!("no such shape: {other}"),
        }
    })
}

#[instrument(fields(gobblin.job = "orders"))]
fn without_err() -> Result<()> {
    info!(gobblin.high_watermark = 9);
    bail!("the source is gone")
}

#[instrument(fields(gobblin.job = "orders"), err)]
fn advance(watermark: i64) -> Result<()> {
    info!(gobblin.high_watermark = watermark);
    Ok(())
}

#[instrument(fields(gobblin.job = "orders"), err)]
async fn unpublished() -> Result<()> {
    #[gobblin_otel::task("eu")]
    fn extract() {
        info!(gobblin.high_watermark = 7);
    }
    extract();
    pending().await
}

/// Page 1 never comes.
#[instrument(fields(gobblin.job = "orders"), err)]
async fn pages() -> Result<()> {
    tokio::try_join!(page(0), page(1), page(2)).map(drop)
}

#[instrument(skip_all, fields(gobblin.task = number), err)]
async fn page(number: i64) -> Result<()> {
    if number == 1 {
        pending::<()>().await;
    }
    info!(gobblin.high_watermark = number);
    Ok(())
}

#[instrument(fields(gobblin.job = "orders"), err)]
async fn with_background_task() -> Result<()> {
    tokio::spawn(pending::<()>().instrument(tracing::trace_span!("connection")));
    Ok(())
}

#[instrument(fields(gobblin.job = "orders"), err)]
fn in_a_pool() -> Result<()> {
    std::thread::scope(|scope| {
        for number in 0..4 {
            scope.spawn(move || part(number));
        }
    });
    Ok(())
}

#[instrument(skip_all, fields(gobblin.task = number))]
fn part(number: u32) {
    gobblin_otel::counter().add_records(100);
}

#[gobblin_otel::job("orders")]
fn marked_main(builder: gobblin_otel::Builder) -> Result<()> {
    let _monitor = builder.init()?;
    Ok(())
}

#[instrument]
fn region() -> &'static str {
    info!("looked up");
    "eu"
}

struct Region;

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Layers format this after their filters have judged the span.
        info!("formatted");
        f.write_str("us")
    }
}

#[instrument(fields(gobblin.job = "orders", region = region()))]
fn with_traced_fields() {
    tracing::info_span!("load", gobblin.task = region()).in_scope(|| info!(gobblin.records = 1));
    tracing::info_span!("load", gobblin.task = %Region).in_scope(|| info!(gobblin.records = 2));
}
