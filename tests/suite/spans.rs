//! Jobs and tasks from plain `tracing` spans.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Context;
use gobblin_otel::State::{Cancelled, Committed, Failed, Successful};
use gobblin_otel::testing::{capture, capture_with};
use gobblin_otel::{Report, State, counter};
use tracing::{Instrument, error, field, info, info_span, instrument, trace_span, warn};

use crate::support::assert_has;

fn in_job(work: impl FnOnce()) {
    info_span!("job", gobblin.job = "orders").in_scope(work);
}

#[instrument(skip_all, fields(gobblin.task = name, gobblin.attempt = attempt), err)]
fn load(name: &str, attempt: u32, records: u64, fails: bool) -> anyhow::Result<()> {
    counter().add_records(records);
    if fails { Err(anyhow::anyhow!("timed out")).context("cannot fetch") } else { Ok(()) }
}

fn states(report: &Report) -> (State, Vec<State>) {
    (report.state(), report.tasks().iter().map(|task| task.state()).collect())
}

#[test]
fn a_report_has_gobblins_keys_first_and_ids_that_nest() {
    let capture = capture();
    in_job(|| load("a", 1, 3, false).unwrap());
    let json = serde_json::to_value(&capture.reports()[0]).unwrap();
    let keys = |object: &serde_json::Value, count| {
        object.as_object().unwrap().keys().take(count).cloned().collect::<Vec<_>>().join(",")
    };
    assert_eq!(
        keys(&json, 13),
        "job name,job id,job state,start time,end time,duration,tasks,completed tasks,task states,records,bytes,exception,trace id"
    );
    let task = &json["task states"][0];
    assert_eq!(
        keys(task, 11),
        "task id,task state,start time,end time,duration,high watermark,exception,task name,records,bytes,retry count"
    );
    let number = json["job id"].as_str().unwrap().strip_prefix("job_orders_").unwrap();
    assert_eq!(number[..number.len() - 6], json["start time"].to_string());
    assert_eq!(task["task id"], format!("task_orders_{number}_0"));
    assert_eq!(
        (&task["task state"], &task["high watermark"], &task["exception"]),
        (&"COMMITTED".into(), &(-1).into(), &"".into())
    );
}

#[test]
fn an_err_fails_its_task_with_its_causes_and_so_the_job() {
    let capture = capture();
    in_job(|| drop((load("a", 1, 1, false), load("b", 1, 1, true))));
    let report = &capture.reports()[0];
    assert_eq!(states(report), (Failed, vec![Successful, Failed]));
    assert_eq!(report.tasks()[1].error(), Some("cannot fetch: timed out"));
    assert_eq!(report.error(), Some("1 of 2 tasks did not succeed; b: cannot fetch: timed out"));
}

#[test]
fn lenient_policies_fail_a_job_only_if_no_task_succeeded() {
    for policy in ["successful", "PARTIAL"] {
        let capture = capture_with([("job.commit.policy", policy)]).unwrap();
        in_job(|| drop((load("a", 1, 1, false), load("b", 1, 1, true))));
        in_job(|| drop(load("b", 1, 1, true)));
        in_job(|| {});
        let outcomes: Vec<_> = capture.reports().iter().map(states).collect();
        assert_eq!(outcomes, [(Committed, vec![Committed, Failed]), (Failed, vec![Failed]), (Committed, vec![])]);
    }
}

#[test]
fn logged_and_handled_errors_fail_nothing_and_are_kept() {
    #[instrument(err)]
    fn parse() -> Result<(), &'static str> {
        Err("bad row")
    }
    let capture = capture();
    in_job(|| {
        info_span!("task", gobblin.task = "a").in_scope(|| {
            assert!(parse().is_err() && parse().is_err());
            error!(error = "by hand");
            (0..30).for_each(|row| warn!(row, password = "hunter2", "skipped"));
        });
    });
    let report = &capture.reports()[0];
    assert_eq!(states(report), (Committed, vec![Committed]));
    let warnings: Vec<_> = report.warnings().collect();
    assert_eq!(warnings[..3], [("bad row", 2), ("by hand", 1), ("skipped row=0 password=***", 1)]);
    assert_eq!((warnings.len(), &serde_json::to_value(report).unwrap()["omitted warnings"]), (20, &12.into()));
}

