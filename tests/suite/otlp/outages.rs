//! Collectors that are down, busy or strict.

use std::time::{Duration, Instant};

use super::{PROTOCOL, TRANSPORTS};
use crate::support::collector::{Behaviour, Collector};
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, eventually, free_port};

const PROTOCOLS: [&str; 3] = ["http/protobuf", "http/json", "grpc"];

fn down(retry_after: Option<u8>) -> Collector {
    Collector::with(Behaviour { is_down: true, retry_after, ..Behaviour::default() }, None)
}

#[test]
fn a_shutdown_goes_on_trying_until_its_time_is_up() {
    let collector = down(None);
    let running = collector.sandbox().spawn(&[]);
    eventually("many tries", || collector.times().iter().all(|times| times.len() >= 8).then_some(()));
    collector.set_down(false);
    assert!(!running.finish().code(0).stderr.contains("did not reach"));
    let telemetry = collector.telemetry();
    assert_eq!((telemetry.spans.len(), telemetry.sum("gobblin.job.records")), (3, 10.0));
}

#[test]
fn both_signals_stay_away_for_as_long_as_they_are_asked_to() {
    for protocol in TRANSPORTS {
        let collector = down(Some(1));
        let sandbox = collector.sandbox().env(PROTOCOL, protocol).env("OTEL_BSP_SCHEDULE_DELAY", "5");
        let running = sandbox.set("metrics.report.interval", "20").start(&[]);
        eventually("a second try", || collector.times().iter().all(|times| times.len() >= 2).then_some(()));
        for times in collector.times() {
            assert!(times[1] - times[0] >= Duration::from_secs(1), "{protocol}");
        }
        collector.set_down(false);
        running.finish().code(0);
        assert_eq!(collector.telemetry().spans.len(), 4);
    }
}

#[test]
fn a_shutdown_does_not_wait_for_a_collector_that_asks_for_more_time_than_there_is() {
    let collector = down(Some(120));
    let stderr = collector.sandbox().env("OTEL_BSP_SCHEDULE_DELAY", "60000").run(&[]).code(0).stderr;
    assert_has(stderr, "metric points did not reach the collector");
    assert_eq!(collector.times()[0].len(), 1);
}

#[test]
fn deltas_outlast_an_outage() {
    let collector = down(None);
    let sandbox = collector.sandbox().env("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta");
    let running = sandbox.set("metrics.report.interval", "20").spawn(&["runs=3", "sleep_ms=30"]);
    eventually("some tries", || (collector.times()[0].len() >= 4).then_some(()));
    collector.set_down(false);
    running.finish().code(0);
    assert_eq!(collector.telemetry().values("gobblin.task.records").iter().sum::<f64>(), 30.0);
}

#[test]
fn a_batch_that_is_too_large_is_split_and_only_what_cannot_fit_is_lost() {
    for protocol in PROTOCOLS {
        let collector = Collector::with(Behaviour { most_bytes: Some(8000), ..Behaviour::default() }, None);
        let sandbox = collector.sandbox().env(PROTOCOL, protocol);
        sandbox.run(&["tasks=200"]).quiet();
        let telemetry = collector.telemetry();
        assert_eq!((telemetry.spans.len(), telemetry.sum("gobblin.task.records")), (201, 1000.0), "{protocol}");

        let stderr = sandbox.run(&["tasks=20", "end=err", "error_repeat=1000"]).code(1).stderr;
        assert_has(&stderr, "1 span did not reach the collector");
        assert_has(&stderr, "larger than max");
        assert_eq!(collector.telemetry().spans.len(), 221, "{protocol}");
    }
}

#[test]
fn a_batch_that_is_cut_off_for_its_size_arrives_in_parts() {
    let collector = Collector::with(Behaviour { cuts_off_above: Some(40_000), ..Behaviour::default() }, None);
    // The failed tasks go through the journal, and the others through the queue.
    let stderr = collector.sandbox().run(&["tasks=600", "fail=300"]).code(0).stderr;
    assert!(!stderr.contains("did not reach") && !stderr.contains("kept in the journal"), "{stderr}");
    let telemetry = collector.telemetry();
    assert_eq!((telemetry.spans.len(), telemetry.sum("gobblin.task.records")), (601, 3000.0));
}

#[test]
fn the_collectors_own_words_are_shown_in_every_protocol() {
    for protocol in PROTOCOLS {
        let said = |behaviour| {
            let collector = Collector::with(behaviour, None);
            let sandbox = collector.sandbox().env(PROTOCOL, protocol).env("OTEL_BSP_SCHEDULE_DELAY", "60000");
            sandbox.run(&["sink=none"]).code(0).stderr
        };
        for status in [400, 500] {
            let stderr = said(Behaviour { failures: [status].into(), ..Behaviour::default() });
            assert_has(&stderr, ": the reason");
            assert_has(&stderr, "3 spans did not reach the collector");
        }
        let stderr = said(Behaviour { rejects: 1, ..Behaviour::default() });
        assert_has(&stderr, "it rejected part of a batch: too old");
        assert_has(&stderr, "1 span did not reach the collector");
    }
}

#[test]
fn each_outage_is_said_once() {
    let collector = Collector::start();
    let running = collector.sandbox().set("metrics.report.interval", "20").start(&[]);
    for _ in 0..2 {
        let taken = collector.telemetry().points.len();
        eventually("an export", || (collector.telemetry().points.len() > taken).then_some(()));
        collector.set_down(true);
        let tries = collector.times()[0].len();
        eventually("several failures", || (collector.times()[0].len() >= tries + 4).then_some(()));
        collector.set_down(false);
    }
    let stderr = running.finish().code(0).stderr;
    assert_eq!(stderr.matches("cannot export metrics").count(), 2, "{stderr}");
}

#[test]
fn a_success_with_no_message_is_not_sent_again() {
    for protocol in PROTOCOLS {
        let collector = Collector::with(Behaviour { is_terse: true, ..Behaviour::default() }, None);
        collector.sandbox().env(PROTOCOL, protocol).run(&[]).quiet();
        assert_eq!(collector.telemetry().spans.len(), 3, "{protocol}");
    }
}

#[test]
fn a_shutdown_with_a_journal_does_not_wait_for_a_collector_that_refuses_connections() {
    let closed = format!("http://127.0.0.1:{}", free_port());
    for protocol in TRANSPORTS {
        let sandbox = Sandbox::new().env("OTEL_EXPORTER_OTLP_ENDPOINT", &closed).env("OTEL_LOGS_EXPORTER", "otlp");
        let began = Instant::now();
        let stderr = sandbox.env(PROTOCOL, protocol).set("shutdown.timeout", "60s").run(&["log=a"]).code(0).stderr;
        assert!(began.elapsed() < Duration::from_secs(30), "{protocol}");
        for part in ["kept in the journal", "2 spans did not reach", "metric points did not", "2 log records"] {
            assert_has(&stderr, part);
        }
    }
}
