//! The thread that writes each span to its run's trace log.

use std::sync::Arc;

use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::spawn;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;

use super::log_file;
use crate::export::drain::Drain;
use crate::export::queue::{Item, QueueLimits};
use crate::export::traces::{Finished, SpanQueue};

pub(crate) struct TraceLogs {
    pub queue: Arc<SpanQueue>,
}

impl TraceLogs {
    pub fn start(resource: &Resource, value_limit: usize, diagnostics: &Arc<Diagnostics>) -> std::io::Result<Self> {
        let queue = SpanQueue::new(
            QueueLimits { batch: 512, ..Finished::DEFAULT_LIMITS },
            Loss::TraceLogSpans,
            diagnostics.clone(),
        );
        let logs = Self { queue: queue.clone() };
        let writer = Writer { resource: resource.into(), value_limit, diagnostics: diagnostics.clone() };
        spawn("trace-logs", move || {
            while let Some(mut batch) = queue.take() {
                let file_and_kind = |span: &Finished| (span.run().map(|run| run.id.clone()), span.is_job());
                batch.sort_by_key(file_and_kind);
                let mut unwritten = 0;
                for spans in batch.chunk_by(|a, b| file_and_kind(a) == file_and_kind(b)) {
                    if !writer.write(spans) {
                        unwritten += spans.len() as u64;
                    }
                }
                queue.finish(unwritten);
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
        let Some(run) = spans[0].run() else { return false };
        let Some(logs) = &run.settings.logs else { return false };
        let message = |spans: &[Finished]| {
            let spans = spans.iter().map(|span| span.to_data(self.diagnostics.secrets(), self.value_limit)).collect();
            TracesData { resource_spans: group_spans_by_resource_and_scope(spans, &self.resource) }
        };
        let max_size = if spans[0].is_job() { u64::MAX } else { logs.max_size };
        log_file::append(&logs.trace_log(&run.job, &run.id), max_size, &self.diagnostics, |lines| {
            log_file::json_lines(spans, &message, lines)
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
