//! The thread that takes batches of spans or log records from their queue to an exporter.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::spawn;
use gobblin_net::http::untraced;
use opentelemetry_sdk::error::OTelSdkResult;

use super::client::Client;
use super::payload::Payload;
use super::retry::Patience;
use super::shared_client::SharedClient;
use super::target::{Signal, Target};
use crate::export::drain::Drain;
use crate::export::otel_env::OtelEnv;
use crate::export::queue::{BatchQueue, Item, QueueLimits};

pub(crate) struct BatchExport<T> {
    pub queue: Arc<BatchQueue<T>>,
    pub(super) client: Arc<SharedClient>,
    pub(super) diagnostics: Arc<Diagnostics>,
}

impl<T: Item + Send + 'static> BatchExport<T> {
    /// `None` if the signal is not to be sent.
    pub(super) fn new(
        signal: Signal,
        env: OtelEnv<'_>,
        patience: Patience,
        diagnostics: &Arc<Diagnostics>,
    ) -> Option<Self> {
        let client = Client::or_warn(Target::of(signal, env)?, diagnostics)?;
        let (prefix, loss) = match signal {
            Signal::Logs => ("OTEL_BLRP", Loss::LogRecords),
            _ => ("OTEL_BSP", Loss::Spans),
        };
        Some(Self {
            queue: BatchQueue::new(limits(env, prefix, T::DEFAULT_LIMITS), loss, diagnostics.clone()),
            client: Arc::new(SharedClient::new(client, patience)),
            diagnostics: diagnostics.clone(),
        })
    }

    /// What sends the exporter's request for the batch in flight, until it is taken or the process ends.
    pub(super) fn deliverer(&self) -> impl Fn(Payload) + Send + Sync + use<T> {
        let (queue, client) = (self.queue.clone(), self.client.clone());
        move |payload| {
            let mut payloads = VecDeque::from([Payload { items: queue.in_flight(), ..payload }]);
            while !payloads.is_empty() {
                if !client.retry.wait() {
                    queue.stop();
                    return;
                }
                // The client has noted a failure, and what it leaves in `payloads` is tried again.
                let _ = client.try_now(&mut payloads, |part| queue.finish_part(part.items, part.lost));
            }
        }
    }

    /// Starts the thread, which gives each batch to `export`.
    pub(super) fn spawn(&self, export: impl AsyncFn(Vec<T>) -> OTelSdkResult + Send + 'static) -> io::Result<()> {
        let (queue, health) = (self.queue.clone(), self.client.health.clone());
        spawn(&format!("otlp-{}", health.target.signal.name()), move || {
            while let Some(batch) = queue.take() {
                if let Err(error) = untraced(|| futures_executor::block_on(export(batch))) {
                    health.note_refusal(&error.to_string());
                    queue.finish(u64::MAX);
                }
            }
        })
    }
}

fn limits(env: OtelEnv<'_>, prefix: &str, default: QueueLimits) -> QueueLimits {
    let items = env.number_in(&format!("{prefix}_MAX_QUEUE_SIZE"), 1..=usize::MAX).unwrap_or(default.items);
    let batch = env.number_in(&format!("{prefix}_MAX_EXPORT_BATCH_SIZE"), 1..=items);
    let delay_ms = env.number_in(&format!("{prefix}_SCHEDULE_DELAY"), 0..=u32::MAX);
    QueueLimits {
        items,
        batch: batch.unwrap_or(default.batch.min(items)),
        // A delay of 0 is allowed, and would have the thread spin.
        delay: delay_ms.map_or(default.delay, |ms| Duration::from_millis(ms.max(1).into())),
        ..default
    }
}

impl<T: Item + Send> Drain for BatchExport<T> {
    fn close(&self) {
        self.client.retry.close();
        self.queue.close();
    }

    fn is_done(&self) -> bool {
        self.queue.is_drained()
    }

    fn stop(&self) -> Vec<String> {
        let was_cut_short = self.queue.stop();
        self.client.retry.stop();
        let has_failed = self.client.health.has_failed() && self.diagnostics.lost(self.queue.loss) > 0;
        if was_cut_short || has_failed { vec![self.client.health.trouble()] } else { Vec::new() }
    }
}
