//! A plain span that closes with no error has a success that nothing has confirmed.

use std::future::pending;

use futures_util::FutureExt;
use gobblin_otel::testing::capture;
use gobblin_otel::{State, job};
use serde_json::{Value, json};
use tracing::{info, info_span, instrument};

use crate::support::assert_has;
use crate::support::pipeline::Sandbox;

fn with_history() -> Sandbox {
    Sandbox::new().set("job.history.store.enabled", "true")
}

fn stored_watermark(sandbox: &Sandbox) -> Option<i64> {
    let history = gobblin_otel::builder().set("work.dir", sandbox.path("work").display()).history().unwrap();
    history.job_high_watermark("orders").unwrap()
}

fn outcome(report: &Value) -> (&str, bool) {
    (report["job state"].as_str().unwrap(), report["confirmed"].as_bool().unwrap())
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn a_failing_exit_just_after_it_fails_the_run() {
    for (shape, status, cause) in [
        ("shape=no_err", 1, "pipeline exited with status 1"),
        ("shape=deadline", 1, "pipeline exited with status 1"),
        ("shape=no_err_then_unwrap", 101, "the source is gone"),
    ] {
        let sandbox = with_history();
        // There is one report, so no destination has heard of a success first.
        let report = sandbox.run(&[shape]).code(status).report();
        for report in [report, sandbox.query(&["show", "orders"])] {
            assert_eq!(outcome(&report), ("FAILED", false), "{shape}");
            assert_has(report["exception"].as_str().unwrap(), cause);
            assert_has(report["exception"].as_str().unwrap(), "#[gobblin_otel::job]");
        }
        assert_eq!(stored_watermark(&sandbox), None);
    }
}

#[test]
fn an_exit_that_another_run_explains_or_that_comes_later_fails_nothing() {
    let reports = Sandbox::new().run(&["shape=explained"]).code(1).reports();
    assert_eq!(Vec::from_iter(reports.iter().map(outcome)), [("FAILED", true), ("COMMITTED", false)]);

    let mut running = Sandbox::new().spawn(&["shape=long_after"]);
    running.line();
    assert_eq!(outcome(&running.finish().code(1).report()), ("COMMITTED", false));
}

#[test]
fn a_function_that_is_no_future_resumes_where_its_last_run_ended() {
    let sandbox = with_history();
    sandbox.run(&["shape=resuming"]).quiet();
    assert_eq!(stored_watermark(&sandbox), Some(3));
}

#[test]
fn a_future_moves_no_resume_point_and_says_what_to_write() {
    let sandbox = with_history();
    let finished = sandbox.run(&["shape=stopped"]).code(0);
    assert_eq!(outcome(&finished.report()), ("COMMITTED", false));
    assert_eq!(finished.stderr.matches("#[gobblin_otel::job]").count(), 1, "{}", finished.stderr);
    assert_has(sandbox.gobblin(&["show", "orders"]).code(0).stdout, "moves no cursor or watermark");
    assert_eq!(stored_watermark(&sandbox), None);
}

#[cfg(unix)]
#[test]
fn the_confirmed_tasks_of_a_future_move_no_resume_point_even_under_exec() {
    let script = "pipeline shape=stopped_after_a_task";
    for command in [&["sh", "-c", script][..], &["gobblin", "exec", "--job", "orders", "--", "sh", "-c", script]] {
        let sandbox = with_history().with_path();
        sandbox.launch(sandbox.command(command[0], &command[1..])).finish().code(0);
        let run = sandbox.query(&["show", "orders"]);
        assert_eq!((&run["job state"], &run["task states"][0]["high watermark"]), (&json!("COMMITTED"), &json!(7)));
        let history = gobblin_otel::builder().set("work.dir", sandbox.path("work").display()).history().unwrap();
        assert_eq!((history.high_watermark("orders", "eu").unwrap(), stored_watermark(&sandbox)), (None, None));
    }
}

#[cfg(unix)]
#[test]
fn an_exit_status_confirms_the_outcome_under_exec() {
    let steps =
        "gobblin exec --stage load -- gobblin exec --task eu -- pipeline role=inherited tasks=1 watermark=1 sink=none";
    for (script, code, state) in [("true", 0, "COMMITTED"), ("false", 1, "FAILED"), (steps, 0, "COMMITTED")] {
        let sandbox = with_history().with_path();
        let command = sandbox.command("gobblin", &["exec", "--job", "orders", "--", "sh", "-c", script]);
        sandbox.launch(command).finish().code(code);
        assert_eq!(outcome(&sandbox.query(&["show", "orders"])), (state, true), "{script}");
        assert_eq!(stored_watermark(&sandbox).is_some(), script == steps);
    }
}

#[test]
fn a_span_that_a_background_task_holds_names_the_attribute() {
    let finished = Sandbox::new().run(&["shape=background"]).code(0);
    assert_eq!(finished.report()["job state"], "CANCELLED");
    assert_has(&finished.stderr, "the span of the job `orders` was still held");
    assert_has(&finished.stderr, "#[gobblin_otel::job]");

    let capture = capture();
    let _held = job("orders").run(|_| anyhow::Ok(info_span!("load", gobblin.task = "eu")));
    assert_has(&capture.warnings()[0], "#[gobblin_otel::task]");
}

#[test]
fn ret_confirms_a_success_and_shows_an_error() {
    #[instrument(fields(gobblin.job = "orders"), ret(level = "trace"))]
    async fn returning(result: Result<u32, &str>) -> Result<u32, &str> {
        result
    }

    let capture = capture();
    for result in [Ok(1), Err("disk full")] {
        assert_eq!(returning(result).now_or_never(), Some(result));
    }
    let reports = capture.reports();
    assert_eq!((reports[0].state(), reports[0].is_confirmed()), (State::Committed, true));
    assert_eq!((reports[1].state(), reports[1].error()), (State::Failed, Some("\"disk full\"")));
}

#[test]
fn a_tasks_future_moves_no_resume_point_but_a_loop_of_entries_does() {
    #[instrument(fields(gobblin.task = "dropped"))]
    async fn dropped() {
        info!(gobblin.cursor = "page-9", gobblin.high_watermark = 9);
        pending().await
    }

    let capture = capture();
    let work = |_: &_| {
        dropped().now_or_never();
        let span = info_span!("batches", gobblin.task = "looped");
        (1..=3).for_each(|batch| span.in_scope(|| info!(gobblin.high_watermark = batch)));
        anyhow::Ok(())
    };
    job("orders").run(work).unwrap();
    let report = &capture.reports()[0];
    let points = Vec::from_iter(report.tasks().iter().map(|task| (task.cursor(), task.high_watermark())));
    assert_eq!(points, [(None, None), (None, Some(3))]);
    assert_eq!(report.high_watermark(), None, "the job's own could lie beyond the dropped task");
    assert_has(&capture.warnings()[0], "#[gobblin_otel::task]");
}

#[test]
fn an_own_subscriber_gives_the_same_run_or_says_why_not() {
    let report = Sandbox::new().run(&["shape=filter:warn,pipeline=info"]).quiet().report();
    assert_eq!((&report["tasks"], &report["records"]), (&json!(4), &json!(400)));

    let finished = Sandbox::new().run(&["shape=filter:warn"]).code(0);
    assert_has(&finished.stderr, "a filter on the whole subscriber hides the span at tests/pipeline/shapes.rs:");
}

#[test]
fn a_job_that_starts_before_monitoring_is_said_to_be_missing() {
    let finished = Sandbox::new().run(&["shape=marked_main"]).code(0);
    assert_has(&finished.stderr, "job `orders` started before monitoring did");
}
