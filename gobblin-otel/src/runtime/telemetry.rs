//! Sets up the OpenTelemetry side: providers, exporters and files.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_journal::delivery::Route;
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use crate::export::drain::Drain;
use crate::export::events::SpanSource;
use crate::export::metrics::{Announce, Metrics};
use crate::export::otel_env::OtelEnv;
use crate::export::scope::scope;
use crate::export::traces::Processor;
use crate::instrument::logging::LogExporter;

#[derive(Clone, Debug, Default)]
pub(crate) struct Providers {
    pub tracer: Option<SdkTracerProvider>,
    pub meter: Option<SdkMeterProvider>,
}

#[derive(Default)]
pub(crate) struct Telemetry {
    pub providers: Providers,
    pub metrics: Option<Arc<Metrics>>,
    /// Set if spans go to a provider that was started here.
    pub processor: Option<Processor>,
    pub metric_logs: Option<Arc<Route>>,
    /// How the spans of jobs and failed tasks would go through a journal, if spans go to a collector.
    pub journaled_spans: Option<(Arc<Route>, Box<dyn SpanSource>)>,
    pub log_exporter: Option<Arc<dyn LogExporter>>,
    pub exports: Vec<Box<dyn Drain>>,
}

struct Setup<'a> {
    settings: &'a Settings,
    env: OtelEnv<'a>,
    resource: Resource,
    #[cfg(feature = "otlp")]
    patience: crate::export::otlp::Patience,
    diagnostics: &'a Arc<Diagnostics>,
}

