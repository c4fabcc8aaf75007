//! A run whose owner has ended is running, and moves no resume point, while a worker may yet fail it.

use crate::history::{each, fields};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::{Running, Sandbox};
use crate::support::{assert_has, eventually};

on_each_database!(the_last_worker_decides_the_run, a_worker_that_dies_on_another_host_decides_it_by_its_silence);

mod in_an_outage {
    use super::*;

    on_each_database!(servers: an_owner_that_could_not_ask_waits_one_deadline_for_late_journals);
}

/// The last run's state, on which all readers must agree, and where the job and its task `part-0` resume.
#[track_caller]
fn standing(database: &Database) -> String {
    let sandbox = &database.sandbox;
    let run = sandbox.query(&["show", "orders"]);
    let (state, id) = (fields(&run, &["job state"]), fields(&run, &["job id"]));
    assert!(each(&sandbox.query(&["runs", "--state", &state]), &["job id"]).contains(&id));
    assert_eq!(sandbox.query(&["jobs"])[0]["last run"]["job state"], state);
    assert_eq!(database.select(&["state"], &format!("FROM gobblin_job_executions WHERE job_id = '{id}'")), [&*state]);

    let mut builder = gobblin_otel::builder().set("work.dir", sandbox.path("work").display());
    for (key, value) in database.settings() {
        builder = builder.set(key, value);
    }
    let points = builder.history().unwrap().resume_points("orders").unwrap();
    let watermark = points.high_watermark("part-0").unwrap().unwrap();
    format!("{state}|{}|{watermark}", points.job_cursor().unwrap().unwrap())
}

/// A waiting run that has reached `point`, and the sandbox of its workers on another host.
fn start_owner(sandbox: &Sandbox, point: u32) -> (Running, Sandbox) {
    let owner =
        sandbox.start(&["tasks=1", &format!("cursor={point}"), &format!("watermark={point}"), "handover=handover"]);
    let handover = std::fs::read_to_string(sandbox.path("handover")).unwrap();
    (owner, sandbox.env("GOBBLIN_RUN", handover).set("work.dir", sandbox.path(&format!("host of {point}"))))
}

/// Ends an owner that has reached `point` while its worker still runs, and returns that worker.
fn outliving_worker(database: &Database, sandbox: &Sandbox, point: u32) -> Running {
    let (owner, workers) = start_owner(sandbox, point);
    let mut settings = workers;
    if let Some(file) = database.sandbox.path("work/history.db").to_str().filter(|_| database.proxy.is_none()) {
        settings = settings.set("job.history.store.url", format!("sqlite:{file}"));
    }
    let worker = settings.start(&["role=orphans", "tasks=0"]);
    eventually("the worker", || {
        let run = sandbox.query(&["show", "orders"]);
        (fields(&run, &["job state", "tasks", "workers"]) == "RUNNING|3|1").then_some(())
    });
    assert_eq!(owner.finish().code(0).report()["job state"], "RUNNING");
    worker
}

fn the_last_worker_decides_the_run(database: &Database) {
    let sandbox = &database.sandbox;
    sandbox.run(&["cursor=1", "watermark=1"]).quiet();
    for (policy, before, point) in [("full", 1, 2), ("successful", 2, 3)] {
        let worker = outliving_worker(database, &sandbox.set("job.commit.policy", policy), point);
        assert_eq!(standing(database), format!("RUNNING|{before}|{before}"));
        assert_has(sandbox.gobblin(&["show", "orders"]).stdout, "Awaiting");
        worker.finish().code(0);
        assert_eq!(standing(database), format!("COMMITTED|{point}|{point}"));
    }
    assert_eq!(database.select(&["total"], "FROM gobblin_otel_totals WHERE kind = 'COMMITTED'"), ["3"]);
}

fn a_worker_that_dies_on_another_host_decides_it_by_its_silence(database: &Database) {
    let sandbox = database.sandbox.set("job.heartbeat.interval", "500ms");
    sandbox.run(&["cursor=1", "watermark=1"]).code(0);
    // A lenient commit moves the point of a task that has succeeded, and not the job's.
    for (policy, point, expected) in [("full", 2, "FAILED|1|1"), ("successful", 3, "COMMITTED|1|3")] {
        outliving_worker(database, &sandbox.set("job.commit.policy", policy), point).kill();
        eventually("its deadline", || (sandbox.query(&["show", "orders"])["job state"] != "RUNNING").then_some(()));
        assert_eq!(standing(database), expected);
        sandbox.gobblin(&["check"]);
        assert_eq!(standing(database), expected);
        assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_runs WHERE state = 'RUNNING'"), ["0"]);
    }
}

fn an_owner_that_could_not_ask_waits_one_deadline_for_late_journals(database: &Database) {
    let hasty = database.sandbox.set("shutdown.timeout", "1s");
    database.sandbox.run(&["cursor=1", "watermark=1"]).quiet();

    database.proxy().cut();
    let (owner, workers) = start_owner(&hasty.set("job.heartbeat.interval", "1h"), 2);
    workers.run(&["role=orphans", "tasks=1", "task=rows", "fail=1"]);
    assert_eq!(owner.finish().report()["job state"], "RUNNING");
    database.proxy().mend();
    database.sandbox.gobblin(&["check"]);
    assert_eq!(standing(database), "RUNNING|1|1");
    workers.gobblin(&["check"]);
    assert_eq!(standing(database), "FAILED|1|1");

    database.proxy().cut();
    start_owner(&hasty.set("job.heartbeat.interval", "200ms"), 3).0.finish();
    database.proxy().mend();
    database.sandbox.gobblin(&["check"]);
    eventually("its deadline", || {
        (database.sandbox.query(&["show", "orders"])["job state"] == "COMMITTED").then_some(())
    });
    assert_eq!(standing(database), "COMMITTED|3|3");
    database.sandbox.gobblin(&["check"]).code(0);
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_runs WHERE state = 'RUNNING'"), ["0"]);
}

#[test]
fn a_run_that_awaits_a_worker_is_not_failed_for_tasks_that_the_worker_has_yet_to_start() {
    let database = Database::new(Kind::Sqlite);
    database.sandbox.run(&["cursor=1", "watermark=1"]).quiet();
    let worker = outliving_worker(&database, &database.sandbox.set("job.required.tasks", "4"), 2);
    assert_eq!(standing(&database), "RUNNING|1|1");
    worker.finish().code(0);
    assert_eq!(standing(&database), "FAILED|1|1");
}
