//! `gobblin exec` as a wrapper. `workers/exec.rs` has its tasks and counters.

mod causes;
mod python;
mod report_file;
mod secrets;
mod signals;
mod start;
mod streams;

use crate::history::fields;
use crate::support::database::{Database, Kind};
use crate::support::pipeline::{Finished, Running, Sandbox};

fn sandbox() -> Sandbox {
    Database::new(Kind::Sqlite).sandbox.with_path()
}

/// Starts a shell script in which `$WRAP` stands for `gobblin exec --job orders --`.
fn spawn_shell(sandbox: &Sandbox, script: &str) -> Running {
    let sandbox = sandbox.env("WRAP", "gobblin exec --job orders --");
    sandbox.launch(sandbox.command("bash", &["-c", script]))
}

fn shell(sandbox: &Sandbox, script: &str) -> Finished {
    spawn_shell(sandbox, script).finish()
}

fn outcome(sandbox: &Sandbox) -> String {
    fields(&sandbox.query(&["show", "orders"]), &["job state", "exception"])
}

fn read(sandbox: &Sandbox, file: &str) -> String {
    std::fs::read_to_string(sandbox.path(file)).unwrap_or_default()
}
