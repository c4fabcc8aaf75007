//! Adds monitoring to a subscriber that the program builds itself.

use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

fn main() -> anyhow::Result<()> {
    let (layer, monitor) = gobblin_otel::builder().build()?;
    // The filter goes on the log's layer. On the whole subscriber it would hide the event that counts.
    let log = fmt::layer().compact().with_filter(EnvFilter::new("warn"));
    tracing_subscriber::registry().with(layer).with(log).init();
    monitor.install_hooks()?;

    report();
    Ok(monitor.shutdown()?)
}

#[gobblin_otel::job("weekly-report")]
fn report() {
    tracing::info!(gobblin.records = 52, gobblin.count.rejected = 1);
    tracing::warn!(week = 53, "no such week");
}
