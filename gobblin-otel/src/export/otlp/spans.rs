//! The thread that sends spans to the collector.

use std::sync::Arc;
use std::time::Duration;

use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::spawn;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanExporter;

use super::target::{Signal, Target};
use super::transport::{Outcome, SetupError, Transport};
use crate::export::otel_env::OtelEnv;
use crate::export::traces::{QueueLimits, SpanQueue};
use crate::runtime::shutdown::Drain;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) struct SpanExport {
    pub queue: Arc<SpanQueue>,
    transport: Arc<Transport>,
    diagnostics: Arc<Diagnostics>,
}

impl SpanExport {
    pub fn start(env: OtelEnv<'_>, resource: &Resource, diagnostics: &Arc<Diagnostics>) -> Option<Self> {
        let target = Target::of(Signal::Traces, env)?;
        super::or_warn(Signal::Traces, Self::try_start(target, env, resource, diagnostics), diagnostics)
    }

    fn try_start(
        target: Target,
        env: OtelEnv<'_>,
        resource: &Resource,
        diagnostics: &Arc<Diagnostics>,
    ) -> Result<Self, SetupError> {
        let usual = QueueLimits::default();
        let size = |name| env.number::<usize>(name).filter(|&size| size > 0);
        let spans = size("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(usual.spans);
        let batch = size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").unwrap_or(usual.batch).min(spans);
        let delay = env.milliseconds("OTEL_BSP_SCHEDULE_DELAY").unwrap_or(usual.delay);
        let queue = SpanQueue::new(QueueLimits { spans, batch, delay }, Loss::Spans, diagnostics.clone());
        let transport = Arc::new(Transport::new(target, diagnostics.clone())?);
        let mut exporter = transport.span_exporter()?;
        exporter.set_resource(resource);

        let export = Self { queue, transport, diagnostics: diagnostics.clone() };
        let (queue, transport, diagnostics) = (export.queue.clone(), export.transport.clone(), diagnostics.clone());
        let value_limit = env.attribute_length_limit();
        spawn("otlp-traces", move || {
            let mut pause = FIRST_PAUSE;
            while let Some(batch) = queue.take() {
                let spans = batch.iter().map(|span| span.to_data(diagnostics.secrets(), value_limit)).collect();
                match transport.send(exporter.export(spans)) {
                    Outcome::Taken { rejected } => {
                        queue.finish(rejected);
                        pause = FIRST_PAUSE;
                    }
                    Outcome::Refused => queue.finish(u64::MAX),
                    Outcome::Outage { is_overdue } => {
                        if !queue.retry(batch, if is_overdue { LONGEST_PAUSE } else { pause }) {
                            queue.stop();
                        }
                        pause = (pause * 2).min(LONGEST_PAUSE);
                    }
                }
            }
        })?;
        Ok(export)
    }
}

impl Drain for SpanExport {
    fn close(&self) {
        self.queue.close();
    }

    fn is_done(&self) -> bool {
        self.queue.is_drained()
    }

    fn stop(&self) -> Vec<String> {
        let was_cut_short = self.queue.stop();
        let has_failed = self.transport.has_failed() && self.diagnostics.lost(Loss::Spans) > 0;
        (was_cut_short || has_failed).then(|| self.transport.trouble()).into_iter().collect()
    }
}
