//! Much to deliver: long backlogs, a stuck destination beside a healthy one, and many open runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use gobblin_otel::Report;
use tracing_subscriber::prelude::*;

use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, files_under, free_port};

on_each_database!(servers: five_hundred_runs_take_few_round_trips_in_one_journal_or_in_many);

/// Copies the only journal, which has one run, until there are `count`, each with a run of its own.
fn multiply_journal(sandbox: &Sandbox, count: usize) {
    let files = files_under(&sandbox.path("work/journal"));
    let folder = files[0].parent().unwrap();
    for copy in 1..count {
        let copied = folder.with_file_name(format!("{copy}-1"));
        std::fs::create_dir(&copied).unwrap();
        for file in &files {
            let text = std::fs::read_to_string(file).unwrap().replace("job_orders_", &format!("job_orders_{copy}_"));
            std::fs::write(copied.join(file.file_name().unwrap()), text).unwrap();
        }
    }
}

fn five_hundred_runs_take_few_round_trips_in_one_journal_or_in_many(database: &Database) {
    let (sandbox, proxy) = (&database.sandbox, database.proxy());
    sandbox.run(&["sink=none"]).quiet();
    for (journals, runs, stored) in [(1, "runs=500", "501"), (500, "runs=1", "1001")] {
        proxy.cut();
        sandbox.set("shutdown.timeout", "2s").run(&[runs, "sink=none"]).code(0);
        multiply_journal(sandbox, journals);
        proxy.mend();
        proxy.set_delay(Duration::from_millis(20));
        proxy.take_round_trips();
        sandbox.run(&["runs=0", "sink=none"]).quiet();
        let round_trips = proxy.take_round_trips();
        println!("{:?}, {journals} journals: {round_trips} round trips", database.kind);
        assert!(round_trips <= 100, "{round_trips} round trips");
        assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_runs WHERE state = 'COMMITTED'"), [stored]);
        assert!(files_under(&sandbox.path("work/journal")).is_empty());
    }
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_tasks"), ["2002"]);
}

#[test]
fn mail_that_is_down_costs_history_nothing_in_a_small_journal() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = database
        .sandbox
        .set("journal.max.size", "2MB")
        .set("shutdown.timeout", "10s")
        .set("email.host", "127.0.0.1")
        .set("email.smtp.port", free_port().to_string())
        .set("email.from", "etl@example.com")
        .set("email.tos", "oncall@example.com")
        .set("email.alert.enabled", "true");
    // With such names, these tasks fill memory as 200,000 ordinary ones do.
    let name = format!("task={}", "x".repeat(1000));
    let stderr = sandbox.run(&["runs=40", "tasks=1000", "fail=1", &name, "sink=none"]).code(0).stderr;
    assert_has(&stderr, "the mail server 127.0.0.1");
    assert!(!stderr.contains("no room to keep this ending"), "{stderr}");
    assert_eq!(database.select(&["state", "COUNT(*)"], "FROM gobblin_otel_runs GROUP BY state"), ["FAILED|40"]);
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_tasks"), ["40000"]);
}

#[test]
fn ten_thousand_jobs_can_be_open_at_once() {
    let sandbox = Sandbox::new();
    let reports = Arc::new(AtomicUsize::new(0));
    let counted = reports.clone();
    let (layer, monitor) = gobblin_otel::builder()
        .set("work.dir", sandbox.path("work").display())
        .set("job.history.store.enabled", false)
        .set("shutdown.timeout", "60s")
        .sink("count", move |_: &Report| {
            counted.fetch_add(1, Ordering::Relaxed);
            Ok(())
        })
        .build()
        .unwrap();
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        let jobs: Vec<_> = (0..10_000).map(|_| tracing::info_span!("job", gobblin.job = "orders")).collect();
        drop(jobs);
    });
    monitor.shutdown().unwrap();
    assert_eq!(reports.load(Ordering::Relaxed), 10_000);
    assert!(files_under(&sandbox.path("work")).is_empty());
}
