//! How workers add to a run, in whatever order things happen.

use serde_json::Value;

use crate::history::{each, fields};
use crate::mail::{ALERT, NONE};
use crate::support::collector::Collector;
use crate::support::database::{Database, Kind, on_each_database, on_file_and_server};
use crate::support::mail::MailServer;
use crate::support::pipeline::{Running, Sandbox};
use crate::support::{assert_has, eventually};

on_each_database!(
    many_workers_lose_nothing,
    a_later_attempt_replaces_an_earlier_whatever_arrives_last,
    a_worker_may_be_stored_before_its_owner,
    a_dead_owner_loses_none_of_its_workers_tasks
);

mod mail {
    use super::*;

    on_each_database!(with_mail: a_killed_worker_fails_the_run_with_one_alert,);
    on_file_and_server!(ignore = "needs mailpit": late_workers_update_the_run_and_a_late_failure_alerts);
}

const OUTCOME: [&str; 4] = ["job state", "tasks", "records", "workers"];
const TASK: [&str; 4] = ["task name", "task state", "retry count", "records"];

/// A waiting run with one task and one record, and the sandbox of its workers.
fn start_owner(sandbox: &Sandbox) -> (Running, Sandbox) {
    let owner = sandbox.start(&["tasks=0", "handover=handover"]);
    (owner, sandbox.env("GOBBLIN_RUN", std::fs::read_to_string(sandbox.path("handover")).unwrap()))
}

fn shown(sandbox: &Sandbox) -> Value {
    sandbox.query(&["show", "orders"])
}

#[track_caller]
fn wait_until(sandbox: &Sandbox, outcome: &str) {
    eventually(outcome, || (each(&sandbox.query(&["runs"]), &OUTCOME) == [outcome]).then_some(()));
}

fn many_workers_lose_nothing(database: &Database) {
    // Among so many processes on few cores, making the tables can outlast a call's deadline.
    database.sandbox.run(&["job=earlier", "tasks=0"]).quiet();
    let script = "seq 200 | xargs -P 16 -I @ pipeline role=orphans task=@ sink=none";
    let command = ["exec", "--job", "orders", "--tasks", "400", "--", "sh", "-c", script];
    let stderr = database.sandbox.with_path().gobblin(&command).code(0).stderr;
    // On a busy machine a worker may wait too long for its turn, which delays its tasks and loses none.
    assert!(stderr.lines().all(|line| line.contains("will be tried again")), "{stderr}");
    let run = shown(&database.sandbox);
    assert_eq!(fields(&run, &OUTCOME), "COMMITTED|400|2000|200");
    assert_eq!(
        each(&run["task states"], &["task id"]).into_iter().collect::<std::collections::HashSet<_>>().len(),
        400
    );
    assert_eq!(
        database.select(&["state", "COUNT(DISTINCT task_id)"], "FROM gobblin_task_executions GROUP BY state"),
        ["COMMITTED|400"]
    );
}

fn a_later_attempt_replaces_an_earlier_whatever_arrives_last(database: &Database) {
    let (owner, workers) = start_owner(&database.sandbox);
    let attempt = |share: &str, number: &str, script: &[&str]| {
        workers
            .set("worker", share)
            .set("attempt", number)
            .run(&[&["role=orphans", "tasks=1", &format!("task={share}")], script].concat())
            .quiet()
    };
    attempt("a", "", &["fail=1", "records=3", "warn=first try"]);
    attempt("a", "2", &["records=7", "warn=second try"]);
    attempt("b", "3", &["records=100"]);
    attempt("b", "2", &["fail=1"]);
    let slow = workers.start(&["role=inherited", "share=c", "tasks=0"]);
    wait_until(&workers, "RUNNING|4|109|3");
    let handover = std::fs::read_to_string(workers.path("handover")).unwrap();
    database
        .sandbox
        .run(&[&format!("role={handover}"), "share=c", "attempt=2", "tasks=1", "task=c", "records=1000"])
        .quiet();
    assert!(slow.finish().quiet().reports().is_empty(), "only the owner reports");

    for report in [owner.finish().quiet().report(), shown(&workers)] {
        assert_eq!(fields(&report, &OUTCOME), "COMMITTED|4|1108|3");
        assert_eq!(
            each(&report["task states"], &TASK),
            ["last|COMMITTED|0|1", "a-0|COMMITTED|1|7", "b-0|COMMITTED|2|100", "c-0|COMMITTED|1|1000"]
        );
        assert_eq!(each(&report["warnings"], &["message"]), ["second try"]);
    }
}