#[test]
fn every_form_of_err_and_gobblin_error_fails_the_nearest() {
    #[instrument(level = "trace", fields(gobblin.task = "a"), err(Debug, level = "debug"))]
    async fn quiet() -> Result<(), Option<u8>> {
        Err(Some(7))
    }
    let capture = capture();
    in_job(|| {
        futures_util::FutureExt::now_or_never(quiet()).unwrap().unwrap_err();
        info_span!("task", gobblin.task = "b")
            .in_scope(|| info_span!("inner").in_scope(|| info!(gobblin.error = "by event")));
        info_span!("task", gobblin.task = "c", gobblin.error = field::Empty).record("gobblin.error", "by field");
        info!(gobblin.error = "the job's own");
    });
    let report = &capture.reports()[0];
    assert_eq!(
        report.tasks().iter().map(|task| task.error().unwrap()).collect::<Vec<_>>(),
        ["Some(7)", "by event", "by field"]
    );
    assert_eq!(report.error(), Some("the job's own"));
}

#[test]
fn a_panic_fails_what_it_unwinds_through_but_not_a_cleanup_that_it_triggers() {
    struct Cleanup;
    impl Drop for Cleanup {
        fn drop(&mut self) {
            load("cleanup", 1, 0, false).unwrap();
        }
    }
    let capture = capture();
    let job = || {
        let _cleanup = Cleanup;
        info_span!("task", gobblin.task = "a").in_scope(|| panic!("boom"));
    };
    catch_unwind(AssertUnwindSafe(|| in_job(job))).unwrap_err();
    assert_eq!(states(&capture.reports()[0]), (Failed, vec![Failed, Successful]));
}

#[test]
fn a_higher_attempt_replaces_a_failed_one_even_while_its_span_is_held() {
    let capture = capture();
    in_job(|| {
        drop((load("a", 1, 5, true), load("a", 2, 6, true), load("a", 3, 7, false)));
        let held = info_span!("task", gobblin.task = "b");
        held.in_scope(|| info!(gobblin.records = 100, gobblin.error = "lost the link"));
        load("b", 2, 1, false).unwrap();
    });
    let report = &capture.reports()[0];
    assert_eq!((states(report), report.task_count(), report.records()), ((Committed, vec![Committed; 2]), 2, 8));
    assert_eq!(report.tasks().iter().map(|task| task.attempt()).collect::<Vec<_>>(), [3, 2]);
}

#[test]
fn totals_and_outcome_follow_from_the_last_attempts_of_any_workload() {
    for seed in 0..200 {
        let (mut rng, capture) = (fastrand::Rng::with_seed(seed), capture());
        // For each task: its name, last attempt, records, and whether that failed.
        let mut model: Vec<(u8, u32, u64, bool)> = Vec::new();
        in_job(|| {
            for _ in 0..rng.usize(..25) {
                let task = (rng.u8(..4), rng.u32(1..4), rng.u64(..100), rng.u8(..3) == 0);
                drop(load(&task.0.to_string(), task.1, task.2, task.3));
                match model.iter_mut().rfind(|earlier| earlier.0 == task.0 && earlier.3 && earlier.1 < task.1) {
                    Some(earlier) => *earlier = task,
                    None => model.push(task),
                }
            }
        });
        let report = &capture.reports()[0];
        let tasks = report
            .tasks()
            .iter()
            .map(|task| (task.name().parse().unwrap(), task.attempt(), task.records(), task.state() == Failed));
        assert_eq!(tasks.collect::<Vec<_>>(), model, "seed {seed}");
        assert_eq!(report.records(), model.iter().map(|task| task.2).sum::<u64>(), "seed {seed}");
        assert_eq!(report.state() == Failed, model.iter().any(|task| task.3), "seed {seed}");
    }
}

