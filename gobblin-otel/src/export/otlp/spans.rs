//! The thread that sends spans to the collector.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::spawn;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;

use super::backoff::Backoff;
use super::client::{Client, Health};
use super::target::{Signal, Target};
use crate::export::drain::Drain;
use crate::export::otel_env::OtelEnv;
use crate::export::traces::{QueueLimits, SpanQueue};

pub(crate) struct SpanExport {
    pub queue: Arc<SpanQueue>,
    backoff: Arc<Backoff>,
    health: Arc<Health>,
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
            backoff: Arc::new(Backoff::new(settings.shutdown_timeout)),
            health: client.health.clone(),
            diagnostics: diagnostics.clone(),
        };
        let sender = Sender {
            client,
            queue: export.queue.clone(),
            backoff: export.backoff.clone(),
            resource: resource.into(),
            value_limit: env.attribute_length_limit(),
            diagnostics: diagnostics.clone(),
        };
        spawn("otlp-traces", move || sender.run())?;
        Ok(Some(export))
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
    client: Client,
    queue: Arc<SpanQueue>,
    backoff: Arc<Backoff>,
    resource: ResourceAttributesWithSchema,
    value_limit: usize,
    diagnostics: Arc<Diagnostics>,
}

impl Sender {
    fn run(mut self) {
        while let Some(batch) = self.queue.take() {
            let secrets = self.diagnostics.secrets();
            let spans = batch.into_iter().map(|span| span.to_data(secrets, self.value_limit)).collect();
            let resource_spans = group_spans_by_resource_and_scope(spans, &self.resource);
            let mut requests = VecDeque::from([ExportTraceServiceRequest { resource_spans }]);
            while !requests.is_empty() {
                if !self.backoff.wait() {
                    self.queue.stop();
                    return;
                }
                let outcome = self.client.send_all(&mut requests, |part| self.queue.finish_part(part.items, part.lost));
                self.backoff.note(&outcome);
            }
        }
    }
}

impl Drain for SpanExport {
    fn close(&self) {
        self.backoff.close();
        self.queue.close();
    }

    fn is_done(&self) -> bool {
        self.queue.is_drained()
    }

    fn stop(&self) -> Vec<String> {
        let was_cut_short = self.queue.stop();
        self.backoff.stop();
        let has_failed = self.health.has_failed() && self.diagnostics.lost(Loss::Spans) > 0;
        if was_cut_short || has_failed { vec![self.health.trouble()] } else { Vec::new() }
    }
}
