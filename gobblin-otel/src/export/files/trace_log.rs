//! The thread that writes each span to its run's trace log.

use std::sync::Arc;

use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::spawn;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;

use crate::export::traces::{Finished, QueueLimits, SpanQueue};
use crate::runtime::shutdown::Drain;

pub(crate) struct TraceLogs {
    pub queue: Arc<SpanQueue>,
}

impl TraceLogs {
    pub fn start(resource: &Resource, value_limit: usize, diagnostics: &Arc<Diagnostics>) -> std::io::Result<Self> {
        let queue = SpanQueue::new(
            QueueLimits { batch: 512, ..QueueLimits::default() },
            Loss::TraceLogSpans,
            diagnostics.clone(),
        );
        let (logs, writer) = (
            Self { queue: queue.clone() },
            Writer { resource: resource.into(), value_limit, diagnostics: diagnostics.clone() },
        );
        spawn("trace-logs", move || {
            while let Some(mut batch) = queue.take() {
                let file_and_kind = |span: &Finished| (span.owner().map(|owner| owner.run_id.clone()), span.is_job());
                batch.sort_by_key(file_and_kind);
                let unwritten =
                    batch.chunk_by(|a, b| file_and_kind(a) == file_and_kind(b)).filter(|spans| !writer.write(spans));
                queue.finish(unwritten.map(|spans| spans.len() as u64).sum());
            }
        })?;
        Ok(logs)
    }
}

struct Writer {
    resource: ResourceAttributesWithSchema,
    value_limit: usize,
    diagnostics: Arc<Diagnostics>,
}

impl Writer {
    /// `spans` are of one run.
    fn write(&self, spans: &[Finished]) -> bool {
        let Some((owner, logs)) = spans[0].owner().and_then(|owner| Some((owner, owner.settings.logs.as_ref()?)))
        else {
            return false;
        };
        let message = |spans: &[Finished]| {
            let spans = spans.iter().map(|span| span.to_data(self.diagnostics.secrets(), self.value_limit)).collect();
            TracesData { resource_spans: group_spans_by_resource_and_scope(spans, &self.resource) }
        };
        let max_size = if spans[0].is_job() { u64::MAX } else { logs.max_size };
        super::append(&logs.trace_log(&owner.job, &owner.run_id), max_size, &self.diagnostics, |lines| {
            super::json_lines(spans, &message, lines)
        })
    }
}

impl Drain for TraceLogs {
    fn close(&self) {
        self.queue.close();
    }

    fn is_done(&self) -> bool {
        self.queue.is_drained()
    }

    fn stop(&self) -> Vec<String> {
        self.queue.stop();
        Vec::new()
    }
}
