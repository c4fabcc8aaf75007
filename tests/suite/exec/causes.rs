//! What is stored of the command and of its failure. The parser has unit tests for each language.

use super::{outcome, sandbox, shell};
use crate::support::assert_has;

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
