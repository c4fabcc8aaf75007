//! Spans and metric points in a form that is easy to assert on.

use std::collections::BTreeMap;
use std::path::Path;

use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, LogsData};
use opentelemetry_proto::tonic::metrics::v1::{Metric, MetricsData, metric, number_data_point};
use opentelemetry_proto::tonic::trace::v1::{Span, TracesData};
use serde_json::{Value, json};

pub fn attributes(pairs: &[KeyValue]) -> BTreeMap<String, Value> {
    let value = |pair: &KeyValue| match pair.value.clone().and_then(|value| value.value) {
        Some(any_value::Value::StringValue(text)) => json!(text),
        Some(any_value::Value::IntValue(number)) => json!(number),
        Some(any_value::Value::BoolValue(flag)) => json!(flag),
        other => json!(format!("{other:?}")),
    };
    let map: BTreeMap<_, _> = pairs.iter().map(|pair| (pair.key.clone(), value(pair))).collect();
    assert_eq!(map.len(), pairs.len(), "a key is repeated in {pairs:?}");
    map
}

#[derive(Clone, Debug)]
pub struct Point {
    pub name: String,
    pub attributes: BTreeMap<String, Value>,
    /// For a histogram, its count.
    pub value: f64,
    pub time_ns: u64,
    /// Whether it is of a counter or a histogram.
    pub only_grows: bool,
    /// The `service.instance.id` of the process that sent it.
    pub instance: Option<Value>,
}

#[derive(Clone, Default)]
pub struct Telemetry {
    pub spans: Vec<Span>,
    pub points: Vec<Point>,
    pub log_scopes: std::collections::BTreeSet<String>,
    pub log_records: Vec<LogRecord>,
    pub resource: BTreeMap<String, Value>,
}

impl Telemetry {
    pub fn add_log_records(&mut self, data: LogsData) {
        let scopes = data.resource_logs.into_iter().flat_map(|resource| resource.scope_logs);
        for scope in scopes {
            self.log_scopes.insert(scope.scope.unwrap().name);
            self.log_records.extend(scope.log_records);
        }
    }

    /// Reads every OTLP JSON log under `dir`.
    pub fn from_logs(dir: &Path) -> Self {
        let mut telemetry = Self::default();
        for file in super::files_under(dir) {
            for line in std::fs::read_to_string(&file).unwrap().lines() {
                assert!(line.len() < 1 << 20, "the Collector would cut this line");
                match file.to_str().unwrap().ends_with(".traces.log") {
                    true => telemetry.add_traces(serde_json::from_str(line).unwrap()),
                    false => telemetry.add_metrics(serde_json::from_str(line).unwrap()),
                }
            }
        }
        telemetry
    }

    pub fn add_traces(&mut self, traces: TracesData) {
        for spans in traces.resource_spans {
            self.resource = attributes(&spans.resource.unwrap().attributes);
            self.spans.extend(spans.scope_spans.into_iter().flat_map(|scope| scope.spans));
        }
    }

    pub fn add_metrics(&mut self, metrics: MetricsData) {
        for of_process in metrics.resource_metrics {
            let instance = attributes(&of_process.resource.unwrap().attributes).remove("service.instance.id");
            for metric in of_process.scope_metrics.into_iter().flat_map(|scope| scope.metrics) {
                self.add_metric(metric, &instance);
            }
        }
    }

    fn add_metric(&mut self, metric: Metric, instance: &Option<Value>) {
        let mut add = |pairs: &[KeyValue], value, time_ns, only_grows| {
            let name = metric.name.clone();
            let instance = instance.clone();
            self.points.push(Point { name, attributes: attributes(pairs), value, time_ns, only_grows, instance });
        };
        let (numbers, only_grows) = match metric.data.unwrap() {
            metric::Data::Sum(sum) => (sum.data_points, sum.is_monotonic),
            metric::Data::Gauge(gauge) => (gauge.data_points, false),
            metric::Data::Histogram(histogram) => {
                for point in histogram.data_points {
                    add(&point.attributes, point.count as f64, point.time_unix_nano, true);
                }
                return;
            }
            other => panic!("unexpected {other:?}"),
        };
        for point in numbers {
            let value = match point.value.unwrap() {
                number_data_point::Value::AsInt(value) => value as f64,
                number_data_point::Value::AsDouble(value) => value,
            };
            add(&point.attributes, value, point.time_unix_nano, only_grows);
        }
    }

    #[track_caller]
    pub fn span(&self, name: &str) -> &Span {
        let found: Vec<_> = self.spans.iter().filter(|span| span.name == name).collect();
        assert_eq!(
            found.len(),
            1,
            "`{name}` among {:?}",
            self.spans.iter().take(20).map(|span| &span.name).collect::<Vec<_>>()
        );
        found[0]
    }

    /// Every value of the metric, in the order of arrival.
    pub fn values(&self, name: &str) -> Vec<f64> {
        self.points.iter().filter(|point| point.name == name).map(|point| point.value).collect()
    }

    /// The last point of each of the metric's series.
    pub fn series(&self, name: &str) -> Vec<&Point> {
        let points = self.points.iter().filter(|point| point.name == name);
        points
            .map(|point| (format!("{:?}", point.attributes), point))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }

    pub fn sum(&self, name: &str) -> f64 {
        self.series(name).iter().map(|point| point.value).sum()
    }
}

/// The message of a span's status, if that is an error.
pub fn error_of(span: &Span) -> Option<&str> {
    span.status.as_ref().filter(|status| status.code == 2).map(|status| status.message.as_str())
}
