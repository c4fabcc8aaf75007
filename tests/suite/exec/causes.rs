//! What is stored of the command and of its failure. The parser has unit tests for each language.

use super::{outcome, sandbox, shell};
use crate::history::each;
use crate::support::assert_has;
use crate::support::receiver::Receiver;

#[test]
fn the_first_line_names_the_error_of_a_real_program() {
    let rust = "env GOBBLIN_DISABLED=true RUST_BACKTRACE=1 pipeline";
    for (program, error) in [
        ("python3 -c 'import json; json.loads(\"\")'", "json.decoder.JSONDecodeError: Expecting value"),
        (&*format!("{rust} end=panic"), ": index out of range (env exited with status 101)"),
        (&*format!("{rust} end=err"), "Error: cannot publish: disk full (env exited with status 1)"),
        (
            "bash -exc 'trap \"echo cleaning up >&2\" EXIT; no-such-tool'",
            "no-such-tool: command not found (bash exited",
        ),
    ] {
        let sandbox = sandbox();
        shell(&sandbox, &format!("$WRAP {program}"));
        assert_has(outcome(&sandbox).lines().next().unwrap(), error);
    }
}

#[test]
fn a_shell_reads_the_same_words_from_the_stored_command() {
    let sandbox = sandbox();
    let words = ["printf", "<%s>", "a b", "", "it's", "\"$HOME\" it's", "*", "a\nb", "é", "~", "#", "a\\b"];
    let printed = sandbox.gobblin(&[&["exec", "--job", "orders", "--"], &words[..]].concat()).quiet().stdout;
    let run = sandbox.query(&["show", "orders"]);
    assert_eq!(shell(&sandbox, run["properties"]["command"].as_str().unwrap()).stdout, printed);
}

#[test]
fn a_silent_failure_names_the_flag_with_which_stdout_gives_the_cause_and_the_log() {
    let sandbox = sandbox();
    let program = "sh -c 'echo ERROR no table; echo done; exit 1'";
    shell(&sandbox, &format!("$WRAP {program}")).code(1);
    assert_has(outcome(&sandbox), "FAILED|sh exited with status 1\nIt wrote nothing to stderr");
    assert_has(sandbox.gobblin(&["logs", "orders"]).code(0).stderr, "--log-stdout");

    for redirection in ["", "2>&1"] {
        let finished = shell(&sandbox, &format!("gobblin exec --job orders --log-stdout -- {program} {redirection}"));
        assert_eq!(finished.code(1).stdout, "ERROR no table\ndone\n");
        assert_has(outcome(&sandbox), "FAILED|ERROR no table (sh exited with status 1)");
        let log = sandbox.query(&["logs", "orders"]);
        assert_eq!(each(&log["lines"], &["level", "message"]), ["ERROR|ERROR no table", "INFO|done"]);
    }
    shell(&sandbox, "gobblin exec --job orders --log-stdout -- false").code(1);
    assert_eq!(outcome(&sandbox), "FAILED|false exited with status 1");
}

#[test]
fn an_alert_keeps_statuses_apart_and_counts_the_variants_of_a_cause() {
    let receiver = Receiver::start();
    let causes = "causes=GET /#: HTTP 503;GET /#: HTTP 404;no key 'a';no key 'b';no key 'a'";
    receiver.channel(&sandbox(), "webhook").run(&["tasks=5", "fail=5", causes]).quiet();
    let failures = receiver.only().json()["data"]["failures"].take();
    let expected = [
        "3 tasks: 2× no key 'a'; 1× no key 'b' (part-2, part-3, part-4)",
        "1 task: GET /0: HTTP 503 (part-0)",
        "1 task: GET /1: HTTP 404 (part-1)",
    ];
    assert_eq!(failures, serde_json::json!(expected));
}
