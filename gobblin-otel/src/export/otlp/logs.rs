//! Sends log records to the collector.

use std::io;
use std::sync::Arc;

use gobblin_core::support::diagnostics::Diagnostics;
use opentelemetry::InstrumentationScope;
use opentelemetry::logs::{Logger, LoggerProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::logs::{LogBatch, LogExporter as _, SdkLoggerProvider};

use super::batches::BatchExport;
use super::exporter;
use super::log_record::{AttributeLimits, WaitingRecord};
use super::retry::Patience;
use super::target::Signal;
use crate::engine::Unit;
use crate::export::otel_env::OtelEnv;
use crate::export::queue::BatchQueue;
use crate::instrument::logging::{LogEntry, LogExporter};

pub(crate) type LogExport = BatchExport<WaitingRecord>;

impl LogExport {
    /// `None` if logs are not to be sent.
    pub fn start(
        env: OtelEnv<'_>,
        resource: &Resource,
        patience: Patience,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Option<Self>> {
        let Some(export) = Self::new(Signal::Logs, env, patience, diagnostics) else { return Ok(None) };
        let builder = opentelemetry_otlp::LogExporter::builder().with_http();
        let builder = exporter::configure(builder, &export.client.health.target, export.deliverer());
        let mut exporter = exporter::build(|| builder.build())?;
        exporter.set_resource(resource);
        let limits = AttributeLimits::of(env);
        let diagnostics = diagnostics.clone();
        export.spawn(async move |mut batch| {
            // The queue has put warnings first.
            batch.sort_by_key(|record| record.time);
            // Only a logger can make a record. The exporter names each one's scope after its target.
            let logger =
                SdkLoggerProvider::builder().with_resource(Resource::builder_empty().build()).build().logger("");
            let scope = InstrumentationScope::default();
            let fill = |record: WaitingRecord| record.fill(logger.create_log_record(), diagnostics.secrets(), limits);
            let records: Vec<_> = batch.into_iter().map(fill).collect();
            let scoped: Vec<_> = records.iter().map(|record| (record, &scope)).collect();
            exporter.export(LogBatch::new(&scoped)).await
        })?;
        Ok(Some(export))
    }
}

impl LogExporter for BatchQueue<WaitingRecord> {
    fn export(&self, unit: &Unit, entry: LogEntry<'_>) {
        let is_disabled = unit.run().is_some_and(|run| run.info.start.settings.disabled);
        // The SDK tells of each export that it makes, which is no part of the program's log.
        let is_sdks_own = matches!(entry.target, Some("opentelemetry" | "opentelemetry_sdk"));
        // A thread that goes on logging must not draw out a shutdown.
        if !is_disabled && !is_sdks_own && self.is_open() {
            self.push(WaitingRecord::new(unit, entry));
        }
    }
}
