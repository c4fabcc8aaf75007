//! Sends metrics to the collector: by the clock, when a new job starts, and at the end.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::{lock, spawn};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{MeterProviderBuilder, PeriodicReader, SdkMeterProvider, Temporality};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use super::client::{Client, Settled};
use super::exporter;
use super::health::Health;
use super::payload::Payload;
use super::request::Request;
use super::retry::{Patience, Retry};
use super::target::{Signal, Target};
use super::zeros::Zeros;
use crate::export::drain::Drain;
use crate::export::metrics::{Announce, Metrics};
use crate::export::otel_env::OtelEnv;

/// How long a collection is retried while the pipeline runs. After that it waits for the next one.
const RETRY_PERIOD: Duration = Duration::from_secs(10);
/// How many points of deltas are kept through an outage. Past that the oldest are dropped.
const MAX_WAITING_POINTS: u64 = 100_000;

enum Command {
    Announce,
    Close,
}

/// What waits to be sent. Only the reader's thread uses it.
struct Outgoing {
    client: Client,
    zeros: Zeros,
    /// The points of 0 that go before `collections`.
    zero_points: VecDeque<Payload>,
    collections: VecDeque<Payload>,
}

struct Shared {
    outgoing: Mutex<Outgoing>,
    temporality: Temporality,
    retry: Retry,
    health: Arc<Health>,
    metrics: OnceLock<Weak<Metrics>>,
    /// The points in `outgoing.collections`, which a shutdown reads while a request is under way.
    waiting_points: AtomicU64,
    is_shut_down: AtomicBool,
    diagnostics: Arc<Diagnostics>,
}

pub(crate) struct MetricExport {
    shared: Arc<Shared>,
    commands: Sender<Command>,
    receiver: Mutex<Option<Receiver<Command>>>,
}

impl MetricExport {
    /// `None` if metrics are not to be sent.
    pub fn new(env: OtelEnv<'_>, patience: Patience, diagnostics: &Arc<Diagnostics>) -> Option<Self> {
        let client = Client::or_warn(Target::of(Signal::Metrics, env)?, diagnostics)?;
        let preferences = [
            ("cumulative", Temporality::Cumulative),
            ("delta", Temporality::Delta),
            ("lowmemory", Temporality::LowMemory),
        ];
        let temporality = env.choice("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", &preferences);
        let health = client.health.clone();
        let outgoing =
            Outgoing { client, zeros: Zeros::default(), zero_points: VecDeque::new(), collections: VecDeque::new() };
        let shared = Shared {
            outgoing: Mutex::new(outgoing),
            temporality: temporality.unwrap_or_default(),
            retry: Retry::new(patience),
            health,
            metrics: OnceLock::new(),
            waiting_points: AtomicU64::new(0),
            is_shut_down: AtomicBool::new(false),
            diagnostics: diagnostics.clone(),
        };
        let (commands, receiver) = mpsc::channel();
        Some(Self { shared: Arc::new(shared), commands, receiver: Mutex::new(Some(receiver)) })
    }

    pub fn add_reader(&self, provider: MeterProviderBuilder, interval: Duration) -> io::Result<MeterProviderBuilder> {
        let shared = self.shared.clone();
        let builder = opentelemetry_otlp::MetricExporter::builder().with_http();
        let builder = exporter::configure(builder, &self.shared.health.target, move |payload| shared.deliver(payload));
        let exporter = Exporter { otlp: exporter::build(|| builder.build())?, shared: self.shared.clone() };
        Ok(provider.with_reader(PeriodicReader::builder(exporter).with_interval(interval).build()))
    }

    pub fn announcer(&self) -> Announce {
        let commands = self.commands.clone();
        Box::new(move || {
            let _ = commands.send(Command::Announce);
        })
    }

