//! Events as OTLP log records.

use serde_json::json;

use crate::support::collector::{Behaviour, Collector};
use crate::support::pipeline::Sandbox;
use crate::support::pki::Pki;
use crate::support::telemetry::attributes;
use crate::support::{assert_has, eventually};

const SCRIPT: [&str; 3] = ["tasks=1", "fail=1", "log=token=abcdef123456"];

#[test]
fn no_record_is_sent_unless_it_is_asked_for() {
    let collector = Collector::start();
    collector.sandbox().run(&SCRIPT).quiet();
    collector.sandbox().env("OTEL_LOGS_EXPORTER", "otlp").env("OTEL_SDK_DISABLED", "true").run(&SCRIPT).quiet();
    assert!(collector.telemetry().log_records.is_empty() && !collector.telemetry().spans.is_empty());
}

#[test]
fn records_have_their_trace_their_run_and_their_fields_by_every_protocol() {
    for protocol in ["grpc", "http/protobuf", "http/json"] {
        let collector = Collector::start();
        let sandbox = collector.sandbox().env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let sandbox = match protocol {
            "http/json" => sandbox.env("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", format!("{}/v1/logs", collector.url)),
            _ => sandbox.env("OTEL_LOGS_EXPORTER", "otlp"),
        };
        let report = sandbox.run(&SCRIPT).quiet().report();
        let telemetry = collector.telemetry();
        let records = &telemetry.log_records;
        assert_eq!(Vec::from_iter(records.iter().map(|record| record.severity_number)), [9, 13, 17]);
        let task = telemetry.spans.iter().find(|span| span.name == "part-0").unwrap();
        assert!(records.iter().all(|record| (&record.trace_id, &record.span_id) == (&task.trace_id, &task.span_id)));
        let first = attributes(&records[0].attributes);
        assert_eq!(
            [&first["gobblin.job.id"], &first["gobblin.task.name"], &first["line"]],
            [&report["job id"], &json!("part-0"), &json!(0)]
        );
        assert_has(format!("{:?}", records[0].body), "\"token=***\"");
    }
}

#[test]
fn records_that_a_collector_does_not_take_are_counted() {
    let collector = Collector::start();
    collector.set_down(true);
    let sandbox = collector
        .sandbox()
        .env("OTEL_LOGS_EXPORTER", "otlp")
        .env("OTEL_BLRP_MAX_QUEUE_SIZE", "100")
        .set("shutdown.timeout", "500ms");
    assert_has(sandbox.run(&["tasks=1", "log=a", "lines=500"]).code(0).stderr, "500 log records");
}

#[test]
fn the_limits_on_attributes_hold_and_those_for_log_records_win() {
    for (variables, count, length) in [
        (&[("OTEL_ATTRIBUTE_COUNT_LIMIT", "3"), ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "4")][..], 3, 4),
        (
            &[
                ("OTEL_ATTRIBUTE_COUNT_LIMIT", "3"),
                ("OTEL_LOGRECORD_ATTRIBUTE_COUNT_LIMIT", "2"),
                ("OTEL_LOGRECORD_ATTRIBUTE_VALUE_LENGTH_LIMIT", "5"),
            ],
            2,
            5,
        ),
    ] {
        let collector = Collector::start();
        let sandbox = collector.sandbox().env("OTEL_LOGS_EXPORTER", "otlp");
        variables.iter().fold(sandbox, |sandbox, (name, value)| sandbox.env(name, value)).run(&SCRIPT).quiet();
        let first = attributes(&collector.telemetry().log_records[0].attributes);
        let longest = first.values().filter_map(|value| value.as_str()).map(str::len).max();
        assert_eq!((first.len(), longest), (count, Some(length)));
    }
}

#[test]
fn the_exporters_own_events_are_not_logged_or_traced() {
    let pki = Pki::new();
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::with(Behaviour::default(), Some(&pki));
        // A name is looked up on a thread of its own.
        let sandbox = Sandbox::new()
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.replace("127.0.0.1", "localhost"))
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", pki.file("ca.pem"))
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", pki.file("client.pem"))
            .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", pki.file("client.key"))
            .env("OTEL_LOGS_EXPORTER", "otlp")
            .env("OTEL_BLRP_SCHEDULE_DELAY", "5")
            .env("OTEL_BSP_SCHEDULE_DELAY", "5")
            .env("RUST_LOG", "trace");
        let running = sandbox.set("traces.filter", "trace").set("job.log.level", "trace").start(&["log=a"]);
        eventually("a record", || collector.telemetry().log_records.first().map(drop));
        let stderr = running.finish().quiet().stderr;
        for library in ["h2", "hyper", "reqwest", "rustls", "tonic", "tower", "opentelemetry_otlp"] {
            assert!(!stderr.contains(&format!(" {library}")), "{stderr}");
        }
        let telemetry = collector.telemetry();
        assert_eq!(telemetry.spans.len(), 4, "{protocol}");
        assert_eq!(Vec::from_iter(telemetry.log_scopes), ["pipeline"], "{protocol}");
    }
}
