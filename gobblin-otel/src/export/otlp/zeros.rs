//! Starts every counter and histogram at 0.
//!
//! A backend works out an increase from two points of a series. Without a 0 before it, all that the
//! first point holds would be missed, and for a short job that is everything.

use std::collections::HashSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, ExponentialHistogramDataPoint, HistogramDataPoint, Metric, NumberDataPoint,
};
use prost::Message;

use super::request::Request;

const CUMULATIVE: i32 = AggregationTemporality::Cumulative as i32;
/// Prometheus keeps one point of a series in each millisecond.
const MILLISECOND_NS: u64 = 1_000_000;

/// Knows which series the collector has had. The SDK bounds their number.
#[derive(Default)]
pub(super) struct Zeros {
    started: HashSet<u64>,
    /// The series that start with the last collection.
    starting: HashSet<u64>,
    /// When the last collection that arrived was made. The series that it lacks were 0 then.
    delivered_ns: u64,
    collected_ns: u64,
}

impl Zeros {
    /// A point of 0 for each series that is new in `collection` and is above 0 there.
    pub fn before(&mut self, collection: &ExportMetricsServiceRequest) -> ExportMetricsServiceRequest {
        self.starting.clear();
        let mut zeros = collection.clone();
        for scope in zeros.resource_metrics.iter_mut().flat_map(|resource| &mut resource.scope_metrics) {
            let scope_name = scope.scope.as_ref().map_or("", |scope| &scope.name);
            for Metric { name, data, .. } in &mut scope.metrics {
                let metric = (scope_name, name.as_str());
                match data {
                    Some(Data::Sum(sum)) if sum.is_monotonic && sum.aggregation_temporality == CUMULATIVE => {
                        sum.data_points.retain_mut(|point| self.start(metric, point));
                    }
                    Some(Data::Histogram(histogram)) if histogram.aggregation_temporality == CUMULATIVE => {
                        histogram.data_points.retain_mut(|point| self.start(metric, point));
                    }
                    Some(Data::ExponentialHistogram(histogram)) if histogram.aggregation_temporality == CUMULATIVE => {
                        histogram.data_points.retain_mut(|point| self.start(metric, point));
                    }
                    _ => *data = None,
                }
            }
        }
        // This removes the metrics that have no point left.
        zeros.retain(&mut || true);
        zeros
    }

    /// The collector has had the zeros of the last collection. To send them again would look like a reset.
    pub fn confirm(&mut self) {
        self.started.extend(self.starting.drain());
        self.delivered_ns = self.collected_ns;
    }

    /// Turns the first point of a series into the 0 before it. Returns false if no 0 is needed.
    fn start(&mut self, metric: (&str, &str), point: &mut impl Point) -> bool {
        let (start_ns, time_ns) = point.times();
        self.collected_ns = self.collected_ns.max(time_ns);
        // The SDK does not keep attributes in one order.
        let mut attributes: Vec<_> = point.attributes().iter().map(Message::encode_to_vec).collect();
        attributes.sort_unstable();
        let series = FixedState::default().hash_one((metric, attributes));
        if self.started.contains(&series) {
            return false;
        }
        self.starting.insert(series);
        if point.is_zero() {
            return false;
        }
        let zero_ns = start_ns.max(self.delivered_ns).min(time_ns.saturating_sub(MILLISECOND_NS));
        point.reset(start_ns.min(zero_ns), zero_ns);
        true
    }
}

/// A point of a counter or a histogram.
trait Point {
    fn attributes(&self) -> &[KeyValue];
    /// Its series' start, and its own time.
    fn times(&self) -> (u64, u64);
    fn is_zero(&self) -> bool;
    /// Makes it a point of 0 with these times.
    fn reset(&mut self, start_time_unix_nano: u64, time_unix_nano: u64);
}

impl Point for NumberDataPoint {
    fn attributes(&self) -> &[KeyValue] {
        &self.attributes
    }

    fn times(&self) -> (u64, u64) {
        (self.start_time_unix_nano, self.time_unix_nano)
    }

    fn is_zero(&self) -> bool {
        matches!(self.value, Some(Value::AsInt(0) | Value::AsDouble(0.0)))
    }

    fn reset(&mut self, start_time_unix_nano: u64, time_unix_nano: u64) {
        let zero = if matches!(self.value, Some(Value::AsInt(_))) { Value::AsInt(0) } else { Value::AsDouble(0.0) };
        let attributes = std::mem::take(&mut self.attributes);
        *self = Self { attributes, start_time_unix_nano, time_unix_nano, value: Some(zero), ..Self::default() };
    }
}

impl Point for HistogramDataPoint {
    fn attributes(&self) -> &[KeyValue] {
        &self.attributes
    }

    fn times(&self) -> (u64, u64) {
        (self.start_time_unix_nano, self.time_unix_nano)
    }

    fn is_zero(&self) -> bool {
        self.count == 0
    }

    fn reset(&mut self, start_time_unix_nano: u64, time_unix_nano: u64) {
        *self = Self {
            attributes: std::mem::take(&mut self.attributes),
            start_time_unix_nano,
            time_unix_nano,
            sum: self.sum.and(Some(0.0)),
            bucket_counts: vec![0; self.bucket_counts.len()],
            explicit_bounds: std::mem::take(&mut self.explicit_bounds),
            ..Self::default()
        };
    }
}

impl Point for ExponentialHistogramDataPoint {
    fn attributes(&self) -> &[KeyValue] {
        &self.attributes
    }

    fn times(&self) -> (u64, u64) {
        (self.start_time_unix_nano, self.time_unix_nano)
    }

    fn is_zero(&self) -> bool {
        self.count == 0
    }

    fn reset(&mut self, start_time_unix_nano: u64, time_unix_nano: u64) {
        *self = Self {
            attributes: std::mem::take(&mut self.attributes),
            start_time_unix_nano,
            time_unix_nano,
            sum: self.sum.and(Some(0.0)),
            scale: self.scale,
            zero_threshold: self.zero_threshold,
            ..Self::default()
        };
    }
}
