//! The progress display, on a real terminal.

use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, eventually};

#[test]
fn off_a_terminal_nothing_is_drawn() {
    assert_eq!(Sandbox::new().set("progress.enabled", "true").run(&["sleep_ms=600"]).code(0).stderr, "");
}

#[test]
#[ignore = "needs tmux"]
fn on_a_terminal_it_fits_and_leaves_only_the_log() {
    for width in ["40", "120"] {
        let sandbox = Sandbox::new().with_path().env("LANG", "C.UTF-8").env("RUST_LOG", "warn");
        let tmux = |arguments: &[&str]| {
            sandbox
                .command("tmux", &[&["-S", "socket", "-f", "/dev/null"], arguments].concat())
                .output()
                .unwrap()
                .stdout
        };
        let wait_for = |text: &str| {
            eventually(text, || {
                String::from_utf8(tmux(&["capture-pane", "-p"])).ok().filter(|screen| screen.contains(text))
            })
        };
        // The shell waits for a line at the end, and then takes the terminal with it.
        let script = "pipeline expected=100 sleep_ms=700 warn=slow end=wait sink=none >/dev/null; echo over; timeout --foreground 60 head -n 1";
        tmux(&["new-session", "-d", "-x", width, "-y", "20", script]);
        wait_for("11%");
        let screen = wait_for("  last ");
        let lines: Vec<_> = screen.trim_end().lines().collect();
        let (log, display) = lines.split_at(lines.len() - 3);
        assert!(
            log.concat().trim_end().ends_with("WARN pipeline: slow") && display[0].starts_with("orders ━"),
            "{screen}"
        );
        assert_has(display[1], "11 rec (");
        tmux(&["send-keys", "C-d"]);
        let after = wait_for("over");
        tmux(&["send-keys", "Enter"]);
        assert_eq!(after.trim_end().lines().collect::<Vec<_>>(), [log, &["over"]].concat());
    }
}
