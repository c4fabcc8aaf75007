//! What `gobblin` shows a person.

use crate::history::each;
use crate::support::database::{Database, Kind};
use crate::support::pipeline::{Sandbox, gobblin_program};
use crate::support::{assert_has, files_under};

fn with_history() -> Sandbox {
    Database::new(Kind::Sqlite).sandbox
}

#[test]
fn queries_of_an_empty_history_say_so_and_make_no_file() {
    let sandbox = with_history();
    assert_has(sandbox.gobblin(&["jobs"]).code(0).stdout, "No runs yet in sqlite:");
    assert_eq!(
        (sandbox.query(&["runs"]), sandbox.gobblin(&["check"]).code(0).stdout),
        (serde_json::json!([]), String::new())
    );
    assert!(files_under(&sandbox.path("")).is_empty());
}

#[test]
fn jobs_shows_the_last_run_and_a_trend_in_aligned_columns() {
    let sandbox = with_history().env("TZ", "IST-5:30");
    for script in [&["records=500"][..], &["fail=1"], &["records=1000"], &["job=注文", "end=err"]] {
        sandbox.run(script);
    }
    let table = sandbox.gobblin(&["jobs"]).code(0).stdout;
    assert!(table.starts_with("1 job needs attention\n"), "{table}");
    let lines: Vec<_> = table.lines().skip(4).collect();
    assert!(
        lines[0].starts_with("JOB     STATE ")
            && lines[1].starts_with("orders  COMMITTED ")
            && lines[2].starts_with("注文    FAILED "),
        "{table}"
    );
    assert!(
        lines[1].contains(" +05:30 ")
            && lines[1].ends_with("2,000  just now      ▅x█")
            && lines[2].ends_with("never         x"),
        "{table}"
    );
    assert_eq!(each(&sandbox.query(&["jobs"])[0]["recent runs"], &["records"]), ["2000", "10", "1000"]);
}

#[test]
fn a_last_success_is_found_behind_many_failures() {
    let sandbox = with_history();
    let success = sandbox.run(&[]).report();
    sandbox.run(&["runs=20", "fail=1"]);
    assert_eq!(sandbox.query(&["jobs"])[0]["last success time"], success["end time"]);
}

#[test]
fn show_leads_with_the_cause_and_lets_no_control_character_through() {
    let sandbox = with_history();
    sandbox.run(&[
        "job=a\x1b[2J\u{9b}",
        "fail=1",
        "task=\x07",
        "error=disk full\x1b]0;x\x07\nat line 2",
        "warn=\rslow",
        "source=\x1b[1m",
    ]);
    let shown = sandbox.gobblin(&["show", "a\x1b[2J\u{9b}"]).code(0).stdout;
    assert_has(shown.lines().nth(2).unwrap(), "1 of 2 tasks did not succeed");
    ["Tasks that did not succeed", "Slowest tasks", "1x  WARN \\rslow", "api_key  ***"]
        .iter()
        .for_each(|part| assert_has(&shown, part));
    let others =
        [&["jobs"][..], &["runs"], &["runs", "--json"], &["show", "a\x1b[2J"]].map(|command| sandbox.gobblin(command));
    for output in others.iter().flat_map(|finished| [&finished.stdout, &finished.stderr]).chain([&shown]) {
        assert!(!output.contains(|c: char| c.is_control() && c != '\n'), "{output:?}");
    }
}

#[test]
fn runs_filters_and_a_mistyped_job_gets_a_suggestion() {
    let sandbox = with_history();
    sandbox.run(&["runs=25"]);
    let count = |options: &[&str]| sandbox.query(&[&["runs"], options].concat()).as_array().unwrap().len();
    let options: [&[&str]; 5] = [
        &[],
        &["--limit", "3"],
        &["--since", "1h", "--limit", "99"],
        &["--since", "2999-01-01"],
        &["orders", "--state", "Failed"],
    ];
    assert_eq!(options.map(count), [20, 3, 25, 0, 0]);
    assert!(sandbox.query(&["runs"])[0].get("task states").is_none());
    for command in ["runs", "show"] {
        assert_has(sandbox.gobblin(&[command, "odrers"]).code(1).stderr, "did you mean `orders`?");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = with_history();
    sandbox.run(&[]);
    for arguments in [&["runs"][..], &["show", "orders", "--json"], &["completions", "zsh"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.command(gobblin_program(), arguments).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn a_job_can_keep_out_of_history() {
    let sandbox = with_history().config("a.toml", "jobs.private.job.history.store.enabled = false");
    ["job=private", "job=orders"].iter().for_each(|job| drop(sandbox.run(&[job]).quiet()));
    assert_eq!(each(&sandbox.query(&["jobs"]), &["job name"]), ["orders"]);
}

#[test]
fn the_config_option_wins_over_the_variable_and_a_fault_comes_with_near_misses() {
    let sandbox = with_history().config("a.toml", "job.commit.policy = 'full'");
    std::fs::write(sandbox.path("b.toml"), "job.commit.policy = 'some'\nemial.host = 'a'").unwrap();
    // `exec` runs its program whatever is wrong with the settings.
    for (command, status) in [(&["jobs"][..], 2), (&["exec", "--job", "a", "true"], 0)] {
        let said = sandbox.gobblin(&[&["--config", "b.toml"], command].concat()).code(status).stderr;
        assert!(said.contains("`some` is unknown") && said.contains("did you mean `email.host`?"), "{said}");
    }
}
