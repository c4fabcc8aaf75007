//! Adds monitoring to a program that has its own subscriber and its own OpenTelemetry providers.

use gobblin_otel::opentelemetry_sdk::metrics::SdkMeterProvider;
use gobblin_otel::opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

fn main() -> anyhow::Result<()> {
    // Your exporters, sampler and resource go here.
    let tracers = SdkTracerProvider::builder().build();
    let meters = SdkMeterProvider::builder().build();

    let builder = gobblin_otel::builder().tracer_provider(tracers.clone()).meter_provider(meters.clone());
    let (layer, monitor) = builder.build()?;
    // The filter goes on the log's layer. On the whole subscriber it would hide the event that counts.
    let log = fmt::layer().compact().with_filter(EnvFilter::new("warn"));
    tracing_subscriber::registry().with(layer).with(log).init();
    monitor.install_hooks()?;

    report();

    monitor.shutdown()?;
    tracers.shutdown()?;
    Ok(meters.shutdown()?)
}

#[gobblin_otel::job("weekly-report")]
fn report() {
    tracing::info!(gobblin.records = 52, gobblin.count.rejected = 1);
    tracing::warn!(week = 53, "no such week");
}
