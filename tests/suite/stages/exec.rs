//! Stages and attempts of shell scripts.

use serde_json::Value;

use crate::history::{each, fields};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, eventually, provided};

on_each_database!(a_later_attempt_of_a_stage_replaces_the_workers_that_it_started);

const STAGE: [&str; 5] = ["stage name", "stage state", "retry count", "records", "tasks"];
/// `rows N [ERROR]` counts records, and fails if it is given an error.
const ROWS: &str = "#!/bin/sh\necho reporter:counter:G,records,$1 >&2\n[ -z \"$2\" ] || { echo \"$2\" >&2; exit 1; }\n";

fn prepare(sandbox: &Sandbox) -> Sandbox {
    std::fs::write(sandbox.path("rows"), ROWS).unwrap();
    sandbox.with_path()
}

/// Runs `script` as the job, and returns its stored report.
fn run(sandbox: &Sandbox, script: &str) -> Value {
    prepare(sandbox).gobblin(&["exec", "--job", "orders", "--", "sh", "-c", script]).quiet();
    sandbox.query(&["show", "orders"])
}

fn a_later_attempt_of_a_stage_replaces_the_workers_that_it_started(database: &Database) {
    let script = "
        gobblin exec --stage extract --property table=sales -- sh rows 310
        gobblin exec --stage load -- sh -c 'pipeline role=orphans sink=none watermark=99
            gobblin exec --task eu -- sh rows 200 disk-full'
        gobblin exec --stage load --attempt 2 -- gobblin exec --task eu -- sh rows 300";
    let report = run(&database.sandbox.set("job.records.from", "load"), script);
    assert_eq!(fields(&report, &["job state", "records", "tasks", "high watermark"]), "COMMITTED|300|1|-1");
    assert_eq!(each(&report["stages"], &STAGE), ["extract|COMMITTED|0|310|0", "load|COMMITTED|1|300|1"]);
    assert_eq!(report["stages"][0]["properties"]["table"], "sales");
    let task = &report["task states"][0];
    assert_eq!(fields(task, &["stage name", "task name"]), "load|eu");
    for earlier in [&report["stages"][1]["earlier attempts"], &task["earlier attempts"]] {
        assert_eq!(each(earlier, &["attempt", "host"]), [format!("1|{}", fields(&report, &["host"]))]);
        assert_has(fields(&earlier[0], &["exception"]), "disk-full");
    }
    let started = |value: &Value| value["start time"].as_i64().unwrap();
    assert!(started(&report["stages"][1]) > started(&task["earlier attempts"][0]));
}

#[test]
fn lists_mark_records_that_are_the_sum_of_stages() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let script = "gobblin exec --stage extract -- sh rows 7400; gobblin exec --stage load -- sh rows 4500";
    for (records_from, expected) in [("", "  sum 11,900  "), ("load", "  4,500  ")] {
        run(&sandbox.set("job.records.from", records_from), script);
        assert_has(sandbox.gobblin(&["runs", "--limit", "1"]).code(0).stdout, expected);
        assert_has(sandbox.gobblin(&["jobs"]).code(0).stdout, expected);
    }
}

#[test]
fn an_attempt_replaces_only_the_same_step_and_only_what_came_before_it() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let step = |flags: &str, rows: &str| format!("gobblin exec {flags} -- sh rows {rows}; ");
    for (steps, expected) in [
        ([("--task a", "1 no"), ("--task a --attempt 2", "10"), ("--task b", "100")], "COMMITTED|110"),
        ([("--task a", "1 no"), ("--task a --attempt 2", "10"), ("--task a", "100 no")], "FAILED|110"),
        (
            [("--stage x --task a", "1 no"), ("--stage y --task a --attempt 2", "10"), ("--task a --attempt 2", "100")],
            "FAILED|111",
        ),
        (
            [("--stage x --task a", "1 no"), ("--stage x --task b", "10"), ("--stage x --task a --attempt 2", "100")],
            "COMMITTED|110",
        ),
        (
            [("--stage x --task a", "1 no"), ("--stage x --task b", "10"), ("--stage x --attempt 2", "100")],
            "COMMITTED|100",
        ),
        ([("--stage x", "1 no"), ("--stage x", "10"), ("--stage x --attempt 2", "100")], "COMMITTED|100"),
    ] {
        let script = steps.map(|(flags, rows)| step(flags, rows)).concat() + "true";
        assert_eq!(fields(&run(&sandbox, &script), &["job state", "records"]), expected, "{script}");
    }
}

