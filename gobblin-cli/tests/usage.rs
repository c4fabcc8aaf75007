//! What needs no history. The workspace's `tests` folder runs the commands against real databases.

use std::process::{Command, Output};

fn gobblin(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_gobblin")).args(arguments).env_clear().output().expect("it starts")
}

#[test]
fn bad_usage_and_bad_settings_exit_with_2_and_name_the_fix() {
    let cases: [(&[&str], &str); 4] = [
        (&["runs", "--state", "broken"], "committed"),
        (&["runs", "--since", "whenever"], "7d"),
        (&["jobs", "--config", "settings.ini"], "unknown type"),
        (&["prune"], "--older-than"),
    ];
    for (arguments, fix) in cases {
        let output = gobblin(arguments);
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(fix), "{output:?}");
    }
}

#[test]
fn completions_know_the_commands() {
    assert!(String::from_utf8(gobblin(&["completions", "bash"]).stdout).unwrap().contains("--dry-run"));
}
