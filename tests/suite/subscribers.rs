//! The layer in subscribers and beside providers that the user owns.

use std::sync::mpsc;

use gobblin_otel::opentelemetry::trace::{Status, TracerProvider};
use gobblin_otel::tracing_opentelemetry::{self, OpenTelemetrySpanExt};
use gobblin_otel::{InitError, Report, SinkError, State, job};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use tempfile::TempDir;
use tracing::subscriber::with_default;
use tracing::{info, info_span};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt, registry};

use crate::support::in_process::builder;
use crate::support::pipeline::Sandbox;
use crate::support::telemetry::Telemetry;

fn in_memory_tracer() -> (SdkTracerProvider, InMemorySpanExporter) {
    let exporter = InMemorySpanExporter::default();
    (SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build(), exporter)
}

#[test]
fn a_global_filter_hides_plain_spans_but_not_handles_and_the_monitor_can_tell() {
    let dir = TempDir::new().unwrap();
    let (builder, reports) = builder(&dir);
    let (layer, monitor) = builder.build().unwrap();
    assert!(!monitor.sees_spans_of("etl"), "it is not installed yet");
    with_default(registry().with(layer).with(EnvFilter::new("warn,etl=info")), || {
        assert!(monitor.sees_spans_of("etl") && !monitor.sees_spans_of(module_path!()));
        info_span!("job", gobblin.job = "hidden");
        job("shown")
            .run(|job| {
                job.task("a").run(|_| {
                    gobblin_otel::counter().add_records(3);
                    anyhow::Ok(())
                })
            })
            .unwrap();
    });
    monitor.shutdown().unwrap();
    assert_eq!(
        reports.try_iter().map(|report| (report.job_name().to_owned(), report.records())).collect::<Vec<_>>(),
        [("shown".into(), 3)]
    );
}

#[test]
fn a_level_check_does_not_hide_the_next_count() {
    let dir = TempDir::new().unwrap();
    let (builder, reports) = builder(&dir);
    let (layer, monitor) = builder.build().unwrap();
    with_default(
        registry().with(layer).with(fmt::layer().with_writer(std::io::sink).with_filter(EnvFilter::new("debug"))),
        || {
            for _ in 0..3 {
                assert!(tracing::enabled!(tracing::Level::DEBUG));
                let _job = info_span!("job", gobblin.job = "orders").entered();
                assert!(tracing::enabled!(tracing::Level::DEBUG));
                info!(gobblin.records = 1);
            }
        },
    );
    monitor.shutdown().unwrap();
    assert_eq!(reports.try_iter().map(|report| report.records()).collect::<Vec<_>>(), [1; 3]);
}

#[test]
fn shutdown_cancels_what_is_open() {
    let dir = TempDir::new().unwrap();
    let (builder, reports) = builder(&dir);
    let (layer, monitor) = builder.build().unwrap();
    with_default(registry().with(layer), || {
        let job = info_span!("job", gobblin.job = "orders");
        let _task = info_span!(parent: &job, "task", gobblin.task = "a");
        monitor.shutdown().unwrap();
    });
    let report = reports.recv().unwrap();
    assert_eq!(
        (report.state(), report.task_count(), report.tasks()[0].state()),
        (State::Cancelled, 1, State::Cancelled)
    );
    assert_eq!(report.error(), Some("still open when the monitor shut down"));
}

#[test]
fn a_retry_gets_the_same_report_and_a_refusal_is_the_shutdowns_error() {
    let dir = TempDir::new().unwrap();
    let (sender, calls) = mpsc::channel();
    let mut answers = [Err(SinkError::retry("down")), Ok(()), Err(SinkError::permanent("no"))].into_iter();
    let flaky =
        move |report: &Report| sender.send(report.job_name().to_owned()).map(|()| answers.next().unwrap()).unwrap();
    let (builder, reports) = builder(&dir);
    let (layer, monitor) = builder.sink("flaky", flaky).build().unwrap();
    with_default(registry().with(layer), || ["a", "b"].map(|name| job(name).run(|_| anyhow::Ok(())).unwrap()));
    let error = monitor.shutdown().unwrap_err();
    assert_eq!((Vec::from_iter(error.losses()), error.messages().count()), (vec![("rejected", 1)], 1));
    assert_eq!(error.to_string(), "monitoring did not deliver everything:\n  - 1 update had to be set aside");
    assert_eq!((calls.try_iter().collect::<Vec<_>>().concat(), reports.try_iter().count()), ("aab".into(), 2));
}

#[test]
fn two_sinks_may_not_share_a_name() {
    let dir = TempDir::new().unwrap();
    let built = builder(&dir).0.sink("test", |_: &Report| Ok(())).build::<tracing_subscriber::Registry>();
    assert!(matches!(built, Err(InitError::DuplicateSink(name)) if name == "test"));
}

