//! Signals reach the program once, and the wrapper's death does it no harm.

use std::os::unix::process::CommandExt;

use super::{outcome, sandbox};
use crate::support::eventually;
use crate::support::pipeline::{Running, Sandbox};

/// Prints its id, and then the number of each signal that it gets, until a file tells it to end.
const LISTENER: &str = "for n in 1 2 10 14 15 28 40; do trap \"echo $n\" $n; done; echo $$
    until test -e end; do (trap '' 1 2 10 14 15 40; sleep 0.02) 2>/dev/null; done 2>/dev/null; echo ended >&2";

/// Starts `program` beneath a wrapper that leads a process group, and returns the id that the program prints.
fn start(sandbox: &Sandbox, program: &[&str]) -> (Running, String) {
    let mut command = sandbox.command("gobblin", &[&["exec", "--job", "orders", "--"], program].concat());
    command.process_group(0);
    let mut running = sandbox.launch(command);
    let id = running.line();
    (running, id)
}

fn signal_group(running: &Running, signal: i32) {
    // SAFETY: the group is that of our child, which has not been waited for.
    assert_eq!(unsafe { libc::killpg(running.id() as i32, signal) }, 0);
}

fn is_stopped(id: impl std::fmt::Display) -> bool {
    std::fs::read_to_string(format!("/proc/{id}/status")).unwrap().contains("State:\tT")
}

/// Lets the listener end, and returns the signals that it has printed.
fn finish(sandbox: &Sandbox, running: Running) -> Vec<String> {
    std::fs::write(sandbox.path("end"), "").unwrap();
    running.wait().code(0).stdout.lines().skip(1).map(str::to_owned).collect()
}

#[test]
fn a_signal_to_the_group_or_to_the_wrapper_arrives_once() {
    // A program that has left the group still gets the group's signals, as it would have led the group.
    for program in [&["sh", "-c", LISTENER][..], &["setsid", "sh", "-c", LISTENER]] {
        let sandbox = sandbox();
        let (mut running, _) = start(&sandbox, program);
        let mut expected = Vec::new();
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGALRM, libc::SIGWINCH, 40] {
            signal_group(&running, signal);
            assert_eq!(running.line(), signal.to_string());
            // This one is passed on only after the one before has been dealt with.
            running.signal(libc::SIGUSR1);
            assert_eq!(running.line(), libc::SIGUSR1.to_string());
            running.signal(signal);
            assert_eq!(running.line(), signal.to_string());
            expected.extend([signal, libc::SIGUSR1, signal].map(|signal| signal.to_string()));
        }
        assert_eq!(finish(&sandbox, running), expected);
    }
}

#[test]
fn the_wrapper_stops_and_continues_with_the_program() {
    let sandbox = sandbox();
    let (running, program) = start(&sandbox, &["sh", "-c", "echo $$; exec cat"]);
    let to_wrapper: fn(&Running, i32) = Running::signal;
    for send in [to_wrapper, signal_group] {
        send(&running, libc::SIGTSTP);
        eventually("the stop", || (is_stopped(&program) && is_stopped(running.id())).then_some(()));
        send(&running, libc::SIGCONT);
        eventually("the continuation", || (!is_stopped(&program) && !is_stopped(running.id())).then_some(()));
    }
    running.finish().quiet();
    assert_eq!(outcome(&sandbox), "COMMITTED|");
}

#[test]
fn the_program_outlives_a_killed_wrapper_with_its_stderr() {
    let sandbox = sandbox();
    let (mut running, _) = start(&sandbox, &["sh", "-c", LISTENER]);
    running.signal(libc::SIGKILL);
    eventually("the wrapper's end", || running.has_ended().then_some(()));
    std::fs::write(sandbox.path("end"), "").unwrap();
    assert_eq!(running.wait().stderr, "ended\n");
}

#[test]
fn a_killed_run_has_the_programs_memory_and_no_run_has_the_wrappers() {
    let sandbox = sandbox().set("job.heartbeat.interval", "200ms");
    let memory = || sandbox.query(&["show", "orders"])["peak memory"].as_u64().unwrap();
    sandbox.gobblin(&["exec", "--job", "orders", "--", "true"]).quiet();
    assert!(memory() < 16 << 20, "{}", memory());

    let holder = "echo $$; dd if=/dev/zero bs=100M count=1 | sleep 600";
    let (running, _) = start(&sandbox, &["sh", "-c", holder]);
    eventually("the figure", || (memory() > 100 << 20).then_some(()));
    signal_group(&running, libc::SIGKILL);
    running.wait();
    sandbox.gobblin(&["check"]);
    assert_eq!(sandbox.query(&["show", "orders"])["lost"], true);
    assert!(memory() > 100 << 20);
}
