//! A real Slurm with two nodes, and history in PostgreSQL.

use std::collections::BTreeSet;

use crate::history::{each, fields};
use crate::support::collector::Collector;
use crate::support::database::{Database, Kind};
use crate::support::mail::MailServer;
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, project_file, provided};

fn on_slurm(database: &Database) -> Sandbox {
    database.sandbox.with_path().env("SLURM_CONF", provided("TEST_SLURM_CONF"))
}

#[test]
#[ignore = "needs Slurm"]
fn the_example_gives_one_run_and_one_trace_with_the_totals_of_wc() {
    let (database, collector) = (Database::new(Kind::Postgres), Collector::start());
    let sandbox = on_slurm(&database).env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let [script, input] = ["examples/slurm/ingest.sbatch", "internal/gobblin-core/src"]
        .map(|path| project_file(path).display().to_string());
    sandbox.gobblin(&["exec", "--job", "ingest", "--", "sbatch", "--wait", "--array=0-3", &script, &input]).quiet();

    let count = "find $0 -type f | wc -l; find $0 -type f -exec cat {} + | wc -lc";
    let counted = sandbox.launch(sandbox.command("sh", &["-c", count, &input])).finish().stdout;
    let counted: Vec<_> = counted.split_whitespace().collect();
    assert_eq!(
        each(&sandbox.query(&["runs"]), &["job state", "workers", "tasks", "records", "bytes"]),
        [format!("COMMITTED|4|{}", counted.join("|"))]
    );
    let spans = collector.telemetry().spans;
    assert_eq!(
        (spans.len(), spans.iter().map(|span| &span.trace_id).collect::<BTreeSet<_>>().len()),
        (counted[0].parse::<usize>().unwrap() + 5, 1)
    );
}

/// Runs an array of two, whose element 1 does `trouble` first. Returns the tasks and the run.
fn array_with(trouble: &str, server: &MailServer) -> (Vec<String>, serde_json::Value) {
    let database = Database::new(Kind::Postgres);
    let sandbox = server.alerting(&on_slurm(&database));
    let script = format!(
        "#!/bin/sh
        step() {{ gobblin exec --task part-$SLURM_ARRAY_TASK_ID -- sh -c \"echo reporter:counter:G,records,$1 >&2; sleep 1.5; $2\"; }}
        [ $SLURM_ARRAY_TASK_ID = 0 ] || {{ {trouble}; }}
        step 5"
    );
    std::fs::write(sandbox.path("array.sbatch"), script).unwrap();
    sandbox.gobblin(&[
        "exec",
        "--job",
        "orders",
        "--tasks",
        "2",
        "--",
        "sbatch",
        "--wait",
        "--requeue",
        "--array=0-1",
        "array.sbatch",
    ]);
    sandbox.gobblin(&["check"]);
    let run = sandbox.query(&["show", "orders"]);
    let mut tasks = each(&run["task states"], &["task name", "task state", "retry count"]);
    tasks.sort();
    (tasks, run)
}

#[test]
#[ignore = "needs Slurm"]
fn a_killed_worker_fails_its_task_and_the_run() {
    let server = MailServer::start();
    let (tasks, run) = array_with(r"step 3 'kill -9 $PPID'; exit", &server);
    assert_eq!(
        (tasks.join(" "), fields(&run, &["job state", "records"])),
        ("part-0|SUCCESSFUL|0 part-1|FAILED|0".into(), "FAILED|8".into())
    );
    assert_eq!(server.take().len(), 1);
}

#[test]
#[ignore = "needs Slurm"]
fn a_requeued_worker_replaces_its_first_attempt() {
    let server = MailServer::start();
    let (tasks, run) = array_with(
        r#"[ -n "$SLURM_RESTART_COUNT" ] || { step 3 'scontrol requeue ${SLURM_ARRAY_JOB_ID}_1; exec sleep 600'; exit; }"#,
        &server,
    );
    assert_eq!(
        (tasks.join(" "), fields(&run, &["job state", "records"])),
        ("part-0|COMMITTED|0 part-1|COMMITTED|1".into(), "COMMITTED|10".into())
    );
    assert_eq!(server.take().len(), 0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_worker_that_never_starts_fails_the_run() {
    let server = MailServer::start();
    let (tasks, run) = array_with("exit 0", &server);
    assert_eq!(
        (tasks.join(" "), fields(&run, &["job state", "records"])),
        ("part-0|SUCCESSFUL|0".into(), "FAILED|5".into())
    );
    assert_has(server.only().text, "1 of 2 required tasks never reported");
}
