//! The requests of each signal, which can be counted and halved.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;

/// A request to export some items: spans, metric points or log records.
pub(super) trait Request: prost::Message + Clone + Default {
    fn items(&self) -> u64;

    /// Keeps the items for which `keep` is true. It is called once for each, in order.
    fn retain(&mut self, keep: &mut dyn FnMut() -> bool);

    /// The first half of the items, and the rest.
    fn halves(self) -> [Self; 2] {
        let middle = self.items() / 2;
        let mut halves = [self.clone(), self];
        for (half, wanted) in halves.iter_mut().zip([0..middle, middle..u64::MAX]) {
            let mut index = 0;
            half.retain(&mut || {
                index += 1;
                wanted.contains(&(index - 1))
            });
        }
        halves
    }
}

impl Request for ExportTraceServiceRequest {
    fn items(&self) -> u64 {
        let scopes = self.resource_spans.iter().flat_map(|resource| &resource.scope_spans);
        scopes.map(|scope| scope.spans.len() as u64).sum()
    }

    fn retain(&mut self, keep: &mut dyn FnMut() -> bool) {
        for resource in &mut self.resource_spans {
            for scope in &mut resource.scope_spans {
                scope.spans.retain(|_| keep());
            }
            resource.scope_spans.retain(|scope| !scope.spans.is_empty());
        }
        self.resource_spans.retain(|resource| !resource.scope_spans.is_empty());
    }
}

impl Request for ExportLogsServiceRequest {
    fn items(&self) -> u64 {
        let scopes = self.resource_logs.iter().flat_map(|resource| &resource.scope_logs);
        scopes.map(|scope| scope.log_records.len() as u64).sum()
    }

    fn retain(&mut self, keep: &mut dyn FnMut() -> bool) {
        for resource in &mut self.resource_logs {
            for scope in &mut resource.scope_logs {
                scope.log_records.retain(|_| keep());
            }
            resource.scope_logs.retain(|scope| !scope.log_records.is_empty());
        }
    }
}

impl Request for ExportMetricsServiceRequest {
    fn items(&self) -> u64 {
        let scopes = self.resource_metrics.iter().flat_map(|resource| &resource.scope_metrics);
        scopes.flat_map(|scope| &scope.metrics).map(|metric| points(metric.data.as_ref()) as u64).sum()
    }

    fn retain(&mut self, keep: &mut dyn FnMut() -> bool) {
        for resource in &mut self.resource_metrics {
            for scope in &mut resource.scope_metrics {
                for metric in &mut scope.metrics {
                    match &mut metric.data {
                        Some(Data::Gauge(data)) => data.data_points.retain(|_| keep()),
                        Some(Data::Sum(data)) => data.data_points.retain(|_| keep()),
                        Some(Data::Histogram(data)) => data.data_points.retain(|_| keep()),
                        Some(Data::ExponentialHistogram(data)) => data.data_points.retain(|_| keep()),
                        Some(Data::Summary(data)) => data.data_points.retain(|_| keep()),
                        None => {}
                    }
                }
                scope.metrics.retain(|metric| points(metric.data.as_ref()) > 0);
            }
            resource.scope_metrics.retain(|scope| !scope.metrics.is_empty());
        }
    }
}

fn points(data: Option<&Data>) -> usize {
    match data {
        Some(Data::Gauge(data)) => data.data_points.len(),
        Some(Data::Sum(data)) => data.data_points.len(),
        Some(Data::Histogram(data)) => data.data_points.len(),
        Some(Data::ExponentialHistogram(data)) => data.data_points.len(),
        Some(Data::Summary(data)) => data.data_points.len(),
        None => 0,
    }
}
