//! Hosts upgrade one at a time, so programs of the last release share databases and folders with new ones.

use crate::history::{each, fields};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, contents_under, eventually, files_under, released};

on_each_database!(servers: it_goes_on_writing_to_a_migrated_database);

#[test]
#[ignore = "needs the released programs"]
fn it_goes_on_writing_to_a_migrated_sqlite_file() {
    it_goes_on_writing_to_a_migrated_database(&Database::new(Kind::Sqlite));
}

fn it_goes_on_writing_to_a_migrated_database(database: &Database) {
    let sandbox = &database.sandbox;
    released::pipeline(sandbox, &["job=before", "fail=1", "watermark=7"]).finish().quiet();
    let across = released::start(sandbox, &["job=across"]);
    sandbox.run(&["job=new", "tasks=3"]).quiet();
    assert_eq!(database.select(&["MAX(version)"], "FROM gobblin_otel_schema"), ["2"]);
    across.finish().code(0);
    released::pipeline(sandbox, &["job=after"]).finish().quiet();

    // Each version's workers count in a run of the other.
    let handover = sandbox.path("handover");
    let hand_over = format!("handover={}", handover.display());
    let role = || format!("role={}", std::fs::read_to_string(&handover).unwrap());
    let owner = sandbox.start(&["job=new owner", "tasks=0", &hand_over]);
    released::pipeline(sandbox, &[&role(), "fail=1"]).finish().quiet();
    owner.finish().quiet();
    let owner = released::start(sandbox, &["job=old owner", "tasks=0", &hand_over]);
    sandbox.run(&[&role()]).quiet();
    owner.finish().code(0);

    let expected = [
        "old owner|COMMITTED|3|11",
        "new owner|FAILED|3|11",
        "after|COMMITTED|2|10",
        "new|COMMITTED|3|15",
        "across|COMMITTED|3|11",
        "before|FAILED|2|10",
    ];
    let read_by_release = released::gobblin(sandbox, &["runs", "--json"]).finish().code(0).stdout;
    for runs in [sandbox.query(&["runs"]), serde_json::from_str(&read_by_release).unwrap()] {
        assert_eq!(each(&runs, &["job name", "job state", "tasks", "records"]), expected);
    }
    assert_eq!(
        each(&sandbox.query(&["show", "before"])["task states"], &["task state", "high watermark", "exception"]),
        ["SUCCESSFUL|7|", "FAILED|7|disk full"]
    );
    assert_eq!(sandbox.query(&["jobs"]).as_array().unwrap().len(), expected.len());
}

#[test]
#[ignore = "needs the released programs"]
fn it_neither_delivers_nor_prunes_nor_counts_new_journals() {
    let sandbox = Sandbox::new();
    sandbox.set("shutdown.timeout", "1s").run(&["job=new", "tasks=500", "sink=retry"]).code(0);
    let before = contents_under(&sandbox.path("work"));
    assert!(before.len() > 128 << 10);

    let cramped = sandbox.set("journal.max.size", "64KiB");
    assert_eq!(released::pipeline(&cramped, &["job=old"]).finish().quiet().report()["job name"], "old");
    assert_eq!(released::gobblin(&cramped, &["check"]).finish().quiet().stdout, "");
    released::gobblin(&cramped, &["prune", "--stranded"]).finish().quiet();
    assert_eq!(contents_under(&sandbox.path("work")), before);
    assert_eq!(fields(&sandbox.run(&["runs=0"]).quiet().report(), &["job name", "tasks"]), "new|500");
}

#[test]
#[ignore = "needs the released programs"]
fn its_journals_are_delivered_whole_by_either_version() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = &database.sandbox;
    sandbox.run(&["job=new"]).quiet();
    let mut lock = database.sqlite();
    diesel::connection::SimpleConnection::batch_execute(&mut lock, "BEGIN IMMEDIATE").unwrap();
    let hasty = sandbox.set("shutdown.timeout", "1s");
    released::pipeline(&hasty, &["job=ended", "tasks=1500", "sink=retry"]).finish().code(0);
    let killed = released::start(sandbox, &["job=killed", "sink=retry"]);
    let has_last_task = || contents_under(&sandbox.path("work/journal")).contains(r#""records":11,"#);
    eventually("the last counts", || has_last_task().then_some(()));
    killed.kill();
    drop(lock);

    // The new version serves history, and leaves the rest in a form that the release still reads.
    assert_has(sandbox.gobblin(&["check"]).code(1).stdout, "lost: job_killed_");
    let expected = ["ended|COMMITTED|1500|false", "killed|FAILED|3|true"];
    let outcome = ["job name", "job state", "tasks", "lost"];
    assert_eq!(["ended", "killed"].map(|job| fields(&sandbox.query(&["show", job]), &outcome)), expected);
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_tasks"), ["1505"]);
    let reports = released::pipeline(sandbox, &["runs=0"]).finish().quiet().reports();
    assert_eq!(each(&reports.into(), &outcome), expected);
    assert!(files_under(&sandbox.path("work/journal")).is_empty());
}
