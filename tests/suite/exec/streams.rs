//! What becomes of the program's output.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use super::{outcome, read, sandbox, shell, spawn_shell};
use crate::support::{assert_has, eventually};

#[test]
fn merged_streams_keep_their_order_and_their_counters() {
    let program =
        "for n in $(seq 500); do echo out $n; echo err $n >&2; done; printf a; echo reporter:counter:g,records,5 >&2";
    let lines: String = (1..=500).map(|n| format!("out {n}\nerr {n}\n")).collect();
    for redirection in [">log 2>&1", "2>&1 | cat >log", ">>log 2>>log"] {
        let sandbox = sandbox();
        shell(&sandbox, &format!("$WRAP sh -c '{program}' {redirection}")).code(0);
        assert_eq!(read(&sandbox, "log"), format!("{lines}areporter:counter:g,records,5\n"));
        assert_eq!(sandbox.query(&["show", "orders"])["records"], 5);
    }
}

#[test]
fn a_terminal_is_left_to_the_program_and_stderr_is_still_read() {
    let sandbox = sandbox();
    let script = r#"script -qec "$WRAP sh -c 'test -t 0 && test -t 1 && echo no table >&2; exit 3'" /dev/null"#;
    assert_has(shell(&sandbox, script).code(3).stdout, "no table");
    assert_eq!(outcome(&sandbox), "FAILED|no table (sh exited with status 3)");
}

#[test]
fn a_background_child_holds_nothing_up_and_can_write_later() {
    let sandbox = sandbox();
    let child = "until test -e go; do echo tick >&2; sleep 0.01; done; echo late >&2";
    shell(&sandbox, &format!("$WRAP sh -c '({child}) &' >/dev/null 2>log")).code(0);
    assert_eq!(outcome(&sandbox), "COMMITTED|");
    std::fs::write(sandbox.path("go"), "").unwrap();
    eventually("the last line", || read(&sandbox, "log").ends_with("tick\nlate\n").then_some(()));
}

#[test]
fn a_closed_reader_gives_the_program_sigpipe_and_the_run_is_recorded() {
    let sandbox = sandbox();
    assert_eq!(shell(&sandbox, "$WRAP yes 2>&1 | head -1; echo ${PIPESTATUS[0]}").stdout, "y\n141\n");
    assert_has(outcome(&sandbox), "FAILED|yes was killed by SIGPIPE");
}

#[test]
fn a_blocked_reader_holds_up_neither_signals_nor_the_record_and_loses_nothing() {
    let sandbox = sandbox();
    let reader = "{ until test -e go || ! test -d work; do sleep 0.05; done; wc -c; }";
    // This is more than one pipe holds, and less than two do.
    let program = "head -c 100000 /dev/zero >&2; echo >&2; echo reporter:counter:g,records,5 >&2; trap \"exit 0\" TERM; echo $PPID >&3; while sleep 0.05; do :; done";
    let mut running =
        spawn_shell(&sandbox, &format!("mkdir work; exec 3>&1; $WRAP sh -c '{program}' 2>&1 >/dev/null | {reader}"));
    shell(&sandbox, &format!("kill {}", running.line())).code(0);
    eventually("the ending", || sandbox.gobblin(&["runs"]).stdout.contains("COMMITTED").then_some(()));
    assert_eq!(sandbox.query(&["show", "orders"])["records"], 5);
    std::fs::write(sandbox.path("go"), "").unwrap();
    assert_eq!(running.line(), "100030");
}

#[test]
fn a_stderr_that_does_not_block_loses_nothing() {
    let sandbox = sandbox();
    let (reader, writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    let arguments = ["exec", "--job", "orders", "--", "sh", "-c", "seq 300000 >&2"];
    let mut child = sandbox.command("gobblin", &arguments).stderr(OwnedFd::from(writer)).spawn().unwrap();
    assert_eq!(std::io::read_to_string(reader).unwrap().lines().count(), 300_000);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_limit_on_file_size_kills_the_program_as_usual_but_not_the_relay() {
    let sandbox = sandbox();
    shell(&sandbox, "ulimit -f 2000; $WRAP sh -c 'seq 500000 >&2; exit 7' 2>log").code(7);
    assert_has(sandbox.query(&["show", "orders"])["warnings"].to_string(), "output could not be written");
    shell(&sandbox, "ulimit -f 2000; $WRAP seq 500000 >log");
    assert_eq!(outcome(&sandbox), "FAILED|seq was killed by SIGXFSZ");
}

const READING: &str = "gobblin exec --job orders --log-stdout --";

#[test]
fn stdout_that_is_logged_is_passed_on_unchanged_through_each_step() {
    let sandbox = sandbox().env("API_TOKEN", "hunter22");
    let mut random = fastrand::Rng::with_seed(1);
    let mut data = b"reporter:counter:g,records,5\nhunter22\n".to_vec();
    data.extend((0..200_000).map(|_| random.u8(..)));
    std::fs::write(sandbox.path("data"), &data).unwrap();
    shell(&sandbox, &format!("{READING} gobblin exec --task eu --log-stdout -- cat data >copy")).quiet();
    assert!(std::fs::read(sandbox.path("copy")).unwrap() == data);
    assert_eq!(sandbox.query(&["show", "orders"])["records"], 0);
    let log = sandbox.query(&["logs", "orders"]);
    assert_eq!(log["lines"][1]["message"], "***");
    assert!(log["lines"].as_array().unwrap().iter().all(|line| line["task name"] == "eu"));
}

#[test]
fn each_end_of_a_logged_stdout_sees_the_other_close() {
    let sandbox = sandbox();
    assert_eq!(shell(&sandbox, &format!("{READING} yes | head -1; echo ${{PIPESTATUS[0]}}")).stdout, "y\n141\n");
    let program = "sh -c 'exec >&-; until test -e closed; do sleep 0.02; done'";
    for setting in ["", "GOBBLIN_DISABLED=true"] {
        shell(&sandbox, &format!("rm -f closed; {setting} {READING} {program} | {{ cat; touch closed; }}")).code(0);
    }
}

#[test]
fn a_step_that_outlives_its_job_leaves_no_mark_in_either_stream() {
    let sandbox = sandbox();
    let program = "touch begun; until test -e go; do sleep 0.02; done; echo out; echo err >&2";
    let script =
        format!("gobblin exec --task eu --log-stdout -- sh -c '{program}' & until test -e begun; do sleep 0.02; done");
    std::fs::write(sandbox.path("script"), script).unwrap();
    shell(&sandbox.set("shutdown.timeout", "5s"), &format!("{READING} sh script >out 2>err")).code(0);
    std::fs::write(sandbox.path("go"), "").unwrap();
    eventually("the late lines", || (read(&sandbox, "out") + &read(&sandbox, "err")).contains("err\n").then_some(()));
    eventually("the late lines", || (read(&sandbox, "out") == "out\n").then_some(()));
    assert!(!read(&sandbox, "err").contains(|c: char| c.is_control() && c != '\n'));
}
