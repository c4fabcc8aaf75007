//! Adds monitoring to a subscriber that the program builds itself.

use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

fn main() -> anyhow::Result<()> {
    let (layer, monitor) = gobblin_otel::builder().build()?;
    // The filter goes on the log's layer. On the whole subscriber it would hide the job's span.
    let log = fmt::layer().compact().with_filter(EnvFilter::new("warn"));
    tracing_subscriber::registry().with(layer).with(log).init();
    monitor.install_hooks()?;
    anyhow::ensure!(monitor.sees_spans_of(module_path!()), "a filter hides job spans");

    tracing::info_span!("report", gobblin.job = "weekly-report").in_scope(|| {
        tracing::info!(gobblin.records = 52, gobblin.count.rejected = 1);
        tracing::warn!(week = 53, "no such week");
    });
    Ok(monitor.shutdown()?)
}