#[test]
fn attempts_that_the_engine_does_not_number_are_numbered_by_their_order() {
    let script = "export JOB_COMPLETION_INDEX=0 HOSTNAME=load-0
        for ERROR in first second ''; do export ERROR; gobblin exec --stage load -- gobblin exec --task eu -- sh -c 'sh rows 5 $ERROR'; done";
    let report = run(&Database::new(Kind::Sqlite).sandbox, script);
    assert_eq!(fields(&report, &["job state", "records", "workers"]), "COMMITTED|5|2");
    assert_eq!(report["stages"][0]["retry count"], 2);
    for part in [&report["stages"][0], &report["task states"][0]] {
        let earlier = each(&part["earlier attempts"], &["attempt", "exception"]);
        assert!(earlier[0].starts_with("1|") && earlier[0].contains("first"), "{earlier:?}");
        assert!(earlier[1].starts_with("2|") && earlier[1].contains("second"), "{earlier:?}");
    }
}

#[test]
fn a_stages_earlier_attempt_has_its_workers_reason_and_a_tasks_retry_is_not_its_stages() {
    let script = "
        gobblin exec --stage extract -- pipeline role=orphans sink=none fail=1
        gobblin exec --stage extract --attempt 2 -- true
        gobblin exec --stage load --task eu -- sh rows 1 no || gobblin exec --stage load --task eu --attempt 2 -- sh rows 5";
    let report = run(&Database::new(Kind::Sqlite).sandbox, script);
    assert_eq!(each(&report["stages"], &STAGE), ["extract|COMMITTED|1|0|0", "load|COMMITTED|0|5|1"]);
    let reasons = [0, 1].map(|stage| each(&report["stages"][stage]["earlier attempts"], &["exception"]).concat());
    assert_eq!(reasons, ["extract/part-1: disk full", ""]);
    assert_eq!(each(&report["task states"], &["retry count"]), ["1"]);
}

#[test]
fn a_failed_stage_passes_on_no_cursor_of_its_workers() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.set("job.commit.policy", "successful");
    for (status, cursor) in [(0, "200"), (1, "null")] {
        let script = format!(
            "gobblin exec --stage load -- sh -c 'pipeline role=orphans sink=none cursor=200; exit {status}'; true"
        );
        assert_eq!(fields(&run(&sandbox, &script), &["job state", "cursor"]), format!("COMMITTED|{cursor}"));
    }
}

#[test]
fn too_many_stages_among_the_workers_draw_one_warning_and_lose_no_count() {
    let sandbox = prepare(&Database::new(Kind::Sqlite).sandbox);
    let stages: Vec<_> = (0..200).map(|number| format!("{number}:1")).collect();
    let script = format!(
        "pipeline role=orphans sink=none tasks=0 stages={}; gobblin exec --stage last -- sh rows 5",
        stages.join(",")
    );
    let said = sandbox.gobblin(&["exec", "--job", "orders", "--", "sh", "-c", &script]).code(0).stderr;
    assert_eq!(said.matches("200 stages at most").count(), 1, "{said}");
    let report = sandbox.query(&["show", "orders"]);
    assert_eq!((report["stages"].as_array().unwrap().len(), fields(&report, &["records"])), (200, "205".into()));
}

