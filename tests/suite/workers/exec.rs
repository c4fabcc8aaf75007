//! `gobblin exec`

use std::os::unix::process::ExitStatusExt;

use crate::history::{each, fields};
use crate::support::database::{Database, Kind};
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, eventually, free_port};

fn sandbox() -> Sandbox {
    Database::new(Kind::Sqlite).sandbox.with_path()
}

fn job(script: &str) -> [&str; 7] {
    ["exec", "--job", "orders", "--", "sh", "-c", script]
}

fn outcome(sandbox: &Sandbox) -> String {
    fields(&sandbox.query(&["show", "orders"]), &["job state", "exception"])
}

#[test]
fn streams_and_status_pass_through_and_the_end_of_stderr_is_the_cause() {
    let sandbox = sandbox();
    let mut running = sandbox.spawn_gobblin(&job("cat; seq 100000 >&2; printf 'no such table' >&2; exit 7"));
    running.tell("from stdin");
    let finished = running.finish().code(7);
    assert_eq!((&*finished.stdout, finished.stderr.lines().count()), ("from stdin\n", 100_001));
    let outcome = outcome(&sandbox);
    assert!(
        outcome.starts_with("FAILED|no such table (sh exited with status 7)\n99982\n")
            && outcome.ends_with("100000\nno such table"),
        "{outcome}"
    );
}

#[test]
fn a_signal_reaches_the_child_and_ends_us_as_it_ended_the_child() {
    let sandbox = sandbox();
    let mut running = sandbox.spawn_gobblin(&job("echo ready; exec sleep 600"));
    running.line();
    running.signal(libc::SIGTERM);
    assert_eq!(
        (running.wait().status.signal(), outcome(&sandbox)),
        (Some(libc::SIGTERM), "FAILED|sh was killed by SIGTERM".into())
    );

    let mut running = sandbox.spawn_gobblin(&job("trap 'exit 0' USR1; echo ready; while :; do sleep 0.05; done"));
    running.line();
    running.signal(libc::SIGUSR1);
    running.wait().code(0);
    assert_eq!(outcome(&sandbox), "COMMITTED|");
    sandbox.launch(sandbox.command("nohup", &[&["gobblin"], &job("kill -HUP $$")[..]].concat())).finish().code(0);
}

#[test]
fn a_program_that_cannot_start_fails_its_run() {
    let sandbox = sandbox();
    assert_has(
        sandbox
            .gobblin(&["exec", "--job", "orders", "--", "no-such-program", "--password", "hunter2"])
            .code(127)
            .stderr,
        "cannot run no-such-program",
    );
    assert_has(outcome(&sandbox), "FAILED|cannot run no-such-program");
    assert_eq!(sandbox.query(&["show", "orders"])["properties"]["command"], "no-such-program --password ***");
}

#[test]
fn counter_lines_count_once_and_the_childs_usage_is_kept() {
    let sandbox = sandbox();
    let step = "for counter in records,5 bytes,70 Records,1 rejected,2; do echo reporter:counter:etl,$counter >&2; done; dd if=/dev/zero of=/dev/null bs=200M count=1 2>/dev/null";
    let script = format!("gobblin exec --task load -- sh -c '{step}'; echo reporter:counter:JOB,JOB.x.records,100 >&2");
    sandbox.gobblin(&job(&script)).quiet();
    let run = sandbox.query(&["show", "orders"]);
    assert_eq!(fields(&run, &["records", "bytes", "counters"]), r#"106|70|{"rejected":2}"#);
    assert_eq!(each(&run["task states"], &["task name", "task state", "records"]), ["load|COMMITTED|6"]);
    let of_task = fields(&run["task states"][0]["properties"], &["peak.memory"]).parse::<u64>().unwrap();
    assert!(
        run["peak memory"].as_u64().unwrap().min(of_task) > 200 << 20 && run["cpu time"].as_u64().unwrap() > 0,
        "{run}"
    );
}

#[test]
fn tasks_that_never_report_fail_the_run() {
    let sandbox = sandbox();
    sandbox.gobblin(&["exec", "--job", "orders", "--tasks", "3", "--", "pipeline", "role=orphans"]).quiet();
    assert_eq!(outcome(&sandbox), "FAILED|1 of 3 required tasks never reported");
}

#[test]
fn nothing_on_our_side_stops_the_command() {
    let down = sandbox()
        .set("job.history.store.url", format!("postgres://127.0.0.1:{}/etl", free_port()))
        .set("shutdown.timeout", "500ms");
    assert_eq!(down.gobblin(&job("echo done")).code(0).stdout, "done\n");
    assert_eq!(sandbox().set("disabled", "true").gobblin(&job("echo done$GOBBLIN_RUN")).quiet().stdout, "done\n");
    assert_has(sandbox().gobblin(&["exec", "--task", "a", "--", "true"]).code(0).stderr, "the task is not recorded");
    // What the command leaves behind holds its stderr until the test closes stdin.
    let mut running = sandbox().spawn_gobblin(&job("exec 3<&0; cat <&3 >/dev/null &"));
    eventually("the wrapper's end", || running.has_ended().then_some(()));
    running.finish().code(0);
}