    /// Flushing and shutting down a provider block, and ignore deadlines, so a thread does them.
    pub fn start(&self, provider: SdkMeterProvider, metrics: &Arc<Metrics>) -> io::Result<()> {
        let _ = self.shared.metrics.set(Arc::downgrade(metrics));
        let Some(commands) = lock(&self.receiver).take() else { return Ok(()) };
        let metrics = metrics.clone();
        spawn("otlp-metrics", move || {
            while let Ok(Command::Announce) = commands.recv() {
                if metrics.has_new_job() {
                    let _ = provider.force_flush();
                    // Prometheus drops a second sample within the same millisecond.
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
            metrics.start_counting(true);
            let _ = provider.shutdown();
        })
    }
}

impl Drain for MetricExport {
    fn close(&self) {
        self.shared.retry.close();
        let _ = self.commands.send(Command::Close);
    }

    fn is_done(&self) -> bool {
        self.shared.is_shut_down.load(Acquire)
    }

    fn stop(&self) -> Vec<String> {
        let Shared { retry, health, waiting_points, diagnostics, .. } = &*self.shared;
        let was_cut_short = !self.is_done();
        diagnostics.lose(Loss::MetricPoints, waiting_points.swap(0, Relaxed));
        retry.stop();
        if was_cut_short || diagnostics.lost(Loss::MetricPoints) > 0 { vec![health.trouble()] } else { Vec::new() }
    }
}

impl Shared {
    /// Sends the exporter's request for a collection, after what waits from earlier ones.
    fn deliver(&self, payload: Payload) {
        let mut outgoing = lock(&self.outgoing);
        match payload.decode::<ExportMetricsServiceRequest>() {
            Ok(collection) => self.add(&mut outgoing, &collection, Payload { items: collection.items(), ..payload }),
            Err(error) => self.health.note_refusal(&error.to_string()),
        }
        let deadline = Instant::now() + RETRY_PERIOD;
        self.send(&mut outgoing, || self.retry.wait_while_running(deadline));
    }

    fn add(&self, outgoing: &mut Outgoing, collection: &ExportMetricsServiceRequest, payload: Payload) {
        // Cumulative sums are whole in every collection, so a later one makes up for any that wait.
        if self.temporality == Temporality::Cumulative {
            outgoing.collections.clear();
        }
        let zeros = outgoing.zeros.before(collection);
        outgoing.zero_points.clear();
        if zeros.items() > 0 {
            outgoing.zero_points.push_back(Payload::of(&zeros));
        }
        let mut earlier: u64 = outgoing.collections.iter().map(|payload| payload.items).sum();
        while earlier > MAX_WAITING_POINTS
            && let Some(oldest) = outgoing.collections.pop_front()
        {
            earlier -= oldest.items;
            self.diagnostics.lose(Loss::MetricPoints, oldest.items);
        }
        self.waiting_points.store(earlier + payload.items, Relaxed);
        outgoing.collections.push_back(payload);
    }

    /// Sends what waits, and tries again for as long as `may_try`, which waits for the next try, allows.
    fn send(&self, outgoing: &mut Outgoing, may_try: impl Fn() -> bool) {
        let Outgoing { client, zeros, zero_points, collections } = outgoing;
        while !collections.is_empty() && may_try() {
            let mut outcome = client.send_all(zero_points, |_| {});
            if outcome.is_ok() {
                zeros.confirm();
                outcome = client.send_all(collections, |part| self.settle(part));
            }
            self.retry.note(&outcome);
        }
    }

    fn settle(&self, Settled { items, lost }: Settled) {
        let _ = self.waiting_points.fetch_update(Relaxed, Relaxed, |waiting| Some(waiting.saturating_sub(items)));
        self.diagnostics.lose(Loss::MetricPoints, lost);
        if lost < items {
            self.diagnostics.acknowledge();
        }
    }
}

/// What the SDK's reader calls, on its thread.
struct Exporter {
    otlp: opentelemetry_otlp::MetricExporter,
    shared: Arc<Shared>,
}

impl PushMetricExporter for Exporter {
    async fn export(&self, collection: &ResourceMetrics) -> OTelSdkResult {
        if let Some(metrics) = self.shared.metrics.get().and_then(Weak::upgrade) {
            metrics.start_counting(false);
        }
        self.otlp.export(collection).with_subscriber(Dispatch::none()).await
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    /// This follows the last collection, which is retried until the monitor stops waiting.
    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        let shared = &self.shared;
        shared.retry.close();
        shared.send(&mut lock(&shared.outgoing), || shared.retry.wait());
        shared.is_shut_down.store(true, Release);
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        self.shared.temporality
    }
}
