//! Programs built from the last release, which `scripts/test` provides.

use std::path::Path;

use super::pipeline::{Running, Sandbox};
use super::provided;

pub fn is_provided() -> bool {
    std::env::var_os("TEST_RELEASED").is_some()
}

fn spawn(sandbox: &Sandbox, program: &str, arguments: &[&str]) -> Running {
    sandbox.launch(sandbox.command(Path::new(&provided("TEST_RELEASED")).join(program), arguments))
}

pub fn pipeline(sandbox: &Sandbox, script: &[&str]) -> Running {
    spawn(sandbox, "pipeline", script)
}

/// Runs the pipeline until it waits, as [`Sandbox::start`] does.
pub fn start(sandbox: &Sandbox, script: &[&str]) -> Running {
    let mut running = pipeline(sandbox, &[script, &["end=wait"]].concat());
    while running.line() != "waiting" {}
    running
}

pub fn gobblin(sandbox: &Sandbox, arguments: &[&str]) -> Running {
    spawn(sandbox, "gobblin", arguments)
}