fn a_worker_may_be_stored_before_its_owner(database: &Database) {
    let Some(proxy) = &database.proxy else { return a_worker_with_another_database_says_so(database) };
    proxy.cut();
    let sandbox = database.sandbox.set("shutdown.timeout", "1s");
    let (owner, workers) = start_owner(&sandbox);
    assert_has(owner.finish().code(0).stderr, "lacks its workers");
    proxy.mend();
    workers.set("work.dir", workers.path("elsewhere")).set("shutdown.timeout", "60s").run(&["role=orphans"]).quiet();
    assert_eq!(fields(&shown(&sandbox), &OUTCOME), "RUNNING|2|10|1");
    sandbox.gobblin(&["check"]).code(1);
    assert_eq!(fields(&shown(&sandbox), &OUTCOME), "RUNNING|3|11|1");
}

fn a_worker_with_another_database_says_so(database: &Database) {
    let (owner, workers) = start_owner(&database.sandbox);
    let apart = workers.set("work.dir", workers.path("elsewhere"));
    assert_has(apart.run(&["role=orphans"]).code(0).stderr, "that database is not shared");
    assert_has(
        workers.set("job.history.store.enabled", "false").run(&["role=orphans"]).code(0).stderr,
        "this process keeps no history",
    );
    assert_eq!(
        (apart.query(&["runs"]), fields(&owner.finish().report(), &OUTCOME)),
        (serde_json::json!([]), "COMMITTED|1|1|0".into())
    );
}

fn a_dead_owner_loses_none_of_its_workers_tasks(database: &Database) {
    let (owner, workers) = start_owner(&database.sandbox);
    let worker = workers.start(&["role=orphans"]);
    wait_until(&workers, "RUNNING|4|12|1");
    owner.kill();
    workers.gobblin(&["check"]).code(1);
    let states = || each(&shown(&workers)["task states"], &["task state"]);
    assert_eq!(states(), ["FAILED", "SUCCESSFUL", "SUCCESSFUL", "RUNNING"]);
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_task_executions WHERE state = 'RUNNING'"), ["1"]);
    worker.finish().quiet();
    assert_eq!(
        (states()[3].as_str(), fields(&shown(&workers), &["job state", "lost", "records"])),
        ("SUCCESSFUL", "FAILED|true|12".into())
    );
}

fn a_killed_worker_fails_the_run_with_one_alert(database: &Database) {
    let server = MailServer::start();
    let sandbox = server.alerting(&database.sandbox).set("job.heartbeat.interval", "300ms");
    let (owner, workers) = start_owner(&sandbox);
    let worker = workers.start(&["role=orphans", "sink=none"]);
    wait_until(&workers, "RUNNING|4|12|1");
    worker.kill();
    eventually("its deadline", || (shown(&sandbox)["task states"][3]["task state"] == "FAILED").then_some(()));
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_task_executions WHERE state = 'FAILED'"), ["1"]);
    owner.finish().code(0);
    sandbox.gobblin(&["check"]);
    sandbox.gobblin(&["check"]).code(0);
    for report in [server.only().report(), shown(&sandbox)] {
        assert_eq!(fields(&report, &["job state", "lost", "tasks", "failed tasks", "records"]), "FAILED|false|4|1|12");
        assert_has(report["exception"].as_str().unwrap(), "1 of 4 tasks did not succeed; lost: process");
    }
}

