//! Counters, counting events and adapters.

use std::io::{BufRead, Read, Write};

use futures_util::StreamExt;
use gobblin_otel::testing::capture;
use gobblin_otel::{Counter, Report, job};

fn counted(work: impl FnOnce(Counter)) -> Report {
    let capture = capture();
    job("orders")
        .run(|job| {
            work(job.counter());
            anyhow::Ok(())
        })
        .unwrap();
    capture.reports().remove(0)
}

#[test]
fn threads_that_come_and_go_lose_nothing() {
    let report = counted(|counter| {
        let rejected = counter.named("rejected");
        for _ in 0..20 {
            std::thread::scope(|scope| {
                for _ in 0..8 {
                    scope.spawn(|| (0..1000).for_each(|_| counter.add_record(3)));
                    scope.spawn(|| rejected.add(1));
                }
            });
        }
    });
    assert_eq!((report.records(), report.bytes(), report.counter("rejected")), (160_000, 480_000, 160));
}

#[test]
fn events_count_whatever_the_numbers_type_or_the_level() {
    let report = counted(|_| {
        tracing::trace!(gobblin.records = 1u8, gobblin.bytes = 10usize, gobblin.count.rejected = 2i64);
        tracing::info!(gobblin.records = %2, gobblin.bytes = 5.0, gobblin.count.rejected = 1u128, "with a message");
    });
    assert_eq!((report.records(), report.bytes(), report.counter("rejected")), (3, 15, 3));
}

#[test]
fn sums_saturate_and_counter_names_are_bounded() {
    let report = counted(|counter| {
        (0..2).for_each(|_| counter.add_bytes(u64::MAX));
        (0..250).for_each(|name| counter.named(&name.to_string()).add(1));
    });
    let named = serde_json::to_value(&report).unwrap()["counters"].as_object().unwrap().clone();
    assert_eq!((report.bytes(), named.len()), (u64::MAX, 101));
    assert_eq!(named.values().map(|count| count.as_u64().unwrap()).sum::<u64>(), 250);
}

#[test]
fn adapters_count_only_what_passes() {
    let report = counted(|counter| {
        assert_eq!(counter.wrap(0..100).take(3).sum::<u32>(), 3);
        let mut reader = counter.wrap("ab\ncdef".as_bytes());
        reader.read_line(&mut String::new()).unwrap();
        reader.read_exact(&mut [0; 2]).unwrap();
        let mut room = [0; 4];
        assert!(counter.wrap(&mut room[..]).write_all(b"too long").is_err());
    });
    assert_eq!((report.records(), report.bytes()), (3, 3 + 2 + 4));
}

#[test]
fn async_adapters_count_for_futures_and_tokio() {
    let report = counted(|counter| {
        let work = async {
            assert_eq!(counter.wrap(futures_util::stream::iter(0..4)).count().await, 4);
            futures_util::io::copy(counter.wrap(&[0; 1][..]), &mut counter.wrap(Vec::new())).await?;
            futures_util::io::copy_buf(counter.wrap(&[0; 10][..]), &mut Vec::new()).await?;
            tokio::io::copy(&mut counter.wrap(&[0; 100][..]), &mut counter.wrap(Vec::new())).await?;
            tokio::io::copy_buf(&mut counter.wrap(&[0; 1000][..]), &mut Vec::new()).await
        };
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work).unwrap();
    });
    assert_eq!((report.records(), report.bytes()), (4, 1212));
}

#[test]
fn repeated_events_follow_the_current_span() {
    let capture = gobblin_otel::testing::capture();
    let count = || (0..3).for_each(|_| tracing::info!(gobblin.records = 1, gobblin.bytes = 10_u64));
    tracing::info_span!("job", gobblin.job = "orders").in_scope(|| {
        count();
        let outer = tracing::info_span!("task", gobblin.task = "outer");
        outer.in_scope(|| {
            count();
            tracing::info_span!("task", gobblin.task = tracing::field::Empty).in_scope(|| {
                count();
                tracing::Span::current().record("gobblin.task", "inner");
                count();
                tracing::info!(parent: &outer, gobblin.records = 100);
                tracing::info!(gobblin.records = -1);
            });
            count();
        });
        count();
    });
    let report = &capture.reports()[0];
    let tasks: Vec<_> = report.tasks().iter().map(|task| (task.name(), task.records())).collect();
    assert_eq!((report.records(), report.bytes(), tasks), (118, 180, vec![("outer", 109), ("inner", 3)]));
    assert_eq!(capture.warnings().len(), 1);
}
