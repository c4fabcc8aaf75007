//! However a process ends, its report, its spans and its metrics agree on what happened.

use serde_json::json;

use crate::support::assert_has;
use crate::support::collector::Collector;
use crate::support::pipeline::{Finished, Sandbox};
use crate::support::telemetry::{Telemetry, attributes, error_of};

/// Runs a 20 ms job of two tasks with five records each, sampled and logged and then neither.
fn check(end: impl Fn(&Sandbox) -> Finished, state: &str, records: u64, error: &str) {
    for is_sampled in [true, false] {
        let collector = Collector::start();
        let mut sandbox = collector.sandbox().set("metrics.log.dir", "logs");
        if !is_sampled {
            sandbox = sandbox.env("OTEL_TRACES_SAMPLER", "always_off").env("RUST_LOG", "off");
        }
        let finished = end(&sandbox);
        assert!(!finished.stderr.contains("gobblin-otel:"), "{}", finished.stderr);
        let report = finished.report();
        assert_eq!(
            (&report["job state"], &report["records"], &report["bytes"]),
            (&json!(state), &json!(records), &json!(records * 10))
        );
        assert_has(report["exception"].as_str().unwrap(), error);
        assert_eq!(collector.telemetry().series("gobblin.job.duration")[0].attributes["gobblin.state"], state);

        for telemetry in [collector.telemetry(), Telemetry::from_logs(&sandbox.path("logs"))] {
            let totals = ["job.records", "task.records", "job.bytes", "task.bytes"]
                .map(|name| telemetry.sum(&format!("gobblin.{name}")));
            assert_eq!(totals, [records, records, records * 10, records * 10].map(|total| total as f64));
            assert_eq!(telemetry.values("gobblin.job.records")[0], 0.0, "a backend needs the 0 to see an increase");
            assert!(
                telemetry.sum("gobblin.job.records_per_second") > 0.0
                    && telemetry.sum("gobblin.task.bytes_per_second") > 0.0
            );
            if !is_sampled {
                assert!(telemetry.spans.is_empty());
                continue;
            }
            let job = telemetry.span("orders");
            let of_job = attributes(&job.attributes);
            assert_eq!((&of_job["gobblin.state"], &of_job["gobblin.records"]), (&json!(state), &json!(records)));
            assert_eq!(error_of(job).unwrap_or_default(), report["exception"]);
            assert_eq!(json!((job.end_time_unix_nano - job.start_time_unix_nano) / 1_000_000), report["duration"]);
            for task in report["task states"].as_array().unwrap() {
                let span = telemetry.span(task["task name"].as_str().unwrap());
                assert_eq!(
                    (&span.parent_span_id, &attributes(&span.attributes)["gobblin.task.id"]),
                    (&job.span_id, &task["task id"])
                );
                assert_eq!(error_of(span).unwrap_or_default(), task["exception"]);
            }
        }
    }
}

#[test]
fn ok() {
    check(|sandbox| sandbox.run(&["sleep_ms=20"]).code(0), "COMMITTED", 10, "");
}

#[test]
fn err() {
    check(|sandbox| sandbox.run(&["sleep_ms=20", "end=err"]).code(1), "FAILED", 10, "cannot publish: disk full");
}

#[test]
fn panic() {
    check(
        |sandbox| sandbox.run(&["sleep_ms=20", "end=panic"]).code(101),
        "FAILED",
        11,
        "panicked at tests/pipeline/main.rs:",
    );
}

#[cfg(unix)]
#[test]
fn exit_during_the_job() {
    check(|sandbox| sandbox.run(&["sleep_ms=20", "end=exit"]).code(3), "FAILED", 11, "the process exited");
}

#[cfg(unix)]
#[test]
fn exit_after_the_job() {
    check(|sandbox| sandbox.run(&["sleep_ms=20", "role=inherited", "exit_after=4"]).code(4), "COMMITTED", 10, "");
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn exit_after_a_plain_span() {
    check(|sandbox| sandbox.run(&["sleep_ms=20", "exit_after=0"]).code(0), "COMMITTED", 10, "");
    check(|sandbox| sandbox.run(&["sleep_ms=20", "exit_after=4"]).code(4), "FAILED", 10, "exited with status 4");
}

#[cfg(unix)]
#[test]
fn a_forked_childs_exit_is_not_the_jobs() {
    check(|sandbox| sandbox.run(&["end=fork"]).code(0), "COMMITTED", 11, "");
}

#[cfg(unix)]
#[test]
fn signals_if_opted_in() {
    use std::os::unix::process::ExitStatusExt;
    for (signal, name) in [(libc::SIGTERM, "SIGTERM"), (libc::SIGINT, "SIGINT")] {
        let end = |sandbox: &Sandbox| {
            let running = sandbox.set("shutdown.on.signal", "true").start(&["sleep_ms=20"]);
            // `timeout` signals its child, and then the whole group.
            running.signal(signal);
            std::thread::sleep(std::time::Duration::from_millis(1));
            running.signal(signal);
            let finished = running.wait();
            assert_eq!(finished.status.signal(), Some(signal));
            finished
        };
        check(end, "CANCELLED", 11, name);
    }
}