fn late_workers_update_the_run_and_a_late_failure_alerts(database: &Database) {
    let server = MailServer::start();
    let sandbox = server.alerting(&database.sandbox);
    let (owner, workers) = start_owner(&sandbox);
    let mut slow = workers.start(&["role=orphans"]);
    wait_until(&workers, "RUNNING|4|12|1");
    assert_eq!(fields(&owner.finish().quiet().report(), &OUTCOME), "RUNNING|4|12|1");
    slow.tell("100");
    slow.finish().quiet();
    assert_eq!(fields(&shown(&sandbox), &OUTCOME), "COMMITTED|4|112|1");
    sandbox.gobblin(&["check"]).code(0);

    workers.run(&["role=orphans", "fail=1"]).quiet();
    assert_eq!(
        fields(&shown(&sandbox), &["job state", "exception"]),
        "FAILED|1 of 6 tasks did not succeed; part-1: disk full"
    );
    assert_eq!(server.subjects(), [ALERT]);
    sandbox.gobblin(&["check"]).code(0);
    assert_eq!(server.subjects(), NONE);
}

#[test]
fn a_worker_that_dies_after_its_owner_has_ended_fails_the_run_unless_the_policy_allows_it() {
    for (policy, outcome) in [("full", "FAILED|4|12|1"), ("successful", "COMMITTED|4|12|1")] {
        let sandbox =
            Database::new(Kind::Sqlite).sandbox.set("job.heartbeat.interval", "300ms").set("job.commit.policy", policy);
        let (owner, workers) = start_owner(&sandbox);
        let worker = workers.start(&["role=orphans"]);
        wait_until(&workers, "RUNNING|4|12|1");
        owner.finish().quiet();
        worker.kill();
        eventually("its deadline", || (shown(&sandbox)["failed tasks"] == 1).then_some(()));
        let state = outcome.split('|').next().unwrap();
        assert_eq!(each(&sandbox.query(&["runs", "--state", state]), &OUTCOME), [outcome]);
    }
}

#[test]
fn the_owner_finds_at_once_a_worker_that_died_on_its_host() {
    let (owner, workers) = start_owner(&Database::new(Kind::Sqlite).sandbox.set("job.heartbeat.interval", "1h"));
    workers.start(&["role=orphans"]).kill();
    let report = owner.finish().report();
    assert_eq!(fields(&report, &["job state", "workers"]), "FAILED|1");
    assert_has(fields(&report, &["exception"]), "lost: process");
}

#[test]
fn workers_and_child_jobs_are_in_the_owners_trace() {
    let collector = Collector::start();
    let sandbox = collector.sandbox().set("job.history.store.enabled", "true").with_path();
    let script = "pipeline role=orphans task=a; pipeline role=inherited task=b; pipeline job=child task=c; gobblin exec --task shell -- true";
    let inherited = sandbox.env("TRACEPARENT", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    inherited.gobblin(&["exec", "--job", "orders", "--", "sh", "-c", script]).quiet();
    let runs = each(&sandbox.query(&["runs"]), &["job name", "tasks", "trace id"]);
    assert_eq!(runs, ["child|2|0af7651916cd43dd8448eb211c80319c", "orders|5|0af7651916cd43dd8448eb211c80319c"]);
    let telemetry = collector.telemetry();
    assert_eq!(telemetry.span("orders").parent_span_id, 0xb7ad_6b71_6920_3331_u64.to_be_bytes());
    for (span, parent) in [
        ("a-0", "orders"),
        ("orders worker", "orders"),
        ("b-1", "orders worker"),
        ("child", "orders"),
        ("c-0", "child"),
        ("shell", "orders"),
    ] {
        assert_eq!(telemetry.span(span).parent_span_id, telemetry.span(parent).span_id, "{span}");
    }
    assert_eq!(telemetry.series("gobblin.job.duration").len(), 2);
}

#[test]
fn a_malformed_context_is_a_warning_and_the_work_goes_on() {
    let sandbox = Sandbox::new();
    let finished =
        sandbox.env("GOBBLIN_RUN", "1/job_orders_17").env("TRACEPARENT", "00-x").run(&["role=inherited"]).code(0);
    ["GOBBLIN_RUN is ignored", "cut short", "TRACEPARENT is ignored"]
        .iter()
        .for_each(|part| assert_has(&finished.stderr, part));
    assert_eq!(finished.report()["records"], 10);
    assert_has(sandbox.run(&["role=2/a/b/c/d/e"]).code(0).stderr, "comes from a later release");
}
