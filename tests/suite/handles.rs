//! Jobs and tasks from handles.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Context;
use futures_util::FutureExt;
use gobblin_otel::State::{Cancelled, Committed, Failed};
use gobblin_otel::testing::capture;
use gobblin_otel::{Counter, Job, NamedCounter, Task, counter, job};
use rayon::prelude::*;

use crate::support::assert_has;

const _: () = {
    const fn is_shareable<T: Clone + Send + Sync + 'static>() {}
    is_shareable::<(Job, Task, Counter, NamedCounter)>();
};

#[test]
fn the_result_passes_through_and_an_error_keeps_its_chain() {
    let capture = capture();
    assert_eq!(job("a").property("day", 24).run(|_| anyhow::Ok(7)).unwrap(), 7);
    let error = job("b").run(|_| "x".parse::<u8>().context("cannot parse")).unwrap_err();
    assert!(error.is::<std::num::ParseIntError>());
    let reports = capture.reports();
    assert_eq!((reports[0].state(), reports[0].property("day")), (Committed, Some("24")));
    assert_eq!((reports[1].state(), reports[1].error()), (Failed, Some("cannot parse: invalid digit found in string")));
}

#[test]
fn tasks_on_rayon_are_exact() {
    let capture = capture();
    let count = |part| {
        (0..part).for_each(|_| counter().add_record(2));
        anyhow::Ok(())
    };
    job("orders").run(|job| (0..500).into_par_iter().try_for_each(|part| job.task(part).run(|_| count(part)))).unwrap();
    let report = &capture.reports()[0];
    assert_eq!((report.task_count(), report.records(), report.bytes()), (500, 124_750, 249_500));
    assert!(report.tasks().iter().all(|task| task.records().to_string() == task.name()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn spawned_tasks_are_exact() {
    let capture = capture();
    let count = |task: Task| async move {
        for _ in 0..10 {
            tokio::task::yield_now().await;
            task.counter().add_records(1);
            tracing::info!(gobblin.bytes = 3);
        }
        anyhow::Ok(())
    };
    let run = job("orders").run_async(move |job| async move {
        let tasks: tokio::task::JoinSet<_> = (0..50).map(|part| job.task(part).run_async(count)).collect();
        tasks.join_all().await.into_iter().collect::<anyhow::Result<()>>()
    });
    tokio::spawn(run).await.unwrap().unwrap();
    let report = &capture.reports()[0];
    assert_eq!((report.state(), report.task_count(), report.records(), report.bytes()), (Committed, 50, 500, 1500));
}

#[test]
fn a_dropped_future_is_cancelled_whether_polled_or_not() {
    let capture = capture();
    let run = job("orders").run_async(|job| async move {
        let _never_polled = job.task("b").run_async(|_| pending::<anyhow::Result<()>>());
        job.task("a").run_async(|_| pending::<anyhow::Result<()>>()).await
    });
    assert!(run.now_or_never().is_none());
    let report = &capture.reports()[0];
    assert_eq!((report.state(), report.error()), (Cancelled, Some("its future was dropped before it finished")));
    assert_eq!(
        report.tasks().iter().map(|task| (task.name(), task.state())).collect::<Vec<_>>(),
        [("a", Cancelled), ("b", Cancelled)]
    );
}

#[test]
fn a_panic_fails_the_run_and_goes_on() {
    let capture = capture();
    let in_closure = || job("a").run(|job| job.task("t").run(|_| -> anyhow::Result<()> { panic!("boom") }));
    let in_future = || job("b").run_async(|_| async { anyhow::Ok(None::<u8>.context("bang").unwrap()) }).now_or_never();
    assert_eq!(catch_unwind(AssertUnwindSafe(in_closure)).unwrap_err().downcast_ref(), Some(&"boom"));
    catch_unwind(AssertUnwindSafe(in_future)).unwrap_err();
    let reports = capture.reports();
    assert_eq!((reports[0].state(), reports[1].state()), (Failed, Failed));
    assert_has(reports[0].tasks()[0].error().unwrap(), "boom");
    assert_has(reports[1].error().unwrap(), "bang");
}

#[test]
fn a_kept_handle_does_not_hold_the_run_open_and_its_work_is_late() {
    let capture = capture();
    let kept = job("orders").run(|job| anyhow::Ok(job.clone())).unwrap();
    assert_eq!(kept.id().as_deref(), Some(capture.reports()[0].job_id()));
    kept.counter().add_record(4);
    kept.task("a")
        .run(|task| {
            task.counter().add_record(6);
            anyhow::Ok(())
        })
        .unwrap();
    assert_eq!(capture.reports()[0].records(), 0);
    let late = [
        "2 records came after the end of their task or job",
        "10 bytes came after the end of their task or job",
        "1 task started after the end of their job",
    ];
    assert_eq!(capture.warnings()[2..], late);
}

#[test]
fn without_a_monitor_closures_still_run() {
    let outcome = job("orders").run(|job| {
        job.task("a").run(|task| {
            task.counter().named("rejected").add(1);
            counter().add_record(1);
            anyhow::Ok((job.id(), task.id(), 7))
        })
    });
    assert_eq!(outcome.unwrap(), (None, None, 7));
}
