//! Servers that are far away, or have few connections. Round trips are counted, and never timed.

use std::time::Duration;

use super::{each, fields};
use crate::support::database::{Database, on_each_database};
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, eventually};

on_each_database!(
    servers: an_empty_job_takes_few_round_trips,
    a_backlog_of_runs_takes_round_trips_by_the_batch,
    a_backlog_of_workers_takes_round_trips_by_the_batch,
    idle_workers_hold_no_connection_and_all_are_in_the_outcome,
    a_run_whose_workers_cannot_be_read_says_so,
);

/// A sandbox whose pipelines leave all in their journals at once, while the link is cut.
fn without_waiting(database: &Database) -> Sandbox {
    database.sandbox.set("shutdown.timeout", "1s")
}

/// Mends the link, and lets an empty job deliver what the journals hold.
fn replay_in_few_round_trips(database: &Database) {
    let proxy = database.proxy();
    proxy.mend();
    proxy.set_delay(Duration::from_millis(20));
    proxy.take_round_trips();

    database.sandbox.run(&["job=next", "tasks=0", "sink=none"]).quiet();
    let round_trips = proxy.take_round_trips();
    println!("{round_trips} round trips");
    assert!(round_trips <= 60, "{round_trips}");
}

fn an_empty_job_takes_few_round_trips(database: &Database) {
    let proxy = database.proxy();
    database.sandbox.run(&["tasks=0"]).quiet();
    proxy.set_delay(Duration::from_millis(100));
    proxy.take_round_trips();

    database.sandbox.run(&["tasks=0"]).quiet();
    let of_pipeline = proxy.take_round_trips();
    // `exec` also asks for the run's workers.
    let resource = "service.version=1.0,deployment.environment.name=prod";
    let sandbox = database.sandbox.with_path().env("OTEL_RESOURCE_ATTRIBUTES", resource);
    let sandbox = sandbox.set("job.partitions.cron", "@daily");
    sandbox.gobblin(&["exec", "--job", "orders", "--partition", "2026-12-01", "--", "true"]).quiet();
    let of_exec = proxy.take_round_trips();

    println!("{of_pipeline} round trips, and {of_exec} under exec");
    assert!(of_pipeline <= 15 && of_exec <= 15);
    assert_eq!(database.select(&["state"], "FROM gobblin_otel_runs"), ["COMMITTED"; 3]);
}

fn a_backlog_of_runs_takes_round_trips_by_the_batch(database: &Database) {
    let proxy = database.proxy();
    database.sandbox.run(&["job=first", "tasks=0"]).quiet();
    proxy.cut();
    without_waiting(database).run(&["runs=500", "sink=none"]).code(0);
    replay_in_few_round_trips(database);
    let totals = ["state", "COUNT(*)", "SUM(records)"];
    assert_eq!(database.select(&totals, "FROM gobblin_otel_runs GROUP BY state"), ["COMMITTED|502|5000"]);
    assert_eq!(database.select(&totals, "FROM gobblin_otel_tasks GROUP BY state"), ["SUCCESSFUL|1000|5000"]);
}

fn a_backlog_of_workers_takes_round_trips_by_the_batch(database: &Database) {
    let proxy = database.proxy();
    database.sandbox.run(&["tasks=0", "handover=handover"]).quiet();
    let handover = std::fs::read_to_string(database.sandbox.path("handover")).unwrap();
    proxy.cut();
    // Each of these runs is a worker, and the second attempts replace the first.
    for script in [["attempt=1", "fail=1"], ["attempt=2", "fail=0"]] {
        let workers = without_waiting(database).env("GOBBLIN_RUN", &handover);
        workers.run(&[&["role=inherited", "runs=100", "share=eu", "sink=none"], &script[..]].concat()).code(0);
    }
    replay_in_few_round_trips(database);
    let run = database.sandbox.query(&["show", "orders"]);
    assert_eq!(fields(&run, &["job state", "workers", "tasks"]), "COMMITTED|100|200");
    assert_eq!(database.select(&["state", "COUNT(*)"], "FROM gobblin_otel_tasks GROUP BY state"), ["SUCCESSFUL|200"]);
}

fn idle_workers_hold_no_connection_and_all_are_in_the_outcome(database: &Database) {
    // 150 unoptimized processes would swamp a small machine. TEST_WORKERS=150 gives them 20 connections.
    let workers: u32 = std::env::var("TEST_WORKERS").map_or(15, |number| number.parse().unwrap());
    let connections = workers * 2 / 15;
    let url = database.url("127.0.0.1", "?sslmode=disable");
    let sandbox = database.account_with_connections(connections).set("job.history.store.url", url);
    let sandbox = sandbox.set("job.heartbeat.interval", "10m");
    sandbox.run(&["job=first", "tasks=0"]).quiet();
    let owner = sandbox.start(&["tasks=0", "handover=handover"]);
    let joined = sandbox.env("GOBBLIN_RUN", std::fs::read_to_string(sandbox.path("handover")).unwrap());
    // With a folder of their own, the owner cannot learn of them from their journals.
    let joined = joined.set("work.dir", sandbox.path("another host"));

    let idle: Vec<_> = (1..workers).map(|_| joined.start(&["role=inherited", "tasks=0", "sink=none"])).collect();
    let stored = || database.select(&["COUNT(*)"], "FROM gobblin_otel_workers");
    eventually("every worker's start", || (stored() == [idle.len().to_string()]).then_some(()));
    eventually("free connections", || (database.proxy().open_connections() < u64::from(connections)).then_some(()));
    joined.run(&["role=inherited", "tasks=1", "fail=1", "sink=none"]).code(0);

    // They all end at once.
    let mut ending = idle;
    for worker in &mut ending {
        worker.release();
    }
    for worker in ending {
        worker.wait().code(0);
    }
    let report = owner.finish().report();
    assert_eq!(
        fields(&report, &["job state", "workers", "tasks", "failed tasks"]),
        format!("FAILED|{workers}|{}|1", workers + 1)
    );
}

fn a_run_whose_workers_cannot_be_read_says_so(database: &Database) {
    let owner = without_waiting(database).start(&["tasks=0", "handover=handover"]);
    let handover = std::fs::read_to_string(database.sandbox.path("handover")).unwrap();
    database.sandbox.env("GOBBLIN_RUN", handover).run(&["role=inherited", "tasks=1", "fail=1", "sink=none"]).code(0);
    database.proxy().cut();
    assert_has(owner.finish().report()["warnings"].to_string(), "lacks its workers");

    database.proxy().mend();
    database.sandbox.gobblin(&["check"]).code(1);
    assert_eq!(each(&database.sandbox.query(&["runs"]), &["job state", "workers"]), ["FAILED|1"]);
}
