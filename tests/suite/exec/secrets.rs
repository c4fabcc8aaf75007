//! A secret that only an inner step knows is stored by no `exec` above it.

use super::{outcome, sandbox, shell};
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, contents_under};

const SECRET: &str = "v4Nmadeup7Qw";

/// Runs `step` in a job, and returns its stderr. `./load` echoes its secret, and fails.
fn run_in_job(sandbox: &Sandbox, step: &str) -> String {
    let load = r#"echo "reporter:counter:g,for $2$API_TOKEN,1" >&2; echo "refused $2$API_TOKEN" >&2; exit 1"#;
    std::fs::write(sandbox.path("load"), load).unwrap();
    std::fs::write(sandbox.path("step"), step.replace('§', SECRET)).unwrap();
    let stderr = shell(sandbox, "$WRAP sh step").code(1).stderr;
    assert!(!contents_under(&sandbox.path("work")).contains(SECRET), "{step}");
    assert_has(outcome(sandbox), "refused ***");
    assert_has(sandbox.gobblin(&["logs", "orders"]).stdout, "refused ***");
    stderr
}

#[test]
fn the_steps_above_learn_of_it_and_the_output_is_passed_on_as_it_is() {
    for step in [
        "gobblin exec --task eu --property 'of §=§' -- sh load --password §",
        "API_TOKEN=§ gobblin exec --task eu -- sh load",
        "echo 'gobblin exec --task eu -- sh load --token § 2>&1 | cat >&2; exit 1' >inner; gobblin exec --stage load -- sh inner",
        "unset GOBBLIN_RUN; gobblin exec --job other -- sh load --password §",
        "export API_TOKEN=§; pipeline role=orphans sink=none; sh load",
    ] {
        assert_has(run_in_job(&sandbox(), step), &format!("refused {SECRET}"));
    }
}

#[test]
fn a_step_that_cannot_reach_the_one_above_masks_what_it_passes_on() {
    // On another host the socket is not there, and `ssh` is given only the handover.
    for start in ["rm $GOBBLIN_EXEC_SOCKET", "unset GOBBLIN_EXEC_SOCKET"] {
        let step = format!("{start}; gobblin exec --task eu -- sh load --password §");
        assert_eq!(run_in_job(&sandbox(), &step), "refused ***\n");
    }
}

#[test]
fn a_value_on_the_line_after_its_key_is_not_stored() {
    let sandbox = sandbox();
    std::fs::write(sandbox.path("site.xml"), format!("<name>db.password</name>\n<value>{SECRET}</value>\n")).unwrap();
    shell(&sandbox, "$WRAP sh -c 'cat site.xml >&2; exit 1'").code(1);
    assert_has(sandbox.gobblin(&["logs", "orders"]).stdout, "<value>***</value>");
    assert!(!contents_under(&sandbox.path("work")).contains(SECRET));
}

#[test]
fn a_secret_that_the_shell_quotes_is_not_stored() {
    let sandbox = sandbox().env("DB_PASSWORD", format!("{SECRET}'s ä$"));
    std::fs::write(sandbox.path("step"), r#"true "$DB_PASSWORD"; printf '%q\n' "$DB_PASSWORD" >&2; exit 1"#).unwrap();
    assert_has(shell(&sandbox, "$WRAP bash -x step").code(1).stderr, SECRET);
    assert_has(sandbox.gobblin(&["logs", "orders"]).stdout, "***");
    assert!(!contents_under(&sandbox.path("work")).contains(SECRET));
}
