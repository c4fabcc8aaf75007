//! Sends spans to the collector.

use std::io;
use std::sync::Arc;

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_journal::delivery::Route;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanExporter as _;

use super::batches::BatchExport;
use super::retry::Patience;
use super::target::Signal;
use super::{exporter, journal_destination};
use crate::export::otel_env::OtelEnv;
use crate::export::traces::Finished;

pub(crate) type SpanExport = BatchExport<Finished>;

impl SpanExport {
    /// `None` if spans are not to be sent.
    pub fn start(
        env: OtelEnv<'_>,
        resource: &Resource,
        patience: Patience,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Option<Self>> {
        let Some(export) = Self::new(Signal::Traces, env, patience, diagnostics) else { return Ok(None) };
        let builder = opentelemetry_otlp::SpanExporter::builder().with_http();
        let builder = exporter::configure(builder, &export.client.health.target, export.deliverer());
        let mut exporter = exporter::build(|| builder.build())?;
        exporter.set_resource(resource);
        let value_limit = env.attribute_length_limit();
        let diagnostics = diagnostics.clone();
        export.spawn(async move |batch| {
            let spans = batch.into_iter().map(|span| span.to_data(diagnostics.secrets(), value_limit));
            exporter.export(spans.collect()).await
        })?;
        Ok(Some(export))
    }

    /// The route by which a journal's spans reach the same collector.
    pub fn route(&self, value_limit: usize) -> Arc<Route> {
        journal_destination::route(self.client.clone(), value_limit, self.diagnostics.clone())
    }
}
