//! What engines say through the environment, and Hadoop's counters.

use serde_json::{Value, json};

use crate::history::{each, fields};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::Sandbox;
use crate::support::{eventually, provided};

on_each_database!(the_speculative_attempt_that_succeeds_counts_whichever_is_killed);

const MAPPER: &str = "mapreduce_task_attempt_id=attempt_17_0001_m_000003";

#[test]
fn a_rerun_by_the_engine_replaces_the_earlier_attempt() {
    let slurm = "SLURM_ARRAY_JOB_ID=41 SLURM_ARRAY_TASK_ID=3";
    let hadoop = format!("mapreduce_job_id=job_17_0001 {MAPPER}");
    let pod = "HOSTNAME=ingest-3 JOB_COMPLETION_INDEX=3";
    let cases = [
        (slurm.into(), format!("{slurm} SLURM_RESTART_COUNT=1"), "1|slurm|41|3"),
        (format!("{hadoop}_0"), format!("{hadoop}_1"), "1|hadoop|job_17_0001|task_17_0001_m_000003"),
        (pod.into(), pod.into(), "1|kubernetes|ingest|3"),
    ];
    for (first, second, expected) in cases {
        let sandbox = Database::new(Kind::Sqlite).sandbox.with_path();
        let step = "gobblin exec --task load -- sh -c 'echo reporter:counter:G,records,5 >&2; test -e marker'";
        sandbox
            .gobblin(&[
                "exec",
                "--job",
                "orders",
                "--",
                "sh",
                "-c",
                &format!("{first} {step} 2>/dev/null; touch marker; {second} {step} 2>/dev/null"),
            ])
            .quiet();
        let run = sandbox.query(&["show", "orders"]);
        assert_eq!(fields(&run, &["job state", "tasks", "records"]), "COMMITTED|1|5");
        let task = &run["task states"][0];
        assert_eq!(
            format!(
                "{}|{}",
                task["retry count"],
                fields(&task["properties"], &["engine", "engine.job.id", "engine.worker"])
            ),
            expected
        );
    }
}

fn the_speculative_attempt_that_succeeds_counts_whichever_is_killed(database: &Database) {
    let sandbox = &database.sandbox;
    let owner = sandbox.start(&["tasks=0", "handover=handover"]);
    let workers = sandbox.env("GOBBLIN_RUN", std::fs::read_to_string(sandbox.path("handover")).unwrap());
    let hadoop = |task: u32, attempt: u32| {
        workers.env("mapreduce_task_attempt_id", format!("attempt_17_0001_m_00000{task}_{}", attempt - 1))
    };
    let named = |task: u32, attempt: u32| {
        workers.set("worker", task.to_string()).set("attempt", attempt.to_string()).set("speculative", "true")
    };
    let contests = [[hadoop(1, 1), hadoop(1, 2)], [hadoop(2, 2), hadoop(2, 1)], [named(3, 1), named(3, 2)]];
    for ([winner, loser], decided) in contests.into_iter().zip(0..) {
        let winner = winner.start(&["role=orphans", "tasks=1", "task=won", "records=100"]);
        let loser = loser.start(&["role=orphans", "tasks=1", "task=lost", "records=7"]);
        eventually("both", || sandbox.query(&["runs"])[0]["workers"].as_u64().filter(|count| *count >= decided + 2));
        winner.finish().code(0);
        loser.kill();
    }
    // Both succeed, but the second is killed between its two steps.
    for (attempt, task) in [(1, "task=first"), (2, "task=again"), (1, "task=second")] {
        hadoop(4, attempt).run(&["role=orphans", "tasks=1", task, "records=1000"]).code(0);
    }
    for report in [owner.finish().code(0).report(), sandbox.query(&["show", "orders"])] {
        assert_eq!(fields(&report, &["job state", "workers", "records"]), "COMMITTED|5|2304");
        let mut names = each(&report["task states"], &["task name"]);
        names.retain(|name| name != "last");
        assert_eq!(names, ["won-0", "won-0", "won-0", "first-0", "second-0"]);
    }
}

#[test]
fn slurm_jobs_that_inherit_an_arrays_variables_are_shares_of_their_own() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path();
    let script = "export SLURM_ARRAY_JOB_ID=700 SLURM_ARRAY_TASK_ID=3
        SLURM_JOB_ID=801 gobblin exec --task europe -- false
        SLURM_JOB_ID=802 SLURM_RESTART_COUNT=1 gobblin exec --task asia -- true";
    sandbox.gobblin(&["exec", "--job", "orders", "--", "sh", "-c", script]).code(0);
    assert_eq!(fields(&sandbox.query(&["show", "orders"]), &["job state", "tasks"]), "FAILED|2");
}

#[test]
fn a_run_records_the_engines_own_job_id() {
    let report = Sandbox::new().env("SLURM_JOB_ID", "41").run(&[]).quiet().report();
    assert_eq!(each(&json!([report["properties"]]), &["engine", "engine.job.id"]), ["slurm|41"]);
}

#[test]
#[ignore = "needs mrjob"]
fn mrjob_reads_our_hadoop_counters() {
    let (name, attempt) = MAPPER.split_once('=').unwrap();
    let mapper = Sandbox::new().env(name, format!("{attempt}_0"));
    let counters = |sandbox: &Sandbox, script: &[&str]| -> Value {
        let finished = sandbox.run(&[script, &["sink=none", "sleep_ms=150"]].concat()).quiet();
        assert_eq!(finished.stdout, "");
        let parse = "import json, sys, mrjob.parse; print(json.dumps(mrjob.parse.parse_mr_job_stderr(sys.stdin.buffer)['counters'], sort_keys=True))";
        let mut parser = sandbox.launch(sandbox.command(provided("TEST_MRJOB_PYTHON"), &["-c", parse]));
        parser.tell(&finished.stderr);
        serde_json::from_str(&parser.finish().code(0).stdout).unwrap()
    };
    assert_eq!(counters(&Sandbox::new(), &[]), json!({}));
    assert_eq!(counters(&mapper.set("mr.report.metrics.as.counters", "false"), &[]), json!({}));
    assert_eq!(counters(&mapper, &["runs=2"]), json!({ "JOB": { "JOB.orders.bytes": 200, "JOB.orders.records": 20 } }));

    let awkward = "a,b\n".repeat(40);
    let all = counters(
        &mapper.set("mr.include.task.counters", "true"),
        &[&format!("job={awkward}"), &format!("task={awkward}"), "tasks=500"],
    );
    for group in ["JOB", "TASK"] {
        let counters = all[group].as_object().unwrap();
        let sum = |ending| {
            counters
                .iter()
                .filter(|(name, _)| name.ends_with(ending))
                .map(|(_, count)| count.as_u64().unwrap())
                .sum::<u64>()
        };
        assert_eq!((sum(".records"), sum(".bytes")), (2500, 25_000));
        assert!(counters.len() <= 42 && counters.keys().all(|name| name.len() <= 63), "{all}");
    }
}
