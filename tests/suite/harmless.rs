//! Limits and forks that a pipeline meets must not make monitoring kill it or hold it up.

use std::os::unix::process::ExitStatusExt;

use crate::history::fields;
use crate::support::assert_has;
use crate::support::database::{Database, Kind};
use crate::support::pipeline::{Finished, Sandbox};

/// Runs a shell script, in which no file may grow past so many blocks of 512 bytes.
fn with_file_size_limit(sandbox: &Sandbox, blocks: u32, script: &str) -> Finished {
    let sandbox = sandbox.with_path().set("shutdown.timeout", "1s");
    sandbox.launch(sandbox.command("sh", &["-c", &format!("ulimit -f {blocks}; {script}")])).finish()
}

#[test]
fn a_limit_on_the_size_of_files_costs_a_warning_and_not_the_pipeline() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.set("metrics.log.dir", "logs");
    sandbox.run(&["tasks=2000", "sink=none"]).quiet();
    for (blocks, script) in [(0, "pipeline tasks=0"), (16, "pipeline tasks=0"), (16, "pipeline tasks=2000")] {
        let finished = with_file_size_limit(&sandbox, blocks, script).code(0);
        assert_has(&finished.stderr, "gobblin-otel:");
        assert_eq!(finished.reports().last().unwrap()["job state"], "COMMITTED");
    }
    // Here the warnings themselves pass the limit.
    with_file_size_limit(&sandbox, 0, "pipeline tasks=0 2>warnings").code(0);
}

#[test]
fn the_programs_own_write_past_the_limit_still_raises_the_signal() {
    let finished = with_file_size_limit(&Sandbox::new(), 0, "exec pipeline handover=file");
    assert_eq!(finished.status.signal(), Some(libc::SIGXFSZ));
}

#[test]
fn a_forked_child_waits_for_nothing_and_says_once_that_it_is_not_monitored() {
    for end in ["end=fork_and_work", "end=fork_and_count"] {
        let sandbox = Database::new(Kind::Sqlite).sandbox.set("metrics.log.dir", "logs").env("RUST_LOG", "off");
        let stderr = sandbox.run(&[end]).code(0).stderr;
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        assert_has(&stderr, "forked after monitoring started, so its work is not monitored; fork before `init()`");
        let runs = sandbox.query(&["runs"]);
        assert_eq!(runs.as_array().unwrap().len(), 1);
        assert_eq!(fields(&runs[0], &["job state", "tasks", "records"]), "COMMITTED|3|11");
    }
}
