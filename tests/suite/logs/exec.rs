//! The log of a program beneath `gobblin exec`.

use crate::history::each;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::{assert_has, eventually};

#[cfg(unix)]
on_each_database!(a_progress_bar_is_one_line_and_outlasts_a_kill);

#[test]
fn stderr_is_the_log_and_each_line_is_in_it_once_under_its_own_task() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path();
    let script = r#"
        echo starting >&2; echo not this; echo reporter:counter:etl,records,5 >&2
        gobblin exec --stage load -- sh -c 'echo "WARNING: slow" >&2; gobblin exec --task eu -- sh -c "echo error: no such table >&2"'
        pipeline role=orphans tasks=1 log=reading sink=none
        printf 'done with --password hunter22' >&2"#;
    sandbox.gobblin(&["exec", "--job", "nightly", "--", "sh", "-c", script]).code(0);
    let expected = [
        "INFO|null|null|starting",
        "WARN|load|null|WARNING: slow",
        "ERROR|load|eu|error: no such table",
        "INFO|null|part-0|reading line=0",
        "INFO|null|null|done with --password ***",
    ];
    let lines = |options: &[&str]| {
        each(
            &sandbox.query(&[&["logs", "nightly"], options].concat())["lines"],
            &["level", "stage name", "task name", "message"],
        )
    };
    assert_eq!(lines(&[]), expected);
    assert_eq!(lines(&["--stage", "load"]), expected[1..3]);
    assert_eq!(lines(&["--task", "load/eu"]), expected[2..3]);
    assert_eq!(sandbox.gobblin(&["logs", "nightly", "--follow"]).code(0).stdout.lines().count(), expected.len());
}

#[test]
fn lines_of_parallel_tasks_are_stored_once_and_hide_none_of_the_jobs() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = database.sandbox.with_path();
    let script = r#"
        echo wrote 500 rows >&2
        seq 3 | xargs -P 3 -I @ gobblin exec --task p-@ -- sh -c 'for n in $(seq 300); do echo wrote 500 rows >&2; done'
        gobblin exec --task quiet -- sh -c 'echo finished >&2' 2>quiet.log
        echo finished >&2"#;
    let finished = sandbox.gobblin(&["exec", "--job", "nightly", "--", "sh", "-c", script]).code(0);
    assert_eq!(finished.stderr, "wrote 500 rows\n".repeat(901) + "finished\n");
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_log_lines"), ["903"]);
    let tasks = each(&sandbox.query(&["logs", "nightly"])["lines"], &["task name"]);
    assert_eq!((tasks.len(), tasks.iter().filter(|task| *task == "null").count()), (903, 2));
}

#[test]
fn lines_that_reach_the_job_through_another_program_are_shown_once_too() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path();
    let script = "gobblin exec --stage load -- gobblin exec --task eu -- sh -c 'seq 300 >&2' 2>&1 | cat >&2";
    let finished = sandbox.gobblin(&["exec", "--job", "nightly", "--", "sh", "-c", script]).code(0);
    assert_eq!(finished.stderr, String::from_iter((1..=300).map(|n| format!("{n}\n"))));
    assert_eq!(each(&sandbox.query(&["logs", "nightly"])["lines"], &["task name"]), ["eu"; 300]);
}

#[cfg(unix)]
fn a_progress_bar_is_one_line_and_outlasts_a_kill(database: &Database) {
    let sandbox = database.sandbox.with_path();
    let script = r"printf '\r1 of 2' >&2; read go; printf '\r2 of 2\n\rsent 1\rsent 2' >&2; read go";
    let mut running = sandbox.spawn_gobblin(&["exec", "--job", "nightly", "--", "sh", "-c", script]);
    let wait_for = |expected: &[&str]| {
        eventually("the bar", || {
            let log =
                serde_json::from_str::<serde_json::Value>(&sandbox.gobblin(&["logs", "nightly", "--json"]).stdout);
            (each(&log.ok()?["lines"], &["message"]) == expected).then_some(())
        })
    };
    wait_for(&["1 of 2"]);
    running.tell("");
    wait_for(&["2 of 2", "sent 2"]);
    running.signal(libc::SIGKILL);
    running.finish();
    sandbox.gobblin(&["check"]);
    assert_has(sandbox.gobblin(&["show", "nightly"]).code(0).stdout, "End of the log\n  2 of 2\n  sent 2\n");
    assert_has(sandbox.gobblin(&["logs", "nightly", "--follow"]).code(0).stdout, "sent 2\n");
}
