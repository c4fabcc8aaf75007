//! Sends metrics to the collector: by the clock, when a new job starts, and at the end.

use std::sync::mpsc::{
    Receiver, Sender, {self},
};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::{lock, spawn};
use opentelemetry_otlp::MetricExporter;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData, ResourceMetrics};
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{MeterProviderBuilder, PeriodicReader, SdkMeterProvider, Temporality};

use super::target::{Signal, Target};
use super::transport::{Outcome, SetupError, Transport};
use crate::export::metrics::{Announce, Metrics};
use crate::export::otel_env::OtelEnv;
use crate::runtime::shutdown::Drain;

enum Request {
    Announce,
    Close,
}

#[derive(Default)]
struct Status {
    /// The points of the export under way, or of the last one if it failed.
    unconfirmed: u64,
    is_shut_down: bool,
}

struct Shared {
    transport: Transport,
    exporter: MetricExporter,
    metrics: OnceLock<Weak<Metrics>>,
    status: Mutex<Status>,
    diagnostics: Arc<Diagnostics>,
}

pub(crate) struct MetricExport {
    shared: Arc<Shared>,
    requests: Sender<Request>,
    receiver: Mutex<Option<Receiver<Request>>>,
}

impl MetricExport {
    pub fn new(env: OtelEnv<'_>, diagnostics: &Arc<Diagnostics>) -> Option<Self> {
        let target = Target::of(Signal::Metrics, env)?;
        let preferences = [
            ("cumulative", Temporality::Cumulative),
            ("delta", Temporality::Delta),
            ("lowmemory", Temporality::LowMemory),
        ];
        let temporality =
            env.choice("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", &preferences).unwrap_or_default();
        let connect = || -> Result<_, SetupError> {
            let transport = Transport::new(target, diagnostics.clone())?;
            Ok((transport.metric_exporter(temporality)?, transport))
        };
        let (exporter, transport) = super::or_warn(Signal::Metrics, connect(), diagnostics)?;
        let shared = Shared {
            transport,
            exporter,
            metrics: OnceLock::new(),
            status: Mutex::default(),
            diagnostics: diagnostics.clone(),
        };
        let (requests, receiver) = mpsc::channel();
        Some(Self { shared: Arc::new(shared), requests, receiver: Mutex::new(Some(receiver)) })
    }

    pub fn add_reader(&self, provider: MeterProviderBuilder, interval: Duration) -> MeterProviderBuilder {
        provider.with_reader(PeriodicReader::builder(Exporter(self.shared.clone())).with_interval(interval).build())
    }

    pub fn announcer(&self) -> Announce {
        let requests = self.requests.clone();
        Box::new(move || drop(requests.send(Request::Announce)))
    }

    /// Flushing and shutting down a provider block, and ignore deadlines, so a thread does them.
    pub fn start(&self, provider: SdkMeterProvider, metrics: &Arc<Metrics>) -> std::io::Result<()> {
        let _ = self.shared.metrics.set(Arc::downgrade(metrics));
        let (requests, metrics) = (lock(&self.receiver).take(), metrics.clone());
        spawn("otlp-metrics", move || {
            for request in requests.into_iter().flatten() {
                match request {
                    Request::Announce if metrics.has_new_job() => {
                        let _ = provider.force_flush();
                        // Prometheus drops a second sample within the same millisecond.
                        std::thread::sleep(Duration::from_millis(1));
                    }
                    Request::Announce => {}
                    Request::Close => break,
                }
            }
            metrics.start_counting(true);
            let _ = provider.shutdown();
        })
    }
}

impl Drain for MetricExport {
    fn close(&self) {
        let _ = self.requests.send(Request::Close);
    }

    fn is_done(&self) -> bool {
        lock(&self.shared.status).is_shut_down
    }

    fn stop(&self) -> Vec<String> {
        let Shared { status, transport, diagnostics, .. } = &*self.shared;
        let mut status = lock(status);
        let unconfirmed = std::mem::take(&mut status.unconfirmed);
        diagnostics.lose(Loss::MetricPoints, unconfirmed);
        (!status.is_shut_down || diagnostics.lost(Loss::MetricPoints) > 0)
            .then(|| transport.trouble())
            .into_iter()
            .collect()
    }
}

struct Exporter(Arc<Shared>);

impl PushMetricExporter for Exporter {
    async fn export(&self, batch: &ResourceMetrics) -> OTelSdkResult {
        let Shared { transport, exporter, metrics, status, diagnostics } = &*self.0;
        metrics.get().and_then(Weak::upgrade).inspect(|metrics| metrics.start_counting(false));
        // Cumulative sums are whole in every export, so a later one makes up for a failed one.
        let missed = std::mem::replace(&mut lock(status).unconfirmed, points(batch));
        if exporter.temporality() != Temporality::Cumulative {
            diagnostics.lose(Loss::MetricPoints, missed);
        }
        if let Outcome::Taken { rejected } = transport.send(exporter.export(batch)) {
            lock(status).unconfirmed = 0;
            diagnostics.lose(Loss::MetricPoints, rejected);
            diagnostics.acknowledge();
        }
        // The transport has warned. An error here would have the SDK log one at every interval.
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        lock(&self.0.status).is_shut_down = true;
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        self.0.exporter.temporality()
    }
}

fn points(batch: &ResourceMetrics) -> u64 {
    fn of<T>(data: &MetricData<T>) -> usize {
        match data {
            MetricData::Gauge(gauge) => gauge.data_points().count(),
            MetricData::Sum(sum) => sum.data_points().count(),
            MetricData::Histogram(histogram) => histogram.data_points().count(),
            MetricData::ExponentialHistogram(histogram) => histogram.data_points().count(),
        }
    }
    let counts = batch.scope_metrics().flat_map(|scope| scope.metrics()).map(|metric| match metric.data() {
        AggregatedMetrics::F64(data) => of(data),
        AggregatedMetrics::U64(data) => of(data),
        AggregatedMetrics::I64(data) => of(data),
    });
    counts.sum::<usize>() as u64
}
