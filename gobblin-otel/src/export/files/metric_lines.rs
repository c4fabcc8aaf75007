//! The two forms of a metric log's lines.

use std::io::{self, Write};
use std::sync::Arc;

use gobblin_core::model::ids::system_time;
use gobblin_core::model::{Counts, RunRecord, TaskRecord};
use gobblin_core::support::text;
use opentelemetry::KeyValue;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Metric, MetricsData, NumberDataPoint, ResourceMetrics, ScopeMetrics, Sum,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::transform::common::tonic::Attributes;

use crate::export::metrics::{COUNTER_NAME, QUANTITIES, STAGE_NAME, TASK_NAME, run_attributes, signed};

/// What a reading is of.
#[derive(Clone)]
pub(super) enum Source {
    Job,
    /// With its name.
    Stage(Arc<str>),
    Task(Arc<TaskRecord>),
}

/// The figures of a run, or of one of its stages or tasks, at one time.
pub(super) struct Reading {
    pub source: Source,
    pub time_ms: i64,
    pub counts: Counts,
    pub rates: [f64; 2],
}

impl Reading {
    pub fn points(&self) -> u64 {
        (2 * QUANTITIES.len() + self.counts.named.len()) as u64
    }
}

fn as_word(name: &str) -> String {
    text::printable(name).replace(char::is_whitespace, "_")
}

/// Lines of time, Gobblin's flat name and value.
pub(super) fn text(run: &RunRecord, readings: &[Reading], lines: &mut Vec<u8>) -> io::Result<()> {
    for reading in readings {
        let time = humantime::format_rfc3339_millis(system_time(reading.time_ms));
        let prefix = match &reading.source {
            Source::Job => format!("{time} JOB.{}", run.id),
            Source::Stage(name) => format!("{time} STAGE.{}.{}", run.id, as_word(name)),
            Source::Task(task) => format!("{time} TASK.{}", task.id()),
        };
        for (quantity, rate) in QUANTITIES.iter().zip(reading.rates) {
            writeln!(lines, "{prefix}.{} {}", quantity.name, (quantity.of)(&reading.counts))?;
            writeln!(lines, "{prefix}.{}PerSecond {rate:.2}", quantity.name)?;
        }
        for (name, count) in &reading.counts.named {
            writeln!(lines, "{prefix}.count.{} {count}", as_word(name))?;
        }
    }
    Ok(())
}

/// One OTLP message. The readings are all of the run, all of stages or all of tasks.
pub(super) fn otlp(resource: &Resource, run: &RunRecord, readings: &[Reading]) -> MetricsData {
    let level = match readings.first().map(|reading| &reading.source) {
        Some(Source::Task(_)) => "task",
        Some(Source::Stage(_)) => "stage",
        _ => "job",
    };
    let blanks: Vec<_> = readings.iter().map(|reading| blank_point(run, reading)).collect();
    let points = |value: &dyn Fn(&Reading) -> Value| {
        readings
            .iter()
            .zip(&blanks)
            .map(|(reading, blank)| NumberDataPoint { value: Some(value(reading)), ..blank.clone() })
            .collect()
    };
    let metric = |name: &str, unit: String, data| Metric {
        name: format!("gobblin.{level}.{name}"),
        unit,
        data: Some(data),
        ..Metric::default()
    };
    let sum = |data_points| {
        Data::Sum(Sum {
            data_points,
            aggregation_temporality: AggregationTemporality::Cumulative as i32,
            is_monotonic: true,
        })
    };

    let mut metrics = Vec::new();
    for (index, quantity) in QUANTITIES.iter().enumerate() {
        let totals = points(&|reading| Value::AsInt(signed((quantity.of)(&reading.counts))));
        metrics.push(metric(quantity.name, quantity.unit.into(), sum(totals)));
        let rates = Gauge { data_points: points(&|reading| Value::AsDouble(reading.rates[index])) };
        metrics.push(metric(
            &format!("{}_per_second", quantity.name),
            format!("{}/s", quantity.unit),
            Data::Gauge(rates),
        ));
    }
    let mut named = Vec::new();
    for (reading, blank) in readings.iter().zip(&blanks) {
        for (name, &count) in &reading.counts.named {
            let mut point = NumberDataPoint { value: Some(Value::AsInt(signed(count))), ..blank.clone() };
            point.attributes.extend(Attributes::from([KeyValue::new(COUNTER_NAME, name.clone())]).0);
            named.push(point);
        }
    }
    metrics.extend((!named.is_empty()).then(|| metric("named_counts", String::new(), sum(named))));

    let scope = InstrumentationScope {
        name: env!("CARGO_PKG_NAME").into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let scope_metrics = vec![ScopeMetrics { scope: Some(scope), metrics, ..Default::default() }];
    MetricsData {
        resource_metrics: vec![ResourceMetrics {
            resource: Some(resource.clone()),
            scope_metrics,
            ..Default::default()
        }],
    }
}

fn blank_point(run: &RunRecord, reading: &Reading) -> NumberDataPoint {
    let mut attributes = Vec::from_iter(run_attributes(run));
    attributes.push(KeyValue::new("gobblin.job.id", run.id.clone()));
    let mut start_ms = run.start_ms;
    if let Source::Stage(name) = &reading.source {
        attributes.push(KeyValue::new(STAGE_NAME, name.clone()));
    }
    if let Source::Task(task) = &reading.source {
        start_ms = task.start_ms;
        attributes.extend(task.stage.clone().map(|stage| KeyValue::new(STAGE_NAME, stage)));
        attributes.push(KeyValue::new(TASK_NAME, task.name.clone()));
        attributes.push(KeyValue::new("gobblin.task.id", task.id()));
        attributes.extend((task.attempt > 1).then(|| KeyValue::new("gobblin.attempt", i64::from(task.attempt))));
    }
    let nanoseconds = |epoch_ms: i64| epoch_ms.max(0) as u64 * 1_000_000;
    NumberDataPoint {
        attributes: Attributes::from(attributes).0,
        start_time_unix_nano: nanoseconds(start_ms),
        time_unix_nano: nanoseconds(reading.time_ms),
        ..NumberDataPoint::default()
    }
}