impl Telemetry {
    /// For a signal that `theirs` has a provider for, no exporter is started.
    pub fn start(
        settings: &Settings,
        env: OtelEnv<'_>,
        theirs: Providers,
        #[cfg_attr(not(feature = "otlp"), allow(unused_variables))] has_journal: bool,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Self> {
        if env.is_true("OTEL_SDK_DISABLED") {
            return Ok(Self::default());
        }
        env.warn_of_unsupported();
        #[cfg(not(feature = "otlp"))]
        for (name, is_used_elsewhere) in
            [("OTEL_EXPORTER_OTLP_ENDPOINT", theirs.tracer.is_some()), ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", false)]
        {
            if env.environment.get(name).is_some() && !is_used_elsewhere {
                env.ignore(name, "OTLP is not compiled in; turn on gobblin-otel's Cargo feature `otlp`");
            }
        }
        let mut telemetry = Self { providers: theirs, ..Self::default() };
        #[cfg(feature = "otlp")]
        let instance_id = telemetry.claim_instance(env, settings);
        #[cfg(not(feature = "otlp"))]
        let instance_id: Option<String> = None;
        let setup = Setup {
            settings,
            env,
            resource: env.resource(instance_id.as_deref()),
            #[cfg(feature = "otlp")]
            patience: crate::export::otlp::Patience { shutdown_timeout: settings.shutdown_timeout, has_journal },
            diagnostics,
        };
        if telemetry.providers.tracer.is_none() {
            telemetry.start_traces(&setup)?;
        }
        if settings.some_job(|job| job.metrics) {
            telemetry.start_metrics(&setup)?;
        }
        #[cfg(feature = "otlp")]
        if let Some(logs) = crate::export::otlp::LogExport::start(env, &setup.resource, setup.patience, diagnostics)? {
            telemetry.log_exporter = Some(logs.queue.clone());
            telemetry.exports.push(Box::new(logs));
        }
        Ok(telemetry)
    }

    /// The id that sets this process's series apart, if it sends any to a collector itself.
    #[cfg(feature = "otlp")]
    fn claim_instance(&mut self, env: OtelEnv<'_>, settings: &Settings) -> Option<String> {
        if self.providers.meter.is_some() || !settings.some_job(|job| job.metrics) {
            return None;
        }
        let instance = crate::export::otlp::Instance::claim(env, settings)?;
        let id = instance.id.clone();
        self.exports.push(Box::new(instance));
        Some(id)
    }

    pub fn tracer(&self) -> Option<SdkTracer> {
        self.providers.tracer.as_ref().map(|provider| provider.tracer_with_scope(scope()))
    }

    fn start_traces(&mut self, setup: &Setup<'_>) -> io::Result<()> {
        let Setup { env, resource, diagnostics, .. } = setup;
        #[allow(unused_mut, reason = "with no exporter compiled in, nothing fills it")]
        let mut processor = Processor::new(Arc::clone(diagnostics));
        #[cfg(feature = "files")]
        if setup.settings.some_job(|job| job.logs.as_ref().is_some_and(|logs| logs.traces)) {
            let logs = crate::export::files::TraceLogs::start(resource, env.attribute_length_limit(), diagnostics)?;
            processor.files = Some(logs.queue.clone());
            self.exports.push(Box::new(logs));
        }
        #[cfg(feature = "otlp")]
        if let Some(export) = crate::export::otlp::SpanExport::start(*env, resource, setup.patience, diagnostics)? {
            processor.collector = Some(export.queue.clone());
            let value_limit = env.attribute_length_limit();
            let source = crate::export::otlp::JournalSource::new(
                processor.clone(),
                resource,
                value_limit,
                Arc::clone(diagnostics),
            );
            self.journaled_spans = Some((export.route(value_limit), Box::new(source)));
            self.exports.push(Box::new(export));
        }
        if processor.collector.is_some() || processor.files.is_some() {
            self.processor = Some(processor.clone());
            let provider = SdkTracerProvider::builder().with_resource(resource.clone()).with_span_processor(processor);
            self.providers.tracer = Some(env.configure(provider).build());
        }
        Ok(())
    }

    fn start_metrics(&mut self, setup: &Setup<'_>) -> io::Result<()> {
        let Setup { settings, env, diagnostics, .. } = setup;
        #[cfg(feature = "files")]
        if settings.some_job(|job| job.logs.as_ref().is_some_and(|logs| logs.metrics.is_some())) {
            self.metric_logs = Some(crate::export::files::MetricLogs::route(&setup.resource, diagnostics));
        }
        let mut interval = settings.any_job.settings.report_interval;
        if let Some(standard) = env.milliseconds("OTEL_METRIC_EXPORT_INTERVAL")
            && !settings.is_set("metrics.report.interval")
        {
            interval = standard;
        }
        if let Some(theirs) = &self.providers.meter {
            if settings.prometheus_address.is_some() {
                diagnostics.warn("metrics.prometheus.address is ignored, as the meter provider is the program's own; add a Prometheus reader to that");
            }
            self.metrics = Some(register(theirs, interval, None, diagnostics));
            return Ok(());
        }
        #[cfg(any(feature = "otlp", feature = "prometheus"))]
        self.start_readers(setup, interval)?;
        Ok(())
    }

    #[cfg(any(feature = "otlp", feature = "prometheus"))]
    fn start_readers(&mut self, setup: &Setup<'_>, interval: Duration) -> io::Result<()> {
        let mut provider = None;
        #[cfg(feature = "prometheus")]
        if let Some((endpoint, reader)) = crate::export::prometheus::Endpoint::start(setup.settings, setup.diagnostics)?
        {
            provider = Some(meter_provider(setup).with_reader(reader));
            self.exports.push(Box::new(endpoint));
        }
        #[cfg(feature = "otlp")]
        let export = crate::export::otlp::MetricExport::new(setup.env, setup.patience, setup.diagnostics);
        #[cfg(feature = "otlp")]
        if let Some(export) = &export {
            provider = Some(export.add_reader(provider.unwrap_or_else(|| meter_provider(setup)), interval)?);
        }
        #[cfg(feature = "otlp")]
        let announce = export.as_ref().map(crate::export::otlp::MetricExport::announcer);
        #[cfg(not(feature = "otlp"))]
        let announce = None;
        let Some(provider) = provider.map(|provider| provider.build()) else { return Ok(()) };
        let metrics = register(&provider, interval, announce, setup.diagnostics);
        #[cfg(feature = "otlp")]
        if let Some(export) = export {
            export.start(provider.clone(), &metrics)?;
            self.exports.push(Box::new(export));
        }
        self.providers.meter = Some(provider);
        self.metrics = Some(metrics);
        Ok(())
    }
}

fn register(
    provider: &SdkMeterProvider,
    interval: Duration,
    announce: Option<Announce>,
    diagnostics: &Arc<Diagnostics>,
) -> Arc<Metrics> {
    let meter = provider.meter_with_scope(scope());
    #[cfg(feature = "process")]
    crate::export::process::register(&meter);
    Metrics::register(&meter, interval, announce, diagnostics)
}

#[cfg(any(feature = "otlp", feature = "prometheus"))]
fn meter_provider(setup: &Setup<'_>) -> opentelemetry_sdk::metrics::MeterProviderBuilder {
    use opentelemetry_sdk::metrics::{Aggregation, Instrument, InstrumentKind, Stream};

    let aggregations = [("explicit_bucket_histogram", false), ("base2_exponential_bucket_histogram", true)];
    let aggregation = setup.env.choice("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", &aggregations);
    let mut is_exponential = aggregation == Some(true);
    if is_exponential && setup.settings.prometheus_address.is_some() {
        is_exponential = false;
        let reason = "the text format of metrics.prometheus.address has no exponential histogram";
        setup.env.ignore("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", reason);
    }
    SdkMeterProvider::builder().with_resource(setup.resource.clone()).with_view(move |instrument: &Instrument| {
        match instrument.kind() {
            InstrumentKind::Histogram if is_exponential => Stream::builder()
                .with_aggregation(Aggregation::Base2ExponentialHistogram {
                    max_size: 160,
                    max_scale: 20,
                    record_min_max: true,
                })
                .build()
                .ok(),
            // We bound these ourselves. Past its own limit the SDK keeps one value and loses the sum.
            _ if instrument.name().starts_with("gobblin.task.") || instrument.name() == "gobblin.job.named_counts" => {
                Stream::builder().with_cardinality_limit(crate::export::metrics::MAX_SERIES).build().ok()
            }
            _ => None,
        }
    })
}
