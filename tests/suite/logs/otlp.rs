//! Events as OTLP log records.

use serde_json::json;

use crate::support::assert_has;
use crate::support::collector::Collector;
use crate::support::telemetry::attributes;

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
