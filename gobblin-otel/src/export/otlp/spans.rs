//! The thread that sends spans to the collector.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::spawn;
use gobblin_journal::delivery::Route;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;

use super::client::Client;
use super::journal_destination;
use super::shared_client::SharedClient;
use super::target::{Signal, Target};
use crate::export::drain::Drain;
use crate::export::otel_env::OtelEnv;
use crate::export::traces::{QueueLimits, SpanQueue};

pub(crate) struct SpanExport {
    pub queue: Arc<SpanQueue>,
    client: Arc<SharedClient>,
    diagnostics: Arc<Diagnostics>,
}

impl SpanExport {
    /// `None` if spans are not to be sent.
    pub fn start(
        env: OtelEnv<'_>,
        resource: &Resource,
        settings: &Settings,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Option<Self>> {
        let Some(target) = Target::of(Signal::Traces, env) else { return Ok(None) };
        let Some(client) = Client::or_warn(target, diagnostics) else { return Ok(None) };
        let export = Self {
            queue: SpanQueue::new(limits(env), Loss::Spans, diagnostics.clone()),
            client: Arc::new(SharedClient::new(client, settings.shutdown_timeout)),
            diagnostics: diagnostics.clone(),
        };
        let sender = Sender {
            client: export.client.clone(),
            queue: export.queue.clone(),
            resource: resource.into(),
            value_limit: env.attribute_length_limit(),
            diagnostics: diagnostics.clone(),
        };
        spawn("otlp-traces", move || sender.run())?;
        Ok(Some(export))
    }

    /// The route by which a journal's spans reach the same collector.
    pub fn route(&self, value_limit: usize) -> Arc<Route> {
        journal_destination::route(self.client.clone(), value_limit, self.diagnostics.clone())
    }
}

fn limits(env: OtelEnv<'_>) -> QueueLimits {
    let usual = QueueLimits::default();
    let spans = env.number_in("OTEL_BSP_MAX_QUEUE_SIZE", 1..=usize::MAX).unwrap_or(usual.spans);
    let batch = env.number_in("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 1..=spans).unwrap_or(usual.batch.min(spans));
    // A delay of 0 is allowed, and would have the thread spin.
    let delay =
        env.number_in("OTEL_BSP_SCHEDULE_DELAY", 0..=u32::MAX).map(|ms| Duration::from_millis(ms.max(1).into()));
    QueueLimits { spans, batch, delay: delay.unwrap_or(usual.delay) }
}

struct Sender {
    client: Arc<SharedClient>,
    queue: Arc<SpanQueue>,
    resource: ResourceAttributesWithSchema,
    value_limit: usize,
    diagnostics: Arc<Diagnostics>,
}

impl Sender {
    fn run(self) {
        while let Some(batch) = self.queue.take() {
            let secrets = self.diagnostics.secrets();
            let spans = batch.into_iter().map(|span| span.to_data(secrets, self.value_limit)).collect();
            let resource_spans = group_spans_by_resource_and_scope(spans, &self.resource);
            let mut requests = VecDeque::from([ExportTraceServiceRequest { resource_spans }]);
            while !requests.is_empty() {
                if !self.client.backoff.wait() {
                    self.queue.stop();
                    return;
                }
                // The client has noted a failure, and what it leaves in `requests` is tried again.
                let _ = self.client.try_now(&mut requests, |part| self.queue.finish_part(part.items, part.lost));
            }
        }
    }
}

impl Drain for SpanExport {
    fn close(&self) {
        self.client.backoff.close();
        self.queue.close();
    }

    fn is_done(&self) -> bool {
        self.queue.is_drained()
    }

    fn stop(&self) -> Vec<String> {
        let was_cut_short = self.queue.stop();
        self.client.backoff.stop();
        let has_failed = self.client.health.has_failed() && self.diagnostics.lost(Loss::Spans) > 0;
        if was_cut_short || has_failed { vec![self.client.health.trouble()] } else { Vec::new() }
    }
}