#[test]
fn watermarks_widen_and_fields_become_masked_properties() {
    let capture = capture();
    let url = "postgres://etl:hunter2@db/shop";
    let job = trace_span!(
        "job",
        gobblin.job = "orders",
        url,
        db.password = "x",
        day = field::Empty,
        gobblin.expected_tasks = 2
    );
    job.record("day", 24).in_scope(|| {
        info_span!("task", gobblin.task = "a", shard = 3, gobblin.low_watermark = -5).in_scope(|| {
            info!(gobblin.low_watermark = 2, gobblin.high_watermark = 9u64);
            info!(gobblin.high_watermark = 4);
        });
        info_span!("task", gobblin.task = "b", gobblin.high_watermark = 99, gobblin.error = "failed");
    });
    drop(job);
    let report = &capture.reports()[0];
    assert_eq!(
        (report.low_watermark(), report.high_watermark()),
        (Some(-5), Some(9)),
        "a failed task moves no watermark"
    );
    assert_eq!(
        ["url", "db.password", "day"].map(|key| report.property(key).unwrap()),
        ["postgres://etl:***@db/shop", "***", "24"]
    );
    assert_eq!(report.tasks()[0].property("shard"), Some("3"));
    assert_eq!(serde_json::to_value(report).unwrap()["expected"]["tasks"], 2);
}

#[test]
fn a_name_may_be_recorded_later() {
    let capture = capture();
    info_span!("job", gobblin.job = field::Empty)
        .record("gobblin.job", "late")
        .in_scope(|| load("a", 1, 2, false).unwrap());
    assert_eq!((capture.reports()[0].job_name(), capture.reports()[0].records()), ("late", 2));
}

#[test]
fn misused_fields_warn_once_and_count_nothing() {
    let capture = capture();
    in_job(|| {
        for _ in 0..3 {
            info!(gobblin.rows = 1, gobblin.records = -1);
            info_span!("inner", gobblin.bytes = 5);
        }
    });
    assert_eq!((capture.reports()[0].records(), capture.reports()[0].bytes()), (0, 0));
    let warnings = capture.warnings();
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    assert_has(&warnings[0], "`gobblin.rows` is ignored: `gobblin.*` is reserved");
    assert_has(&warnings[2], "belongs on an event");
}

#[test]
fn work_on_a_pool_joins_the_only_job_and_is_an_orphan_beside_two() {
    let capture = capture();
    let dispatch = capture.dispatch();
    let elsewhere = || {
        let work = || {
            load("a", 1, 3, false).unwrap();
            counter().add_records(1);
        };
        std::thread::scope(|scope| drop(scope.spawn(|| tracing::dispatcher::with_default(dispatch, work))));
    };
    in_job(elsewhere);
    assert_eq!(
        (capture.reports()[0].task_count(), capture.reports()[0].records(), capture.warnings().len()),
        (1, 4, 0)
    );

    in_job(|| in_job(elsewhere));
    assert!(capture.reports()[1..].iter().all(|report| report.records() == 0 && report.task_count() == 0));
    let warnings = capture.warnings();
    assert_has(&warnings[0], "pass the job's span as `parent:`");
    assert_eq!(warnings[1..], ["4 records belonged to no job", "1 task belonged to no job"]);
}

#[tokio::test]
async fn interleaved_futures_keep_their_counts_apart() {
    let capture = capture();
    let count = |records| async move {
        for _ in 0..records {
            tokio::task::yield_now().await;
            info!(gobblin.records = 1);
        }
    };
    let tasks = async {
        tokio::join!(
            count(3).instrument(info_span!("a", gobblin.task = "a")),
            count(5).instrument(info_span!("b", gobblin.task = "b"))
        )
    };
    tasks.instrument(info_span!("job", gobblin.job = "orders")).await;
    assert_eq!(capture.reports()[0].tasks().iter().map(|task| task.records()).collect::<Vec<_>>(), [3, 5]);
}

#[test]
fn a_plain_task_that_outlives_a_handles_job_is_cancelled() {
    let capture = capture();
    let held = gobblin_otel::job("orders").run(|_| anyhow::Ok(info_span!("task", gobblin.task = "a"))).unwrap();
    assert_eq!(states(&capture.reports()[0]), (Failed, vec![Cancelled]));
    drop(held);
    assert_eq!(capture.reports().len(), 1);
}
