//! The lines that a program appends to `GOBBLIN_REPORT`.

use serde_json::Value;

use super::{outcome, sandbox, shell, spawn_shell};
use crate::history::{each, fields};
use crate::support::pipeline::{Finished, Sandbox};
use crate::support::{assert_has, code_blocks, eventually};

const APPEND: &str = r#"sh -c 'cat >>"$GOBBLIN_REPORT"'"#;

fn report_lines(sandbox: &Sandbox, lines: impl AsRef<[u8]>) -> Finished {
    std::fs::write(sandbox.path("lines"), lines).unwrap();
    shell(sandbox, &format!("$WRAP {APPEND} <lines")).code(0)
}

fn last_run(sandbox: &Sandbox) -> Value {
    sandbox.query(&["show", "orders"])
}

fn cursor(sandbox: &Sandbox, options: &[&str]) -> String {
    sandbox.gobblin(&[&["cursor", "orders"], options].concat()).code(0).stdout
}

#[test]
fn the_lines_of_the_docs_give_their_run_however_they_are_saved() {
    let lines = code_blocks("docs/exec.md", "json").remove(0);
    let from_windows = format!("\u{feff}{}", lines.trim_end().replace('\n', "\r\n\r\n"));
    for lines in [lines, from_windows] {
        let sandbox = sandbox();
        report_lines(&sandbox, lines).quiet();
        let run = last_run(&sandbox);
        assert_eq!(fields(&run, &["job state", "records", "bytes", "counters"]), r#"FAILED|700|81920|{"rejected":3}"#);
        let tasks = each(&run["task states"], &["task name", "task state", "records", "cursor", "exception"]);
        assert_eq!(tasks, ["eu|FAILED|200|page-7|no answer in 30 s", "us|SUCCESSFUL|0|null|"]);
        assert_eq!(fields(&run["task states"][1], &["start time", "duration"]), "1798233901822|1200");
        assert_eq!(run["properties"]["source"], "s3");
        assert_eq!([cursor(&sandbox, &[]), cursor(&sandbox, &["--task", "eu"])], ["page-9\n", ""]);
    }
}

#[test]
fn stages_attempts_and_ids_do_as_they_do_for_handles() {
    let sandbox = sandbox();
    let lines = r#"
        {"stage":"extract","records":10}
        {"stage":"extract","task":"eu","state":"failed","error":"password=hunter22","records":1}
        {"stage":"extract","task":"eu","attempt":2,"records":2}
        {"stage":"extract","task":"eu","attempt":3,"records":3,"high_watermark":30}
        {"stage":"extract","task":"eu","state":"successful"}
        {"stage":"load","state":"running"}
        {"stage":"load","task":"eu","records":100}
        {"stage":"load","attempt":2,"state":"running"}
        {"stage":"load","task":"eu","id":"a","records":4}
        {"stage":"load","task":"eu","id":"b","records":5,"state":"successful","cursor":"first"}
        {"stage":"load","task":"eu","id":"a","state":"successful","cursor":"second"}
        {"stage":"load","state":"successful","cursor":"all"}
        {"stage":"prepare","state":"successful","start":1600000000000,"duration":1200}"#;
    report_lines(&sandbox, lines).quiet();
    let run = last_run(&sandbox);
    assert_eq!(fields(&run, &["job state", "records"]), "COMMITTED|22");
    assert_eq!(each(&run["stages"], &["stage name", "records", "tasks"]), ["prepare|0|0", "extract|13|1", "load|9|2"]);
    assert_eq!(fields(&run["stages"][0], &["start time", "duration"]), "1600000000000|1200");
    let earlier = each(&run["task states"][0]["earlier attempts"], &["exception"]);
    assert_eq!(earlier, ["password=***", "replaced by attempt 3"]);
    assert_eq!(cursor(&sandbox, &[]), "all\n");
    assert_eq!(cursor(&sandbox, &["--task", "eu", "--stage", "load"]), "second\n");
    assert_eq!(cursor(&sandbox, &["--task", "eu", "--watermark"]), "30\n");
    assert_eq!(cursor(&sandbox, &["--watermark"]), "30\n");
}

#[test]
fn no_line_turns_a_failure_into_a_success() {
    let sandbox = sandbox();
    for (line, expected) in [
        (r#"{"task":"eu","records":1}"#, "eu: still running when its program ended"),
        (r#"{"stage":"load","state":"running"}"#, "still running when its program ended"),
        (r#"{"task":"eu","state":"successful","error":"rolled back"}"#, "eu: rolled back"),
        (r#"{"task":"eu","state":"cancelled","error":"token=hunter22"}"#, "eu: token=***"),
        (r#"{"state":"failed"}"#, "its program reported it as failed"),
    ] {
        report_lines(&sandbox, line).quiet();
        assert_has(outcome(&sandbox), "FAILED|");
        assert_has(outcome(&sandbox), expected);
    }
    shell(&sandbox, r#"$WRAP sh -c 'echo "{\"state\":\"successful\"}" >>$GOBBLIN_REPORT; exit 3'"#).code(3);
    assert_eq!(outcome(&sandbox).lines().next(), Some("FAILED|sh exited with status 3"));
}

#[test]
fn after_lines_that_cannot_be_read_no_resume_point_moves() {
    let sandbox = sandbox();
    let points = |point: u32| {
        format!("{{\"cursor\":{point}}}\n{{\"task\":\"eu\",\"state\":\"successful\",\"high_watermark\":{point}}}\n")
    };
    let stored = || [cursor(&sandbox, &[]), cursor(&sandbox, &["--task", "eu", "--watermark"])];
    report_lines(&sandbox, points(1)).quiet();
    let rest = format!("\n{}\n{}{{\"checkpoint\":2,\"records\":5}}", "x".repeat(3 << 20), "oops\n".repeat(20));
    let stderr = report_lines(&sandbox, points(2) + &rest).stderr;
    assert_has(&stderr, "line 4 of GOBBLIN_REPORT is ignored: it is longer than");
    assert_has(&stderr, "in all, 21 lines");
    assert_eq!(stderr.lines().count(), 11, "{stderr}");
    let run = last_run(&sandbox);
    assert_eq!(fields(&run, &["job state", "confirmed", "records"]), "COMMITTED|true|5");
    assert_has(run["warnings"].to_string(), "line 5 of GOBBLIN_REPORT");
    assert_eq!(stored(), ["1\n", "1\n"]);

    let beneath = shell(&sandbox, &format!("$WRAP gobblin exec --stage load -- {APPEND} <lines")).code(0);
    assert_has(beneath.stderr, "line 4 of GOBBLIN_REPORT");
    assert_eq!(stored(), ["1\n", "1\n"]);

    std::fs::write(sandbox.path("lines"), points(3)).unwrap();
    for overwrite in
        ["cat lines >$GOBBLIN_REPORT", "cp lines $GOBBLIN_REPORT.new; mv $GOBBLIN_REPORT.new $GOBBLIN_REPORT"]
    {
        assert_has(shell(&sandbox, &format!("$WRAP sh -c '{overwrite}'")).code(0).stderr, "was overwritten");
        assert_eq!(fields(&last_run(&sandbox), &["job state", "tasks"]), "COMMITTED|1");
        assert_eq!(stored(), ["1\n", "1\n"]);
    }
}

#[test]
fn each_exec_has_a_private_file_of_its_own_which_does_not_stay() {
    let sandbox = sandbox();
    let sandbox = sandbox.env("TMPDIR", sandbox.path("tmp"));
    let step = r#"echo "{\"records\":$1,\"checkpoint\":$1}" >>"$GOBBLIN_REPORT"
        echo '{"stage":"load","task":"part","state":"successful"}' >>"$GOBBLIN_REPORT"
        stat -c %a "$GOBBLIN_REPORT" "${GOBBLIN_REPORT%/*}""#;
    std::fs::write(sandbox.path("step"), step).unwrap();
    let script = "mkdir tmp; $WRAP sh -c 'gobblin exec --stage load --task eu -- sh step 20; sh step 1'; ls -A tmp";
    assert_eq!(shell(&sandbox, script).quiet().stdout, "600\n700\n600\n700\n");
    let run = last_run(&sandbox);
    assert_eq!(fields(&run, &["job state", "records", "tasks"]), "COMMITTED|21|3");
    assert_eq!(each(&run["stages"], &["stage name", "records", "tasks"]), ["load|20|3"]);
    assert_eq!([cursor(&sandbox, &[]), cursor(&sandbox, &["--task", "eu"])], ["1\n", "20\n"]);

    shell(&sandbox, "TMPDIR=/missing $WRAP sh step 300").quiet();
    assert_eq!(last_run(&sandbox)["records"], 300);
    let unmonitored = shell(&sandbox, "gobblin exec --task eu -- sh -c 'echo $GOBBLIN_REPORT'").code(0);
    assert_eq!(unmonitored.stdout, "/dev/null\n");
}

#[cfg(target_os = "linux")]
#[test]
fn the_file_is_read_as_it_grows_and_what_was_read_takes_no_room() {
    use std::os::unix::fs::MetadataExt;

    let sandbox = sandbox();
    let sandbox = sandbox.env("TMPDIR", sandbox.path(""));
    let padded = format!("{{\"records\":1}}{}\n", " ".repeat(1000));
    std::fs::write(sandbox.path("lines"), padded.repeat(8000) + "{\"task\":\"eu\",\"checkpoint\":\"page-9\"}\n")
        .unwrap();
    let mut running =
        spawn_shell(&sandbox, "exec $WRAP sh -c 'cat lines >>$GOBBLIN_REPORT; echo $GOBBLIN_REPORT; read end'");
    let path = running.line();
    eventually("the checkpoint", || (cursor(&sandbox, &["--task", "eu"]) == "page-9\n").then_some(()));
    let metadata = std::fs::metadata(path).unwrap();
    assert!(metadata.len() > 8_000_000 && metadata.blocks() * 512 < 300_000, "{metadata:?}");
    running.signal(libc::SIGKILL);
    running.finish();
    assert_eq!(cursor(&sandbox, &["--task", "eu"]), "page-9\n");
}

#[test]
fn the_cursor_command_fails_where_the_point_is_not_known() {
    let sandbox = sandbox();
    assert_eq!(cursor(&sandbox, &[]), "");
    let lines = r#"{"stage":"extract","task":"eu","state":"successful","cursor":1}
        {"stage":"load","task":"eu","state":"successful","cursor":2}
        {"cursor":"token=abcdef123456"}"#;
    report_lines(&sandbox, lines).quiet();
    assert_eq!(cursor(&sandbox, &[]), "token=abcdef123456\n");
    shell(
        &sandbox,
        &format!(r#"echo '{{"cursor":"of t03"}}' | gobblin exec --job orders --label tenant=t03 -- {APPEND}"#),
    )
    .quiet();
    assert_eq!(
        [cursor(&sandbox, &["--label", "tenant=t03"]), cursor(&sandbox, &["--label", "tenant=t04"])],
        ["of t03\n", ""]
    );
    let beneath = shell(&sandbox, "gobblin exec --job orders --label tenant=t03 -- gobblin cursor orders").quiet();
    assert_eq!(beneath.stdout, "of t03\n");

    let out_of_reach = format!("postgres://127.0.0.1:{}/history", crate::support::free_port());
    for (sandbox, options, code, message) in [
        (sandbox.clone(), &["--task", "eu"][..], 1, "`extract` and `load`"),
        (sandbox.clone(), &["--stage", "load"], 2, "--task"),
        (sandbox.set("job.history.store.enabled", "false"), &[], 1, "keeps no history"),
        (sandbox.set("job.history.store.url", out_of_reach), &[], 1, "127.0.0.1"),
    ] {
        let finished = sandbox.gobblin(&[&["cursor", "orders"], options].concat()).code(code);
        assert_eq!(finished.stdout, "");
        assert_has(finished.stderr, message);
    }
}