#[test]
fn a_stage_that_is_killed_fails_and_keeps_its_counts() {
    let sandbox = prepare(&Database::new(Kind::Sqlite).sandbox);
    let stage = "echo $PPID; sh rows 7; read line";
    let mut job = sandbox.spawn_gobblin(&[
        "exec",
        "--job",
        "orders",
        "--",
        "sh",
        "-c",
        "gobblin exec --stage load -- sh -c \"$0\"; true",
        stage,
    ]);
    let wrapper: i32 = job.line().parse().unwrap();
    let stages = || {
        each(
            &serde_json::from_str::<Value>(&sandbox.gobblin(&["show", "orders", "--json"]).stdout).ok()?["stages"],
            &STAGE,
        )
        .pop()
    };
    eventually("the stage's count", || (stages()? == "load|RUNNING|0|7|0").then_some(()));
    // SAFETY: the process waits for our input, so the id is still its own.
    unsafe { libc::kill(wrapper, libc::SIGKILL) };
    job.finish();
    assert_eq!(stages().unwrap(), "load|FAILED|0|7|0");
    assert_eq!(sandbox.query(&["show", "orders"])["job state"], "FAILED");
}

#[test]
fn other_statuses_can_count_as_success_and_are_passed_on() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path();
    for (statuses, status, state) in [("0,24", 24, "COMMITTED"), ("0, 24", 23, "FAILED"), ("1", 0, "FAILED")] {
        let flags = [
            "exec",
            "--job",
            "sync",
            "--ok-exit",
            statuses,
            "--property",
            "day=2026-03-01",
            "--property",
            "token=abcdef",
        ];
        sandbox.gobblin(&[&flags[..], &["--", "sh", "-c", &format!("exit {status}")]].concat()).code(status);
        let report = sandbox.query(&["show", "sync"]);
        assert_eq!(report["job state"], state);
        assert_eq!(fields(&report["properties"], &["day", "token"]), "2026-03-01|***");
    }
    for flags in [["--ok-exit", "256"], ["--property", "day"], ["--attempt", "2"], ["--stage", "load"]] {
        assert_has(
            sandbox.gobblin(&[&["exec", "--job", "sync"], &flags[..], &["true"]].concat()).code(2).stderr,
            flags[0],
        );
    }
}

mod slurm {
    use super::*;

    #[test]
    #[ignore = "needs Slurm"]
    fn stages_across_workers_add_up() {
        let database = Database::new(Kind::Postgres);
        let sandbox = database.sandbox.env("SLURM_CONF", provided("TEST_SLURM_CONF")).set("job.records.from", "load");
        let element = "#!/bin/sh
            gobblin exec --stage transform -- sh rows 9$SLURM_ARRAY_TASK_ID
            if [ $SLURM_ARRAY_TASK_ID = 1 ]; then gobblin exec --stage load -- sh rows 40 timed-out; n=2; fi
            gobblin exec --stage load --attempt ${n:-1} -- sh rows 90";
        std::fs::write(sandbox.path("element.sbatch"), element).unwrap();
        let script = "
            gobblin exec --stage extract -- sbatch --wait --array=0-2 --wrap 'gobblin exec --task part-$SLURM_ARRAY_TASK_ID -- sh rows 100'
            sbatch --wait --array=0-2 element.sbatch";
        let report = run(&sandbox, script);
        assert_eq!(fields(&report, &["job state", "records", "tasks"]), "COMMITTED|270|3");
        assert_eq!(
            each(&report["stages"], &STAGE),
            ["extract|COMMITTED|0|300|3", "transform|COMMITTED|0|273|0", "load|COMMITTED|1|270|0"]
        );
        assert_has(report["stages"][2]["earlier attempts"].to_string(), "timed-out");
    }
}

#[test]
fn a_step_that_is_repeated_with_no_number_fails_its_run_and_the_cause_names_the_attempt() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    for (first, second, is_repeat) in
        [("--task eu", "--task eu", true), ("--stage load", "--stage load", true), ("--task eu", "--task us", false)]
    {
        let report = run(&sandbox, &format!("gobblin exec {first} -- false || gobblin exec {second} -- true"));
        assert_eq!(report["job state"], "FAILED");
        let cause = fields(&report, &["exception"]);
        assert_eq!(cause.ends_with("give it a higher `attempt`)"), is_repeat, "{cause}");
    }
}
