//! The program starts whatever is wrong with monitoring, and finds what it would find under `env`.

use super::{outcome, sandbox, shell};
use crate::support::assert_has;

#[test]
fn faulty_settings_draw_a_warning_and_the_run_is_still_recorded() {
    for (faulty, warning) in [
        ("GOBBLIN_SHUTDOWN_TIMEOUT=soon gobblin exec", "`soon` is not a duration"),
        ("GOBBLIN_EMAIL_ALERT_ENABLED=true gobblin exec", "mail needs an address"),
        ("gobblin exec --config missing.toml", "missing.toml cannot be read"),
        ("echo '[' >a.toml; gobblin exec --config a.toml", "is not valid TOML"),
    ] {
        let sandbox = sandbox();
        let finished = shell(&sandbox, &format!("{faulty} --job orders -- sh -c 'echo ran; exit 7'")).code(7);
        assert_eq!(finished.stdout, "ran\n");
        assert_eq!(outcome(&sandbox).lines().next(), Some("FAILED|sh exited with status 7"));
        assert_has(finished.stderr, warning);
    }
}

#[test]
fn workers_get_the_settings_files_whatever_their_names_and_faults() {
    let sandbox = sandbox();
    let script = "mkdir 02:00,a; echo 'job.group = \"billing\"' >02:00,a/a.toml
        gobblin exec --config 02:00,a/a.toml --config missing.toml --job outer -- sh -c 'cd /; pipeline'";
    assert_eq!(shell(&sandbox, script).code(0).report()["properties"]["job.group"], "billing");
    assert_eq!(sandbox.query(&["show", "outer"])["properties"]["job.group"], "billing");
}

#[test]
fn the_program_finds_what_it_would_under_env() {
    let sandbox = sandbox();
    // The C library keeps two signals for itself, whose bits are cleared here.
    let signals =
        "grep -E '^Sig(Ign|Blk)' /proc/self/status | while read -r k v; do echo $k $((0x$v & ~(3 << 31))); done";
    let probes = [
        format!("$WRAP {signals}"),
        format!("env --ignore-signal=PIPE,HUP,CHLD,XFSZ --block-signal=TERM,USR1,CHLD $WRAP {signals}"),
        "$WRAP ls /proc/self/fd 7</dev/null".into(),
        "$WRAP sh -c 'for n in 0 1 2; do test -e /proc/$$/fd/$n; echo $? >&3; done' 3>&1 <&- >&- 2>&-".into(),
        "echo 'echo $0 $1' >plain; chmod +x plain; $WRAP ./plain one".into(),
        r"$WRAP cat /proc/self/cmdline /dev/null -- | od -c; $WRAP printf '%s|' $'\xff' '' --job | od -c".into(),
        r"env Z=1 A=$'\xfe' $WRAP env | grep -avE '^GOBBLIN_(RUN|EXEC_PIPES|EXEC_SOCKET|REPORT)=' | od -c".into(),
        "umask 027; ulimit -n 99; $WRAP sh -c 'umask; ulimit -a; pwd; nice'".into(),
        "test $($WRAP cut -d' ' -f5,6 --output-delimiter=, /proc/self/stat) = $(cut -d' ' -f5,6 --output-delimiter=, /proc/$$/stat); echo $?".into(),
        "printf 'a\\nb\\n' | { $WRAP sh -c 'read -r first'; cat; }".into(),
        "for end in 'exit 255' 'kill -KILL $$' 'kill -PIPE $$' 'kill -40 $$'; do $WRAP sh -c \"$end\"; echo $?; done".into(),
        "for program in ./missing /dev/null / ''; do $WRAP \"$program\"; echo $?; done".into(),
    ];
    for probe in probes {
        let expected = shell(&sandbox, &probe.replace("$WRAP", "env")).stdout;
        assert!(!expected.is_empty(), "{probe}");
        assert_eq!(shell(&sandbox, &probe).stdout, expected, "{probe}");
    }
}

#[test]
fn with_no_thread_to_spare_the_program_still_runs() {
    // No system has room for stacks of this size.
    let finished = shell(&sandbox(), "RUST_MIN_STACK=9000000000000000 $WRAP sh -c 'echo ran >&2; exit 7'").code(7);
    assert_has(&finished.stderr, "the program runs unmonitored");
    assert!(finished.stderr.ends_with("\nran\n"), "{}", finished.stderr);
}

#[test]
fn however_few_descriptors_are_left_the_program_runs_and_no_failure_reads_as_success() {
    let sandbox = sandbox().set("shutdown.timeout", "300ms");
    for limit in [4, 6, 8, 10, 12, 14, 16, 20] {
        let finished = shell(&sandbox, &format!("ulimit -n {limit}; $WRAP sh -c 'echo ran; exit 7'")).code(7);
        assert_eq!(finished.stdout, "ran\n", "{limit}");
    }
    shell(&sandbox.set("shutdown.timeout", "60s"), "$WRAP false");
    assert!(sandbox.query(&["runs"]).as_array().unwrap().iter().all(|run| run["job state"] != "COMMITTED"));
}
