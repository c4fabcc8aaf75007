//! Which work a process stands for, and how it is known to have ended.

use serde_json::Value;

use crate::history::{each, fields};
use crate::support::database::{Database, Kind};
use crate::support::mail::MailServer;
use crate::support::pipeline::{Finished, Sandbox};
use crate::support::{assert_has, eventually};

const ELEMENT: &str = "export SLURM_JOB_ID=101 SLURM_ARRAY_JOB_ID=100 SLURM_ARRAY_TASK_ID=1";

fn sandbox() -> Sandbox {
    Database::new(Kind::Sqlite).sandbox.with_path()
}

fn exec(sandbox: &Sandbox, script: &str) -> Finished {
    sandbox.gobblin(&["exec", "--job", "orders", "--", "sh", "-c", script])
}

/// The run of a script whose own status is ignored.
fn run_of(script: &str) -> Value {
    let sandbox = sandbox();
    exec(&sandbox, &format!("task() {{ gobblin exec --task \"$@\"; }}\n{script}\ntrue")).code(0);
    sandbox.query(&["show", "orders"])
}

fn tasks(script: &str) -> Vec<String> {
    each(&run_of(script)["task states"], &["task name", "task state", "retry count"])
}

#[test]
fn a_steps_retry_leaves_the_other_steps_of_its_element_alone_and_a_requeue_replaces_them_all() {
    let steps = format!("{ELEMENT}; task extract -- false; task load -- false || GOBBLIN_ATTEMPT=2 task load -- true");
    assert_eq!(tasks(&steps), ["extract|FAILED|0", "load|SUCCESSFUL|1"]);
    assert_eq!(tasks(&format!("{steps}; SLURM_RESTART_COUNT=1 task again -- true")), ["again|COMMITTED|1"]);
}

#[test]
fn a_named_retry_replaces_its_first_attempt_from_a_new_slurm_job() {
    let script =
        "export GOBBLIN_WORKER=eu; SLURM_JOB_ID=1 task eu -- false || SLURM_JOB_ID=2 GOBBLIN_ATTEMPT=2 task eu -- true";
    assert_eq!(tasks(script), ["eu|COMMITTED|1"]);
}

#[test]
fn a_retry_beneath_one_task_leaves_a_failure_beneath_another() {
    let script = "task extract -- sh -c 'gobblin exec --task eu -- false; true'
        task load -- sh -c 'GOBBLIN_ATTEMPT=2 gobblin exec --task eu -- true'";
    assert_has(tasks(script).join(" "), "eu|FAILED|0");
}

#[test]
fn a_retried_step_replaces_the_workers_that_it_started() {
    let script = "task load -- pipeline role=orphans tasks=1 fail=1 end=err ||
        GOBBLIN_ATTEMPT=2 task load -- pipeline role=orphans tasks=1";
    assert_eq!(fields(&run_of(script), &["job state", "tasks", "records"]), "COMMITTED|2|5");
}

#[test]
fn an_attempt_that_can_replace_nothing_says_so() {
    let stderr = exec(&sandbox(), "GOBBLIN_ATTEMPT=2 pipeline role=orphans").code(0).stderr;
    assert_has(stderr, "name the work with GOBBLIN_WORKER");
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn a_worker_with_no_job_fails_the_run_by_its_exit_status() {
    for (ending, status) in [("exit_after=3", 3), ("end=err", 1), ("tasks=0 end=err", 1)] {
        let run = run_of(&format!("pipeline role=orphans {ending}"));
        assert_eq!(
            fields(&run, &["job state", "exception"]),
            format!("FAILED|1 of 1 worker did not succeed; pipeline exited with status {status}")
        );
    }
    assert_eq!(fields(&run_of("pipeline role=orphans exit_after=0"), &["job state", "workers"]), "COMMITTED|1");
    assert_eq!(fields(&run_of("pipeline job=own end=err"), &["job state", "workers"]), "COMMITTED|0");
}

#[test]
fn a_program_that_is_wrapped_as_its_own_job_gives_one_run_and_keeps_its_sinks() {
    let sandbox = sandbox();
    assert_eq!(fields(&exec(&sandbox, "pipeline").quiet().report(), &["job state", "records"]), "COMMITTED|10");
    let runs = sandbox.query(&["runs"]);
    assert_eq!(each(&runs, &["job state", "tasks", "records"]), ["COMMITTED|2|10"]);
    assert_eq!(runs[0]["properties"]["source"], "s3");
}

#[test]
fn a_job_that_submits_its_own_next_run_gets_a_run_each_time() {
    let sandbox = sandbox();
    exec(&sandbox, "gobblin exec --job orders -- true").quiet();
    assert_eq!(each(&sandbox.query(&["runs"]), &["job state", "workers"]), ["COMMITTED|0"; 2]);
}

#[test]
fn a_task_that_counts_nothing_grows_older_and_keeps_its_age_when_it_is_killed() {
    let sandbox = sandbox().set("job.heartbeat.interval", "1h");
    let running = sandbox.start(&["tasks=0", "sink=none"]);
    let age = || sandbox.query(&["show", "orders"])["task states"][0]["duration"].as_u64();
    eventually("the run", || (sandbox.query(&["runs"]) != serde_json::json!([])).then_some(()));
    let seen = eventually("an older task", || age().filter(|&age| age > 1000));
    running.kill();
    sandbox.gobblin(&["check"]).code(1);
    assert!(age().unwrap() >= seen);
}

mod mail {
    use super::*;

    #[test]
    #[ignore = "needs mailpit"]
    fn one_alert_comes_for_a_program_that_is_wrapped_as_its_own_job() {
        let server = MailServer::start();
        let sandbox = server.alerting(&sandbox());
        exec(&sandbox, "pipeline end=err sink=none").code(1);
        assert_has(fields(&server.only().report(), &["exception"]), "cannot publish");

        // The wrapper would not mail, so the program must.
        let stderr =
            exec(&sandbox.set("email.alert.enabled", "false"), "GOBBLIN_EMAIL_ALERT_ENABLED=true pipeline end=err")
                .stderr;
        assert_has(stderr, "gets a second run");
        server.only();
    }
}
