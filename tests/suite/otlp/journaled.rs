//! A run's trace survives: the spans of jobs and failed tasks go through the journal.

use serde_json::json;

use crate::support::collector::{Behaviour, Collector};
use crate::support::pipeline::Sandbox;
use crate::support::telemetry::{attributes, error_of};
use crate::support::{assert_has, contents_under, eventually};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

/// A pipeline's journal is on for its history.
fn with_history(collector: &Collector) -> Sandbox {
    collector.sandbox().set("job.history.store.enabled", "true").env("OTEL_METRICS_EXPORTER", "none")
}

/// Runs a job with a failed task, whose spans are left in its journal.
fn run_in_outage(collector: &Collector, sandbox: &Sandbox) {
    collector.set_down(true);
    let stderr = sandbox.run(&["sink=none", "fail=1", "watermark=7"]).code(0).stderr;
    assert_has(stderr, "kept in the journal");
    collector.set_down(false);
    assert!(collector.telemetry().spans.is_empty());
}

/// A collector whose outages are too long for a shutdown to wait for.
fn collector() -> Collector {
    Collector::with(Behaviour { retry_after: Some(120), ..Behaviour::default() }, None)
}

fn names(collector: &Collector) -> Vec<String> {
    collector.telemetry().spans.into_iter().map(|span| span.name).collect()
}

#[test]
fn spans_arrive_whole_and_once_after_an_outage() {
    let collector = collector();
    let sandbox = with_history(&collector).env("OTEL_EXPORTER_OTLP_HEADERS", "api-key=t0p-s3cret");
    run_in_outage(&collector, &sandbox.env("OTEL_SERVICE_NAME", "etl"));
    assert!(!contents_under(&sandbox.path("work")).contains("t0p-s3cret"));
    sandbox.env("OTEL_EXPORTER_OTLP_HEADERS", "api-key=another-tenant").gobblin(&["check"]).code(0);
    assert!(names(&collector).is_empty());

    sandbox.gobblin(&["check"]);
    sandbox.gobblin(&["check"]).code(0);
    assert_eq!(names(&collector), ["part-1", "orders"]);
    let telemetry = collector.telemetry();
    let (job, task) = (telemetry.span("orders"), telemetry.span("part-1"));
    assert_eq!((&task.parent_span_id, error_of(task)), (&job.span_id, Some("disk full")));
    assert!(!task.events.is_empty() && attributes(&task.attributes).contains_key("code.line.number"));
    assert_eq!(attributes(&job.attributes)["api_key"], "***");
    assert_eq!(telemetry.resource["service.name"], "etl");
}

#[test]
fn a_killed_run_gets_its_failed_span_under_its_own_id_and_parent() {
    let collector = Collector::start();
    let sandbox = with_history(&collector).env("OTEL_BSP_SCHEDULE_DELAY", "5").set("metrics.report.interval", "50");
    let parent = "00-0af7651916cd43dd8448eb211c80319c-0102030405060708-01";
    let running = sandbox.env("TRACEPARENT", parent).start(&["sink=none", "warn=slow source"]);
    eventually("the tasks' spans", || (names(&collector).len() == 2).then_some(()));
    eventually("the last counts", || (sandbox.query(&["runs"])[0]["records"] == 11).then_some(()));
    running.kill();

    // Noticing the death with no collector at hand leaves the span for whoever has one.
    assert_has(sandbox.env(ENDPOINT, "").gobblin(&["check"]).stdout, "lost");
    sandbox.run(&["sink=none", "job=next", "tasks=0"]).code(0);
    let telemetry = collector.telemetry();
    let job = telemetry.span("orders");
    assert_eq!(job.parent_span_id, [1, 2, 3, 4, 5, 6, 7, 8]);
    let task = telemetry.span("part-0");
    assert_eq!((&job.trace_id, &job.span_id), (&task.trace_id, &task.parent_span_id));
    assert_has(error_of(job).unwrap(), "lost: process");
    let figures = attributes(&job.attributes);
    assert_eq!((&figures["gobblin.state"], &figures["gobblin.records"]), (&json!("FAILED"), &json!(11)));
    assert!(job.end_time_unix_nano > job.start_time_unix_nano);
}

#[test]
fn a_killed_run_that_is_not_sampled_gets_no_span() {
    let collector = Collector::start();
    let sandbox = with_history(&collector);
    sandbox.env("OTEL_TRACES_SAMPLER", "always_off").start(&["sink=none"]).kill();
    assert_has(sandbox.gobblin(&["check"]).stdout, "lost");
    assert!(names(&collector).is_empty());
}

mod clocks {
    use super::*;

    #[test]
    #[ignore = "needs faketime"]
    fn spans_alone_fail_no_check_and_are_dropped_after_a_day() {
        let collector = collector();
        let sandbox = with_history(&collector);
        run_in_outage(&collector, &sandbox);
        let without_collector = sandbox.env(ENDPOINT, "").with_path();
        assert_eq!(without_collector.gobblin(&["check"]).quiet().stdout, "");

        let later = without_collector.command("faketime", &["-f", "+25h", "gobblin", "check"]);
        assert_has(without_collector.launch(later).finish().code(0).stderr, "dropped 2 spans");
        sandbox.gobblin(&["check"]).quiet();
        assert!(names(&collector).is_empty());
    }
}

#[test]
fn what_went_out_before_an_outage_is_not_sent_again() {
    // A batch is halved, its first half is taken, and its second half fails once.
    let collector = Collector::with(Behaviour { failures: [503, 413, 200, 503].into(), ..Behaviour::default() }, None);
    with_history(&collector).run(&["sink=none", "tasks=40", "fail=40"]).code(0);
    let sent = names(&collector);
    assert_eq!((sent.len(), sent.iter().collect::<std::collections::HashSet<_>>().len()), (41, 41));
}
