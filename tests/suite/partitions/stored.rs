//! What is known of a partition is true however its runs are stored, and outlasts them.

use gobblin_core::model::JobId;
use gobblin_core::settings::{Settings, Sources};
use gobblin_history::{Address, Store};

use super::load;
use crate::history::each;
use crate::support::database::{Database, on_each_database, on_file_and_server};
use crate::support::eventually;

on_each_database!(reruns_and_pruning_leave_each_partition_true);
on_file_and_server!(a_deadline_and_a_late_worker_change_a_partition);

/// The state of the partition's latest run, and whether any has committed it.
fn standing(database: &Database, name: &str) -> String {
    let mut code = Vec::from_iter(database.settings().into_iter().map(|(key, value)| (key.to_owned(), value)));
    code.push(("work.dir".into(), database.sandbox.path("work").display().to_string()));
    let settings = Settings::load(&Sources { code, ..Sources::default() }, gobblin_otel::internal::features()).unwrap();
    let found = Store::reader(Address::of(&settings)).partition(&JobId::from("orders"), name).unwrap();
    found.map_or("none".into(), |it| format!("{}|{}|{}", it.state, it.is_lost, it.committed_run_id.is_some()))
}

fn reruns_and_pruning_leave_each_partition_true(database: &Database) {
    let sandbox = &database.sandbox;
    // This run starts before the next of its partition, and ends after it.
    let flags = ["exec", "--job", "orders", "--partition", "2026-12-01", "--", "sh", "-c", "echo; read line; exit 1"];
    let mut overtaken = sandbox.with_path().spawn_gobblin(&flags);
    overtaken.line();
    eventually("its start", || (standing(database, "2026-12-01") == "RUNNING|false|false").then_some(()));
    load(sandbox, "2026-12-01", "true").quiet();
    overtaken.finish().code(1);
    for (partition, program) in [("2026-12-02", "true"), ("2026-12-02", "false"), ("2026-12-02T04", "false")] {
        load(sandbox, partition, program);
    }
    load(sandbox, "zürich's", "true").quiet();

    let names = ["2026-12-01", "2026-12-02", "2026-12-02T04", "zürich's", "2026-12-03"];
    let expected = ["COMMITTED|false|true", "FAILED|false|true", "FAILED|false|false", "COMMITTED|false|true", "none"];
    assert_eq!(names.map(|name| standing(database, name)), expected);
    let runs = |flags: &[&str]| each(&sandbox.query(&[&["runs"], flags].concat()), &["partition"]);
    assert_eq!(runs(&["--partition", "2026-12-02"]), ["2026-12-02T04", "2026-12-02", "2026-12-02"]);
    assert_eq!(runs(&["orders", "--partition", "2026-12", "--state", "committed"]), ["2026-12-02", "2026-12-01"]);
    assert_eq!(runs(&["orders", "--partition", "zürich's"]), ["zürich's"]);
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_runs WHERE partition_name = '2026-12-01'"), ["2"]);

    sandbox.gobblin(&["resolve", "orders"]);
    database.move_runs_back(7_200_000);
    database.execute("UPDATE gobblin_otel_partitions SET order_key = order_key - 7200000000000");
    sandbox.gobblin(&["prune", "--older-than", "1h"]).code(0);
    assert_eq!(runs(&[]), ["zürich's"]);
    assert_eq!(names.map(|name| standing(database, name)), expected);
    load(sandbox, "2026-12-01", "false").code(1);
    assert_eq!(standing(database, "2026-12-01"), "FAILED|false|true");
}

fn a_deadline_and_a_late_worker_change_a_partition(database: &Database) {
    let sandbox = database.sandbox.with_path();
    let flags = ["exec", "--job", "orders", "--partition", "a", "--", "sh", "-c", "echo $GOBBLIN_RUN"];
    let handover = sandbox.gobblin(&flags).quiet().stdout;
    assert_eq!(standing(database, "a"), "COMMITTED|false|true");
    let worker = sandbox.env("GOBBLIN_RUN", handover.trim()).start(&["role=orphans", "tasks=0"]);
    eventually("the worker", || (standing(database, "a") == "RUNNING|false|false").then_some(()));
    worker.kill();
    database.execute("UPDATE gobblin_otel_runs SET deadline_ms = 1; UPDATE gobblin_otel_workers SET deadline_ms = 1");
    assert_eq!(standing(database, "a"), "FAILED|false|false");
    // Under a lenient policy, the same silence commits the run.
    database.execute("UPDATE gobblin_otel_runs SET deadline_state = 'COMMITTED'");
    assert_eq!(standing(database, "a"), "COMMITTED|false|true");
    sandbox.gobblin(&["check"]);
    assert_eq!(standing(database, "a"), "FAILED|false|false");

    let doomed = sandbox.start(&["partition=b"]);
    eventually("its start", || (standing(database, "b") == "RUNNING|false|false").then_some(()));
    doomed.kill();
    database.execute("UPDATE gobblin_otel_runs SET deadline_ms = 1 WHERE state = 'RUNNING'");
    assert_eq!(standing(database, "b"), "FAILED|true|false");
    sandbox.gobblin(&["check"]);
    assert_eq!(standing(database, "b"), "FAILED|true|false");
    sandbox.run(&["partition=b"]).quiet();
    assert_eq!(standing(database, "b"), "COMMITTED|false|true");
}
