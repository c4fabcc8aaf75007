//! Stages and attempts within one process.

use std::time::Duration;

use gobblin_otel::{EarlierAttempt, State, job, testing};
use tracing::{info, info_span};

use super::{Outcome, count, reach, stages};
use crate::support::assert_has;

fn reasons(attempts: &[EarlierAttempt]) -> Vec<String> {
    attempts.iter().map(|earlier| format!("{} {}", earlier.attempt(), earlier.error().unwrap_or("-"))).collect()
}

fn extract_and_load(fails_first: bool) -> Outcome {
    job("orders").run(|job| {
        job.counter().add_records(1);
        job.stage("extract").run(|_| count(100, if fails_first { Err("no such table") } else { Ok(()) }))?;
        job.stage("load").run(|stage| stage.task("eu").run(|_| count(97, Ok(()))))
    })
}

#[test]
fn a_runs_records_are_the_sum_or_those_of_the_stage_that_is_named() {
    for (from, records) in [("", [198, 101]), ("load", [97, 0]), ("laod", [198, 0])] {
        let capture = testing::capture_with([("job.records.from", from)]).unwrap();
        assert_eq!([false, true].map(extract_and_load), [Ok(()), Err("no such table")]);
        let reports = capture.reports();
        assert_eq!([reports[0].records(), reports[1].records()], records, "from `{from}`");
        assert_eq!(stages(&reports[0]), ["extract|COMMITTED|1|100|0", "load|COMMITTED|1|97|1"]);
        assert_eq!(stages(&reports[1]), ["extract|FAILED|1|100|0"]);
        assert_eq!(capture.warnings().len(), usize::from(from == "laod"), "{:?}", capture.warnings());
        capture.warnings().iter().for_each(|warning| assert_has(warning, "name one of extract, load"));
    }
}

#[test]
fn a_later_attempt_replaces_a_stage_with_its_tasks_and_keeps_the_reasons() {
    let capture = testing::capture();
    let _ = job("orders").run(|job| {
        job.stage("extract").run(|stage| stage.task("eu").run(|_| count(7, Ok(()))))?;
        let load = |attempt, outcome| {
            job.stage("load").attempt(attempt).run(|stage| {
                stage.counter().add_records(1);
                stage.task("us").run(|task| reach(task, 100 / i64::from(attempt)))?;
                std::thread::sleep(Duration::from_millis(20));
                stage.task("eu").run(|_| count(100 + 100 * u64::from(attempt), outcome))
            })
        };
        load(1, Err("timed out")).or_else(|_| load(2, Ok(())))
    });
    let report = &capture.reports()[0];
    assert_eq!((report.state(), report.records(), report.high_watermark()), (State::Committed, 308, Some(50)));
    assert_eq!(stages(report), ["extract|COMMITTED|1|7|1", "load|COMMITTED|2|301|2"]);
    let earlier = report.stages()[1].earlier_attempts();
    assert_eq!(reasons(&earlier), ["1 timed out"]);
    assert!(earlier[0].duration() >= Duration::from_millis(20) && earlier[0].host() == report.host());
    let tasks: Vec<_> = report
        .tasks()
        .iter()
        .map(|task| (task.stage_name(), task.name(), reasons(&task.earlier_attempts()).join("")))
        .collect();
    assert_eq!(
        tasks,
        [
            (Some("extract"), "eu", "".into()),
            (Some("load"), "us", "".into()),
            (Some("load"), "eu", "1 timed out".into())
        ]
    );
}

#[test]
fn a_task_keeps_its_last_ten_attempts_and_replaces_none_in_another_stage() {
    let capture = testing::capture();
    let _ = job("orders").run(|job| {
        let _ = job.stage("extract").run(|stage| stage.task("eu").run(|_| count(1, Err("gone"))).or(Outcome::Ok(())));
        job.stage("load").run(|stage| {
            for attempt in 2..14 {
                let _ = stage.task("eu").attempt(attempt).run(|_| Err::<(), _>(format!("try {attempt}")));
            }
            stage.task("eu").attempt(14).run(|_| count(5, Ok(())))
        })
    });
    let report = &capture.reports()[0];
    assert_eq!(report.error(), Some("1 of 2 tasks did not succeed; extract/eu: gone"));
    assert_eq!(stages(report), ["extract|FAILED|1|1|1", "load|SUCCESSFUL|1|5|1"]);
    let expected: Vec<_> = (4..14).map(|attempt| format!("{attempt} try {attempt}")).collect();
    assert_eq!(reasons(&report.tasks()[1].earlier_attempts()), expected);
}