#[test]
fn the_users_providers_get_true_spans_and_metrics_and_stay_alive() {
    let (dir, (tracer, spans), metrics) =
        (TempDir::new().unwrap(), in_memory_tracer(), InMemoryMetricExporter::default());
    let meter = SdkMeterProvider::builder().with_periodic_exporter(metrics.clone()).build();
    let (builder, _reports) = builder(&dir);
    let (layer, monitor) = builder.tracer_provider(tracer.clone()).meter_provider(meter.clone()).build().unwrap();
    with_default(registry().with(layer), || {
        let run = job("orders").run(|job| {
            let attempt =
                |number, outcome| job.task("a").attempt(number).run(|task| (task.counter().add_records(4), outcome).1);
            job.span().set_attribute("extra", 1);
            tracing::error!("only logged");
            attempt(1, Err("timed out")).or_else(|_| attempt(2, Ok(())))
        });
        run.unwrap();
    });
    monitor.shutdown().unwrap();
    let spans = spans.get_finished_spans().unwrap();
    assert_eq!(
        spans.iter().map(|span| span.status.clone()).collect::<Vec<_>>(),
        [Status::error("timed out"), Status::Ok, Status::Ok]
    );
    for (key, value) in [("gobblin.records", 4), ("extra", 1)] {
        assert!(spans[2].attributes.contains(&gobblin_otel::opentelemetry::KeyValue::new(key, value)), "{key}");
    }
    tracer.shutdown().unwrap();
    meter.shutdown().unwrap();
    let request = opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest::from(
        &metrics.get_finished_metrics().unwrap()[0],
    );
    let mut telemetry = Telemetry::default();
    telemetry.add_metrics(opentelemetry_proto::tonic::metrics::v1::MetricsData {
        resource_metrics: request.resource_metrics,
    });
    assert_eq!(telemetry.sum("gobblin.job.records"), 8.0, "a counter counts every attempt");
}

#[test]
fn a_second_opentelemetry_layer_on_either_side_causes_no_panic() {
    for theirs_is_inside in [true, false] {
        let (dir, (tracer, spans)) = (TempDir::new().unwrap(), in_memory_tracer());
        let (builder, reports) = builder(&dir);
        let builder = builder.set("metrics.log.dir", dir.path().display());
        let work = || info_span!("job", gobblin.job = "orders").in_scope(|| info!(gobblin.records = 1));
        if theirs_is_inside {
            let (layer, _monitor) = builder.build().unwrap();
            with_default(
                registry().with(tracing_opentelemetry::layer().with_tracer(tracer.tracer("app"))).with(layer),
                work,
            );
        } else {
            let (layer, _monitor) = builder.build().unwrap();
            with_default(
                registry().with(layer).with(tracing_opentelemetry::layer().with_tracer(tracer.tracer("app"))),
                work,
            );
        }
        assert_eq!((reports.recv().unwrap().records(), spans.get_finished_spans().unwrap().len()), (1, 1));
    }
}

#[test]
fn a_second_opentelemetry_layer_that_is_boxed_and_filtered_causes_no_panic() {
    let (dir, (tracer, spans)) = (TempDir::new().unwrap(), in_memory_tracer());
    let (builder, reports) = builder(&dir);
    let (layer, monitor) = builder.set("metrics.log.dir", dir.path().display()).build().unwrap();
    let theirs = tracing_opentelemetry::layer().with_tracer(tracer.tracer("app")).with_filter(EnvFilter::new("info"));
    with_default(registry().with(theirs.boxed()).with(layer), || {
        tracing::debug_span!("hidden from theirs");
        info_span!("shows theirs");
        job("orders").run(|_| anyhow::Ok(())).unwrap();
    });
    monitor.shutdown().unwrap();
    let trace_id = spans.get_finished_spans().unwrap()[0].span_context.trace_id().to_string();
    assert_eq!(reports.recv().unwrap().trace_id(), Some(&*trace_id));
}

#[test]
fn an_adopted_task_is_exported_beneath_its_job() {
    let dir = TempDir::new().unwrap();
    let logs = dir.path().join("logs");
    let (builder, _reports) = builder(&dir);
    let (layer, monitor) = builder.set("metrics.log.dir", logs.display()).build().unwrap();
    with_default(registry().with(layer), || {
        let job = info_span!("job", gobblin.job = "orders", step = tracing::field::Empty);
        info_span!(parent: None, "task", gobblin.task = "a");
        for step in 0..200 {
            job.record("step", step);
        }
    });
    monitor.shutdown().unwrap();
    let telemetry = Telemetry::from_logs(&logs);
    let (job, task) = (telemetry.span("orders"), telemetry.span("a"));
    assert_eq!((&task.trace_id, &task.parent_span_id), (&job.trace_id, &job.span_id));
    let attributes = crate::support::telemetry::attributes(&job.attributes);
    assert_eq!((&attributes["gobblin.state"], &attributes["step"]), (&"COMMITTED".into(), &"199".into()));
}

#[test]
fn the_log_leaves_out_counting_events() {
    let stderr = Sandbox::new().env("RUST_LOG", "trace").run(&["watermark=1"]).quiet().stderr;
    assert!(stderr.contains("a bad row") && !stderr.contains("watermark"), "{stderr}");
}

/// `tracing-subscriber` forgets what each layer's filter has said of a span if another span or an event comes between.
#[test]
fn a_field_whose_code_logs_changes_nothing() {
    for shape in ["shape=traced_fields", "shape=traced_fields_under_init"] {
        let sandbox = Sandbox::new().env("RUST_LOG", "warn");
        let logs = sandbox.path("logs");
        let report = sandbox.set("metrics.log.dir", &logs).run(&[shape]).quiet().report();
        assert_eq!((&report["tasks"], &report["records"]), (&2.into(), &3.into()));
        let telemetry = Telemetry::from_logs(&logs);
        for task in ["eu", "us"] {
            assert_eq!(telemetry.span(task).parent_span_id, telemetry.span("orders").span_id);
        }
    }
}
