//! Export to a collector: transports, variables, bursts and outages.

mod journaled;
mod links;
mod outages;
mod series;

use std::time::Duration;

use serde_json::json;

use crate::support::collector::{Behaviour, Collector};
use crate::support::pipeline::Sandbox;
use crate::support::pki::Pki;
use crate::support::telemetry::{attributes, error_of};
use crate::support::{assert_has, eventually, free_port};

const PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";
const TRANSPORTS: [&str; 2] = ["http/protobuf", "grpc"];

#[test]
fn every_protocol_works_in_every_runtime_and_never_traces_itself() {
    for protocol in ["http/protobuf", "http/json", "GRPC"] {
        for runtime in ["runtime=none", "runtime=current", "runtime=multi"] {
            let collector = Collector::start();
            let sandbox = collector
                .sandbox()
                .env(PROTOCOL, protocol)
                .env("OTEL_BSP_SCHEDULE_DELAY", "5")
                .set("traces.filter", "trace");
            sandbox.run(&[runtime, "sleep_ms=50"]).quiet();
            let telemetry = collector.telemetry();
            assert_eq!(
                (telemetry.spans.len(), telemetry.sum("gobblin.job.records")),
                (3, 10.0),
                "{protocol} {runtime}"
            );
        }
    }
}

#[test]
fn tls_with_client_certificates_headers_and_gzip() {
    let pki = Pki::new();
    for protocol in TRANSPORTS {
        let collector = Collector::with(Behaviour::default(), Some(&pki));
        let sandbox = collector
            .sandbox()
            .env(PROTOCOL, protocol)
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", pki.file("client.pem"))
            .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", pki.file("client.key"))
            .env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20t0p-s3cret")
            .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
        assert_has(sandbox.env("SSL_CERT_FILE", Pki::new().file("ca.pem")).run(&[]).code(0).stderr, "certificate");
        assert!(collector.headers().is_empty(), "nothing goes to a server that is not trusted");

        sandbox
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", pki.file("ca.pem"))
            .run(&["fail=1", "error=401 for t0p-s3cret"])
            .quiet();
        assert_eq!(error_of(collector.telemetry().span("part-1")), Some("401 for ***"));
        for headers in collector.headers() {
            assert_eq!(headers["authorization"], "Bearer t0p-s3cret");
            assert_eq!(headers.get("content-encoding").or(headers.get("grpc-encoding")).unwrap(), "gzip");
        }
    }
}

#[test]
fn a_damaged_authority_is_named_and_not_passed_over() {
    let pki = Pki::new();
    std::fs::write(pki.file("damaged.pem"), "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n").unwrap();
    let collector = Collector::with(Behaviour::default(), Some(&pki));
    let finished = collector.sandbox().env("OTEL_EXPORTER_OTLP_CERTIFICATE", pki.file("damaged.pem")).run(&[]).code(0);
    assert_has(finished.stderr, "the TLS certificates or key cannot be used");
}

#[test]
fn each_signal_has_its_own_switch() {
    let cases = [
        ("OTEL_SDK_DISABLED", "TRUE", (false, false)),
        ("OTEL_TRACES_EXPORTER", "none", (false, true)),
        ("OTEL_METRICS_EXPORTER", "none", (true, false)),
        ("GOBBLIN_METRICS_ENABLED", "false", (true, false)),
    ];
    for (variable, value, expected) in cases {
        let collector = Collector::start();
        assert_eq!(collector.sandbox().env(variable, value).run(&[]).quiet().report()["records"], 10);
        let telemetry = collector.telemetry();
        assert_eq!((!telemetry.spans.is_empty(), !telemetry.points.is_empty()), expected, "{variable}");
    }
    let collector = Collector::start();
    Sandbox::new().env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{}/v1/traces", collector.url)).run(&[]).quiet();
    assert_eq!((collector.telemetry().spans.len(), collector.telemetry().points.len()), (3, 0));
}