#[test]
fn a_stage_fails_its_run_as_a_task_does() {
    for (policy, has_good_stage, error) in [
        ("full", true, Some("1 of 2 stages did not succeed; load: refused")),
        ("successful", true, None),
        ("successful", false, Some("1 of 1 stage did not succeed; load: refused")),
    ] {
        let capture = testing::capture_with([("job.commit.policy", policy)]).unwrap();
        info_span!("job", gobblin.job = "orders").in_scope(|| {
            if has_good_stage {
                info_span!("stage", gobblin.stage = "extract", gobblin.cursor = "page-1");
            }
            info_span!("stage", gobblin.stage = "load", gobblin.cursor = "page-2")
                .in_scope(|| info!(gobblin.error = "refused"));
        });
        let report = &capture.reports()[0];
        assert_eq!(report.error(), error);
        assert_eq!(
            report.cursor().as_deref(),
            (policy == "full").then_some("page-1"),
            "a commit would skip what was not loaded"
        );
    }
}

#[test]
fn entries_of_one_stage_add_up_and_work_with_no_span_joins_the_only_one_that_runs() {
    let capture = testing::capture_with([("job.adopt.orphans", true)]).unwrap();
    let on_a_bare_thread = |records| {
        let work = || tracing::dispatcher::with_default(capture.dispatch(), || count(records, Ok(())));
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    };
    let _ = job("orders").run(|job| {
        for _ in 0..3 {
            job.stage(" extract ").run(|_| on_a_bare_thread(10))?;
            job.stage("load").run(|_| on_a_bare_thread(9))?;
        }
        job.stage("extract").run(|_| job.stage("load").run(|_| on_a_bare_thread(1000)))
    });
    let report = &capture.reports()[0];
    assert_eq!(stages(report), ["extract|COMMITTED|1|30|0", "load|COMMITTED|1|27|0"]);
    assert_eq!((report.records(), capture.warnings()), (1057, Vec::new()));
}

#[test]
fn a_stage_that_cannot_be_one_counts_as_a_task_with_one_warning() {
    let capture = testing::capture();
    let stage = |name: &str| info_span!("stage", gobblin.stage = name);
    info_span!("job", gobblin.job = "orders").in_scope(|| {
        for number in 0..203 {
            stage(&number.to_string()).in_scope(|| info!(gobblin.records = 1));
        }
        stage("0").in_scope(|| (0..2).for_each(|_| stage("inner").in_scope(|| info!(gobblin.records = 10))));
    });
    let report = &capture.reports()[0];
    assert_eq!((report.stages().len(), report.task_count(), report.records()), (200, 5, 223));
    assert_eq!(stages(report)[0], "0|COMMITTED|1|21|2");
    let [many, nested] = &capture.warnings()[..] else { panic!("{:?}", capture.warnings()) };
    assert_has(many, "200 stages at most, so `200`");
    assert_has(nested, "the stage `inner` counts as a task of the stage `0`");
}

#[test]
fn an_attempt_that_is_still_open_gives_way_to_the_next() {
    let capture = testing::capture();
    info_span!("job", gobblin.job = "orders").in_scope(|| {
        let first = info_span!("stage", gobblin.stage = "load");
        let hung = info_span!(parent: &first, "task", gobblin.task = "eu");
        hung.in_scope(|| info!(gobblin.records = 200));
        info_span!("stage", gobblin.stage = "load", gobblin.attempt = 2).in_scope(|| info!(gobblin.records = 300));
        info_span!(parent: &first, "task", gobblin.task = "late");
    });
    let report = &capture.reports()[0];
    assert_eq!((stages(report), report.task_count()), (vec!["load|COMMITTED|2|300|0".into()], 0));
    assert_eq!(reasons(&report.stages()[0].earlier_attempts()), ["1 replaced by attempt 2"]);
    assert_has(capture.warnings().concat(), "task `late` started after a later attempt replaced its stage");
}

#[tokio::test]
async fn async_stages_run_side_by_side_and_a_dropped_one_is_cancelled() {
    let capture = testing::capture();
    let run = job("orders").run_async(|job| async move {
        let counting = |name, records| {
            job.stage(name).run_async(move |stage| async move {
                tokio::task::yield_now().await;
                stage.task("eu").run_async(|_| async move { count(records, Ok(())) }).await
            })
        };
        tokio::try_join!(counting("extract", 5), counting("load", 4))?;
        let hung = job.stage("publish").run_async(|_| std::future::pending::<Outcome>());
        assert!(tokio::time::timeout(Duration::from_millis(1), hung).await.is_err());
        Outcome::Ok(())
    });
    run.await.unwrap();
    let report = &capture.reports()[0];
    assert_eq!(stages(report), ["extract|SUCCESSFUL|1|5|1", "load|SUCCESSFUL|1|4|1", "publish|CANCELLED|1|0|0"]);
    assert_eq!(report.state(), State::Failed);
}

#[test]
fn handles_say_all_that_fields_can() {
    let capture = testing::capture();
    let _ = job("orders").backfill(true).run(|job| {
        job.set_expected_tasks(1);
        job.set_expected_records(10);
        job.set_expected_bytes(20);
        job.set_property("api_key", "k-123456");
        job.set_cursor("first");
        job.stage("load").property("table", "sales").run(|stage| {
            stage.set_property("rows", 3);
            stage.set_cursor("https://api.example.com/?token=abcdef123456");
            stage.task("eu").run(|task| {
                task.set_low_watermark(3);
                [9, 8].into_iter().for_each(|watermark| task.set_high_watermark(watermark));
                ["b", "a"].into_iter().for_each(|cursor| task.set_cursor(cursor));
                Outcome::Ok(())
            })
        })
    });
    let report = &capture.reports()[0];
    assert_eq!([report.expected_tasks(), report.expected_records(), report.expected_bytes()], [1, 10, 20].map(Some));
    assert_eq!((report.is_backfill(), report.property("api_key")), (true, Some("***")));
    assert_eq!(report.cursor().as_deref(), Some("https://api.example.com/?token=***"));
    assert!(!format!("{report:?}").contains("abcdef"));
    assert_eq!(Vec::from_iter(report.stages()[0].properties()), [("rows", "3"), ("table", "sales")]);
    let task = &report.tasks()[0];
    assert_eq!((task.low_watermark(), task.high_watermark(), task.cursor()), (Some(3), Some(9), Some("a".into())));
}

#[test]
fn a_retry_with_no_number_stays_a_failure_whose_cause_names_the_attempt() {
    let capture = testing::capture();
    for outcomes in [[Err("refused"), Ok(())], [Ok(()), Err("refused")]] {
        let _ = job("tasks").run(|job| {
            for outcome in &outcomes {
                let _ = job.task("eu").run(|_| *outcome);
            }
            count(0, Ok(()))
        });
        let _ = job("stages").run(|job| {
            for outcome in &outcomes {
                let _ = job.stage("load").run(|_| *outcome);
            }
            count(0, Ok(()))
        });
    }
    let advice = "of the same name has succeeded since; if that was a retry, give it a higher `attempt`";
    assert_eq!(
        Vec::from_iter(capture.reports().iter().map(|report| report.error().unwrap().to_owned())),
        [
            format!("1 of 2 tasks did not succeed; eu: refused (a task {advice})"),
            format!("1 of 1 stage did not succeed; load: refused (a stage {advice})"),
            "1 of 2 tasks did not succeed; eu: refused".into(),
            "1 of 1 stage did not succeed; load: refused".into(),
        ]
    );
}