#[test]
fn bad_standard_variables_only_warn() {
    let bad = [
        ("OTEL_TRACES_SAMPLER", "xray"),
        ("OTEL_METRICS_EXPORTER", "console"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_PROPAGATORS", "b3"),
        (PROTOCOL, "thrift"),
        ("OTEL_TRACES_SAMPLER_ARG", "25"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0"),
        ("OTEL_SPAN_EVENT_COUNT_LIMIT", "many"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team=data,platform"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a b=c"),
        ("OTEL_EXPORTER_OTLP_INSECURE", "1"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem"),
        ("OTEL_EXPORTER_OTLP_TRACE_ENDPOINT", "http://127.0.0.1:1"),
    ];
    let collector = Collector::start();
    let finished =
        bad.iter().fold(collector.sandbox(), |sandbox, (name, value)| sandbox.env(name, value)).run(&[]).code(0);
    bad.iter().for_each(|(name, _)| assert_has(&finished.stderr, name));
    assert_eq!((collector.telemetry().spans.len(), finished.reports().len()), (3, 1));
    assert_has(
        Sandbox::new().env("OTEL_EXPORTER_OTLP_ENDPOINT", "localhost:1").run(&[]).code(0).stderr,
        "must be a URL",
    );
}

#[test]
fn standard_variables_are_read_as_the_specification_says() {
    let collector = Collector::start();
    let sandbox = collector
        .sandbox()
        .env("OTEL_RESOURCE_ATTRIBUTES", "team = data%2C%20EU , service.name=loser,")
        .env("OTEL_SERVICE_NAME", "etl")
        .env("OTEL_EXPORTER_OTLP_HEADERS", " X-Tenant = a%2Cb=c ,")
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "0")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{}/?tenant=1", collector.url.replace("//", "//me:p%40ss@")));
    sandbox.run(&[]).quiet();
    let resource = collector.telemetry().resource;
    assert_eq!((&resource["team"], &resource["service.name"]), (&json!("data, EU"), &json!("etl")));
    assert_eq!(resource["telemetry.sdk.language"], "rust");
    for headers in collector.headers() {
        assert_eq!(headers["x-tenant"], "a,b=c");
        assert_eq!(headers["authorization"], "Basic bWU6cEBzcw==");
    }
}

#[test]
fn spans_carry_typed_totals_masked_fields_and_inner_spans() {
    let collector = Collector::start();
    let sandbox = collector.sandbox().env("OTEL_SERVICE_NAME", "etl").env("OTEL_RESOURCE_ATTRIBUTES", "team=data");
    let report = sandbox.run(&["tasks=1", "watermark=7", "source=ftp://u:hunter2@h"]).quiet().report();
    let telemetry = collector.telemetry();
    assert_eq!((&telemetry.resource["service.name"], &telemetry.resource["team"]), (&json!("etl"), &json!("data")));
    let (job, task, inner) = (telemetry.span("orders"), telemetry.span("part-0"), telemetry.span("parse"));
    assert_eq!(job.trace_id.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), report["trace id"]);
    assert_eq!((&inner.parent_span_id, inner.events.len(), task.events.len()), (&task.span_id, 1, 0));
    let of_job = attributes(&job.attributes);
    assert_eq!(["source", "api_key"].map(|key| of_job[key].clone()), ["ftp://u:***@h", "***"]);
    assert_eq!(
        ["bytes", "high_watermark", "count.rejected"]
            .map(|key| attributes(&task.attributes)[&format!("gobblin.{key}")].clone()),
        [50, 7, 1]
    );
    assert_eq!(telemetry.sum("gobblin.job.named_counts"), 1.0);
    assert!(telemetry.points.iter().flat_map(|point| point.attributes.keys()).all(|key| !key.ends_with(".id")));
}

#[cfg(target_os = "linux")]
#[test]
fn a_running_job_shows_its_rate_and_its_process() {
    let collector = Collector::start();
    let running = collector.sandbox().set("metrics.report.interval", "50").start(&[]);
    let telemetry = eventually("live counts", || {
        Some(collector.telemetry()).filter(|telemetry| telemetry.sum("gobblin.job.records") == 11.0)
    });
    assert_eq!(telemetry.sum("gobblin.job.active"), 1.0);
    for name in [
        "gobblin.job.bytes_per_second",
        "process.memory.usage",
        "process.thread.count",
        "process.unix.file_descriptor.count",
        "gobblin.process.heap.usage",
    ] {
        assert!(telemetry.sum(name) > 0.0, "{name}");
    }
    assert_eq!(telemetry.sum("gobblin.process.threads"), telemetry.sum("process.thread.count"));
    assert_eq!(telemetry.series("process.cpu.time").len(), 2);
    running.finish().quiet();
    assert_eq!(collector.telemetry().sum("gobblin.job.active"), 0.0);
    assert!(collector.telemetry().sum("gobblin.job.last_success.timestamp") > 1e9);
}

#[test]
fn deltas_add_up() {
    let collector = Collector::start();
    let sandbox = collector.sandbox().env("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta");
    sandbox.env("OTEL_METRIC_EXPORT_INTERVAL", "20").run(&["runs=4", "sleep_ms=30"]).quiet();
    assert_eq!(collector.telemetry().values("gobblin.task.records").iter().sum::<f64>(), 40.0);
}

#[test]
fn a_burst_of_tasks_arrives_whole_in_bounded_series() {
    let collector = Collector::with(Behaviour { delay: Duration::from_millis(5), ..Behaviour::default() }, None);
    collector.sandbox().run(&["tasks=100000", "records=1", "sink=none"]).quiet();
    let telemetry = collector.telemetry();
    assert_eq!(
        (telemetry.spans.len(), &attributes(&telemetry.span("orders").attributes)["gobblin.records"]),
        (100_001, &json!(100_000))
    );
    assert_eq!(
        (telemetry.series("gobblin.task.records").len(), telemetry.sum("gobblin.task.records")),
        (201, 100_000.0)
    );
}

#[test]
fn a_slow_collector_gets_the_job_and_failed_tasks_and_the_loss_is_said() {
    let collector = Collector::with(Behaviour { delay: Duration::from_millis(500), ..Behaviour::default() }, None);
    let finished = collector.sandbox().env("OTEL_BSP_MAX_QUEUE_SIZE", "50").run(&["tasks=900", "fail=10"]).code(0);
    let telemetry = collector.telemetry();
    assert_eq!(telemetry.spans.iter().filter(|span| error_of(span).is_some()).count(), 11);
    let lost = 901 - telemetry.spans.len();
    assert_has(finished.stderr, &format!("{lost} spans did not reach the collector"));
    assert_eq!((telemetry.sum("gobblin.monitor.losses"), telemetry.sum("gobblin.task.records")), (lost as f64, 4500.0));
}

#[test]
fn an_outage_is_retried_and_a_refusal_or_rejection_is_counted() {
    for protocol in TRANSPORTS {
        let collector = Collector::with(Behaviour { failures: [503; 5].into(), ..Behaviour::default() }, None);
        let running = collector.sandbox().env(PROTOCOL, protocol).env("OTEL_BSP_SCHEDULE_DELAY", "5").start(&[]);
        eventually("the retried spans", || (collector.telemetry().spans.len() == 2).then_some(()));
        assert!(!running.finish().code(0).stderr.contains("did not reach"));

        let collector = Collector::with(Behaviour { failures: [400].into(), ..Behaviour::default() }, None);
        let at_once = |collector: &Collector| {
            collector
                .sandbox()
                .env(PROTOCOL, protocol)
                .env("OTEL_BSP_SCHEDULE_DELAY", "60000")
                .run(&["sink=none"])
                .code(0)
        };
        assert_has(at_once(&collector).stderr, "3 spans did not reach the collector");
        assert!(collector.telemetry().spans.is_empty());

        let stderr = at_once(&Collector::with(Behaviour { rejects: 2, ..Behaviour::default() }, None)).stderr;
        assert_has(&stderr, "2 spans did not reach the collector");
        assert_has(&stderr, "too old");
    }
}

#[test]
fn a_collector_that_refuses_or_never_answers_changes_nothing_but_stderr() {
    let silent = Collector::with(Behaviour { delay: Duration::from_secs(3600), ..Behaviour::default() }, None);
    let closed = format!("http://127.0.0.1:{}", free_port());
    for protocol in TRANSPORTS {
        for (url, cause) in [(&closed, "onnection refused"), (&silent.url, "no answer within shutdown.timeout")] {
            // Only `shutdown.timeout` can end the wait for the silent one.
            let sandbox =
                Sandbox::new().env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
            let finished = sandbox
                .env(PROTOCOL, protocol)
                .set("shutdown.timeout", "2s")
                .run(&["role=inherited", "exit_after=7"])
                .code(7);
            assert_eq!(finished.report()["job state"], "COMMITTED");
            for part in [
                "2 spans did not reach the collector",
                "kept in the journal",
                "metric points did not reach the collector",
                cause,
            ] {
                assert_has(&finished.stderr, part);
            }
        }
    }
}

#[test]
fn each_of_many_like_tasks_has_a_span_of_its_own() {
    let collector = Collector::start();
    let report = collector.sandbox().run(&["tasks=20", "runs=2"]).quiet().reports().remove(1);
    let spans = collector.telemetry().spans;
    assert_eq!(spans.iter().map(|span| &span.span_id).collect::<std::collections::HashSet<_>>().len(), 42);
    let with = |key: &str, value: &serde_json::Value| {
        spans
            .iter()
            .find(|span| {
                attributes(&span.attributes).get(key) == Some(value)
                    && (key != "gobblin.job.id" || span.name == "orders")
            })
            .unwrap()
    };
    let job = with("gobblin.job.id", &report["job id"]);
    for task in report["task states"].as_array().unwrap() {
        let span = with("gobblin.task.id", &task["task id"]);
        assert_eq!(
            (&span.trace_id, &span.parent_span_id, &*span.name),
            (&job.trace_id, &job.span_id, task["task name"].as_str().unwrap())
        );
        let times = [span.start_time_unix_nano, span.end_time_unix_nano - span.start_time_unix_nano]
            .map(|time| time / 1_000_000);
        assert_eq!(times.map(Some), [task["start time"].as_u64(), task["duration"].as_u64()]);
    }
}
